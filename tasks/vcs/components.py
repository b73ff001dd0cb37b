"""Finds which of the topology's sources a component's own repository is."""

import os
from pathlib import Path

from tasks.statcache.git import git
from topology.affected.change import Component, is_within, joined, repository_name
from topology.graph.inputs import input_paths
from topology.loading import loader, submodules
from topology.model.artifacts import Topology, variants_of


def component_at(top: Path, topology: Topology) -> Component | None:
    """Match a repository by its location, or else by the name of a remote or of its folder."""
    remotes = git(top, "config", "-z", "--get-regexp", r"^remote\..*\.url$", accept=(0, 1))
    urls = [each.partition("\n")[2] for each in os.fsdecode(remotes).split("\0")[:-1]]
    names = frozenset(map(repository_name, [*urls, str(top)]))

    root = str(topology.root)
    tables = [table for each in topology.artifacts.values() for table in variants_of(each).values()]
    folders = [joined(root, folder) for table in tables for folder in input_paths(table).folders]
    if top.is_relative_to(root) or any(is_within(each, str(top)) for each in folders):
        return Component(str(top), names)
    for each in submodules.submodules_in(loader.read_disk(topology.root / submodules.FILE)):
        if {repository_name(each.url), repository_name(each.name)} & names:
            return Component(joined(root, each.path), names)
    sources = [table.source for table in tables if table.source]
    if any(each.git and repository_name(each.git) in names for each in sources):
        return Component(str(top), names)
    for folder in folders:
        while is_within(folder, root) and folder != root:
            if repository_name(folder) in names:
                return Component(folder, names)
            folder = folder.rpartition("/")[0]
    return None
