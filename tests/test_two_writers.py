"""A folder or store holds one ensemble, whatever two writers ask for, and whenever they run."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from commands import invoke
from outputs import FORMATS, before_member, contents, stop

from emulator import EmulatorError
from emulator.io.files import replacing

FOLDERS = ["netcdf", "npy"]
pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def write(few_cells):
    def write(format, members=3, seed=1, into=".", **more):
        name, options = FORMATS[format]
        options = options | {"years": (2015, 2019), "threads": 1} | more
        few_cells.write(Path(into, name), None, members, seed, **options)
        return contents(Path(into, name))

    return write


@pytest.fixture
def no_locks(monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)


@pytest.mark.parametrize(("first", "second"), [("netcdf", "npy"), ("npy", "npy")])
@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"overwrite": True}])
def test_other_ids_of_another_ensemble_are_refused(write, first, second, flags):
    before = write(first, [0, 1])
    with pytest.raises(EmulatorError, match=r"another ensemble \(seed 1, not 2"):
        write(second, [2, 3], seed=2, **flags)
    assert contents("out") == before


@pytest.mark.parametrize("format", FOLDERS)
def test_overwriting_only_some_members_of_another_ensemble_is_refused(write, format):
    before = write(format, 4)
    with pytest.raises(EmulatorError, match=r"remove the 2 other members \(2, 3\)"):
        write(format, 2, seed=2, overwrite=True)
    assert contents("out") == before


def test_the_same_ids_in_another_format_are_not_a_way_in(write):
    write("npy")
    with pytest.raises(EmulatorError, match="another ensemble"):
        write("netcdf", seed=2)
    assert write("netcdf", seed=2, overwrite=True) == write("netcdf", seed=2, into="fresh")


def test_overwriting_leaves_no_array_of_a_variable_that_is_dropped(write):
    write("npy")
    found = write("npy", variables="tas", overwrite=True)
    assert found == write("npy", variables="tas", into="fresh")


def test_overwriting_ends_the_old_ensemble_in_both_its_formats(write):
    write("npy")
    write("netcdf", layout="cells")
    assert write("npy", seed=2, overwrite=True) == write("npy", seed=2, into="fresh")


@pytest.mark.parametrize("format", FOLDERS)
def test_overwriting_spares_an_array_that_the_user_made_from_a_member(write, format):
    write("npy")
    Path("out/member_0001_runoff.npy").write_bytes(b"mine")
    expected = write(format, seed=2, into="fresh") | {"member_0001_runoff.npy": b"mine"}
    assert write(format, seed=2, overwrite=True) == expected


def test_members_do_not_go_into_a_store(annual, write):
    before = write("zarr")
    with pytest.raises(EmulatorError, match="is a Zarr store"):
        annual.write("out.zarr", years=(2015, 2019), seed=1, format="netcdf")
    assert contents("out.zarr") == before


@pytest.mark.parametrize("format", FORMATS)
def test_overwrite_keeps_the_old_until_the_new_is_whole(write, format, monkeypatch):
    write(format)
    before = contents(".")
    before_member(monkeypatch, 2, stop)
    with pytest.raises(KeyboardInterrupt):
        write(format, seed=2, overwrite=True)
    assert contents(".") == before
    assert write(format, seed=2, overwrite=True) == write(format, seed=2, into="fresh")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("moves", [1, 2])
def test_an_interruption_while_swapping_leaves_one_whole_ensemble(
    write, format, moves, monkeypatch
):
    def stopping_after(move):
        def stopping(file, place):
            moved = move(file, place)
            if count or "old" in Path(place).parts:
                count.append(file)
                if len(count) == moves:
                    stop()
            return moved

        return stopping

    count = []
    whole = [write(format), write(format, seed=2, into="fresh")]
    for name in ("replace", "rename"):
        monkeypatch.setattr(Path, name, stopping_after(getattr(Path, name)))
    with pytest.raises(KeyboardInterrupt):
        write(format, seed=2, overwrite=True)
    assert contents(FORMATS[format][0]) in whole


def killed_while_swapping(write, format, monkeypatch):
    """Replace seed 1 by seed 2. Return a copy of all files after each move, as a kill leaves it."""

    def rename_and_copy(file, place):
        rename(file, place)
        if ".swap" in str(place):
            copies.append(shutil.copytree("living", f"killed_{len(copies)}"))

    copies = []
    rename = Path.rename
    write(format, 2, into="living", variables="tas")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_and_copy)
        write(format, 2, seed=2, into="living", variables="pr", overwrite=True)
    assert copies
    return copies


@pytest.mark.parametrize("format", FORMATS)
def test_the_next_writer_finishes_a_swap_that_was_killed(write, format, monkeypatch, caplog):
    for killed in killed_while_swapping(write, format, monkeypatch):
        with pytest.raises(EmulatorError, match="exists"):
            write(format, 2, seed=3, into=killed)
        assert f"replaced the output in {Path(killed).absolute()}" in caplog.text
        write(format, 2, seed=2, into=killed, variables="pr", resume=True)
        assert contents(killed) == contents("living")


@pytest.mark.parametrize("format", FORMATS)
def test_a_reader_is_told_where_the_rest_of_a_killed_swap_is(write, format, monkeypatch):
    killed = killed_while_swapping(write, format, monkeypatch)[-1]
    before = contents(killed)
    assert re.search(
        r"Warning: .*\.swap/new", invoke("info", Path(killed, FORMATS[format][0])).stderr
    )
    assert contents(killed) == before


def test_a_killed_swap_does_not_replace_what_the_user_put_there_since(write, monkeypatch):
    killed = killed_while_swapping(write, "netcdf", monkeypatch)[0]
    mine = Path(killed, "out/member_0001.nc")
    mine.write_bytes(b"mine")
    os.utime(mine, (1, 1))
    files = sorted(contents(killed).values())
    with pytest.raises(EmulatorError, match=r"\.swap/new.*member_0001.nc is in the way"):
        write("netcdf", 2, into=killed, overwrite=True)
    assert sorted(contents(killed).values()) == files
    assert mine.read_bytes() == b"mine"


@pytest.mark.parametrize("format", FORMATS)
def test_a_swap_that_the_system_refuses_loses_nothing(write, format, monkeypatch):
    def refuse_new_files(file, place):
        if file.parent.name == "new":
            raise PermissionError
        return rename(file, place)

    rename = Path.rename
    write(format)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", refuse_new_files)
        with pytest.raises(EmulatorError, match="only partly replaced"):
            write(format, seed=2, overwrite=True)
    before_member(monkeypatch, 0, lambda: pytest.fail("The new members were lost."))
    write(format, seed=2, resume=True)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"overwrite": True}])
def test_a_rival_is_refused_before_any_member_is_there(write, format, flags, monkeypatch):
    def rival():
        with pytest.raises(EmulatorError, match=r"Another writer|exists|another ensemble"):
            write(format, [7, 8], seed=2, **flags)

    expected = write(format, into="alone")
    before_member(monkeypatch, 0, rival)
    assert write(format) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_without_locks_the_first_writer_stops_and_mixes_nothing(
    write, format, no_locks, monkeypatch
):
    expected = write(format, [7, 8], seed=2, into="alone")
    before_member(monkeypatch, 0, lambda: write(format, [7, 8], seed=2, overwrite=True))
    with pytest.raises(EmulatorError, match="taken over by another writer"):
        write(format)
    assert contents(FORMATS[format][0]) == expected


@pytest.mark.parametrize("format", FOLDERS)
@pytest.mark.parametrize("locks", [True, False])
def test_a_job_array_fills_one_folder_at_the_same_time(write, format, locks, request, monkeypatch):
    if not locks:
        request.getfixturevalue("no_locks")
    expected = write(format, 4, into="alone")
    before_member(monkeypatch, 1, lambda: write(format, [0, 2]))
    assert write(format, [1, 3]) == expected


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("is_stopped", [False, True])
def test_what_a_twin_finished_is_neither_replaced_nor_deleted(
    write, format, is_stopped, monkeypatch
):
    def files():
        paths = Path(FORMATS[format][0]).rglob("*")
        return {path: path.stat().st_ino for path in paths if ".partial" not in str(path)}

    def twin():
        write(format, resume=True)
        finished.update(files())
        if is_stopped:
            stop()

    finished = {}
    before_member(monkeypatch, 1, twin)
    if is_stopped:
        with pytest.raises(KeyboardInterrupt):
            write(format, resume=True)
    else:
        write(format, resume=True)
    assert files() == finished
    assert contents(FORMATS[format][0]) == write(format, into="alone")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", [1, 2])
def test_the_next_writer_tidies_up_after_a_killed_one(write, format, seed, monkeypatch):
    # A copy of a writer's files holds no lock, just as after a kill.
    before_member(monkeypatch, 0, lambda: shutil.copytree("living", "killed"))
    write(format, into="living")
    assert list(Path("killed").rglob("*.partial"))
    write(format, seed=seed, into="killed", overwrite=True)
    assert not list(Path("killed").rglob("*.partial"))


@pytest.mark.parametrize("name", ["means.csv", "means.nc"])
def test_means_are_not_written_by_two_at_once(annual, name, monkeypatch):
    def write(seed, **more):
        annual.write(name, None, 2, seed, years=(2015, 2019), layout="mean", threads=1, **more)

    def rival():
        with pytest.raises(EmulatorError, match="Another writer"):
            write(2, overwrite=True)

    before_member(monkeypatch, 1, rival)
    write(1)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_another_finished_meanwhile_is_kept(has_links, monkeypatch):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    with pytest.raises(EmulatorError, match="exists"), replacing(Path("a"), False) as slow:
        slow.write_text("slow")
        with replacing(Path("a"), overwrite=False) as quick:
            quick.write_text("quick")
    assert contents(".") == {"a": b"quick"}


def test_a_killed_writer_of_one_file_is_tidied_but_no_other():
    Path(".a.h5.0a1b2c3d.partial").mkdir()
    Path(".a.h5.0a1b2c3d.partial/new.h5").touch()
    Path(".a.h5.json.0a1b2c3d.partial").mkdir()
    Path(".a.h5.json.0a1b2c3d.partial/new.json").touch()
    with replacing(Path("a.h5")) as partial:
        partial.touch()
    assert contents(".").keys() == {"a.h5", ".a.h5.json.0a1b2c3d.partial/new.json"}
