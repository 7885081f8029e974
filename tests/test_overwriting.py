"""An overwrite of several parts is all or nothing, and what can fail is checked before writing."""

import csv
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from commands import refused
from outputs import contents, stop

import emulator
from emulator import EmulatorError
from emulator.generate.writers.target import Target

OUTPUTS = {
    "out": {},
    "out.npy": {"format": "npy"},
    "out.zarr": {},
    "out.csv": {"layout": "mean"},
    "out.nc": {"layout": "mean"},
}
each_output = pytest.mark.parametrize("name", OUTPUTS)
pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def write(few_cells):
    def write(name, levels, seed=1, into="here", emu=few_cells, **more):
        asked = {"warming": levels, "reference": 287, "years": 2, "threads": 1, "members": 2}
        emu.write(Path(into, name), seed=seed, **(asked | OUTPUTS[name] | more))
        return contents(into)

    return write


def before_part(monkeypatch, name, action):
    """Call `action` once, when a writer begins this part."""
    attrs = Target.attrs
    pending = [action]

    def interrupted(self):
        if self.name == name and pending:
            pending.pop()()
        return attrs(self)

    monkeypatch.setattr(Target, "attrs", interrupted)


@each_output
def test_a_stopped_overwrite_keeps_all_old_parts(write, name, monkeypatch):
    before = write(name, [1, 2])
    places = sorted(Path().rglob("*"))
    before_part(monkeypatch, "warming=2.0", stop)
    with pytest.raises(KeyboardInterrupt):
        write(name, [0.5, 1, 2], seed=2, overwrite=True)
    assert contents("here") == before
    assert sorted(Path().rglob("*")) == places


@each_output
def test_levels_that_are_not_asked_for_again_go(write, name, caplog):
    write(name, [1, 2, 3])
    found = write(name, [0.5, 2], overwrite=True)
    assert found == write(name, [0.5, 2], into="fresh")
    assert len(list(Path("here").rglob("*"))) == len(list(Path("fresh").rglob("*")))
    assert "warming=1.0, warming=3.0" in caplog.text


@pytest.mark.parametrize("name", ["out", "out.csv"])
def test_a_kill_during_the_swap_never_mixes_and_is_finished(write, name, monkeypatch):
    def rename_and_copy(file, place):
        rename(file, place)
        if ".swap" in f"{file}{place}":
            killed.append(shutil.copytree("here", f"killed_{len(killed)}"))

    killed = []
    rename = Path.rename
    old = write(name, [1, 2, 3], members=1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_and_copy)
        new = write(name, [1, 2], seed=2, members=1, overwrite=True)
    assert len(killed) > 5
    for copy in killed[:-1]:
        seen = {key: data for key, data in contents(copy).items() if key in old}
        assert seen.items() <= old.items() or seen.items() <= new.items()
        with pytest.raises(EmulatorError, match="exists"):
            write(name, [1, 2], into=copy, members=1)
        assert {k: v for k, v in contents(copy).items() if ".partial" not in k} == new


def test_the_users_own_files_and_copies_stay(write):
    write("out", [1, 2, 3])
    shutil.copytree("here/out/warming=3.0", "here/out/warming=3.0 backup")
    for name in ("warming=3.0/notes.txt", "warming=3.0/member_0000_runoff.npy", "warming=4.0.nc"):
        Path("here/out", name).write_bytes(b"mine")
    mine = {k: v for k, v in contents("here").items() if v == b"mine" or "backup" in k}
    found = write("out", [1, 2], seed=2, overwrite=True)
    assert found == write("out", [1, 2], seed=2, into="fresh") | mine


def test_a_stale_table_that_was_edited_is_not_deleted(write):
    write("out.csv", [1, 2, 3])
    Path("here/out/warming=3.0.csv").write_text("mine")
    before = contents("here")
    with pytest.raises(EmulatorError, match=r"warming=3.0.csv is old output"):
        write("out.csv", [1, 2], overwrite=True)
    assert contents("here") == before


