"""An emulator as validation sees it: its description, and members one tile of cells at a time."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from emulator.adjust import summary as adjustment_summary
from emulator.api import summary
from emulator.api.emulator import Emulator, stripped
from emulator.core.arrays import Array
from emulator.core.messages import holding_messages
from emulator.core.samples import Run, Variable
from emulator.core.threads import Pool
from emulator.core.years import LAST_YEAR
from emulator.generate.drivers import as_driver
from emulator.generate.monthly import forced_cells
from emulator.generate.options import check_sampling
from emulator.generate.planning import plan_parts
from emulator.generate.request import Request
from emulator.generate.selection import choose_variables
from emulator.generate.sources import source_for
from emulator.model import reducer
from emulator.model.predictors import sample_means
from emulator.model.store import Store

# --- What an emulator covers, for the parts of the package that build on the API.


class Description:
    def __init__(self, store: Store) -> None:
        self._store = store
        header = store.header
        self.esm: str = header.provenance["esm"]
        self.variables = header.variables  # the temperature first, if there is one
        self.grid = deepcopy(header.grid)  # as its arrays end up in the user's hands
        self.months = header.months  # steps in a year: 1 or 12
        self.runs = header.runs  # those it was trained on, with their smoothed global means
        self.samples = header.samples
        self.sample_means = sample_means(header.runs)  # (samples,) K
        self.smoothing = header.settings.smoothing
        self.true_global_mean = header.true_global_mean  # or a mean over land or a region only
        self.probes = np.array(header.probes)  # (probes, 2): latitude and longitude
        self.predictors = header.predictors.given  # the names of the user's own
        self.is_adjusted = bool(header.adjustments)  # to observations
        self.draws_fit_error = header.fit_error is not None
        self.has_training_data = "training_data" in store.names

    def variable(self, name: str | None = None) -> Variable:
        """Return the variable of that name, or the first."""
        return self.variables[choose_variables(self._store.header, name)[0]]

    @property
    def knot_scores(self) -> Array:
        """The normal scores (knots,) at which the tables hold a value, as float64."""
        return self._store.read("distribution", [0], np.array([0]))["table_scores"].astype("f8")

    def fingerprints(self) -> Array:
        """Return (samples, variables, probes): each training year's first month at the probes."""
        stored = self._store.read("recognise_training_years")["fingerprints"]
        return stored[: len(self.variables)].transpose(1, 0, 2)


def describe(emu: Emulator) -> Description:
    return Description(emu._store)


# --- An emulator as validation sees it: its description, and members one tile of cells at a time.


class ModelView(Description):
    """Some variables and cells of an emulator. Its members are those of the whole."""

    def __init__(
        self, emu: Emulator, variables: str | Sequence[str] | None = None, region: Any = None
    ) -> None:
        super().__init__(stripped(emu._store, variables, region))
        self.hash = emu.hash

    def ensemble(
        self, run: Run, years: range, members: int, seed: int, weather: int, pool: Pool
    ) -> "TiledEnsemble":
        """Draw members for some years of a run's smoothed global mean.

        With `weather` 0 they are those of `generate`. Any other number gives them other weather,
        but the same error of the fit, which the real emulator too has in all held-out runs alike.
        """
        predictors = {
            name: xr.DataArray(values, {"year": run.years}, name=name)
            for name, values in run.predictors.items()
        }
        # What is said about a driver advises those who chose it, and here nobody did.
        with holding_messages():
            (part,) = plan_parts(self._store, as_driver(run), years, {"predictors": predictors})
        sampling = check_sampling(members, seed, "multipliers")
        request = sampling.applied_to(part.request, self._store.header)
        # Weather belongs to the calendar year, and the response to the driver alone. So other
        # years, beyond any that a user can ask for, give the same climate with other weather.
        later = weather * (LAST_YEAR + 1)
        request = replace(request, years=range(years.start + later, years.stop + later))
        return TiledEnsemble(self._store, request, pool)


class TiledEnsemble:
    """Members whose noise is drawn once. Any thread can then ask for their values in any cells."""

    def __init__(self, store: Store, request: Request, pool: Pool) -> None:
        self._store = store
        self._request = request
        self._source = source_for(store, request)
        self._draws = list(pool.map(self._source.noise, request.members))
        self._calling_thread = Pool(1)

    def members(self, variable: int, tile: slice) -> Array:
        """Return (members, steps, cells) in the variable's own units."""
        places = np.arange(tile.stop - tile.start)
        values = np.empty((len(self._draws), self._request.steps, len(places)), "f4")
        self._source.fill(
            self._calling_thread, self._draws, {variable: values}, places, first_cell=tile.start
        )
        return values

    def forced(self, variable: int, tile: slice) -> Array:
        """Return the forced response (steps, cells)."""
        field = self._request.fields[variable]
        request = replace(self._request, fields=(field,), cells=np.arange(tile.start, tile.stop))
        return forced_cells(self._store, request)[0]


# --- What the commands report about an emulator, beyond its public methods.


def facts(emu: Emulator) -> dict[str, Any]:
    """Return what `repr` shows, as values that fit in JSON."""
    return summary.facts(emu._store)


def adjustment_lines(emu: Emulator) -> list[str]:
    """Say what an emulator was adjusted to, and by how much."""
    return adjustment_summary.lines(emu._store.header, adjustment_summary.facts(emu._store))


def introduced_error(before: Emulator, after: Emulator) -> dict[str, tuple[float, float]]:
    """Measure how far `reduce` moved the members of two emulators on the same cells.

    Returns {variable: (rms over all cells, rms in the worst cell)} in standard deviations,
    or nothing if no bit moved.
    """
    if after.hash == before.hash:
        return {}
    return reducer.introduced_error(before._store, after._store)
