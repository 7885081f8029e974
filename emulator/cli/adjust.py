"""The command that adjusts a model to observations."""

from pathlib import Path
from typing import Any

import click

import emulator
from emulator.cli import base, flags
from emulator.cli.flags import predictors_option
from emulator.io.files import check_target


@click.command(cls=base.Command)
@click.argument("model", type=base.PATH)
@click.argument("observed", nargs=-1, required=True, type=base.FILES)
@click.option("-o", "--output", type=base.PATH, required=True, help="The model file to write.")
@flags.record_years_option
@flags.site_options
@click.option(
    "--global-mean",
    type=base.PATH,
    help="The global mean temperature in those years, as a driver. Default: the training runs'.",
)
@flags.observed_driver_options
@predictors_option
@base.variables_option
@flags.overriding_options(
    temperature="The observed mean temperature, if oddly named.",
    drop_incomplete="Leave out cells outside the model's, or that lack over a tenth of the values.",
)
@base.threads_option
@base.overwrite_option
def adjust(
    model: Path, observed: tuple[str, ...], output: Path, overwrite: bool, **options: Any
) -> None:
    """Give MODEL the climate of the OBSERVED files, folders or globs.

    They are netCDF, Zarr or station tables, or power:LAT,LON for NASA POWER's record of a place.
    They may be daily or monthly, on any grid or at stations. The new model lies on their cells,
    and keeps the ESM's change with warming.

    \b
    Examples:
      emulator adjust model.h5 station.csv --place 40.47,-101.75 -o site.h5
      emulator adjust model.h5 observed/ --years 1981-2010 -o adjusted.h5
    """
    from emulator.api import summary

    check_target(output, overwrite)
    with emulator.open(model) as emu:
        adjusted = emu.adjust(list(observed), **options)
    adjusted.save(output, overwrite=overwrite)
    click.echo(
        "\n  ".join(["Adjusted", *summary.of_emulator(adjusted._store).sections["Adjusted"]])
    )
    base.report_file(output)
