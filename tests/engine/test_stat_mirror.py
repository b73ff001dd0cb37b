"""Whatever happens to the files, the watcher's stat data equals the kernel's."""

import os
import random
import shutil
from contextlib import closing, suppress
from itertools import product
from pathlib import Path

import pytest

from tasks.statcache.stat_set import StatSet, is_unchanged
from tasks.watch.stat_mirror import StatMirror

NAMES = ["/".join(parts) for depth in (1, 2, 3) for parts in product("ab", repeat=depth)]


def stat_set(*paths):
    stats = StatSet(since=None)
    for path in paths:
        stats.stat(path)
    return stats.freeze()


def append(path, _other):
    with open(path, "a") as file:
        file.write("x")


OPERATIONS = [
    append,
    append,
    lambda path, _: os.makedirs(path),
    lambda path, _: os.makedirs(path),
    lambda path, _: os.unlink(path),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: os.chmod(path, 0o755),
    lambda path, _: os.utime(path, (1, 1)),
    lambda path, _: os.truncate(path, 0),
    os.replace,
    os.link,
    os.symlink,
]


@pytest.mark.parametrize("most_watches", [8, 1000])
@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_stat_after_random_changes(tmp_path, seed, most_watches):
    """Only `in` is asked about. Links and renames also lead to and from `out`."""
    chance, inside = random.Random(seed), [tmp_path / "in" / name for name in NAMES]
    anywhere = [*inside, tmp_path / "in", *(tmp_path / "out" / name for name in NAMES[:6])]
    with closing(StatMirror(lambda text: None, most_watches)) as mirror:
        for _ in range(400):
            sets = [stat_set(path) for path in inside]
            assert not any(map(mirror.changed, sets))
            for _ in range(chance.randint(1, 3)):
                with suppress(OSError):
                    chance.choice(OPERATIONS)(*chance.sample(anywhere, 2))
            mirror.synchronize()
            assert [not mirror.changed(each) for each in sets] == list(map(is_unchanged, sets))


def test_an_overflowed_queue_loses_no_change(tmp_path):
    files = [tmp_path / name for name in ("one", "two", "last")]
    for file in files:
        file.touch()
    before = stat_set(*files)
    with closing(StatMirror(lambda text: None)) as mirror:
        assert not mirror.changed(before)
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
            os.utime(files[number % 2])
        files[2].write_text("its event is dropped")
        assert mirror.synchronize()
        assert os.fsencode(files[2]) in mirror.changed(before)


def test_an_unchanged_file_costs_no_stat_and_the_limit_is_reported_once(tmp_path, monkeypatch):
    files = [tmp_path / str(number) for number in range(20)]
    for file in files:
        file.touch()
    before, warnings, asked = stat_set(*files), [], []
    with closing(StatMirror(warnings.append, 25)) as mirror:
        mirror.changed(before)
        real = os.stat
        monkeypatch.setattr(os, "stat", lambda path: asked.append(path) or real(path))
        mirror.synchronize()
        changed = mirror.changed(before)
        monkeypatch.undo()
    # Twenty watches may go to files, less one for each folder above them.
    assert (changed, len(asked), len(warnings)) == ([], len(tmp_path.parts), 1)


def test_past_the_limit_a_write_is_still_reported_at_once(tmp_path):
    files = [tmp_path / folder / str(number) for folder in "ab" for number in range(40)]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    before = stat_set(*files)
    with closing(StatMirror(lambda text: None, 30)) as mirror:
        assert not mirror.changed(before)
        files[-1].write_text("edited")
        assert mirror.read_events()
        assert mirror.changed(before) == [os.fsencode(files[-1])]
