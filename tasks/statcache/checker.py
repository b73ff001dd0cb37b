"""Tells whether stat sets are unchanged. The no-op build imports this module."""

from tasks.statcache.stat_set import Frozen, is_unchanged, which_unchanged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class StatChecker:
    """Lasts for one command. It checks each set once."""

    def __init__(
        self,
        unchanged: set[Frozen] | None = None,
        on_use: "Callable[[Frozen, bool], None] | None" = None,
    ) -> None:
        """A run that `rock watch` has forked gets both arguments from it."""
        self._is_unchanged = dict.fromkeys(unchanged or (), True)
        self._on_use = on_use

    def forget(self) -> None:
        self._is_unchanged.clear()

    def report_use(self, used: Frozen, settled: bool) -> None:
        if self._on_use:
            self._on_use(used, settled)

    def all_unchanged(self, sets: list[Frozen], may_fork: bool = False) -> bool:
        if unknown := [each for each in sets if each not in self._is_unchanged]:
            answers = which_unchanged(unknown) if may_fork else map(is_unchanged, unknown)
            self._is_unchanged.update(zip(unknown, answers, strict=True))
        return all(map(self._is_unchanged.__getitem__, sets))
