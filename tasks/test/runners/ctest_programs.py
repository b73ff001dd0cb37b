"""Asks ctest, before anything is compiled, which files of a build tree its tests name."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from tasks.capture import capture
from tasks.host.toolchain import bundled
from tasks.test.cases import unique_names
from tasks.test.runners.ctest_graph import CTestGraph, properties_of

# ctest lists no command for a missing program, so each command gets a first word that exists.
# A test file includes another to add the cases that a built program reports.
_TEST_FILE = """\
function(add_test name)
  _add_test("${name}" /bin/sh ${ARGN})
endfunction()
function(include)
  message(FATAL_ERROR "the cases are not known yet")
endfunction()
subdirs([====[@]====])
"""


def outputs_of_cases(
    folder: Path,
    is_wanted: Callable[[str], bool],
    outputs: Collection[str],
    environment: Mapping[str, str],
) -> set[str] | None:
    """Which of the absolute paths `outputs` the wanted cases, and those run with them, name.

    None if no case is wanted, or if only a build can tell the cases or their programs.
    """
    graph = CTestGraph(_declared_tests(folder, environment))
    wanted = list(filter(is_wanted, graph.tests.keys() - graph.fixture_tests))
    named: set[str] = set()
    for name in {each for case in wanted for each in (case, *graph.runs_with(case))}:
        test = graph.tests[name]
        start, program = properties_of(test).get("WORKING_DIRECTORY", ""), test["command"][1:2]
        files = {os.path.normpath(os.path.join(start, word)) for word in _words(test)}
        is_built = any(os.path.normpath(os.path.join(start, p)) in outputs for p in program)
        if not (is_built or any(shutil.which(p, path=environment["PATH"]) for p in program)):
            return None
        named.update(file for file in files if file in outputs)
    return named if wanted else None


def _declared_tests(folder: Path, environment: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        text = _TEST_FILE.replace("@", str(folder))
        Path(scratch, "CTestTestfile.cmake").write_text(text, errors="surrogateescape")
        done = capture([bundled("ctest"), "--show-only=json-v1"], cwd=scratch, env=environment)
    if done.returncode or done.stderr or not done.stdout.startswith(b"{"):
        return {}
    tests = json.loads(done.stdout.decode(errors="surrogateescape"))["tests"]
    return dict(zip(unique_names(test["name"] for test in tests), tests, strict=True))


def _words(test: Mapping[str, Any]) -> Iterator[str]:
    """Each argument and property, and the parts of those like `--plugin=PATH` or `A=DIR:DIR`."""
    lists = (each for each in properties_of(test).values() if isinstance(each, list))
    for word in (word for each in (test["command"], *lists) for word in map(str, each)):
        yield word
        yield from re.split(r"[=:,\s]", word)
