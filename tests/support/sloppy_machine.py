"""Random changes to a project of a random build system, with random kinds of sloppiness."""

import os
import random
import signal

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from support.forked import forked_rock
from support.machine import SEED, Compared, contents
from support.sloppy import KINDS, Project

# The slower a system's clean build, the more seldom it is chosen.
SYSTEMS = {"cmake": 24, "make": 8, "meson": 4, "automake": 1}
NUMBERS = (1, 2, 3, 22, 33)


class Sloppy(Compared):
    """Its choices come from a seed, since hypothesis's own would favour the simplest project."""

    folders = ("p", "dep")
    compiled = ("p",)
    systems = SYSTEMS
    rules_per_run = 6

    @initialize(seed=st.integers())
    def create(self, seed):
        self.create_workspace()
        self.random = random.Random(f"{SEED} {seed} {Compared.checks}")
        (system,) = self.random.choices(list(self.systems), self.systems.values())
        possible = [name for name, kind in KINDS.items() if kind.lines(system) is not None]
        names = self.random.sample(possible, self.random.randint(2, 4))
        print(f"from build {Compared.checks}: {system}, {names}")
        self.project = Project(self.space, system, [KINDS[name] for name in names])
        self.check()
        assert self.last_run.code == 0, self.last_run.text

    def outside_the_workspace(self):
        return self.scratch, contents(self.project.host)

    def build(self, space, *more, **options):
        umask = self.random.choice([0o022, 0o002, 0o077])

        def before():
            os.umask(umask)
            type(self).sabotage()

        return forked_rock(space, "build", "-k", "-j2", *more, before=before, **options)

    def change(self):
        project = self.project
        path = self.random.choice(project.editable + sorted(project.optional))
        file = project.file(path)
        if path in project.optional and file.exists():
            file.unlink()
            return
        earlier = file.stat().st_mtime_ns if file.exists() else 10**18
        project.write(path, self.random.choice(NUMBERS))
        if mtime := self.random.choice([None, earlier, 10**17]):
            os.utime(file, ns=(mtime, mtime))

    @rule()
    def edit_repeatedly(self):
        """Most steps are edits, each on what the one before left."""
        for _ in range(6):
            for _ in range(self.random.choice([1, 1, 1, 2, 4])):
                self.change()
            self.check()

    @rule()
    def break_and_mend(self):
        main = self.project.file("main.c")
        text = main.read_text()
        main.write_text("#error broken\n")
        self.change()
        self.check()
        main.write_text(text)
        self.change()
        self.check()

    @rule(how=st.sampled_from([signal.SIGKILL, signal.SIGINT]))
    def interrupt(self, how):
        self.change()
        self.build(self.space, kill=(how, self.random.uniform(0.02, 0.5)))
        self.change()
        self.check()
