"""Default training, adjusting and learning a weather give the results stored in `data/pinned/`.

These pin today's method, so that a change of the code's shape cannot move a number. After a
deliberate change of a method, store its results again: python tests/test_pinned.py NAME
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import emulator

SAMPLE = Path(__file__).parents[1] / "data_sample"
PINNED = Path(__file__).parent / "data" / "pinned"
OBSERVED = SAMPLE / "daily" / "observed.nc"


def members(emu, years, **options):
    pathway = SAMPLE / "pathway.csv"
    fields = emu.generate(pathway, [0, 3], seed=1, years=years, baseline=(1951, 1980), **options)
    return {name: field.values for name, field in fields.data_vars.items()}


@cache
def monthly_model():
    daily = SAMPLE / "daily"
    return emulator.train(daily / "esm.nc", global_mean=daily / "global_mean.csv")


def annual():
    return members(emulator.train(SAMPLE / "training"), (2071, 2080), region=(20, 60, 0, 60))


def monthly():
    return members(monthly_model(), (2071, 2080))


def adjusted():
    return members(monthly_model().adjust(OBSERVED), (2071, 2080))


def days():
    weather = emulator.train_weather(OBSERVED)
    return members(monthly_model().adjust(OBSERVED), (2071, 2071), weather=weather)


CASES = {case.__name__: case for case in (annual, monthly, adjusted, days)}


@pytest.mark.parametrize("name", CASES)
def test_the_defaults_give_what_was_stored(name):
    found = CASES[name]()
    with np.load(PINNED / f"{name}.npz") as stored:
        assert set(found) == set(stored)
        for variable, values in found.items():
            # Fitting uses BLAS, whose last digits differ between processors.
            slack = 0.01 * stored[variable].std()
            np.testing.assert_allclose(values, stored[variable], 0, slack, err_msg=variable)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        np.savez_compressed(PINNED / f"{name}.npz", **CASES[name]())
