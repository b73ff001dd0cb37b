"""Print the topology's JSON Schema, for editors."""

import json

import click

from topology.model.schema import json_schema


@click.command()
def command() -> None:
    print(json.dumps(json_schema(with_plugins=True), indent=2))
