"""A running `rock watch`, and its output."""

import queue
import signal
import subprocess
import threading


class Watching:
    def __init__(self, workspace, *arguments):
        self.process = workspace.start("watch", *arguments, stderr=subprocess.STDOUT)
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self._lines.put(line)
        self._lines.put(None)

    def until(self, *texts):
        """The output up to and including the next line that holds one of these."""
        seen = ""
        while True:
            try:
                line = self._lines.get(timeout=120)
            except queue.Empty:
                line = None
            assert line is not None, f"none of {texts} came after:\n{seen}"
            seen += line
            if any(text in line for text in texts):
                assert "Traceback" not in seen, seen
                return seen

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(number)
        return self.process.wait()
