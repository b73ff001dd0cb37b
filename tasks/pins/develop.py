"""`rock develop`: a pinned source as a git repository in the workspace, and back to patches.

The repository's first commit has the very files that a build gets before patching, so archives,
submodules and LFS files all work alike. A checkout is never deleted, only moved aside.
"""

import itertools
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tasks.cache.store import Store
from tasks.fs.digests import digest_bytes, digest_file
from tasks.fs.files import entries, remove
from tasks.fs.state_file import write_atomically
from tasks.fs.synced_dir import SyncedDir
from tasks.fs.user_file import write_whole
from tasks.pins import patch_mail
from tasks.pins.edit import PinName, TopologyEditor, pin_named
from tasks.pins.resolve import PinResolver
from tasks.sources.git_clone import NO_CONVERSIONS
from tasks.sources.scan import SOURCE
from tasks.statcache.git import GitError, git, paths_in
from topology.errors import RockError
from topology.model.artifacts import Topology
from topology.wording import few

FOLDER = "develop"
PRISTINE = "pristine"
"""The tag of the commit without patches."""

_IDENTITY = ("-c", f"user.name={patch_mail.AUTHOR}", "-c", f"user.email={patch_mail.AUTHOR_EMAIL}")


class DevelopState(msgspec.Struct):
    """Kept in the checkout's `.git`."""

    version: int
    files: dict[str, str]
    """The digest of each patch file when the checkout was made."""
    commits: dict[str, str]
    """The digest of each one's commit as a patch. If that is unchanged, the file is left alone."""
    added_inputs: bool
    written: dict[str, list[str]] = {}
    """The digests of what `--done` has been about to write to each file."""
    series: list[list[str]] = []
    """The lists of patches that `--done` has been about to give the pin."""


