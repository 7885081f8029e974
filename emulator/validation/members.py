"""The members that a held-out run is compared with, made one tile of cells at a time."""

from dataclasses import replace

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.doubts import DOUBTS, Accepted
from emulator.core.messages import holding_messages
from emulator.core.samples import Run
from emulator.core.threads import Pool
from emulator.core.years import LAST_YEAR
from emulator.generate.call import Call, Sampling
from emulator.generate.drivers import as_driver
from emulator.generate.monthly import forced_cells, source_for
from emulator.generate.planning import plan_parts
from emulator.generate.request import Request
from emulator.model.store import Store


def request_for(
    store: Store, run: Run, years: range, members: int, seed: int, draw: int
) -> Request:
    """Ask for members in some years of a run's smoothed global mean.

    With `draw` 0 they are those of `generate`. Any other number gives them other variability, but
    the same error of the fit, which the real emulator too has in all held-out runs alike.
    """
    predictors = {
        name: xr.DataArray(values, {"year": run.years}, name=name)
        for name, values in run.predictors.items()
    }
    sampling = Sampling.checked(members, seed)
    # What is said about a driver advises those who chose it, and here nobody did.
    call = Call(
        as_driver(run),
        years=years,
        smoothing=0,
        predictors=predictors,
        accepted=Accepted.from_keyword(DOUBTS),
        sampling=sampling,
    )
    with holding_messages():
        (part,) = plan_parts(store, call)
    # Variability belongs to the calendar year, and the response to the driver alone. So other
    # years, beyond any that a user can ask for, give the same climate with other variability.
    later = draw * (LAST_YEAR + 1)
    return replace(part.request, years=range(years.start + later, years.stop + later))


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
