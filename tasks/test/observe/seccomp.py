"""The kernel's side of observation. See seccomp_unotify(2)."""

import ctypes
import errno
import fcntl
import os
import re
import struct

LOOKUP, OPEN, EXECUTE, WRITE, ALIAS, SYMLINK, OPAQUE = range(7)
"""What a call does with a path. After ALIAS, anything below the path may be used under another
name. SYMLINK is ALIAS for a target that is relative to the link. After OPAQUE, paths mean something
else to the process, or it can use files without system calls."""

# Name: (number on x86-64, number on AArch64, paths). Each path is (what the call does with it,
# index of the directory descriptor or -1, index of the path). Flags and argv follow the path.
CALLS: dict[str, tuple[int, int | None, list[tuple[int, int, int]]]] = {
    "open": (2, None, [(OPEN, -1, 0)]),
    "openat": (257, 56, [(OPEN, 0, 1)]),
    "openat2": (437, 437, [(OPEN, 0, 1)]),
    "execve": (59, 221, [(EXECUTE, -1, 0)]),
    "execveat": (322, 281, [(EXECUTE, 0, 1)]),
    "stat": (4, None, [(LOOKUP, -1, 0)]),
    "lstat": (6, None, [(LOOKUP, -1, 0)]),
    "newfstatat": (262, 79, [(LOOKUP, 0, 1)]),
    "statx": (332, 291, [(LOOKUP, 0, 1)]),
    "statfs": (137, 43, [(LOOKUP, -1, 0)]),
    "access": (21, None, [(LOOKUP, -1, 0)]),
    "faccessat": (269, 48, [(LOOKUP, 0, 1)]),
    "faccessat2": (439, 439, [(LOOKUP, 0, 1)]),
    "readlink": (89, None, [(LOOKUP, -1, 0)]),
    "readlinkat": (267, 78, [(LOOKUP, 0, 1)]),
    "chdir": (80, 49, [(LOOKUP, -1, 0)]),
    "creat": (85, None, [(WRITE, -1, 0)]),
    "truncate": (76, 45, [(WRITE, -1, 0)]),
    "mkdir": (83, None, [(WRITE, -1, 0)]),
    "mkdirat": (258, 34, [(WRITE, 0, 1)]),
    "mknodat": (259, 33, [(WRITE, 0, 1)]),
    "rmdir": (84, None, [(WRITE, -1, 0)]),
    "unlink": (87, None, [(WRITE, -1, 0)]),
    "unlinkat": (263, 35, [(WRITE, 0, 1)]),
    "rename": (82, None, [(ALIAS, -1, 0), (WRITE, -1, 1)]),
    "renameat": (264, 38, [(ALIAS, 0, 1), (WRITE, 2, 3)]),
    "renameat2": (316, 276, [(ALIAS, 0, 1), (WRITE, 2, 3)]),
    "link": (86, None, [(ALIAS, -1, 0), (WRITE, -1, 1)]),
    "linkat": (265, 37, [(ALIAS, 0, 1), (WRITE, 2, 3)]),
    "symlink": (88, None, [(WRITE, -1, 1), (SYMLINK, -1, 0)]),
    "symlinkat": (266, 36, [(WRITE, 1, 2), (SYMLINK, -1, 0)]),
    "mount": (165, 40, [(OPAQUE, -1, -1)]),
    "move_mount": (429, 429, [(OPAQUE, -1, -1)]),
    "chroot": (161, 51, [(OPAQUE, -1, -1)]),
    "pivot_root": (155, 41, [(OPAQUE, -1, -1)]),
    "setns": (308, 268, [(OPAQUE, -1, -1)]),
    "io_uring_setup": (425, 425, [(OPAQUE, -1, -1)]),
}
# Machine: (column in CALLS, AUDIT_ARCH, number of seccomp).
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}

_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_LOADER_MASK = os.O_CLOEXEC | os.O_WRONLY | os.O_RDWR | os.O_DIRECTORY
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_SYNC_WAKE_UP = _CONTINUE = 1
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 36, 38
_NOTIFICATION = struct.Struct("=QI4xiI8x6Q")
_RESPONSE = struct.Struct("=QqiI")
_PATH_MAX = 4096

