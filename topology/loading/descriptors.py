"""TheRock's artifact descriptors, which have their own glob syntax and matching order."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from topology.errors import Problem, TopologyError
from topology.graph.units import walk
from topology.loading.decode import validate
from topology.loading.overlays import locate, parse
from topology.model.fields import OpenTable, Strings, Table
from topology.model.packing import COMPONENTS, Base
from topology.names import suggest

Patterns = str | Strings

_DEFAULTS = {
    "lib": tuple(f"**/*.{end}" for end in ("so", "so.*", "dll", "dylib", "dylib.*")),
    "dbg": (".build-id/**/*.debug",),
    "dev": (
        *("**/*.a", "**/*.lib"),
        *(f"**/{each}/**" for each in ("cmake", "include", "pkgconfig", "share/modulefiles")),
    ),
    "doc": ("**/share/doc/**",),
}
_WILDCARDS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "*": "[^/]*"}


class _Rule(Table, frozen=True):
    include: Patterns = ()
    exclude: Patterns = ()
    force_include: Patterns = ()
    default_patterns: bool = True
    optional: bool | Patterns = False


class _Options(Table, frozen=True):
    unmatched_include: Patterns = ()
    unmatched_exclude: Patterns = ()


class _Document(OpenTable, frozen=True):
    components: dict[str, dict[str, Any]]
    options: _Options = _Options()


@dataclass(frozen=True)
class Descriptor:
    """A descriptor's rules for one of its base folders."""

    base: str
    rules: dict[str, _Rule]
    extends: dict[str, Strings]
    options: _Options

    def split(self, name: str, paths: Iterable[str]) -> dict[str, list[str]]:
        """The paths of each component, less those taken by the components that it extends."""
        assigned: dict[str, list[str]] = {}
        paths = list(paths)
        earlier = {each: walk(self.extends[each], self.extends.__getitem__) for each in self.rules}
        for component in sorted(self.rules, key=lambda each: len(earlier[each])):
            rule = self.rules[component]
            taken = {path for each in earlier[component] for path in assigned.get(each, ())}
            defaults = _DEFAULTS.get(component, ()) if rule.default_patterns else ()
            include = _listed(rule.include) + defaults
            packs = (f".kpack/{name}_{component}.kpm", f".kpack/{name}_{component}_*.kpack")
            forced = _listed(rule.force_include) + packs
            assigned[component] = [
                path
                for path in paths
                if path not in taken
                and (_matches(forced, path) or _included(include, rule.exclude, path))
            ]
        return assigned

    def requires_component(self, unclaimed: str) -> bool:
        return _included(self.options.unmatched_include, self.options.unmatched_exclude, unclaimed)


def read_descriptor(file: str, content: bytes, base: str | None) -> Descriptor:
    """`base` selects the base folder that corresponds to the artifact's installed tree."""
    parsed, problems = parse(file, content), list[Problem]()

    def raise_errors() -> None:
        if errors := [each for each in problems if not each.warning]:
            raise TopologyError(locate(errors, [parsed]))

    raw = validate(parsed.tables, _Document, problems)
    raise_errors()
    document = msgspec.convert(raw, _Document)
    extends = {name: COMPONENTS[max(0, at - 1) : at] for at, name in enumerate(COMPONENTS)}
    known = {*COMPONENTS, *document.components}
    rules: dict[str, dict[str, _Rule]] = {}
    for component, tables in document.components.items():
        extends.setdefault(component, ())
        for key, value in tables.items():
            path = ("components", component, key)
            if key == "extends" and _has_type(value, Patterns) and known >= set(_listed(value)):
                extends[component] = _listed(value)
            elif key == "extends":
                problems.append(Problem(path, "extends must name other components"))
            elif isinstance(value, dict) and _has_type(key, Base) and component.isalnum():
                rule = msgspec.convert(validate(value, _Rule, problems, path), _Rule)
                rules.setdefault(key, {})[component] = rule
            else:
                hint = 'write a table such as [components.lib."core/hip/stage"]'
                problems.append(
                    Problem(path, f'"{key}" of "{component}" is not a base folder', hint)
                )
    problems += _base_problems(base, list(rules))
    raise_errors()
    chosen = base or next(iter(rules))
    return Descriptor(chosen, rules[chosen], extends, document.options)


def _base_problems(base: str | None, bases: list[str]) -> Iterator[Problem]:
    if base and base not in bases:
        yield Problem(("components",), f'it has no base folder "{base}"', suggest(base, bases))
    elif not base and len(bases) != 1:
        hint = "say in pack.base which one the artifact installs: " + ", ".join(bases)
        yield Problem(("components",), f"it has {len(bases)} base folders", hint if bases else "")


def _has_type(value: object, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def _listed(patterns: str | Iterable[str]) -> Strings:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def _included(include: Patterns, exclude: Patterns, path: str) -> bool:
    return (not include or _matches(include, path)) and not _matches(exclude, path)


def _matches(patterns: Patterns, path: str) -> bool:
    return bool(patterns) and bool(_compiled(patterns).fullmatch(path))


@cache
def _compiled(patterns: Patterns) -> re.Pattern[str]:
    def translate(piece: re.Match[str]) -> str:
        wild = _WILDCARDS["*"] if piece["run"] else re.escape(piece[0])
        return _WILDCARDS.get(piece[0], wild)

    pieces = r"(?<![^/])\*\*/|/\*\*$|(?P<run>[*?]+)|."
    return re.compile("|".join(re.sub(pieces, translate, each) for each in _listed(patterns)), re.S)
