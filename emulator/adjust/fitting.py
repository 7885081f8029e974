"""Move an emulator onto the observations' cells and to their climate, some cells at a time.

A first pass over the observations finds their means at the model's scale, which `local` needs. The
second makes each block of the new emulator: its response and tables by `method`, and its loadings.
Both keep their results in scratch space, so memory holds only the blocks under way.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from emulator.adjust import local
from emulator.adjust.local import Local, Means, Neighbourhood
from emulator.adjust.method import Method, Observed
from emulator.adjust.observations import Observations
from emulator.adjust.summary import Size
from emulator.adjust.surroundings import Blend, surroundings
from emulator.core.arrays import Array
from emulator.core.messages import track
from emulator.core.scratch import cell_blocks, scratch_space
from emulator.core.threads import Pool, thread_count
from emulator.model import eofs
from emulator.model.header import Header
from emulator.model.layout import ARRAYS, COLUMN_ARRAYS, by_cell, columns_at, put_columns
from emulator.model.multipliers import random_stream
from emulator.model.parts import Part, Product, correlation, shares
from emulator.model.predictors import Terms
from emulator.model.store import InScratch, Store

MOST_THREADS = 4  # each holds a block of loadings several times over
NARROWEST_GAP = 1e-3  # K; keeps the weight 1 / gap finite
LOADING_ARRAYS = ("loadings", "loading_scale")  # in the order of Loadings
FAINT = 1e-6  # a made-up pattern counts only where no cell around has a real one
UNADJUSTED = (0.0, 0.0, 1.0)  # in the array "adjustment": before, after and widening


def inferred_anchors(header: Header, observed: list[str]) -> list[str]:
    """Name the anchors that were not observed, though an extreme that is made from them was."""
    anchors = (one.anchor for one in header.orderings if one.variable in observed)
    return [name for name in dict.fromkeys(anchors) if name not in observed]


def adjusted_store(store: Store, header: Header, observations: Observations, terms: Terms) -> Store:
    """Make the emulator that `header` describes. A large one lies on disk until it is saved.

    The last of the header's adjustments is the one to make, and `terms` are of its years.
    """
    grid = observations.grid
    blend = surroundings(store.header.grid, grid.lat, grid.lon)
    neighbourhood = Neighbourhood(*blend.at(slice(None)))
    whole = {name: store.take(name, None, None) for name in store.essential if not by_cell(name)}
    spans = cell_blocks(grid.size, header.months)
    with Pool(min(thread_count(), MOST_THREADS)) as pool:
        around = _means_around(header, observations, neighbourhood, pool)
        patterns = min(len(observations.years), local.MOST_PATTERNS)
        if around:
            whole["modes"] = local.with_spare_modes(whole["modes"], patterns)
            header = _with_modes(header, whole["modes"].shape[1])
        if neighbourhood.has_neighbour.any():
            size = neighbourhood.cell_size(store.header.grid, grid)
            record = replace(header.adjustments[-1], cell_size=size)
            header = replace(header, adjustments=(*header.adjustments[:-1], record))
        design = header.design()
        carriers = local.weakest_modes(whole["modes"], design.predecessor, patterns)
        adjuster = _Adjuster(
            store, header, observations, blend, terms, design.terms, around, carriers
        )
        space = scratch_space(_stored_bytes(header), "Adjusting")

        def adjust_block(block: int) -> None:
            for variable, arrays in enumerate(adjuster.variables_at(spans[block])):
                for name, array in arrays.items():
                    space.put((name, variable, block), array)

        pool.each(adjust_block, track(range(len(spans)), "Adjusting"))
    adjusted = InScratch(header, space, whole, training_data=None)
    return adjusted if space.folder else adjusted.in_memory()


def _with_modes(header: Header, modes: int) -> Header:
    if modes == header.modes:
        return header
    eofs.check_tolerance(header.settings.tolerance, modes)
    step = max(header.weight_step, eofs.weight_step(header.settings.tolerance, modes))
    return replace(header, modes=modes, weight_step=step)


def _stored_bytes(header: Header) -> int:
    names = [name for name in header.arrays if name != "training_data"]
    return sum(prod(header.shape(name)) * np.dtype(ARRAYS[name].dtype).itemsize for name in names)


def _means_around(
    header: Header, observations: Observations, of_model: Neighbourhood, pool: Pool
) -> dict[int, Means]:
    """Make the first pass, for each variable whose places are finer than its patterns."""
    *earlier, record = header.adjustments
    # A variable that earlier adjustments left alone still has the patterns of the ESM's cells.
    size = max((one.cell_size for one in earlier), default=0.0)
    of_esm = Neighbourhood.on_lattice(header.grid, size) if size else of_model
    spans = cell_blocks(header.grid.size, header.months)
    found = {}
    for name in record.variables:
        index = header.index_of(name)
        places = of_model if any(name in one.variables for one in earlier) else of_esm
        if places.has_neighbour.any():
            scores = pool.map(partial(_anomalies, header, observations, index), spans)
            blocks = zip(spans, scores, strict=True)
            found[index] = places.means(blocks, len(record.years), header.months)
    return found


def _anomalies(header: Header, observations: Observations, index: int, places: slice) -> Array:
    """Return the observed anomalies (years, columns) of what a variable's own columns hold."""

    def observed(name: str) -> Array:
        if name in observations.names:
            return observations.take(name, places)
        extremes = [one.variable for one in header.orderings if one.anchor == name]
        return np.asarray(
            np.mean([observed(one) for one in extremes if one in observations.names], 0)
        )

    values = observed(header.stored_variables[index].name)
    if ordering := header.ordering(index):
        values = ordering.gap(values, observed(ordering.anchor)).clip(0)
    if part := Part.of(header, index):
        values = shares(values, observations.whole_of(part, places))
    if header.marginal(index).cubed_knots:
        values = np.cbrt(values)  # nearly normal, as the scores are
    return local.anomalies(values.reshape(len(values), -1))


