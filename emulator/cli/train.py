"""The commands that learn an emulator, and that add its pre-industrial temperature."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import emulator
from emulator.cli import base
from emulator.cli.flags import gather_sources, kinds_option, predictors_option, runs_options
from emulator.io.files import check_target

# The flags that say how to fit, by their keywords. A dry run has no use for them.
FITTING_OPTIONS = {
    "knots": click.option(
        "--knots", default=64, show_default=True, help="Length of the quantile tables."
    ),
    "tolerance": click.option(
        "--tolerance", default=0.02, show_default=True, help="Packing error, in sd."
    ),
    "response": click.option(
        "--response",
        type=click.Choice(["auto", "quadratic", "linear"]),
        default="auto",
        show_default=True,
        help="Shape of the forced response. auto adds a lagged term where the runs support it.",
    ),
    "spread": click.option(
        "--spread",
        type=click.Choice(["warming", "fixed"]),
        default="warming",
        show_default=True,
        help="Whether variability may change with warming.",
    ),
    "predictors": predictors_option,
    "smoothing": click.option(
        "--smoothing", default=50, show_default=True, help="Years, for the global mean."
    ),
}


# The flags that say what to learn from which files, and how.
training_options = base.together(
    base.variables_option,
    runs_options,
    kinds_option,
    click.option(
        "--frequency", type=click.Choice(["annual", "monthly"]), help="Default: the data's."
    ),
    *FITTING_OPTIONS.values(),
)


@click.command(cls=base.Command)
@click.option("-o", "--output", type=base.PATH, help="The model file to write.")
@training_options
@click.option(
    "--members",
    "archive_members",
    metavar="COUNT|LABELS",
    help="Of cmip6:NAME, so many, or these: r1i1p1f1,r2i1p1f1. Default: 1.",
)
@base.region_option
@click.option(
    "--preindustrial",
    type=float,
    metavar="K",
    help="The ESM's global mean over 1850-1900, if the runs do not cover those years.",
)
@click.option("--keep-training-data", is_flag=True, help="Save the training data too.")
@click.option("--dry-run", is_flag=True, help="Only print what was understood.")
@click.option("--scheduler", metavar="ADDRESS", help="Fit on this dask.distributed cluster.")
@base.threads_option
@base.overwrite_option
def train(output: Path | None, dry_run: bool, overwrite: bool, **options: Any) -> None:
    """Learn an emulator from netCDF or Zarr FILES, folders, globs or URLs, or from cmip6:NAME.

    --region keeps some cells, after the global mean was taken over all.

    \b
    Examples:
      emulator train runs/tas_*.nc runs/pr_*.nc -o model.h5
      emulator train cmip6:MPI-ESM1-2-LR --region 35,60,-10,30 -o europe.h5
    """
    sources = gather_sources(options)
    if dry_run:
        _describe(sources, options)
        return
    if output is None:
        raise click.UsageError("Name the model file with -o, or ask for --dry-run.")
    check_target(output, overwrite)
    from emulator.model.training import train_to_file

    train_to_file(sources, output, overwrite, **options)
    base.report_file(output)


def _describe(sources: Any, options: dict[str, Any]) -> None:
    from emulator.io.runs.archive import preview
    from emulator.model.reading import describe, read_for_training

    if chosen := preview(sources, options["variables"], options["global_mean"] is None):
        click.echo(chosen)  # to say more would take the whole download
        return
    unused = {*FITTING_OPTIONS, "preindustrial", "keep_training_data", "scheduler"}
    reading = {name: value for name, value in options.items() if name not in unused}
    with ExitStack() as scratch:
        click.echo(describe(read_for_training(sources, scratch, **reading)))


@click.command(cls=base.Command)
@click.argument("model", type=base.PATH)
@click.argument("kelvin", type=float)
@click.option("-o", "--output", type=base.PATH, required=True, help="The model file to write.")
@base.overwrite_option
def preindustrial(model: Path, kelvin: float, output: Path, overwrite: bool) -> None:
    """Copy MODEL, and tell it the ESM's global mean temperature over 1850-1900.

    A model trained on scenarios alone needs that for --warming and for --baseline 1850-1900.

    \b
    Example:
      emulator preindustrial model.h5 286.9 -o levels.h5
    """
    emu = emulator.load(model).with_preindustrial(kelvin)
    emu.save(output, keep_training_data="training_data" in emu.sizes(), overwrite=overwrite)
    click.echo(f"Wrote {output}, whose warming is counted from {kelvin:.3f} K.")
