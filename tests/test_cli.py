"""The command line as a whole: help, errors, progress, and flags that match the keywords."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
import pytest
import xarray as xr
from commands import refused, run
from test_public_names import keywords as all_keywords

import emulator
from emulator.cli import main

SAMPLE = Path(__file__).parents[1] / "data_sample"
HEAVY = {"numpy", "xarray", "numba", "scipy", "h5py", "netCDF4", "pandas", "matplotlib", "tqdm"}


@pytest.fixture(autouse=True)
def folder(annual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    annual.save("model.h5")


def all_commands(command=main, words=()):
    yield " ".join(words)
    for name, sub in getattr(command, "commands", {}).items():
        yield from all_commands(sub, (*words, name))


def flags_of(name):
    options = (p for p in main.commands[name].params if isinstance(p, click.Option))
    return {option.opts[-1].removeprefix("--").replace("-", "_") for option in options}


@pytest.mark.parametrize("command", list(all_commands()))
def test_help_has_an_example(command):
    assert "\n    emulator" in run(f"{command} --help").partition("Example")[2]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train MPI-ESM1-2-LR", "write cmip6:MPI-ESM1-2-LR."),
        ("train power:40.47,-101.75", "give it to `adjust`"),
        (f"train '{SAMPLE}/daily/station.csv'", "give it to `adjust`"),
        ("generate model.h5 --run high --variables pr,evspsblpot", "needs --weather"),
    ],
    ids=["model", "power", "table", "derived"],
)
def test_a_newcomers_slip_gets_the_next_step(line, advice):
    assert advice in refused(f"{line} -o new")


def test_help_imports_nothing_heavy():
    """Which is what keeps it under 0.3 s."""
    code = f"""
import sys
from emulator.cli import main
for command in {list(all_commands())}:
    main([*command.split(), "--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not HEAVY & set(done.stderr.split())


def test_every_keyword_has_a_flag_of_the_same_name():
    def keywords(function):
        return all_keywords(function) - {"self", "sources", "lazy"}

    assert keywords(emulator.train) <= flags_of("train")
    assert keywords(emulator.Emulator.reduce) <= flags_of("reduce")
    assert keywords(emulator.Emulator.generate) <= flags_of("generate")


def test_train_reduce_and_generate_equal_the_python_interface():
    said = run("train -o full.h5 --keep-training-data --knots 32", SAMPLE / "training")
    assert "ssp585_r1i1p1f1" in said
    run("reduce full.h5 -o small.h5")
    run("generate small.h5 --members 2 --seed 1 -o out --driver", SAMPLE / "pathway.csv")
    emu = emulator.train(SAMPLE / "training", knots=32)
    expected = emu.generate(SAMPLE / "pathway.csv", [1], 1).isel(member=0, drop=True)
    xr.testing.assert_equal(xr.load_dataset("out/member_0001.nc")[["tas", "pr"]], expected)


def test_a_dry_run_describes_and_writes_nothing():
    said = run("train -o new.h5 --dry-run", SAMPLE / "training")
    assert "337 distinct years, 165 of them shared" in said
    assert not Path("new.h5").exists()


def test_a_drawn_seed_is_reported_and_recorded():
    said = run("generate model.h5 --run high -o out")
    assert f"Drew the seed {xr.load_dataset('out/member_0000.nc').attrs['seed']}." in said


def test_a_warning_is_one_plain_line():
    Path("hot.csv").write_text("year,tas\n" + "".join(f"{2015 + i},{288 + i}\n" for i in range(30)))
    lines = run("generate model.h5 --driver hot.csv --seed 1 -o out").splitlines()
    assert len([line for line in lines if line.startswith("Warning: ")]) == 1
    assert not [line for line in lines if ".py" in line]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("train absent.nc -o new.h5", "absent.nc"),
        ("train notes.txt -o new.h5", "notes.txt cannot be read"),
        ("train notes.txt -o model.h5", "--overwrite"),
        ("train notes.txt -o notes.txt/new.h5", "no writable folder"),
        ("train notes.txt -o new.h5 --knots 8", "from 16"),
        ("train notes.txt", "-o"),
        ("generate absent.h5 --run high -o out", "absent.h5"),
        ("generate notes.txt --run high -o out", "notes.txt is not an emulator's model file"),
        ("generate model.h5 -o out", "--driver"),
        ("generate model.h5 --run high --residuals -o out", "one of"),
        ("generate model.h5 --run medium -o out", "high, low"),
        ("generate model.h5 --driver absent.csv -o out", "absent.csv"),
        ("generate model.h5 --driver notes.txt -o out", "notes.txt"),
        ("generate model.h5 --residuals -o out", "--years"),
        ("generate model.h5 --residuals --years 2000-2010 --baseline 2005-2010 -o out", "baseline"),
        ("generate model.h5 --run high --years 2100-2000 -o out", "2015-2100"),
        ("generate model.h5 --run high --years 2000-2100 -o out", "2005"),
        ("generate model.h5 --run high --members 0 -o out", "count from 1"),
        ("generate model.h5 --run high --members 99999999999999999999 -o out", "at most"),
        ("generate model.h5 --run high --members 1-3,3 -o out", "twice"),
        ("generate model.h5 --run high --seed -1 -o out", "2**63"),
        ("generate model.h5 --run high --variables huss -o out", "tas, pr"),
        ("generate model.h5 --run high --units tas=mm/day -o out", "mm/day"),
        ("generate model.h5 --run high --region 60,35,0,10 -o out", "south <= north"),
        ("generate model.h5 --run high --region −10,−20,0,10 -o out", "(-10.0, -20.0, 0.0"),
        ("generate model.h5 --run high --region 1,2,3 -o out", "south, north, west, east"),
        ("generate model.h5 --run high --region nan,2,3,4 -o out", "no box"),
        ("generate model.h5 --run high --region 1,2,1,2 -o out", "no cell"),
        ("generate model.h5 --run high --resume -o out", "--seed"),
        ("generate model.h5 --run high --layout mean -o out", "NAME.csv"),
        ("generate model.h5 --run high -o out.nc", "folder"),
        ("generate model.h5 --run high -o notes.txt", "is a file"),
    ],
)
def test_bad_input_gives_one_message_and_changes_nothing(line, named):
    Path("notes.txt").write_text("Not data.\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert named in refused(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr", None)
    message = refused("generate model.h5 --run high -o out.zarr")
    assert 'pip install "climate-field-emulator[zarr]"' in message


