"""How often validation raises a false alarm, and which faults it catches.

    python benchmarks/validation_power.py [FILE ...] [--trials 10]
    python benchmarks/validation_power.py --days [--trials 10]

An emulator is trained on the FILEs, or on two runs of a made-up climate. Two of its own members
then stand in for held-out runs: as they are, and with their temperature spoiled in known ways.
Each trial has new members, and a new ensemble to judge them.

The second test of false alarms needs no trust in the members. Each trial trains anew on two runs
of the made-up climate, and validates on two more.

With --days it tests the scores of days. Each trial draws a new run and a new record of a made-up
climate, and learns an adjusted emulator and a weather from them. It scores that record, another
one, and that record spoiled in known ways.
"""

import argparse
import logging
import warnings
from collections import Counter

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import emulator
from emulator.cli.synthetic import daily_record

YEARS = 85
RUNS = 2
MEMORY = 0.3  # the lag-1 correlation of the made-up climate
CLEAN_TRIALS = 5  # for each trial of a fault, since false alarms are rare


def ramp(noise):
    """Rise from 0 in the first step to 1 in the last."""
    return xr.DataArray(np.linspace(0, 1, noise.sizes["time"]), {"time": noise["time"]})


def shuffled_years(noise):
    years = np.arange(noise.sizes["time"]).reshape(YEARS, -1)
    order = np.random.default_rng(0).permutation(years).ravel()
    return noise.copy(data=noise.isel(time=order).values)


def opposite_biases(noise):
    sign = xr.DataArray([1, -1], {"member": noise["member"]})
    return noise + 0.5 * sign * noise.std("time")


# Each takes the members' departures from the forced response, and returns spoiled ones.
FAULTS = {
    "Spread 5% wider": lambda noise: 1.05 * noise,
    "Spread 10% wider": lambda noise: 1.1 * noise,
    "Spread 15% wider": lambda noise: 1.15 * noise,
    "Spread 10% narrower": lambda noise: 0.9 * noise,
    "Spread rises from -20% to +20%": lambda noise: noise * (0.8 + 0.4 * ramp(noise)),
    "Bias of 0.25 sd": lambda noise: noise + 0.25 * noise.std("time"),
    "Biases of +0.5 and -0.5 sd in the two runs": opposite_biases,
    "Drift from -0.5 to +0.5 sd": lambda noise: noise + (ramp(noise) - 0.5) * noise.std("time"),
    "Years shuffled": shuffled_years,
}


def trial(emu, fault, number):
    """Return the result of validating two members whose temperature has a `fault`, or None."""
    driver = max(emu.runs.values(), key=lambda run: run.max().item())
    years = driver["year"].values[-YEARS:]
    members = emu.generate(driver, RUNS, seed=1_000_000 + number, years=years)
    if fault:
        forced = emu.forced(driver, years=years)["tas"]
        spoiled = forced + fault(members["tas"] - forced)
        members["tas"].values[...] = spoiled.transpose(*members["tas"].dims).values
    runs = {f"run{run}": members.isel(member=run, drop=True) for run in range(RUNS)}
    return emulator.validate(emu, runs, global_mean=driver, seed=number)


def made_up_runs(random, final_warmings):
    """Return runs of temperature on 10 x 16 cells, and their true global means."""
    years = 2015 + np.arange(YEARS)
    coords = {
        "time": np.array([f"{year}-07-01" for year in years], "datetime64[ns]"),
        "lat": np.linspace(-81, 81, 10),
        "lon": np.arange(0, 360, 22.5),
    }
    runs = {}
    means = {}
    for final in final_warmings:
        mean = 287 + np.linspace(0, final, YEARS)
        patchy = gaussian_filter(random.standard_normal((YEARS, 10, 16)), (0, 1, 1), mode="wrap")
        tas = mean[:, None, None] + 2 * lfilter([1], [1, -MEMORY], patchy, axis=0)
        runs[f"{final}K"] = xr.Dataset({"tas": (tuple(coords), tas, {"units": "K"})}, coords)
        means[f"{final}K"] = xr.DataArray(mean, {"year": years}, attrs={"units": "K"})
    return runs, means


def made_up_emulator(random):
    runs, means = made_up_runs(random, (1, 4))
    return emulator.train(runs, global_mean=means)


def made_up_trial(number):
    random = np.random.default_rng(number)
    emu = made_up_emulator(random)
    runs, means = made_up_runs(random, (2, 3))
    return emulator.validate(emu, runs, global_mean=means, seed=number)


def about_monthly_means(days, change):
    """Let `change` make new departures from each month's mean: (days, cells) of that month."""
    values = days.values.reshape(len(days), -1).copy()
    starts = np.flatnonzero(days["time"].dt.day == 1)
    for month in np.split(values, starts[1:]):
        month[...] = change(month, month.mean(0))
    return days.copy(data=values.reshape(days.shape))


