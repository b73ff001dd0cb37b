"""Runs Catch2 version 2 programs. Each case gets a process, so a crash fails only that case."""

import re
import time
from typing import Annotated

from msgspec import Meta

from rock.plugin import Case, CaseResult, Runner, Settings, StepFailed

_SEPARATOR = "::"
_SPECIAL = re.compile(r'[\\,\[\]~"]|^-')
"""These have a meaning in a Catch2 filter, or on its command line."""


class Catch2Settings(Settings, frozen=True):
    """Which cases Catch2 runs, and how."""

    tags: Annotated[str, Meta(description='The cases to run, such as "[fast]~[gpu]".')] = ""
    seed: Annotated[int, Meta(description="The seed of random generators.", ge=0)] = 1


class Catch2(Runner):
    settings_type = Catch2Settings
    takes_programs = True

    def list_cases(self, listing: str) -> list[Case]:
        return [
            Case(f"{program}{_SEPARATOR}{name}")
            for program in sorted(self.programs.values())
            for name in self._names_in(program)
        ]

    def _names_in(self, program: str) -> list[str]:
        env, tags = self.env, Catch2Settings.of(self.env.suite).tags
        output = env.scratch_file("names")
        command = [*env.command(program), "--list-test-names-only", *filter(None, [tags])]
        redirected = ["/bin/sh", "-c", 'exec "$@" >"$0"', str(output), *command]
        ended = env.run(redirected, env.directory(), on_terminal=False)
        names = output.read_text(errors="replace").splitlines()
        # The exit status is the number of cases.
        if ended.status != min(len(names), 255) or not (names or tags):
            message = f"{program} {ended.text} while listing its cases"
            raise StepFailed(message, "is it a program of Catch2 version 2?", env.output())
        return [name[1:-1] if name.startswith('"#') else name for name in names]

    def run(self, names: list[str]) -> list[CaseResult]:
        return [self._run_case(name) for name in names if not self.env.expired]

    def _run_case(self, name: str) -> CaseResult:
        env, seed = self.env, Catch2Settings.of(self.env.suite).seed
        program, _, case = name.partition(_SEPARATOR)
        flags = ["--warn", "NoTests", "--rng-seed", str(seed), _SPECIAL.sub(r"\\\g<0>", case)]
        start = time.monotonic()
        ended = env.run(
            [*env.wrapper, *env.command(program), *env.arguments, *flags],
            env.directory(),
            running=lambda: name,
        )
        seconds = round(time.monotonic() - start, 3)
        if ended.status == 0:
            return CaseResult(name, "passed", seconds)
        return env.failure(name, f"the program {ended.text}", seconds)
