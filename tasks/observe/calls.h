/* The system calls that the observer is told of, and what each does with its arguments. */

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "the observer is for x86-64 and AArch64"
#endif

/* Headers of older kernels lack these. Calls from 424 on have one number on every architecture. */
#define SET_FLAGS _IOW('!', 4, __u64)
enum {
    SYNC_WAKE_UP = 1,
    NO_SYMLINKS = 4,
    WAIT_KILLABLE = 32,
    X32_BIT = 0x40000000,
    NR_OPENAT2 = 437
};

/* What a call does with a path. `accesses.py` has the same letters. */
enum action {
    EXISTS = 'e',
    STAT = 's',
    READ = 'r',
    EXECUTE = 'x',
    LIST = 'l',
    OPEN = 'o',
    MODIFY = 'w',
    CREATE = 'c',
    REMOVE = 'u',
    MKDIR = 'm',
    MOVE = 'v',
};
#define WRITES "wcumv"

enum effect {
    NONE,
    CHANGES_FOLDER,
    EXITS,
    ADDRESS,
    ADDRESS_IN_HEADER,
    SETS_HANDLER,
    SETS_FILTER,
    STARTS_RING,
    HIDES_PATHS,
};

enum { NO = -1, YES = -2 };

struct argument {
    char action;
    /* The indexes of the folder's descriptor and of the path, or NO. */
    int folder, path;
    /* Whether a last link is followed: YES, NO, or the index of the flags that say. */
    int follows;
};

struct condition {
    int test, index;
    unsigned value;
    unsigned char negated;
};

struct call {
    const char *name;
    int number;
    struct argument arguments[2];
    enum effect effect;
    char option; /* If set, the call is reported only with this option. */
    struct condition only;
};

#define CALL(call, ...) {.name = #call, .number = SYS_##call, __VA_ARGS__}
#define NEW_CALL(call, nr, ...) {.name = #call, .number = nr, __VA_ARGS__}
#define PATHS(...) .arguments = {__VA_ARGS__}
/* With this flag and an empty path, the call is glibc's `fstat`. */
#define UNLESS_FSTAT(flags) .only = {BPF_JSET, flags, AT_EMPTY_PATH, 1}

