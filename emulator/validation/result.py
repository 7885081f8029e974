"""From statistics in each tile of cells to the Dataset that `validate` returns.

It has scores over `line`, maps over `map`, and curves over `curve`, for months and for days alike.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import listing, warn
from emulator.core.samples import Variable
from emulator.core.version import __version__
from emulator.core.years import span_text
from emulator.generate.call import Sampling
from emulator.io.cf import labels
from emulator.model.store import Store
from emulator.validation.scores import SCORES, Key, units_of
from emulator.validation.verdicts import JURY, Line, Tally, verdict, worst

QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}  # of the members
CURVES = ("held-out", *QUANTILES)
MARKED_BY_CHANCE = 0.05  # the share of a map that is marked where the emulator is right
MAPS = {
    "difference": "emulated minus held-out",
    "sampling": "size of difference that sampling exceeds in 5% of the cells",
}


class Measurements:
    """What is kept of the statistics: sums over the cells for the verdicts, and maps."""

    def __init__(self, members: int) -> None:
        self.members = members  # how many make the maps
        nothing = Tally(0, np.zeros(JURY + 1), np.zeros(JURY + 1))
        self.tallies: dict[Key, Tally] = defaultdict(lambda: nothing)
        # For each tile (2, cells): emulated minus held-out, and the members' standard deviation.
        self.maps: dict[Key, list[Array]] = defaultdict(list)

    def add(self, key: Key, statistic: Array, weights: Array) -> None:
        """Enter one tile's statistic (runs, [months,] cells) with its weights ([months,] cells)."""
        by_month = statistic.reshape(len(statistic), -1, statistic.shape[-1])
        weights = np.broadcast_to(weights, by_month.shape[1:])
        self.tallies[key] += Tally.of(by_month, weights)

        total = weights.sum(0)
        shares = (weights / np.where(total > 0, total, np.nan)).astype("f4")
        by_cell = np.einsum("rmc,mc->rc", by_month[: self.members + 1], shares)
        members = by_cell[1:]
        self.maps[key].append(
            np.array([members.mean(0) - by_cell[0], members.std(0, ddof=1)], "f4")
        )

    def extend(self, later: "Measurements") -> None:
        """Add those of the next tile."""
        for key, tally in later.tallies.items():
            self.tallies[key] += tally
            self.maps[key] += later.maps[key]

    def map(self, key: Key, training: float = 0) -> Array:
        """Return (MAPS, cells), with NaN where the emulator does not vary.

        training: the variance that training adds, as a multiple of that from sampling.
        """
        difference, scatter = np.concatenate(self.maps[key], axis=-1)
        reach = -stdtrit(self.members - 1, MARKED_BY_CHANCE / 2)
        allowed = reach * np.sqrt(1 + 1 / self.members + training) * scatter
        return np.array([difference, allowed], "f4")


def in_order(keys: Iterable[Key]) -> list[Key]:
    """Sort lines for a report: for each subject the pooled scores, and then those of each run."""
    given = dict.fromkeys(keys)
    subjects = dict.fromkeys(key.subject for key in given)
    runs = dict.fromkeys(["", *(key.run for key in given)])
    every = (Key(subject, score, run) for subject in subjects for run in runs for score in SCORES)
    return [key for key in every if key in given]


def label_lines(lines: Mapping[Key, Line], variables: Sequence[Variable]) -> xr.Dataset:
    """Return the scores over `line`, in the form and units in which users read them."""
    by_name = {variable.name: variable for variable in variables}
    shown = [line.shown(SCORES[key.score]) for key, line in lines.items()]
    units = [units_of(SCORES[key.score], by_name.get(key.subject)) for key in lines]
    columns: dict[str, Any] = dict(zip(Line._fields, np.array(shown).T, strict=True))
    columns["verdict"] = [verdict(line.excess) for line in shown]
    coords = {
        "line": [str(key) for key in lines],
        "subject": [key.subject for key in lines],
        "score": [key.score for key in lines],
        "of_run": [key.run for key in lines],
        "units": units,
        "meaning": [SCORES[key.score].meaning for key in lines],
    }
    return xr.Dataset(
        {name: ("line", values) for name, values in columns.items()},
        {name: ("line", values) for name, values in coords.items()},
    )


def label_maps(maps: Mapping[Key, Array], grid: Grid) -> xr.Dataset:
    """Return maps, each (MAPS, cells), over `map`."""
    grid = deepcopy(grid)  # as its arrays end up in the user's hands
    dims = ("map", *grid.dims)
    return xr.Dataset(
        {
            name: (dims, grid.scatter(np.stack(values)), {"long_name": MAPS[name]})
            for name, values in zip(MAPS, zip(*maps.values(), strict=True), strict=True)
        },
        {"map": [str(key) for key in maps], **labels.grid_coords(grid)},
    )


def as_curves(series: Sequence[Array], members: int) -> Array:
    """Turn several series, each (runs, points), into (CURVES, series, points)."""
    values = np.stack(series, 1).astype("f8")
    quantiles = np.quantile(values[1 : members + 1], list(QUANTILES.values()), axis=0)
    return np.concatenate([values[:1], quantiles])


def with_facts(
    result: xr.Dataset, store: Store, sampling: Sampling, warnings: Sequence[str]
) -> xr.Dataset:
    """Add the attributes that every result has, and give its warnings."""
    for message in warnings:
        warn(message)
    model = store.header
    return result.assign_attrs(
        verdict=worst(result["verdict"].values.tolist()),
        warnings="\n".join(warnings),
        training_years=model.samples,
        training=listing(f"{run.name} ({span_text(run.years)})" for run in model.runs),
        emulated_model=model.provenance["esm"],
        emulator_version=__version__,
        members=len(sampling.members),
        seed=sampling.seed,
        model_hash=store.hash,
    )
