"""Turns an evaluated super-build into a draft: an artifact for each project, and the edges."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import networkx as nx

from tasks.init.render import Draft, DraftArtifact, unique_name
from tasks.init.superbuild.commands import StepCommand
from tasks.init.superbuild.evaluate import Call, SuperBuild
from tasks.init.superbuild.paths import UNEVALUATED, Folders
from tasks.init.superbuild.project import ProjectImporter
from tasks.init.superbuild.sources import is_downloaded
from topology.errors import RockError
from topology.model.artifacts import Source
from topology.wording import few

_HEADER = "Drafted by `rock init` from the CMake super-build in {}."
_OWN_WORK = {
    "add_custom_command": "a custom command",
    "add_test": "the test",
    "install": "an install rule",
    "fetchcontent_declare": "the FetchContent dependency",
}


def draft_super_build(
    build: SuperBuild, root: Path, pin: Callable[[Source], Source] | None
) -> Draft:
    """`pin` resolves a tag or a weak checksum. Without it, those stay marked as unpinned."""
    downloaded = {name for name, project in build.projects.items() if is_downloaded(project)}
    folders, taken = Folders(build, root, downloaded), set[str]()
    importers = {
        name: ProjectImporter(project, unique_name(name, name, taken), folders)
        for name, project in build.projects.items()
    }
    tests = _top_level_tests(build, folders)
    for name, importer in importers.items():
        importer.run(tests.get(name, []))
    _add_edges(folders, importers)
    for name in sorted({name for each in importers.values() for name in each.paths.used_sources}):
        _install_source(name, importers[name].artifact)
    for importer in importers.values():
        _pin(importer, pin)

    imported = [test.call for each in tests.values() for test in each]
    calls = [call for call in build.calls if call not in imported]
    artifacts = [each.artifact for each in importers.values()]
    if first := next(filter(_is_compiled, calls), None):
        artifacts.append(_top_project(first, artifacts, folders, taken))
        calls = [call for call in calls if call.name in ("file", "fetchcontent_declare")]
    notes = list(_own_work(calls, folders))
    if build.error:
        error = folders.shown(" ".join(build.error.partition("\n\n\n")[0].split()))
        notes.insert(0, f"CMake did not finish, so projects may be missing: {error}")
    header = _HEADER.format(folders.relative(str(build.source / "CMakeLists.txt")))
    return Draft(header, artifacts, notes)


def _top_project(
    compiled: Call, others: list[DraftArtifact], folders: Folders, taken: set[str]
) -> DraftArtifact:
    """An artifact for a top project that also compiles code of its own."""
    source = folders.build.source
    table = {
        "source": {"path": folders.relative(str(source))},
        "artifact_deps": [each.name for each in others],
        "build": {"system": "cmake"},
    }
    note = (
        f"{folders.relative(compiled.file)}:{compiled.line}: the top project has targets of its"
        " own, and will build the external projects again until it finds them in the prefix instead"
    )
    return DraftArtifact(unique_name(source.name, "top", taken), table, [note])


def _add_edges(folders: Folders, importers: dict[str, ProjectImporter]) -> None:
    build = folders.build
    targets: nx.DiGraph[str] = nx.DiGraph()
    for target, others in build.depends.items():
        user = build.aliases.get(target, target)
        # A step may also wait for a file that another project makes.
        named = (build.aliases.get(each) or folders.owner(each) or each for each in others)
        targets.add_edges_from((user, each) for each in named if each != user)
    compiled = {c.arguments[0] for c in build.calls if _is_compiled(c)}
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(importers)
    wanted = []
    for name, importer in importers.items():
        # Edges lead on through targets that are not projects, such as one that groups several.
        own = targets.edge_subgraph(
            e for e in targets.edges if e[0] == name or e[0] not in importers
        )
        reached = list(nx.dfs_preorder_nodes(own, name))[1:] if name in own else []
        wanted += [(name, each, True) for each in reached if each in importers]
        if unknown := [each for each in reached if "$<" in each]:
            importer.note(
                f"not carried over: its dependency on {few(unknown)}, because {UNEVALUATED}"
            )
        for each in sorted(compiled.intersection(reached)):
            importer.note(
                f"not carried over: its dependency on {each}, which the super-build compiles"
            )
    for name, importer in importers.items():
        paths = importer.paths
        used = paths.used_projects | paths.used_sources | paths.used_builds
        wanted += [(name, each, False) for each in sorted(used)]
    for user, other, declared in wanted:
        if nx.has_path(graph, other, user):
            if declared:
                importers[user].note(f"not carried over: its edge to {other}, which closes a cycle")
        elif declared or not nx.has_path(graph, user, other):
            graph.add_edge(user, other)
            if not declared:
                comment = f"The super-build has no edge to {other}, but names a folder of it."
                importers[user].artifact.comments.append(comment)
    for name, importer in importers.items():
        importer.artifact.table["artifact_deps"] = [importers[e].artifact.name for e in graph[name]]


def _install_source(name: str, artifact: DraftArtifact) -> None:
    """Another project reads this one's source, and can now do so only from the prefix."""
    build = artifact.table["build"]
    line = f'mkdir -p "$ROCK_INSTALL/src" && cp -R "$ROCK_SOURCE" "$ROCK_INSTALL/src/{name}"'
    if build.get("commands") == ["true"]:
        build["commands"] = [line]
    else:
        build["post_install"] = [*build.get("post_install", ()), line]


