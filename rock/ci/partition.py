"""Partitions the units to build into jobs, and the jobs into consecutive waves.

Every unit is in one job, and whatever it waits for is in that job or in an earlier wave.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

import networkx as nx

from topology.graph.units import Unit

Item = TypeVar("Item", bound=Hashable)


class BuildId(NamedTuple):
    unit: Unit
    profile: int
    """The number of the first profile that builds the unit in this way."""

    def __str__(self) -> str:
        return f"{self.unit} {self.profile}"


Group = frozenset[BuildId]
_Groups: TypeAlias = "nx.DiGraph[Group]"


@dataclass(frozen=True)
class BuildItem:
    """The facts about a unit that partitioning needs."""

    waits: tuple[BuildId, ...]
    seconds: float
    lane: Hashable
    """Units in different lanes, such as GPU targets, are built in parallel jobs."""
    stage: str | None
    matrix: str | None = None
    """The workflow's matrix for its stage, if matrices follow stages."""


def partition(
    items: Mapping[BuildId, BuildItem], min_job: float, waves: int, width: int
) -> list[list[Group]]:
    """At most `waves` waves, of at most `width` jobs."""
    return _Partitioner(items, min_job).partition(waves, width)


def partition_by_stage(
    items: Mapping[BuildId, BuildItem], matrices: Mapping[str, Collection[str]], width: int
) -> dict[str, list[Group]] | None:
    """One job for each lane of each matrix, dependencies first.

    `matrices` says what each waits for. None if they cannot run these items in a valid order.
    """
    lanes: dict[str, dict[Hashable, list[BuildId]]] = {name: defaultdict(list) for name in matrices}
    together: nx.Graph[BuildId] = nx.Graph()
    for build, item in items.items():
        if item.matrix is None or item.matrix not in matrices:
            return None
        lane = lanes[item.matrix][item.lane]
        lane.append(build)
        together.add_edge(build, lane[0])
        for other in item.waits:
            if items[other].matrix == item.matrix:
                together.add_edge(build, other)
            elif items[other].matrix not in matrices[item.matrix]:
                return None
    sizes: dict[str | None, dict[Group, float]] = defaultdict(dict)
    for group in sorted(map(frozenset, nx.connected_components(together)), key=_name):
        sizes[items[min(group, key=str)].matrix][group] = sum(items[e].seconds or 1 for e in group)
    order = TopologicalSorter(matrices).static_order()
    return {name: list(map(_union, bundle_to_count(sizes[name], width))) for name in order}


