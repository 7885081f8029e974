"""The size of a weather, the memory to learn and use it, and the speed of making and writing days.

    python benchmarks/days.py FOLDER [PART ...]

The record has 30 years of tas, tasmin, tasmax and pr on 67,420 cells, and takes 12 GB in FOLDER.
Learning needs as much again of scratch space. The values are made up: use them for nothing else.

The parts `grid`, `site` and `lazy` need neither. They run on one thread, and their yardstick D is
the time that NumPy takes to draw one normal number.
"""

import shutil
from contextlib import ExitStack
from functools import cache, partial

import make_workload
import measure
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from measure import GB, report, report_ratio

import emulator
from emulator.cli.synthetic import daily_record

UNITS = {"tas": "K", "tasmin": "K", "tasmax": "K", "pr": "kg m-2 s-1"}
FIRST_YEAR = 1981
MONTHLY_YEARS = 60  # that the emulator is trained on
BLOCK = 73  # days that are made at a time: a fifth of a year
MAPS = 400  # of noise, from which the days are put together
# The days in a chunk, and the cells along its side. None is all.
LAYOUTS = {"day": (1, None), "cell": (None, 1), "tile": (None, 10)}
LAYOUTS |= {"decade and tile": (3650, 16), "year and cell": (365, 1)}


def world_of(bench):
    return make_workload.World(make_workload.SHAPES["tiny" if bench.tiny else "isimip"], member=1)


def record_years(bench):
    return 10 if bench.tiny else 30


def create_record(path, name, world, days):
    """Return an open file for a list of the land's cells, which is a quarter of the grid."""
    rows, columns = world.land.nonzero()
    file = netCDF4.Dataset(path, "w")
    file.createDimension("time", days)
    file.createDimension("cell", len(rows))
    axes = {
        "time": ("time", np.arange(days) + 0.5, f"days since {FIRST_YEAR}-01-01"),
        "lat": ("cell", world.lat[rows], "degrees_north"),
        "lon": ("cell", world.lon[columns], "degrees_east"),
    }
    for axis, (dimension, values, units) in axes.items():
        file.createVariable(axis, "f8", (dimension,))[:] = values
        file[axis].units = units
    file["time"].calendar = "365_day"
    field = file.createVariable(name, "f4", ("time", "cell"), fill_value=False)
    field.setncatts({"units": UNITS[name], "coordinates": "lat lon"})
    return file


def red_noise(maps, memory, random):
    """Yield the next BLOCK days (days, cells) of noise with this correlation from day to day."""
    state = maps[0]
    while True:
        block = maps[random.integers(MAPS, size=BLOCK)] * np.float32((1 - memory**2) ** 0.5)
        for day in block:
            day += memory * state
            state = day
        yield block


def write_record(world, years, folder):
    folder.mkdir(parents=True, exist_ok=True)
    maps = np.array([world.rain_noise()[world.land] for _ in range(MAPS)])
    heats, storms, ranges = (red_noise(maps, memory, world.random) for memory in (0.8, 0.5, 0.3))
    tas_mean = world.tas_mean.astype("f4")
    north = (world.lat[world.land.nonzero()[0]] / 90).astype("f4")
    rain_scale = 3 * np.exp(world.log_pr_mean).astype("f4")
    days = 365 * years
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(create_record(folder / f"{name}.nc", name, world, days))
            for name in UNITS
        }
        for first in range(0, days, BLOCK):
            winter = np.cos(2 * np.pi * np.arange(first, first + BLOCK, dtype="f4") / 365)
            storm = next(storms)
            tas = tas_mean - 15 * winter[:, None] * north + 3 * next(heats)
            half_range = np.maximum(5 - storm + next(ranges), 0.5)
            values = {
                "tas": tas,
                "tasmin": tas - 0.9 * half_range,
                "tasmax": tas + 1.1 * half_range,
                "pr": rain_scale * np.maximum(storm, 0) ** 2,
            }
            for name, file in files.items():
                file[name][first : first + BLOCK] = values[name]


