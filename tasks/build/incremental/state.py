"""What is saved about a unit's build directory. Each file is removed before it becomes untrue."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tasks.fs import state_file
from tasks.fs.files import remove

S = TypeVar("S", bound="Saved")


@dataclass(frozen=True)
class Saved:
    FILE: ClassVar[str]

    def save(self, root: Path) -> None:
        state_file.save(root / self.FILE, vars(self))

    @classmethod
    def load(cls: type[S], root: Path) -> S | None:
        stored = state_file.load(root / cls.FILE)
        is_current = stored and stored.keys() == {each.name for each in fields(cls)}
        return cls(**stored) if is_current else None

    @classmethod
    def forget(cls, root: Path) -> None:
        remove(root / cls.FILE)


@dataclass(frozen=True)
class BuildDirState(Saved):
    """Holds for everything in the unit's folder since its last clean build."""

    FILE = "build.state"
    environment: dict[str, str]
    """What outputs depend on without their commands showing it, such as the toolchain."""
    sandboxed: bool
    host_files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Configuration(Saved):
    """What configuring was given, what it used, and which files of it are saved."""

    FILE = "configured.state"
    settings: dict[str, str]
    inputs: dict[str, tuple[Any, ...]]
    """The manifest of the source copy and the prefix, by path in the unit's folder."""
    opened: frozenset[str] | None
    """The inputs that it opened, changed or removed. None if that could not be observed."""
    sonames: dict[str, str]
    """The shared libraries of which it read only the SONAME. They are not in `opened`."""
    asks_sizes: bool
    program_calls: str
    """The text of each command of its scripts that runs a program."""
    written: tuple[str, ...]
    removed: tuple[str, ...]
    began_ns: int
    host_uses: dict[str, str]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Completed(Saved):
    """The build directory holds a finished build, and nothing has run in it since."""

    FILE = "completed.state"
    key: str
    clean: bool