@each_output
def test_jobs_that_each_write_one_level_leave_the_others(write, name):
    for _ in range(2):
        for level in (1, 2):
            found = write(name, [level], overwrite=True)
    assert found == write(name, [1, 2], into="fresh")


def test_jobs_that_each_write_one_esm_replace_only_its_levels(write, few_cells):
    def write_esm(esm, levels, **more):
        return write("out.csv", levels, emu=emulator.combine({esm: few_cells}), **more)

    write_esm("a", [1, 2, 3])
    write_esm("b", [1, 2, 3])
    write_esm("a", [1, 2], into="fresh")
    assert write_esm("a", [1, 2], overwrite=True) == write_esm("b", [1, 2, 3], into="fresh")


@each_output
@pytest.mark.parametrize("change", ["one level", "no levels", "now levels"])
def test_old_output_that_would_be_stranded_is_refused(write, name, change):
    run = {"levels": None, "run": "high", "reference": None, "years": (2015, 2016)}
    old = run if change == "now levels" else {"levels": [1, 2]}
    new = {"one level": {"levels": [2]}, "no levels": run, "now levels": {"levels": [1, 2]}}
    before = write(name, **old)
    with pytest.raises(EmulatorError, match="would leave beside the new"):
        write(name, **new[change], seed=2, overwrite=True)
    assert contents("here") == before


@each_output
@pytest.mark.parametrize("change", [{"years": 3}, {"variables": "pr"}, {"region": (0, 10, 0, 20)}])
def test_one_level_does_not_go_its_own_way_under_the_same_seed(write, name, change):
    before = write(name, [1, 2])
    with pytest.raises(EmulatorError, match="would leave beside the new"):
        write(name, [1], overwrite=True, **change)
    assert contents("here") == before


def test_two_overwrites_of_one_part_do_not_run_together(write, monkeypatch):
    def rival():
        with pytest.raises(EmulatorError, match="Another writer"):
            write("out", [1, 2], seed=3, overwrite=True)

    expected = write("out", [1, 2], seed=2, into="fresh")
    write("out", [1, 2])
    before_part(monkeypatch, "warming=2.0", rival)
    assert write("out", [1, 2], seed=2, overwrite=True) == expected


@pytest.mark.parametrize("name", ["out", "out.csv"])
def test_labels_of_any_length_get_names_of_their_own(few_cells, name):
    labels = ["Умеренный сценарий с быстрым сокращением выбросов", "x" * 300, "x" * 301, "/" * 99]
    years = {"scenario": labels, "year": np.arange(2015, 2035)}
    pathways = xr.DataArray(np.tile(np.linspace(1, 1.5, 20), (4, 1)), years)
    asked = {"each": "scenario", "reference": 287, "seed": 1, "overwrite": True} | OUTPUTS[name]
    few_cells.write(name, pathways, **asked)
    paths = [written.path for written in few_cells.write(name, pathways, **asked | {"seed": 2})]
    assert len({path for path in paths if path.exists() and path.parent == Path("out")}) == 4
    assert "Умеренный%20сценарий" in paths[0].name


@each_output
def test_a_name_is_as_long_as_the_system_allows_and_no_longer(few_cells, name):
    asked = {"run": "high", "seed": 1, "years": (2015, 2016)} | OUTPUTS[name]
    assert few_cells.write("x" * 240 + name, **asked)[0].path.exists()
    with pytest.raises(EmulatorError, match="255 bytes"):
        few_cells.write("x" * 255 + name, **asked)


