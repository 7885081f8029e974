"""Generation's compiled steps, before and after a tile's matrix product.

`widen_tile` unpacks a tile's tables and response. The product of a member's weights and the tile's
loadings gives normal scores. A `finish` kernel, one for each kind, turns a batch of those (members,
rows, columns) into values.

Each kernel is one call, so that threads seldom wait for Python. It takes a *strip* of 16 columns at
a time through all the years, as `Lanes`, so that their tables stay in the nearest cache. The rows
of the products and of a `Tile` are padded to whole strips; what the padding gives is dropped.

All is float32 and elementwise, so that no value depends on its neighbours or on the processor. The
order of the sums is part of what a saved model promises: do not change it.
"""

from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.interp.tables import decode_knots
from emulator.kernels import lanes
from emulator.kernels.compiling import kernel, lean_kernel
from emulator.kernels.lanes import Lanes, if_greater, load, store
from emulator.model import spread

ZERO = np.float32(0)
QUARTER = np.float32(0.25)
HALF = np.float32(0.5)
ONE = np.float32(1)
SMALLEST_FACTOR = np.float32(spread.SMALLEST_FACTOR)
# The fit's error may change rain by this share at most. The limit is the same up and down, so
# that the members' mean stays where it was.
LARGEST_ERROR = np.float32(0.9)


class StoredTile(NamedTuple):
    """A tile as the model keeps it, without its loadings. Each array is (columns, ...)."""

    loading_scale: Array
    table_levels: Array
    table_scale: Array
    table_dry: Array
    response: Array
    spread: Array


class Tile(NamedTuple):
    """A tile as the kernels read it: float32, and (columns,) unless stated."""

    score_scale: Array  # turns a product of weights and loadings into a normal score
    knots: Array  # (columns, knots)
    knot_scores: Array  # (knots,)
    dry_score: Array  # at or below it, a factor is 0
    least_wet: Array
    mean: Array
    slopes: Array  # (terms, columns)
    spread_size: Array
    spread_slope: Array


class Forcing(NamedTuple):
    """What the members' pathways add to their noise, in float32."""

    terms: Array  # (members, years, terms)
    offset: Array  # (members, years): added to differences outside the trained range
    warming: Array  # (members, years) K: what changes the spread
    # (1 + terms,), or empty. The products have this many rows after those of the years: times
    # these, they are the member's errors of the mean and the slopes, in standard deviations.
    error_multiples: Array
    with_response: bool  # False for the residuals alone


class Destination(NamedTuple):
    out: Array  # (members, years, months × points)
    places: Array  # (columns,) ascending: where in a year of `out` each column goes


class Scratch(NamedTuple):
    """Working space for one strip."""

    slopes: Array  # (terms, 16) float32: the member's own slopes, or only their errors
    places: Array  # (years, 16) int32: where among the strip's knots a score's segment starts
    shares: Array  # (years, 16) float32: how far along that segment the score lies


class _Strip(NamedTuple):
    """What all years of a strip of columns share."""

    score_scale: Lanes
    mean: Lanes
    mean_error: Lanes
    spread_slope: Lanes
    knots: Array  # (16, knots)
    first_score: np.float32  # that of the first knot
    knots_per_score: np.float32


@kernel
def widen_tile(
    stored: StoredTile, weight_step: np.float32, dry_scores: Array, cubed: bool, tile: Tile
) -> None:
    """Fill `tile`. `dry_scores` holds the normal score of each count of dry samples."""
    columns = len(stored.response)
    decode_knots(stored.table_levels, stored.table_scale, cubed, tile.knots[:columns])
    for c in range(columns):
        tile.score_scale[c] = stored.loading_scale[c, 0] * weight_step
        tile.dry_score[c] = dry_scores[int(stored.table_dry[c, 0])]
        tile.least_wet[c] = stored.table_dry[c, 1]
        tile.spread_size[c] = stored.spread[c, 0]
        tile.spread_slope[c] = stored.spread[c, 1]
        tile.mean[c] = stored.response[c, 0]
        for term in range(len(tile.slopes)):
            tile.slopes[term, c] = stored.response[c, 1 + term]


