"""Describes a machine in the terms of a key. The client and the workers run the same code."""

import platform
import sys
from collections.abc import Mapping

from tasks.build.inputs import host_parts
from tasks.host.plugins import plugin_parts
from tasks.host.toolchain import Tools
from tasks.statcache.cache import StatCache
from topology.model.artifacts import Artifact
from topology.model.plugins import RUNNERS
from topology.wording import few

PROCESSOR, PYTHON, SANDBOX = "processor", "Python", "sandbox"


def to_compile(table: Artifact, tools: Tools, stat_cache: StatCache) -> dict[str, str]:
    return {PROCESSOR: platform.machine(), **host_parts(table, tools, stat_cache)}


def to_test(with_own_python: bool, runner: str | None, stat_cache: StatCache) -> dict[str, str]:
    python = {PYTHON: "{}.{}".format(*sys.version_info)} if with_own_python else {}
    return {PROCESSOR: platform.machine(), **python, **plugin_parts(RUNNERS, runner, stat_cache)}


def mismatch(wanted: Mapping[str, str], found: Mapping[str, str]) -> str:
    """How a worker differs from the client. Empty if it does not."""

    def describe(name: str) -> str:
        if not found.get(name):
            return f"it lacks {name}"
        if not wanted.get(name):
            return f"it has {name}, which this machine lacks"
        if name.startswith("toolchain"):
            return f"its {name} differs"
        return f"its {name} is {found[name]}, not {wanted[name]}"

    return few(map(describe, sorted({name for name, _ in wanted.items() ^ found.items()})))
