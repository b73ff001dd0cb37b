# shellcheck shell=sh
# Runs git. A build has a copy of its source with no repository, so this answers `describe`,
# `rev-parse` and `log -1` there from the version stamp. It refuses what the stamp cannot answer.
: "${rock_command?} ${rock_home?} ${rock_asked?} ${rock_has_stamp?}"
rock_commit=${rock_has_stamp:+$ROCK_COMMIT} rock_version=${rock_has_stamp:+$ROCK_VERSION}

git() { eval "$rock_command \"\$@\""; }

refuse() {
    echo "fatal: rock's version stamp cannot answer: git $question" >&2
    echo "$question" 2>/dev/null >>"$rock_asked"
    exit 128
}

abbreviated() { printf "%.$(($1 < 4 ? 4 : $1))s\n" "$rock_commit"; }

matches_any() {
    for pattern in $1; do
        # shellcheck disable=SC2254
        case $tag in $pattern) return 0 ;; esac
    done
    return 1
}

# Takes a tag from a description. It fails unless the question admits that tag.
choose() {
    tag=${1%-g*} distance=${tag##*-} tag=${tag%-*}
    [ "$tag" ] && matches_any "${matches:-*}" && ! matches_any "$excludes"
}

# The nearest tag of a set is also the nearest of any subset that holds it. So it is enough to know
# that of all tags, or that of the only series which can match.
find_tag() {
    tag='' only=''
    [ $# != 0 ] && ! choose "${1#*:}" || return 0
    shift
    for word; do
        for pattern in ${matches:-*}; do
            case ${word%%:*} in "${pattern%%[0-9*?[\\]*}"*)
                [ "${only:-$word}" = "$word" ] || refuse
                only=$word ;;
            esac
        done
    done
    tag=
    [ -z "$only" ] || choose "${only#*:}" || refuse
}

describe() {
    set -f
    known=$ROCK_ANNOTATED_TAGS length=7 long='' always='' dirty='' exact='' matches='' excludes='' option=''
    for word; do
        case $option$word in
            --match | --exclude) option=$word= && continue ;;
            --tags) known=$ROCK_TAGS ;;
            --long) long=yes ;;
            --always) always=yes ;;
            --dirty) dirty=-dirty ;;
            --dirty=*) dirty=${word#*=} ;;
            --exact-match) exact=yes ;;
            --abbrev=[0-9] | --abbrev=[1-9][0-9]) length=${word#*=} ;;
            --match=*) matches="$matches ${word#--match=}" ;;
            --exclude=*) excludes="$excludes ${word#--exclude=}" ;;
            HEAD | --broken | --abbrev | "$rock_commit") ;;
            *) refuse ;;
        esac
        option=
    done
    case $rock_version in *-dirty) ;; *) dirty= ;; esac
    # shellcheck disable=SC2086
    find_tag $known
    if [ -z "$tag" ] || { [ "$exact" ] && [ "$distance" != 0 ]; }; then
        [ "$always" ] && [ -z "$exact" ] && echo "$(abbreviated $((length ? length : 64)))$dirty" && return
        echo "fatal: No names found, cannot describe anything." >&2
        return 128
    fi
    if [ "$length" = 0 ] || [ "$long$distance" = 0 ]; then
        echo "$tag$dirty"
    else
        echo "$tag-$distance-g$(abbreviated "$length")$dirty"
    fi
}

rev_parse() {
    length=64 answer=''
    for word; do
        case $word in
            --short) length=7 ;;
            --short=[0-9] | --short=[1-9][0-9]) length=${word#*=} ;;
            --verify | --quiet | -q) ;;
            HEAD | @ | "HEAD^{commit}" | HEAD^0) answer=commit ;;
            --is-inside-work-tree) answer=true ;;
            *) refuse ;;
        esac
    done
    case $answer in commit) abbreviated "$length" ;; true) echo true ;; *) refuse ;; esac
}

log() {
    length='' count='' end='\n'
    for word; do
        case $word in
            -1 | -n1 | --max-count=1) count=1 ;;
            -n) count=-n ;;
            1) if [ "$count" = -n ]; then count=1; else refuse; fi ;;
            --format=%[Hh] | --pretty=%[Hh] | --pretty=tformat:%[Hh]) length=${word#*%} ;;
            --format=format:%[Hh] | --pretty=format:%[Hh]) length=${word#*%} end= ;;
            HEAD) ;;
            *) refuse ;;
        esac
    done
    case $count$length in 1H) length=64 ;; 1h) length=7 ;; *) refuse ;; esac
    printf '%s%b' "$(abbreviated $length)" "$end"
}

# Its status is 200 if the command is one for git itself.
answer() (
    while :; do
        case $1 in
            -C) cd "$2" 2>/dev/null && shift 2 || exit 200 ;;
            -c) shift 2 ;;
            --no-pager | --no-optional-locks) shift ;;
            describe | rev-parse | log | show | status | branch | tag | symbolic-ref) break ;;
            rev-list | merge-base | diff-index) break ;;
            diff) [ "$*" = "diff --quiet" ] && break || exit 200 ;;
            *) exit 200 ;;
        esac
    done
    case $(pwd -P)/ in "$rock_home"/build/* | "$rock_home"/workspace/* | "$rock_home"/source/*) ;; *) exit 200 ;; esac
    # The build may have made or cloned a repository of its own.
    ! git rev-parse --git-dir >/dev/null 2>&1 || exit 200
    question=$*
    if [ -z "$rock_commit" ]; then
        [ "$rock_version" ] || echo "$question" 2>/dev/null >>"$rock_asked"
        exit 200
    fi
    case $1 in
        describe) shift && describe "$@" ;;
        rev-parse) shift && rev_parse "$@" ;;
        log) shift && log "$@" ;;
        *) refuse ;;
    esac
)

answer "$@"
status=$?
[ $status = 200 ] || exit $status
eval "exec $rock_command \"\$@\""