@lean_kernel
def finish_differences(
    batch: Array, tile: Tile, forcings: Forcing, into: Destination, scratch: Scratch
) -> None:
    """value = mean + (residual × spread + change)"""
    years = range(forcings.warming.shape[1])
    for member in range(len(batch)):
        products, forcing, to = _of_member(member, batch, forcings, into)
        for c in range(0, len(to.places), lanes.COUNT):
            strip = _start_strip(products, tile, forcing, c, scratch.slopes)
            _add_slopes(tile, c, scratch.slopes)
            for year in years:
                _locate(load(products[year], c) * strip.score_scale, strip, scratch, year)
            for year in years:
                value = _look_up(strip, scratch, year) * _spread_factor(
                    strip, forcing.warming[year]
                )
                if forcing.with_response:
                    change = forcing.offset[year] + strip.mean_error
                    change = _plus_terms(change, scratch.slopes, 0, forcing.terms[year])
                    value = strip.mean + (value + change)  # the mean last, to round only once
                _keep(value, products, year, c)
        _deliver(products, to)


@lean_kernel
def finish_factors(
    batch: Array, tile: Tile, forcings: Forcing, into: Destination, scratch: Scratch
) -> None:
    """value = residual × mean × (1 + change) × (1 + error)"""
    years = range(forcings.warming.shape[1])
    for member in range(len(batch)):
        products, forcing, to = _of_member(member, batch, forcings, into)
        for c in range(0, len(to.places), lanes.COUNT):
            strip = _start_strip(products, tile, forcing, c, scratch.slopes)
            least_wet = load(tile.least_wet, c)
            dry_score = load(tile.dry_score, c)
            for year in years:
                _locate(load(products[year], c) * strip.score_scale, strip, scratch, year)
            for year in years:
                z = load(products[year], c) * strip.score_scale
                wet = _larger(_look_up(strip, scratch, year), least_wet)
                widening = _spread_factor(strip, forcing.warming[year]) - ONE
                wet = _larger(wet + widening * (wet - ONE), ZERO)
                value = if_greater(z, dry_score, wet, ZERO)
                terms = forcing.terms[year]
                if forcing.with_response:
                    relative = ONE + _plus_terms(lanes.every(ZERO), tile.slopes, c, terms)
                    levelled = QUARTER / _larger(ONE - relative, HALF)  # used only below a half
                    relative = if_greater(HALF, relative, levelled, relative)
                    value = value * (strip.mean * relative)
                if len(forcing.error_multiples):
                    error = _plus_terms(strip.mean_error, scratch.slopes, 0, terms)
                    value = value * (ONE + _held(error, -LARGEST_ERROR, LARGEST_ERROR))
                _keep(value, products, year, c)
        _deliver(products, to)


@lean_kernel
def finish_bounded(
    batch: Array,
    tile: Tile,
    forcings: Forcing,
    into: Destination,
    scratch: Scratch,
    lowest: np.float32,
    highest: np.float32,
) -> None:
    """value = table(mean + change + z × size). The residual is z itself."""
    years = range(forcings.warming.shape[1])
    for member in range(len(batch)):
        products, forcing, to = _of_member(member, batch, forcings, into)
        for c in range(0, len(to.places), lanes.COUNT):
            strip = _start_strip(products, tile, forcing, c, scratch.slopes)
            _add_slopes(tile, c, scratch.slopes)
            size = load(tile.spread_size, c)
            for year in years:
                z = load(products[year], c) * strip.score_scale
                score = z * size + (strip.mean + strip.mean_error)
                _locate(
                    _plus_terms(score, scratch.slopes, 0, forcing.terms[year]), strip, scratch, year
                )
            for year in years:
                if forcing.with_response:
                    value = _held(_look_up(strip, scratch, year), lowest, highest)
                else:
                    value = load(products[year], c) * strip.score_scale
                _keep(value, products, year, c)
        _deliver(products, to)


@lean_kernel
def _of_member(
    member: int, batch: Array, forcings: Forcing, into: Destination
) -> tuple[Array, Forcing, Destination]:
    """Return one member's part of each: their arrays, without the axis of members."""
    forcing = Forcing(
        forcings.terms[member],
        forcings.offset[member],
        forcings.warming[member],
        forcings.error_multiples,
        forcings.with_response,
    )
    return batch[member], forcing, Destination(into.out[member], into.places)


