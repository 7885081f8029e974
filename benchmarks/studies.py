"""Many regions against one global mean, and many pathways against many members of one.

    python benchmarks/studies.py FOLDER [regions] [pathways]

The regions are the 58 of the IPCC's sixth report if the variable REGIONS names their file.
Otherwise they are 58 made-up ones that tile the globe with as many points.
"""

import os
import tracemalloc

import numpy as np
import shapely
import xarray as xr
from measure import MB, RUN, report, report_ratio, run_parts

import emulator

REGIONS = 58
PATHWAYS = 600
BASIN_CELLS = 100


def regions_file(bench):
    def make(folder):
        import geopandas

        globe = shapely.box(-180, -90, 180, 90)
        centres = np.random.default_rng(0).uniform([-180, -80], [180, 80], (REGIONS, 2))
        tiles = shapely.voronoi_polygons(shapely.multipoints(centres), extend_to=globe)
        outlines = shapely.segmentize(shapely.intersection(shapely.get_parts(tiles), globe), 0.4)
        names = {"name": [f"region {number}" for number in range(REGIONS)]}
        folder.mkdir(parents=True)
        geopandas.GeoDataFrame(names, geometry=outlines, crs=4326).to_file(folder / "58.geojson")

    return os.environ.get("REGIONS") or bench.made("regions", make) / "58.geojson"


def regions(bench):
    """Each timing includes reading the shapes and measuring their shares."""
    shapes = regions_file(bench)
    emu = emulator.load(bench.model("isimip"))

    def means(model, members, **places):
        return lambda: model.generate(model.runs[RUN], members, 1, **places)

    for members, target in ((10, {"most": 1.3}), (1, {})):
        many, one = bench.best(
            means(emu, members, regions=shapes), means(emu, members, layout="mean"), repeats=3
        )
        report_ratio(f"58 regions against a global mean, members: {members}", many, one, **target)

    smaller = emulator.load(bench.model("tenth"))
    few, all_cells = (traced_peak(means(model, 8, regions=shapes)) for model in (smaller, emu))
    detail = f"{all_cells / MB:.0f} MB against {few / MB:.0f} MB"
    report(
        "  memory beside the model, at ten times the cells", all_cells / few, "times", detail=detail
    )


def traced_peak(function):
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def pathways(bench):
    count = 6 if bench.tiny else PATHWAYS
    emu = emulator.load(bench.model("tenth"))
    run = emu.runs[RUN]
    strength = xr.DataArray(np.linspace(0.5, 1, count), {"config": range(count)})
    drivers = strength * (run - run[0].item())
    has_data = emu.forced(run).tas[0].notnull().values
    basin = has_data & (has_data.cumsum().reshape(has_data.shape) <= BASIN_CELLS)
    selections = {
        "global mean": {"layout": "mean"},
        "a basin": {"region": basin, "layout": "cells"},
    }
    for name, places in selections.items():
        options = {"seed": 1, "baseline": (int(run.year[0]), int(run.year[19])), **places}
        options["accept"] = "regional-mean"  # the workload covers only land
        many, one = bench.best(
            lambda o=options: emu.generate(drivers, each="config", **o),
            lambda o=options: emu.generate(drivers[-1], count, **o),
            repeats=2,
        )
        report_ratio(f"{count} pathways against {count} members, {name}", many, one, most=1.3)


PARTS = {"regions": regions, "pathways": pathways}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
