"""Are the rarest days right, today and in a warmer world?

    python benchmarks/skill_extremes.py DATA_FOLDER [PART ...]

A row in K is generated minus real. The others are generated over real, so 1 is perfect. `rms` is
over the cases, of the differences or of the ratios' logarithms. "Hottest" and "coldest" are the
year's extremes of tasmax, and "rare" is their mean in the most extreme fifth of the years.

steady      Learns a weather from half of a record, and fills in the other half's monthly means,
            both ways round: at single places and basins, and at 24 unrelated places at once.
warming     Trains on an ESM's early and late years, learns a weather from the early ones, and
            compares the change with the ESM's own. It trains on monthly means, and then on days.
companions  With an emulator of only tas and pr, do the other variables go with those two?
sites       Adjusts the sites' own mean to the sites. Do they differ from each other as they should?
tails       Adjusts a model to observations, and compares the driest fifth of each month's totals
            and the wettest month of the wettest tenth of the years.

DATA_FOLDER/daily holds the FILES below. Germany is the test data of ISIMIP3BASD (S. Lange), and
Mendota one cell of GFDL-ESM4 from ISIMIP3b (Lange and Büchner). Canada is CanESM2 and gridded
observations (CCCma and Natural Resources Canada, through Ouranos' xclim-testdata). California is
ten cells of Livneh's gridded observations, through N. Najibi's WGEN-v2.0.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr
from skill_days import by_cell, halves, spells
from skill_decades import quietly, series

import emulator

FILES = {
    "Germany": "obs-hist_coarse_1979-2014.nc",
    "its model": "sim-hist_coarse_1979-2014.nc",
    "its future": "sim-fut_coarse_2065-2100.nc",
    "Mendota": "mendota_GFDL-ESM4_ssp585_2015-2100.nc",
    "Canada": "canada_observed_1950-2013.nc",
    "CanESM2": "canada_CanESM2_rcp85_1950-2100.nc",
    "California": "california_observed_1949-2018.nc",
}
CANADA = ["Vancouver", "Kugluktuk", "Amos"]  # along `location`; CanESM2 has the first two
MEMBERS = 12
NAMES = ["tas", "pr", "tasmin", "tasmax", "rsds", "hurs"]
TARGETS = {  # {table: {statistic: (how it is summed up over the cases, the most that it may be)}}
    "steady": {
        "wettest day": ("rms", 0.03),
        "rare wettest day": ("rms", 0.07),
        "spread of hottest day": ("rms", 0.07),
        "rare hottest day, K": ("rms", 0.3),
        "rare coldest day, K": ("rms", 0.65),
    },
    "steady, far apart": {
        "rare hottest day, K": ("mean", 0.3),
        "rare coldest day, K": ("mean", 0.3),
    },
    "warming, from months": {
        "wettest day": ("mean", 0.05),
        "rare wettest day": ("mean", 0.1),
        "coldest day, K": ("mean", 1),
    },
    "warming, from days": {
        "spread within months": ("rms", 0.04),
        "hottest day, K": ("rms", 0.4),
        "coldest day, K": ("mean", 0.8),
    },
    "tails": {"driest months": ("worst", 0.15)},
}


def years(days, first, last):
    return days.sel(time=slice(str(first), str(last)))


def starts(labels):
    """Return where each stretch of equal labels begins."""
    return np.flatnonzero(np.diff(labels, prepend=-1))


def monthly(days):
    """Return monthly means. On a model's calendar, xarray's `resample` takes seconds."""
    firsts = starts(days.time.dt.month.values)
    lengths = xr.DataArray(np.diff(firsts, append=days.sizes["time"]), dims="time")
    means = days.isel(time=firsts)
    for name, field in days.items():
        totals = np.add.reduceat(field.values, firsts, field.get_axis_num("time"), dtype="f8")
        mean = means[name].copy(data=totals) / lengths
        means[name] = mean.astype("f4").assign_attrs(field.attrs)
    return means


def far_apart(record, copies=8):
    """Make places of unrelated weather, as on a global grid: the record, begun in other years."""
    record = record.convert_calendar("noleap")
    fields = {}
    for name, field in record.items():
        rolled = [np.roll(by_cell(field), 365 * 4 * copy, 0) for copy in range(copies)]
        fields[name] = ("time", "cell"), np.hstack(rolled).astype("f4"), field.attrs
    days = xr.Dataset(fields, {"time": record.time})
    lon = np.linspace(0, 360, days.sizes["cell"], endpoint=False)
    return days.assign_coords(
        lat=("cell", np.full_like(lon, float(record.lat.mean())), {"units": "degrees_north"}),
        lon=("cell", lon, {"units": "degrees_east"}),
    )


def statistics(days, new_years, new_months):
    """Return {name: value in each cell}."""
    rain = by_cell(days.pr) * (1 if days.pr.units == "mm/day" else 86_400)
    heat = by_cell(days.tasmax)
    lengths = np.diff(new_months, append=len(heat))
    within = heat - np.repeat(np.add.reduceat(heat, new_months) / lengths[:, None], lengths, 0)
    wettest, hottest, coldest, driest = (
        np.maximum.reduceat(values, new_years) for values in (rain, heat, -heat, spells(rain < 1))
    )
    time = np.linspace(-1, 1, len(hottest))

    def rare(peaks):
        return np.sort(peaks, 0)[-(len(peaks) // 5) :].mean(0)

    return {
        "wet days": (rain >= 1).mean(0),
        "wettest day": wettest.mean(0),
        "rare wettest day": rare(wettest),
        "longest dry spell": driest.mean(0),
        "spread within months": within.std(0),
        "spread of hottest day": (hottest - np.outer(time, time @ hottest) / (time @ time)).std(0),
        "hottest day, K": hottest.mean(0),
        "rare hottest day, K": rare(hottest),
        "coldest day, K": -coldest.mean(0),
        "rare coldest day, K": -rare(coldest),
    }


def errors(members, real):
    """Return {statistic: the difference in K, or else the logarithm of the ratio}."""
    edges = starts(real.time.dt.year.values), starts(real.time.dt.month.values)
    made = [statistics(members.isel(member=k), *edges) for k in range(members.sizes["member"])]
    found = {}
    for name, truth in statistics(real, *edges).items():
        ours = np.mean([one[name] for one in made], 0)
        found[name] = np.mean(ours - truth if name.endswith("K") else np.log(ours / truth))
    return found


def steady(record):
    def one_way(learnt_from, real):
        months = monthly(real).expand_dims(member=MEMBERS)
        return errors(emulator.train_weather(learnt_from).daily(months, seed=1), real)

    early, late = halves(record)
    forward, backward = one_way(early, late), one_way(late, early)
    return {name: (forward[name] + backward[name]) / 2 for name in forward}


def local_warming(days):
    """Return the place's own trend, which stands in for the global mean."""
    annual = days.tasmax.groupby("time.year").mean(...)
    return annual.copy(data=np.polyval(np.polyfit(annual.year, annual, 1), annual.year))


