"""The compiled formatter gives the text of Python's own."""

import numpy as np
import pytest

from emulator import EmulatorError
from emulator.io.text import Names, format_rows

rng = np.random.default_rng(0)
ANY_BITS = rng.integers(0, 2**32, 20_000, dtype="u4").view("f4")
EDGES = [0, -0.0, 1, 0.1, 1e-4, 9.999e-5, 1e-45, 1.2e-38, 1e15, 1e16, 3.4e38, np.inf, -np.inf]
USUAL = np.r_[
    rng.normal(0, 30, 10_000),
    rng.gamma(0.5, 3e-5, 5_000),
    np.arange(-999, 999) / 8,  # exact ties
    np.arange(-999, 999) / 1000,
    [-0.0, np.nan, np.inf],
].astype("f4")


def lines(template, *columns):
    return format_rows(template + "\n", columns).decode().splitlines()


def test_a_float32_gets_the_fewest_digits_that_give_it_back():
    values = np.r_[ANY_BITS[~np.isnan(ANY_BITS)], USUAL, EDGES, 2.0 ** np.arange(-149, 128)]
    values = values.astype("f4")
    found = np.array(lines("{}", values))
    np.testing.assert_array_equal(found.astype("f4"), values)
    # Whole numbers past 2**24 may lie just between two floats. Only NumPy writes those.
    compared = ~((np.abs(values) > 2**24) & (np.abs(values) < 1e25))
    expected = [repr(float(str(value))) for value in values[compared]]
    assert found[compared].tolist() == expected


@pytest.mark.parametrize("field", ["{:.0f}", "{:.1f}", "{:.2f}", "{:.9f}", "{:7.1f}", "{:09.3f}"])
def test_decimals_round_as_pythons_do(field):
    assert lines(field, USUAL) == [field.format(value) for value in USUAL.tolist()]


def test_dates_names_and_separators():
    template = "{{{:d}-{:02d}-{:03d}}}\t{:5d}; °{}|{:6}"
    numbers = [rng.integers(-9, 99, 500) for _ in range(4)]
    numbers[0][:2] = 2**31 - 1, 0
    texts = ["", "Rhône", "a,b"]
    chosen = rng.integers(0, 3, 500)
    found = lines(template, *numbers, Names(texts, chosen), Names(["x", "yz"], chosen % 2))
    assert found == [
        template.format(*row, texts[name], ["x", "yz"][name % 2].rjust(6))
        for *row, name in zip(*numbers, chosen, strict=True)
    ]


@pytest.mark.parametrize(("field", "value"), [("{:5.1f}", -100), ("{:2d}", 100), ("{:.2f}", 1e30)])
def test_a_value_never_runs_into_the_next_column(field, value):
    with pytest.raises(EmulatorError, match="too long for its column"):
        lines(field, np.array([1, value]))