@lean_kernel
def _start_strip(products: Array, tile: Tile, forcing: Forcing, c: int, errors: Array) -> _Strip:
    """Gather the strip that starts at column `c`, and put the errors of its slopes in `errors`."""
    for term in range(len(errors)):
        store(errors[term], 0, _error(products, tile, forcing, c, 1 + term))
    scores = tile.knot_scores
    segments = len(scores) - 1
    return _Strip(
        score_scale=load(tile.score_scale, c),
        mean=load(tile.mean, c),
        mean_error=_error(products, tile, forcing, c, 0),
        spread_slope=load(tile.spread_slope, c),
        knots=tile.knots[c : c + lanes.COUNT],
        first_score=scores[0],
        knots_per_score=np.float32(segments / (np.float64(scores[segments]) - scores[0])),
    )


@lean_kernel
def _error(products: Array, tile: Tile, forcing: Forcing, c: int, coefficient: int) -> Lanes:
    """Return the member's error of the mean (coefficient 0) or of a slope: 0 if it has none."""
    if coefficient >= len(forcing.error_multiples):
        return lanes.every(ZERO)
    z = load(products[len(forcing.warming) + coefficient], c) * load(tile.score_scale, c)
    return z * forcing.error_multiples[coefficient] * load(tile.spread_size, c)


@lean_kernel
def _add_slopes(tile: Tile, c: int, errors: Array) -> None:
    """Turn the errors of the slopes into the member's own slopes."""
    for term in range(len(errors)):
        store(errors[term], 0, load(errors[term], 0) + load(tile.slopes[term], c))


@lean_kernel
def _locate(score: Lanes, strip: _Strip, scratch: Scratch, year: int) -> None:
    """Find each score in its column's table. In a loop of its own, many years overlap in this."""
    knots = strip.knots.shape[1]
    position = (score - strip.first_score) * strip.knots_per_score
    inside = _held(position, ZERO, np.float32(knots - 2))  # NaN is held too
    segment = lanes.store_whole_part(scratch.places[year], inside, knots)
    store(scratch.shares[year], 0, position - segment)


@lean_kernel
def _look_up(strip: _Strip, scratch: Scratch, year: int) -> Lanes:
    """Read the tables at the located scores, as `interp.interpolate` does."""
    piece = min(year, strip.knots.shape[1]) * lanes.COUNT
    lanes.prefetch(strip.knots, strip.knots.size + piece)  # the next strip's tables, year by year
    low, high = lanes.neighbours(strip.knots, scratch.places[year])
    return low + load(scratch.shares[year], 0) * (high - low)


@lean_kernel
def _plus_terms(total: Lanes, slopes: Array, c: int, terms: Array) -> Lanes:
    for term in range(len(slopes)):
        total = total + load(slopes[term], c) * terms[term]
    return total


@lean_kernel
def _keep(value: Lanes, products: Array, year: int, c: int) -> None:
    """Put values in place of their products. Meanwhile fetch the next strip's products."""
    store(products[year], c, value)
    lanes.prefetch(products[year], c + lanes.COUNT)


@lean_kernel
def _deliver(values: Array, to: Destination) -> None:
    places = to.places
    side_by_side = places[-1] - places[0] == len(places) - 1
    for year in range(len(to.out)):
        if side_by_side:  # a plain copy vectorises
            row = to.out[year, places[0] :]
            for c in range(len(places)):
                row[c] = values[year, c]
        else:
            row = to.out[year]
            for c in range(len(places)):
                row[np.uint64(places[c])] = values[year, c]


@lean_kernel
def _spread_factor(strip: _Strip, warming: np.float32) -> Lanes:
    return _larger(ONE + strip.spread_slope * warming, SMALLEST_FACTOR)


@lean_kernel
def _larger(a: Lanes, b: Lanes) -> Lanes:
    return if_greater(a, b, a, b)


@lean_kernel
def _held(value: Lanes, lowest: np.float32, highest: np.float32) -> Lanes:
    value = _larger(value, lowest)
    return if_greater(highest, value, value, highest)
