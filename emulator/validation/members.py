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
from emulator.generate.monthly import MonthlySource
from emulator.generate.planning import plan_parts
from emulator.model.store import Store


def driven_by(run: Run, call: Call) -> Call:
    """Give a call a run's smoothed global mean and its predictors, as they are.

    What planning says about a driver advises those who chose it, and nobody chose this one. So
    plan the call while holding messages.
    """
    predictors = {
        name: xr.DataArray(values, {"year": run.years}, name=name)
        for name, values in run.predictors.items()
    }
    accepted = Accepted.from_keyword(DOUBTS)
    return replace(
        call, driver=as_driver(run), smoothing=0, predictors=predictors, accepted=accepted
    )


class Ensemble:
    """Members for some years of a held-out run. Their noise is drawn once, for all cells."""

    def __init__(
        self, store: Store, run: Run, years: range, sampling: Sampling, draw: int, pool: Pool
    ) -> None:
        """With `draw` 0 they are those of `generate`.

        Any other number gives them other variability, but the same error of the fit, which the
        real emulator too has in all held-out runs alike.
        """
        with holding_messages():
            (part,) = plan_parts(store, driven_by(run, Call(years=years, sampling=sampling)))
        # Variability belongs to the calendar year, and the response to the driver alone. So other
        # years, beyond any that a user can ask for, give the same climate with other variability.
        later = draw * (LAST_YEAR + 1)
        self.request = replace(part.request, years=range(years.start + later, years.stop + later))
        at_one_cell = MonthlySource(store, replace(self.request, cells=np.arange(1)))
        self.draws = list(pool.map(at_one_cell.noise, sampling.members))


class TiledEnsemble:
    """An ensemble on the cells that a store holds. Any thread can ask for any tile of them."""

    def __init__(self, store: Store, ensemble: Ensemble) -> None:
        request = replace(ensemble.request, grid=store.header.grid)
        assert request.driver is not None
        self._source = MonthlySource(store, request)
        self._terms = store.header.terms(request.driver)
        self._draws = ensemble.draws
        self._calling_thread = Pool(1)

    def members(self, variable: int, tile: slice) -> Array:
        """Return (members, steps, cells) in the variable's own units."""
        places = np.arange(tile.stop - tile.start)
        values = np.empty((len(self._draws), self._source.request.steps, len(places)), "f4")
        self._source.fill(
            self._calling_thread, self._draws, {variable: values}, places, first_cell=tile.start
        )
        return values

    def forced(self, variable: int, tile: slice) -> Array:
        """Return the forced response (years, months, cells)."""
        return self._source.forced(variable, self._terms, tile)