def warming(early, late, from_days):
    runs = {"early": early, "late": late}
    trends = {name: local_warming(days) for name, days in runs.items()}
    emu = emulator.train(
        runs if from_days else {name: monthly(days) for name, days in runs.items()},
        global_mean={name: one - trends["early"].mean() + 288 for name, one in trends.items()},
    )
    request = {"members": 3 * MEMBERS, "seed": 1, "weather": emulator.train_weather(early)}
    before, after = (errors(emu.generate(run=name, **request), days) for name, days in runs.items())
    return {name: after[name] - before[name] for name in before}


def anomalies(months):
    """Turn (month of the record, cell) into (year, month, cell), less each month's mean."""
    values = months.reshape(-1, 12, months.shape[-1])
    return values - values.mean(0)


def emulator_of(months):
    span = np.unique(months.time.dt.year)
    return emulator.train(months, global_mean=series(span[0], 287 + 0.02 * np.arange(len(span))))


def generated(emu, members=40, **options):
    """Return {variable: (member and month, cell)} under the emulator's own run."""
    made = emu.generate(run=next(iter(emu.runs)), members=members, seed=1, **options)
    return {
        name: np.concatenate([by_cell(member) for member in field])
        for name, field in (monthly(made) if "weather" in options else made).items()
    }


def companions(record):
    """Return {pair: (generated, real)}: the correlation of monthly anomalies, May to August."""
    real = monthly(record)
    ours = generated(emulator_of(real[["tas", "pr"]]), weather=emulator.train_weather(record))
    both = ours, {name: by_cell(real[name]) for name in NAMES}
    for data in both:
        data["range"] = data["tasmax"] - data["tasmin"]

    def correlation(data, pair):
        return np.corrcoef([anomalies(data[name])[:, 4:8].ravel() for name in pair])[0, 1]

    pairs = product(("rsds", "hurs", "range"), ("pr", "tas"))
    return {" with ".join(pair): [correlation(data, pair) for data in both] for pair in pairs}


def sites(record):
    """Return {statistic: (generated, real)} of monthly rain."""
    real = monthly(record[["pr"]])
    around = {
        name: [float(real[name].mean()) + side for side in (-3, 3)] for name in ("lat", "lon")
    }
    esm = real.pr.mean(set(real.pr.dims) - {"time"}, keep_attrs=True).expand_dims(around)
    both = generated(emulator_of(esm.to_dataset()).adjust(real))["pr"], by_cell(real.pr)
    relative = [anomalies(x).reshape(x.shape) / x.mean(0) for x in both]
    pairs = np.triu_indices(both[1].shape[1], 1)
    return {
        "correlation of sites": [np.corrcoef(x.T)[pairs].mean() for x in relative],
        "spread of their mean": [x.mean(1).std() for x in relative],
        "spread around it": [(x - x.mean(1, keepdims=True)).std() for x in relative],
    }


