"""The topology's JSON Schema."""

import inspect
from typing import Any

import msgspec

from topology.model.artifacts import Document
from topology.model.plugins import RECIPES, RUNNERS

_NAMING_KEYS = ((RECIPES, "Build", "system"), (RUNNERS, "Suite", "runner"))


def json_schema(with_plugins: bool = False) -> dict[str, Any]:
    """`with_plugins` adds the names and settings of those that are installed."""
    schema = msgspec.json.schema(Document)
    tables = schema["$defs"]
    for table in tables.values():
        # Only Python 3.13 and later strip a docstring's indentation.
        table["description"] = inspect.cleandoc(table["description"])
    for registry, table, key in _NAMING_KEYS:
        names = registry.names() if with_plugins else list(registry.own)
        tables[table]["properties"][key]["anyOf"] = [{"enum": sorted(names)}, {"type": "null"}]
        for name in filter(registry.is_plugin, names):
            prefix = f"{registry.group}.{name}."
            (settings,), parts = msgspec.json.schema_components(
                [registry.load(name).settings_type], ref_template=f"#/$defs/{prefix}{{name}}"
            )
            # A later file or a variant may supply a key, so no table by itself must have it.
            tables |= {prefix + each: part | {"required": []} for each, part in parts.items()}
            is_named = {"properties": {key: {"const": name}}, "required": [key]}
            rule = {"if": is_named, "then": {"properties": {"settings": settings}}}
            tables[table].setdefault("allOf", []).append(rule)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
