# shellcheck shell=sh
# Runs Ninja. A CMake project is configured with the real compilers, so that it sees their names and
# paths. CMake runs Ninja as soon as it has written its files, and here their commands get the
# wrappers. A compiler launcher would not do: projects replace it, and CMake leaves it out of
# assembly, of scans for modules and of some links.
: "${rock_command?} ${rock_edits?}"

folder=. previous='' first=''
for argument; do
    [ "$previous" != -C ] || folder=$argument
    previous=$argument
done
rules=$folder/CMakeFiles/rules.ninja
[ ! -f "$rules" ] || read -r first <"$rules"
case $first in "# CMAKE generated file"*)
    LC_ALL=C /bin/sed -E -i -f "$rock_edits" "$folder/build.ninja" "$rules" || exit ;;
esac
eval "exec $rock_command \"\$@\""
