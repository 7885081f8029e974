"""From a member's draw to its values, one tile of columns at a time."""

import itertools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from emulator.core.arrays import Array, read_only
from emulator.core.threads import Pool, serial_blas
from emulator.generate.request import Request
from emulator.generate.source import ALL_YEARS, TASKS_PER_THREAD, Source, convert, means_of
from emulator.kernels import lanes, product
from emulator.kernels.product import Loadings
from emulator.model import eofs
from emulator.model.fit_error import turn_about
from emulator.model.header import Header
from emulator.model.kernels import Destination, Forcing, Scratch, StoredTile, Tile, widen_tile
from emulator.model.layout import columns_at, tiles
from emulator.model.marginals import Marginal
from emulator.model.predictors import Terms
from emulator.model.store import Store
from emulator.model.variability import VARIABILITIES, Record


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
    error_multiples: Array  # one for each of those last rows: see FitError

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes

    def during(self, years: slice) -> "Draw":
        """Return the same member in a span of its years."""
        count = len(self.terms.warming)
        if years.indices(count) == (0, count, 1):
            return self
        weights = np.concatenate([self.weights[:count][years], self.weights[count:]])
        return Draw(weights, self.terms.during(years), self.error_multiples)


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

    def __call__(self, member: int, request: Request | None = None) -> Draw:
        """Draw a member, of another request if one is given: another driver or seed, say."""
        terms = self._terms if request is None else self._terms_of(request)
        request = request or self._request
        record = self._record
        variability = VARIABILITIES[request.variability](record)
        weights = variability.weights(request.seed, member, request.years)
        error = self._header.fit_error
        if not (error and request.uncertainty and request.driver):
            return Draw(self._rounded(weights), terms, np.empty(0, "f4"))
        of_error = error.weights(record.chains, record.modes, request.seed, member)
        return Draw(self._rounded(np.concatenate([weights, of_error])), terms, error.multiples())

    def training_years(self) -> Draw:
        """Return the member that repeats each training year once, at the mean warming."""
        modes = self._record.modes
        terms = Terms.at_mean(len(modes), len(self._header.predictors.names))
        return Draw(self._rounded(modes * np.sqrt(len(modes))), terms, np.empty(0, "f4"))

    def _rounded(self, weights: Array) -> Array:
        weights /= eofs.MODE_UNIT * self._header.weight_step
        return product.compact(np.rint(weights, out=weights))

    def _terms_of(self, request: Request) -> Terms:
        driver = request.driver or request.spread_driver
        if driver is None:
            return Terms.at_mean(len(request.years), len(self._header.predictors.names))
        return self._header.terms(driver)


# --- From a member's draw to its values, one tile of columns at a time.

TILE_WIDTH = 1024  # columns. With half as many, threads wait for Python, and take 6% longer.


class _Where(NamedTuple):
    """A tile's place in the arrays that a MonthlySource has read."""

    variable: int
    month: int
    cells: slice


class _Member(NamedTuple):
    """A draw, and its pathway as the kernels read it for each variable."""

    draw: Draw
    forcings: list[Forcing]