@dataclass
class Checkout:
    file: Path
    topology: Topology
    name: str
    store: Store

    def __post_init__(self) -> None:
        self._root = self.topology.root
        self._pin = pin_named(self.topology, PinName(self.name))
        if self._pin.unpinned:
            raise RockError(f"the source of {self.name} is not pinned yet", "run `rock pin`")
        self._resolver = PinResolver(self._root, self.topology.document.mirrors, self.store)
        self._top = self._root / FOLDER / re.sub(r"[^\w+-]", "_", self.name)
        # Patches have paths from `subdir`, so the repository starts there.
        self.path = self._top / self._pin.subdir
        self._state_file = self.path / ".git/rock-develop.json"

    def start(self) -> str | None:
        """Make the checkout and build from it. Returns git's message if a patch does not apply."""
        if self.name in self.topology.overrides or self._top.exists():
            where = self.topology.artifacts[self.name].source if not self._top.exists() else None
            raise RockError(
                f"{self.name} already has a local source, {where.path if where else self._top}",
                f"finish with `rock develop {self.name} --done`, or remove that first",
            )
        # A folder of that name may be the user's own. An empty one is what a killed run leaves.
        if all(each.name.startswith("..gitignore") for each in self._top.parent.glob("*")):
            write_whole(self._top.parent / ".gitignore", b"*\n")
        try:
            self._write_pristine()
            conflict = self._apply_patches()
            self._build_from_here()
        except BaseException:
            remove(self._top)
            raise
        return conflict

    def finish(self) -> tuple[tuple[str, ...], list[str], Path]:
        """Returns the pin's patches, those that were written, and where the checkout now is.

        If it is stopped at any point, another call finishes the job.
        """
        is_over = not self._top.exists() and self.name not in self.topology.overrides
        if is_over and (earlier := list(itertools.takewhile(Path.exists, self._done_folders()))):
            return self._pin.patches, [], earlier[-1]
        state = self._state()
        self._refuse_unfinished_work()
        self._refuse_changed_patches(state)
        patches = self._patches(state)
        new = {
            path: text
            for path, text in patches.items()
            if digest_bytes(text) != state.commits.get(path) or path in state.written
        }
        for path, text in new.items():
            state.written.setdefault(path, []).append(digest_bytes(text))
        state.series.append(list(patches))
        self._save_state(state)
        self._set_patches(tuple(patches), new)
        for path in state.written.keys() - patches.keys() - state.files.keys():
            remove(self._root / path)
        editor = TopologyEditor(self.file)
        editor.set_local(
            self.name, {"source": None} | ({"inputs": None} if state.added_inputs else {})
        )
        editor.save()
        return tuple(patches), list(new), self._move_aside()

    def _set_patches(self, paths: tuple[str, ...], new: dict[str, bytes]) -> None:
        """Write patch files, and list them in the pin. If they do not apply, nothing changes."""
        old = {p: (self._root / p).read_bytes() for p in new if (self._root / p).exists()}
        source, editor = replace(self._pin, patches=paths), TopologyEditor(self.file)
        try:
            for path, content in new.items():
                write_whole(self._root / path, content)
            self._resolver.prepare(source)
            editor.set_source(PinName(self.name), source)
            editor.save()
        except Exception:
            for path in new.keys() - old.keys():
                remove(self._root / path)
            for path, content in old.items():
                write_whole(self._root / path, content)
            raise

    def _refuse_changed_patches(self, state: DevelopState) -> None:
        """What an earlier `finish` has written is no change."""
        altered = set()
        if list(self._pin.patches) not in state.series:
            altered = {*self._pin.patches} ^ state.files.keys()
        for path in {*state.files, *state.written}:
            found = digest_file(self._root / path) if (self._root / path).exists() else None
            if found not in (state.files.get(path), *state.written.get(path, ())):
                altered.add(path)
        if changed := sorted(altered):
            raise RockError(
                f"the patches of {self.name} have changed since its checkout: {few(changed)}",
                f"undo that, or export your commits with `git format-patch {PRISTINE}`",
            )

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return git(self.path, *arguments, stdin=stdin)

    def _write_pristine(self) -> None:
        tree = self._resolver.prepare(replace(self._pin, patches=()))
        unpacked = SyncedDir(self._top.with_name(f".{self._top.name}.new"))
        with self.store.open_tree(tree) as reader:
            unpacked.sync(reader.manifest, reader.extract)
        (unpacked.path / SOURCE).rename(self._top)
        unpacked.discard()
        for path in [path for path, _ in entries(self._top) if posixpath.basename(path) == ".git"]:
            remove(self._top / path)
        self._git("init", "--quiet", "--template=", "--initial-branch=develop")
        write_atomically(self.path / ".git/info/attributes", NO_CONVERSIONS.encode())
        self._git("add", "--force", "--all")
        self._git(*_IDENTITY, "commit", "--quiet", "--allow-empty", "-m", f"{self.name}, as pinned")
        self._git("tag", PRISTINE)

    def _apply_patches(self) -> str | None:
        """After a conflict, `git am` waits for the user with the remaining patches."""
        mails = [patch_mail.as_mail(p, (self._root / p).read_bytes()) for p in self._pin.patches]
        options = ("--quiet", "--whitespace=nowarn", "--reject", "--keep-non-patch")
        try:
            if mails:
                quoted_cr = ("-c", "mailinfo.quotedCr=nowarn")
                self._git(*_IDENTITY, *quoted_cr, "am", *options, stdin=b"\n".join(mails))
        except GitError as error:
            return error.stderr
        return None

    def _build_from_here(self) -> None:
        editor, folder = TopologyEditor(self.file), self.path.relative_to(self._root).as_posix()
        keys: dict[str, object] = {"source": {"path": folder}}
        if added_inputs := bool(self._pin.include) and not editor.has_local(self.name, "inputs"):
            around = f"/{self._top.relative_to(self._root).as_posix()}/"
            keys["inputs"] = [*self.topology.artifacts[self.name].inputs, around]
        files = {path: digest_file(self._root / path) for path in self._pin.patches}
        state = DevelopState(1, files, {}, added_inputs)
        state.commits = {path: digest_bytes(text) for path, text in self._patches(state).items()}
        self._save_state(state)
        editor.set_local(self.name, keys)
        editor.save()

    def _save_state(self, state: DevelopState) -> None:
        write_atomically(self._state_file, msgspec.json.encode(state))

    def _state(self) -> DevelopState:
        try:
            return msgspec.json.decode(self._state_file.read_bytes(), type=DevelopState)
        except (FileNotFoundError, msgspec.DecodeError):
            raise RockError(
                f"{self.path} is not a checkout that `rock develop` made",
                f"{'remove it, and ' * self._top.exists()}start with `rock develop {self.name}`",
            ) from None

    def _refuse_unfinished_work(self) -> None:
        for marker in ("rebase-apply", "rebase-merge"):
            if (self.path / ".git" / marker).exists():
                message = f"a `git am` or `git rebase` is under way in {self.path}"
                raise RockError(message, "finish it with --continue or --skip")
        status = self._git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        if uncommitted := [line[3:] for line in paths_in(status)]:
            raise RockError(
                f"{self.path} has changes that are not committed: {few(uncommitted)}",
                "commit or discard them; each commit becomes a patch",
            )
        if self._git("rev-list", "--merges", f"{PRISTINE}..HEAD"):
            message = f"{self.path} has a merge commit, which cannot become a patch"
            raise RockError(message, f"run `git rebase {PRISTINE}` there")

    def _patches(self, state: DevelopState) -> dict[str, bytes]:
        """Each commit that changes a file as a patch, by the path to keep it at."""
        patches: dict[str, bytes] = {}
        listing = (
            "log",
            "--reverse",
            "--no-show-signature",
            "--format=%H %f",
            f"{PRISTINE}..HEAD",
            "--",
            ".",
        )
        for line in self._git(*listing).decode().splitlines():
            commit, _, subject = line.partition(" ")
            path, content = patch_mail.from_commit(self.path, commit)
            if path is None or path not in state.files or path in patches:
                path = self._new_path(subject or "change", patches, state)
            patches[path] = content
        return patches

    def _new_path(self, subject: str, earlier: dict[str, bytes], state: DevelopState) -> str:
        known, own = list(state.files), state.written.keys() - state.files.keys()
        folder = posixpath.dirname(known[-1]) if known else f"patches/{self._top.name}"
        paths = (
            posixpath.join(folder, f"{number:04}-{subject[:52].lower()}.patch")
            for number in itertools.count(len(earlier) + 1)
        )
        free = (path for path in paths if path in own or not (self._root / path).exists())
        return next(path for path in free if path not in earlier)

    def _done_folders(self) -> Iterator[Path]:
        return (self._top.parent / f".done/{self._top.name}-{n}" for n in itertools.count(1))

    def _move_aside(self) -> Path:
        """Stashes, other branches and ignored files are in no patch, and may be wanted."""
        folder = next(each for each in self._done_folders() if not each.exists())
        folder.parent.mkdir(exist_ok=True)
        return self._top.rename(folder)
