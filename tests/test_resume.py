"""Existing output is never lost or mixed, and an interrupted ensemble can be finished."""

import errno
import os
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from commands import disk_full_after, refused, run, start, wait_until
from outputs import fail_in_member

import emulator

LINE = "generate model.h5 --run high --seed 1"
OUTPUTS = ["out", "out.zarr", "out --format npy"]


@pytest.fixture(autouse=True)
def folder(annual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    annual.save("model.h5")


def contents(output):
    root = Path(output.split()[0])
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
@pytest.mark.parametrize("output", [*OUTPUTS, "out/a.csv --layout mean", "out/a.nc --layout mean"])
def test_a_full_disk_is_one_message_and_spoils_nothing(output, share):
    folder = output.split("/")[0]
    run(f"{LINE} -o {output}")
    before = contents(folder)
    with disk_full_after(share * max(map(len, before.values()))):
        assert "free space" in refused(f"{LINE} -o {output} --overwrite")
    assert contents(folder) == before


@pytest.mark.parametrize("output", OUTPUTS)
def test_output_is_replaced_only_with_overwrite(output):
    run(f"{LINE} --members 2 -o {output}")
    before = contents(output)
    assert "--overwrite" in refused(f"{LINE} --members 2 --seed 2 -o {output}")
    assert contents(output) == before
    run(f"{LINE} --members 2 --seed 2 -o {output} --overwrite")
    assert contents(output).keys() == before.keys()
    assert contents(output) != before


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_resuming_gives_the_bytes_of_an_uninterrupted_run(output, error, monkeypatch):
    run(f"{LINE} --members 4 -o whole_{output}")
    whole = contents(f"whole_{output}")
    with monkeypatch.context() as patch:
        fail_in_member(patch, 2, error)
        if isinstance(error, OSError):
            assert "No space left" in refused(f"{LINE} --members 4 --threads 1 -o {output}")
        else:
            with pytest.raises(AssertionError, match="Aborted"):
                run(f"{LINE} --members 4 --threads 1 -o {output}")
    left = contents(output)
    left = {name: data for name, data in left.items() if data != b"\0"}  # marks of the unfinished
    assert left.items() < whole.items()
    assert not [name for name in left if "0002" in name or "/2" in name]
    said = run(f"{LINE} --members 4 -o {output} --resume")
    assert "Skipping 2 finished members" in said
    assert "Wrote 2 members" in said
    assert contents(output) == whole


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("model.h5 --run high --seed 2", "seed 1, not 2"),
        ("model.h5 --run low --seed 1", "driver"),
        ("other.h5 --run high --seed 1", "model"),
        ("model.h5 --run high --seed 1 --units tas=degC", "variables"),
        ("model.h5 --run high --seed 1 --region 0,90,0,360", "cells"),
        ("model.h5 --run high --seed 1 --keep-bits 8", "keep_bits"),
    ],
)
def test_resume_refuses_another_ensemble(annual, output, change, named):
    annual.reduce(knots=32).save("other.h5")
    run(f"{LINE} -o {output}")
    before = contents(output)
    message = refused(f"generate {change} -o {output} --resume")
    assert "another ensemble" in message
    assert named in message
    assert contents(output) == before


@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_resume_tells_two_stations_at_one_place_apart(annual, name):
    fields = annual.generate(run="high", seed=1, layout="cells").isel(member=0, drop=True)
    stations = fields.isel(cell=[0, 100, 200]).drop_attrs(deep=False)
    stations = stations.assign_coords(lat=("cell", [50.0, 50, 60]), lon=("cell", [5.0, 5, 5]))
    emu = emulator.train({"high": stations}, global_mean=annual.runs["high"], smoothing=0)
    options = {"run": "high", "seed": 1, "resume": True}
    emu.write(name, region=np.array([True, False, True]), **options)
    assert emu.write(name, region=np.array([True, False, True]), **options)[0].members == 0
    with pytest.raises(emulator.EmulatorError, match=r"another ensemble \(stations"):
        emu.write(name, region=np.array([False, True, True]), **options)


def test_a_zarr_coordinate_of_zeros_is_stored_for_readers_that_assume_no_fill_value():
    run(f"{LINE} -o out.zarr")
    assert Path("out.zarr/member/0").exists()


def test_a_member_marked_as_unfinished_is_written_again():
    run(f"{LINE} --members 2 -o out.zarr")
    before = contents("out.zarr")
    store = zarr.open_group("out.zarr", mode="r+")
    store["pr"][1] = 0
    with zarr.config.set({"array.write_empty_chunks": True}):
        zarr.open_array("out.zarr/finished", mode="r+")[1] = 0
    run(f"{LINE} --members 2 -o out.zarr --resume")
    assert contents("out.zarr") == before


def test_jobs_share_a_folder_and_own_only_their_members():
    run(f"{LINE} --members 4 -o whole")
    Path("out").mkdir()
    Path("out/notes.txt").write_bytes(b"mine")
    run(f"{LINE} --members 2-3 -o out")
    run(f"{LINE} --members 0-1 -o out --resume")
    assert contents("out") == contents("whole") | {"notes.txt": b"mine"}


def test_resume_does_not_count_a_file_that_was_cut_short():
    run(f"{LINE} -o out")
    os.truncate("out/member_0000.nc", Path("out/member_0000.nc").stat().st_size - 100)
    assert "member_0000.nc is not readable" in refused(f"{LINE} -o out --resume")


def flip_a_bit(path, position):
    data = bytearray(Path(path).read_bytes())
    data[position] ^= 1
    Path(path).write_bytes(data)


