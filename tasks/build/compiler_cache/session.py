"""Turns a unit's compiler cache on for the length of its compile phase.

The compiler wrappers run the script `BuildEnv.launcher` while it exists. So the probes of a
configure step, and whatever is typed in `rock shell`, neither read nor fill the cache.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tasks.build.compiler_cache import launcher
from tasks.build.compiler_cache.server import ObjectServer
from tasks.cache import compiled
from tasks.cache.store import Store
from tasks.capture import capture
from tasks.fs.digests import digest_file, digest_value
from tasks.fs.files import empty_folder, remove
from tasks.process.commands import MARKER
from tasks.recipes.build_env import BuildEnv
from tasks.steps.events import Note
from tasks.steps.step import Context

# Before these, ccache lacks `remote_storage`, and sccache uses the port of the user's own server.
_OLDEST = {"ccache": (4, 7), "sccache": (0, 9)}


@contextmanager
def compiler_cache(
    env: BuildEnv, name: str, compilers: Mapping[str, str], store: Store, context: Context
) -> Iterator[Mapping[str, str]]:
    """Yield how the lookup of each object ends. `compilers` are the toolchain's trees, if any."""
    (program,) = env.tools.commands[name]
    if problem := _too_old(name, program, env):
        context.emit(Note(f"{problem}; {context.step.unit} is compiled without it", warning=True))
        yield {}
        return
    identity = digest_value(
        [digest_file(launcher.__file__), env.tools.fingerprint, dict(compilers)]
    )
    empty_folder(pending := env.root / "compiler-cache/pending")
    with ExitStack() as stack:
        staging = stack.enter_context(store.scratch())
        server = ObjectServer(compiled.CompiledObjects(store), staging, pending)
        stack.callback(_finish, server, env, context)
        stack.enter_context(server.serving())
        if name == "ccache":
            variable, settings = "CCACHE_COMPILERCHECK", _ccache_settings(env, server.url)
        else:
            # Not in TMPDIR, since a socket's path must be short.
            private = stack.enter_context(TemporaryDirectory(prefix="rock-sccache-", dir="/tmp"))
            variable = "SCCACHE_C_CUSTOM_CACHE_BUSTER"
            settings = _sccache_settings(env, server.url, private)
            # Outside the observer, which could not tell for which command the server works.
            marked = env.environment | settings | {MARKER: str(env.root)}
            capture([program, "--start-server"], env=marked)
            # This waits for its last writes.
            stack.callback(capture, [program, "--stop-server"], env=env.environment | settings)
        script = [sys.executable, "-I", "-S", launcher.__file__]
        arguments = [str(pending), f"{env.root.resolve()}/", variable, program]
        stack.callback(remove, env.launcher)
        _write_script(env.launcher, settings | {variable: f"string:{identity}"}, script + arguments)
        yield server.lookups


def _too_old(name: str, program: str, env: BuildEnv) -> str:
    """Why a compiler cache cannot be used, if it cannot."""
    printed = capture([program, "--version"], env=env.environment).stdout.decode(errors="replace")
    found, oldest = re.search(r"(\d+)\.(\d+)", printed), _OLDEST[name]
    if found and (int(found[1]), int(found[2])) >= oldest:
        return ""
    state = f"is version {found[0]}" if found else "does not tell its version"
    return f"{program} {state}, and rock needs {name} {oldest[0]}.{oldest[1]} or later"


def _ccache_settings(env: BuildEnv, url: str) -> dict[str, str]:
    # The longest timeouts that it allows. Its defaults are too short for a busy machine.
    storage = f"{url}|layout=flat|connect-timeout=60000|operation-timeout=60000"
    if own_folder := os.environ.get("CCACHE_DIR"):
        local = {"CCACHE_DIR": os.path.abspath(own_folder), "CCACHE_RESHARE": "1"}
    else:
        local = {"CCACHE_DIR": str(env.root / "compiler-cache/ccache"), "CCACHE_REMOTE_ONLY": "1"}
    return local | {
        "CCACHE_REMOTE_STORAGE": storage,
        "CCACHE_BASEDIR": str(env.root),
        # The direct mode overlooks a new header that hides an old one.
        "CCACHE_NODIRECT": "1",
        "CCACHE_NODEPEND": "1",
        "CCACHE_SLOPPINESS": "",
    }


def _sccache_settings(env: BuildEnv, url: str, private: str) -> dict[str, str]:
    """Each build has an sccache server of its own. A backend in `build.env` takes precedence.

    The server compiles for whoever connects, so its socket is in a folder that is `private`.
    """
    return {
        "SCCACHE_WEBDAV_ENDPOINT": env.environment.get("SCCACHE_WEBDAV_ENDPOINT", url),
        "SCCACHE_SERVER_UDS": f"{private}/server",
        "SCCACHE_DIRECT": "false",
        "NO_PROXY": "127.0.0.1",
        # It starts its server through a socket there.
        "TMPDIR": private,
    }


def _write_script(file: Path, variables: Mapping[str, str], command: list[str]) -> None:
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    file.touch(0o700)  # It holds the server's secret.
    file.write_bytes(os.fsencode(f'#!/bin/sh\nexport {exports}\nexec {shlex.join(command)} "$@"\n'))


def _finish(server: ObjectServer, env: BuildEnv, context: Context) -> None:
    compiled.remember_used(env.root, server.lookups)
    if damaged := len(server.objects.damaged):
        text = f"the remote cache has damaged objects of {context.step.unit} ({damaged})"
        context.emit(Note(f"{text}; they were compiled again", warning=True))
