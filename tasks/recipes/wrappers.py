"""The programs of a unit's toolchain, as its build finds them on `PATH`."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from tasks.cache.store import default_folder
from tasks.fs.digests import digest_value
from tasks.host.toolchain import COMPILERS
from tasks.recipes.build_env import SYSTEM_PATH, BuildEnv
from tasks.workspace.paths import MAPPED_UNIT

# Flags go in through a wrapper, because projects overwrite CFLAGS or bake it into what they
# install. Clang warns of -L when it does not link.
_COMPILER = """\
#!/bin/sh
{preamble}
{naming}
for argument; do
    case $argument in -c | -E | -S | -M | -MM | -fsyntax-only | --precompile)
        {launch} {command} "$@"
    esac
done
exec {command} "$@" {libraries}
"""

# Clang puts a symbol into each HIP object that is a hash of its absolute paths. This hashes the
# command without them, and without the part of a CMake object's name that repeats them.
_HIP_UNIT_ID = """\
unit_id() {{
    for word; do
        for home in {homes}; do
            case $word in *"$home"*) word=${{word%%"$home"*}}${{word##*"$home"}} ;; esac
        done
        case $word in *CMakeFiles/*.dir/*) word=${{word%.dir/*}} ;; esac
        printf '%s\\n' "$word"
    done | sha256sum | cut -c 1-32
}}
case " $* " in
    *" -cuid="* | *" -fuse-cuid="*) ;;
    *" -xhip "* | *" -x hip "* | *" --offload-arch="*".hip "*)
        case " $* " in *" -c "*"-o "* | *" -o "*" -c "*)
            set -- "-cuid=$(unit_id "$PWD" "$@")" "$@"
        esac
esac"""


def provide_programs(site: BuildEnv, providers: Mapping[str, str]) -> None:
    """`providers` are the digests of the trees that provide the compilers, if any do."""
    commands = dict(site.tools.commands)
    for name, path in site.provided_compilers.items():
        # A Makefile that says gcc must not get the host's, which is not in the key.
        twin = "gcc" if name == "cc" else "g++"
        commands[name] = commands[twin] = (str(site.prefix / path),)
    for name, command in commands.items():
        file = Path(site.program(name))
        if name in COMPILERS:
            _write(file, _compiler(site, command, providers))
        elif os.path.dirname(command[0]) in SYSTEM_PATH:
            file.symlink_to(command[0])
        else:
            # Not a link: a script or a Python finds what belongs to it by the name it is run as.
            _write(file, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')


def _write(file: Path, text: str) -> None:
    file.write_bytes(os.fsencode(text))
    file.chmod(0o755)


def _compiler(site: BuildEnv, command: tuple[str, ...], providers: Mapping[str, str]) -> str:
    homes = [str(each) for each in (site.root, site.alias) if each]
    mapping = [f"-ffile-prefix-map={each}={MAPPED_UNIT}" for each in homes]
    launch = "exec"
    if launcher := site.table.build.toolchain.launcher:
        identity = digest_value([site.tools.fingerprint, dict(providers)])
        settings = (_ccache if launcher == "ccache" else _sccache)(site, identity)
        assignments = " ".join(f"{name}={shlex.quote(text)}" for name, text in settings.items())
        launch = f"{assignments} exec {shlex.join(site.tools.commands[launcher])}"
    return _COMPILER.format(
        # A provided compiler may be a script that calls the host's, and must not find itself.
        preamble="PATH=${PATH#*/programs/compilers:}" if providers else "",
        naming=_HIP_UNIT_ID.format(homes=shlex.join(homes)),
        launch=launch,
        command=shlex.join([*command, *mapping]),
        libraries=shlex.quote(f"-L{site.prefix}/lib"),
    )


def _ccache(site: BuildEnv, compiler: str) -> dict[str, str]:
    return {
        "CCACHE_DIR": os.path.abspath(os.environ.get("CCACHE_DIR") or default_folder() / "ccache"),
        "CCACHE_BASEDIR": str(site.root),
        "CCACHE_COMPILERCHECK": f"string:{compiler}",
        # The direct mode overlooks a new header that hides an old one.
        "CCACHE_NODIRECT": "1",
        "CCACHE_NODEPEND": "1",
        "CCACHE_SLOPPINESS": "",
    }


def _sccache(site: BuildEnv, compiler: str) -> dict[str, str]:
    """A server ends with its step, and a folder takes one server, so each unit has both."""
    unit = digest_value(os.fsencode(site.root).hex())[:24]
    return {
        "SCCACHE_DIR": str(default_folder() / "sccache" / unit),
        "SCCACHE_SERVER_UDS": f"\\x00rock-sccache-{unit}",
        "SCCACHE_C_CUSTOM_CACHE_BUSTER": compiler,
        "SCCACHE_DIRECT": "false",
        # It starts its server through a socket there, and a socket's path must be short.
        "TMPDIR": "/tmp",
    }
