"""The topology's JSON Schema."""

import inspect
from typing import Any

import msgspec

from topology.model.artifacts import Document


def json_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(Document)
    for table in schema["$defs"].values():
        # Only Python 3.13 and later strip a docstring's indentation.
        table["description"] = inspect.cleandoc(table["description"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
