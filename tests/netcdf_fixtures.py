"""Small synthetic runs, as undecoded Datasets that tests change and then write."""

import zlib

import cftime
import numpy as np
import xarray as xr

LAT, LON = np.array([-67.5, -22.5, 22.5, 67.5]), np.arange(6) * 60.0
CALENDARS = ("standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day")


def time_axis(years, step="year", calendar="noleap", bounds=False):
    """Mid-step stamps for whole years of annual, monthly or daily steps."""
    units = f"days since {years[0]:04d}-01-01"
    months = range(1, 2 if step == "year" else 13)
    starts = [*((year, month) for year in years for month in months), (years[-1] + 1, 1)]
    dates = [cftime.datetime(*start, 1, calendar=calendar) for start in starts]
    edges = cftime.date2num(dates, units, calendar).astype("f8")
    edges = np.arange(edges[-1] + 1) if step == "day" else edges
    attrs = {"units": units, "calendar": calendar} | ({"bounds": "time_bnds"} if bounds else {})
    axis = xr.Dataset(coords={"time": ("time", (edges[1:] + edges[:-1]) / 2, attrs)})
    if bounds:
        axis["time_bnds"] = ("time", "bnds"), np.column_stack([edges[:-1], edges[1:]])
    return axis


def month_days(years, calendar):
    """The length of each month, as (years, 12)."""
    return np.diff(time_axis(years, "month", calendar, bounds=True).time_bnds).reshape(-1, 12)


def make_run(
    experiment="ssp585", member="r1i1p1f1", years=range(2015, 2027), *, lat=LAT, lon=LON, **time
):
    """Global tas and pr. Every experiment and member has values of its own."""
    run = time_axis(years, **time).assign_coords(
        lat=("lat", lat, {"units": "degrees_north"}), lon=("lon", lon, {"units": "degrees_east"})
    )
    rng = np.random.default_rng(zlib.crc32(f"{experiment}{member}".encode()))
    dims, shape = ("time", "lat", "lon"), (run.time.size, len(lat), len(lon))
    tas = 265 + 30 * np.cos(np.radians(lat))[:, None] + rng.normal(size=shape)
    pr = np.maximum(rng.normal(3e-5, 2e-5, shape), 0)
    run["tas"] = dims, tas.astype("f4"), {"units": "K"}
    run["pr"] = dims, pr.astype("f4"), {"units": "kg m-2 s-1"}
    return run.assign_attrs(source_id="Toy-ESM", experiment_id=experiment, variant_label=member)


def anonymous(run):
    """The same run without the attributes that name it."""
    return run.drop_attrs(deep=False)


def restamped(run, values, **attrs):
    """The same run on another time axis."""
    return run.assign_coords(time=("time", values, attrs))


def changed(run, name, values, **attrs):
    """The same run with other values or attributes for one variable."""
    return run.assign({name: (run[name].dims, np.asarray(values), run[name].attrs | attrs)})


def write(run, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    run.to_netcdf(path, **options)
    return path


def matrix(run, months=1, names=("tas", "pr")):
    """What reading a run must give: (years, variables, months, cells)."""
    years = run.time.size // months
    return np.stack([run[name].values.reshape(years, months, -1) for name in names], 1)


def area_mean(run):
    """The cos(latitude)-weighted mean of tas at each step."""
    return run.tas.astype("f8").weighted(np.cos(np.radians(run.lat))).mean(["lat", "lon"]).values
