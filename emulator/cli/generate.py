"""The command that writes ensembles. Each flag is a keyword of `Emulator.write`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emulator.base.messages import counted
from emulator.cli import base, studies
from emulator.cli.predictors import predictors_option

if TYPE_CHECKING:
    from emulator.api.writing import Written

# The flags of `Running`, which change no byte of the output.
running_options = base.together(
    click.option("--resume", is_flag=True, help="Skip finished members."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster."),
    base.threads_option,
    base.overwrite_option,
)


@click.command(cls=base.Command)
@studies.models_argument
@click.option(
    "-o",
    "--output",
    type=base.PATH,
    required=True,
    help="A folder, a NAME.zarr store, or a .csv or .nc file for means.",
)
@click.option("--driver", type=base.PATH, help="A file with a pathway of global mean temperature.")
@click.option("--run", metavar="NAME", help="Drive with this training run instead.")
@studies.warming_option
@click.option(
    "--residuals",
    is_flag=True,
    help="Write the variability alone: for --years, or at the spread of a --driver.",
)
@click.option(
    "--members", type=base.MEMBERS, default="1", show_default=True, help="A count, or ids."
)
@click.option("--seed", type=int, help="Default: one is drawn, reported and recorded.")
@studies.years_option
@click.option("--baseline", type=base.PERIOD, help="Align the driver with the ESM in these years.")
@studies.reference_option
@base.pairs_option("--select", "KEY=VALUE", "Pick one of the driver file's series: run_id=0.")
@click.option("--each", metavar="KEY", help="Generate for every series, into OUTPUT/KEY=VALUE.")
@studies.independent_option
@click.option("--smoothing", default=0, help="Smooth the driver over this many years.")
@click.option("--first-year", type=int, help="For a driver file that has no years.")
@predictors_option
@click.option(
    "--uncertainty/--no-uncertainty",
    default=True,
    help="Whether each member draws its own error of the fitted response, as by default.",
)
@click.option("--weather", type=base.PATH, help="Give days, from this file of `emulator weather`.")
@base.variables_option
@base.region_option
@studies.regions_option
@studies.region_names_option
@click.option("--cells", type=base.PATH, help="A list of coordinates: these cells, in this order.")
@click.option(
    "--nearest", is_flag=True, help="Move listed coordinates to the nearest cell with data."
)
@click.option(
    "--layout",
    type=click.Choice(["grid", "cells", "mean"]),
    help="The grid (default), only the cells with data, or their area-weighted mean.",
)
@click.option(
    "--longitudes",
    type=click.Choice(["model", "continuous"]),
    default="model",
    show_default=True,
    help="continuous joins a region that the model's longitudes split, as at Greenwich.",
)
@base.pairs_option("--units", "NAME=UNITS", "Convert a variable: pr=mm/month.")
@click.option(
    "--variability",
    type=click.Choice(["multipliers", "phases", "shared-phases"]),
    default="multipliers",
    show_default=True,
    help="The phases are fldgen's methods.",
)
@click.option(
    "--format",
    type=click.Choice(["netcdf", "npy", "zarr"]),
    help="Default: zarr for NAME.zarr, else netcdf.",
)
@click.option(
    "--compression", type=click.IntRange(0, 9), default=1, show_default=True, help="0: none."
)
@click.option(
    "--keep-bits", type=click.IntRange(1, 23), help="Round to this many bits of mantissa."
)
@running_options
def generate(models: studies.Models, output: Path, **options: Any) -> None:
    """Write members of an ensemble from MODEL, as OUTPUT/member_0000.nc and so on.

    Several models, each a FILE or NAME=FILE, go to OUTPUT/esm=NAME.

    \b
    Examples:
      emulator generate model.h5 --driver pathway.csv --members 100 --seed 1 -o out
      emulator generate model.h5 --run ssp585_r1i1p1f1 --members 100-199 --seed 1 -o all.zarr
      emulator generate a.h5 b.h5 --warming 1.5,2,3 --regions basins.geojson -o means.csv
      emulator generate model.h5 --residuals --years 2015-2100 -o noise
    """
    check_source(options)
    with studies.opened(models) as emu:
        report(emu.write(output, **options))


def report(outputs: "list[Written]") -> None:
    for path, members, seed in outputs:
        click.echo(f"Wrote {counted(members, 'member')} to {path} (seed {seed}).")


def check_source(options: dict[str, Any]) -> None:
    """Python writes residuals when it gets no driver. Here a forgotten flag must not do that."""
    sources = [name for name in ("driver", "run", "warming", "residuals") if options[name]]
    if len(sources) != 1 and sources != ["driver", "residuals"]:
        raise click.UsageError(
            "Give one of --driver FILE, --run NAME, --warming K and --residuals."
        )
