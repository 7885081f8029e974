"""Members keep their bits when numba's private names are gone, and with no compiling at all."""

import os
import subprocess
import sys

import numpy as np
import pytest
from climates import series
from daily_records import daily_record
from old_models import DATA

import emulator

PYTHON = [sys.executable, "-W", "error::RuntimeWarning", "-c"]
PROGRAM = """
import builtins, sys
import numpy as np
{change}
import emulator
from emulator.kernels import lanes, product

found = dict(lanes=lanes.COUNT, blas=product.quickest_path() is None)
emu = emulator.load(sys.argv[1])
fields = emu.generate(next(iter(emu.runs.values())), [3], seed=1, years=(2020, 2021))
np.savez(sys.argv[2], **found, **{{name: fields[name].values for name in fields.data_vars}})
"""
# Numba itself needs its names, so they are hidden from our package alone.
HIDE_MODULES = """
real_import = builtins.__import__
def without_private_names(name, globals=None, *arguments, **options):
    if name.startswith("numba.") and (globals or {}).get("__name__", "").startswith("emulator"):
        raise ImportError(name)
    return real_import(name, globals, *arguments, **options)
builtins.__import__ = without_private_names
"""
# These are missed only once a kernel is compiled or loaded.
RENAME_INSIDE = """
from emulator.kernels import cache, vector_code, vector_lanes
cache.sigutils = vector_code.cgutils = vector_lanes.cgutils = object()
"""


def run(folder, change="", **environment):
    program = PROGRAM.format(change=change)
    command = [*PYTHON, program, DATA / "format_2_annual.h5", folder / "found.npz"]
    subprocess.run(command, env=os.environ | environment, check=True)
    return dict(np.load(folder / "found.npz"))


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return run(tmp_path_factory.mktemp("usual"))


@pytest.mark.xdist_group("numba")
@pytest.mark.parametrize(
    "how",
    [{"change": HIDE_MODULES}, {"change": RENAME_INSIDE}, {"NUMBA_DISABLE_JIT": "1"}],
    ids=["modules gone", "names gone", "not compiled"],
)
def test_the_plain_way_gives_the_same_bits(tmp_path, usual, how):
    found = run(tmp_path, **how)
    assert (usual["lanes"], found.pop("lanes"), found.pop("blas")) == (16, 1, True)
    assert len(found) > 2
    for name, values in found.items():
        np.testing.assert_array_equal(values, usual[name], err_msg=name, strict=True)


def from_training_to_days():
    warming = np.linspace(0, 2, 30)
    esm = daily_record([45.0], [10.0], range(2015, 2045), warming=warming, seed=1)
    record = daily_record([45.0], [10.0], range(2015, 2025), seed=2)
    emu = emulator.train({"run": esm}, global_mean=series(287 + warming), smoothing=0, knots=16)
    weather = emulator.train_weather(record)
    return emu.adjust(record).generate(run="run", seed=1, years=2030, weather=weather)


def test_training_adjusting_and_days_give_the_same_bits_without_compiling(tmp_path):
    path = str(tmp_path / "days.npz")
    program = f"from {__name__} import *; np.savez({path!r}, **from_training_to_days().data_vars)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([*PYTHON, program], cwd=DATA.parent, env=environment, check=True)
    found, expected = np.load(path), from_training_to_days()
    assert list(found) == list(expected)
    for name, values in found.items():
        np.testing.assert_array_equal(values, expected[name], err_msg=name)