class MonthlySource(Source):
    """Generates the annual or monthly values of one request."""

    def __init__(self, store: Store, request: Request) -> None:
        super().__init__(store, request)
        self._header = store.header
        self._variables = self._header.with_anchors(request.variables or [0])  # or it only draws
        arrays = store.read("generate", self._variables, request.cells)
        self._arrays = {name: read_only(array) for name, array in arrays.items()}
        self._marginals = [self._header.marginal(index) for index in self._variables]
        self._pivots = [self._header.error_pivot(index) for index in self._variables]
        self.draw = Noise(self._header, request, arrays["modes"])
        samples = self._header.samples
        self._dry_scores = ndtri(np.arange(samples + 1) / samples).astype("f4")
        self.cells = arrays["loadings"].shape[2]
        self.noise_bytes = 4 * len(request.years) * self._header.modes

    def noise(self, member: int) -> Draw:
        return self.draw(member)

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
        members = [self._member(draw.during(years)) for draw in draws]
        longest = max((len(member.draw.terms.warming) for member in members), default=0)
        workspaces = _Workspaces(pool, self._arrays, longest)
        by_year = {
            field: out.reshape(len(out), -1, months, out.shape[-1]) for field, out in outs.items()
        }
        pieces = list(itertools.product(outs, range(months), tiles(len(places), TILE_WIDTH)))
        # A tile is unpacked once for all members, unless that would leave threads idle.
        if pool.threads == 1 or len(pieces) >= TASKS_PER_THREAD * pool.threads:
            groups = [range(len(draws))]
        else:
            groups = [range(member, member + 1) for member in range(len(draws))]

        def fill_piece(task: tuple[range, tuple[int, int, slice]]) -> None:
            group, (field, month, tile) = task
            cells = slice(first_cell + tile.start, first_cell + tile.stop)
            points = read_only(places[tile])
            targets = [(members[m], Destination(by_year[field][m], month, points)) for m in group]
            self._fill_tile(workspaces, _Where(field, month, cells), targets)

        with serial_blas():
            pool.each(fill_piece, itertools.product(groups, pieces))
        for field, out in by_year.items():
            convert(out, self.request.fields[field], years)

    def _member(self, draw: Draw) -> _Member:
        terms = draw.terms.values.astype("f4", order="C")
        warming = draw.terms.warming.astype("f4")
        with_response = self.request.driver is not None
        forcings = []
        for marginal in self._marginals:
            offset = marginal.offset(draw.terms).astype("f4")
            forcings.append(Forcing(terms, offset, warming, draw.error_multiples, with_response))
        return _Member(draw, forcings)

    def _fill_tile(
        self, workspaces: "_Workspaces", where: _Where, targets: list[tuple[_Member, Destination]]
    ) -> None:
        ordering = self._header.ordering(self._variables[where.variable])
        if ordering is None:
            tile = self._unpack(workspaces, where)
            for member, destination in targets:
                tile.make(member, destination)
            return

        # The columns hold only a gap: make the anchor first, and then move it by that.
        anchor = self._variables.index(self._header.index_of(ordering.anchor))
        self._fill_tile(workspaces, where._replace(variable=anchor), targets)
        tile = self._unpack(workspaces, where)
        for member, (out, month, places) in targets:
            gap = workspaces.pool.scratch("gap", (len(out), 1, len(places)))
            tile.make(member, Destination(gap, 0, read_only(np.arange(len(places)))))
            if self.request.driver:
                out[:, month, places] = ordering.join(out[:, month, places], gap[:, 0])
            else:
                usual = self._forced(where, member.draw)
                out[:, month, places] += ordering.departure(usual, factor=gap[:, 0])

    def _forced(self, where: _Where, draw: Draw) -> Array:
        columns = columns_at(self._arrays, *where)
        marginal = self._marginals[where.variable]
        return marginal.forced(columns, self._arrays["table_scores"], draw.terms)

    def _unpack(self, workspaces: "_Workspaces", where: _Where) -> "_UnpackedTile":
        stored = StoredTile(*(self._arrays[name][where] for name in StoredTile._fields))
        tile, scratch = workspaces.for_columns(len(stored.response))
        marginal = self._marginals[where.variable]
        step = np.float32(self._header.weight_step)
        widen_tile(stored, step, self._dry_scores, marginal.cubed_knots, tile)
        loadings = Loadings(self._arrays["loadings"][where], workspaces.pool)
        pivot = self._pivots[where.variable]
        return _UnpackedTile(where.variable, marginal, pivot, loadings, tile, scratch)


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
        pathway, position = divmod(member, len(self.request.members))
        return self._source.draw(self.request.members[position], self._requests[pathway])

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

    def make(self, member: _Member, destination: Destination) -> None:
        forcing = member.forcings[self.variable]
        if len(destination.out) != len(forcing.warming):  # the kernels check no bounds
            raise ValueError(f"{len(forcing.warming)} years do not fill {destination.out.shape}.")
        products = self.loadings.times(member.draw.weights)
        if self.error_pivot is not None and len(forcing.error_multiples):
            turn_about(
                self.error_pivot, products[len(forcing.warming) :, : len(destination.places)]
            )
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


# --- The forced response alone: what the members of an ensemble scatter around.


def forced(store: Store, request: Request) -> list[Array]:
    """Return each field's forced response (steps, *request.space_shape)."""
    grid = request.grid
    by_cell = forced_cells(store, request)
    if request.regions is not None:
        return [means_of(values, request.regions, grid.area) for values in by_cell]
    if request.averaged:
        return [grid.mean(values).astype("f4") for values in by_cell]
    return [grid.scatter(values) for values in by_cell]


def forced_cells(store: Store, request: Request) -> list[Array]:
    """Return each field's forced response (steps, cells) in float32, in the request's units."""
    assert request.driver is not None
    header = store.header
    variables = header.with_anchors(request.variables)
    arrays = store.read("forced", variables, request.cells)
    cells = arrays["response"].shape[2]
    terms = header.terms(request.driver)

    def stored(index: int, month: int, tile: slice) -> Array:
        columns = columns_at(arrays, variables.index(index), month, tile)
        return header.marginal(index).forced(columns, arrays["table_scores"], terms)

    def evaluate(index: int, month: int, tile: slice) -> Array:
        own = stored(index, month, tile)
        ordering = header.ordering(index)
        if ordering is None:
            return own
        return ordering.join(stored(header.index_of(ordering.anchor), month, tile), own)

    results = []
    for field in request.fields:
        values = np.empty((len(request.years), request.months, cells), "f4")
        for month, tile in itertools.product(range(request.months), tiles(cells)):
            values[:, month, tile] = evaluate(field.index, month, tile)
        convert(values, field)
        results.append(values.reshape(-1, cells))
    return results
