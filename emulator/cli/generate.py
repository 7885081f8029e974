"""The commands that write ensembles, and remake them. Each flag is a keyword of `write`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import emulator
from emulator.cli import base
from emulator.cli.flags import accept_option, predictors_option
from emulator.core.messages import counted, log
from emulator.core.years import parse_span
from emulator.io.files import user_path

if TYPE_CHECKING:
    from emulator.api.generating import Generating
    from emulator.generate.writing import Written

Models = Path | dict[str, Path]  # one, or several by name


def _as_models(_: click.Context, __: click.Parameter, words: Sequence[str]) -> Models:
    if len(words) == 1:
        return user_path(words[0])
    models: dict[str, Path] = {}
    for word in words:
        name, _sign, file = word.partition("=")
        if not (name and file) or Path(word).exists():
            name = Path(word).stem
            file = word
        if name in models:
            raise click.BadParameter(f"two models are named {name!r}. Name them as NAME=FILE.")
        models[name] = user_path(file)
    return models


@contextmanager
def _opened(models: Models) -> Iterator["Generating"]:
    """Hold one model file, or the combination of several."""
    with ExitStack() as stack:
        if isinstance(models, Path):
            yield stack.enter_context(emulator.open(models))
        else:
            held = {name: stack.enter_context(emulator.open(path)) for name, path in models.items()}
            yield emulator.combine(held)


def _levels(text: str) -> list[float]:
    return [float(level) for level in text.split(",")]


def _years(text: str) -> int | range:
    """Keep a lone number apart from a span: at warming levels it is a count."""
    return int(text) if text.strip().isdecimal() else parse_span(text)


def _reference(text: str) -> tuple[str, float]:
    name, _, kelvin = text.rpartition("=")
    return name.strip(), float(kelvin)


def _as_reference(
    context: click.Context, _: click.Parameter, pairs: Sequence[tuple[str, float]]
) -> float | dict[str, float] | None:
    references = dict(pairs)
    if len(references) < len(pairs):
        context.meta[base.REPEATED].append("A model's --reference")
    if "" in references and len(references) > 1:
        raise click.BadParameter("give one temperature, or NAME=K for each model, but not both.")
    return references.get("", references or None)


# The flags of `Running`, which change no byte of the output.
running_options = base.together(
    click.option("--resume", is_flag=True, help="Skip finished members."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster."),
    base.threads_option,
    base.overwrite_option,
)


@click.command(cls=base.Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, callback=_as_models)
@click.option(
    "-o",
    "--output",
    type=base.PATH,
    required=True,
    help="A folder, a NAME.zarr store, or a .csv or .nc file for means.",
)
@click.option("--driver", type=base.PATH, help="A file with a pathway of global mean temperature.")
@click.option("--run", metavar="NAME", help="Drive with this training run instead.")
@click.option(
    "--warming",
    type=base.Parsed(_levels, "LEVELS", "1.5,2,3"),
    help="Or hold the climate at each of these levels, in K above the baseline.",
)
@click.option(
    "--residuals",
    is_flag=True,
    help="Write the variability alone: for --years, or at the spread of a --driver.",
)
@click.option(
    "--members", type=base.MEMBERS, default="1", show_default=True, help="A count, or ids."
)
@click.option("--seed", type=int, help="Default: one is drawn, reported and recorded.")
@click.option(
    "--years",
    type=base.Parsed(_years, "FIRST-LAST", "2015-2100"),
    help="Default: all of the driver's. With --warming, a count; by default 30.",
)
@click.option("--baseline", type=base.PERIOD, help="Align the driver with the ESM in these years.")
@click.option(
    "--reference",
    type=base.Parsed(_reference, "[NAME=]K", "287.1, or CESM2=287.1 for one of several models"),
    multiple=True,
    callback=_as_reference,
    help="The ESM's global mean at zero anomaly, in K.",
)
@base.pairs_option("--select", "KEY=VALUE", "Pick one of the driver file's series: run_id=0.")
@click.option("--each", metavar="KEY", help="Generate for every series, into OUTPUT/KEY=VALUE.")
@click.option(
    "--independent/--no-independent",
    default=None,
    help="Whether each pathway or level has its own variability, as by default.",
)
@click.option("--smoothing", type=int, help="Smooth the driver over this many years.")
@click.option("--first-year", type=int, help="For a driver file that has no years.")
@predictors_option
@accept_option
@click.option(
    "--uncertainty/--no-uncertainty",
    default=True,
    help="Whether each member draws its own error of the fitted response, as by default.",
)
@click.option("--weather", type=base.PATH, help="Give days, from this file of `emulator weather`.")
@click.option(
    "--intensification",
    type=float,
    help="How much heavier wet days get for each K of warming, at the same total: 0.055 is 5.5%.",
)
@click.option("--calendar", help="Such as standard, for real dates. Default: the model's own.")
@base.variables_option
@base.region_option
@click.option(
    "--regions",
    type=base.PATH,
    help="Means over each region of a GeoJSON file, shapefile, GeoPackage or netCDF mask.",
)
@click.option(
    "--region-names", metavar="COLUMN", help="The column of the shapes that names the regions."
)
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
    type=click.Choice(["netcdf", "npy", "zarr", "aquacrop", "pcse", "dssat", "apsim"]),
    help="Default: zarr for NAME.zarr, else netcdf. The last four are crop models' weather files.",
)
@click.option(
    "--compression", type=click.IntRange(0, 9), default=1, show_default=True, help="0: none."
)
@click.option(
    "--keep-bits", type=click.IntRange(1, 23), help="Round to this many bits of mantissa."
)
@running_options
def generate(models: Models, output: Path, **options: Any) -> None:
    """Write members of an ensemble from MODEL, as OUTPUT/member_0000.nc and so on.

    Several models, each a FILE or NAME=FILE, go to OUTPUT/esm=NAME.

    \b
    Examples:
      emulator generate model.h5 --driver pathway.csv --baseline 1850-1900 --members 100 -o out
      emulator generate model.h5 --run ssp585_r1i1p1f1 --members 100-199 --seed 1 -o all.zarr
      emulator generate a.h5 b.h5 --warming 1.5,2,3 --regions basins.geojson -o means.csv
      emulator generate model.h5 --residuals --years 2015-2100 -o noise
    """
    check_source(options)
    with _opened(models) as emu:
        _report(emu.write(output, **options))


def _report(outputs: "list[Written]") -> None:
    for path, members, seed in outputs:
        click.echo(f"Wrote {counted(members, 'member')} to {path} (seed {seed}).")


def check_source(options: dict[str, Any]) -> None:
    """Python writes residuals when it gets no driver. Here a forgotten flag must not do that."""
    sources = [name for name in ("driver", "run", "warming", "residuals") if options[name]]
    if len(sources) != 1 and sources != ["driver", "residuals"]:
        raise click.UsageError(
            "Give one of --driver FILE, --run NAME, --warming K and --residuals."
        )


@click.command(cls=base.Command)
@click.argument("original", type=base.PATH, metavar="OUTPUT")
@click.argument("models", type=base.PATH, nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "-o", "--output", type=base.PATH, required=True, metavar="AGAIN", help="Where to write it."
)
@click.option(
    "--members",
    type=base.MEMBERS,
    help="A count from member 0, or ids: 7-7 is member 7. Default: those of OUTPUT.",
)
@click.option("--weather", type=base.PATH, help="The weather that made its days.")
@running_options
def remake(original: Path, models: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Make OUTPUT of `emulator generate` again, bit for bit, from its record and its MODEL.

    OUTPUT is a member's file, a folder, a Zarr store or a file of means.

    \b
    Examples:
      emulator remake out/member_0007.nc model.h5 -o again.nc
      emulator remake out model.h5 --members 1000-1999 -o more
    """
    count = options["members"]
    if isinstance(count, int) and count:
        log.warning(
            f"--members {count} is a count, from member 0. For member {count} alone, give "
            f"--members {count}-{count}."
        )
    with ExitStack() as open_files:
        emulators = [open_files.enter_context(emulator.open(model)) for model in models]
        _report(emulator.remake(original, emulators, output, **options))
