"""The arguments of `generate` that ask for several ESMs, levels, pathways or regions."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

import emulator
from emulator.cli import base
from emulator.domain.years import parse_span

if TYPE_CHECKING:
    from emulator.api.generating import Generating

Models = Path | dict[str, Path]  # one, or several by name


def _as_models(_: click.Context, __: click.Parameter, words: Sequence[str]) -> Models:
    if len(words) == 1:
        return Path(words[0])
    models: dict[str, Path] = {}
    for word in words:
        name, _sign, file = word.partition("=")
        if not (name and file) or Path(word).exists():
            name = Path(word).stem
            file = word
        if name in models:
            raise click.BadParameter(f"two models are named {name!r}. Name them as NAME=FILE.")
        models[name] = Path(file)
    return models


@contextmanager
def opened(models: Models) -> Iterator["Generating"]:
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


models_argument = click.argument(
    "models", metavar="MODEL...", nargs=-1, required=True, callback=_as_models
)
warming_option = click.option(
    "--warming",
    type=base.Parsed(_levels, "LEVELS", "1.5,2,3"),
    help="Or hold the climate at each of these levels, in K above the baseline.",
)
years_option = click.option(
    "--years",
    type=base.Parsed(_years, "FIRST-LAST", "2015-2100"),
    help="Default: all of the driver's. With --warming, a count; by default 30.",
)
reference_option = click.option(
    "--reference",
    type=base.Parsed(_reference, "[NAME=]K", "287.1, or CESM2=287.1 for one of several models"),
    multiple=True,
    callback=_as_reference,
    help="The ESM's global mean at zero anomaly, in K.",
)
independent_option = click.option(
    "--independent/--no-independent",
    default=None,
    help="Whether each pathway or level has its own weather. Default: only levels do.",
)
regions_option = click.option(
    "--regions",
    type=base.PATH,
    help="Means over each region of a GeoJSON file, shapefile, GeoPackage or netCDF mask.",
)
region_names_option = click.option(
    "--region-names", metavar="COLUMN", help="The column of the shapes that names the regions."
)
