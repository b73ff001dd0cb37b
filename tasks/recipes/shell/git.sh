# shellcheck shell=sh
# Runs git. A build has a copy of its source with no repository, so this answers `describe`,
# `rev-parse` and `log -1` there from the version stamp. It refuses what the stamp cannot answer.
: "${rock_command?} ${rock_home?} ${rock_asked?} ${rock_commit?} ${rock_version?} ${rock_release?}"

git() { eval "$rock_command \"\$@\""; }

refuse() {
    echo "fatal: rock's version stamp cannot answer: git $question" >&2
    echo "$question" 2>/dev/null >>"$rock_asked"
    exit 128
}

abbreviated() { printf "%.$(($1 < 4 ? 4 : $1))s\n" "$rock_commit"; }

describe() {
    text=$rock_release length=7 long='' always='' dirty='' exact='' matches='' excludes='' option=''
    for word; do
        case $option$word in
            --match | --exclude) option=$word= && continue ;;
            --tags) text=${rock_version%-dirty} ;;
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
    tag=$text distance=0
    case $rock_commit in
        "$text"*) [ ${#text} -lt 12 ] || tag= ;;
        "${text##*-g}"*) tag=${text%-g*} distance=${tag##*-} tag=${tag%-*} ;;
    esac
    if [ -z "$tag" ] || { [ "$exact" ] && [ "$distance" != 0 ]; }; then
        [ "$always" ] && [ -z "$exact" ] && echo "$(abbreviated $((length ? length : 64)))$dirty" && return
        echo "fatal: No names found, cannot describe anything." >&2
        return 128
    fi
    # The nearest of all tags is also the nearest of any choice that holds it.
    set -f
    is_chosen=yes
    [ -z "$matches" ] || is_chosen=
    # shellcheck disable=SC2254
    for each in $matches; do case $tag in $each) is_chosen=yes ;; esac; done
    # shellcheck disable=SC2254
    for each in $excludes; do case $tag in $each) is_chosen= ;; esac; done
    [ "$is_chosen" ] || refuse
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
            describe | rev-parse | log) break ;;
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
    esac
)

answer "$@"
status=$?
[ $status = 200 ] || exit $status
eval "exec $rock_command \"\$@\""
