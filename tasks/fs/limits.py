"""Names the limit of the system that an error comes from, and how to raise it."""

import errno

_PROCESSES = (
    "the limit on processes and threads is reached: lower -j, or raise `ulimit -u` or the"
    " container's pids.max"
)
_LIMITS = {
    errno.EMFILE: "the limit on open files is reached: raise `ulimit -n`, or lower -j",
    errno.ENFILE: "the system's limit on open files is reached: raise fs.file-max",
    errno.EAGAIN: _PROCESSES,
    errno.ENOMEM: "memory ran out: lower -j, or raise `ulimit -v` or the container's limit",
    errno.EFBIG: "the limit on a file's size is reached: raise `ulimit -f`",
    errno.E2BIG: (
        "a command line or its environment is too long: shorten it, or raise `ulimit -s`,"
        " which bounds their sum"
    ),
    errno.EDQUOT: "the disk quota is used up: run `rock clean` or `rock cache gc`, or raise it",
    errno.EMLINK: "the file system's limit on links is reached: run `rock clean`",
    errno.ENAMETOOLONG: "a name may have 255 bytes and a path 4,095: use a shorter one",
    errno.ENOLCK: "the file system has no locks left, or none at all: use a local disk",
}


def limit_behind(error: BaseException) -> str:
    """Empty if the error comes from no limit."""
    if isinstance(error, OSError):
        return _LIMITS.get(error.errno or 0, "")
    if isinstance(error, MemoryError):
        return _LIMITS[errno.ENOMEM]
    return (
        _PROCESSES if isinstance(error, RuntimeError) and "start new thread" in str(error) else ""
    )
