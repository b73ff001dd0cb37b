"""The programs of a unit's toolchain, as its build finds them on `PATH`."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from tasks.host.cross import FOR_BUILD
from tasks.host.toolchain import FORTRAN, is_compiler
from tasks.recipes.build_env import SYSTEM_PATH, BuildEnv
from tasks.recipes.prefix import library_folders
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.workspace.paths import view_path

# Flags go in through a wrapper, because projects overwrite CFLAGS or bake it into what they
# install. The wrapper also has each command list what it reads: see `tasks/build/reports.py`.
_COMPILER = """\
#!/bin/sh
{preamble}
{naming}
previous= output= source= depfile= links=yes compiles= inputs= lists= partial= several=
hidden={hidden}
for argument; do
    case $previous in
        -o) output=$argument previous=; continue ;;
        -MF) depfile=$argument previous=; continue ;;
    esac
    case $argument in
        -c) links= compiles=yes ;;
        -E | -S | -fsyntax-only | --precompile) links= ;;
        -M | -MM) exec {command} "$@" {flags} ;;
        -MD) lists=yes ;;
        -MMD) lists=yes partial=yes ;;
        -Wp,-MD,* | -Wp,-MMD,*) lists=yes partial=yes depfile=${{argument#-Wp,*,}} ;;
        -MF?*) depfile=${{argument#-MF}} ;;
        -o?*) output=${{argument#-o}} ;;
        -x*) several=yes ;;
        @*) inputs=yes several=yes
            if [ -f "${{argument#@}}" ] && command -p grep -qE {hides_options} <"${{argument#@}}"
            then hidden=yes; fi ;;
        - | -l?* | *.o | *.obj | *.a | *.so | *.so.*) inputs=yes ;;
        -*) ;;
        *.[cCsSm] | *.cc | *.cp | *.cpp | *.CPP | *.cxx | *.c++ | *.sx | *.mm | *.hip | *.cu | \\
        *.[fF] | *.[fF][0-9][0-9] | *.for | *.FOR)
            inputs=yes several=$several$source source=$argument ;;
    esac
    previous=$argument
done
# -MMD leaves out system headers, and the prefix is a system folder.
[ -z "$partial" ] || for argument; do
    shift
    case $argument in -MMD) argument=-MD ;; -Wp,-MMD,*) argument=-Wp,-MD,$depfile ;; esac
    set -- "$@" "$argument"
done
{mapping}
# No compiler cache sees what the assembler includes, or which modules Fortran uses.
case $source in *.[sSfF] | *.[fF][0-9][0-9] | *.for | *.FOR) compiles= ;; esac
launcher=
[ ! -x {launcher} ] || launcher={launcher}
if [ "$compiles" ] && [ "$depfile$hidden" = "$output.d" ] && [ "$PWD" = {ninja_folder} ]; then
    printf '%s\\0' "$depfile" 2>/dev/null >>{ninja_depfiles}
    exec ${{launcher:+"$launcher"}} {command} "$@" {flags}
fi

[ -z "$links" ] || [ -z "$inputs" ] || set -- "$@" {link_flags}
report={reports}/$$
while [ -e "$report" ]; do report=$report+; done
: 2>/dev/null >"$report" || exec {command} "$@" {flags} ${{links:+{libraries}}}
[ -z "$source" ] || printf '%s\\0' "$PWD" "$source" "$0" "$@" >"$report.command"
set -- "$@" {flags}
{listing}
if [ "$compiles" ] && [ "$launcher" ]; then
    [ "$lists" ] || set -- -MD -MF "$report.depfile" "$@"
    "$launcher" {command} "$@"
else
    [ -z "$links" ] || set -- {list_link_inputs} "$@" {libraries}
    SUNPRO_DEPENDENCIES=$report.depfile CC_PRINT_HEADERS=1 CC_PRINT_HEADERS_FILE=$report.headers \\
        {command} "$@"
fi || exit
[ -z "$lists" ] || [ ! -f "$depfile" ] || /bin/cat -- "$depfile" >>"$report.depfile"
if [ "$links" ] && [ "$PWD" = {ninja_folder} ] && [ -f "$output" ]; then
    {describe_output} >"$report.output" || :
