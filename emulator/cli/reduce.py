"""The command that makes a model or a weather smaller."""

from pathlib import Path
from typing import Any

import click

import emulator
from emulator.cli import base
from emulator.core.messages import byte_size
from emulator.io.files import check_target


class _InPlace(base.Command):
    """A model may be reduced in place: it is read whole before the new one takes its name."""

    def check_files(self, arguments: dict[str, Any]) -> None:
        super().check_files(arguments | {"model": None})


@click.command(cls=_InPlace)
@click.argument("model", type=base.PATH)
@click.option("-o", "--output", type=base.PATH, help="The model file to write; it may be MODEL.")
@click.option("--knots", type=int, help="Thin the quantile tables to this length.")
@click.option("--tolerance", type=float, help="Coarsen the packing to this error, in sd.")
@base.variables_option
@base.region_option
@click.option("--dry-run", is_flag=True, help="Only print the sizes and the error.")
@base.overwrite_option
def reduce(
    model: Path,
    output: Path | None,
    knots: int | None,
    tolerance: float | None,
    dry_run: bool,
    overwrite: bool,
    **part: Any,
) -> None:
    """Make MODEL smaller: drop the training data, and thin or crop the rest.

    MODEL may also be a weather, which --variables and --region crop.

    \b
    Example:
      emulator-reduce full.h5 -o small.h5 --knots 32 --tolerance 0.05
    """
    from emulator.days.file import is_weather_file

    if dry_run:
        output = None
    elif output is None:
        raise click.UsageError("Name the new model file with -o, or ask for --dry-run.")
    else:
        check_target(output, overwrite)
    small: emulator.Emulator | emulator.Weather
    if not is_weather_file(model):
        small, sizes, errors = _reduce_model(model, part, knots, tolerance)
    elif knots is None and tolerance is None:
        full = emulator.load_weather(model)
        small = full.reduce(**part)
        sizes = {"days": (full.facts()["size"], small.facts()["size"])}
        errors = "Error introduced: none. Every day keeps its bits."
    else:
        raise click.UsageError(
            f"{model} is a weather, which has no --knots or --tolerance. Crop it with --variables "
            "or --region."
        )

    if output:
        before = model.stat().st_size  # which saving in place would change
        small.save(output, overwrite=overwrite)
        sizes["file"] = (before, output.stat().st_size)
    click.echo(f"{'':<15}{'before':>12}{'after':>12}")
    for name, (old, new) in sizes.items():
        click.echo(f"{name:<15}{byte_size(old):>12}{byte_size(new):>12}")
    click.echo(errors)
    click.echo(f"Wrote {output}." if output else "Wrote nothing.")


def _reduce_model(
    path: Path, part: dict[str, Any], knots: int | None, tolerance: float | None
) -> tuple["emulator.Emulator", dict[str, tuple[int, int]], str]:
    """Return the smaller model, each component's bytes before and after, and how values moved."""
    from emulator.generate.residuals import introduced_error

    with emulator.open(path) as full:
        before = full.sizes()
        cropped = full.reduce(**part)
    small = cropped.reduce(knots, tolerance)
    after = small.sizes()
    sizes = {name: (size, after.get(name, 0)) for name, size in before.items()}
    sizes["in memory"] = (sum(before.values()), sum(after.values()))
    moved = {} if small.hash == cropped.hash else introduced_error(cropped._store, small._store)
    errors = "\n".join(
        f"Error introduced in {name}: {rms:.3f} sd rms, {worst:.3f} in the worst cell."
        for name, (rms, worst) in moved.items()
    )
    return small, sizes, errors or "Error introduced: none. Every member keeps its bits."