@dataclass(frozen=True, eq=False)
class _Adjuster:
    """Makes any block of the adjusted emulator."""

    store: Store
    header: Header  # the new one
    observations: Observations
    blend: Blend
    terms: Terms  # of the observed years
    trained: Terms  # of the training years
    around: dict[int, Means]  # for the variables that get local variability
    carriers: Array  # the modes that take on their remainders

    def variables_at(self, cells: slice) -> Iterator[dict[str, Array]]:
        """Yield each variable's arrays (months, cells, ...) for some observed cells."""
        sources, blend = self.blend.at(cells)
        count = len(blend.weights)
        climate = _Climate(self, cells, sources, blend)
        for index in range(len(self.header.stored_variables)):
            loadings = self._loadings(index, cells, climate.varies(index))
            if part := Part.of(self.header, index):
                of_whole = self._loadings(part.whole, cells, climate.varies(part.whole))
                climate.settle(part, correlation(loadings, of_whole).ravel())
            arrays = {name: self._empty(name, count) for name in COLUMN_ARRAYS}
            put_columns(arrays, climate.columns[index], slice(None))
            arrays["adjustment"] = self._empty("adjustment", count)
            arrays["adjustment"][...] = self._record(climate, index, sources, blend)
            for name in self.header.optional_arrays:
                arrays[name] = self._blended(name, index, sources, blend)
            yield arrays | dict(zip(LOADING_ARRAYS, loadings, strict=True))

    def _empty(self, name: str, cells: int) -> Array:
        shape = (self.header.months, cells, self.header.shape(name)[-1])
        return np.empty(shape, ARRAYS[name].dtype)

    def _record(self, climate: "_Climate", index: int, sources: Array, blend: Blend) -> Array:
        """Return how large the adjustment is (months, cells, 3), or else how large the last was."""
        if index in climate.changes:
            return np.stack(climate.changes[index], -1).reshape(self.header.months, -1, 3)
        if not self.store.header.adjustments:
            return np.array(UNADJUSTED)
        return self._blended("adjustment", index, sources, blend)

    def _blended(self, name: str, index: int, sources: Array, blend: Blend) -> Array:
        """Return an array (months, cells, ...) as the mean of the model's cells around each."""
        old = self.store.take(name, [index], sources)[0]
        return blend.mean(old.transpose(0, 2, 1)).transpose(0, 2, 1).astype(old.dtype)

    def _loadings(self, index: int, cells: slice, varies: Array) -> eofs.Loadings:
        """Blend the loadings. `varies` (months, cells) marks the columns that need some."""
        header = self.header
        sources, blend = self.blend.at(cells)
        means = self.around.get(index)
        patterns, own_steps = self._patterns(index, sources)
        months, places = np.nonzero(varies & (np.abs(patterns).max(-1) == 0)[:, blend.nearest])
        for month, source in set(zip(months.tolist(), blend.nearest[places], strict=True)):
            # The ESM never varies here, so it has no pattern to lend: make one up.
            made_up = random_stream(0, month, sources[source]).standard_normal(header.modes)
            patterns[month, source] = FAINT * made_up

        if means:
            scores = _anomalies(header, self.observations, index, cells)
            found = means.regress(cells, scores, self.observations.years, len(self.carriers))
        else:
            found = Local(np.ones(varies.shape, "f4"), np.zeros((*varies.shape, 0), "f4"))
        new = eofs.Loadings(*(self._empty(name, varies.shape[1]) for name in LOADING_ARRAYS))
        step = eofs.loading_step(header.settings.tolerance, header.modes)
        local.mix(patterns, blend, found, self.carriers, step, new)

        # A cell that is one of the model's, and has no remainder, keeps its loadings bit for bit.
        is_own = blend.weights[:, 0] == 1
        if means:
            is_own &= ~means.neighbourhood.has_neighbour[cells]
        months, places = np.nonzero(is_own & ((own_steps.scale[:, blend.nearest, 0] > 0) | ~varies))
        for array, old in zip(new, own_steps, strict=True):
            array[months, places] = old[months, blend.nearest[places]]
        return new

    def _patterns(self, index: int, sources: Array) -> tuple[Array, eofs.Loadings]:
        """Return the loadings to blend (months, sources, modes), and the sources' stored ones."""
        means = self.around.get(index)
        read, smoothing = sources, None
        if means and not means.neighbourhood.is_lattice:
            read, smoothing = means.neighbourhood.smoothed(sources)
        steps, scale = (self.store.take(name, [index], read)[0] for name in LOADING_ARRAYS)
        steps = np.pad(steps, [(0, 0), (0, 0), (0, self.header.modes - steps.shape[-1])])
        patterns = steps * scale
        if smoothing is None:
            return patterns, eofs.Loadings(steps, scale)
        own = np.searchsorted(read, sources)
        smoothed = np.stack([smoothing @ of_month for of_month in patterns])
        return smoothed, eofs.Loadings(steps[:, own], scale[:, own])


