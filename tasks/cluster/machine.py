"""What a machine has, in the terms of a key. The client and the workers answer alike."""

import platform
import sys
from collections.abc import Mapping

from tasks.build.inputs import host_parts
from tasks.host.toolchain import Tools
from tasks.statcache.cache import StatCache
from topology.model.artifacts import Artifact

PROCESSOR, PYTHON, SANDBOX = "processor", "Python", "sandbox"


def to_compile(table: Artifact, tools: Tools, stat_cache: StatCache) -> dict[str, str]:
    return {PROCESSOR: platform.machine(), **host_parts(table, tools, stat_cache)}


def to_test(with_own_python: bool) -> dict[str, str]:
    python = {PYTHON: "{}.{}".format(*sys.version_info)} if with_own_python else {}
    return {PROCESSOR: platform.machine(), **python}


def objection(wanted: Mapping[str, str], found: Mapping[str, str]) -> str:
    """Empty if they are equal."""

    def told(name: str) -> str:
        if not found.get(name):
            return f"it lacks {name}"
        if not wanted.get(name):
            return f"it has {name}, which this machine lacks"
        if name.startswith("toolchain"):
            return f"its {name} differs"
        return f"its {name} is {found[name]}, not {wanted[name]}"

    names = sorted({name for name, _ in wanted.items() ^ found.items()})
    more = f", and {len(names) - 3} more" if names[3:] else ""
    return ", ".join(map(told, names[:3])) + more
