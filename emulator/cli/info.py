"""The command that describes a file."""

import json
from pathlib import Path

import click

from emulator.cli import base


@click.command(cls=base.Command)
@click.argument("file", type=base.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(file: Path, as_json: bool) -> None:
    """Describe FILE: a model, a weather, or any output of `emulator generate`.

    \b
    Examples:
      emulator info model.h5
      emulator info out/member_0000.nc
    """
    from emulator.api import summary

    parts = summary.of_path(file)
    if as_json:
        facts = [part.facts for part in parts]
        click.echo(json.dumps(facts[0] if len(facts) == 1 else {"parts": facts}, indent=2))
    else:
        click.echo("\n\n".join(part.as_text() for part in parts))
