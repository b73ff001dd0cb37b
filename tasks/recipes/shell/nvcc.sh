# shellcheck shell=sh
# Runs nvcc so that equal sources give equal objects. It preprocesses, compiles and links through a
# host compiler, whose wrapper adds rock's flags and path maps.
: "${rock_command?} ${rock_compilers?} ${rock_host?} ${rock_cc?} ${rock_cxx?} ${rock_has_seed?}"

host=${NVCC_CCBIN:-$rock_host} previous='' compiles='' output='' seed=$rock_has_seed keeps=''
for argument; do
    shift
    case $previous in
        -ccbin | --compiler-bindir) host=$argument previous='' && continue ;;
        -X*=*) ;;
        -X* | --*-options) set -- "$@" "$argument" && previous='' && continue ;;
    esac
    previous=$argument
    case $argument in
        -ccbin | --compiler-bindir) continue ;;
        -ccbin=* | --compiler-bindir=*) host=${argument#*=} && continue ;;
        -c | -dc | -dw | -dlink | --compile | --device-[cw] | --device-link) compiles=yes ;;
        -o | --output-file | -o=* | --output-file=*) output=yes ;;
        -frandom-seed* | --frandom-seed*) seed= ;;
        -keep | --keep | -save-temps | --save-temps | -objtemp | --objdir-as-tempdir) keeps=yes ;;
    esac
    set -- "$@" "$argument"
done

# Otherwise an object holds random numbers, the names of temporary files with a process id in them,
# and in each name of an unnamed namespace a hash of the source's absolute path.
if [ "$compiles" ] && [ "$output" ]; then
    id=$(command_id "$@")
    [ -z "$seed" ] || set -- "--frandom-seed=0x$(printf %.7s "$id")" "$@"
    [ -z "$rock_has_seed" ] || set -- -Xcudafe "--orig_src_path_name=$id" "$@"
    [ "$keeps" ] || set -- --objdir-as-tempdir "$@"
fi
case $host in "$rock_cxx") host=$rock_compilers/c++ ;; "$rock_cc") host=$rock_compilers/cc ;; esac
[ -z "$host" ] || set -- -ccbin "$host" "$@"
eval "exec $rock_command \"\$@\""
