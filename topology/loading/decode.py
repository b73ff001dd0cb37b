"""Validates parsed TOML against the model, and reports every invalid key and value.

msgspec stops at its first error, so this module walks the tables and gives it one value at a time.
Invalid values are dropped, so that later checks can still run on the rest.
"""

import types
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from topology.errors import KeyPath, Problem
from topology.loading.overlays import Raw
from topology.model.fields import OpenTable
from topology.model.plugins import Registry
from topology.names import fold, near, suggest

_INVALID = object()
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string in quotes",
    dict: "a table",
    tuple: "a list in [brackets]",
}


def validate(
    raw: Raw, table: type[msgspec.Struct], problems: list[Problem], path: KeyPath = ()
) -> Raw:
    """Return `raw` without its invalid keys and values, and add those to `problems`."""
    fields = _fields(table)
    kept = {}
    for key, value in raw.items():
        if key not in fields:
            problems.append(_unknown_key(table, (*path, key)))
        elif (value := _validate_value(value, fields[key], problems, (*path, key))) is not _INVALID:
            kept[key] = value
    for key in _required(table) - raw.keys():
        problems.append(Problem(path, f'{_dotted(path)} has no "{key}"', f"add {key} = ..."))
    return kept


def _validate_value(value: Any, hint: Any, problems: list[Problem], path: KeyPath) -> Any:
    container, table = _nested_table(hint)
    if table is not None and _is_written_as(container, value):
        if container is None:
            kept = validate(value, table, problems, path)
            return kept if _required(table) <= kept.keys() else _INVALID
        if container is tuple:
            items = (_validate_value(each, table, problems, path) for each in value)
            return [each for each in items if each is not _INVALID]
        named = (
            (k, _validate_value(each, table, problems, (*path, k))) for k, each in value.items()
        )
        return {name: each for name, each in named if each is not _INVALID}
    if isinstance(value, str):
        value = _choices(hint).get(fold(value), value)
        if (registry := _registry(hint)) and registry.is_plugin(value):
            installed = {fold(name): name for name in registry.names()}
            if fold(value) not in installed:
                problems.append(_unknown_plugin(value, registry, path))
                return _INVALID
            value = installed[fold(value)]
    try:
        msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        problems.append(_invalid_value(value, hint, path, error))
        return _INVALID
    if "\\x00" in repr(value).replace("\\\\", ""):
        problems.append(Problem(path, f"{_dotted(path)} contains a NUL character", "remove it"))
        return _INVALID
    return value


def _is_written_as(container: Any, value: Any) -> bool:
    return isinstance(value, list if container is tuple else dict)


@cache
def _fields(table: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(table)}


@cache
def _required(table: type[msgspec.Struct]) -> frozenset[str]:
    return frozenset(each.encode_name for each in msgspec.structs.fields(table) if each.required)


def _alternatives(hint: Any) -> Iterator[Any]:
    """The types that a hint allows, and the constraints on them."""
    if get_origin(hint) in (Annotated, Union, types.UnionType):
        for each in get_args(hint):
            yield from _alternatives(each)
    elif hint is not type(None):
        yield hint


@cache
def _nested_table(hint: Any) -> tuple[Any, type[msgspec.Struct] | None]:
    """The container (`dict`, `tuple` or None) and the table class of a type hint, if any."""
    for each in _alternatives(hint):
        for inner in get_args(each) or (each,):
            if get_origin(inner) is None and msgspec.Struct in getattr(inner, "__mro__", ()):
                return get_origin(each), inner
    return None, None


@cache
def _registry(hint: Any) -> Registry | None:
    return next((each for each in _alternatives(hint) if isinstance(each, Registry)), None)


@cache
def _choices(hint: Any) -> dict[str, str]:
    if registry := _registry(hint):
        return {fold(name): name for name in registry.own}
    literals = (each for each in _alternatives(hint) if get_origin(each) is Literal)
    return {fold(choice): choice for each in literals for choice in get_args(each)}


def _unknown_key(table: type[msgspec.Struct], path: KeyPath) -> Problem:
    key, known = str(path[-1]), _fields(table)
    message = f'unknown key "{key}"' + (f" in [{_dotted(path[:-1])}]" if path[:-1] else "")
    if near(key, known, cutoff=0.75):
        return Problem(path, message, suggest(key, known))
    for name, hint in known.items():
        container, nested = _nested_table(hint)
        if container is None and nested is not None and key in _fields(nested) and path[:-1]:
            return Problem(path, message, f"it belongs in [{_dotted((*path[:-1], name))}]")
    if issubclass(table, OpenTable):
        return Problem(path, message, "rock ignores it", warning=True)
    return Problem(path, message, suggest(key, known))


def _unknown_plugin(name: str, registry: Registry, path: KeyPath) -> Problem:
    known = " or ".join(f'"{each}"' for each in registry.names())
    hint = f"write {known}, or install a plug-in with this {registry.noun}"
    return Problem(path, f'{_dotted(path)} cannot be "{name[:80]}"', hint, name)


def _invalid_value(value: Any, hint: Any, path: KeyPath, error: Exception) -> Problem:
    allowed = list(_alternatives(hint))
    wanted = [each.extra["like"] for each in allowed if getattr(each, "extra", None)]
    wanted = wanted or [
        *(word for each in allowed if (word := _TYPE_NAMES.get(get_origin(each) or each))),
        *(f'"{choice}"' for choice in _choices(hint).values()),
    ]
    text = value if isinstance(value, str) else None
    cause = f'cannot be "{text[:80]}"' if text is not None else f"is wrong: {error}"
    return Problem(
        path, f"{_dotted(path)} {cause}", f"write {' or '.join(wanted or ['a table'])}", text
    )


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
