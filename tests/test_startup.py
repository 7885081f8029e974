"""A command loads no more than it needs, and a program that calls one loses nothing."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import xarray as xr

import emulator
from emulator import cli
from emulator.cli import base

MODEL = Path(__file__).parent / "data/format_1_annual.h5"
LAUNCH = """
import sys
from emulator.cli import main
try:
    main()
finally:
    print("Loaded:", *sys.modules)
"""


def test_generating_loads_neither_dask_nor_the_compiler_and_gives_the_same_member(tmp_path):
    emu = emulator.load(MODEL)
    emu.write(tmp_path / "here", emu.runs["high"], seed=1)  # this fills the kernel cache
    line = [MODEL, "--run", "high", "--members", "1", "--seed", "1", "-o", tmp_path / "there"]
    said = subprocess.check_output([sys.executable, "-c", LAUNCH, "generate", *line], text=True)
    loaded = set(said.partition("Loaded:")[2].split())
    assert "xarray" in loaded
    assert not loaded & {"dask", "distributed", "pint", "matplotlib", "numba.np.linalg"}
    here, there = (xr.load_dataset(tmp_path / f"{n}/member_0000.nc") for n in ("here", "there"))
    assert here.equals(there)


@pytest.mark.parametrize(
    ("arguments", "hidden"),
    [(["-o", "out"], True), (["--scheduler", "address"], False), (["--scheduler=address"], False)],
)
def test_dask_stays_within_reach_of_a_cluster(monkeypatch, arguments, hidden):
    modules = {}
    with monkeypatch.context() as patch:
        patch.setattr(base.atexit, "register", lambda function: None)
        patch.setattr(sys, "modules", modules)
        patch.setattr(sys, "meta_path", list(sys.meta_path))
        base.prepare_process(["generate", *arguments])
        is_found = find_spec("dask") is not None
    assert is_found != hidden
    assert not modules  # xarray takes any entry there for a package that it can use


def test_a_program_that_calls_a_command_keeps_its_process(monkeypatch):
    monkeypatch.setattr(cli, "prepare_process", lambda arguments: pytest.fail("it was changed"))
    assert cli.main(["--version"], standalone_mode=False) == 0
