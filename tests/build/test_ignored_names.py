"""What git ignores is remembered for each folder, and is always what git would say now."""

import random
import subprocess
from contextlib import suppress

import pytest

from tasks.fs.files import remove
from tasks.sources.scan import list_inputs
from tasks.statcache.gitignore import Ignored
from tasks.statcache.stat_set import StatSet
from topology.graph.inputs import InputPaths

FOLDERS = ["src", "src/out", "src/out/deep", "src/lib", "src/lib/out"]
RULES = ["out/", "out", "*.o", "!keep.o", "/lib", "deep/", "lib/*", "*", "!*/"]


def listing(root, earlier, git=Ignored):
    return list_inputs(root, InputPaths(("src",), (), ()), StatSet(None), git(), earlier)


@pytest.mark.parametrize("seed", range(4))
def test_after_random_changes_it_equals_a_fresh_listing(tmp_path, seed):
    def git(*words):
        subprocess.run(["git", *map(str, words)], cwd=tmp_path, capture_output=True, check=False)

    def write_rules(file):
        remove(file)  # With another size each time, since the clock may not have ticked.
        file.write_text("\n".join(chance.sample(RULES, 2)) + "\n" * step)

    chance, earlier = random.Random(seed), {}
    (tmp_path / "src").mkdir()
    git("init")
    for step in range(1, 120):  # noqa: B007
        folder = tmp_path / chance.choice(FOLDERS)
        file = folder / chance.choice(["a.c", "a.o", "keep.o", "out"])
        rules = chance.choice([tmp_path / ".gitignore", folder / ".gitignore"])
        action, *arguments = chance.choices(
            [
                (folder.mkdir,),
                (file.touch,),
                (remove, file),
                (write_rules, chance.choice([rules, rules, tmp_path / ".git/info/exclude"])),
                (git, "add", "-f", file),
                (git, "rm", "-rf", "--cached", folder),
            ],
            weights=[6, 8, 3, 2, 1, 1],
        )[0]
        with suppress(OSError):
            action(*arguments)
        found = listing(tmp_path, earlier)
        assert found.files.keys() == listing(tmp_path, {}).files.keys()
        earlier = found.ignored


def test_git_is_not_asked_after_a_save_that_replaces_a_file(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("*.o\n")
    (tmp_path / "src").mkdir()
    for name in ("a.c", "a.o"):
        (tmp_path / "src" / name).touch()
    earlier = listing(tmp_path, {}).ignored
    (tmp_path / "src/new").write_text("int a;")
    (tmp_path / "src/new").replace(tmp_path / "src/a.c")
    assert list(listing(tmp_path, earlier, git=lambda: None).files) == ["workspace/src/a.c"]
