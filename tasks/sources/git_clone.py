"""Pinned commits, each kept in the store as a shallow bare repository."""

import os
import posixpath
import re
from pathlib import Path

from tasks.cache.store import Store
from tasks.fs.files import remove
from tasks.statcache.git import GitError, git, paths_in
from tasks.steps.retry import Permanent, Transient, with_retries
from tasks.steps.step import Context, StepFailed

_TRANSIENT = re.compile(
    r"Could not resolve|timed out|Connection re(set|fused)|Failed to connect|Couldn't connect"
    r"|early EOF|RPC failed|unexpected disconnect|Empty reply|returned error: (429|5\d\d)"
)
# Turns off every conversion that the commit's own .gitattributes may ask for.
_NO_CONVERSIONS = "* -text -eol -ident -filter -working-tree-encoding\n"


def stored(commit: str, store: Store) -> Path | None:
    """The repository, if the store has it. One with missing objects is discarded."""
    if not store.has("git", commit):
        return None
    clone = store.path("git", commit)
    try:
        if not _git_in(clone, "config", "--get-regexp", "promisor|partialclone", accept=(0, 1)):
            _git_in(clone, "rev-list", "--objects", "--quiet", commit)
            return clone
    except GitError:
        pass
    remove(clone)
    return None


def fetch(url: str, commit: str, root: Path, store: Store, context: Context) -> Path:
    def attempt() -> None:
        with store.arriving("git", commit) as clone:
            _init(clone)
            command = (f"--git-dir={clone}", "fetch", "--quiet", "--no-tags", "--depth=1", "--")
            try:
                git(root, *command, url, f"{commit}:refs/pinned", transfer=True)
            except GitError as error:
                kind = Transient if _TRANSIENT.search(error.message) else Permanent
                raise kind(error.stderr) from None

    context.progress(f"fetching {commit[:12]}")
    try:
        with_retries(attempt, context)
    except (Permanent, Transient) as error:
        raise StepFailed(
            f"cannot fetch commit {commit} from {url}",
            "check that the commit is pushed there, or build a local copy with --source NAME=DIR",
            excerpt=str(error),
        ) from None
    return store.path("git", commit)


def check_out(clone: Path, commit: str, url: str, folder: Path) -> list[tuple[str, str, str]]:
    """Write a commit's files into an empty folder. Returns (path, URL, commit) per submodule."""
    index = folder.with_name(f"{folder.name}.git")
    folder.mkdir(parents=True, exist_ok=True)
    # A repository of its own, so that two runs never share an index.
    _init(index)
    (index / "info").mkdir()
    (index / "info/attributes").write_text(_NO_CONVERSIONS)
    (index / "objects/info/alternates").write_bytes(os.fsencode(clone / "objects"))
    _git_in(index, f"--work-tree={folder}", "read-tree", "--reset", "-u", commit)
    rows = (row.partition("\t") for row in paths_in(_git_in(index, "ls-files", "-z", "--stage")))
    commits = {path: head.split()[1] for head, _, path in rows if head.startswith("160000")}
    remove(index)
    if not commits:
        return []
    listed = git(folder, "config", "-z", "--file", ".gitmodules", "--list", accept=(0, 128))
    settings = dict(row.partition("\n")[::2] for row in paths_in(listed))
    return [
        (path, _absolute(settings[f"{name[:-4]}url"], url), commits[path])
        for name, path in settings.items()
        if name.endswith(".path") and path in commits and f"{name[:-4]}url" in settings
    ]


def _absolute(url: str, parent: str) -> str:
    """git takes a submodule's relative URL from its parent's, as if that were a folder."""
    if not url.startswith(("./", "../")):
        return url
    host, path = re.findall(r"^(\w+://[^/]*|[^/]*:|)(.*)", parent)[0]
    return str(host + posixpath.normpath(posixpath.join(path, url)))


def _init(clone: Path) -> None:
    git(clone.parent, "init", "--quiet", "--bare", "--template=", str(clone))


def _git_in(clone: Path, *arguments: str, accept: tuple[int, ...] = (0,)) -> bytes:
    return git(clone.parent, f"--git-dir={clone}", *arguments, accept=accept)
