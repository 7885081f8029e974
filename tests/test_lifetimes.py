"""What `open` and `stream` hold, and for how long."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import h5py
import pytest
from commands import run

import emulator
from emulator import EmulatorError
from emulator.model.file import ModelFile

YEARS = (2015, 2030)


@pytest.fixture
def path(annual, tmp_path):
    annual.save(tmp_path / "model.h5", keep_training_data=True)
    return tmp_path / "model.h5"


@pytest.fixture
def blocks_read(monkeypatch):
    read, verified = [], ModelFile._verified

    def noting(self, name, block, array):
        read.append((name, block))
        return verified(self, name, block, array)

    monkeypatch.setattr(ModelFile, "_verified", noting)
    return read


def open_files():
    return len(h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE))


def test_open_reads_only_the_tiles_that_a_request_touches(path, blocks_read):
    with emulator.open(path) as emu:
        repr(emu)
        assert all(name.startswith("grid_") for name, _ in blocks_read)
        emu.residuals(YEARS, seed=1, variables="pr", region=(80, 90, 0, 360))
    assert [block for name, block in blocks_read if name == "loadings"] == [3]  # of 2 x 2
    assert [block for name, block in blocks_read if name == "response"] == [3]
    assert "training_data" not in {name for name, _ in blocks_read}


def test_the_reducer_never_reads_what_it_drops(path, blocks_read):
    run("reduce --variables tas -o", path.with_name("small.h5"), path)
    assert [block for name, block in blocks_read if name == "loadings"] == [0, 1]
    assert "training_data" not in {name for name, _ in blocks_read}


def test_the_file_is_held_for_the_block_and_results_outlive_it(path, annual):
    before = open_files()
    with suppress(ZeroDivisionError), emulator.open(path) as emu:
        assert open_files() == before + 1
        fields, small, data = emu.residuals(YEARS, seed=1), emu.reduce(), emu.training_data()
        raise ZeroDivisionError
    assert open_files() == before
    path.unlink()
    assert fields.identical(annual.residuals(YEARS, seed=1))
    assert fields.identical(small.residuals(YEARS, seed=1))
    assert data.identical(annual.training_data())


@pytest.mark.parametrize(
    "use",
    [
        lambda emu: emu.residuals(YEARS, seed=1),
        lambda emu: emu.quantile(0.5),
        lambda emu: emu.reduce(),
        pickle.dumps,
    ],
)
def test_use_after_closing_is_a_clear_error(path, use):
    with emulator.open(path) as emu:
        use(emu)
    with pytest.raises(EmulatorError, match=r"model\.h5 is closed.*with"):
        use(emu)


@pytest.mark.parametrize("leave", ["end", "break", "error"])
def test_a_stream_releases_its_threads_and_buffers(annual, leave):
    before = set(threading.enumerate())
    with suppress(ZeroDivisionError), annual.stream(None, 3, 1, years=YEARS, threads=2) as members:
        for _ in members:
            buffers = [weakref.ref(buffer) for buffer in members._pool._buffers.values()]
            assert buffers
            assert set(threading.enumerate()) - before
            if leave == "break":
                break
            if leave == "error":
                raise ZeroDivisionError
    gc.collect()
    assert set(threading.enumerate()) <= before
    assert not [buffer for buffer in buffers if buffer() is not None]
    with pytest.raises(EmulatorError, match="stream is closed"):
        next(members)


def test_results_own_their_memory(annual):
    expected = annual.residuals(YEARS, 3, seed=1)
    with annual.stream(members=3, seed=1, years=YEARS) as members:
        kept = list(members)
    for number, member in enumerate(kept):
        assert member.identical(expected.isel(member=number))
        member.tas.values[...] = 0
    for result in (annual.runs["low"], annual.quantile(0.5).tas, annual.training_data().tas):
        result.values[...] = 0
    assert annual.residuals(YEARS, 3, seed=1).identical(expected)
    assert annual.runs["low"].min() > 0
    assert annual.training_data().tas.min() > 0


def test_one_emulator_serves_several_threads_and_can_be_pickled(path, annual):
    expected = annual.residuals(YEARS, 8, seed=1)
    with emulator.open(path) as opened:
        for emu in (annual, opened, *pickle.loads(pickle.dumps((annual, opened)))):
            with ThreadPoolExecutor(4) as pool:
                jobs = [pool.submit(emu.residuals, YEARS, [member], 1) for member in range(8)]
            for member, job in enumerate(jobs):
                assert job.result().identical(expected.isel(member=[member]))
        assert len(pickle.dumps(opened)) < len(pickle.dumps(annual)) / 10


def test_a_warning_points_at_the_callers_line(annual):
    with (
        pytest.warns(emulator.EmulatorWarning) as said,
        annual.stream(annual.runs["high"] + 5, 1, 1, accept="other-scale"),
    ):
        pass
    assert [warning.filename for warning in said] == [__file__]
