"""Says that a unit's build directory holds a finished build, in which nothing has run since."""

from dataclasses import dataclass
from pathlib import Path

from tasks.fs import state_file
from tasks.fs.files import remove

_FILE = "completed.state"


@dataclass(frozen=True)
class Completed:
    key: str
    clean: bool
    host: dict[str, str]
    """The host's part of that build's footprint."""

    def save(self, root: Path) -> None:
        state_file.save(root / _FILE, vars(self))

    @classmethod
    def load(cls, root: Path) -> "Completed | None":
        stored = state_file.load(root / _FILE)
        return cls(**stored) if stored and "host" in stored and (root / "build").is_dir() else None

    @staticmethod
    def forget(root: Path) -> None:
        """Something other than a build may now write to the directory."""
        remove(root / _FILE)
