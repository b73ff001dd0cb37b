"""The random changes of `test_equals_clean`, while `rock watch` runs and is killed at random.

ROCK_TEST_WATCH_STEPS lengthens it, and ROCK_TEST_SEED gives other changes.
"""

import os
import random
import signal
import subprocess
import time

import psutil
import pytest
from hypothesis.stateful import rule

from support.machine import SEED, Stack, explore

STEPS = int(os.environ.get("ROCK_TEST_WATCH_STEPS", 8))
pytestmark = pytest.mark.timeout(900 + 10 * STEPS)


class WatchedStack(Stack):
    """A checked build either races the watcher's, or must find that the watcher did it all."""

    chance = random.Random(SEED)
    watcher = None

    def stop_watcher(self, number=signal.SIGINT):
        if not self.watcher:
            return
        watcher, self.watcher = self.watcher, None
        watcher.send_signal(number)
        # A killed watcher's run goes on alone, and holds the pipe until it ends.
        output = watcher.communicate()[1]
        assert "Traceback" not in output or number == signal.SIGINT, output

    def start_watcher(self):
        self.stop_watcher()
        self.watched_target = self.target
        arguments = ("watch", "-k", "-j2", "--target", self.target)
        self.watcher = self.space.start(*arguments, stdout=subprocess.DEVNULL)
        assert self.watcher.stderr.readline().startswith("watching")

    def wait_until_idle(self):
        process, idle = psutil.Process(self.watcher.pid), 0
        while idle < 5:
            assert self.watcher.poll() is None
            time.sleep(0.03)
            idle = 0 if process.children() or process.status() != "sleeping" else idle + 1

    def build(self, space, *more, **options):
        if space is not self.space:
            return super().build(space, *more, **options)
        # With --push the run would replace what the watcher built by a clean build.
        more = [word for word in more if word != "--push"]
        if not self.watcher or self.watched_target != self.target:
            self.start_watcher()
        plan = "kill" if "kill" in options else self.chance.choice(["wait", "wait", "race", "kill"])
        if plan == "wait":
            self.wait_until_idle()
        elif plan == "kill":
            time.sleep(self.chance.uniform(0, 0.3))
            self.watcher.kill()
        run = super().build(space, *more, **options)
        if plan == "wait" and "--push" not in more:
            assert not {"built", "cached"} & set(run.statuses.values()), run.text
        elif plan == "kill":
            self.stop_watcher(signal.SIGKILL)
        return run

    @rule()
    def restart_watcher(self):
        self.start_watcher()
        self.check()

    def remove_state(self, names):
        self.stop_watcher()
        super().remove_state(names)

    def teardown(self):
        self.stop_watcher()
        super().teardown()


def test_under_watch_every_result_equals_a_clean_builds():
    explore(WatchedStack, STEPS)
