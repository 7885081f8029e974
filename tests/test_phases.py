"""fldgen's Fourier phase randomisation, in both of its forms."""

import numpy as np
import pytest
from climates import LAG_1, SD, climate
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from emulator import EmulatorError
from emulator.model import variability as phases

both_forms = pytest.mark.parametrize("variability", ["phases", "shared-phases"])
YEARS = range(2015, 2115)


@pytest.fixture(scope="module")
def emu():
    return climate(100, (4, 10), warming={"low": 1.5}).train()


def spectrum(series):
    return np.fft.rfft(series, axis=-2)


@pytest.mark.parametrize("years", [30, 31])
def test_independent_phases_keep_each_eofs_mean_power(years):
    random = np.random.default_rng(0)
    series = random.normal(size=(3, years, 5))
    made = spectrum(np.array([phases.randomise(series, False, random) for _ in range(2000)]))
    power = np.mean(np.abs(spectrum(series)) ** 2, 0)
    assert_allclose(np.abs(made) ** 2 / power, 1)
    turned = made / np.abs(made)
    assert np.abs(turned.mean(0)).max() < 0.1
    assert np.abs((turned[..., 0] * turned[..., 1].conj()).mean(0)).max() < 0.1


@pytest.mark.parametrize("years", [30, 31])
def test_shared_phases_keep_one_runs_cross_spectra(years):
    def cross(series):
        return np.einsum("fa,fb->fab", spectrum(series), spectrum(series).conj())

    random = np.random.default_rng(0)
    series, used = random.normal(size=(3, years, 5)), set()
    for _ in range(20):
        made = phases.randomise(series, True, random)
        (run,) = [run for run in range(3) if np.allclose(cross(made), cross(series[run]))]
        assert not np.allclose(made, series[run], atol=0.5)
        used.add(run)
    assert used == {0, 1, 2}


def power(residuals):
    """Return the spectrum of the normal scores of (..., year, lat, lon), averaged over cells."""
    years = residuals.shape[-3]
    return np.mean(np.abs(np.fft.rfft(residuals, axis=-3)) ** 2, (0, -2, -1)) / years


@both_forms
def test_fields_keep_the_power_spectrum(emu, variability):
    made = emu.residuals(YEARS, members=100, seed=1, variability=variability)
    trained = emu.training_residuals()
    found, expected = (
        np.mean([power(field.values.reshape(-1, 100, 4, 10)) for field in scores.values()], 0)
        for scores in (ndtri(emu.cdf(made)), ndtri(emu.cdf(trained)))
    )
    assert expected[3] > 4 * expected[-1]
    assert_allclose(found[1:], expected[1:], rtol=0.08)
    tas = made.tas.values
    assert tas.std() == pytest.approx(SD, rel=0.05)
    assert np.mean(tas[:, 1:] * tas[:, :-1]) / tas.var() == pytest.approx(LAG_1, abs=0.06)


@both_forms
def test_members_keep_their_bits(emu, variability):
    options = {"seed": 1, "variability": variability}
    many = emu.generate(emu.runs["low"], members=4, **options)
    one = emu.reduce(region=(0, 90, 0, 180)).generate(emu.runs["low"], [3], threads=1, **options)
    assert_array_equal(one.pr, many.pr.sel(one.coords))
    assert many.attrs["variability"] == variability
    assert (many.tas[0] != many.tas[1]).mean() > 0.99


@both_forms
def test_other_lengths_are_refused(emu, variability):
    with pytest.raises(EmulatorError, match="runs have 100 years, and 50 were asked for"):
        emu.residuals(YEARS[:50], seed=1, variability=variability)
    uneven = climate(40)
    uneven.runs["low"] = uneven.runs["low"].isel(time=slice(30))
    with pytest.raises(EmulatorError, match=r"runs of one length.*30, 40 years"):
        uneven.train().residuals(YEARS[:40], seed=1, variability=variability)


def test_an_unknown_variability_is_refused(emu):
    with pytest.raises(EmulatorError, match="shared-phases, not 'fourier'"):
        emu.residuals(YEARS, seed=1, variability="fourier")