def heavier_rain(record):
    def heavier(month, mean):
        return month**1.3 * mean / np.maximum((month**1.3).mean(0), 1e-30)

    return record.assign(pr=about_monthly_means(record["pr"], heavier))


def wider_days(record):
    change = about_monthly_means(record["tas"], lambda month, mean: 0.3 * (month - mean)).values
    names = ("tas", "tasmin", "tasmax")
    return record.assign({name: record[name].copy(data=record[name] + change) for name in names})


def shuffled_days(record):
    month = np.cumsum(record["time"].dt.day.values == 1)
    order = np.argsort(month + np.random.default_rng(0).random(len(month)))
    return record.isel(time=order).assign_coords(time=record["time"])


def unrelated_sunlight(record):
    return record.assign(rsds=record["rsds"].roll(time=4 * 365 + 1))


def same_rain_everywhere(record):
    rain = record["pr"]
    return record.assign(pr=rain.copy(data=np.broadcast_to(rain.values[:, :1, :1], rain.shape)))


def hot_when_dry(record, months=(6, 7, 8), correlation=-0.6):
    """Make these months hot where they are dry. Their temperatures keep their spread."""
    month = record["time"].dt.month.values
    means = record[["tas", "pr"]].resample(time="MS").mean()
    tas, pr = (means[name].values.reshape(-1, 12, *means[name].shape[1:]) for name in means)
    heat = tas - tas.mean(0)
    wetness = (pr - pr.mean(0)) / pr.std(0)
    new = np.sqrt(1 - correlation**2) * heat + correlation * heat.std(0) * wetness
    year = record["time"].dt.year.values
    change = (new - heat)[year - year[0], month - 1] * np.isin(month, months)[:, None, None]
    names = {"tas", "tasmin", "tasmax"} & set(record)
    return record.assign({name: record[name].copy(data=record[name] + change) for name in names})


# Each takes a daily record, and returns a spoiled one.
FAULTS_OF_DAYS = {
    "Wet days heavier and rarer": heavier_rain,
    "Days 30% further from their month's mean": wider_days,
    "Days shuffled within their months": shuffled_days,
    "Sunlight from other years": unrelated_sunlight,
    "Sites that move as one": same_rain_everywhere,
    "Summers that are hot when dry": hot_when_dry,
}


def trial_of_days(number, with_faults):
    """Return {what was scored: the result}, for 30 years at two sites."""
    sites = [45.0], [10.0, 12.0]
    years = np.arange(1961, 2051)
    warming = np.linspace(0, 3, len(years))
    run = daily_record(*sites, range(1961, 2051), warming=warming, seed=3 * number)
    months = run[["tas", "pr"]].resample(time="MS").mean(keep_attrs=True)
    mean = xr.DataArray(287 + warming, {"year": years}, attrs={"units": "K"})
    record, other = (
        daily_record(*sites, range(1981, 2011), warming=warming[20:50], seed=3 * number + draw)
        for draw in (1, 2)
    )
    emu = emulator.train(months, global_mean=mean).adjust(record)
    weather = emulator.train_weather(record)
    records = {"None: the record that was learnt": record, "None: another record": other}
    if with_faults:
        records |= {name: fault(record) for name, fault in FAULTS_OF_DAYS.items()}
    return {
        name: emulator.validate(emu, days, weather=weather, seed=number)
        for name, days in records.items()
    }


def print_row(name, results):
    """Count the reports' verdicts, and name the score that objects in the most reports."""
    verdicts = Counter(result.attrs["verdict"] for result in results)
    objections = Counter()
    for result in results:
        scores = result["score"].values[result["verdict"].values != "pass"]
        objections.update(list(dict.fromkeys(scores)))
    score = objections.most_common(1)[0][0] if objections else ""
    counts = " | ".join(str(verdicts[word]) for word in ("pass", "marginal", "fail"))
    print(f"| {name} | {counts} | {score} |", flush=True)


def main(files, trials, days):
    print("| Fault | Pass | Marginal | Fail | Objects most often |\n|---|---|---|---|---|")
    clean = range(CLEAN_TRIALS * trials)
    if days:
        found = [trial_of_days(number, with_faults=number < trials) for number in clean]
        for name in found[0]:
            print_row(name, [results[name] for results in found if name in results])
        return
    emu = emulator.train(files) if files else made_up_emulator(np.random.default_rng(0))
    print_row("None: the made-up climate", [made_up_trial(number) for number in clean])
    print_row("None: own members", [trial(emu, None, number) for number in clean])
    for name, fault in FAULTS.items():
        print_row(name, [trial(emu, fault, number) for number in range(trials)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", metavar="FILE", help="training runs, with tas")
    parser.add_argument("--trials", type=int, default=10, help="of each fault")
    parser.add_argument("--days", action="store_true", help="test the scores of days")
    warnings.simplefilter("ignore", emulator.EmulatorWarning)
    logging.getLogger("emulator").setLevel(logging.ERROR)
    main(**vars(parser.parse_args()))
