"""Draw figure.png: learn from one real run, and emulate a scenario that training never saw.

The runs are the Met Office's, from the package iris-sample-data (British Crown copyright, Open
Government Licence). They are regional, so North America's mean stands in for the globe's.
"""

from pathlib import Path

import iris_sample_data
import numpy as np
import xarray as xr
from matplotlib import pyplot

import emulator

NAME = "air_temperature"
ILLINOIS = (40, -88.125)


def run(scenario):
    return xr.load_dataset(Path(iris_sample_data.path, f"{scenario}_north_america.nc"))


# Both runs are driven by the mean of their own area.
emu = emulator.train({"A1B": run("A1B")}, accept="regional-mean")
unseen = run("E1")
area = np.cos(np.radians(unseen.latitude))
pathway = unseen[NAME].weighted(area).mean(["latitude", "longitude"]).groupby("time.year").mean()

figure = pyplot.figure(figsize=(12, 3.9), layout="constrained")
left, middle, right = (part.add_subplot() for part in figure.subfigures(1, 3))

emulator.plot.warming_pattern(
    emu, NAME, left, title="1. Learn from the scenario A1B", label="K per K of the area's warming"
)

emulator.plot.fan(
    emu,
    pathway,
    unseen,
    middle,
    place=ILLINOIS,
    members=1000,
    years=(2000, 2099),  # before these, the two runs are one
    units={NAME: "degC"},
)
middle.set(title="2. Emulate another, E1, and compare", ylabel="Temperature in Illinois (°C)")

past = emu.generate(pathway, 200, seed=1, years=(1961, 1990))[NAME]
soon = emu.generate(pathway, 200, seed=1, years=(2011, 2030))[NAME]
hot = soon > past.quantile(0.99, ["member", "time"])
emulator.plot.field(
    100 * hot.mean(["member", "time"]),
    right,
    title="3. Count rare years in the ensemble",
    label="% of 2011-2030 above the 1-in-100\nhot year of 1961-1990",
    cmap="Purples",
    vmin=0,
    vmax=100,
)
figure.savefig(Path(__file__).with_name("figure.png"), dpi=100)
