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
# install. The wrapper also has each command list what it reads: see `tasks/build/reports.py`.
_COMPILER = """\
#!/bin/sh
{preamble}
{naming}
previous= output= source= depfile= links=yes compiles= inputs= lists= partial=
for argument; do
    case $previous in
        -o) output=$argument previous=; continue ;;
        -MF) depfile=$argument previous=; continue ;;
    esac
    case $argument in
        -c) links= compiles=yes ;;
        -E | -S | -fsyntax-only | --precompile) links= ;;
        -M | -MM) exec {command} "$@" ;;
        -MD) lists=yes ;;
        -MMD) lists=yes partial=yes ;;
        -Wp,-MD,* | -Wp,-MMD,*) lists=yes partial=yes depfile=${{argument#-Wp,*,}} ;;
        -MF?*) depfile=${{argument#-MF}} ;;
        - | -l?* | @* | *.o | *.obj | *.a | *.so | *.so.*) inputs=yes ;;
        -*) ;;
        *.[cCsSfFm] | *.cc | *.cpp | *.cxx | *.hip | *.cu) inputs=yes source=$argument ;;
    esac
    previous=$argument
done
# -MMD leaves out system headers, and the prefix is a system folder.
[ -z "$partial" ] || for argument; do
    shift
    case $argument in -MMD) argument=-MD ;; -Wp,-MMD,*) argument=-Wp,-MD,$depfile ;; esac
    set -- "$@" "$argument"
done
# No compiler cache sees what the assembler includes.
case $source in *.[sS]) compiles= ;; esac
if [ "$compiles" ] && [ "$depfile" = "$output.d" ] && [ "$PWD" = {ninja_folder} ]; then
    {launch} exec {launcher} {command} "$@"
fi

report={reports}/$$
while [ -e "$report" ]; do report=$report+; done
: 2>/dev/null >"$report" || exec {command} "$@" ${{links:+{libraries}}}
if [ "$compiles" ] && [ {launcher_name} ]; then
    [ "$lists" ] || set -- -MD -MF "$report.depfile" "$@"
    {launch} {launcher} {command} "$@"
else
    [ -z "$links" ] || set -- {list_link_inputs} "$@" {libraries}
    SUNPRO_DEPENDENCIES=$report.depfile CC_PRINT_HEADERS=1 CC_PRINT_HEADERS_FILE=$report.headers \\
        {command} "$@"
fi || exit
if [ "$lists" ]; then
    : "${{output:=${{source##*/}}}}" "${{depfile:=${{output%.*}}.d}}"
    [ ! -f "$depfile" ] || /bin/cat -- "$depfile" >>"$report.depfile"
fi
if [ "$links" ] && [ "$PWD" = {ninja_folder} ] && [ -f "$output" ]; then
    command -p stat -c '%i %s %.9Y %n' -- "$output" >"$report.output" || :
fi
"""
_LIST_LINK_INPUTS = '${inputs:+-Xlinker "--dependency-file=$report.link"}'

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


def provide_programs(env: BuildEnv, providers: Mapping[str, str], uses_ninja: bool) -> None:
    """`providers` are the digests of the trees that provide the compilers, if any do."""
    commands = dict(env.tools.commands)
    for name, path in env.provided_compilers.items():
        # A Makefile that says gcc must not get the host's, which is not in the key.
        twin = "gcc" if name == "cc" else "g++"
        commands[name] = commands[twin] = (str(env.prefix / path),)
    for name, command in commands.items():
        file = Path(env.program(name))
        if name in COMPILERS:
            _write(file, _compiler(env, command, providers, uses_ninja))
        elif os.path.dirname(command[0]) in SYSTEM_PATH:
            file.symlink_to(command[0])
        else:
            # Not a link: a script or a Python finds what belongs to it by the name it is run as.
            _write(file, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')


def _write(file: Path, text: str) -> None:
    file.write_bytes(os.fsencode(text))
    file.chmod(0o755)


def _compiler(
    env: BuildEnv, command: tuple[str, ...], providers: Mapping[str, str], uses_ninja: bool
) -> str:
    homes = [str(each) for each in (env.root, env.alias) if each]
    mapping = [f"-ffile-prefix-map={each}={MAPPED_UNIT}" for each in homes]
    settings: dict[str, str] = {}
    if launcher := env.table.build.toolchain.launcher:
        identity = digest_value([env.tools.fingerprint, dict(providers)])
        settings = (_ccache if launcher == "ccache" else _sccache)(env, identity)
    return _COMPILER.format(
        # A provided compiler may be a script that calls the host's, and must not find itself.
        preamble="PATH=${PATH#*/programs/compilers:}" if providers else "",
        naming=_HIP_UNIT_ID.format(homes=shlex.join(homes)),
        # Ninja keeps the depfile of a compile that it runs in its own folder.
        ninja_folder=shlex.quote(str(env.build) if uses_ninja else ""),
        # GCC splits SUNPRO_DEPENDENCIES at a space.
        reports=shlex.quote(env.by_alias(str(env.reports))),
        launch=" ".join(f"{name}={shlex.quote(text)}" for name, text in settings.items()),
        launcher=shlex.join(env.tools.commands[launcher]) if launcher else "",
        launcher_name=shlex.quote(launcher or ""),
        command=shlex.join([*command, *mapping]),
        list_link_inputs=_LIST_LINK_INPUTS if env.tools.linker_lists_inputs else "",
        libraries=shlex.quote(f"-L{env.prefix}/lib"),
    )


def _ccache(env: BuildEnv, compiler: str) -> dict[str, str]:
    return {
        "CCACHE_DIR": os.path.abspath(os.environ.get("CCACHE_DIR") or default_folder() / "ccache"),
        "CCACHE_BASEDIR": str(env.root),
        "CCACHE_COMPILERCHECK": f"string:{compiler}",
        # The direct mode overlooks a new header that hides an old one.
        "CCACHE_NODIRECT": "1",
        "CCACHE_NODEPEND": "1",
        "CCACHE_SLOPPINESS": "",
    }


def _sccache(env: BuildEnv, compiler: str) -> dict[str, str]:
    """A server ends with its step, and a folder takes one server, so each unit has both."""
    unit = digest_value(os.fsencode(env.root).hex())[:24]
    return {
        "SCCACHE_DIR": str(default_folder() / "sccache" / unit),
        "SCCACHE_SERVER_UDS": f"\\x00rock-sccache-{unit}",
        "SCCACHE_C_CUSTOM_CACHE_BUSTER": compiler,
        "SCCACHE_DIRECT": "false",
        # It starts its server through a socket there, and a socket's path must be short.
        "TMPDIR": "/tmp",
    }