def test_progress_shows_on_a_terminal_only():
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    line = "generate model.h5 --run high --members 3 --seed 1 --overwrite -o out"
    assert "Members" not in run(line)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([sys.executable, "-m", "emulator", *line.split()], stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux ends a terminal
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    assert b"Members:" in shown


def test_of_two_references_the_last_counts_with_a_warning(annual):
    annual.save("whole.h5")
    line = "generate whole.h5 --warming 1 --years 2 --seed 1 --layout mean"
    assert "more than once" not in run(f"{line} --reference 287 -o one.nc")
    assert "more than once" in run(f"{line} --reference 286 --reference 287 -o two.nc")
    xr.testing.assert_equal(*map(xr.load_dataset, sorted(Path().glob("*/warming*.nc"))))


def test_a_tilde_that_the_shell_left_is_the_home_folder(annual, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    annual.save("~/whole.h5")
    run("reduce ~/whole.h5 --output=~/small.h5")
    assert "Hash" in run("info ~/small.h5")


def test_remake_says_that_a_lone_number_of_members_is_a_count(annual):
    annual.save("whole.h5")
    run("generate whole.h5 --run high --years 2015 --seed 1 -o one")
    assert "give --members 2-2" in run("remake one whole.h5 --members 2 -o two")
    assert "count" not in run("remake one whole.h5 --members 2-2 -o third")


def test_a_name_that_cannot_hold_means_is_refused_before_any_input_is_read(annual):
    annual.save("whole.h5")
    message = refused("generate whole.h5 --driver absent.csv --regions absent.geojson -o study")
    assert "NAME.csv or NAME.nc" in message


def test_a_repeated_flag_is_warned_of_unless_it_takes_several_values(annual):
    annual.save("whole.h5")
    line = "generate whole.h5 --years 2015 --seed 1 --variables tas --variables pr --run low"
    assert "more than once" not in run(f"{line} -o low")
    assert {"tas", "pr"} <= set(xr.load_dataset("low/member_0000.nc"))
    assert "Warning: --run is given more than once" in run(f"{line} --run=high -o high")


def test_a_name_that_starts_with_a_tilde_but_names_no_user_is_a_plain_file(annual):
    annual.save("~old.h5")
    run("generate ~old.h5 --run high --years 2015 --seed 1 -o ~old.zarr")
    assert Path("~old.zarr").is_dir()
