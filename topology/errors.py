"""Errors in the user's terms: what is wrong, where, and what to do."""

from collections.abc import Sequence
from dataclasses import dataclass

KeyPath = tuple[str | int, ...]

MAX_ERRORS = 100


class RockError(Exception):
    """A request that rock cannot carry out. It is shown without a traceback."""

    exit_code = 2

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  hint: {self.hint}" if self.hint else self.message


@dataclass(frozen=True, slots=True)
class Fault:
    """A finding that knows its place in the topology, but not yet in any file."""

    path: KeyPath
    message: str
    hint: str = ""
    value: str | None = None
    """The string at `path`, or in the list there, that is at fault. None blames the key."""
    warning: bool = False


class TooManyFaults(Exception):
    pass


class Faults(list[Fault]):
    """Finding each error's near names takes time, so the search ends at some number of them."""

    errors = 0

    def append(self, fault: Fault) -> None:
        self.errors += not fault.warning
        if self.errors > MAX_ERRORS:
            hint = "mend these, and check again"
            super().append(Fault(fault.path, f"there are over {MAX_ERRORS} errors", hint))
            raise TooManyFaults
        super().append(fault)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A finding at a line of a file."""

    file: str
    line: int
    message: str
    hint: str = ""
    warning: bool = False
    excerpt: str = ""
    """The line itself, and carets under the part at fault."""

    def __str__(self) -> str:
        lines = [
            f"{'warning' if self.warning else 'error'}: {self.message}",
            f"  {self.file}:{self.line}",
            *(f"    {line}" for line in self.excerpt.split("\n") if line),
        ]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


class TopologyError(RockError):
    """Every fault that was found in a topology."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__("\n\n".join(map(str, diagnostics)))
        self.diagnostics = tuple(diagnostics)
