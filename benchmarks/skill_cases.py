"""The held-out cases: which runs to train on, and which to be scored against.

The data is public, and is not part of this project. `pattern` gives each file's name.

ipsl/           IPSL-CM6A-LR annual tas on 20 x 20 cells. CMIP6 (Boucher et al. 2018, 2019,
                CC BY 4.0), as regridded by the MESMER group.
cesm2-annual/   Annual means of tas (K) and pr (mm/day) on 48 x 72 cells, 2015-2099, from the
                coarsened CMIP6 output in the GitHub repository
                SamvathnaEm/cse151b-spring2025-competition, which states no licence.
                The model is inferred from its grid and attributes.
cesm2-monthly/  The same runs, monthly, at every second cell.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr
from skill_score import read


def smooth(series, span=50):
    """Local linear fit with tricube weights over the nearest `span` years."""
    steps, fitted = np.arange(len(series)), np.empty(len(series))
    for step in steps:
        distance = np.abs(steps - step)
        weight = np.clip(1 - (distance / np.sort(distance)[span - 1]) ** 3, 0, None) ** 3
        fitted[step] = np.polyfit(steps - step, series, 1, w=np.sqrt(weight))[1]
    return fitted


@dataclass(frozen=True)
class Case:
    pattern: str
    variables: tuple[str, ...]  # the first is temperature
    first_year: int
    steps_per_year: int
    training: tuple[str, ...]
    held_out: tuple[tuple[str, ...], ...]  # each run as its pieces in time order
    root: Path = Path()  # the data folder

    def files(self, variable, runs):
        return [self.root / self.pattern.format(variable=variable, run=run) for run in runs]

    def training_files(self):
        return [path for name in self.variables for path in self.files(name, self.training)]

    def held_out_runs(self):
        return [
            {
                name: read(self.files(name, run), name, self.steps_per_year)
                for name in self.variables
            }
            for run in self.held_out
        ]

    def cells(self):
        with xr.open_dataset(self.training_files()[0], decode_times=False) as grid:
            lat, lon = np.meshgrid(grid.lat, grid.lon, indexing="ij")
        return lat.ravel(), lon.ravel()

    def driver(self):
        """Return the years and the smoothed global mean temperature of the held-out runs."""
        area = np.cos(np.radians(self.cells()[0]))
        tas = np.mean([run[self.variables[0]] for run in self.held_out_runs()], (0, 2), dtype="f8")
        return self.first_year + np.arange(len(tas)), smooth(tas @ area / area.sum())


CESM2_RUNS = ("ssp126_r1", "ssp585_r1"), (("ssp370_r2",), ("ssp370_r3",))
CASES = {
    "ipsl-annual": Case(
        "ipsl/{variable}_ann_IPSL-CM6A-LR_{run}i1p1f1_g025.nc",
        ("tas",),
        1850,
        1,
        ("historical_r1", "ssp126_r1", "ssp585_r1"),
        (("historical_r2", "ssp585_r2"),),
    ),
    "cesm2-annual": Case(
        "cesm2-annual/{variable}_annual_CESM2_{run}i1p1f1_2015-2099.nc",
        ("tas", "pr"),
        2015,
        1,
        *CESM2_RUNS,
    ),
    "cesm2-monthly": Case(
        "cesm2-monthly/{variable}_Amon_CESM2_{run}i1p1f1_201501-209912.nc",
        ("tas", "pr"),
        2015,
        12,
        *CESM2_RUNS,
    ),
}
