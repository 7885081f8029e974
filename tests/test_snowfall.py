"""Snowfall is a part of precipitation, in months and years too."""

import numpy as np
import pytest
import xarray as xr
from climates import climate

import emulator

PER_DAY = {"pr": "mm/day", "prsn": "mm/day"}


def snowy(monthly, snow_units="kg m-2 s-1"):
    """Return runs from the tropics, without snow, to the poles, where nearly all is snow."""
    runs = {}
    for name, run in climate(40, (6, 4), monthly=monthly).runs.items():
        snow = run.pr * ((284 - run.tas) / 8).clip(0, 1)
        if snow_units == "mm/month":
            snow = snow * 86_400 * run.time.dt.days_in_month
        runs[name] = run.assign(prsn=snow.astype("f4").drop_attrs().assign_attrs(units=snow_units))
    return runs


@pytest.mark.parametrize(
    ("monthly", "units"), [(False, "kg m-2 s-1"), (True, "kg m-2 s-1"), (True, "mm/month")]
)
def test_snowfall_stays_within_precipitation(monthly, units):
    runs = snowy(monthly, units)
    emu = emulator.train(runs)
    members = emu.generate(run="high", members=30, seed=1, units=PER_DAY)
    for found in (members, emu.forced(run="high", units=PER_DAY)):
        assert (found.prsn <= found.pr * (1 + 1e-6)).all()
    assert (members.prsn > 0.999 * members.pr).any()
    own = emu.generate(run="high", members=30, seed=1).prsn
    np.testing.assert_allclose(own.mean(), runs["high"].prsn.mean(), rtol=0.05)  # the cut's cost


def test_snowfall_alone_is_that_of_the_whole_model(tmp_path):
    emu = emulator.train(snowy(monthly=True))
    wanted = {"run": "low", "members": 3, "seed": 2, "years": (2030, 2034)}
    expected = emu.generate(**wanted).prsn
    emu.reduce(variables="prsn").save(tmp_path / "snow.h5")
    alone = emulator.load(tmp_path / "snow.h5").generate(**wanted)
    assert list(alone) == ["prsn"]
    xr.testing.assert_equal(alone.prsn, expected)
    xr.testing.assert_equal(emu.generate(variables="prsn", **wanted).prsn, expected)
    emu.reduce(variables="tas").save(tmp_path / "tas.h5")
    assert list(emulator.load(tmp_path / "tas.h5").generate(**wanted)) == ["tas"]