class _Partitioner:
    def __init__(self, items: Mapping[BuildId, BuildItem], min_job: float) -> None:
        self._items = items
        self._min_job = min_job

    def partition(self, most: int, width: int) -> list[list[Group]]:
        staged: dict[Hashable, set[BuildId]] = defaultdict(set)
        for unit, item in self._items.items():
            staged[(item.stage, item.lane) if item.stage else unit].add(unit)
        graph = self._graph(map(frozenset, staged.values()))
        graph = self._graph(map(_union, nx.strongly_connected_components(graph)))
        graph = self._without_small_jobs(self._graph(self._runs_of_small_work(graph)))
        waves = _waves(graph)
        while len(waves) > most:
            waves = self._one_wave_fewer(waves)
        sizes = ({group: self._seconds(group) for group in wave} for wave in waves)
        return [sorted(map(_union, bundle_to_count(wave, width)), key=_name) for wave in sizes]

    def _graph(self, groups: Iterable[Group]) -> _Groups:
        """An edge goes from a group to one that it waits for."""
        graph: _Groups = nx.DiGraph()
        graph.add_nodes_from(sorted(groups, key=_name))
        home = {unit: group for group in graph for unit in group}
        for unit, item in self._items.items():
            if group := home.get(unit):
                others = (home.get(each, group) for each in item.waits)
                graph.add_edges_from((group, other) for other in others if other is not group)
        return graph

    def _seconds(self, group: Group) -> float:
        # Work of unknown length still counts for something.
        return sum(max(self._items[unit].seconds, 1) for unit in group)

    def _lanes(self, group: Group) -> frozenset[Hashable]:
        return frozenset(self._items[unit].lane for unit in group)

    def _is_staged(self, group: Group) -> bool:
        return any(self._items[unit].stage for unit in group)

    def _is_small(self, group: Group) -> bool:
        return not self._is_staged(group) and self._seconds(group) < self._min_job

    def _runs_of_small_work(self, graph: _Groups) -> list[Group]:
        """Join small groups that wait for one another with nothing large between them."""
        depth: dict[Group, int] = {}
        joined: nx.Graph[Group] = nx.Graph()
        for group in reversed(list(nx.topological_sort(graph))):
            apart = {other: not self._may_share(group, other) for other in graph[group]}
            depth[group] = max((depth[other] + apart[other] for other in apart), default=0)
            joined.add_node(group)
            joined.add_edges_from((group, other) for other in apart if depth[other] == depth[group])
        return [_union(each) for each in nx.connected_components(joined)]

    def _may_share(self, one: Group, other: Group) -> bool:
        small = self._is_small(one) and self._is_small(other)
        return small and self._lanes(one) == self._lanes(other)

    def _without_small_jobs(self, graph: _Groups) -> _Groups:
        """A small job stays separate only if several parallel jobs precede or follow it."""
        for merge in (self._with_neighbours, self._with_siblings) * 2:
            graph = self._graph(merge(graph))
        return graph

    def _with_neighbours(self, graph: _Groups) -> list[Group]:
        """Merge a small job into its only dependent or latest dependency, which adds no cycle."""
        wave = {group: index for index, some in enumerate(_waves(graph)) for group in some}
        merged = {group: group for group in graph}
        for group in list(graph):
            latest = [each for each in graph[group] if wave[each] == wave[group] - 1]
            only = (some[0] for some in (list(graph.pred[group]), latest) if len(some) == 1)
            lanes = self._lanes(group)
            hosts = [e for e in only if self._lanes(e) == lanes and not self._is_staged(e)]
            if hosts and self._is_small(merged[group]):
                merged[hosts[0]] |= merged.pop(group)
                _absorb(graph, hosts[0], group)
        return list(merged.values())

    def _with_siblings(self, graph: _Groups) -> list[Group]:
        groups: list[Group] = []
        for wave in _waves(graph):
            lanes: dict[Hashable, list[Group]] = defaultdict(list)
            for group in wave:
                lanes[group if self._is_staged(group) else self._lanes(group)].append(group)
            for some in lanes.values():
                sizes = {group: self._seconds(group) for group in some}
                groups += map(_union, bundle_to_minimum(sizes, self._min_job))
        return groups

    def _one_wave_fewer(self, waves: list[list[Group]]) -> list[list[Group]]:
        """Join the two waves whose joining delays the end least."""

        def length(wave: list[Group]) -> float:
            return max(map(self._seconds, wave))

        choices = []
        for index, (first, second) in enumerate(pairwise(waves)):
            parts = nx.weakly_connected_components(self._graph(first + second))
            both = [_union(each) for each in parts]
            choices.append(
                (length(both) - length(first) - length(second), length(both), index, both)
            )
        *_, index, both = min(choices, key=lambda each: each[:3])
        return [*waves[:index], both, *waves[index + 2 :]]


def _absorb(graph: _Groups, host: Group, group: Group) -> None:
    graph.add_edges_from([(host, each) for each in graph[group] if each != host])
    graph.add_edges_from([(each, host) for each in graph.pred[group] if each != host])
    graph.remove_node(group)


def _waves(graph: _Groups) -> list[list[Group]]:
    generations = nx.topological_generations(graph.reverse(copy=False))
    return [sorted(each, key=_name) for each in generations]


def _union(groups: Iterable[Group]) -> Group:
    return frozenset().union(*groups)


def _name(group: Group) -> str:
    return min(map(str, group))


def bundle_to_minimum(sizes: Mapping[Item, float], least: float) -> list[list[Item]]:
    """Bundles that each reach `least`, unless all together do not."""
    bundles: list[list[Item]] = []
    totals: list[float] = []
    for item in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if not totals or totals[-1] >= least:
            bundles.append([])
            totals.append(0)
        bundles[-1].append(item)
        totals[-1] += sizes[item]
    if totals[1:] and totals.pop() < least:
        rest = bundles.pop()
        bundles[totals.index(min(totals))] += rest
    return bundles


def bundle_to_count(sizes: Mapping[Item, float], most: int) -> list[list[Item]]:
    """At most `most` bundles, balanced by size if any items must be joined."""
    if len(sizes) <= most:
        return [[item] for item in sizes]
    bundles: list[list[Item]] = [[] for _ in range(most)]
    loads = [(0.0, index) for index in range(most)]
    for item in sorted(sizes, key=sizes.__getitem__, reverse=True):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + sizes[item], index))
        bundles[index].append(item)
    return [each for each in bundles if each]
