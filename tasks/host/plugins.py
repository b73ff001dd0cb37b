"""The digest of a plug-in's code, which is in the key of each step that uses the plug-in."""

import os
import sys

from tasks.fs.digests import digest_file, digest_value
from tasks.keys.key import Kind
from tasks.statcache.cache import StatCache
from tasks.statcache.stat_set import StatSet
from topology.errors import RockError
from topology.model.plugins import Registry, walk_code

_first_digests: dict[tuple[str, str], str] = {}
"""A process imports a module once, so it keeps running the code that it first saw."""


def plugin_parts(registry: Registry, name: str | None, stat_cache: StatCache) -> dict[str, str]:
    """Empty for one of rock's own, which `RECIPES_VERSION` and `TESTS_VERSION` stand for."""
    if not (name and registry.is_plugin(name)):
        return {}

    def compute(stats: StatSet) -> str:
        for path in registry.paths(name):
            stats.stat(path)
        entry, tops = registry.code(name)
        files = ((top, file) for top in tops for file in filter(os.path.isfile, walk_code(top)))
        return digest_value([entry, [(f.removeprefix(top), digest_file(f)) for top, f in files]])

    stat_cache.getenv("PYTHONPATH")
    digest = stat_cache.remembered(("plug-in", registry.group, name, sys.path), compute)
    if _first_digests.setdefault((registry.group, name), digest) != digest:
        raise RockError(f"the plug-in {name} changed after rock started", "start rock again")
    return {Kind.TOOLCHAIN.part(f"plug-in {name}"): digest}
