"""Move an emulator onto the observations' cells and to their climate, some cells at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from emulator.adjust.method import Blend, Method, Observed
from emulator.adjust.observations import Observations
from emulator.core.arrays import Array, divide
from emulator.core.messages import track
from emulator.core.scratch import cell_blocks, scratch_space
from emulator.core.threads import Pool, thread_count
from emulator.model import eofs
from emulator.model.header import Header
from emulator.model.layout import (
    ARRAYS,
    COLUMN_ARRAYS,
    by_cell,
    columns_at,
    put_columns,
)
from emulator.model.multipliers import random_stream
from emulator.model.predictors import Terms
from emulator.model.store import InScratch, Store

MOST_THREADS = 4  # each holds a block of loadings several times over
NARROWEST_GAP = 1e-3  # K; keeps the weight 1 / gap finite
UNADJUSTED = (0.0, 0.0, 1.0)  # in the array "adjustment": before, after and widening


def inferred_anchors(header: Header, observed: list[str]) -> list[str]:
    """Name the anchors that were not observed, though an extreme that is made from them was."""
    anchors = (one.anchor for one in header.orderings if one.variable in observed)
    return [name for name in dict.fromkeys(anchors) if name not in observed]


def adjusted_store(
    store: Store, header: Header, observations: Observations, blend: Blend, terms: Terms
) -> Store:
    """Make the emulator that `header` describes. A large one lies on disk until it is saved.

    `blend` finds the model's cells around each observed one, and `terms` are of the observed years.
    """
    adjuster = _Adjuster(store, observations, blend, terms, store.header.design().terms)
    space = scratch_space(_stored_bytes(header), "Adjusting")
    spans = cell_blocks(header.grid.size, header.months)

    def adjust_block(block: int) -> None:
        for variable, arrays in enumerate(adjuster.variables_at(spans[block])):
            for name, array in arrays.items():
                space.put((name, variable, block), array)

    with Pool(min(thread_count(), MOST_THREADS)) as pool:
        pool.each(adjust_block, track(range(len(spans)), "Adjusting"))
    whole = {name: store.take(name, None, None) for name in store.essential if not by_cell(name)}
    adjusted = InScratch(header, space, whole, training_data=None)
    return adjusted if space.folder else adjusted.in_memory()


def _stored_bytes(header: Header) -> int:
    names = [name for name in header.arrays if name != "training_data"]
    return sum(prod(header.shape(name)) * np.dtype(ARRAYS[name].dtype).itemsize for name in names)


@dataclass(frozen=True, eq=False)
class _Adjuster:
    """Adjusts any of the observed cells. The result for one does not depend on the others."""

    store: Store
    observations: Observations
    blend: Blend
    terms: Terms  # of the observed years
    trained: Terms  # of the training years

    @property
    def header(self) -> Header:
        return self.store.header

    def variables_at(self, cells: slice) -> Iterator[dict[str, Array]]:
        """Yield each variable's arrays (months, cells, ...) for some observed cells."""
        sources, positions = np.unique(self.blend.sources[cells], return_inverse=True)
        weights = self.blend.weights[cells]
        blend = Blend(positions.reshape(weights.shape), weights)
        climate = _Climate(self, cells, sources, blend)
        for index in range(len(self.header.stored_variables)):
            arrays = {name: self._empty(name, len(weights)) for name in COLUMN_ARRAYS}
            put_columns(arrays, climate.columns[index], slice(None))
            arrays["adjustment"] = self._empty("adjustment", len(weights))
            arrays["adjustment"][...] = self._record(climate, index, sources, blend)
            for name in self.header.optional_arrays:
                arrays[name] = self._blended(name, index, sources, blend)
            varies = arrays["table_levels"][..., -1] > 0
            yield arrays | self._loadings(index, sources, blend, varies)

    def _empty(self, name: str, cells: int) -> Array:
        shape = (self.header.months, cells, self.header.shape(name)[-1])
        return np.empty(shape, ARRAYS[name].dtype)

    def _record(self, climate: "_Climate", index: int, sources: Array, blend: Blend) -> Array:
        """Return how large the adjustment is (months, cells, 3), or else how large the last was."""
        if index in climate.changes:
            return np.stack(climate.changes[index], -1).reshape(self.header.months, -1, 3)
        if not self.header.adjustments:
            return np.array(UNADJUSTED)
        return self._blended("adjustment", index, sources, blend)

    def _blended(self, name: str, index: int, sources: Array, blend: Blend) -> Array:
        """Return an array (months, cells, ...) as the mean of the model's cells around each."""
        old = self.store.take(name, [index], sources)[0]
        return blend.mean(old.transpose(0, 2, 1)).transpose(0, 2, 1).astype(old.dtype)

    def _loadings(
        self, index: int, sources: Array, blend: Blend, varies: Array
    ) -> dict[str, Array]:
        """Blend the loadings. `varies` (months, cells) marks the columns that need some."""
        old_steps = self.store.take("loadings", [index], sources)[0]
        old_scale = self.store.take("loading_scale", [index], sources)[0]
        steps = old_steps[:, blend.nearest]
        scale = old_scale[:, blend.nearest]
        for month in range(self.header.months):
            # A cell that is one of the model's keeps its loadings, bit for bit.
            is_silent = scale[month, :, 0] == 0
            changed = np.flatnonzero((blend.weights[:, 0] < 1) | (is_silent & varies[month]))
            mixed = np.zeros((len(changed), self.header.modes), "f4")
            for source, weight in zip(
                blend.sources[changed].T, blend.weights[changed].T, strict=True
            ):
                shares = weight[:, None].astype("f4") * old_scale[month, source]
                mixed += shares * old_steps[month, source]
            for row in np.flatnonzero(~mixed.any(1) & varies[month, changed]):
                # The ESM never varies here, so it has no pattern to lend: make one up.
                cell = int(sources[blend.nearest[changed[row]]])
                mixed[row] = random_stream(0, month, cell).standard_normal(self.header.modes)
            # With unit length again, scores are standard normal and their products stay exact.
            mixed = divide(mixed, np.linalg.norm(mixed, axis=1, keepdims=True))
            packed = eofs.pack_loadings(mixed, self.header.settings.tolerance)
            steps[month, changed] = packed.steps
            scale[month, changed] = packed.scale
        return {"loadings": steps, "loading_scale": scale}


