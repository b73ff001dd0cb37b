"""The `rock` program. It answers a no-op build before it imports any library."""

import gc
import os
import sys

from rock.shadowing import prefer_own_packages


def main() -> None:
    try:
        code = _run()
    except KeyboardInterrupt:  # Before the command began, or a second one after it.
        code = 130
    if code == 130:
        from rock.signals import exit_interrupted

        exit_interrupted()
    gc.freeze()
    sys.exit(code)


def _run() -> int:
    if sys.getfilesystemencoding() != "utf-8":
        # File names enter digests as text, so the locale must not decide how they are decoded.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Nearly all that a run allocates lives until its end, so collecting often is wasted time.
    gc.set_threshold(500_000, 50, 50)
    prefer_own_packages()
    from tasks.statcache import checker, noop

    stat_checker = checker.StatChecker()
    if "build" in sys.argv[1:4] and (output := noop.answer(sys.argv[1:], stat_checker)):
        for stream, text in zip((sys.stdout, sys.stderr), output, strict=True):
            stream.buffer.write(text.encode(errors="backslashreplace"))
        return 0
    from rock.cli import run
    from rock.signals import end_on_signals

    end_on_signals()
    return run(sys.argv[1:], stat_checker)
