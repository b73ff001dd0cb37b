# shellcheck shell=sh
# Runs a compiler with rock's flags and path maps. They are added here, and not through CFLAGS,
# because projects overwrite that variable or put it into what they install.
# wrappers.py puts the settings before this text. Those that are lists hold quoted words.
: "${rock_command?} ${rock_flags?} ${rock_link_flags?} ${rock_libraries?} ${rock_hides_wrappers?}"
: "${rock_home?} ${rock_alias?} ${rock_view?} ${rock_ninja_folder?} ${rock_reports?}"
: "${rock_launcher?} ${rock_is_hipcc?}"

# A compiler may be a script that calls another by name, and must not find itself.
[ -z "$rock_hides_wrappers" ] || PATH=${PATH#*/programs/compilers:}

previous='' source='' links=yes compiles='' inputs='' hip=$rock_is_hipcc offloads='' output=''
has_id='' lto='' has_seed='' lists_headers='' neighbours=''

read_word() {
    case $previous in
        -x) [ "$1" != hip ] || hip=yes ;;
        -o) output=yes ;;
        -X*=*) previous= ;;
        -X* | -M[FTQJ] | -[ABDFILTUeuz] | -include | -include-pch | -imacros | -isystem | -iquote) ;;
        -idirafter | -isysroot | -iprefix | -iwithprefix* | -mllvm | -target | -arch | --param) ;;
        --sysroot | -aux-info | -dumpbase | -dumpdir | -wrapper | -specs | --config) ;;
        *) previous= ;;
    esac
    case $1 in *"$PWD"[!/]*) rest=${1#*"$PWD"} neighbours=$neighbours${rest%"${rest#?}"} ;; esac
    if [ "$previous" ]; then
        previous=
        return
    fi
    previous=$1
    case $1 in
        -c) links='' compiles=yes ;;
        -E | -S | -fsyntax-only | --precompile) links= ;;
        -M | -MM) lists_headers=yes ;;
        -xhip) hip=yes ;;
        --offload-arch=*) offloads=yes ;;
        -cuid=* | -fuse-cuid=*) has_id=yes ;;
        -flto | -flto=*) lto=yes ;;
        -frandom-seed=*) has_seed=yes ;;
        - | -l?*) inputs=yes ;;
        -o?*) output=yes ;;
        -* | *.h | *.hh | *.hpp | *.hxx) ;;
        *.[cCsSm] | *.cc | *.cp | *.cpp | *.CPP | *.cxx | *.c++ | *.sx | *.mm | *.hip | *.cu | \
            *.[fF] | *.[fF][0-9][0-9] | *.for | *.FOR) inputs=yes source=$1 ;;
        *) inputs=yes ;;
    esac
}

# A response file may hold the -c. No compiler cache is asked for such a command.
read_response_file() {
    [ -f "$1" ] || return
    set -f
    while read -r line || [ "$line" ]; do
        for word in $line; do
            case $word in -c | -E | -S | \"-[cES]\" | \'-[cES]\') [ "$last" = -Xlinker ] || links= ;; esac
            last=$word
        done
    done <"$1"
    set +f
}

last=
for argument; do
    read_word "$argument"
    case $previous in @*) read_response_file "${argument#@}" ;; esac
done
[ -z "$lists_headers" ] || eval "exec $rock_command \"\$@\" $rock_flags"
case " $rock_flags " in *" -flto"[\ =]*) lto=yes ;; esac
case " $rock_flags " in *" -frandom-seed="*) has_seed=yes ;; esac
case $source in *.hip) [ -z "$offloads" ] || hip=yes ;; *.[csS]) [ -z "$rock_is_hipcc" ] || hip= ;; esac

# Clang puts a hash of its absolute paths into a HIP object, and GCC a random number into an LTO
# object. Each must differ between the objects of one program, and not between checkouts.
if [ "$compiles" ]; then
    [ -z "$hip" ] || [ -z "$output" ] || [ "$has_id" ] || set -- "-cuid=$(command_id "$@")" "$@"
    [ -z "$lto" ] || [ "$has_seed" ] || set -- "-frandom-seed=$(command_id "$@")" "$@"
fi

# Debug information and __FILE__ get paths that open from the workspace's root: a workspace file's
# own, or else one in the artifact's view. A debugger joins such a path to the compiler's folder, so
# that folder is called ".", and paths that start from it are mapped too. The last map that matches
# wins. A link gets no maps of relative paths, or LTO would apply them twice.
map=-ffile-prefix-map='' folder=''
for home in "$rock_home" ${rock_alias:+"$rock_alias"}; do
    case $PWD/ in "$home"/build/* | "$home"/workspace/* | "$home"/source/*)
        [ "$links" ] && [ -z "$source" ] || folder=${PWD#"$home"} ;;
    esac
done
name_of() {
    case $1/ in /workspace/*) name=$1/ name=${name#/workspace/} ;; *) name=$rock_view$1/ ;; esac
}
if [ "$folder" ]; then
    name_of "$folder"
    # The map of `src` itself cannot end in a slash, so `src2` needs one of its own.
    while [ "$neighbours" ]; do
        next=${neighbours%"${neighbours#?}"} neighbours=${neighbours#?}
        case $next in [[:alnum:]_.+-]) set -- "$map$PWD$next=${name%/}$next" "$@" ;; esac
    done
    set -- "$map$PWD=." "$map$PWD/=$name" "$@"
fi
for home in "$rock_home" ${rock_alias:+"$rock_alias"}; do
    set -- "$map$home/=$rock_view/" "$map$home/workspace/=" "$@"
done
if [ "$folder" ]; then
    up='' rest=$folder above=''
    while [ "$rest" ]; do up=../$up rest=${rest%/*}; done
    set -- "$map/=/" "$map${up}workspace/=" "$@"
    while name_of "$above" && set -- "$map$up=$name" "$@" && [ "$up" ]; do
        rest=${folder#"$above"/} up=${up#../}
        above=$above/${rest%%/*}
    done
fi

[ -z "$links" ] || [ -z "$inputs" ] || eval "set -- \"\$@\" $rock_link_flags"
# CMake and Meson list their own compile commands.
[ -z "$source" ] || [ "$PWD" = "$rock_ninja_folder" ] ||
    printf '%s\0' "$PWD" "$source" "$0" "$@" '[end]' 2>/dev/null >>"$rock_reports/$$.command"
eval "set -- $rock_command \"\$@\" $rock_flags ${links:+$rock_libraries}"
# No compiler cache sees what the assembler includes, or which modules Fortran uses.
case $source in *.[sSfF] | *.[fF][0-9][0-9] | *.for | *.FOR) compiles= ;; esac
[ -z "$compiles" ] || [ ! -x "$rock_launcher" ] || exec "$rock_launcher" "$@"
exec "$@"