fi
"""

# A command that writes a depfile makes GCC ignore SUNPRO_DEPENDENCIES, and a compiler cache honours
# only the depfile. That is enough for one source and a depfile of known name. Any other such
# command is also run with -M. That comes first, as it empties an output named in a response file.
# Of all options for depfiles, the last -Wp,-MD wins.
_LISTING = """\
[ "$links" ] || [ -z "$output" ] || several=
[ "$depfile" ] || [ -z "$compiles" ] || case $output in
    '') depfile=${{source##*/}} depfile=${{depfile%.*}}.d ;;
    *.o) depfile=${{output%.o}}.d ;;
esac
uncovered=$hidden
[ -z "$lists${{compiles:+$launcher}}" ] || uncovered=$uncovered$several
[ -z "$lists" ] || case $depfile in '' | - | /dev/*) uncovered=$uncovered$source ;; esac
[ -z "$uncovered" ] || (
    previous=
    for argument; do
        shift
        case $previous in -o | -MF) previous=; continue ;; esac
        [ ! -p "${{argument#@}}" ] || argument=/dev/null  # A pipe can be read only once.
        case $argument in -o* | -MF* | -MD | -MMD | -Wp,-M*) ;; *) set -- "$@" "$argument" ;; esac
        previous=$argument
    done
    CC_PRINT_HEADERS=1 CC_PRINT_HEADERS_FILE=$report.headers exec {command} "$@" -M -Wp,-MD,-
) </dev/null >"$report-M.depfile" 2>/dev/null"""
_HIDES_OPTIONS = """(^|[ \t"',])(-M|@)"""
"""Matches flags that may hold an option for depfiles, which the wrapper does not parse."""

_ARCHIVER = """\
#!/bin/sh
{command} "$@" || exit
[ "$PWD" != {ninja_folder} ] || for output; do
    case $output in *.a) {describe_output} 2>/dev/null >>{archives}; exit 0 ;; esac
done
"""
_DESCRIBE_OUTPUT = """command -p stat -c '%i %s %.9Y %n' -- "$output\""""
_UNDECLARED = """\
#!/bin/sh
echo {name} >>{list}
echo {name}: error: this compiler is not in build.tools >&2
exit 127
"""
_LIST_LINK_INPUTS = '${inputs:+-Xlinker "--dependency-file=$report.link"}'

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
        elif uses_ninja and name in ("ar", "ranlib"):
            _write(file, _archiver(env, command))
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


def _archiver(env: BuildEnv, command: tuple[str, ...]) -> str:
    return _ARCHIVER.format(
        command=shlex.join(command),
        ninja_folder=shlex.quote(str(env.build)),
        describe_output=_DESCRIBE_OUTPUT,
        archives=shlex.quote(str(env.archives)),
    )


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
        # Ninja keeps the depfile of a compile that it runs in its own folder.
        ninja_folder=shlex.quote(str(env.build) if uses_ninja else ""),
        # GCC splits SUNPRO_DEPENDENCIES at a space.
        reports=shlex.quote(env.by_alias(str(env.reports))),
        ninja_depfiles=shlex.quote(str(env.ninja_depfiles)),
        hidden="yes" if re.search(_HIDES_OPTIONS, " ".join(flags)) else "",
        hides_options=shlex.quote(_HIDES_OPTIONS),
        listing=_LISTING.format(command=shlex.join(command)),
        launcher=shlex.quote(str(env.launcher)),
        mapping=_MAPPING.format(
            homes=shlex.join(homes), view=view, workspace=WORKSPACE, source=SOURCE
        ),
        command=shlex.join(command),
        flags=shlex.join(map(env.expand, flags)),
        link_flags=shlex.join(map(env.expand, link_flags)),
        list_link_inputs=_LIST_LINK_INPUTS if env.tools.linker_lists_inputs else "",
        libraries=shlex.join(libraries),
        describe_output=_DESCRIBE_OUTPUT,
    )
