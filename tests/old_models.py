"""All that a saved model does, as arrays. What a release gave for them is kept in `data/`.

Before a new format is released, store its model and results: python tests/old_models.py
"""

import tempfile
import warnings
from hashlib import sha256
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from climates import BASE, climate
from internals import header_of

import emulator

DATA = Path(__file__).parent / "data"
BOX = (-65, 0, 0, 140)  # few cells, so that the stored results stay small
TRAINED_YEARS = range(2012, 2025)
DUST = {year: (year * 7 % 5) / 4 for year in TRAINED_YEARS}  # for models with that predictor


def pathway(first, last, years=TRAINED_YEARS):
    values = np.linspace(first, last, len(years))
    return xr.DataArray(values, {"year": list(years)}, "year", attrs={"units": "K"})


def saved_again(emu, **options):
    """Return a digest of each dataset and attribute of the file that saving gives."""
    with tempfile.TemporaryDirectory() as folder:
        emu.save(Path(folder, "again.h5"), **options)
        with h5py.File(Path(folder, "again.h5")) as file:
            parts = {name: file[name][...] for name in file} | dict(file.attrs)
    return np.array(
        [f"{name} {sha256(part.tobytes()).hexdigest()}" for name, part in parts.items()]
    )


def everything(path):
    """Return {what was asked, and of which variable: the answer}."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", emulator.EmulatorWarning)
        return _everything(emulator.load(path))


def _everything(emu):
    inside, beyond = pathway(287, 290.5), pathway(285, 296)
    some = {"members": [0, 7], "seed": 5, "region": BOX}
    residuals = emu.residuals(range(1990, 1996), **some)
    own = {"predictors": {"dust": DUST}} if "dust" in repr(emu) else {}
    own["accept"] = "other-scale"  # the pathways are made up
    some |= own
    cropped = emu.reduce(variables="pr", region=BOX)
    coarse = emu.reduce(tolerance=0.2)
    datasets = {
        "fields": emu.generate(inside, **some),
        "fields beyond": emu.generate(beyond, **some),
        "fields converted": emu.generate(inside, units={"tas": "degF", "pr": "mm/month"}, **some),
        "fields averaged": emu.generate(inside, [3], 5, layout="mean", **own),
        "residuals": residuals,
        "forced": emu.forced(inside, region=BOX, **own),
        "forced beyond": emu.forced(beyond, region=BOX, **own),
        "cdf": emu.cdf(residuals),
        "quantile": emu.reduce(region=BOX).quantile([0.001, 0.2, 0.5, 0.999]),
        "cropped": cropped.generate(inside, [7], 5, **own),
        "coarse": coarse.generate(inside, **some),
    }
    found = {"hash": np.array([emu.hash, emu.reduce().hash, cropped.hash, coarse.hash])}
    found["saved"] = saved_again(emu)
    found["saved cropped"] = saved_again(cropped)
    if all(len(run) == len(TRAINED_YEARS) for run in emu.runs.values()):
        datasets["phases"] = emu.generate(inside, variability="phases", **some)
        datasets["shared phases"] = emu.generate(inside, variability="shared-phases", **some)
    if "spread" in emu.sizes():
        datasets["shared response"] = emu.generate(inside, uncertainty=False, **some)
        datasets["window"] = emu.generate(inside[3:], years=(2018, 2022), **some)
        datasets["residuals driven"] = emu.residuals(TRAINED_YEARS, driver=inside, **some)
    if "training_data" in emu.sizes():
        datasets["training residuals"] = emu.training_residuals()
        datasets["table error"] = emu.table_error()
        found["saved whole"] = saved_again(emu, keep_training_data=True)
    if emu.sizes()["tables"] > emu.reduce(knots=16).sizes()["tables"]:
        datasets["thinned"] = emu.reduce(knots=16).generate(inside, **some)
    for asked, dataset in datasets.items():
        found |= {f"{asked}: {name}": field.values for name, field in dataset.data_vars.items()}
    return found


def newest_model():
    """Train and adjust a small monthly model, with every kind of variable."""
    data = climate(13, (3, 4), monthly=True, dry=0.1)
    random = np.random.default_rng(0)
    for fields in data.runs.values():
        dims, shape = fields.tas.dims, fields.tas.shape
        fields["tasmax"] = (fields.tas + random.gamma(4, 1, shape)).assign_attrs(units="K")
        fields.tasmax.attrs["cell_methods"] = "time: maximum"
        ice = np.clip(50 - 4 * (fields.tas.values - BASE) + random.normal(0, 20, shape), 0, 100)
        fields["siconc"] = dims, ice, {"units": "%"}
        snow = fields.pr.values * random.uniform(0, 1, shape)
        fields["prsn"] = dims, snow, fields.pr.attrs
    observed = data.runs["low"].isel(lat=[0, 1], lon=[0, 1, 2])
    observed = observed.assign_coords(lat=[-40, -20], lon=[50, 80, 110])
    return data.train(knots=16).adjust(observed)


if __name__ == "__main__":
    emu = newest_model()
    name = f"format_{header_of(emu).format.version}_adjusted"
    emu.save(DATA / f"{name}.h5", overwrite=True)
    np.savez_compressed(DATA / f"{name}_results.npz", **everything(DATA / f"{name}.h5"))
