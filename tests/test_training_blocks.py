"""Training gives one model, whether its data lies in memory or on disk, and whoever fits it."""

import gc
import os
import pickle
import shutil
import signal

import numpy as np
import pytest
import xarray as xr
from commands import disk_full_after, heeding_ctrl_c, invoke
from commands import run as command
from distributed import Client, LocalCluster
from internals import arrays_of
from netcdf_fixtures import make_run, write
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri
from scipy.stats import rankdata

import emulator
from emulator import EmulatorError
from emulator.core import scratch
from emulator.core.scratch import ScratchArray, ScratchFile, ScratchSpace
from emulator.model import fitting
from emulator.model.layout import by_cell
from emulator.model.store import InScratch

LAT = np.linspace(-87, 87, 30)
LON = np.arange(19) * 360 / 19  # 570 cells, which are two blocks if the data is monthly


def untidy_runs():
    """Two runs that repeat a history, with an ordered variable, a hole and values to clip."""

    def make(experiment, years):
        run = make_run(experiment, years=years, lat=LAT, lon=LON, step="month")
        return xr.decode_cf(run.assign(tasmax=(run.tas + 1e5 * run.pr).assign_attrs(units="K")))

    past = make("historical", range(2005, 2015))
    past.pr[7, 3, 4] = np.nan
    past.pr[9, 20, 5] = -1e-12
    return {
        name: xr.concat([past, make(name, range(2015, 2026))], "time") for name in ("low", "high")
    }


RUNS = untidy_runs()


def train(**options):
    return emulator.train(RUNS, drop_incomplete=True, knots=16, **options)


@pytest.fixture(scope="module")
def in_memory():
    return train()


@pytest.fixture
def scratch_files(monkeypatch, tmp_path):
    """Send even small data to disk, and list the files that it goes into."""
    made = []

    class Listed(ScratchFile):
        def __init__(self, folder):
            super().__init__(folder)
            made.append(self._file)

    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("EMULATOR_SCRATCH", str(tmp_path / "scratch"))
    monkeypatch.setattr(scratch, "ScratchFile", Listed)
    monkeypatch.setattr("emulator.core.scratch.SMALL_BYTES", 0)
    monkeypatch.setattr("emulator.io.runs.matrix.GROUP_BYTES", 0)
    return made


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_scratch_array_equals_the_plain_one(on_disk, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((10, 2, 12, 1100), "f4")
    array = ScratchArray(ScratchFile(tmp_path) if on_disk else ScratchSpace(), values.shape, 512)
    for variable in range(2):
        for first, stop in ((7, 10), (0, 7)):
            owner = rng.integers(0, 3, 1100)
            for cells in (np.flatnonzero(owner == 0), np.flatnonzero(owner == 1)):
                array.put(variable, first, cells, values[first:stop, variable][..., cells])
            values[first:stop, variable][..., owner == 2] = np.nan
    kept = np.flatnonzero(rng.random(1100) < 0.9)
    array = array.only(kept, steps=9)
    array.clip(1, -1, 0.5)
    values = values[:9][..., kept]
    for cells in (slice(0, 512), slice(512, 2000), np.array([0, 0, 511, 900])):
        assert_array_equal(array.take(0, cells), values[:, 0][..., cells])
        assert_array_equal(
            array.take(1, cells, slice(5, 8)), values[5:8, 1][..., cells].clip(-1, 0.5)
        )


def test_the_model_is_the_same_from_disk(in_memory, scratch_files):
    emu = train(threads=3)
    assert emu.hash == in_memory.hash
    xr.testing.assert_identical(emu.training_data(), in_memory.training_data())
    assert [file.closed for file in scratch_files] == [
        True,
        True,
    ]  # the values, and the global mean


def test_the_blocks_together_keep_the_covariance_of_all_columns(in_memory):
    ranks = in_memory.training_residuals().map(
        lambda field: field.copy(data=(rankdata(field, axis=0, nan_policy="omit") - 0.5) / 32)
    )
    scores = np.stack([ndtri(ranks[name].values).reshape(32, -1) for name in ("tas", "pr")], 1)
    scores = scores[..., ~np.isnan(scores[0, 0])][..., ::97].reshape(32, -1)
    arrays = arrays_of(in_memory)
    loadings = (arrays["loadings"] * arrays["loading_scale"])[:2].reshape(2, 12 * 569, -1)
    loadings = loadings[:, ::97].reshape(scores.shape[1], -1)
    assert_allclose(loadings @ loadings.T, np.corrcoef(scores.T), atol=0.03)


def test_the_command_writes_the_same_block_by_block(
    in_memory, scratch_files, tmp_path, monkeypatch
):
    take = InScratch.take

    def take_only_small(store, name, variables, cells):
        assert not by_cell(name)
        return take(store, name, variables, cells)

    monkeypatch.setattr(InScratch, "take", take_only_small)
    flags = [f"--run={name}={write(run, tmp_path / f'{name}.nc')}" for name, run in RUNS.items()]
    path = tmp_path / "model.h5"
    command("train --drop-incomplete --knots 16 --keep-training-data -o", path, *flags)
    saved = emulator.load(path)
    assert arrays_of(saved).keys() == arrays_of(in_memory).keys()
    for name, array in arrays_of(in_memory).items():
        assert_array_equal(arrays_of(saved)[name], array)
    assert [file.closed for file in scratch_files] == [True, True]


def test_an_emulator_too_large_for_memory_works_from_disk(in_memory, scratch_files, monkeypatch):
    monkeypatch.setattr("emulator.core.scratch.MEMORY_SHARE", 0)
    emu = train()
    assert [file.closed for file in scratch_files] == [False, True]
    asked = {"years": (1, 3), "seed": 1, "region": (50, 90, 0, 200), "variables": ["pr"]}
    xr.testing.assert_identical(emu.residuals(**asked), in_memory.residuals(**asked))
    assert pickle.loads(pickle.dumps(emu)).hash == in_memory.hash
    del emu
    gc.collect()
    assert [file.closed for file in scratch_files] == [True, True]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_nothing_is_left_when_training_is_stopped(stop, scratch_files, monkeypatch, tmp_path):
    def stopped(*arguments):
        assert not list((tmp_path / "scratch").iterdir())  # so even a kill would leave nothing
        signal.raise_signal(stop)

    monkeypatch.setattr(fitting, "_fit_columns", stopped)
    path = write(make_run(years=range(2000, 2030)), tmp_path / "run.nc")
    with heeding_ctrl_c():
        assert invoke("train -o", tmp_path / "model.h5", path).exit_code != 0
    assert [file.closed for file in scratch_files] == [True]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["run.nc", "scratch"]


def test_the_space_is_checked_before_reading(scratch_files, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 1000))
    assert emulator.train(make_run(years=range(2000, 2030))).runs  # small data has memory to go to
    monkeypatch.setattr("emulator.core.scratch.available_memory", lambda: 1e6)
    monkeypatch.setattr("emulator.io.runs.reader.Reader.block", None)
    with pytest.raises(EmulatorError, match=r"MB of scratch .* has 1.0 kB.*EMULATOR_SCRATCH"):
        train()
    assert not scratch_files


