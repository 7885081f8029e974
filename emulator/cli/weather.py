"""The command that learns a weather."""

from pathlib import Path
from typing import Any

import click

import emulator
from emulator.cli import base, flags
from emulator.io.files import check_target


@click.command(cls=base.Command)
@click.argument("files", nargs=-1, required=True, type=base.FILES)
@click.option("-o", "--output", type=base.PATH, required=True, help="The weather file to write.")
@base.variables_option
@flags.record_years_option
@flags.site_options
@flags.kinds_option
@flags.overriding_options(
    temperature="The daily mean temperature, if oddly named.",
    drop_incomplete="Leave out cells that lack over a tenth of their days.",
)
@base.threads_option
@base.overwrite_option
def weather(files: tuple[str, ...], output: Path, overwrite: bool, **options: Any) -> None:
    """Learn a weather from one daily record: FILES, folders or globs.

    They are netCDF, Zarr or station tables, or power:LAT,LON for NASA POWER's record of a place.
    With --weather, `emulator generate` then fills in its months with these days.

    \b
    Examples:
      emulator weather station.csv --place 40.47,-101.75 -o weather.h5
      emulator weather observed/ --years 1981-2010 -o weather.h5
    """
    check_target(output, overwrite)
    emulator.train_weather(list(files), **options).save(output, overwrite)
    base.report_file(output)
