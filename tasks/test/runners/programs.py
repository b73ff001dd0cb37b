"""Finds the programs that a suite's `programs` globs name."""

import os
import re
from pathlib import Path

from tasks.fs.manifests import FILE, LINK, Manifest
from tasks.test.cases import SuitePathMissing
from tasks.test.test_env import TestEnv
from topology import globs
from topology.model.suites import Suite


def candidates(suite: Suite, own_files: Manifest) -> list[str]:
    """The executables and links that match `programs`."""
    found = [
        path
        for path, entry in (own_files.items() if suite.programs else ())
        if entry.kind == LINK or (entry.kind == FILE and entry.mode & 0o100)
        if globs.matches(suite.programs, path) and not re.search(r"\.so(\.\d+)*$", path)
    ]
    _require_matches(suite, found)
    return sorted(found)


def _require_matches(suite: Suite, paths: list[str]) -> None:
    for pattern in (each for each in suite.programs if not each.startswith("!")):
        if not any(globs.matches((pattern,), path) for path in paths):
            where = "build tree" if suite.tree == "build" else "installed tree"
            raise SuitePathMissing(f'no program of its {where} matches "{pattern}"')


def find_programs(env: TestEnv) -> dict[Path, str]:
    """The programs that match `programs`, by their real paths. Links to one file count once."""
    files = ((path, env.tree / path) for path in candidates(env.suite, env.own_files))
    found = [path for path, file in files if file.is_file() and os.access(file, os.X_OK)]
    _require_matches(env.suite, found)
    return {(env.tree / path).resolve(): path for path in reversed(found)}
