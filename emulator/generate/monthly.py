"""The model as a source: its annual or monthly members, and its forced response.

`Noise` draws a member's weights, one for each EOF in each year. `MonthlySource` multiplies them by
the loadings of one *tile* of columns at a time, a column being one cell in one month, and the
kernels turn those scores into values. Short members go through each step in groups.
"""

import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from emulator.core.arrays import Array, read_only, tiles
from emulator.core.threads import Pool, serial_blas
from emulator.generate.request import Request
from emulator.generate.source import (
    ALL_YEARS,
    BLOCK_BYTES,
    TASKS_PER_THREAD,
    Source,
    convert,
    means_of,
)
from emulator.kernels import lanes, product
from emulator.kernels.product import Loadings
from emulator.model import eofs
from emulator.model.fit_error import turn_about
from emulator.model.header import Header
from emulator.model.kernels import Destination, Forcing, Scratch, StoredTile, Tile, widen_tile
from emulator.model.layout import TILE, columns_at
from emulator.model.marginals import Marginal
from emulator.model.multipliers import BLOCK
from emulator.model.parts import Part, Product
from emulator.model.predictors import Terms
from emulator.model.store import Store
from emulator.model.variability import VARIABILITIES, Record

TILE_WIDTH = 1024  # columns. With half as many, threads wait for Python, and take 6% longer.
GROUP_VALUES = 2**17  # of the members that are worked on together, so that they stay in the cache


def source_for(store: Store, request: Request) -> Source:
    """Return what generates a request's values: its last stage, or else the model itself."""
    if not request.stages:
        return MonthlySource(store, request)
    source: Source = request.stages[-1].source(store, request)
    return source


@dataclass(frozen=True, eq=False)
class Draw:
    """One member, before any cell is looked at."""

    # Whole-number EOF weights (rows, modes): a row for each year, then any for the fit's error.
    weights: Array
    terms: Terms


