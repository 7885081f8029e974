"""The whole workflow on made-up data."""

from contextlib import chdir
from pathlib import Path

import click

from emulator.cli import base
from emulator.messages import EmulatorError

STEPS = [
    "train data/training -o full.h5 --keep-training-data",
    "reduce full.h5 -o model.h5",
    "generate model.h5 --driver data/pathway.csv --baseline 1850-1900"
    " --members 10 --seed 1 -o members",
]


@click.command(cls=base.Command)
@click.option("-o", "--output", type=base.PATH, default="demo", show_default=True, help="A folder.")
@base.overwrite_option
def demo(output: Path, overwrite: bool) -> None:
    """Train, reduce, generate and validate on a small synthetic climate.

    \b
    Example:
      emulator demo -o demo
    """
    from emulator.cli import main
    from emulator.synthetic import write_sample

    if output.exists() and not (output.is_dir() and (overwrite or not any(output.iterdir()))):
        raise EmulatorError(f"{output} exists. Choose another with -o, or add --overwrite.")
    write_sample(output / "data")
    click.echo(f"Wrote a synthetic climate to {output / 'data'}. Working in {output}.")
    with chdir(output):
        for step in STEPS:
            click.secho(f"\n$ emulator {step}", bold=True)
            name, *arguments = [*step.split(), "--overwrite"]
            command = main.commands[name]
            with command.make_context(name, arguments) as context:
                click.Command.invoke(command, context)  # this command already does the reporting
