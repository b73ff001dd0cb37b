"""Runs one compile through a compiler cache, with everything that it reads in the cache's key.

ccache and sccache hash the preprocessed source and the options. That misses the columns and
checksums in debug information, and files such as a sanitizer's ignore list or HIP's device
libraries. This script adds the bytes of every included file, and of every file that the compiler
driver passes to its programs. A compile with inputs that cannot be listed bypasses the cache.

Usage: launcher.py PENDING_FOLDER UNIT_FOLDER KEY_VARIABLE CACHE_PROGRAM COMPILER ARGUMENT...

It runs once for each compile, so it imports only the standard library.
"""

import codecs
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

_LINE_MARKER = re.compile(rb'\n# \d+ "((?:[^"\\\n]|\\.)*)"')
_ASSEMBLER_INCLUDE = re.compile(rb'\.(?:include|incbin|INCLUDE|INCBIN)[\s\\"]')
_OUTPUT_FLAG = re.compile(r"-(c|P|MD|MMD|MP|M[FTQJ].+|Wp,-MM?D,.*|Wp,-P|-?save-temps.*)")
_OUTPUT_OPTIONS = ("-o", "-MF", "-MT", "-MQ", "-MJ")


class _UnknownInputs(Exception):
    pass


def main(pending_folder: str, unit: str, variable: str, cache: str, *command: str) -> int:
    try:
        probe = _without_outputs(command)
        files, words = _inputs(probe, unit)
        before = _stats(files)
        os.environ[variable] += _digest(files, words)
    except (_UnknownInputs, OSError, ValueError):
        return _call(*command)
    # While this file exists, the server holds back what the cache stores.
    pending = os.path.join(pending_folder, os.urandom(8).hex())
    open(pending, "x").close()
    relative = {word: _relative(word, unit, words[len(probe) :]) for word in probe}
    _claim_outputs(command)
    status = _call(cache, *(relative.get(word, word) for word in command))
    if _stats(files) == before:
        os.unlink(pending)
    return status


def _call(*command: str) -> int:
    status = subprocess.call(command, close_fds=False)  # A pipe jobserver's are open.
    return status if status >= 0 else 128 - status


def _claim_outputs(command: tuple[str, ...]) -> None:
    """sccache's server writes them. This shows the observer which command they belong to."""
    named = [value for option, value in pairwise(command) if option in ("-o", "-MF")]
    stems = [os.path.splitext(each)[0] for each in named[-1:] + named[:1]]
    sources = () if "-o" in command else (each for each in command[1:] if os.path.isfile(each))
    stems += (os.path.splitext(os.path.basename(each))[0] for each in sources)
    for path in {*named, *(stem + end for stem in stems for end in (".o", ".d", ".dwo", ".gcno"))}:
        with suppress(OSError):
            open(path, "x").close()
            os.unlink(path)


def _without_outputs(command: tuple[str, ...]) -> list[str]:
    kept, words = [], iter(command)
    for word in words:
        if word in _OUTPUT_OPTIONS:
            next(words, None)
        elif not _OUTPUT_FLAG.fullmatch(word):
            kept.append(word)
    return kept


def _inputs(command: list[str], unit: str) -> tuple[list[str], list[str]]:
    """The files that a compile reads; and its words, then those that the driver expands it to."""
    files = _included_files(_run([*command, "-w", "-E"]).stdout)
    words = list(command)
    for line in _run([*command, "-w", "-c", "-o", os.devnull, "-###"]).stderr.splitlines():
        if line.startswith(b" "):
            program, *arguments = shlex.split(os.fsdecode(line))
            words += arguments
            # The toolchain's programs are in the key already. A dependency may provide `as`.
            path = os.path.realpath(shutil.which(program) or os.devnull)
            if path.startswith(unit) and path != os.path.realpath(command[0]):
                files.append(path)
    named = (part for word in words[1:] for part in (word, *re.split("[=,@]", word)))
    files += filter(os.path.isfile, named)
    return list(dict.fromkeys(files)), words


def _relative(word: str, unit: str, expanded: list[str]) -> str:
    """ccache makes paths relative only in options that it knows, which `--rocm-path=` is not.

    An option that only the driver reads, or that names a file, means the same with a relative path.
    """
    option, found, rest = word.partition(unit)
    is_option = option.startswith("-") and not option.startswith("-D")
    if not (found and is_option and f"{os.getcwd()}/".startswith(unit)):
        return word
    if os.path.isfile(unit + rest) or (option.startswith("--") and word not in expanded):
        return f"{option}{os.path.relpath(unit)}/{rest}"
    return word


def _included_files(preprocessed: bytes) -> list[str]:
    """The output has the host's and each GPU target's pass, so it names the files of all."""
    for match in _ASSEMBLER_INCLUDE.finditer(preprocessed):
        if b'"' in preprocessed[preprocessed.rfind(b"\n", 0, match.start()) + 1 : match.start()]:
            raise _UnknownInputs
    names = dict.fromkeys(_LINE_MARKER.findall(preprocessed))
    if not names:
        raise _UnknownInputs
    paths = (os.fsdecode(codecs.escape_decode(name)[0]) for name in names)
    return list(filter(os.path.isfile, paths))


def _run(command: list[str]) -> "subprocess.CompletedProcess[bytes]":
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise _UnknownInputs
    return done


def _digest(files: list[str], words: list[str]) -> str:
    """Paths are left out: the cache's own key has them, relative to the unit's folder."""
    # ccache does not hash the names that prefix maps give, and those differ between artifacts.
    mapped = [word.rpartition("=")[2] for word in words if word.startswith("-ffile-prefix-map=")]
    hasher = hashlib.sha256(ascii([*(w for w in words if "/" not in w), *mapped]).encode())
    for path in files:
        with open(path, "rb") as file:
            hasher.update(b"%d\n" % os.fstat(file.fileno()).st_size)
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
    return hasher.hexdigest()


def _stats(files: list[str]) -> list[tuple[int, ...]]:
    found = map(os.stat, filter(os.path.exists, files))
    return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in found]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
