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
class Problem:
    """An error or warning at a key path. `overlays.locate` turns it into a `Diagnostic`."""

    path: KeyPath
    message: str
    hint: str = ""
    value: str | None = None
    """The offending string at `path`, or in the list there. None points at the key itself."""
    warning: bool = False


class TooManyProblems(Exception):
    pass


class Problems(list[Problem]):
    """Raises `TooManyProblems` after `MAX_ERRORS`, since suggesting names for each is slow."""

    errors = 0

    def append(self, problem: Problem) -> None:
        self.errors += not problem.warning
        if self.errors > MAX_ERRORS:
            hint = "fix these, and check again"
            super().append(Problem(problem.path, f"there are over {MAX_ERRORS} errors", hint))
            raise TooManyProblems
        super().append(problem)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """An error or warning at a line of a file."""

    file: str
    line: int
    message: str
    hint: str = ""
    warning: bool = False
    excerpt: str = ""
    """The source line, and carets under the offending part."""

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
    """All the errors found in a topology."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__("\n\n".join(map(str, diagnostics)))
        self.diagnostics = tuple(diagnostics)
