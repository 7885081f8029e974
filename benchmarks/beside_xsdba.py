"""Days beside xsdba's quantile delta mapping, for tas and pr on 100 cells and 36 years.

The two do other work. xsdba adjusts the days that an ESM has made, and so gives one member for each
of its runs. We make any number of members, from an adjusted emulator and the observed days.

xsdba is no dependency. Install `xsdba` 0.8 and `netCDF4` into an environment of their own, and name
that environment's interpreter in XSDBA_PYTHON. Times are the processor's, on one thread.
"""

import json
import os
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from measure import Bench, process, report

import emulator
from emulator.cli.synthetic import daily_record

PAST, FUTURE = range(1979, 2015), range(2065, 2101)
YEARS = range(PAST.start, FUTURE.stop)
WARMING = np.linspace(0, 4, len(YEARS))
MEMBERS = 10


def write_days(side, folder):
    """Write an ESM's run, its past and future alone, and a record that is 2 K cooler."""
    folder.mkdir(parents=True)
    places = np.linspace(40, 50, side), np.linspace(0, 10, side)
    run = daily_record(*places, YEARS, warming=WARMING, seed=1)[["tas", "pr"]]
    run.to_netcdf(folder / "run.nc")
    for name, years in {"past": PAST, "future": FUTURE}.items():
        run.sel(time=slice(str(years[0]), str(years[-1]))).to_netcdf(folder / f"{name}.nc")
    observed = daily_record(*places, PAST, warming=WARMING[: len(PAST)] - 2)
    observed[["tas", "pr"]].to_netcdf(folder / "observed.nc")


def best(function):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3))


def main(bench):
    if "XSDBA_PYTHON" not in os.environ:
        sys.exit(__doc__)
    side = 2 if bench.tiny else 10
    folder = bench.made(f"xsdba-{side}", lambda to: write_days(side, to))
    os.environ["NUMBA_NUM_THREADS"] = "1"
    process(os.environ["XSDBA_PYTHON"], Path(__file__).with_name("xsdba_side.py"), folder)
    theirs = json.loads((folder / "xsdba.json").read_text())

    run, observed = (xr.load_dataset(folder / f"{name}.nc") for name in ("run", "observed"))

    def learn():
        emu = emulator.train({"run": run}, global_mean=pd.Series(287 + WARMING, YEARS), threads=1)
        return emu.adjust(observed, threads=1), emulator.train_weather(observed, threads=1)

    emu, weather = learn()
    request = {"run": "run", "years": (FUTURE[0], FUTURE[-1]), "seed": 1, "threads": 1}

    def days():
        return emu.generate(members=MEMBERS, weather=weather, **request)

    values = sum(field.size for field in days().data_vars.values())
    detail = f"xsdba {theirs['training']:.2f} s"
    report("Training, adjusting and learning the weather", best(learn), "s", detail=detail)
    detail = f"xsdba {1e9 * theirs['days']:.0f} ns"
    report("Adjusted days, for each value", 1e9 * best(days) / values, "ns", detail=detail)


if __name__ == "__main__":
    main(Bench.from_command_line(__doc__))
