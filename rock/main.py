"""The `rock` program. It answers a no-op build before it imports any library."""

import gc
import os
import sys

from rock.shadowing import prefer_own_packages


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # File names enter digests as text, so the locale must not decide how they are decoded.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Nearly all that a run allocates lives until its end, so collecting often is wasted time.
    gc.set_threshold(100_000, 50, 50)
    prefer_own_packages()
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
