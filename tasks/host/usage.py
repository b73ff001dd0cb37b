"""Decides which accesses outside a step's own folders count, and names their facts."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tasks.fs.manifests import parents
from tasks.host.files import CPU, LOADER, LOADER_CACHE, OWN_ENVIRONMENT, WORKSPACE, HostFiles
from tasks.keys.footprint import CONTENT, KIND, NAMES, SIZE
from tasks.observe import accesses
from tasks.observe.accesses import IS_ABSENT, IS_FILE, IS_SPECIAL

_ASPECTS = {
    accesses.EXISTS: KIND,
    accesses.STAT: SIZE,
    accesses.READ: CONTENT,
    accesses.EXECUTE: CONTENT,
    accesses.LIST: NAMES,
}
# The state of the running system, rock's sockets and links, and who and where the machine is.
_NO_INPUT = re.compile(
    r"/(proc|sys|dev|run|var/run)(/|$)|/tmp/rock-(sccache-|\d+(/|$))"
    r"|/etc/(passwd|group|nsswitch\.conf|hosts|host\.conf|hostname|resolv\.conf|mtab)$"
)
# In rock's environment: the tools that are in the key, and what only says how it was installed.
_INSTALLED_WITH_ROCK = re.compile(
    r"/bin/|/pyvenv\.cfg|.*\.pth$|.*-packages/([^/]+-info/|(cmake|mesonbuild|ninja)/"
    r"|_distutils_hack|_virtualenv|__editable__)"
)
_COMPILED_MODULE = re.compile(r"(.*)/__pycache__(?:/([^/.]+)\.[^/]*\.pyc|/[^/]*)?$")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_OWN_CODE = Path(os.path.realpath(__file__)).parents[1]


class HostUsage:
    def __init__(
        self, host: HostFiles, private: Iterable[str | Path], uses_workspace: bool = False
    ) -> None:
        """Nothing in `private` counts, nor do the folders that lead to it.

        With `uses_workspace`, another checkout compares its own files, and not this one's.
        """
        self._folders = host.folders
        self._uses_workspace = uses_workspace
        hidden = {f(each) for each in (*private, _OWN_CODE) for f in (str, os.path.realpath)}
        self._private = tuple(f"{each}/" for each in hidden)
        leads = (*hidden, *self._folders.values(), f"{tempfile.gettempdir()}/", "/tmp/")
        self._ancestors = {"/", *hidden, *(each for path in leads for each in parents(path))}
        self._written: set[str] = set()

    def note_write(self, path: str) -> None:
        """What a step has written is no input from then on."""
        self._written.add(path)

    def facts(self, action: int, kind: int, path: str) -> tuple[str, ...]:
        """The names of the facts that an access which only looks depends on."""
        if path == "/proc/cpuinfo":
            return (CPU,)
        if module := _COMPILED_MODULE.match(path):
            # Python has checked it against its source, and its bytes differ between machines.
            if not (module[2] and kind == IS_FILE and action == accesses.READ):
                return ()
            path = f"{module[1]}/{module[2]}.py"
        if kind == IS_SPECIAL or path == LOADER_CACHE or self._is_hidden(path):
            return ()
        aspect = _ASPECTS[action] if kind == IS_FILE or action == accesses.LIST else KIND
        if not (name := self.portable(path, kind)):
            return ()
        if name.startswith(OWN_ENVIRONMENT) and aspect != CONTENT:
            return ()
        is_library = action == accesses.READ and _LIBRARY.search(path)
        return (name + aspect, *([f"{LOADER}/{os.path.basename(path)}"] if is_library else ()))

    def portable(self, path: str, kind: int = IS_FILE) -> str:
        """Empty for a file that is no input."""
        for name, folder in self._folders.items():
            if not f"{path}/".startswith(f"{folder}/"):
                continue
            rest = path[len(folder) :]
            if name == OWN_ENVIRONMENT and _INSTALLED_WITH_ROCK.match(rest):
                return ""
            if name != WORKSPACE or self._uses_workspace or kind == IS_ABSENT:
                return name + rest
        return path

    def _is_hidden(self, path: str) -> bool:
        if path in self._ancestors or path.startswith(self._private) or _NO_INPUT.match(path):
            return True
        written = self._written
        return bool(written) and (path in written or not written.isdisjoint(parents(path)))
