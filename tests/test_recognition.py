"""Training years are recognised, and no other year is, however little the probes vary."""

import numpy as np
import pytest

from emulator.core.samples import Run
from emulator.validation.held_out import recognise

YEARS = 150
SHAPE = (YEARS, 1, 8)
WARMING = np.linspace(0, 5, YEARS)[:, None, None]


def rare_snow(random):
    return random.gamma(8, 5, SHAPE) * (random.random(SHAPE) < 0.03)


def melting_ice(random):
    return np.clip(130 - 45 * WARMING + 10 * random.standard_normal(SHAPE), 0, 100)


def drizzle(random):
    return rare_snow(random) + 1e-9 * random.random(SHAPE)


def whole_degrees(random):
    return np.rint(WARMING + 2 * random.standard_normal(SHAPE))


def one_cell(random):
    return np.repeat(WARMING + 0.3 * random.standard_normal((YEARS, 1, 1)), 8, axis=2)


def temperature(random):
    return 287 + WARMING + 0.3 * random.standard_normal(SHAPE)


CLIMATES = [rare_snow, melting_ice, drizzle, whole_degrees, one_cell, temperature]


def recognised(values, fingerprints):
    def runs(count):
        return [Run("run", np.arange(count), np.arange(count), np.zeros(count))]

    return recognise(values, runs(len(values)), fingerprints, runs(len(fingerprints)))


def seen(values, fingerprints):
    return recognised(values, fingerprints)[0]


@pytest.mark.parametrize("climate", CLIMATES)
def test_independent_years_are_not_recognised(climate):
    random = np.random.default_rng(0)
    for _ in range(20):
        assert not seen(climate(random), climate(random)).any()


@pytest.mark.parametrize("climate", CLIMATES)
def test_a_shared_history_is_recognised(climate):
    random = np.random.default_rng(1)
    training = climate(random)
    held_out = np.concatenate([training[:70], climate(random)[70:]])
    found = seen(held_out.astype("f4"), training)
    assert found[:70].all()
    assert not found[80:].any()  # a few snowless years after it cannot be told from it


def test_one_ordinary_year_is_enough():
    random = np.random.default_rng(2)
    training = temperature(random)
    held_out = temperature(random)
    held_out[3] = training[80]
    assert np.flatnonzero(seen(held_out, training)).tolist() == [3]


def test_fingerprints_that_say_nothing_are_not_trusted():
    found, reliable = recognised(np.zeros(SHAPE), np.zeros(SHAPE))
    assert not found.any()
    assert not reliable
    ordinary = temperature(np.random.default_rng(0))
    _, reliable = recognised(ordinary, ordinary)
    assert reliable
