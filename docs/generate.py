"""Write the pages that derive from the code: the schema, the keys and the commands."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from rock.cli import rock
from topology.model.schema import json_schema

NOTICE = "<!-- Written by docs/generate.py. -->"


def kind(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(kind(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{json.dumps(each)}`" for each in schema["enum"])
    if schema["type"] == "array":
        return f"list of {kind(schema['items'])}"
    if schema["type"] == "object":
        values = schema.get("additionalProperties")
        return f"table of {kind(values)}" if values else "table"
    return str(schema["type"])


def keys() -> Iterator[str]:
    yield f"# Topology reference\n\n{NOTICE}\n"
    yield "Every table and key. [The topology](topology.md) explains how they work together."
    for name, table in json_schema()["$defs"].items():
        yield f"\n## {name}\n\n{table['description']}\n\n| Key | Type | Default | Meaning |"
        yield "|---|---|---|---|"
        for key, field in table["properties"].items():
            default = field.get("default")
            shown = f"`{json.dumps(default)}`" if default and "$ref" not in field else ""
            meaning = field.get("description", "").replace("|", "\\|")
            yield f"| `{key}` | {kind(field)} | {shown} | {meaning} |"


def commands(command: click.Command, parent: click.Context | None, name: str) -> Iterator[str]:
    settings = command.context_settings | {"terminal_width": 96, "max_content_width": 96}
    context = click.Context(command, parent, name, **settings)
    yield f"\n## {context.command_path}\n\n```text\n{command.get_help(context)}\n```"
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from commands(command.get_command(context, each), context, each)


def pages() -> dict[str, str]:
    introduction = (
        f"# Commands\n\n{NOTICE}\n\n"
        "Exit codes: 0 done, 1 a build, test or check failed, 2 bad usage or topology, "
        '130 interrupted.\nWith `--json`, stdout is one document with `"version": 1`, and progress '
        "goes to stderr.\nA command that cannot start prints a document with `errors`. Lists of "
        "names take commas or repeats.\n\nFor completion of commands and artifact names, add "
        '`eval "$(_ROCK_COMPLETE=bash_source rock)"`\nto your shell\'s start-up file '
        "(`zsh_source` and `fish_source` work alike)."
    )
    return {
        "topology.schema.json": json.dumps(json_schema(), indent=2) + "\n",
        "reference/keys.md": "\n".join(keys()) + "\n",
        "reference/commands.md": "\n".join([introduction, *commands(rock, None, "rock")]) + "\n",
    }


if __name__ == "__main__":
    for file, text in pages().items():
        (Path(__file__).parent / file).write_text(text)
