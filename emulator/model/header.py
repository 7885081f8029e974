"""The small facts about an emulator, which every operation may use.

An emulator is a `Header` and the arrays of `layout`. The header says what those arrays mean: which
variables, cells and years they cover, and what the response is a function of.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import Season
from emulator.core.grid import Grid
from emulator.core.messages import listing
from emulator.core.samples import Run, Variable
from emulator.core.units import degrees_per_kelvin, is_difference
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, RATIO, Bounded, Kind, Ratio
from emulator.core.years import span_text
from emulator.drivers.driver import Driver
from emulator.model.bounded import BoundedValues
from emulator.model.fit_error import FitError
from emulator.model.layout import ARRAYS
from emulator.model.marginals import Differences, Factors, Marginal
from emulator.model.multipliers import Chains
from emulator.model.ordering import Ordering
from emulator.model.predictors import Predictors, Terms
from emulator.model.response import Design
from emulator.model.settings import Settings


class Format(Protocol):
    """The file format that an emulator belongs to. It says what is kept, and how it is hashed."""

    @property
    def version(self) -> int: ...

    @property
    def arrays(self) -> Sequence[str]:
        """Those of ARRAYS that the format has."""

    def hash(self, header: "Header", checksums: Mapping[str, list[str]]) -> str: ...


@dataclass(frozen=True)
class Adjustment:
    """What an emulator records of one adjustment."""

    years: range
    observed: tuple[str, ...]  # the variables that the observations had
    inferred: tuple[str, ...]  # anchors that they lacked, and that moved with their extremes
    global_mean: float  # K, on the ESM's scale: the mean over `years`
    terms: tuple[float, ...]  # the mean of each term over `years`
    cell_size: float = 0.0  # degrees: that of the model's cells, if observed places shared them

    @property
    def variables(self) -> tuple[str, ...]:
        """Those whose own columns were changed."""
        return self.observed + self.inferred


@dataclass(frozen=True, eq=False)
class Header:
    """All of an emulator but its arrays. docs/file-format.md describes each fact."""

    format: Format
    variables: tuple[Variable, ...]
    runs: tuple[Run, ...]
    grid: Grid
    calendar: str
    months: int  # steps in a year: 1 or 12
    samples: int
    modes: int
    settings: Settings
    predictors: Predictors
    expected_slopes: dict[str, float]  # of each variable per K, far outside the trained range
    weight_step: float
    true_global_mean: bool
    probes: list[list[float]]  # latitude and longitude of the cells in the fingerprints
    provenance: dict[str, Any]  # where it came from, as plain values: not part of the hash
    fit_error: FitError | None = None  # None if all members share one response
    ratio_widening: float = 1.0  # multiplies that error in the columns that hold factors
    orderings: tuple[Ordering, ...] = ()
    precipitation: tuple[str, ...] = ()  # its name, and then those of its parts, such as snowfall
    season: Season = ()  # of an annual model whose values cover only some months
    hidden: tuple[Variable, ...] = ()  # reduced away, but others need them: see `needed_for`
    preindustrial: float | None = None  # K: the ESM's global mean then, if the user gave it
    adjustments: tuple[Adjustment, ...] = ()  # to observations, the earliest first
    learnt_from_days: tuple[str, ...] = ()  # the variables with their own rates of `day_change`
    optional_arrays: tuple[str, ...] = ()  # those that it has, of the ones that are optional

    @property
    def arrays(self) -> list[str]:
        """Those of ARRAYS that this emulator can have."""
        held = [*self.optional_arrays, *(["adjustment"] if self.adjustments else [])]
        return [name for name in self.format.arrays if name in held or not ARRAYS[name].is_optional]

    @property
    def stored_variables(self) -> tuple[Variable, ...]:
        """The variables of the arrays, in their order."""
        return self.variables + self.hidden

    @property
    def trained_range(self) -> tuple[float, float]:
        """The lowest and highest smoothed global mean of the training runs, in K."""
        return self.predictors.warming.lowest, self.predictors.warming.highest

    @property
    def source_files(self) -> list[str]:
        """The names of the files that it was trained on, or adjusted to."""
        origins = [self.provenance, *self.provenance.get("adjusted_to", [])]
        return [file for origin in origins for file in origin["files"]]

    def adjustment_origins(self) -> list[str]:
        """Say in a line what each adjustment was to."""
        stored = {variable.name for variable in self.stored_variables}
        lines = []
        origins = self.provenance.get("adjusted_to", [])
        for record, origin in zip(self.adjustments, origins, strict=True):
            names = listing((name for name in record.observed if name in stored), 40)
            lines.append(
                f"{names or 'nothing kept'} to {listing(origin['files'], 3) or 'data in memory'}, "
                f"{span_text(record.years)}, at a global mean of {record.global_mean:.2f} K from "
                f"{origin['global_mean']}"
            )
        return lines

    def index_of(self, name: str) -> int:
        return [variable.name for variable in self.stored_variables].index(name)

    def ordering(self, index: int) -> Ordering | None:
        """Say how a variable is made from another, if its columns hold only the gap."""
        name = self.stored_variables[index].name
        return next((found for found in self.orderings if found.variable == name), None)

    def whole_of(self, index: int) -> int | None:
        """Return the precipitation, if a variable's columns hold only its share of that."""
        is_part = self.stored_variables[index].name in self.precipitation[1:]
        return self.index_of(self.precipitation[0]) if is_part else None

    def with_anchors(self, indices: Sequence[int]) -> list[int]:
        """Return these variables, followed by the others that they are made from."""
        orderings = filter(None, map(self.ordering, indices))
        anchors = [self.index_of(ordering.anchor) for ordering in orderings]
        return list(dict.fromkeys([*indices, *anchors]))

    def generated_with(self, indices: Sequence[int]) -> list[int]:
        """Return these variables, followed by their anchors and by the wholes they are parts of."""
        wholes = [whole for whole in map(self.whole_of, indices) if whole is not None]
        return self.with_anchors([*indices, *wholes])

    def needed_for(self, indices: Sequence[int]) -> list[int]:
        """Return these variables, followed by the others that their members or days depend on.

        The days of a minimum or maximum follow the mean temperature or, without one, both extremes.
        """
        roles = [variable.role for variable in self.stored_variables]
        has_extreme = any(roles[index] in (MINIMUM, MAXIMUM) for index in indices)
        leaders = [MEAN] if MEAN in roles else [MINIMUM, MAXIMUM]
        needed = self.generated_with(indices)
        if has_extreme and self.months == 12:
            needed += [roles.index(role) for role in leaders if role in roles]
        return self.with_anchors(needed)

    def last_adjustment(self, index: int) -> Adjustment | None:
        """Return the one that last changed a variable's own columns."""
        name = self.stored_variables[index].name
        return next((one for one in self.adjustments[::-1] if name in one.variables), None)

    def fit_error_of(self, index: int) -> FitError | None:
        if self.fit_error and isinstance(self.marginal(index), Factors):
            return self.fit_error.widened(self.ratio_widening)
        return self.fit_error

    def error_pivot(self, index: int) -> Array | None:
        """Say where the fit's error vanishes, if a variable was adjusted. See `turn_about`."""
        error, adjustment = self.fit_error_of(index), self.last_adjustment(index)
        return error.pivot(adjustment.terms) if error and adjustment else None

    def marginal(self, index: int) -> Marginal:
        """Return that of the columns which are stored for a variable."""
        variable = self.stored_variables[index]
        kind = RATIO if self.ordering(index) else variable.kind
        if self.whole_of(index) is not None:
            kind = Bounded(0.0, 1.0)
        # The plain responses count only the mean and the slope, as they did in format 1.
        fitted = 1 + len(self.predictors.names) if self.settings.shape.pooled else 2
        return marginal_for(kind, self.samples, fitted, self.expected_slopes[variable.name])

    def chains(self) -> Chains:
        return Chains.link((run.samples for run in self.runs), self.samples)

    def design(self) -> Design:
        """Return what the columns were regressed on."""
        return Design(self.predictors.of_samples(self.runs), self.chains().predecessor)

    def terms(self, driver: Driver) -> Terms:
        return self.predictors.of_driver(driver, self.runs)

    def shape(self, name: str) -> tuple[int, ...]:
        sizes = {
            "variable": len(self.stored_variables),
            "month": self.months,
            "cell": self.grid.size,
            "coefficient": 1 + len(self.predictors.names),
            "knot": self.settings.knots,
            "sample": self.samples,
            "mode": self.modes,
        }
        return tuple(dim if isinstance(dim, int) else sizes[dim] for dim in ARRAYS[name].dims)

    def empty(self, *names: str) -> dict[str, Array]:
        return {name: np.empty(self.shape(name), ARRAYS[name].dtype) for name in names}


def expected_slopes(variables: Sequence[Variable]) -> dict[str, float]:
    """Return how much each variable should change per K, far outside what it was trained on.

    A temperature is expected to follow the globe. Of anything else, nothing is expected.
    """
    return {
        variable.name: 0.0 if is_difference(variable) else degrees_per_kelvin(variable.units)
        for variable in variables
    }


def marginal_for(kind: Kind, samples: int, coefficients: int, expected_slope: float) -> Marginal:
    match kind:
        case Bounded():
            return BoundedValues(samples, kind.lowest, kind.highest)
        case Ratio():
            return Factors(samples)
    return Differences(samples, coefficients, expected_slope)
