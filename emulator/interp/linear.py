"""Piecewise-linear interpolation of one value in each of many tables.

`interpolate` checks its arrays, and hands them to three kernels a few tables at a time.

Tables arrive there flat: row `c` starts at `c * stride`, and a stride of 0 shares one row. Finding
the segment and blending along it are separate loops, because only then does LLVM vectorise them.
Indices are unsigned so that numba adds no test for negative ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emulator.core.arrays import Array, read_only
from emulator.core.messages import EmulatorError
from emulator.kernels.compiling import kernel

ROWS = 192  # tables at a time: the best of 64 to 2,048, by a fifth over 512


def interpolate(x: ArrayLike, y: ArrayLike, values: ArrayLike, *, axis: int = -1) -> Array:
    """Interpolate `values` linearly from `x` to `y`, in many tables at once.

    `x` and `y` are each (rows, knots), or one (knots,) row that all tables share; `x` never falls.
    `values` is (..., rows): its `axis` runs over the tables. If both rows are shared it may have
    any shape. The result has its shape, in float32 if all three are float32, else float64.

    The end segments continue beyond the table, and one of no width holds its end. A value at a
    tie in `x` takes the last of its `y`. NaN stays NaN.
    """
    arrays = [np.asarray(array) for array in (x, y, values)]
    if any(array.dtype.kind not in "fiub" for array in arrays):
        raise EmulatorError("x, y and values must hold real numbers.")
    real = np.dtype("f4" if all(array.dtype == "f4" for array in arrays) else "f8")
    x, y, values = (np.asarray(array, real, order="C") for array in arrays)
    rows = _count_rows(x, y)
    if rows is None:
        return _interpolate(x, y, values.reshape(1, -1)).reshape(values.shape)
    if not -values.ndim <= axis < values.ndim or values.shape[axis] != rows:
        raise EmulatorError(
            f"There are {rows} tables, but values has shape {values.shape}. Its last axis must "
            "run over the tables; name another with axis=."
        )
    moved = np.ascontiguousarray(np.moveaxis(values, axis, -1))
    out = _interpolate(x, y, moved.reshape(-1, rows) if rows else moved.reshape(0, 0))
    return np.moveaxis(out.reshape(moved.shape), -1, axis)


def _count_rows(x: Array, y: Array) -> int | None:
    """Check the tables, and return how many there are: None if both rows are shared."""
    rows = {len(table) for table in (x, y) if table.ndim == 2}
    are_tables = {x.ndim, y.ndim} <= {1, 2} and len(rows) <= 1
    if not (are_tables and 2 <= x.shape[-1] == y.shape[-1] <= 2**24):
        raise EmulatorError(
            f"x has shape {x.shape} and y {y.shape}. Each must be (rows, knots) or (knots,), "
            "with the same rows and the same 2 to 2**24 knots."
        )
    if (x[..., 1:] < x[..., :-1]).any():
        raise EmulatorError("x falls somewhere. Sort each row of x, and y with it.")
    return rows.pop() if rows else None


def is_even(x: Array) -> bool:
    """Say whether `x` is one rising row whose steps are equal to within its own rounding."""
    if x.ndim > 1 or not (np.isfinite(x).all() and x[-1] > x[0]):
        return False
    error = np.abs(x - np.linspace(float(x[0]), float(x[-1]), len(x))).max()
    return bool(error <= 2 * np.finfo(x.dtype).eps * (float(x[-1]) - float(x[0])))


def _interpolate(x: Array, y: Array, values: Array) -> Array:
    out = np.empty_like(values)
    knots = x.shape[-1]
    _by_tiles(_flat(x), _flat(y), knots, is_even(x), read_only(values), out)
    return out


class _FlatTables(NamedTuple):
    values: Array
    stride: int  # from one table to the next: 0 if all share one row


def _flat(tables: Array) -> _FlatTables:
    is_shared = tables.ndim == 1
    return _FlatTables(read_only(tables.ravel()), 0 if is_shared else tables.shape[-1])


@kernel
def _by_tiles(
    x: _FlatTables, y: _FlatTables, knots: int, even: bool, values: Array, out: Array
) -> None:
    """Work through the tables a few at a time, so that they stay in cache for all samples."""
    segment = np.empty(ROWS, np.int32)
    share = np.empty(ROWS, out.dtype)
    ends = np.empty(2 * ROWS, out.dtype)
    for first in range(0, values.shape[1], ROWS):
        x_rows = x.values[first * x.stride :]
        y_rows = y.values[first * y.stride :]
        for sample in range(len(values)):
            row = values[sample, first : first + ROWS]
            if even:
                index_even(x_rows, row, segment, share)
            else:
                search(x_rows, x.stride, knots, row, segment, share)
            blend(y_rows, y.stride, segment, share, ends, out[sample, first : first + ROWS])


@kernel
def index_even(x: Array, values: Array, segment: Array, share: Array) -> None:
    """Find each value's segment, and its share of the way along it, in one evenly spaced row."""
    real = values.dtype.type
    first = x[0]
    zero = real(0)
    last_segment = real(len(x) - 2)
    density = real((len(x) - 1) / (np.float64(x[len(x) - 1]) - first))
    for c in range(len(values)):
        position = (values[c] - first) * density
        inside = position if position > zero else zero  # NaN lands here too
        inside = inside if inside < last_segment else last_segment
        start = np.int32(inside)
        segment[c] = start
        share[c] = position - real(start)


@kernel
def search(x: Array, stride: int, knots: int, values: Array, segment: Array, share: Array) -> None:
    """Do the same by bisection in any rising rows. A value at a tie takes its upper edge."""
    real = values.dtype.type
    for c in range(len(values)):
        segment[c] = 0
    # All values take each halving together and without a branch, so their loads overlap.
    span = knots - 1
    while span > 1:
        half = span // 2
        for c in range(len(values)):
            passed = x[np.uint64(c * stride + segment[c] + half)] <= values[c]
            segment[c] += half * passed
        span -= half
    for c in range(len(values)):
        at = c * stride + segment[c]
        offset = values[c] - x[np.uint64(at)]
        width = x[np.uint64(at + 1)] - x[np.uint64(at)]
        # An end segment of no width has no slope to continue: hold its end.
        upright = width == 0 and not np.isnan(offset)
        share[c] = real(offset >= 0) if upright else offset / width


@kernel
def blend(y: Array, stride: int, segment: Array, share: Array, ends: Array, out: Array) -> None:
    """Go `share` of the way along each segment. `ends` is scratch, twice as long as `out`."""
    for c in range(len(out)):
        at = c * stride + segment[c]
        low = y[np.uint64(at)]  # both are read before either is written, as one load
        high = y[np.uint64(at + 1)]
        ends[2 * c] = low
        ends[2 * c + 1] = high
    for c in range(len(out)):
        low = ends[2 * c]
        rise = ends[2 * c + 1] - low
        flat = (rise == 0) & ~np.isnan(share[c])  # infinity times 0 would be NaN
        out[c] = low if flat else low + share[c] * rise