def flip_a_bit_after(path, text, further=0):
    flip_a_bit(path, Path(path).read_bytes().index(text) + len(text) + further)


def flip_a_bit_of(path, name):
    with h5py.File(path) as file:
        dataset = file[name].id
        position = dataset.get_offset() or dataset.get_chunk_info(0).byte_offset
    flip_a_bit(path, position + 20)


@pytest.mark.parametrize(
    ("output", "damage"),
    [
        ("out", lambda: flip_a_bit_of("out/member_0001.nc", "pr")),
        ("out --compression 0", lambda: flip_a_bit_of("out/member_0001.nc", "pr")),
        ("out", lambda: flip_a_bit_of("out/member_0001.nc", "lat")),
        ("out", lambda: shutil.copy("out/member_0000.nc", "out/member_0001.nc")),
        ("out", lambda: flip_a_bit_after("out/member_0001.nc", b"GCOL", 28)),  # a link to an axis
        ("out --format npy", lambda: flip_a_bit_after("out/member_0001.json", b'"first_year": ')),
        ("out --format npy", lambda: os.truncate("out/member_0001_tas.npy", 1000)),
        ("out --format npy", lambda: flip_a_bit("out/member_0001_pr.npy", 5000)),
        ("out --format npy", lambda: flip_a_bit("out/member_0001_pr.npy", 10)),
        ("out --format npy", lambda: Path("out/member_0001_pr.npy").unlink()),
        ("out.zarr", lambda: Path("out.zarr/tas/1.0.0.0").unlink()),
        ("out.zarr", lambda: os.truncate("out.zarr/pr/1.0.0.0", 1000)),
        ("out.zarr", lambda: os.truncate("out.zarr/pr/1.0.0.0", 0)),
        ("out.zarr --compression 0", lambda: flip_a_bit("out.zarr/pr/1.0.0.0", 5000)),
    ],
)
def test_resume_writes_a_damaged_member_again(output, damage):
    run(f"{LINE} --members 3 -o {output}")
    whole = contents(output)
    damage()
    said = run(f"{LINE} --members 3 -o {output} --resume")
    assert "1 damaged member, which will be written again: 1." in said
    assert "Wrote 1 member " in said
    assert contents(output) == whole


def test_overwrite_spares_a_store_that_is_not_ours():
    xr.Dataset({"precious": ("x", [1.0])}).to_zarr("out.zarr", zarr_format=2)
    before = contents("out.zarr")
    assert "no store of ours" in refused(f"{LINE} -o out.zarr --overwrite")
    assert contents("out.zarr") == before


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.isel(member=[2, 1, 0]),
        lambda data: data.isel(member=[2]),
        lambda data: data.sortby("lat", ascending=False),
        lambda data: data.drop_encoding(),
    ],
)
def test_a_store_that_was_rearranged_and_saved_again_is_not_resumed(change):
    line = f"{LINE} --members 3 --years 2015-2016 --region 0,30,0,30"
    run(f"{line} -o out.zarr")
    Path("out.zarr/finished/2").unlink()
    change(xr.load_dataset("out.zarr", engine="zarr")).to_zarr("copy.zarr", zarr_format=2)
    before = contents("copy.zarr")
    assert "were changed" in refused(f"{line} -o copy.zarr --resume")
    assert contents("copy.zarr") == before


def test_a_store_whose_name_looks_like_a_chain_of_urls_is_a_plain_folder():
    run(f"{LINE} -o a::b.zarr")
    assert "Wrote 0 members" in run(f"{LINE} -o a::b.zarr --resume")
    assert "a Zarr store" in run("info a::b.zarr")
    assert sorted(path.name for path in Path().iterdir()) == ["a::b.zarr", "model.h5"]


def test_a_zarr_store_is_resumed_only_with_the_same_members():
    run(f"{LINE} --members 2 -o out.zarr")
    assert "members" in refused(f"{LINE} --members 2-3 -o out.zarr --resume")


@pytest.mark.parametrize("flags", ["", "--compression 0"])
def test_a_damaged_zarr_chunk_fails_its_checksum(flags):
    run(f"{LINE} -o out.zarr {flags}")
    chunk = Path("out.zarr/pr/0.0.0.0")
    data = bytearray(chunk.read_bytes())
    data[len(data) // 8] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(RuntimeError, match="blosc decompression"):
        xr.load_dataset("out.zarr", engine="zarr")


@pytest.mark.parametrize(("name", "stop"), [("out", signal.SIGINT), ("out.zarr", signal.SIGTERM)])
def test_a_signal_stops_the_run_and_leaves_only_whole_members(annual, name, stop):
    with start(f"{LINE} --members 3000 --threads 2 -o {name}") as process:
        wait_until(Path(name, "member_0003.nc" if name == "out" else "tas/5.0.0.0").exists)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    if name == "out":
        members = [int(path.name.removeprefix("member_")[:-3]) for path in Path(name).iterdir()]
        last = xr.load_dataset(f"out/member_{max(members):04d}.nc")
    else:
        marks = Path(name, "finished").glob("[0-9]*")
        members = [int(path.name) for path in marks if path.read_bytes() == b"\1"]
        chunks = {path.name.split(".")[0] for path in Path(name).glob("tas/[0-9]*")}
        assert chunks == set(map(str, members))
        last = xr.open_dataset(name, engine="zarr").sel(member=max(members))
    assert len(members) < 3000
    np.testing.assert_array_equal(
        last.pr, annual.generate(annual.runs["high"], [max(members)], 1).pr[0]
    )
