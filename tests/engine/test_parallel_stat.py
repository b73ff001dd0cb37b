"""A large stat set is split among processes, and each of its paths is still checked."""

import os

import pytest

from tasks.statcache import stat_set
from tasks.statcache.stat_set import StatSet


@pytest.mark.parametrize("cores", [1, 2, 3, 8])
def test_a_change_is_seen_whichever_process_checks_it(tmp_path, monkeypatch, cores):
    monkeypatch.setattr(stat_set, "PATHS_PER_PROCESS", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    files = [tmp_path / str(number) for number in range(14)]
    for file in files[::2]:
        file.touch()

    def frozen(paths):
        stats = StatSet(None)
        for path in paths:
            stats.stat(path)
        return stats.freeze()

    for file in files:
        sets = [frozen(files), frozen(set(files) - {file}), frozen([])]
        assert stat_set.which_unchanged(sets) == [True, True, True]
        file.write_text("changed")
        assert stat_set.which_unchanged(sets) == [False, True, True]