def tails(model, observed):
    """Return {statistic: the logarithm of generated over real} of monthly rain."""
    observed = monthly(observed[["pr"]])
    first, last = observed.time.dt.year.values[[0, -1]].tolist()
    emu = emulator.train(monthly(model[["pr"]]), global_mean=local_warming(model)).adjust(observed)
    made = generated(emu, 60, years=(first, last), units={"pr": observed.pr.units})["pr"]
    count = last - first + 1
    both = [x.reshape(-1, count, 12, x.shape[-1]) for x in (made, by_cell(observed.pr))]
    tenth = count // 10
    driest = [np.sort(x, 1)[:, : 2 * tenth].mean() for x in both]
    wettest = [np.sort(x.max(2), 1)[:, -tenth:].mean((0, 1)) for x in both]
    return {
        "driest months": np.log(driest[0] / driest[1]),
        "wettest month": np.log(wettest[0] / wettest[1]).mean(),
    }


def verdict(what, size, most):
    return f"   {what} {size:.3f}, at most {most:g}: {'met' if size <= most else 'MISSED'}"


def show(title, cases):
    """Print {case: {statistic: error}}, with the mean and rms over the cases, and the targets."""
    print(f"\n{title:24}" + "".join(f"{name:>11}" for name in [*cases, "mean", "rms"]))
    for name in next(iter(cases.values())):
        found = np.array([case[name] for case in cases.values()])
        rms = np.sqrt(np.mean(found**2))
        row = np.append(found, found.mean())
        off = row if name.endswith("K") else np.expm1(row)
        shown = off if name.endswith("K") else 1 + off
        line = f"{name:24}" + "".join(f"{value:11.2f}" for value in shown) + f"{rms:11.3f}"
        if name in TARGETS[title]:
            what, most = TARGETS[title][name]
            sizes = {"rms": rms, "mean": abs(off[-1]), "worst": np.abs(off).max()}
            line += verdict(what, sizes[what], most)
        print(line, flush=True)


def show_pairs(title, pairs, most):
    """Print {statistic: (generated, real)}. Correlations may differ by `most`."""
    print(f"\n{title:24}{'generated':>11}{'real':>11}")
    for name, (ours, real) in pairs.items():
        target = "" if name.startswith("spread") else verdict("off by", abs(ours - real), most)
        print(f"{name:24}{ours:11.2f}{real:11.2f}{target}", flush=True)


def steady_part(data):
    records = {name: data["Canada"].isel(location=[k]) for k, name in enumerate(CANADA)}
    records |= {name: data[name] for name in ("Germany", "its model", "California")}
    show("steady", {name: steady(record) for name, record in records.items()})
    show("steady, far apart", {"Canada": steady(far_apart(data["Canada"][["pr", "tasmax"]]))})


def warming_part(data):
    runs = {name: data["CanESM2"].isel(location=[k]) for k, name in enumerate(CANADA[:2])}
    cases = {name: (years(run, 1961, 2000), years(run, 2061, 2100)) for name, run in runs.items()}
    cases["Germany"] = data["its model"], data["its future"]
    cases["Mendota"] = years(data["Mendota"], 2015, 2050), years(data["Mendota"], 2065, 2100)
    for steps in ("months", "days"):
        found = {name: warming(*pair, from_days=steps == "days") for name, pair in cases.items()}
        show(f"warming, from {steps}", found)


def companions_part(data):
    show_pairs("companions, Germany", companions(data["Germany"]), 0.15)
    show_pairs("companions, Mendota", companions(years(data["Mendota"], 2015, 2054)), 0.15)
    one_cell = data["Germany"][NAMES].isel(lat=[0], lon=[0])
    show_pairs("companions, far apart", companions(far_apart(one_cell)), 0.2)


def sites_part(data):
    show_pairs("sites, California", sites(data["California"]), 0.04)


def tails_part(data):
    model = data["CanESM2"].isel(location=[0])
    site = years(data["California"].isel(site=[2]), 1950, 2018)
    there = {name: ("location", site[name].values, site[name].attrs) for name in ("lat", "lon")}
    cases = {
        "Vancouver": (model, data["Canada"].isel(location=[0])),
        "Germany": (data["its model"], data["Germany"]),
        "moved": (model.assign_coords(there), site),  # a wet climate's model, put in a dry one
    }
    show("tails", {name: tails(*pair) for name, pair in cases.items()})


PARTS = {
    "steady": steady_part,
    "warming": warming_part,
    "companions": companions_part,
    "sites": sites_part,
    "tails": tails_part,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"{unknown.pop()} is none of {', '.join(PARTS)}")
    quietly()
    data = {name: xr.load_dataset(options.data / "daily" / file) for name, file in FILES.items()}
    for name in options.parts or PARTS:
        PARTS[name](data)


if __name__ == "__main__":
    main()