class _Climate:
    """The adjusted response, spread and tables of all variables at some cells."""

    def __init__(self, adjuster: _Adjuster, cells: slice, sources: Array, blend: Blend) -> None:
        self._adjuster = adjuster
        self._header = adjuster.header
        header = adjuster.header
        arrays = adjuster.store.read("forced", None, sources)
        by_column = {
            name: arrays[name].reshape(len(arrays[name]), -1, arrays[name].shape[-1])
            for name in COLUMN_ARRAYS
        }
        blend = blend.in_each_month(header.months, len(sources))
        self._methods = [
            Method.of(header.marginal(i), arrays["table_scores"], columns_at(by_column, i), blend)
            for i in range(len(header.stored_variables))
        ]
        self.columns = [method.before for method in self._methods]
        self.changes: dict[int, Size] = {}
        self._widening: dict[int, Array] = {}  # of the observed parts' shares

        observations = adjuster.observations
        self._values = {
            header.index_of(name): observations.take(name, cells)
            .reshape(len(observations.years), -1)
            .astype("f8")
            for name in observations.names
        }
        for name in inferred_anchors(header, list(observations.names)):
            self._values[header.index_of(name)] = self._infer(name)
        for index, values in self._values.items():
            if part := Part.of(header, index):
                found = shares(values, observations.whole_of(part, cells).reshape(values.shape))
                self._widening[index] = self._adjust(index, found, np.nanmean(found, 0))
            elif header.ordering(index) is None:
                self._adjust_with_extremes(index)

    def varies(self, index: int) -> Array:
        """Mark the columns (months, cells) of a variable that are not constant."""
        return np.asarray(self.columns[index].tables.levels[:, -1] > 0).reshape(
            self._header.months, -1
        )

    def settle(self, part: Part, correlation: Array) -> None:
        """Move an observed part's shares until its own mean is right, and say how it has changed.

        That mean depends on the `correlation` (columns,) of its scores with those of the whole.
        """
        if part.whole not in self.changes:
            return
        adjuster, index = self._adjuster, part.index
        method = self._methods[index]
        scale = part.scale(adjuster.observations.years).repeat(
            len(correlation) // self._header.months, 1
        )
        old, new = (
            Product(part, whole, correlation, method.knot_scores, adjuster.terms)
            for whole in (self._methods[part.whole].before, self.columns[part.whole])
        )
        if index in self._values:
            self.columns[index] = new.matching(self.columns[index], self._values[index] / scale)
        before = (old.forced(method.before) * scale).mean(0)
        after = (new.forced(self.columns[index]) * scale).mean(0)
        self.changes[index] = Size(before, after, self._widening.get(index, np.ones_like(after)))

    def _forced(self, index: int) -> Array:
        """Return the present response (years, columns) of a variable's own columns."""
        return self._methods[index].forced(self.columns[index], self._adjuster.terms)

    def _mean(self, index: int) -> Array:
        """Return the mean (columns,) of that over all the observed years."""
        terms = self._adjuster.terms
        weights = np.full((len(terms.values), 1), 1 / len(terms.values))
        return self._methods[index].mean(self.columns[index], terms, weights)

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
        before = self._mean(index)
        widening = self._adjust(index, values, np.nanmean(values, 0))
        after = self._mean(index)
        self.changes[index] = Size(before, after, widening)

        for ordering in header.orderings:
            if header.index_of(ordering.anchor) != index:
                continue
            extreme = header.index_of(ordering.variable)
            extreme_before = ordering.join(before, self._mean(extreme))
            gap_widening = np.ones_like(widening)
            if extreme in self._values:
                own = self._values[extreme]
                # The two may lack different years, so the mean gap is taken from the response.
                climate = np.nanmean(ordering.gap(own, self._forced(index)), 0).clip(0)
                gap_widening = self._adjust(extreme, ordering.gap(own, values).clip(0), climate)
            extreme_after = ordering.join(after, self._mean(extreme))
            self.changes[extreme] = Size(extreme_before, extreme_after, gap_widening)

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
        adjusted = self._methods[index].adjust(observed)
        self.columns[index] = adjusted.columns
        return adjusted.widening
