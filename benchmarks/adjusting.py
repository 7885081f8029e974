"""The time and memory that it takes to adjust a monthly model to 30 years of observations.

    python benchmarks/adjusting.py FOLDER [fine] [memory]

The model has 250 years of tas and pr on 2° cells. The values are made up.
"""

import time
from typing import NamedTuple

import measure
import numpy as np
import xarray as xr
from measure import GB, report, run_parts
from scipy.ndimage import gaussian_filter

import emulator

TRAINED = range(1850, 2100)
OBSERVED = range(1981, 2011)
MODEL_STEP = 2.0  # degrees


class Case(NamedTuple):
    """A box of observed cells, which starts at the equator and the prime meridian."""

    name: str
    rows: int
    columns: int
    step: float  # degrees


FINE = Case("fine", 100, 200, 0.2)
HALF_DEGREE = Case("half-degree", 130, 520, 0.5)  # as many cells as the world's land has
TINY = Case("few", 4, 5, 0.5)


def fields(years, lat, lon):
    """Return monthly tas and pr, with swings of some degrees across and a little that is finer."""
    random = np.random.default_rng(0)
    width = 3 / (lat[1] - lat[0])

    def scores():
        white = random.standard_normal((12 * len(years), len(lat), len(lon)), "f4")
        wide, narrow = (gaussian_filter(white, (0, cells, cells)) for cells in (width, width / 6))
        return 0.95 * wide / wide.std() + 0.3 * narrow / narrow.std()

    months = xr.date_range(f"{years.start}", periods=12 * len(years), freq="MS", calendar="noleap")
    dims = ("time", "lat", "lon")
    values = {
        "tas": (dims, 285 + scores(), {"units": "K"}),
        "pr": (dims, 2 * np.exp(0.5 * scores()), {"units": "mm/day"}),
    }
    return xr.Dataset(values, {"time": months, "lat": lat, "lon": lon})


def observations(bench, case):
    case = TINY if bench.tiny else case

    def make(folder):
        folder.mkdir(parents=True)
        lat, lon = (np.arange(count) * case.step for count in (case.rows, case.columns))
        fields(OBSERVED, lat, lon).to_netcdf(folder / "observed.nc")

    return bench.made(f"observed-{case.name}", make) / "observed.nc"


def esm_runs(bench, case):
    """Return the folder of a run that covers the case, `esm.nc`, and its `global_mean.csv`."""
    case = TINY if bench.tiny else case

    def make(folder):
        folder.mkdir(parents=True)
        ends = (count * case.step + MODEL_STEP for count in (case.rows, case.columns))
        fields(TRAINED, *(np.arange(-1, end, MODEL_STEP) for end in ends)).to_netcdf(
            folder / "esm.nc"
        )
        rows = (f"{year},{287 + 0.012 * (year - TRAINED.start):.3f}\n" for year in TRAINED)
        (folder / "global_mean.csv").write_text("year,tas\n" + "".join(rows))

    return bench.made(f"esm-{case.name}", make)


def training_arguments(bench, case):
    """Return the arguments of `emulator train`. The last is the model's file."""
    folder = esm_runs(bench, case)
    inputs = [folder / "esm.nc", "--global-mean", folder / "global_mean.csv"]
    return ["train", *inputs, "-o", folder.with_suffix(".h5")]


def model(bench, case):
    arguments = training_arguments(bench, case)
    measure.command(*arguments)
    return arguments[-1]


def fine(bench):
    emu = emulator.load(model(bench, FINE))
    observed = xr.load_dataset(observations(bench, FINE))

    def processor_seconds():
        start = time.process_time()
        emu.adjust(observed, threads=1)
        return time.process_time() - start

    cells = observed.tas[0].size
    best = min(processor_seconds() for _ in range(bench.repeats))
    report(f"Adjusting to {cells:,} fine cells, on one thread", 1000 * best / cells, "ms/cell")


def memory(bench):
    """The second model is the result of the first, and so has the observations' own cells."""
    observed = observations(bench, HALF_DEGREE)
    source = model(bench, HALF_DEGREE)
    for label, name in (("a 2° model", "adjusted.h5"), ("a half-degree model", "again.h5")):
        cost = measure.command("adjust", source, observed, "-o", bench.folder / name)
        source = bench.folder / name
        what = f"Adjusting {label} at half a degree, peak memory"
        report(what, cost.peak / GB, "GB", most=1.5, detail=f"{cost.seconds:.0f} s")


PARTS = {"fine": fine, "memory": memory}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
