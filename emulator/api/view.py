"""What the pictures need to know of an emulator."""

from copy import deepcopy

import numpy as np

from emulator.api.emulator import Emulator
from emulator.core.arrays import Array
from emulator.core.samples import Variable
from emulator.generate.selection import choose_variables
from emulator.model.predictors import sample_means
from emulator.model.store import Store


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
