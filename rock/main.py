"""The `rock` program. It answers a no-op build before it imports any library."""

import gc
import os
import sys


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # File names enter digests as text, so the locale must not decide how they are decoded.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Nearly all that a run allocates lives until its end, so collecting often is wasted time.
    gc.set_threshold(100_000, 50, 50)
    _prefer_own_packages()
    if "build" in sys.argv[1:4]:
        from tasks.statcache.noop import answer

        if output := answer(sys.argv[1:]):
            for stream, text in zip((sys.stdout, sys.stderr), output, strict=True):
                stream.buffer.write(text.encode(errors="backslashreplace"))
            return
    from rock.cli import run

    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)


def _prefer_own_packages() -> None:
    """A project may have a `tasks.py` or `topology/` of its own on `PYTHONPATH`."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if home not in sys.path:
        sys.path.append(home)
    for folder in sys.path[: sys.path.index(home)]:
        names = ("tasks", "tasks.py", "topology", "topology.py")
        if any(os.path.exists(os.path.join(folder, name)) for name in names):
            sys.path.insert(sys.path.index(folder), home)
            return
