"""The commands that compare an emulator with runs that it has not seen, or with a record."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import emulator
from emulator.cli import base, flags
from emulator.cli.flags import gather_sources, predictors_option, runs_options
from emulator.cli.train import training_options
from emulator.core.messages import log
from emulator.io.files import check_target, replacing

if TYPE_CHECKING:
    import xarray as xr


# The flags that say what to compare, and where the report goes.
report_options = base.together(
    click.option(
        "-o", "--output", type=base.PATH, multiple=True, help="A .html or .json file, or both."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table."),
    click.option(
        "--members",
        default=40,
        show_default=True,
        help="For the curves and maps: 20 to 200. Verdicts always rest on 40.",
    ),
    click.option("--seed", default=0, show_default=True, help="Seed of the ensemble."),
    base.region_option,
)


@click.command(cls=base.Command)
@click.argument("model", type=base.PATH)
@click.option(
    "--weather", type=base.PATH, help="Score the days that this weather gives. FILES are a record."
)
@report_options
@base.variables_option
@runs_options
@flags.record_years_option
@flags.site_options
@flags.observed_driver_options
@predictors_option
@base.threads_option
@base.overwrite_option
def validate(
    model: Path, output: tuple[Path, ...], as_json: bool, overwrite: bool, **options: Any
) -> None:
    """Score MODEL against held-out runs in netCDF or Zarr FILES, folders or globs.

    With --weather, score its days against the daily record in FILES: return levels, spells and
    correlations. --years and --global-mean with its flags then work as in `emulator adjust`.

    \b
    Examples:
      emulator validate model.h5 held_out/*.nc -o report.html -o report.json
      emulator validate adjusted.h5 observed/ --weather weather.h5 -o days.html
    """
    sources = gather_sources(options)
    _check_outputs(output, overwrite)
    with emulator.open(model) as emu:
        result = emulator.validate(emu, sources, **options)
    _report(result, output, as_json, overwrite)


@click.command("cross-validate", cls=base.Command)
@click.option(
    "--leave-out",
    type=click.Choice(["scenario", "run", "years"]),
    default="scenario",
    show_default=True,
    help="What each fold leaves out of training.",
)
@report_options
@training_options
@base.threads_option
@base.overwrite_option
def cross_validate(
    output: tuple[Path, ...], as_json: bool, overwrite: bool, **options: Any
) -> None:
    """Validate with no runs to spare: train on FILES less one part, and score that part.

    \b
    Example:
      emulator cross-validate runs/*.nc -o report.html
    """
    sources = gather_sources(options)
    _check_outputs(output, overwrite)
    _report(emulator.cross_validate(sources, **options), output, as_json, overwrite)


def _check_outputs(paths: tuple[Path, ...], overwrite: bool) -> None:
    for path in paths:
        if path.suffix.lower() not in (".html", ".json"):
            raise click.UsageError(f"-o takes a name that ends in .html or .json, not {path}.")
        check_target(path, overwrite)


def _report(result: "xr.Dataset", paths: tuple[Path, ...], as_json: bool, overwrite: bool) -> None:
    from emulator.validation import page, report

    click.echo(report.as_json(result) if as_json else report.as_text(result))
    for path in dict.fromkeys(paths):
        is_page = path.suffix.lower() == ".html"
        text = page.as_html(result) if is_page else report.as_json(result)
        with replacing(path, overwrite) as partial:
            partial.write_text(text, "utf-8")
        base.report_file(path, err=as_json)
        if is_page and not page.can_draw():
            log.warning(page.NO_PICTURES)
