"""The whole workflow on made-up data."""

from contextlib import chdir
from pathlib import Path

import click

import emulator
from emulator.cli import base
from emulator.core.messages import EmulatorError, byte_size
from emulator.io.files import replacing

STEPS = [
    "train data/training -o full.h5 --keep-training-data",
    "reduce full.h5 -o model.h5",
    "generate model.h5 --driver data/pathway.csv --baseline 1850-1900"
    " --members 10 --seed 1 -o members",
    "validate model.h5 data/held_out -o report.html",
    "train data/daily/esm.nc --global-mean data/daily/global_mean.csv -o monthly.h5",
    "adjust monthly.h5 data/daily/observed.nc -o adjusted.h5",
    "weather data/daily/observed.nc -o weather.h5",
    "validate adjusted.h5 data/daily/observed.nc --weather weather.h5 --variables pr,tasmax"
    " -o days.html",
    "generate adjusted.h5 --warming 1,2,3 --baseline 1951-1980 --weather weather.h5"
    " --members 3 --seed 1 --format aquacrop -o crops",
]
RESULTS = {
    "full.h5": "the emulator with its training data",
    "model.h5": "the reduced emulator, which makes the same members",
    "members": "10 generated members",
    "report.html": "the validation: open it in a browser",
    "figure.png": "the emulator at a glance",
    "adjusted.h5": "a monthly emulator of four cells, adjusted to observations",
    "weather.h5": "the observed days, from which its months are filled in",
    "days.html": "its rarest generated days, beside the observed ones",
    "crops": "AquaCrop's weather files: 3 members of 30 years, at 1, 2 and 3 K of warming",
}


@click.command(cls=base.Command)
@click.option("-o", "--output", type=base.PATH, default="demo", show_default=True, help="A folder.")
@base.overwrite_option
def demo(output: Path, overwrite: bool) -> None:
    """Work through a small synthetic climate, from training to a crop model's files.

    \b
    Example:
      emulator demo -o demo
    """
    from emulator.cli.synthetic import write_daily_sample, write_sample
    from emulator.validation.page import can_draw

    is_usable_folder = output.is_dir() and (overwrite or not any(output.iterdir()))
    if output.exists() and not is_usable_folder:
        raise EmulatorError(f"{output} exists. Choose another with -o, or add --overwrite.")
    write_sample(output / "data")
    write_daily_sample(output / "data" / "daily")
    click.echo(f"Wrote a synthetic climate to {output / 'data'}. Working in {output}.")
    with chdir(output):
        for step in STEPS:
            click.secho(f"\n$ emulator {step}", bold=True)
            name, *arguments = [*step.split(), "--overwrite"]
            command = base.program().commands[name]
            with command.make_context(name, arguments) as context:
                click.Command.invoke(command, context)  # this command already does the reporting
        if can_draw():
            click.secho("\nDrawing figure.png, from the training runs and the pathway", bold=True)
            _draw(Path("figure.png"))
    click.secho("\nResults", bold=True)
    for name, meaning in RESULTS.items():
        path = output / name
        if path.exists():
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
            click.echo(f"{byte_size(size):>10}  {path}: {meaning}")


def _draw(path: Path) -> None:
    import xarray as xr
    from matplotlib import pyplot

    esm = xr.load_dataset(next(Path("data/held_out").glob("tas_*.nc")))
    figure = emulator.plot.overview(
        emulator.load("model.h5"),
        "data/pathway.csv",
        esm,
        baseline=(1850, 1900),
        years=(1980, 2100),
        place=(50, 15),
        units={"tas": "degC"},
    )
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
    pyplot.close(figure)