def test_a_disk_that_fills_up_is_a_clear_error(scratch_files):
    with disk_full_after(100_000), pytest.raises(EmulatorError, match=r"scratch.*EMULATOR_SCRATCH"):
        train()
    assert [file.closed for file in scratch_files] == [True]


def test_a_temporary_folder_in_memory_is_passed_over(tmp_path, monkeypatch):
    device = f"{os.major(tmp_path.stat().st_dev)}:{os.minor(tmp_path.stat().st_dev)}"
    monkeypatch.setattr(scratch, "MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("EMULATOR_SCRATCH", raising=False)
    scratch.MOUNTS.write_text(f"36 35 {device} / /tmp rw shared:1 - ext4 /dev/sda rw\n")
    assert next(iter(scratch._free_bytes())) == tmp_path
    scratch.MOUNTS.write_text(f"36 35 {device} / /tmp rw shared:1 - tmpfs tmpfs rw\n")
    assert tmp_path not in scratch._free_bytes()


def test_a_cluster_gives_the_same_model_though_a_worker_dies(in_memory, monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        take = fitting.Inputs.take
        victims = []

        def take_and_kill(header, index, values, cells):
            if index == 2 and isinstance(cells, slice) and not victims:  # blocks are under way
                busy = client.processing()
                victims.append(client.run(os.getpid)[max(busy, key=lambda w: len(busy[w]))])
                os.kill(victims[0], signal.SIGKILL)
            return take(header, index, values, cells)

        with monkeypatch.context() as patch:
            patch.setattr(fitting.Inputs, "take", take_and_kill)
            assert train(scheduler=client).hash == in_memory.hash
        assert victims


def test_a_wrong_scheduler_is_refused_before_reading():
    with pytest.raises(EmulatorError, match="No Dask scheduler answers"):
        emulator.train("no/such/files", scheduler="nonsense://")
