"""An emulator as validation sees it: its description, and members one tile of cells at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from emulator.api.cropping import stripped
from emulator.api.description import Description
from emulator.api.drivers import as_driver
from emulator.api.emulator import Emulator
from emulator.api.members import check_sampling
from emulator.api.requests import plan_parts
from emulator.base.arrays import Array
from emulator.base.messages import holding_messages
from emulator.base.resources import Pool
from emulator.domain.request import Request
from emulator.domain.samples import Run
from emulator.domain.years import LAST_YEAR
from emulator.engine.forced import forced_cells
from emulator.engine.sources import source_for
from emulator.model.store import Store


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
