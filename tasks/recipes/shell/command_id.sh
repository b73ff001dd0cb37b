# shellcheck shell=sh
: "${rock_home?} ${rock_alias?}"

# Prints a hash of a command and its folder that is the same in every checkout. It leaves out the
# unit's path, and the part of a CMake object's name that repeats it.
command_id() {
    for word in "$PWD" "$@"; do
        for home in "$rock_home" ${rock_alias:+"$rock_alias"}; do
            case $word in *"$home"*) word=${word%%"$home"*}${word##*"$home"} ;; esac
        done
        case $word in *CMakeFiles/*.dir/*) word=${word%.dir/*} ;; esac
        printf '%s\n' "$word"
    done | sha256sum | cut -c 1-32
}
