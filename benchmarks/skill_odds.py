"""Does an event that the emulator gives 1% happen 1% of the time in the ESM?

    python benchmarks/skill_odds.py DATA_FOLDER

This trains on one member of ssp126 and ssp585, for three members in turn. It counts how often the
ESM's other members of ssp245 and ssp370, in 2021-2100, pass the emulator's percentiles.

DATA_FOLDER/ensembles holds one netCDF file for each of ACCESS-ESM1-5, CanESM5, MIROC6 and
MPI-ESM1-2-LR: monthly means over the Upper Colorado basin (CMIP6, through the GitHub repository
lehner24isci of F. Lehner, which states no licence). Each has these variables:

tas, pr              (scenario, member, time), for training
global_mean          (scenario, member, year), in K
driver               (held_out, year), the held-out scenarios' global mean
later_tas, later_pr  (held_out, other, late_year, month), the other members
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from skill_cases import smooth
from skill_decades import quietly

import emulator

MEMBERS = 500
YEARS = (2021, 2100)
TARGETS = {"< 1%": 0.01, "< 5%": 0.05, "> 95%": 0.05, "> 99%": 0.01}
BASIN = {
    "lat": ("cell", [39.0], {"units": "degrees_north"}),
    "lon": ("cell", [252.0], {"units": "degrees_east"}),
}


def events(tas, pr):
    """Turn (member, 80 years, month) into {name: (member, period)}."""
    return {
        "summer heat": tas[:, :, 5:8].mean(2),
        "winter cold": tas[:, :, :2].mean(2),
        "spring rain": pr[:, :, 2:5].mean(2),
        "a year's rain": pr.mean(2),
        "5 years' rain": pr.reshape(len(pr), 16, -1).mean(2),
        "20 years' rain": pr.reshape(len(pr), 4, -1).mean(2),
        "20 years' heat": tas.reshape(len(tas), 4, -1).mean(2),
    }


def shares(made, real):
    """Return the shares of `real` beyond the percentiles of `made`, in the order of TARGETS."""
    mean, spread = made.mean(0), made.std(0)
    lowest, low, high, highest = np.quantile((made - mean) / spread, [0.01, 0.05, 0.95, 0.99])
    scores = (real - mean) / spread
    return np.mean([scores < lowest, scores < low, scores > high, scores > highest], (1, 2))


def trained_on(member):
    runs = {name: member.sel(scenario=name, drop=True) for name in member.scenario.values.tolist()}
    fields = {
        name: run[["tas", "pr"]].expand_dims(cell=1).assign_coords(BASIN)
        for name, run in runs.items()
    }
    return emulator.train(fields, global_mean={name: run.global_mean for name, run in runs.items()})


def odds(esm):
    """Return {event: shares}, averaged over the training members and held-out scenarios."""
    found = {}
    for member in range(esm.sizes["member"]):
        emu = trained_on(esm.isel(member=member))
        for scenario in esm.held_out.values:
            truth = esm.sel(held_out=scenario, drop=True)
            driver = truth.driver.copy(data=smooth(truth.driver.values.astype("f8")))
            fields = emu.generate(driver, MEMBERS, seed=1, years=YEARS)
            made = events(*(fields[name].values.reshape(MEMBERS, -1, 12) for name in ("tas", "pr")))
            for event, real in events(truth.later_tas.values, truth.later_pr.values).items():
                found.setdefault(event, []).append(shares(made[event], real))
    return {event: np.mean(rows, 0) for event, rows in found.items()}


def print_table(by_esm):
    """Print {ESM: {event: shares}}, averaged over the ESMs and then over the events."""

    def print_row(name, row):
        print(f"{name:16}" + "".join(f"{share:8.1%}" for share in row))

    names = list(next(iter(by_esm.values())))
    table = np.array([[one[name] for name in names] for one in by_esm.values()])
    print(f"{'':16}" + "".join(f"{heading:>8}" for heading in TARGETS))
    print_row("target", TARGETS.values())
    for name, row in [*zip(names, table.mean(0), strict=True), ("all", table.mean((0, 1)))]:
        print_row(name, row)
    print()
    for name, row in zip(by_esm, table.mean(1), strict=True):
        print_row(name, row)
    rare = table[..., [0, -1]]
    esm, event, side = np.unravel_index(rare.argmax(), rare.shape)
    worst = f"{'high' if side else 'low'} {names[event]} in {list(by_esm)[esm]}"
    print(f"\nEvents given 1% happen {rare.mean():.2%} of the time.")
    print(f"The worst is {worst}: {rare.max():.1%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data / "ensembles"
    esms = {path.stem: xr.load_dataset(path) for path in sorted(folder.glob("*.nc"))}
    if not esms:
        parser.error(f"{folder} holds no netCDF files.")
    quietly()
    print(f"{sum(esm.sizes['other'] for esm in esms.values())} other members of {len(esms)} ESMs")
    print_table({name: odds(esm) for name, esm in esms.items()})


if __name__ == "__main__":
    main()
