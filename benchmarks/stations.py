"""The cost of station tables: one station, and one long table of 100, each of 30 years.

    python benchmarks/stations.py FOLDER [PART ...]

A table's cost is what it adds to learning a weather from the same values in a netCDF file. The
yardstick is the time that pandas takes only to read it, with its dates.
"""

import measure
import numpy as np
import pandas as pd
from measure import GB, report, report_ratio

import emulator
from emulator.cli.synthetic import daily_record

HEADINGS = {"tasmin": "TMIN (C)", "tasmax": "TMAX (C)", "pr": "PRCP (mm)"}


def made_up_record(bench, side):
    """Return a folder with the days of side x side stations, as a table and as netCDF."""

    def make(folder):
        folder.mkdir(parents=True)
        degrees = 0.3 * np.arange(side)
        years = range(1991, 2001 if bench.tiny else 2021)
        days = daily_record(40 + degrees, 10 + degrees, years)[list(HEADINGS)]
        days = days.assign_coords(time=days.time.dt.strftime("%Y-%m-%d").values.astype("M8[s]"))
        for name, values in days.items():
            plain = 86_400 * values if name == "pr" else values - 273.15
            days[name] = plain.round(1).assign_attrs(units="mm/day" if name == "pr" else "degC")
        days.to_netcdf(folder / "record.nc")
        table = days.to_dataframe(["lat", "lon", "time"]).rename(columns=HEADINGS).reset_index()
        table.insert(0, "station", table.groupby(["lat", "lon"]).ngroup().map("S{:03d}".format))
        table.to_csv(folder / "record.csv", index=False)

    return bench.made(f"stations-{side}", make)


def learn(bench, side):
    folder = made_up_record(bench, min(side, 2) if bench.tiny else side)
    table, netcdf = folder / "record.csv", folder / "record.nc"
    frame = pd.read_csv(table, parse_dates=["time"])
    pandas, of_netcdf, of_table, of_frame = bench.best(
        lambda: pd.read_csv(table, parse_dates=["time"]),
        *(lambda given=given: emulator.train_weather(given) for given in (netcdf, table, frame)),
        repeats=3,
    )
    print(f"{len(frame):,} rows")
    report_ratio("  what a text table adds, against pandas.read_csv", of_table - of_netcdf, pandas)
    report_ratio("  train_weather of the table, against netCDF", of_table, of_netcdf)
    report_ratio("  train_weather of a DataFrame, against netCDF", of_frame, of_netcdf)
    ours, other = (measure.command("weather", f, "-o", folder / "w.h5") for f in (table, netcdf))
    report_ratio("  emulator weather, against netCDF", ours.seconds, other.seconds)
    report("  peak memory", ours.peak / GB, "GB", detail=f"{other.peak / GB:.2f} GB on netCDF")


PARTS = {"one": lambda bench: learn(bench, 1), "hundred": lambda bench: learn(bench, 10)}

if __name__ == "__main__":
    measure.run_parts(PARTS, __doc__)
