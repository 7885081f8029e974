"""Do emulated days give a crop model the same spread of yields as real days?

    python benchmarks/maize.py [SEEDS]

AquaCrop-OSPy grows rainfed maize at Champion, Nebraska, whose record of 1982-2018 comes with it.
A weather is learnt from each half of the record, and fills in the other half's monthly temperature
and rain. The daily extremes and ET0 are thus the emulator's. A seed takes several seconds.
"""

import logging
import sys
import warnings

import measure
import numpy as np
import pandas as pd
import xarray as xr
from aquacrop import AquaCropModel, Crop, InitialWaterContent, Soil
from aquacrop.utils import get_filepath, prepare_weather

import emulator

PLACE = 40.47, -101.75
HALVES = (1982, 1999), (2000, 2018)
COLUMNS = {
    "MinTemp": ("tasmin", "degC"),
    "MaxTemp": ("tasmax", "degC"),
    "Precipitation": ("pr", "mm/day"),
    "ReferenceET": ("evspsblpot", "mm/day"),
}


def yields(table):
    """Return each year's dry yield in t/ha, from a table as `prepare_weather` gives it."""
    first, last = table["Date"].dt.year.iloc[[0, -1]]
    model = AquaCropModel(
        f"{first}/05/01",
        f"{last}/10/30",
        table,
        Soil("SiltLoam"),
        Crop("Maize", planting_date="05/01"),
        InitialWaterContent(value=["FC"]),
    )
    model.run_model(till_termination=True)
    return model.get_simulation_results()["Dry yield (tonne/ha)"].to_numpy(float)


def as_dataset(table):
    fields = {
        name: (("time", "site"), table[[column]].to_numpy(), {"units": units})
        for column, (name, units) in COLUMNS.items()
    }
    place = {"lat": ("site", [PLACE[0]]), "lon": ("site", [PLACE[1]])}
    return xr.Dataset(fields, {"time": table["Date"].to_numpy()} | place)


def filled_in(record, seed):
    """Return a table of the record's years, each half with the days of the other."""
    parts = []
    for learnt, (first, last) in (HALVES[::-1], HALVES):
        days = record.sel(time=slice(str(first), str(last)))
        tas = ((days["tasmin"] + days["tasmax"]) / 2).assign_attrs(units="degC")
        monthly = xr.Dataset({"tas": tas, "pr": days["pr"]}).resample(time="MS")
        weather = emulator.train_weather(record, years=learnt)
        parts.append(weather.daily(monthly.mean(keep_attrs=True), seed))
    columns = {
        column: np.concatenate([part[name].values[:, 0] for part in parts], dtype=float)
        for column, (name, _) in COLUMNS.items()
    }
    table = pd.DataFrame(columns).assign(Date=record["time"].values)
    return table.assign(ReferenceET=table["ReferenceET"].clip(lower=0.1))  # as AquaCrop reads it


def main(seeds=8):
    table = prepare_weather(get_filepath("champion_climate.txt"))
    real = yields(table)
    record = as_dataset(table)
    ours = np.array([yields(filled_in(record, seed)) for seed in range(seeds)])
    spread = np.sqrt(ours.var(1).mean())
    real_spread = real.std()
    measure.report("Spread of yields under the observed days", real_spread, "t/ha")
    measure.report("Spread under emulated days", spread, "t/ha")
    measure.report("Their difference", 100 * abs(spread / real_spread - 1), "%", most=15)
    measure.report("Mean yield", ours.mean(), "t/ha", detail=f"observed days: {real.mean():.3g}")
    together = np.mean([np.corrcoef(one, real)[0, 1] for one in ours])
    measure.report("Correlation with the observed days' yield, by year", together)


if __name__ == "__main__":
    warnings.simplefilter("ignore", emulator.EmulatorWarning)
    logging.getLogger("emulator").setLevel(logging.ERROR)
    main(*map(int, sys.argv[1:]))
