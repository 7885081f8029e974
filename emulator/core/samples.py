"""What the readers hand to training: variables, runs, and one matrix of distinct years."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import Season
from emulator.core.grid import Grid
from emulator.core.scratch import ScratchArray
from emulator.core.variables import (
    FRESH_SNOW,
    MEAN,
    RAIN,
    RAINFALL,
    SNOWFALL,
    WIND,
    Kind,
    is_rain_by_name,
    is_sure_name,
    own_role,
    role_of,
    wind_height,
)

FEWEST_SAMPLES = 10
MOST_SAMPLES = 32_767  # doubled ranks must fit in 16 bits
TRAINING_OVERHEAD = 1.7  # peak memory over the size of the samples, if nothing goes to disk

Matrix: TypeAlias = Array | ScratchArray  # (samples, variables, months, cells)


def cells_of(values: Matrix, variable: int, cells: slice | Array) -> Array:
    """Return (samples, months, cells) of one variable, for cells in ascending order."""
    if isinstance(values, ScratchArray):
        return values.take(variable, cells)
    return np.ascontiguousarray(values[:, variable][..., cells])


@dataclass(frozen=True)
class Variable:
    """What an emulator or a weather keeps of a variable, besides its values."""

    name: str
    units: str
    kind: Kind
    standard_name: str = ""  # empty unless it is a valid CF name
    long_name: str = ""
    cell_methods: str = ""  # over time, such as "time: maximum"; empty for a plain mean

    @property
    def role(self) -> str:
        """The CMIP name of its quantity in lower case, or its own name if that is unknown."""
        return role_of(self.name, self.standard_name, self.long_name, self.cell_methods)


def claimants(
    variables: Sequence[Variable], temperature: str | None = None
) -> dict[str, list[str]]:
    """Return the names that have the best claim to each role, which is one unless it is unclear.

    A variable that loses its role to another stands for itself. `temperature` is the user's choice.
    """
    roles = {one.name: MEAN if one.name == temperature else one.role for one in variables}
    if {SNOWFALL, FRESH_SNOW} & set(roles.values()):
        for one in variables:
            is_total = "precipitation" in f"{one.standard_name} {one.long_name}".lower()
            if roles[one.name] == RAIN and is_rain_by_name(one.name) and not is_total:
                roles[one.name] = RAINFALL
    claims = {
        one.name: (
            one.name == temperature,
            is_sure_name(one.name),
            role_of(one.name) == one.role,  # by its name, if only a loose one
            one.role == WIND and wind_height(one.name, one.long_name) == 10,
        )
        for one in variables
    }
    found: dict[str, list[str]] = {}
    for name, role in roles.items():
        best = max(claims[rival] for rival in roles if roles[rival] == role)
        found.setdefault(role if claims[name] == best else own_role(name), []).append(name)
    return found


@dataclass(frozen=True, eq=False)
class Run:
    """One experiment and member, with the history that leads into it."""

    name: str
    years: Array  # (years,) int64, consecutive
    samples: Array  # (years,) int64: the sample that holds each year
    global_mean: Array  # (years,) float64, absolute K: as read in Samples, smoothed in a model
    predictors: dict[str, Array] = field(default_factory=dict)  # the user's own, each (years,)

    @property
    def span(self) -> range:
        return range(self.years[0], self.years[-1] + 1)


def mean_by_year(runs: Sequence[Run], series: Sequence[Array]) -> tuple[Array, Array]:
    """Return the runs' years, and the mean of their series in each. Shared years count once."""
    samples = np.concatenate([run.samples for run in runs])
    weights = 1 / np.bincount(samples)[samples]
    years, position = np.unique(np.concatenate([run.years for run in runs]), return_inverse=True)
    sums = np.bincount(position, np.concatenate(series) * weights)
    return years, sums / np.bincount(position, weights)


class Measure(NamedTuple):
    """What training wants to know of each month's days, where its files are daily."""

    size: int  # how many statistics
    write: Callable[[Array, Array], None]  # from float32 (days, cells), into (size, cells)


@dataclass(frozen=True, eq=False)
class Samples:
    """Distinct model years, numbered in order of first appearance in the runs."""

    values: Matrix  # (samples, variables, months, cells) float32, finite; months is 1 or 12
    variables: tuple[Variable, ...]
    runs: tuple[Run, ...]  # sorted by name
    grid: Grid
    calendar: str  # a canonical CF name
    true_global_mean: bool  # False if the mean is over land or a region only
    esm: str  # the climate model's name, or empty
    files: tuple[str, ...]  # sorted names, with folders only where two files have one name
    notes: tuple[str, ...]  # what was assumed, dropped or mended
    scenarios: tuple[str, ...] = ()  # of each run: its experiment, or its name without the member
    origins: tuple[dict[str, str], ...] = ()  # of what was fetched: address, version and licence
    season: Season = ()
    accepted: tuple[str, ...] = ()  # the doubts that arose, and that the user accepted
    # By variable, a `Measure` of its days (samples, statistics, 12, cells). NaN where it had none.
    measures: Mapping[str, Matrix] = field(default_factory=dict)
