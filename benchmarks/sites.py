"""The speed of days in the shape that most users have: one site, and many members.

    python benchmarks/sites.py FOLDER [PART ...]

The site has seven made-up variables. Each figure is a ratio in one run, on one thread.
"""

import shutil
from functools import partial

import measure
import numpy as np
import pandas as pd
import xarray as xr
from measure import report_ratio

import emulator

RUN = "warming"
YEARS = (2065, 2100)
UNITS = {"tas": "K", "tasmin": "K", "tasmax": "K", "pr": "kg m-2 s-1"}
UNITS |= {"hurs": "%", "rsds": "W m-2", "sfcWind": "m s-1"}
DAYS = len(pd.date_range(f"{YEARS[0]}-01-01", f"{YEARS[1]}-12-31"))
CROP_FORMATS = {  # each one's suffix, and how pandas reads it
    "aquacrop": (".txt", {"sep": " "}),
    "pcse": (".csv", {"skiprows": 8}),
    "dssat": (".WTH", {"sep": r"\s+", "skiprows": 5, "header": None}),
    "apsim": (".met", {"sep": " ", "skiprows": 7, "header": None}),
}


def made_up_days(first, last, warming):
    """Return a site's days, and the global mean, which rises by `warming` K."""
    random = np.random.default_rng(0)
    time = pd.date_range(f"{first}-01-01", f"{last}-12-31")
    season = -np.cos(2 * np.pi * time.day_of_year.values / 365.25)
    heat, storm, other = (
        np.convolve(random.standard_normal(len(time)), [0.8, 0.5, 0.33], "same") for _ in range(3)
    )
    tas = 283 + 10 * season + 3 * heat + np.linspace(0, warming, len(time))
    half_range = np.maximum(5 - storm + other, 0.5)
    values = {
        "tas": tas,
        "tasmin": tas - 0.9 * half_range,
        "tasmax": tas + 1.1 * half_range,
        "pr": 6e-5 * np.maximum(storm, 0) ** 2,
        "hurs": 100 / (1 + np.exp(-1 - 0.6 * storm - 0.3 * other)),
        "rsds": (230 + 130 * season) / (1 + np.exp(storm - 0.7)),
        "sfcWind": 3 * np.exp(0.4 * other),
    }
    fields = {
        name: (("time", "site"), days[:, None].astype("f4"), {"units": UNITS[name]})
        for name, days in values.items()
    }
    coords = {"time": time, "lat": ("site", [43.0]), "lon": ("site", [-89.0])}
    years = np.arange(first, last + 1)
    global_mean = pd.Series(288 + np.linspace(0, warming, len(years)), years)
    return xr.Dataset(fields, coords), global_mean


def site(bench):
    """Return an emulator of the site, and the keywords that ask for its members' days."""

    def make(folder):
        run, global_mean = made_up_days(2015, 2100, warming=3)
        emulator.train({RUN: run}, global_mean=global_mean).save(folder / "model.h5")
        emulator.train_weather(made_up_days(1979, 2014, 0.5)[0]).save(folder / "weather.h5")

    folder = bench.made("site", make)
    request = {"run": RUN, "seed": 1, "members": 2 if bench.tiny else 200, "years": YEARS}
    request |= {"weather": emulator.load_weather(folder / "weather.h5"), "threads": 1}
    return emulator.load(folder / "model.h5"), request


def csv(bench):
    emu, request = site(bench)
    days = emu.generate(layout="mean", **request)
    table = days.to_dataframe().reset_index()
    dates = {part: getattr(table["time"].dt, part) for part in ("year", "month", "day")}
    table = table.assign(**dates)[["member", *dates, *days.data_vars]]
    files = [bench.folder / name for name in ("site.csv", "pandas.csv")]
    ours, theirs = bench.best(
        lambda: emu.write(files[0], layout="mean", overwrite=True, **request),
        lambda: table.to_csv(files[1], index=False),
        repeats=1,
    )
    np.testing.assert_array_equal(*(pd.read_csv(file, nrows=10_000) for file in files))
    for file in files:
        file.unlink()
    report_ratio("A site's days to CSV, against pandas only writing them", ours, theirs, most=0.25)


def netcdf(bench):
    emu, request = site(bench)
    ours, in_memory = bench.best(
        lambda: emu.write(bench.folder / "site.nc", layout="mean", overwrite=True, **request),
        lambda: emu.generate(**request),
        repeats=3,
    )
    (bench.folder / "site.nc").unlink()
    report_ratio("A site's days to one netCDF file, against in memory", ours, in_memory, most=2)


def crop_files(bench):
    """Pandas gets the same rounded numbers, which it writes faster than any others."""
    emu, request = site(bench)
    out = bench.folder / "crops"
    for format, (suffix, reading) in CROP_FORMATS.items():
        shutil.rmtree(out, ignore_errors=True)
        emu.write(out, format=format, **request)
        write = partial(emu.write, out / "again", format=format, **request)
        tables = [pd.read_csv(file, **reading) for file in out.glob(f"*{suffix}")]
        assert [len(table) for table in tables] == [DAYS] * request["members"]

        def write_by_pandas(tables=tables):
            for number, table in enumerate(tables):
                table.to_csv(out / f"{number}.csv", index=False)

        ours, theirs = bench.best(write, write_by_pandas, repeats=1)
        report_ratio(
            f"To {format} files, against pandas only writing them", ours, theirs, most=0.25
        )
    shutil.rmtree(out)


def demand(bench):
    emu, request = site(bench)
    inputs = ["tasmin", "tasmax", "rsds", "hurs", "sfcWind"]
    derived, plain = bench.best(
        lambda: emu.generate(variables="evspsblpot", **request),
        lambda: emu.generate(variables=inputs, **request),
        repeats=3,
    )
    report_ratio("Penman-Monteith, against the five variables that it needs", derived, plain)


PARTS = {"csv": csv, "netcdf": netcdf, "crops": crop_files, "demand": demand}

if __name__ == "__main__":
    measure.run_parts(PARTS, __doc__)
