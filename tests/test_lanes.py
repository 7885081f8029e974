"""Sixteen numbers at a time give the bits that NumPy gives one by one."""

import numpy as np
import pytest

from emulator.interp import interpolate
from emulator.kernels import lanes, vector_lanes
from emulator.kernels.cache import fingerprint
from emulator.kernels.compiling import lean_kernel
from emulator.model import kernels

THIRD = np.float32(1 / 3)


@lean_kernel
def formula(a, b, out):
    for c in range(0, len(out), lanes.COUNT):
        x = lanes.load(a, c)
        y = lanes.load(b, c)
        lanes.store(out, c, lanes.if_greater(x, y, x * y + THIRD, (THIRD - x) / y))


def test_arithmetic_rounds_each_step_as_float32_does():
    a, b = np.random.default_rng(0).standard_normal((2, 1600), "f4")
    a[:4] = [np.nan, np.inf, 1e-42, b[3]]
    out = np.empty_like(a)
    formula(a, b, out)
    np.testing.assert_array_equal(out, np.where(a > b, a * b + THIRD, (THIRD - a) / b))


@pytest.mark.parametrize("row", [np.ones(16), np.ones(32, "f4")[::2]])
def test_an_array_that_would_be_misread_is_refused(row):
    with pytest.raises(TypeError, match="C-contiguous array of float32"):
        formula(row, row, np.empty(16, "f4"))


def test_the_kernel_cache_notices_a_change_in_the_operators(monkeypatch):
    before = fingerprint(formula, ())
    monkeypatch.setattr(
        type(vector_lanes.LANES), "_define", lambda self, operation, instruction: None
    )
    assert fingerprint(formula, ()) != before


@pytest.mark.parametrize("places", [np.arange(3, 24), np.arange(0, 42, 2)])
def test_tables_are_read_as_the_interpolator_reads_them_whatever_the_padding_holds(places):
    random = np.random.default_rng(1)
    years = 5
    columns = len(places)
    scores = np.linspace(-3, 3, 20, dtype="f4")
    knots = np.sort(random.standard_normal((32, len(scores)), "f4"))
    z = 3 * random.standard_normal((years, 32), "f4")  # many lie beyond the tables
    z[:, columns:] = [np.nan, np.inf, -np.inf, *[3e38] * 8]
    expected = np.full((years, 1, 42), -7, "f4")
    expected[:, 0, places] = interpolate(scores, knots[:columns], z[:, :columns])

    def zeros(*shape):
        return np.zeros(shape, "f4")

    rows = dict.fromkeys(kernels.Tile._fields, zeros(32))
    given = {"score_scale": zeros(32) + 1, "slopes": zeros(0, 32)}
    tile = kernels.Tile(**rows | given)._replace(knots=knots, knot_scores=scores)
    forcing = kernels.Forcing(zeros(1, years, 0), zeros(1, years), zeros(1, years), zeros(0), False)
    scratch = kernels.Scratch(zeros(0, 16), np.zeros((years, 16), "i4"), zeros(years, 16))
    out = np.full_like(expected, -7)
    kernels.finish_differences(
        z[None], tile, forcing, kernels.Destination(out.reshape(1, years, -1), places), scratch
    )
    np.testing.assert_array_equal(out, expected)