_libc = ctypes.CDLL(None, use_errno=True)


def _prctl(option: int) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def adopt_orphans() -> None:
    """Under Yama, a process may read the memory of its descendants only."""
    _prctl(_SET_CHILD_SUBREAPER)


class Listener:
    """Creating it filters the calling thread, and every process that the thread then starts."""

    def __init__(self, libraries_only: bool) -> None:
        """Raises `OSError` if this kernel or container does not allow it."""
        system = os.uname()
        version = [int(each) for each in re.findall(r"\d+", system.release)[:2]]
        if system.machine not in _MACHINES or version < [5, 5]:
            raise OSError(errno.ENOSYS, "it takes Linux 5.5 or later, on x86-64 or AArch64")
        column, self._architecture, seccomp = _MACHINES[system.machine]
        self._names = {n: name for name, row in CALLS.items() if (n := row[:2][column])}
        code = self._filter(libraries_only)
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
        _prctl(_SET_NO_NEW_PRIVS)
        for newer in (_WAIT_KILLABLE_RECV, 0):  # Linux 5.19 added the flag.
            flags = _NEW_LISTENER | _SPEC_ALLOW | newer
            self.descriptor: int = _libc.syscall(seccomp, _SET_MODE_FILTER, flags, program)
            if self.descriptor >= 0:
                break
        else:
            raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
        # Since Linux 6.6 this saves a trip through the scheduler. Older kernels refuse it.
        _libc.ioctl(self.descriptor, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_SYNC_WAKE_UP))
        self._buffer = ctypes.create_string_buffer(_PATH_MAX)
        self._bytes = memoryview(self._buffer)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PATH_MAX)
        self._remote = (ctypes.c_size_t * 2)(0, _PATH_MAX)
        self._vectors = (self._local, ctypes.c_ulong(1), self._remote, ctypes.c_ulong(1))

    def _filter(self, libraries_only: bool) -> "ctypes.Array[ctypes.c_char]":
        """Notify of the calls in `CALLS`, and of every call of another architecture."""
        allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
        steps = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, self._architecture), notify]
        steps.append((_LOAD, 0, 0, 0))
        for number, name in self._names.items():
            action, _, index = CALLS[name][2][0]
            if not libraries_only or action in (EXECUTE, OPAQUE):
                block = [notify]
            elif name in ("open", "openat"):  # The loader opens with O_RDONLY | O_CLOEXEC.
                block = [(_LOAD, 0, 0, 24 + 8 * index), (_AND, 0, 0, _LOADER_MASK)]
                block += [(_JUMP_IF_EQUAL, 0, 1, os.O_CLOEXEC), notify, allow]
            else:
                continue
            steps += [(_JUMP_IF_EQUAL, 0, len(block), number), *block]
        code = b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])
        return ctypes.create_string_buffer(code, len(code))

    def receive(self) -> tuple[int, int, str | None, tuple[int, ...]]:
        """The next call: its serial number, thread, name and arguments.

        The name is None for another architecture. Raises `FileNotFoundError` if a signal has
        interrupted the call.
        """
        fields = _NOTIFICATION.unpack(fcntl.ioctl(self.descriptor, _RECEIVE, bytes(80)))
        name = self._names[fields[2]] if fields[3] == self._architecture else None
        return fields[0], fields[1], name, fields[4:]

    def resume(self, serial: int) -> None:
        fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(serial, 0, 0, _CONTINUE))

    def read(self, thread: int, address: int, size: int = 0) -> bytes:
        """`size` bytes of a process's memory, or else a string. Empty for a bad address.

        Raises `PermissionError` if the process forbids it.
        """
        for limit in (size,) if size else (256, _PATH_MAX):
            self._remote[:] = [address, limit]
            count = _libc.process_vm_readv(thread, *self._vectors, None)
            if count < 0 and ctypes.get_errno() not in (errno.EFAULT, errno.ESRCH):
                raise PermissionError
            text = self._bytes[: max(count, 0)].tobytes()
            if size or b"\0" in text:
                break
        return text if size else text.partition(b"\0")[0]