class _Change(NamedTuple):
    """How large the adjustment of some columns is. Each is (columns,)."""

    before: Array  # the mean over the observed years
    after: Array
    widening: Array


class _Climate:
    """The adjusted response, spread and tables of all variables at some cells."""

    def __init__(self, adjuster: _Adjuster, cells: slice, sources: Array, blend: Blend) -> None:
        self._adjuster = adjuster
        self._header = adjuster.header
        header = adjuster.header
        arrays = adjuster.store.read("forced", None, sources)
        variables = range(len(header.stored_variables))
        self._methods = [Method.of(header.marginal(i), arrays["table_scores"]) for i in variables]
        by_column = {
            name: arrays[name].reshape(len(arrays[name]), -1, arrays[name].shape[-1])
            for name in COLUMN_ARRAYS
        }
        blend = blend.in_each_month(header.months, len(sources))
        self.columns = [
            method.blend(columns_at(by_column, index), blend)
            for index, method in enumerate(self._methods)
        ]
        self.changes: dict[int, _Change] = {}

        observations = adjuster.observations
        self._values = {
            header.index_of(name): observations.take(name, cells)
            .reshape(len(observations.years), -1)
            .astype("f8")
            for name in observations.names
        }
        for name in inferred_anchors(header, list(observations.names)):
            self._values[header.index_of(name)] = self._infer(name)
        for index in list(self._values):
            if header.ordering(index) is None:
                self._adjust_with_extremes(index)

    def _forced(self, index: int) -> Array:
        """Return the present response (years, columns) of a variable's own columns."""
        return self._methods[index].forced(self.columns[index], self._adjuster.terms)

    def _infer(self, anchor: str) -> Array:
        """Put an unobserved mean where the ESM has it: by one extreme, or between the two."""
        estimates = []
        weights = []
        for index, values in self._values.items():
            ordering = self._header.ordering(index)
            if ordering and ordering.anchor == anchor:
                gap = self._forced(index)
                estimates.append(values - ordering.offset - ordering.sign * gap)
                weights.append(1 / np.maximum(gap, NARROWEST_GAP))
        return np.asarray(np.average(estimates, 0, weights))

    def _adjust_with_extremes(self, index: int) -> None:
        """Adjust a variable, and then the gaps of those that are made from it."""
        header = self._header
        values = self._values[index]
        before = self._forced(index)
        widening = self._adjust(index, values, np.nanmean(values, 0))
        after = self._forced(index)
        self.changes[index] = _Change(before.mean(0), after.mean(0), widening)

        for ordering in header.orderings:
            if header.index_of(ordering.anchor) != index:
                continue
            extreme = header.index_of(ordering.variable)
            extreme_before = ordering.join(before, self._forced(extreme))
            gap_widening = np.ones_like(widening)
            if extreme in self._values:
                own = self._values[extreme]
                # The two may lack different years, so the mean gap is taken from the response.
                climate = np.nanmean(ordering.gap(own, after), 0).clip(0)
                gap_widening = self._adjust(extreme, ordering.gap(own, values).clip(0), climate)
            extreme_after = ordering.join(after, self._forced(extreme))
            change = _Change(extreme_before.mean(0), extreme_after.mean(0), gap_widening)
            self.changes[extreme] = change

    def _adjust(self, index: int, values: Array, climate: Array) -> Array:
        """Replace a variable's columns, and return the factor on their spread."""
        observed = Observed(
            values=values,
            climate=climate,
            months=self._header.months,
            terms=self._adjuster.terms,
            trained=self._adjuster.trained,
            is_gap=self._header.ordering(index) is not None,
        )
        adjusted = self._methods[index].adjust(self.columns[index], observed)
        self.columns[index] = adjusted.columns
        return adjusted.widening
