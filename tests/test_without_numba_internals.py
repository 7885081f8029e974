"""Members keep their bits when numba's private names are gone, and with no compiling at all."""

import os
import subprocess
import sys

import numpy as np
import pytest
from old_models import DATA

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
    command = [sys.executable, "-c", program, DATA / "format_2_annual.h5", folder / "found.npz"]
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
