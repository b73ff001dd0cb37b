"""Joins the footprints of a build's commands into the footprint of its result."""

import os
import sys
from collections.abc import Iterable

from tasks.build.given import LAYOUT
from tasks.build.inplace.audit import is_on_host
from tasks.build.inplace.configure import SONAME
from tasks.build.inplace.files import CONFIGURED, SOURCES
from tasks.build.inplace.log import CONFIGURE, facts_of
from tasks.build.inplace.recorder import PREFIXES, Scene
from tasks.fs.digests import digest_bytes, digest_value
from tasks.fs.manifests import FILE
from tasks.host.files import PACKAGES, UNOBSERVED
from tasks.keys.footprint import ABSENT, BELOW, NAMES, UNSETTLED, Footprint, Tree, aspect_of, split

_NAMES = "."
"""In `Footprint.configured`, stands for the names of all that configuring wrote."""
_VOLATILE = ("build/.cmake/api/", "tmp/")


def result_footprint(
    scene: Scene,
    own_facts: Iterable[str],
    given: Tree,
    tops: Iterable[str],
    has_image: bool,
    is_observed: bool,
) -> Footprint:
    """`own_facts` name what rock read for the build. The recipe covers sources outside `tops`.

    Where commands may have used more than was reported, all files and the host's packages count.
    """
    log, counted = scene.log, (*tops, *PREFIXES)
    configuring = set(log.commands[CONFIGURE].facts)
    later = log.facts_after_configuring()
    seen = [log.facts[number] for number in configuring | later]
    names = {*own_facts, *(top + LAYOUT for top in PREFIXES), *(log.facts[n][0] for n in later)}
    if scene.opaque:
        names |= {top + BELOW for top in (*SOURCES, *PREFIXES)}
        names |= ({PACKAGES} if not has_image else set()) | (set() if is_observed else {UNOBSERVED})
    only_configuring = {log.facts[n][0].removesuffix(SONAME) for n in configuring} - names
    names |= only_configuring

    host = scene.host.look_again(sorted(filter(is_on_host, names)))
    host |= {name: UNSETTLED for name, value in seen if host.get(name, value) != value}
    files = {
        name: given.describe(name) or UNSETTLED
        for name in sorted(names)
        if name.partition("/")[0] in counted
    }
    only = tuple(sorted(name for name in only_configuring if name in host or name in files))
    return Footprint(files, host, configure_only=only)


def saw_the_present_files(scene: Scene) -> bool:
    """True if every command saw the sources, the prefix and the configuration that are here now.

    The audit implies this. It is checked on its own before a result of a kept directory is shared.
    """
    log, files = scene.log, scene.files
    for number in facts_of(log.compiling()):
        path, aspect = split((fact := log.facts[number])[0])
        if is_on_host(path) or path in files.writers or fact[1] == UNSETTLED:
            continue
        if aspect == NAMES:
            differing = files.base.names(path) ^ set(filter(None, fact[1].split("/")))
            if differing - files.made_names.get(path, set()):
                return False
        elif aspect_of(files.base.value(path), aspect) != fact[1]:
            return False
    return True


def configured_facts(scene: Scene, paths: Iterable[str] | None = None) -> dict[str, str]:
    """Digests of what configuring wrote, which are the same at any path.

    The default is the files that the later commands have used.
    """
    log, files = scene.log, scene.files
    if paths is None:
        later = log.facts_after_configuring()
        paths = {split(log.facts[number][0])[0] for number in later} & files.configured.keys()
    written = (*files.configured, *log.commands[CONFIGURE].folders)
    facts = {_NAMES: digest_value(sorted(p for p in written if not p.startswith(_VOLATILE)))[:32]}
    for path in sorted(set(paths) - {_NAMES}):
        value = files.configured.get(path, (ABSENT,))[0]
        content = os.fsencode(value)
        if value.startswith(FILE):
            with open(f"{files.root}/{CONFIGURED}/{path}", "rb") as file:
                content = os.fsencode(value.rpartition(" ")[0]) + file.read()
        for index, folder in enumerate((files.root, sys.prefix)):
            content = content.replace(os.fsencode(f"{folder}/"), b"\0%d/" % index)
        facts[path] = digest_bytes(content)[:32]
    return facts
