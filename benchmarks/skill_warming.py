"""Does the emulator change with warming as the ESM does, and do its global means vary as much?

    python benchmarks/skill_warming.py DATA_FOLDER [--plain]

spread change  The log of the sd in the last third of the years over that in the first, for each
               cell and month. Its rms error against the held-out runs, over the globe and poleward
               of 60 degrees. Sampling alone gives about 0.16, and 0.10 on ipsl-annual.
rain change    The slope of rain on the global mean: of its own global mean, and its rms error.
stabilisation  After training on ssp126 to 2200: the rms error of 20-year means in 2201-2300, in sd
               of a year.
global means   Their sd between members, beside that between two runs of the ESM.

skill_cases.py describes most of the data. DATA_FOLDER/stabilisation holds ACCESS-ESM1-5 tas for
historical and ssp126, 1850-2300, in one file (CMIP6, CSIRO, CC BY 4.0; thinned by Climate-REF).
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from skill_cases import CASES, smooth
from skill_decades import PLAIN, quietly, series, yearly_spread
from skill_score import anomalies, read

import emulator

MEMBERS = 40
LAST_TRAINED = 2200
CFTIME = xr.coders.CFDatetimeCoder(use_cftime=True)  # NumPy's dates end in 2262


def change_of_spread(runs, driver):
    third = len(driver) // 3
    variance = np.mean([anomalies(run, driver) ** 2 for run in runs], 0) + 1e-12
    return np.log(variance[-third:].mean(0) / variance[:third].mean(0)) / 2


def print_spread_change(name, case, settings):
    years, driver = case.driver()
    lat, _ = case.cells()
    area = np.cos(np.radians(lat))
    emu = emulator.train(case.training_files(), **settings)
    fields = emu.generate(series(years[0], driver), MEMBERS, seed=1, uncertainty=not settings)
    held_out = case.held_out_runs()
    for variable in case.variables:
        members = fields[variable].values.reshape(MEMBERS, len(years), case.steps_per_year, -1)
        truth = change_of_spread([run[variable] for run in held_out], driver)
        squares = ((change_of_spread(members, driver) - truth) ** 2).mean(0)
        globe = np.sqrt(np.average(squares, weights=area))
        polar = np.sqrt(np.average(squares, weights=area * (np.abs(lat) > 60)))
        print(f"spread change {name:14}{variable:4} {globe:.3f}, polar {polar:.3f}")


def print_rain_change(name, case, settings):
    """Compare the slopes of rain on the global mean, in % of the global mean rain per K."""
    years, driver = case.driver()
    area = np.cos(np.radians(case.cells()[0]))
    area /= area.sum()
    real = np.mean([run["pr"] for run in case.held_out_runs()], 0, dtype="f8")
    forced = emulator.train(case.training_files(), **settings).forced(series(years[0], driver))
    warming = driver - driver.mean()
    weights = 100 * warming / (warming @ warming) / (real.mean((0, 1)) @ area)
    ours, esm = (np.tensordot(weights, x, 1) for x in (forced.pr.values.reshape(real.shape), real))
    miss = ours - esm
    print(
        f"rain change   {name:14}{ours.mean(0) @ area:.2f}, the ESM {esm.mean(0) @ area:.2f}; "
        f"error by year {np.sqrt(miss.mean(0) ** 2 @ area):.1f}, "
        f"by month {np.sqrt((miss**2).mean(0) @ area):.1f}"
    )


def print_stabilisation(folder, settings):
    run = xr.load_dataset(next((folder / "stabilisation").glob("*.nc")), decode_times=CFTIME)
    area = np.cos(np.radians(run.lat))
    driver = series(1850, smooth(run.tas.weighted(area).mean(["lat", "lon"]).values.astype("f8")))
    trained = LAST_TRAINED - 1850 + 1
    forced = emulator.train(run.isel(time=slice(trained)), **settings).forced(driver).tas.values
    miss = (run.tas.values - forced)[trained:].reshape(5, 20, *forced.shape[1:]).mean(1)
    squares = ((miss / yearly_spread(run.tas.values)) ** 2).mean((0, 2))
    print(f"stabilisation {np.sqrt(np.average(squares, weights=area)):.3f}")


def print_global_mean(label, case, training, pair, variable, span, settings):
    """Compare the sd of `span`-year global means. `pair` is two runs with the same forcing."""
    years, driver = case.driver()
    area = np.cos(np.radians(case.cells()[0]))
    emu = emulator.train(replace(case, training=training).training_files(), **settings)
    members = emu.generate(
        series(years[0], driver), MEMBERS, seed=1, layout="mean", uncertainty=not settings
    )
    runs = [read(case.files(variable, run), variable, 1)[:, 0] @ area / area.sum() for run in pair]

    def spread(values):
        means = sliding_window_view(np.asarray(values, "f8"), span, axis=1).mean(-1)
        return np.sqrt(means.var(0, ddof=1).mean())

    print(f"global means  {label:40}{spread(members[variable]):.3f}, the ESM {spread(runs):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--plain", action="store_true", help="no lag, change of spread or error")
    args = parser.parse_args()
    settings = PLAIN if args.plain else {}
    cases = {name: replace(case, root=args.data) for name, case in CASES.items()}

    quietly()
    for name, case in cases.items():
        print_spread_change(name, case, settings)
        if "pr" in case.variables:
            print_rain_change(name, case, settings)
    print_stabilisation(args.data, settings)

    ipsl = cases["ipsl-annual"]
    pair = [("historical_r1", "ssp585_r1"), *ipsl.held_out]
    for label, training in [("one", ipsl.training), ("two", ipsl.training + pair[1])]:
        label = f"30-year tas, trained on {label} member(s)"
        print_global_mean(label, ipsl, training, pair, "tas", 30, settings)
    cesm = cases["cesm2-annual"]
    print_global_mean("yearly pr", cesm, cesm.training, cesm.held_out, "pr", 1, settings)


if __name__ == "__main__":
    main()