static const struct call calls[] = {
    CALL(openat, PATHS({OPEN, 0, 1, NO})),
    CALL(newfstatat, PATHS({STAT, 0, 1, 3}), UNLESS_FSTAT(3)),
    CALL(readlinkat, PATHS({EXISTS, 0, 1, NO})),
#ifdef SYS_open
    CALL(readlink, PATHS({EXISTS, NO, 0, NO})),
    CALL(access, PATHS({EXISTS, NO, 0, YES})),
    CALL(stat, PATHS({STAT, NO, 0, YES})),
    CALL(lstat, PATHS({STAT, NO, 0, NO})),
    CALL(open, PATHS({OPEN, NO, 0, NO})),
    CALL(getdents, PATHS({LIST, 0, NO, YES})),
    CALL(creat, PATHS({CREATE, NO, 0, YES})),
    CALL(mkdir, PATHS({MKDIR, NO, 0, NO})),
    CALL(mknod, PATHS({CREATE, NO, 0, NO})),
    CALL(rmdir, PATHS({REMOVE, NO, 0, NO})),
    CALL(unlink, PATHS({REMOVE, NO, 0, NO})),
    CALL(rename, PATHS({MOVE, NO, 0, NO}, {CREATE, NO, 1, NO})),
    CALL(link, PATHS({READ, NO, 0, NO}, {CREATE, NO, 1, NO})),
    CALL(symlink, PATHS({CREATE, NO, 1, NO})),
    CALL(chmod, PATHS({MODIFY, NO, 0, YES})),
    CALL(chown, PATHS({EXISTS, NO, 0, YES})),
    CALL(lchown, PATHS({EXISTS, NO, 0, NO})),
    CALL(utime, PATHS({MODIFY, NO, 0, YES})),
    CALL(utimes, PATHS({MODIFY, NO, 0, YES})),
    CALL(futimesat, PATHS({MODIFY, 0, 1, YES})),
    CALL(uselib, PATHS({READ, NO, 0, YES})),
#endif
    CALL(execve, PATHS({EXECUTE, NO, 0, YES})),
    CALL(execveat, PATHS({EXECUTE, 0, 1, YES})),
    CALL(statx, PATHS({STAT, 0, 1, 2}), UNLESS_FSTAT(2)),
    CALL(statfs, PATHS({EXISTS, NO, 0, YES})),
    CALL(faccessat, PATHS({EXISTS, 0, 1, YES})),
    NEW_CALL(faccessat2, 439, PATHS({EXISTS, 0, 1, 3})),
    NEW_CALL(openat2, NR_OPENAT2, PATHS({OPEN, 0, 1, NO})),
    CALL(getdents64, PATHS({LIST, 0, NO, YES})),
    CALL(chdir, PATHS({EXISTS, NO, 0, YES}), .effect = CHANGES_FOLDER),
    CALL(fchdir, .effect = CHANGES_FOLDER),
    CALL(truncate, PATHS({MODIFY, NO, 0, YES})),
    CALL(mkdirat, PATHS({MKDIR, 0, 1, NO})),
    CALL(mknodat, PATHS({CREATE, 0, 1, NO})),
    CALL(unlinkat, PATHS({REMOVE, 0, 1, NO})),
    CALL(renameat, PATHS({MOVE, 0, 1, NO}, {CREATE, 2, 3, NO})),
    CALL(renameat2, PATHS({MOVE, 0, 1, NO}, {MODIFY, 2, 3, NO})),
    CALL(linkat, PATHS({READ, 0, 1, YES}, {CREATE, 2, 3, NO})),
    CALL(symlinkat, PATHS({CREATE, 1, 2, NO})),
    CALL(fchmodat, PATHS({MODIFY, 0, 1, YES})),
    NEW_CALL(fchmodat2, 452, PATHS({MODIFY, 0, 1, 3})),
    CALL(fchownat, PATHS({EXISTS, 0, 1, 4})),
    CALL(utimensat, PATHS({MODIFY, 0, 1, 3})),
    CALL(getxattr, PATHS({EXISTS, NO, 0, YES})),
    CALL(lgetxattr, PATHS({EXISTS, NO, 0, NO})),
    CALL(listxattr, PATHS({EXISTS, NO, 0, YES})),
    CALL(llistxattr, PATHS({EXISTS, NO, 0, NO})),
    CALL(setxattr, PATHS({EXISTS, NO, 0, YES})),
    CALL(lsetxattr, PATHS({EXISTS, NO, 0, NO})),
    CALL(removexattr, PATHS({EXISTS, NO, 0, YES})),
    CALL(lremovexattr, PATHS({EXISTS, NO, 0, NO})),
    NEW_CALL(setxattrat, 463, PATHS({EXISTS, 0, 1, 2})),
    NEW_CALL(getxattrat, 464, PATHS({EXISTS, 0, 1, 2})),
    NEW_CALL(listxattrat, 465, PATHS({EXISTS, 0, 1, 2})),
    NEW_CALL(removexattrat, 466, PATHS({EXISTS, 0, 1, 2})),
    NEW_CALL(file_getattr, 468, PATHS({EXISTS, 0, 1, 4})),
    NEW_CALL(file_setattr, 469, PATHS({EXISTS, 0, 1, 4})),
    CALL(inotify_add_watch, PATHS({EXISTS, NO, 1, YES})),
    CALL(fanotify_mark, PATHS({EXISTS, 3, 4, YES})),
    CALL(name_to_handle_at, PATHS({EXISTS, 0, 1, NO})),

    CALL(open_by_handle_at, .effect = HIDES_PATHS),
    CALL(mount, .effect = HIDES_PATHS),
    CALL(umount2, .effect = HIDES_PATHS),
    NEW_CALL(open_tree, 428, .effect = HIDES_PATHS),
    NEW_CALL(move_mount, 429, .effect = HIDES_PATHS),
    NEW_CALL(open_tree_attr, 467, .effect = HIDES_PATHS),
    CALL(chroot, .effect = HIDES_PATHS),
    CALL(pivot_root, .effect = HIDES_PATHS),
    CALL(setns, .effect = HIDES_PATHS),
    NEW_CALL(io_uring_setup, 425, .effect = STARTS_RING),
    CALL(seccomp, .effect = SETS_FILTER),
    CALL(prctl, .effect = SETS_FILTER, .only = {BPF_JEQ, 0, PR_SET_SECCOMP, 0}),

    CALL(exit_group, .effect = EXITS, .option = 'h'),
    CALL(rt_sigaction, .effect = SETS_HANDLER, .option = 'b', .only = {BPF_JEQ, 0, SIGCHLD, 0}),
    CALL(connect, .effect = ADDRESS, .option = 'n'),
    CALL(sendto, .effect = ADDRESS, .option = 'n', .only = {BPF_JEQ, 5, 0, 1}),
    CALL(sendmsg, .effect = ADDRESS_IN_HEADER, .option = 'n'),
    CALL(sendmmsg, .effect = ADDRESS_IN_HEADER, .option = 'n'),
    {0},
};