def write_months(world, years, folder):
    """Write one run of monthly tas and pr on the whole grid."""
    folder.mkdir(parents=True, exist_ok=True)
    axes = world.lat, world.lon, years, make_workload.MID_MONTHS
    north = world.lat[:, None] / 90
    with ExitStack() as stack:
        files = {}
        for name in make_workload.UNITS:
            path = folder / f"{name}_monthly_synthetic_{measure.RUN}.nc"
            files[name] = stack.enter_context(make_workload.create_file(path, name, *axes))
        state = world.start()
        for step, warming in enumerate(np.linspace(2, 4.8, 12 * len(years))):
            state = world.advance(state)
            maps = world.maps(state, warming)
            files["tas"]["tas"][step] = maps["tas"] - 15 * np.cos(np.pi * step / 6) * north
            files["pr"]["pr"][step] = maps["pr"]


def monthly_model(bench):
    years = make_workload.YEARS[-(12 if bench.tiny else MONTHLY_YEARS) :]
    name = "tiny-months" if bench.tiny else "isimip-months"
    return measure.model_of(bench.made(name, lambda to: write_months(world_of(bench), years, to)))


def weather_file(bench):
    return bench.folder / ("tiny-weather.h5" if bench.tiny else "isimip-weather.h5")


def run_learning(bench):
    name = "tiny-days" if bench.tiny else "isimip-days"
    record = bench.made(name, lambda to: write_record(world_of(bench), record_years(bench), to))
    return measure.command("weather", record, "-o", weather_file(bench))


def learn(bench):
    cost = run_learning(bench)
    path = weather_file(bench)
    facts = emulator.load_weather(path).facts()
    values = facts["days"] * facts["grid"]["cells"] * len(facts["variables"])
    size = path.stat().st_size
    report(
        "A weather's file, for each value",
        size / values,
        "B",
        most=1.3,
        detail=f"{size / GB:.3g} GB",
    )
    report("emulator weather", cost.peak / GB, "GB", most=2, detail=f"{cost.seconds:.0f} s")


def write_chunked(bench, folder):
    """Write one record of tas and pr on a grid in each layout, and a run to adjust to it."""
    side, years = (4, 10) if bench.tiny else (40, 30)
    time = xr.date_range(
        f"{FIRST_YEAR}-01-01", periods=365 * years, calendar="noleap", use_cftime=True
    )
    noise = np.random.default_rng(0).standard_normal((2, len(time), side, side), "f4")
    winter = np.cos(2 * np.pi * np.arange(len(time), dtype="f4") / 365)[:, None, None]
    values = {"tas": 283 - 9 * winter + 3 * noise[0], "pr": 5e-5 * noise[1].clip(0) ** 2}
    dims = ("time", "lat", "lon")
    record = xr.Dataset(
        {name: (dims, one, {"units": UNITS[name]}) for name, one in values.items()},
        {"time": time, "lat": 40 + np.arange(side) / 4, "lon": np.arange(side) / 4},
    )
    folder.mkdir(parents=True, exist_ok=True)
    for layout, (days, cells) in LAYOUTS.items():
        chunks = (days or len(time), *[min(cells or side, side)] * 2)
        storage = {"zlib": True, "complevel": 1, "chunksizes": chunks}
        record.to_netcdf(folder / f"{layout}.nc", encoding=dict.fromkeys(values, storage))
    coarse = record.isel(lat=[0, -1], lon=[0, -1])
    warming = dict(enumerate(np.linspace(287, 288, years), FIRST_YEAR))
    emulator.train(coarse, global_mean=warming).save(folder / "model.h5")


def chunks(bench):
    """Time reading a record that is chunked by place, against one that is chunked by time."""
    name = "tiny-layouts" if bench.tiny else "layouts"
    folder = bench.made(name, lambda to: write_chunked(bench, to))
    tasks = {
        "Learning a weather": emulator.train_weather,
        "Adjusting": emulator.load(folder / "model.h5").adjust,
    }
    for what, task in tasks.items():
        calls = [partial(task, folder / f"{layout}.nc", threads=1) for layout in LAYOUTS]
        by_time, *others = bench.best(*calls, repeats=3)
        for layout, seconds in zip(list(LAYOUTS)[1:], others, strict=True):
            report_ratio(f"{what}, chunked by {layout}, against by day", seconds, by_time, most=1.3)


def inputs(bench):
    if not weather_file(bench).exists():
        run_learning(bench)
    return monthly_model(bench), weather_file(bench)


def generate(bench, members, years):
    """Run `emulator generate` for the last years of the model's run, and return its cost."""
    model, weather = inputs(bench)
    last = make_workload.YEARS[-1]
    flags = ["--weather", weather, "--years", f"{last - years + 1}-{last}"]
    return measure.generate(model, members, *flags)[0]