@pytest.mark.parametrize("url", ["s3://bucket/a", "memory://a", "zip::gs://bucket/a"])
def test_a_url_is_never_taken_for_a_folder(few_cells, url):
    few_cells.save("model.h5")
    few_cells.write("out", run="high", seed=1, years=(2015, 2016))
    Path("sweep.toml").write_text('command = ["info", "model.h5"]')
    before = sorted(Path().iterdir())
    for action in (
        lambda: few_cells.save(url),
        lambda: few_cells.write(f"{url}.zarr", run="high", seed=1),
        lambda: few_cells.write(Path(url), run="high", seed=1),
        lambda: emulator.remake("out", few_cells, url),
    ):
        with pytest.raises(EmulatorError, match="is a URL"):
            action()
    for line in ("reduce model.h5", "validate model.h5 out", "sweep create sweep.toml", "demo"):
        assert f"{url}.html is a URL" in refused(f"{line} -o {url}.html")
    assert sorted(Path().iterdir()) == before


@each_output
def test_what_cannot_fit_on_the_disk_is_refused_before_any_is_written(annual, name, monkeypatch):
    def write(free, into):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=free))
        asked = {"warming": [1, 2], "reference": 287, "members": 3, "seed": 1} | OUTPUTS[name]
        annual.write(Path(into, name), **asked | {"years": 2000 if "layout" in asked else 100})
        return sum(map(len, contents(into).values()))

    usage = shutil.disk_usage(".")
    size = write(10**12, "first")
    with pytest.raises(EmulatorError, match=r"would take about .* free space"):
        write(size // 4, "second")
    assert not Path("second").exists()
    assert write(1.1 * size, "third") == size


@pytest.mark.parametrize("name", ["out", "out.npy", "out.zarr"])
def test_many_small_files_need_blocks_and_inodes(write, name, monkeypatch):
    usage, counts = shutil.disk_usage("."), os.statvfs(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
    with pytest.raises(EmulatorError, match="free space"):
        write(name, [1], members=1000)  # whose values take 64 kB
    few = os.statvfs_result([*counts[:5], 100, 5, 5, *counts[8:]])
    monkeypatch.setattr(os, "statvfs", lambda _: few)
    with pytest.raises(EmulatorError, match="can hold only 5 more"):
        write(name, [1], members=6)
    assert not Path("here").exists()
    made_up = os.statvfs_result([*counts[:5], 5, 5, 5, *counts[8:]])  # as by some shared folders
    monkeypatch.setattr(os, "statvfs", lambda _: made_up)
    write(name, [1], members=6)


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("/".join(["deep" * 50] * 25), {}, "a path may have up to"),
        ("a\\b.nc", {"layout": "mean"}, "backslash"),
        (os.fsdecode(b"caf\xe9"), {}, "not UTF-8"),
        ("out.zarr", {"format": "npy"}, "would pass for a Zarr store"),
        ("pipe.csv", {"layout": "mean", "overwrite": True}, "is a pipe or a device"),
    ],
    ids=["long", "backslash", "bytes", "zarr", "pipe"],
)
def test_unfit_paths_are_refused_before_anything_is_written(few_cells, path, options, cause):
    os.mkfifo("pipe.csv")
    with pytest.raises(EmulatorError, match=cause):
        few_cells.write(path, run="high", seed=1, **options)
    assert [file.is_fifo() for file in Path().iterdir()] == [True]


def test_links_in_a_circle_are_refused(few_cells):
    Path("loop").symlink_to("loop")
    for attempt, cause in [
        (lambda: few_cells.save("loop"), "run in a circle"),
        (lambda: few_cells.save("loop/model.h5", overwrite=True), "run in a circle"),
        (lambda: few_cells.write("loop", run="high", seed=1), "run in a circle"),
        (lambda: emulator.remake("loop", few_cells, "again"), "no output loop"),
        (lambda: emulator.train_weather("loop"), "loop"),
    ]:
        with pytest.raises(EmulatorError, match=cause):
            attempt()
    assert list(Path().iterdir()) == [Path("loop")]


def test_resuming_needs_room_only_for_what_is_missing(write, monkeypatch):
    whole = write("out", [1, 2])
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    assert write("out", [1, 2], resume=True) == whole


