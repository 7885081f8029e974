"""The flags that several commands share: how to read runs, observations and predictors."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from emulator.cli import base
from emulator.cli.base import Pattern
from emulator.core.doubts import DOUBTS

accept_option = click.option(
    "--accept",
    type=click.Choice(sorted(DOUBTS)),
    multiple=True,
    metavar="KEY",
    help="Go on with doubtful input that is meant. The refusal names its key. Repeat it for more.",
)


def _global_mean(text: str) -> tuple[str | None, Pattern]:
    """The run is None where the file serves all runs, or is named after one."""
    if "=" not in text or Path(text).exists():
        return None, Pattern(text)
    run, file = text.split("=", 1)
    return run, Pattern(file)


def overriding_options(
    temperature: str, drop_incomplete: str
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The flags of `ReadingOptions`. Each command gives its own help for two of them."""
    return base.together(
        click.option("--temperature", metavar="NAME", help=temperature),
        click.option("--drop-incomplete", is_flag=True, help=drop_incomplete),
        base.pairs_option("--axes", "AXIS=NAME", "Name time, lat, lon or member: lat=y."),
        base.pairs_option("--units", "NAME=UNITS", "Units that the files lack or get wrong."),
        base.pairs_option("--columns", "OLD=NEW", "Rename a variable of the files: MxT=tasmax."),
        click.option("--calendar", help="The calendar, where the files lack it or get it wrong."),
        click.option(
            "--stamps",
            type=click.Choice(["start", "end"]),
            help="Which end of its step a time without bounds marks.",
        ),
        accept_option,
    )


site_options = base.together(
    click.option(
        "--place",
        type=base.PLACE,
        help="Where a table was measured: 40.47,-101.75. Or a table of station, lat and lon.",
    ),
    click.option("--elevation", type=float, metavar="METRES", help="The station's elevation."),
)
record_years_option = click.option(
    "--years", type=base.PERIOD, help="Ten or more. Default: all whole years."
)
# How to read a --global-mean that says how warm the years of observations were.
observed_driver_options = base.together(
    click.option(
        "--baseline", type=base.PERIOD, help="Align --global-mean with the ESM in these years."
    ),
    click.option("--reference", type=float, help="The ESM's global mean at zero anomaly, in K."),
    base.pairs_option(
        "--select", "KEY=VALUE", "Pick one of the series in --global-mean: run_id=0."
    ),
    click.option("--smoothing", type=int, help="Smooth --global-mean over this many years."),
    click.option("--first-year", type=int, help="For a --global-mean file that has no years."),
)
kinds_option = base.pairs_option(
    "--kinds", "NAME=KIND", "additive, ratio, bounded, or two bounds: pr=ratio, lai=0:8."
)
catalogue_option = click.option(
    "--catalogue", type=base.FILES, metavar="URL|FILE", help="A mirror's catalogue of CMIP6."
)
# For commands that read a climate model's runs. `gather_sources` finishes them.
runs_options = base.together(
    click.argument("files", nargs=-1, type=base.FILES),
    click.option(
        "--run",
        type=base.NAMED_FILES,
        multiple=True,
        help="Group files into a run by hand, instead of FILES. Repeat it; quote a glob.",
    ),
    click.option(
        "--experiments",
        multiple=True,
        metavar="NAMES",
        help="Of cmip6:NAME, these: historical,ssp245. Default: the history and main scenarios.",
    ),
    catalogue_option,
    click.option(
        "--global-mean",
        type=base.Parsed(_global_mean, "[RUN=]FILE", "FILE or RUN=FILE"),
        multiple=True,
        metavar="[RUN=]FILE",
        help="The true global mean, for land-only or regional data. Repeat it for each run.",
    ),
    overriding_options(
        temperature="The source of the global mean.",
        drop_incomplete="Leave out cells that are missing at times.",
    ),
)


def gather_sources(options: dict[str, Any]) -> Any:
    """Take FILES and --run out of `options` and return them as sources; resolve --global-mean."""
    files = _with_choices(options.pop("files"), options)
    runs = options.pop("run")
    if bool(files) == bool(runs):
        raise click.UsageError("Give either FILES or --run NAME=FILES.")
    options["global_mean"] = _gather_global_means(options["global_mean"])
    grouped: dict[str, list[Pattern]] = {}
    for name, pattern in runs:
        grouped.setdefault(name, []).append(pattern)
    return list(files) or grouped


def _with_choices(files: Sequence[Pattern], options: dict[str, Any]) -> Sequence[object]:
    """Take the keywords of `emulator.cmip6` out of `options`, and give them to cmip6:NAME."""
    flags = {
        "experiments": options.pop("experiments"),
        "members": options.pop("archive_members", None),  # in validation, --members are our own
        "catalogue": options.pop("catalogue"),
    }
    choices = {name: value for name, value in flags.items() if value}
    if not choices:
        return files
    from emulator.io.catalogue import parse_cmip6

    models = [parse_cmip6(text, **choices) for text in files]
    if not any(models):
        raise click.UsageError(f"--{next(iter(choices))} is only for a source cmip6:NAME in FILES.")
    return [model or text for model, text in zip(models, files, strict=True)]


def _gather_global_means(means: Sequence[tuple[str | None, Pattern]]) -> Any:
    """Turn the repeats of --global-mean into what the keyword `global_mean` takes."""
    by_run = {run: file for run, file in means if run is not None}
    if by_run and len(by_run) < len(means):
        raise click.UsageError(
            "Give --global-mean as RUN=FILE once for each run, or as FILE alone."
        )
    files = [file for _, file in means]
    return by_run or (files[0] if len(files) == 1 else files) or None


def _number_or_file(text: str) -> float | str:
    try:
        return text if Path(text).exists() else float(text)
    except ValueError:
        return text


def _as_predictors(
    _: click.Context, __: click.Parameter, pairs: Sequence[tuple[str, str]]
) -> dict[str, Any] | None:
    by_name: dict[str, dict[str, Any]] = {}
    for key, text in pairs:
        name, _colon, run = key.partition(":")
        by_run = by_name.setdefault(name, {})
        if run in by_run or (by_run and "" in (run, *by_run)):
            raise click.BadParameter(f"give {name} once for all runs, or once for each.")
        by_run[run] = _number_or_file(text)
    return {name: by_run.get("", by_run) for name, by_run in by_name.items()} or None


predictors_option = click.option(
    "--predictors",
    type=base.NAMED_FILES,
    multiple=True,
    callback=_as_predictors,
    metavar="NAME[:RUN]=FILE",
    help="A further term of the response, such as aerosol forcing. Repeat it for more.",
)
