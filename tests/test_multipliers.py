"""The noise: its streams, its chains along the runs, and its memory."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from emulator.model import multipliers

BRANCHED = [np.arange(30), np.r_[0:10, 30:45]]


def draw(runs, years, seed=1, member=0):
    chains = multipliers.Chains.link(runs, max(run.max() for run in runs) + 1)
    return chains.draw(seed, [member], years)[0] / multipliers.UNIT


def test_numpy_still_draws_the_same_normals():
    """NumPy does not promise its streams. If this fails, every member of every seed has changed."""
    first = multipliers.random_stream(1, 0, 63).standard_normal(3)
    assert first.tolist() == [1.6760957585658873, 0.41495778273852324, -1.0139457944801826]
    many = multipliers.random_stream(2**63 - 1, 999, 0).standard_normal(100_000)
    assert [many.min(), many.max(), many[-1]] == pytest.approx(
        [-4.210164449538042, 4.702997758783782, 1.4553690996029554], rel=1e-14
    )
    assert multipliers.random_stream(1, 0).random(2).tolist() == [
        0.6990345474368357,
        0.17433552137309583,
    ]


def test_only_the_first_branch_inherits_a_history():
    chains = multipliers.Chains.link(BRANCHED, 45)
    assert chains.predecessor.tolist() == [-1, *range(29), -1, *range(30, 44)]
    assert chains.longest == 30


def test_long_chains_are_cut():
    chains = multipliers.Chains.link([np.arange(600)], 600)
    assert np.flatnonzero(chains.predecessor < 0).tolist() == [0, 256, 512]
    assert chains.longest == 256


def test_the_recursion_is_the_obvious_one():
    years, links = range(2000, 2070), reference.links([run.tolist() for run in BRANCHED])
    expected = reference.multipliers(links, 45, 5, 2, years)
    assert_allclose(draw(BRANCHED, years, 5, 2), expected, rtol=0, atol=0.51 / multipliers.UNIT)


@pytest.mark.parametrize("runs", [BRANCHED, [np.arange(300)]], ids=["branched", "cut"])
def test_every_window_is_a_slice(runs):
    whole = draw(runs, range(400))
    for first in [*range(66), *range(250, 322)]:  # every place in a block, and before year 0
        assert_array_equal(draw(runs, range(first, first + 2)), whole[first : first + 2])


def test_multipliers_are_independent_normals_that_travel_along_a_run():
    xi = draw(BRANCHED, range(40_000))
    assert_allclose(np.cov(xi.T), np.eye(45), atol=0.08)
    travelling = [np.mean(xi[lag:, lag:30] * xi[:-lag, : 30 - lag]) for lag in (1, 10)]
    rho = multipliers.RHO
    expected = [rho**lag * (1 + lag * (1 - rho**2) / (1 + rho**2)) for lag in (1, 10)]
    assert_allclose(travelling, expected, atol=0.02)
    assert abs(np.mean(xi[1:, 30] * xi[:-1, 9])) < 0.02


def test_seeds_and_members_have_their_own_noise():
    keys = [(1, 0), (1, 1), (2, 0), (0, 1), (2**32 + 1, 0)]
    drawn = [draw(BRANCHED, range(2000), *key).ravel() for key in keys]
    assert_allclose(np.corrcoef(drawn), np.eye(len(keys)), atol=0.05)


def test_smooth_draws_have_the_variance_that_is_claimed_for_them():
    chains = multipliers.Chains.link(BRANCHED, 45)
    drawn = chains.draw_smooth(1, [0], 40_000)[0] / multipliers.UNIT
    assert_allclose(drawn.var(0), 1, atol=0.03)
    series = np.random.default_rng(0).normal(size=(45, 3)) + np.array([0, 1, 5])
    claimed = multipliers.smoothed_power(chains.predecessor, series)
    assert_allclose((drawn @ series).var(0), claimed, rtol=0.03)
