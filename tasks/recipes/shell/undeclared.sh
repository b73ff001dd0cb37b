# shellcheck shell=sh
# Stands in for a compiler that is on the host, and not in the build's key.
echo "${0##*/}" >>"${rock_list?}"
echo "${0##*/}: error: this compiler is not in build.tools" >&2
exit 127
