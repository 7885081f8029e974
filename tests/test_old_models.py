"""A file that a release saved does all that it did then. Never rewrite the files in `data/`."""

import h5py
import numpy as np
import pytest
from old_models import DATA, everything

import emulator

# These pass through exp or cbrt, whose last digit differs between processors.
NOT_EXACT = ("cdf", "quantile", "table error", "thinned")
NOT_EXACT += ("forced: siconc", "forced beyond: siconc", "training residuals: siconc")
MODELS = sorted(path.name.removesuffix("_results.npz") for path in DATA.glob("*_results.npz"))


def format_of(path):
    with h5py.File(path) as file:
        return int(file.attrs["format_version"])


def test_every_released_format_has_its_models(annual, tmp_path):
    annual.save(tmp_path / "new.h5")
    newest = format_of(tmp_path / "new.h5")
    assert {format_of(DATA / f"{model}.h5") for model in MODELS} == set(range(1, newest + 1))


@pytest.mark.parametrize("model", ["format_1_linear", "format_2_annual"])
def test_a_preindustrial_temperature_needs_no_newer_format_than_2(model, tmp_path):
    emulator.load(DATA / f"{model}.h5").with_preindustrial(286.5).save(tmp_path / "new.h5")
    assert format_of(tmp_path / "new.h5") == 2


@pytest.mark.parametrize("model", MODELS)
def test_an_old_model_gives_what_it_gave(model):
    found = everything(DATA / f"{model}.h5")
    with np.load(DATA / f"{model}_results.npz") as stored:
        assert set(found) == set(stored)
        for key, values in found.items():
            if key.startswith(NOT_EXACT):
                np.testing.assert_allclose(values, stored[key], 1e-6, 1e-12, err_msg=key)
            else:
                np.testing.assert_array_equal(values, stored[key], err_msg=key, strict=True)