def test_names_stay_text_in_csv(few_cells):
    names = ["a,b", 'say "x"', "North\r=1+1", "two\nlines", "=1+1", "'=1+1", " @x", "-3", "Rhône"]
    regions = dict.fromkeys(names, (0, 20, 0, 20))
    few_cells.write("means.csv", run="high", seed=1, years=(2015, 2015), regions=regions)
    with Path("means.csv").open(newline="", encoding="utf-8") as file:
        cells = [row["region"] for row in csv.DictReader(file)]
    assert cells[:6] + cells[7:] == [*names[:4], "'=1+1", "''=1+1", *names[7:]]
    assert cells[6].startswith("'")


def test_a_store_uses_only_what_all_readers_of_zarr_agree_on(few_cells):
    few_cells.write("out.zarr", run="high", seed=1, members=3, years=(2015, 2016))
    arrays = {file.parent: json.loads(file.read_text()) for file in Path().rglob(".zarray")}
    assert len(arrays) > 5
    for folder, array in arrays.items():
        assert not array["filters"]
        assert (array["compressor"] or {"id": "zlib"})["id"] in ("blosc", "zlib")
        if array["fill_value"] is None:
            chunks = np.prod(-(-np.array(array["shape"]) // array["chunks"]))
            assert len(list(folder.glob("[0-9]*"))) == chunks


def test_the_unfinished_members_of_a_store_are_marked_with_0(few_cells, monkeypatch):
    monkeypatch.setattr("emulator.generate.writers.target.write_here", lambda *_: None)
    few_cells.write("out.zarr", run="high", seed=1, members=2, years=(2015, 2016))
    assert [path.read_bytes() for path in Path("out.zarr/finished").glob("[0-9]")] == [b"\0"] * 2
    assert xr.open_dataset("out.zarr", engine="zarr").finished.values.tolist() == [0, 0]


@pytest.mark.parametrize("selection", [{}, {"region": (-40, 60, 20, 300), "variables": "pr"}])
def test_a_model_too_large_to_hold_gives_the_same_from_scratch_space(
    monthly, selection, tmp_path, monkeypatch
):
    asked = {"run": "high", "seed": 1, "members": 2, "years": (2015, 2017)} | selection
    monthly.save(tmp_path / "large.h5")
    monkeypatch.setattr("emulator.model.store.LARGEST_HELD", 0)
    monkeypatch.setattr("emulator.model.store._Tiles.WIDTH", 7)
    monkeypatch.setattr("emulator.core.scratch.SMALL_BYTES", 0)
    monkeypatch.setenv("EMULATOR_SCRATCH", str(tmp_path))
    with emulator.open(tmp_path / "large.h5") as opened:
        xr.testing.assert_identical(opened.generate(**asked), monthly.generate(**asked))
        opened.write(tmp_path / "out", **asked)
    found = xr.load_dataset(tmp_path / "out/member_0001.nc").pr
    np.testing.assert_array_equal(found, monthly.generate(**asked).pr[1])


def test_output_and_models_that_the_user_holds_open_are_not_taken_for_damaged(write, few_cells):
    whole = write("out", [1, 2])
    few_cells.save("model.h5")
    with h5py.File("here/out/warming=2.0/member_0000.nc"), h5py.File("model.h5"):
        assert write("out", [1, 2], resume=True, emu=emulator.load("model.h5")) == whole
        assert write("out", [0.5, 1], overwrite=True) == write("out", [0.5, 1], into="fresh")


@pytest.mark.parametrize(
    ("name", "left"),
    [("out", "out/.members.parts00"), ("out.csv", "out/.warming=1.0.csv.00")],
)
def test_what_a_killed_writer_left_does_not_count_against_the_room(write, name, left, monkeypatch):
    workspace = Path("here", f"{left}.partial")
    workspace.mkdir(parents=True)
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=0) if workspace.exists() else usage
    )
    assert write(name, [1, 2])
