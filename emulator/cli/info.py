"""The command that describes a file."""

import json
from pathlib import Path
from typing import Any

import click

import emulator
from emulator.cli import base
from emulator.core.messages import byte_size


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
    from emulator.api.view import facts
    from emulator.days.file import is_weather_file
    from emulator.generate.writers.finding import is_output

    if is_weather_file(file):
        weather = emulator.load_weather(file)
        _describe_saved(file, repr(weather), weather.facts(), as_json)
    elif is_output(file):
        _describe_output(file, as_json)
    else:
        with emulator.open(file) as emu:
            _describe_saved(file, repr(emu), facts(emu), as_json)


def _describe_saved(path: Path, text: str, facts: dict[str, Any], as_json: bool) -> None:
    from emulator.api.summary import text_row

    size = path.stat().st_size
    if as_json:
        click.echo(json.dumps(facts | {"file_size": size}, indent=2))
    else:
        click.echo(text)
        click.echo(text_row("File", byte_size(size)))


def _describe_output(path: Path, as_json: bool) -> None:
    """A folder of several pathways, levels or ESMs gives one description for each."""
    from emulator.api import summary
    from emulator.generate.writers.finding import outputs_at, where_written

    root = where_written(path)
    outputs = outputs_at(root)
    if as_json:
        facts = [summary.output_facts(output) for output in outputs]
        click.echo(json.dumps(facts[0] if len(facts) == 1 else {"parts": facts}, indent=2))
    else:
        click.echo("\n\n".join(summary.as_text(output, root) for output in outputs))
