"""The one interpolator, against np.interp and at its edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emulator import EmulatorError
from emulator.interp import interpolate
from emulator.interp.linear import is_even

NAN, INF = np.nan, np.inf
both_types = pytest.mark.parametrize("dtype", ["f4", "f8"])


def random_table(random, form, rows, knots):
    if form == "even":
        return np.linspace(-random.uniform(1, 3), random.uniform(1, 3), knots)
    shape = (knots,) if form == "shared" else (rows, knots)
    return random.uniform(0.05, 1, shape).cumsum(-1) - 2


@both_types
@pytest.mark.parametrize("y_form", ["rows", "shared"])
@pytest.mark.parametrize("x_form", ["rows", "shared", "even"])
def test_it_agrees_with_numpy_inside_the_table(x_form, y_form, dtype):
    random = np.random.default_rng(0)
    for rows, knots in [(1, 2), (3, 3), (7, 16), (512, 33), (1100, 64), (2, 257)]:
        x, y = (random_table(random, form, rows, knots).astype(dtype) for form in (x_form, y_form))
        xs, ys = (np.broadcast_to(table, (rows, knots)) for table in (x, y))
        between = random.uniform(xs[:, 0], xs[:, -1], (20, rows))
        values = np.vstack([between, xs.T]).astype(dtype)
        expected = [np.interp(v, a, b) for v, a, b in zip(values.T, xs, ys, strict=True)]
        found = interpolate(x, y, values)
        assert found.dtype == dtype
        assert_allclose(found.T, expected, atol=8 * knots * np.finfo(dtype).eps, rtol=0)


def test_swapping_the_tables_inverts_it():
    random = np.random.default_rng(1)
    x, y = random_table(random, "rows", 600, 40), random_table(random, "even", 600, 40)
    values = random.uniform(-10, 40, (30, 600))  # beyond both ends too
    assert_allclose(interpolate(y, x, interpolate(x, y, values)), values, atol=1e-11)


def test_random_ties_take_their_upper_edge():
    random = np.random.default_rng(2)
    for knots in range(2, 40):
        x, y = np.sort(random.integers(0, 8, (9, knots))), np.arange(knots)
        expected = [np.searchsorted(row, row, "right") - 1 for row in x]
        assert_array_equal(interpolate(x, y, x, axis=0), expected)


@both_types
@pytest.mark.parametrize(
    ("x", "y", "values", "expected"),
    [
        pytest.param([0, 1, 3], [0, 2, 3], [-1, 5], [-2, 4], id="end segments continue"),
        pytest.param([0, 1, 2], [0, 2, 3], [-1, 4], [-2, 5], id="and on even knots"),
        pytest.param([0, 1, 1, 2], [0, 1, 3, 4], [0.5, 1, 1.5], [0.5, 3, 3.5], id="a tie"),
        pytest.param([0, 0, 1, 1], [1, 2, 3, 4], [-INF, -1, 0, 1, INF], [1, 1, 2, 4, 4], id="ends"),
        pytest.param([5, 5, 5], [1, 2, 3], [4, 5, 6, NAN], [1, 3, 3, NAN], id="flat x"),
        pytest.param([0, 1, 2], [7, 7, 7], [-INF, 1.5, INF, NAN], [7, 7, 7, NAN], id="flat y"),
        pytest.param([0, 1, 3], [0, 1, 2], [-INF, INF, NAN], [-INF, INF, NAN], id="not finite"),
        pytest.param([0, 1, 2], [2, 1, 0], [-INF, INF, NAN], [INF, -INF, NAN], id="falling y"),
        pytest.param([0, 1, 2], [0, 1, 2], [-(2**100), 2**100], [-(2**100), 2**100], id="huge"),
    ],
)
def test_edges(x, y, values, expected, dtype):
    x, y, values = (np.array(array, dtype) for array in (x, y, values))
    assert_array_equal(interpolate(x, y, values), expected)
    assert_array_equal(interpolate(x[None], y[None], values[:, None])[:, 0], expected)


@both_types
def test_no_value_reads_beyond_its_own_row(dtype):
    """The neighbouring rows are NaN, so one step out of bounds would show."""
    limits = np.finfo(dtype)
    wild = np.array([-INF, limits.min, -1e10, -0.0, limits.tiny, 4, 1e10, limits.max, INF], dtype)
    values, even = np.tile(wild[:, None], 3), np.arange(5, dtype=dtype)
    poisoned = np.array([even * NAN, even, even * NAN])
    for x in (even, even**2, poisoned):
        assert not np.isnan(interpolate(x, poisoned, values)[:, 1]).any()


def test_only_truly_even_knots_are_indexed_directly():
    even = np.linspace(-3.3, 3.3, 64)
    assert is_even(even)
    assert is_even(even.astype("f4"))
    even[20] += 1e-9
    assert not is_even(even)
    assert not is_even(np.ones(5))


def test_shapes_and_types():
    x, y = np.arange(6, dtype="f4").reshape(2, 3), np.arange(3, dtype="f4")
    values = np.random.default_rng(3).random((4, 2, 5), "f4")
    expected = interpolate(x, y, values.swapaxes(1, 2)).swapaxes(1, 2)
    assert_array_equal(interpolate(x, y, values, axis=1), expected)
    assert interpolate(x, y.astype("f8"), values, axis=1).dtype == "f8"
    assert interpolate([0, 2], [0, 1], 1) == 0.5
    assert interpolate(x, y, np.empty((0, 2))).shape == (0, 2)
    assert interpolate(x[:0], y, np.empty((4, 0))).shape == (4, 0)


@pytest.mark.parametrize(
    ("x", "y", "values", "message"),
    [
        ([0, 2, 1], [0, 1, 2], [1], "x falls"),
        ([0, 1, 2], [0, 1], [1], "same 2 to"),
        ([0], [0], [1], "same 2 to"),
        (np.zeros((2, 3)), np.zeros((3, 3)), [1, 1], "same rows"),
        (np.zeros((2, 3)), [0, 1, 2], [1, 1, 1], "There are 2 tables"),
        ([0, 1], [0, 1], ["a"], "real numbers"),
    ],
)
def test_bad_tables_are_refused(x, y, values, message):
    with pytest.raises(EmulatorError, match=message):
        interpolate(x, y, values)