def _pin(importer: ProjectImporter, pin: Callable[[Source], Source] | None) -> None:
    table = importer.artifact.table["source"]
    if not (pin and table.get("unpinned")):
        return
    try:
        source = pin(msgspec.convert(table, Source))
    except RockError as error:
        cause = getattr(error, "excerpt", "").partition("\n")[0]
        importer.note(f"not pinned: {error.message}{f' ({cause})' if cause else ''}")
        return
    keys = table | {"commit": source.commit, "ref": source.ref, "sha256": source.sha256}
    order = [key for key in Source.__struct_fields__ if key != "unpinned"]
    importer.artifact.table["source"] = {k: keys[k] for k in order if keys.get(k) is not None}


def _is_compiled(call: Call) -> bool:
    declared = {"IMPORTED", "INTERFACE", "ALIAS"}.intersection(call.arguments)
    return call.name in ("add_executable", "add_library") and not declared


def _top_level_tests(build: SuperBuild, folders: Folders) -> dict[str, list[StepCommand]]:
    """The super-build's own tests that simply run a program of one project, by that project."""
    special = {
        word
        for call in build.calls
        if call.name == "set_tests_properties"
        or (call.name == "set_property" and call.arguments[0] == "TEST")
        if "LABELS" not in call.arguments
        for word in call.arguments
    }
    tests: dict[str, list[StepCommand]] = {}
    for call in (each for each in build.calls if each.name == "add_test"):
        name, *words = (
            e for e in ";".join(call.arguments).split(";") if e not in ("NAME", "COMMAND")
        )
        if name in special or not words or {"WORKING_DIRECTORY", "CONFIGURATIONS"} & {*words}:
            continue
        if owner := folders.owner(words[0]):
            folder = build.projects[owner].folders["BINARY"]
            tests.setdefault(owner, []).append(StepCommand(name, words, folder, call))
    return tests


def _own_work(calls: Iterable[Call], folders: Folders) -> Iterator[str]:
    """What the super-build does by itself, apart from its external projects."""
    lines: dict[str, list[str]] = {}
    for call in calls:
        words = [word for word in call.arguments if word != "NAME"] or [""]
        what = _OWN_WORK.get(call.name, "")
        if call.name == "file" and words[0] == "DOWNLOAD":
            what = "a download"
        elif call.name == "execute_process" and re.search(r"--build|\bclone\b", " ".join(words)):
            what = "a command that clones or builds while CMake configures"
        elif call.name == "add_custom_target" and "COMMAND" in words:
            what = "the target"
        if what:
            named = f"{what} {words[0]}" if what.startswith("the ") else what
            lines.setdefault(f"{folders.relative(call.file)}:{call.line}", []).append(named)
    for line, things in lines.items():
        yield f"{line}: not carried over: {folders.shown(few(dict.fromkeys(things)))}"
