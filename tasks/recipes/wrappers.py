"""The programs of a unit's toolchain, as its build finds them on `PATH`."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from tasks.host.cross import FOR_BUILD
from tasks.host.toolchain import FORTRAN, is_compiler
from tasks.recipes.build_env import SYSTEM_PATH, BuildEnv
from tasks.recipes.prefix import library_folders
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.workspace.paths import view_path

# Flags go in through a wrapper, because projects overwrite CFLAGS or put it into what they install.
_COMPILER = """\
#!/bin/sh
{preamble}
{naming}
previous= source= links=yes compiles= inputs=
for argument; do
    case $previous in -o | -MF | -MT | -MQ | -X*) previous=; continue ;; esac
    case $argument in
        -c) links= compiles=yes ;;
        -E | -S | -fsyntax-only | --precompile) links= ;;
        -M | -MM) exec {command} "$@" {flags} ;;
        - | @* | -l?* | *.o | *.obj | *.a | *.so | *.so.*) inputs=yes ;;
        -*) ;;
        *.[cCsSm] | *.cc | *.cp | *.cpp | *.CPP | *.cxx | *.c++ | *.sx | *.mm | *.hip | *.cu | \\
        *.[fF] | *.[fF][0-9][0-9] | *.for | *.FOR)
            inputs=yes source=$argument ;;
    esac
    previous=$argument
done
{mapping}
[ -z "$links" ] || [ -z "$inputs" ] || set -- "$@" {link_flags}
# CMake and Meson list their own compile commands.
[ -z "$source" ] || [ "$PWD" = {ninja_folder} ] ||
    printf '%s\\0' "$PWD" "$source" "$0" "$@" '[end]' 2>/dev/null >>{reports}/$$.command
# No compiler cache sees what the assembler includes, or which modules Fortran uses.
case $source in *.[sSfF] | *.[fF][0-9][0-9] | *.for | *.FOR) compiles= ;; esac
[ -z "$compiles" ] || [ ! -x {launcher} ] || exec {launcher} {command} "$@" {flags}
exec {command} "$@" {flags} ${{links:+{libraries}}}
"""

_UNDECLARED = """\
#!/bin/sh
echo {name} >>{list}
echo {name}: error: this compiler is not in build.tools >&2
exit 127
"""

# Debug information and __FILE__ get paths that open from the workspace's root: a workspace file's
# own, or else one in the artifact's view. A debugger joins such a path to the compiler's folder, so
# that folder is called ".", and paths that start from it are mapped too. The last map that matches
# wins. A link gets no maps of relative paths, or LTO would apply them twice.
_MAPPING = """\
map=-ffile-prefix-map= folder=
for home in {homes}; do
    case $PWD/ in "$home"/build/* | "$home"/{workspace}/* | "$home"/{source}/*)
        [ "$links" ] && [ -z "$source" ] || folder=${{PWD#"$home"}}
    esac
done
name() {{
    case $1/ in /{workspace}/*) name=$1/ name=${{name#/{workspace}/}} ;; *) name={view}$1/ ;; esac
}}
[ -z "$folder" ] || {{ name "$folder"; set -- "$map$PWD=." "$map$PWD/=$name" "$@"; }}
for home in {homes}; do
    set -- "$map$home="{view} "$map$home/{workspace}/=" "$@"
done
if [ "$folder" ]; then
    up= rest=$folder above=
    while [ "$rest" ]; do up=../$up rest=${{rest%/*}}; done
    set -- "$map/=/" "$map${{up}}{workspace}/=" "$@"
    while name "$above"; set -- "$map$up=$name" "$@"; [ "$up" ]; do
        rest=${{folder#"$above"/}} up=${{up#../}}
        above=$above/${{rest%%/*}}
    done
fi"""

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
        if is_compiler(name):
            _write(file, _compiler(env, name, command, providers, uses_ninja))
        elif os.path.dirname(command[0]) in SYSTEM_PATH:
            file.symlink_to(command[0])
        else:
            # Not a link: a script or a Python finds what belongs to it by the name it is run as.
            _write(file, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    _hide_undeclared_compilers(env)
    if env.cross:
        env.cross.write_files()


def _hide_undeclared_compilers(env: BuildEnv) -> None:
    """A build finds the system's programs, but must not use a compiler that is not in its key."""
    folders = {os.path.realpath(each) for each in SYSTEM_PATH if os.path.isdir(each)}
    on_host = (name for each in folders for name in os.listdir(each))
    for name in set(filter(FORTRAN.fullmatch, on_host)) - env.tools.commands.keys():
        text = _UNDECLARED.format(name=shlex.quote(name), list=shlex.quote(str(env.undeclared)))
        _write(env.programs / name, text)


def _write(file: Path, text: str) -> None:
    file.write_bytes(os.fsencode(text))
    file.chmod(0o755)


def _compiler(
    env: BuildEnv,
    name: str,
    command: tuple[str, ...],
    providers: Mapping[str, str],
    uses_ninja: bool,
) -> str:
    homes = [str(each) for each in (env.root, env.alias) if each]
    build, view = env.table.build, view_path(env.unit.name)
    flags = () if FORTRAN.fullmatch(name) else build.flags(is_cxx="++" in name)
    link_flags = build.ldflags
    # A provided compiler may be a script that calls the host's, and must not find itself.
    preamble = "PATH=${PATH#*/programs/compilers:}" if providers else ""
    libraries = [f"-L{each}" for each in library_folders(env.prefix)]
    if env.cross:
        for_build = name in FOR_BUILD.values()
        preamble, libraries = env.cross.compiler_settings(for_build, SYSTEM_PATH)
        flags, link_flags = ((), ()) if for_build else (flags, link_flags)
    return _COMPILER.format(
        preamble=preamble,
        naming=_HIP_UNIT_ID.format(homes=shlex.join(homes)),
        ninja_folder=shlex.quote(str(env.build) if uses_ninja else ""),
        reports=shlex.quote(str(env.reports)),
        launcher=shlex.quote(str(env.launcher)),
        mapping=_MAPPING.format(
            homes=shlex.join(homes), view=view, workspace=WORKSPACE, source=SOURCE
        ),
        command=shlex.join(command),
        flags=shlex.join(map(env.expand, flags)),
        link_flags=shlex.join(map(env.expand, link_flags)),
        libraries=shlex.join(libraries),
    )
