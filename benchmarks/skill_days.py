"""Do generated days look like real ones?

    python benchmarks/skill_days.py FILE...

Each FILE is a daily record of 20 years or more, with tasmin, tasmax, and pr in kg m-2 s-1. The
weather is learnt from one half, and fills in the monthly means of the other half with ten seeds.
Then the halves swap, which cancels most sampling error and any trend. Each figure is generated
over real, as a geometric mean over cells and both directions: 1 is perfect.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from skill_decades import quietly

import emulator

SEEDS = 10
WET = 1.0  # mm/day
LEAST = 0.92
MOST = 1.10
STEPS = 1.15  # steps rest on few days, and may be off by this factor either way


def spells(flags):
    """Return the length so far of the spell that each day is in."""
    count = np.cumsum(flags, 0)
    return count - np.maximum.accumulate(np.where(flags, 0, count), 0)


def by_cell(field):
    """Return the values as (time, cell)."""
    return field.transpose("time", ...).values.reshape(field.sizes["time"], -1).astype("f8")


def halves(record):
    """Return the early and the late years of a record."""
    years = record.time.dt.year.values
    is_early = years < (years.min() + years.max() + 1) // 2
    return record.isel(time=is_early), record.isel(time=~is_early)


def statistics(days):
    """Return {name: value in each cell}."""
    rain = 86_400 * by_cell(days.pr)
    high = by_cell(days.tasmax)
    year = days.time.dt.year.values
    new_month = np.diff(days.time.dt.month.values) != 0
    month = np.r_[0, np.cumsum(new_month)]

    def peaks(values):
        return [values[year == one].max(0) for one in np.unique(year)]

    def yearly_peak(values):
        return np.mean(peaks(values), 0)

    def within_months(values):
        means = np.array([values[month == one].mean(0) for one in range(month[-1] + 1)])
        return values - means[month]

    wet = rain >= WET
    step = np.abs(np.diff(high, axis=0))
    total = np.cumsum(rain, 0)
    five_days = total - np.vstack([np.zeros_like(total[:5]), total[:-5]])
    return {
        "wet days": wet.mean(0),
        "wettest day": yearly_peak(rain),
        "wettest 5 days": yearly_peak(five_days),
        "99th percentile": np.quantile(rain, 0.99, axis=0),
        "longest dry spell": yearly_peak(spells(~wet)),
        "longest wet spell": yearly_peak(spells(wet)),
        "tasmax spread": within_months(high).std(0),
        "longest hot spell": yearly_peak(spells(high > np.quantile(high, 0.9, axis=0))),
        "step into a month": step[new_month].mean(0),
        "step into a year": step[np.diff(year) != 0].mean(0),
        "daily range spread": within_months(high - by_cell(days.tasmin)).std(0),
        "hottest day's spread": np.std(peaks(high), 0),
    }


def log_ratios(learnt_from, real, seeds):
    weather = emulator.train_weather(learnt_from)
    monthly = real.resample(time="MS").mean(keep_attrs=True)
    made = [statistics(weather.daily(monthly, seed=seed)) for seed in range(seeds)]
    return {
        name: np.log(np.mean([one[name] for one in made], 0) / truth).mean()
        for name, truth in statistics(real).items()
    }


def ratios(record, seeds=SEEDS):
    """Return {statistic: generated / real}."""
    early, late = halves(record)
    forward = log_ratios(early, late, seeds)
    backward = log_ratios(late, early, seeds)
    return {name: float(np.exp((forward[name] + backward[name]) / 2)) for name in forward}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    options = parser.parse_args()
    quietly()
    found = [ratios(xr.load_dataset(path)) for path in options.files]
    for name in found[0]:
        figures = [case[name] for case in found]
        least, most = (1 / STEPS, STEPS) if name.startswith("step") else (LEAST, MOST)
        verdict = "met" if min(figures) >= least and max(figures) <= most else "MISSED"
        row = "".join(f"{figure:7.2f}" for figure in figures)
        print(f"{name:21}{row}   {least:.2f} to {most:.2f}: {verdict}")


if __name__ == "__main__":
    main()