def memory(bench):
    for members, years in [(2, 1)] if bench.tiny else [(1, 1), (4, 1), (2, 10)]:
        cost = generate(bench, members, years)
        what = f"emulator generate --weather, {members} x {years} years"
        report(what, cost.peak / GB, "GB", most=2, detail=f"{cost.seconds:.0f} s")


def write(bench):
    """Time one member of two years, against xarray writing the same days with the same zlib."""
    model, weather = inputs(bench)
    last = int(make_workload.YEARS[-1])
    request = {"run": measure.RUN, "seed": 1, "years": (last - 1, last), "weather": weather}
    out = bench.folder / "days"
    emu = emulator.load(model)
    member = emu.generate(**request).isel(member=0)
    encoding = {name: {"zlib": True, "complevel": 1} for name in member.data_vars}
    out.mkdir(exist_ok=True)
    ours, theirs = bench.best(
        lambda: emu.write(out / "ours", overwrite=True, **request),
        lambda: member.to_netcdf(out / "xarray.nc", encoding=encoding),
        repeats=1,
    )
    with xr.open_dataset(out / "ours/member_0000.nc") as written:
        np.testing.assert_array_equal(written.pr[-1], member.pr[-1])
    shutil.rmtree(out)
    report_ratio("Making and writing days, against xarray's writing", ours, theirs, most=0.8)


@cache
def study(side, variables):
    """Return an emulator of tas and pr on side x side cells, and a weather of these variables."""
    lat = np.linspace(40, 50, side)
    lon = np.linspace(0, 10, side)
    years = range(2015, 2051)
    warming = np.linspace(1, 3, len(years))
    run = daily_record(lat, lon, years, warming=warming, seed=1)[["tas", "pr"]]
    emu = emulator.train({"run": run}, global_mean=pd.Series(287 + warming, years))
    record = daily_record(lat, lon, range(1985, 2015))
    return emu, emulator.train_weather(record, variables)


def time_for_each_value(bench, what, side, variables, most, **request):
    emu, weather = study(side, variables)

    def days():
        return emu.generate(run="run", seed=1, weather=weather, threads=1, **request)

    values = sum(field.size for field in days().data_vars.values())
    random = np.random.default_rng(0)
    normals = np.empty(10**6)
    ours, theirs = bench.best(days, lambda: random.standard_normal(out=normals))
    report_ratio(what, ours / values, theirs / len(normals), "D", most=most)


def grid(bench):
    side = 2 if bench.tiny else 30
    what = f"Days in memory, {side * side} cells, for each value"
    time_for_each_value(bench, what, side, tuple(UNITS), 1.2, members=2, years=(2021, 2050))


def site(bench):
    long, short = (2, 10) if bench.tiny else (200, 1000)
    what = f"One site, seven variables, {long} members of 36 years"
    time_for_each_value(bench, what, 1, None, 2.5, members=long)
    what = f"The same, {short:,} members of one year"
    time_for_each_value(bench, what, 1, None, 30, members=short, years=(2050, 2050))


def one_lazy_year(bench, what, side, variables, members, years):
    """The lazy Dataset is made anew each time, and that counts."""
    emu, weather = study(side, variables)
    pathway = pd.Series(np.interp(years, [2015, 2050], [288, 290]), years)
    days = partial(emu.generate, pathway, members, seed=1, weather=weather, threads=1)
    ours, theirs = bench.best(
        lambda: days(lazy=True).sel(time="2040").compute(scheduler="synchronous"),
        lambda: days(years=(2040, 2040)),
    )
    what = f"One year of {years[0]}-{years[-1]} in lazy days, against years=, {what}"
    report_ratio(what, ours, theirs, most=3)


def lazy(bench):
    side, many = (2, 10) if bench.tiny else (30, 1000)
    runs = [range(2015, 2051), range(1851, 2101), range(2015, 2265), range(2015, 3015)]
    for years in runs:  # Those past 2262 have cftime's dates.
        one_lazy_year(bench, "4 members on a grid", side, tuple(UNITS), 4, years)
        one_lazy_year(bench, "1 member at a site", 1, None, 1, years)
        one_lazy_year(bench, f"{many:,} members at a site", 1, None, many, years)


PARTS = {
    "learn": learn,
    "chunks": chunks,
    "memory": memory,
    "write": write,
    "grid": grid,
    "site": site,
    "lazy": lazy,
}

if __name__ == "__main__":
    measure.run_parts(PARTS, __doc__)