class Noise:
    """Draws the members of one request."""

    def __init__(self, header: Header, request: Request, modes: Array) -> None:
        self._header = header
        self._request = request
        self._modes = modes

    # These two are worked out on first use, while other threads prepare the output's memory.
    @cached_property
    def _record(self) -> Record:
        runs = [run.samples for run in self._header.runs]
        return Record(self._modes.astype("f8"), runs, self._header.chains())

    @cached_property
    def _terms(self) -> Terms:
        return self._terms_of(self._request)

    def __call__(self, members: Sequence[int], request: Request | None = None) -> list[Draw]:
        """Draw members, of another request if one is given: another driver or seed, say."""
        terms = self._terms if request is None else self._terms_of(request)
        request = request or self._request
        record = self._record
        variability = VARIABILITIES[request.variability](record)
        error = self._header.fit_error if request.uncertainty and request.driver else None
        error_rows = len(error.scales) if error else 0
        # Members are drawn a few at a time, as Python is slow beside a short window's arithmetic.
        count = len(request.years)
        size = max(1, GROUP_VALUES // ((count + BLOCK) * len(record.modes)))
        draws = []
        for some in tiles(len(members), size):
            group = members[some]
            weights = np.empty((len(group), count + error_rows, self._header.modes), "f4")
            for span in tiles(count, variability.longest_span):
                drawn = variability.weights(request.seed, group, request.years[span])
                weights[:, span] = self._rounded(drawn)
            if error:
                drawn = error.weights(record.chains, record.modes, request.seed, group)
                weights[:, count:] = self._rounded(drawn)
            rows = product.compact(weights.reshape(-1, self._header.modes))
            draws += [Draw(own, terms) for own in rows.reshape(*weights.shape[:2], -1)]
        return draws

    def training_years(self) -> Draw:
        """Return the member that repeats each training year once, at the mean warming."""
        modes = self._record.modes
        terms = Terms.at_mean(len(modes), len(self._header.predictors.names))
        weights = product.compact(self._rounded(modes * np.sqrt(len(modes))))
        return Draw(weights, terms)

    def _rounded(self, weights: Array) -> Array:
        weights /= eofs.MODE_UNIT * self._header.weight_step
        return np.asarray(np.rint(weights, out=weights))

    def _terms_of(self, request: Request) -> Terms:
        driver = request.driver or request.spread_driver
        if driver is None:
            return Terms.at_mean(len(request.years), len(self._header.predictors.names))
        return self._header.terms(driver)


class _Where(NamedTuple):
    """A tile's place in the arrays that were read. Its columns are these cells in these months."""

    variable: int
    months: slice
    cells: slice


class _Group(NamedTuple):
    """Members that go through one product, in the years that are being filled."""

    members: slice  # among the draws
    years: range
    weights: Array  # (members, rows, modes)
    terms: list[Terms]
    forcings: list[Forcing]  # their pathways, as the kernels read them for each variable


class MonthlySource(Source):
    """Generates the annual or monthly values of one request."""

    def __init__(self, store: Store, request: Request) -> None:
        super().__init__(store, request)
        self._header = store.header
        # With no fields it only draws, but the modes are read along with some variable.
        self._variables = self._header.generated_with(request.variables or [0])
        arrays = self._arrays = store.read_for_tiles("generate", self._variables, request.cells)
        self._marginals = [self._header.marginal(index) for index in self._variables]
        self._pivots = [self._header.error_pivot(index) for index in self._variables]
        self._errors = [self._header.fit_error_of(index) for index in self._variables]
        self.draw = Noise(self._header, request, arrays["modes"])
        self._response = _Response(self._header, self._arrays, self._variables)
        samples = self._header.samples
        self._dry_scores = ndtri(np.arange(samples + 1) / samples).astype("f4")
        self.cells = arrays["loadings"].shape[2]
        self.noise_bytes = 4 * len(request.years) * self._header.modes

    def noise(self, member: int) -> Draw:
        return self.draws([member])[0]

    def draws(self, members: Sequence[int]) -> list[Draw]:
        return self.draw(members)

    def ensembles(self, pool: Pool, requests: Sequence[Request]) -> list[Array]:
        members = len(self.request.members)
        together = _Pathways(self, requests).ensemble(pool, range(len(requests) * members))
        return [values.reshape(len(requests), members, *values.shape[1:]) for values in together]

    def fill(
        self,
        pool: Pool,
        draws: Sequence[Draw],
        outs: Mapping[int, Array],
        places: Array,
        years: slice = ALL_YEARS,
        first_cell: int = 0,
    ) -> None:
        months = self.request.months
        length = len(self.request.years[years])
        workspaces = _Workspaces(pool, self._arrays, length)
        by_year = {field: out.reshape(len(out), length, -1) for field, out in outs.items()}
        # Where the cells are few, a tile holds them in several months.
        months_in_tile = min(max(1, TILE_WIDTH // len(places)), months)
        cuts = tiles(months, months_in_tile), tiles(len(places), TILE_WIDTH)
        pieces = list(itertools.product(outs, *cuts))
        columns = lanes.padded(min(months_in_tile * len(places), TILE_WIDTH))
        error_rows = len(draws[0].weights) - len(self.request.years)
        size = max(1, GROUP_VALUES // ((length + error_rows) * columns))
        if not all(out.flags.c_contiguous for out in outs.values()):
            size = 1  # as the kernels are compiled for contiguous arrays
        groups = list(self._groups(draws, years, size))
        # A tile is unpacked once for all members, unless that would leave threads idle.
        is_enough = pool.threads == 1 or len(pieces) >= TASKS_PER_THREAD * pool.threads
        shares = [groups] if is_enough else [[group] for group in groups]

        def fill_piece(task: tuple[list[_Group], tuple[int, slice, slice]]) -> None:
            share, (field, span, tile) = task
            cells = slice(first_cell + tile.start, first_cell + tile.stop)
            starts = outs[field].shape[-1] * np.arange(span.start, span.stop)
            points = read_only(np.add.outer(starts, places[tile]).ravel())
            targets = [(one, Destination(by_year[field][one.members], points)) for one in share]
            self._fill_tile(workspaces, _Where(field, span, cells), targets)

        with serial_blas():
            pool.each(fill_piece, itertools.product(shares, pieces))
        for field, out in outs.items():
            convert(out.reshape(len(out), length, months, -1), self.request.fields[field], years)

    def forced(self, field: int, terms: Terms, cells: slice) -> Array:
        """Return a field's forced response (years, months, cells) in the model's own units."""
        return self._response.of(self.request.fields[field].index, terms, cells)

    def _groups(self, draws: Sequence[Draw], years: slice, size: int) -> Iterator[_Group]:
        """Stack up to `size` consecutive members at a time, whose weights are of one type."""
        first = 0
        for _, alike in itertools.groupby(draws, lambda draw: draw.weights.dtype):
            stop = first + len(list(alike))
            for start in range(first, stop, size):
                members = slice(start, min(start + size, stop))
                yield self._group(members, draws[members], years)
            first = stop

    def _group(self, members: slice, draws: Sequence[Draw], years: slice) -> _Group:
        count = len(self.request.years)
        rows = np.r_[np.arange(*years.indices(count)), count : len(draws[0].weights)]
        is_whole = len(rows) == len(draws[0].weights)
        weights = np.array([draw.weights if is_whole else draw.weights[rows] for draw in draws])
        # Members mostly share one pathway, so each is prepared only once.
        pathways = {id(draw.terms): draw.terms for draw in draws}
        positions = {key: position for position, key in enumerate(pathways)}
        which = [positions[id(draw.terms)] for draw in draws]
        terms = [whole.during(years) for whole in pathways.values()]

        def by_member(series: list[Array]) -> Array:
            return np.array(series, "f4", order="C").take(which, axis=0)

        values = by_member([one.values for one in terms])
        warming = by_member([one.warming for one in terms])
        with_response = self.request.driver is not None
        has_error = len(draws[0].weights) > count
        forcings = []
        for marginal, error in zip(self._marginals, self._errors, strict=True):
            offset = by_member([marginal.offset(one) for one in terms])
            multiples = error.multiples() if error and has_error else np.empty(0, "f4")
            forcings.append(Forcing(values, offset, warming, multiples, with_response))
        return _Group(
            members, self.request.years[years], weights, [terms[at] for at in which], forcings
        )

    def _fill_tile(
        self, workspaces: "_Workspaces", where: _Where, targets: list[tuple[_Group, Destination]]
    ) -> None:
        ordering = self._header.ordering(self._variables[where.variable])
        if ordering is None:
            tile = self._unpack(workspaces, where)
            for group, destination in targets:
                tile.make(group, destination)
            if self.request.driver:
                self._multiply_by_whole(workspaces, where, targets)
            return

        # The columns hold only a gap: make the anchor first, and then move it by that.
        anchor = self._variables.index(self._header.index_of(ordering.anchor))
        self._fill_tile(workspaces, where._replace(variable=anchor), targets)
        tile = self._unpack(workspaces, where)
        for group, (out, places) in targets:
            gap = workspaces.pool.scratch("gap", (*out.shape[:2], len(places)))
            tile.make(group, Destination(gap, read_only(np.arange(len(places)))))
            if self.request.driver:
                out[..., places] = ordering.join(out[..., places], gap)
            else:
                out[..., places] += ordering.departure(self._usual_gap(where, group), factor=gap)

    def _multiply_by_whole(
        self, workspaces: "_Workspaces", where: _Where, targets: list[tuple[_Group, Destination]]
    ) -> None:
        """Turn shares into values, if the variable is a part of the precipitation."""
        if (part := Part.of(self._header, self._variables[where.variable])) is None:
            return
        tile = self._unpack(workspaces, where._replace(variable=self._variables.index(part.whole)))
        for group, (out, places) in targets:
            whole = workspaces.pool.scratch("whole", (*out.shape[:2], len(places)))
            tile.make(group, Destination(whole, read_only(np.arange(len(places)))))
            scale = part.scale(group.years)[:, where.months]
            whole *= np.repeat(scale, len(places) // scale.shape[1], axis=1)
            out[..., places] *= whole

    def _usual_gap(self, where: _Where, group: _Group) -> Array:
        """Return (members, years, columns): the forced response of a tile of gaps."""
        index = self._variables[where.variable]
        months = range(self.request.months)[where.months]
        pathways = {id(terms): terms for terms in group.terms}
        gaps = {
            key: np.hstack([self._response.stored(index, terms, m, where.cells) for m in months])
            for key, terms in pathways.items()
        }
        return np.array([gaps[id(terms)] for terms in group.terms])

    def _unpack(self, workspaces: "_Workspaces", where: _Where) -> "_UnpackedTile":
        stored = StoredTile(*(self._columns(name, where) for name in StoredTile._fields))
        tile, scratch = workspaces.for_columns(len(stored.response))
        marginal = self._marginals[where.variable]
        step = np.float32(self._header.weight_step)
        widen_tile(stored, step, self._dry_scores, marginal.cubed_knots, tile)
        loadings = Loadings(self._columns("loadings", where), workspaces.pool)
        pivot = self._pivots[where.variable]
        return _UnpackedTile(where.variable, marginal, pivot, loadings, tile, scratch)

    def _columns(self, name: str, where: _Where) -> Array:
        """Return a tile's part (columns, ...) of one of the model's arrays."""
        block = np.ascontiguousarray(self._arrays[name][where])
        return read_only(block.reshape(-1, block.shape[-1]))


class _Pathways(Source):
    """The members of several requests that differ only in their driver and seed, as one ensemble.

    The model is read once, and a tile is unpacked once for a whole batch of pathways. Members are
    numbered from 0 here: all of the first request's, then those of the next.
    """

    def __init__(self, source: MonthlySource, requests: Sequence[Request]) -> None:
        super().__init__(source.store, source.request)
        self._source = source
        self._requests = requests
        self.cells = source.cells
        self.noise_bytes = source.noise_bytes

    def noise(self, member: int) -> Draw:
        return self.draws([member])[0]

    def draws(self, members: Sequence[int]) -> list[Draw]:
        ids = self.request.members
        draws = []
        for pathway, own in itertools.groupby(members, lambda member: member // len(ids)):
            request = self._requests[pathway]
            draws += self._source.draw([ids[member % len(ids)] for member in own], request)
        return draws

    def fill(self, *arguments: Any, **keywords: Any) -> None:
        self._source.fill(*arguments, **keywords)


class _UnpackedTile(NamedTuple):
    """A tile in one thread's scratch arrays, ready for any number of members."""

    variable: int
    marginal: Marginal
    error_pivot: Array | None
    loadings: Loadings
    tile: Tile
    scratch: Scratch

    def make(self, group: _Group, destination: Destination) -> None:
        forcing = group.forcings[self.variable]
        members, years = forcing.warming.shape
        if destination.out.shape[:2] != (members, years):  # the kernels check no bounds
            raise ValueError(f"{members} × {years} years do not fill {destination.out.shape}.")
        rows = self.loadings.times(group.weights.reshape(-1, group.weights.shape[-1]))
        products = rows.reshape(members, -1, rows.shape[-1])
        if self.error_pivot is not None and len(forcing.error_multiples):
            of_errors = products[:, years:, : len(destination.places)]
            turn_about(self.error_pivot, of_errors.swapaxes(0, 1))
        self.marginal.finish(products, self.tile, forcing, destination, self.scratch)


class _Workspaces:
    """Each thread's scratch arrays, laid out once for all tiles: Python is slow beside a kernel."""

    def __init__(self, pool: Pool, arrays: Mapping[str, Array], years: int) -> None:
        self.pool = pool
        self._knot_scores = arrays["table_scores"]
        self._terms = arrays["response"].shape[-1] - 1
        self._years = years
        self._made: dict[tuple[int, int], tuple[Tile, Scratch]] = {}

    def for_columns(self, columns: int) -> tuple[Tile, Scratch]:
        key = (threading.get_ident(), columns)
        if key not in self._made:
            self._made[key] = (self._tile(lanes.padded(columns)), self._scratch())
        return self._made[key]

    def _tile(self, width: int) -> Tile:
        rows = self.pool.scratch("tile rows", (6, width))
        return Tile(
            knots=self.pool.scratch("knots", (width, len(self._knot_scores))),
            knot_scores=self._knot_scores,
            slopes=self.pool.scratch("slopes", (self._terms, width)),
            score_scale=rows[0],
            dry_score=rows[1],
            least_wet=rows[2],
            mean=rows[3],
            spread_size=rows[4],
            spread_slope=rows[5],
        )

    def _scratch(self) -> Scratch:
        return Scratch(
            slopes=self.pool.scratch("own slopes", (self._terms, lanes.COUNT)),
            places=self.pool.scratch("knot places", (self._years, lanes.COUNT), "i4"),
            shares=self.pool.scratch("shares", (self._years, lanes.COUNT)),
        )


# The forced response alone: what the members of an ensemble scatter around.


def forced(store: Store, request: Request) -> list[Array]:
    """Return each field's forced response (steps, *request.space_shape)."""
    grid = request.grid
    shape = (request.steps, *request.space_shape)
    results = [np.empty(shape, "f4") for _ in request.fields]
    span = max(1, int(BLOCK_BYTES / (4 * request.months * grid.size)))
    for field, years, values in _forced_blocks(store, request, span):
        if request.regions is not None:
            placed = means_of(values, request.regions, grid.area)
        else:
            placed = grid.mean(values) if request.averaged else grid.scatter(values)
        results[field][request.steps_of(years)] = placed
    return results


def _forced_blocks(store: Store, request: Request, span: int) -> Iterator[tuple[int, slice, Array]]:
    """Yield each field's position, `span` years at a time, and its response (steps, cells)."""
    assert request.driver is not None
    header = store.header
    terms = header.terms(request.driver)
    for position, field in enumerate(request.fields):
        variables = header.generated_with([field.index])
        part = Part.of(header, field.index)  # whose mean depends on the loadings too
        read = partial(store.read_for_tiles, "generate") if part else partial(store.read, "forced")
        response = _Response(header, read(variables, request.cells), variables)
        for years in tiles(len(request.years), span):
            values = response.of(field.index, terms.during(years), slice(None))
            if part:
                values *= part.scale(request.years[years])[..., None]
            convert(values, field, years)
            yield position, years, values.reshape(-1, values.shape[-1])


@dataclass(frozen=True, eq=False)
class _Response:
    """Evaluates the forced response from the arrays that were read for some variables."""

    header: Header
    arrays: dict[str, Array]
    variables: list[int]  # the model's, in the order of the arrays

    def of(self, index: int, terms: Terms, cells: slice) -> Array:
        """Return a variable (years, months, cells) in float32. A part has its whole's units."""
        first, stop, _ = cells.indices(self.arrays["response"].shape[2])
        ordering, part = self.header.ordering(index), Part.of(self.header, index)
        values = np.empty((len(terms.warming), self.header.months, stop - first), "f4")
        for month, tile in itertools.product(range(self.header.months), tiles(stop - first, TILE)):
            where = terms, month, slice(first + tile.start, first + tile.stop)
            own = self._of_part(part, *where) if part else self.stored(index, *where)
            if ordering:
                own = ordering.join(self.stored(self.header.index_of(ordering.anchor), *where), own)
            values[:, month, tile] = own
        return values

    def _of_part(self, part: Part, terms: Terms, month: int, cells: slice) -> Array:
        own, whole = ((self.variables.index(i), month, cells) for i in (part.index, part.whole))
        return Product.at(part, self.arrays, own, whole, terms).forced(
            columns_at(self.arrays, *own)
        )

    def stored(self, index: int, terms: Terms, month: int, cells: slice) -> Array:
        """Return (years, cells) of a variable's own columns, which may hold only a gap."""
        columns = columns_at(self.arrays, self.variables.index(index), month, cells)
        return self.header.marginal(index).forced(columns, self.arrays["table_scores"], terms)
