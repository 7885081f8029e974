"""The commands that arrange other commands into a study."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from emulator.cli import base
from emulator.core.messages import EmulatorError, counted


def _condition(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)  # unlike base.PAIR, this keeps a value's spaces
    return key, value


folder_argument = click.argument("folder", type=base.PATH, metavar="DIR")
where_option = click.option(
    "--where",
    type=base.Parsed(_condition, "KEY=VALUE", "esm=MIROC5"),
    multiple=True,
    help="Only the jobs with this value. Repeat it for more values or parameters.",
)


@click.group()
def sweep() -> None:
    """Run a command for many models, pathways or settings, here or on a cluster.

    \b
    Example:
      emulator sweep create sweep.toml -o study
      emulator sweep run study
      emulator sweep status study
    """


@sweep.command(cls=base.Command)
@click.argument("spec", type=base.PATH)
@click.option("-o", "--output", type=base.PATH, required=True, metavar="DIR", help="A folder.")
def create(spec: Path, output: Path) -> None:
    """Write or update a folder that holds the inputs and jobs of SPEC, a TOML file.

    \b
    Example:
      emulator sweep create data_sample/sweep.toml -o study
    """

    from emulator.cli.footprints import inspect
    from emulator.sweep import creation

    jobs, files = creation.create(spec, output, partial(inspect, base.program()))
    click.echo(f"{output} has {counted(jobs, 'job')}. Files written: {files}.")


@sweep.command(cls=base.Command)
@folder_argument
@click.option(
    "--jobs",
    "workers",
    type=click.IntRange(1),
    metavar="N",
    help="Run this many at a time, sharing the cores. Default: one per core.",
)
@where_option
@click.option("--job", "names", multiple=True, metavar="NAME", help="Only this job. Repeatable.")
def run(folder: Path, workers: int | None, where: Any, names: Any) -> None:
    """Run the jobs in DIR that are pending, failed or outdated.

    \b
    Example:
      emulator sweep run study --jobs 4 --where esm=MIROC5
    """
    from emulator.sweep import runner

    failed = runner.run(folder, workers, where, names)
    if failed:
        raise EmulatorError(
            f"{counted(failed, 'job')} failed. See {folder / 'logs'}, then run again."
        )


@sweep.command(cls=base.Command)
@folder_argument
@where_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with an entry for each job.")
def status(folder: Path, where: Any, as_json: bool) -> None:
    """Count the jobs in DIR by state and parameter, and say why any failed.

    \b
    Example:
      emulator sweep status study
    """
    from emulator.sweep import runner

    entries = runner.entries(folder, where)
    click.echo(runner.as_json(entries) if as_json else runner.as_text(entries))
