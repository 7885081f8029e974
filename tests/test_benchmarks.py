"""The benchmarks keep working. What they measure on so small a case means nothing."""

import logging
import re
import resource
import sys
from pathlib import Path

import adjusting
import beside_release
import cmip6
import days
import growth
import measure
import numpy as np
import packing_error
import pytest
import sites
import size
import skill_days
import skill_score
import speed
import stations
import studies
import vectorised
from commands import run
from daily_records import record

import emulator
from emulator.kernels.compiling import uncached_kernel

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.filterwarnings("ignore::emulator.EmulatorWarning")


TARGET = re.compile(r"(\S+) \S+ +at (most|least) (\S+): (met|MISSED)")
TARGETS = {  # how many each part must report
    adjusting: {"fine": 0, "memory": 2},
    cmip6: {"catalogue": 2, "small": 2, "large": 2, "region": 2},
    size: {"default": 3, "coarser": 2},
    speed: {
        "start": 3,
        "train": 2,
        "cluster": 0,
        "member": 2,
        "product": 0,
        "basin": 1,
        "interpolator": 2,
        "write": 2,
        "packing": 0,
        "lazy": 0,
        "validate": 2,
        "report": 1,
    },
    days: {"learn": 2, "chunks": 8, "memory": 1, "write": 1, "grid": 1, "site": 2, "lazy": 12},
    sites: {"csv": 1, "netcdf": 1, "crops": 4, "demand": 0},
    stations: {"one": 0, "hundred": 0},
    studies: {"regions": 1, "pathways": 2},
    growth: {
        "cells": 3,
        "cells-written": 1,
        "years": 1,
        "members": 3,
        "files": 1,
        "samples": 0,
        "months": 1,
        "variables": 1,
        "months-written": 1,
        "months-validated": 2,
    },
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return measure.Bench(tmp_path_factory.mktemp("workloads"), tiny=True)


def in_this_process(*arguments):
    """Run a command, which must succeed and leave its output. A new process would take seconds."""
    seconds = measure.seconds(lambda: run("", *arguments, "--overwrite"))
    assert arguments[arguments.index("-o") + 1].exists()
    return measure.Cost(seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


@pytest.mark.xdist_group("benchmarks")
@pytest.mark.parametrize(
    ("script", "part"),
    [pytest.param(s, part, id=f"{s.__name__} {part}") for s in TARGETS for part in s.PARTS],
)
def test_each_part_measures_and_judges_its_targets(script, part, bench, monkeypatch, capsys):
    monkeypatch.setattr(measure, "command", in_this_process)
    script.PARTS[part](bench)
    printed = capsys.readouterr().out
    assert printed or not speed.product.paths_of_this_processor()
    targets = TARGET.findall(printed)
    assert len(targets) == TARGETS[script][part]
    for figure, side, bound, verdict in targets:
        assert float(figure) > 0
        if float(figure) != float(bound):  # otherwise rounding hides which side it is on
            within = (float(figure) < float(bound)) == (side == "most")
            assert within == (verdict == "met")


@pytest.mark.xdist_group("benchmarks")
def test_two_checkouts_are_compared_by_their_bits_and_times(bench, capsys):
    beside_release.one_member(bench, earlier=ROOT)
    assert len(TARGET.findall(capsys.readouterr().out)) == 1


def test_only_the_named_parts_run(tmp_path, monkeypatch):
    ran = []
    parts = {name: lambda bench, name=name: ran.append(name) for name in "abc"}
    monkeypatch.setattr(logging.getLogger("emulator"), "setLevel", lambda level: None)
    for chosen in (["c", "--tiny", "a"], []):
        monkeypatch.setattr(sys, "argv", ["script", str(tmp_path), *chosen])
        measure.run_parts(parts, "")
    assert ran == ["c", "a", "a", "b", "c"]


@pytest.mark.parametrize("figure", [0, -1, np.nan, np.inf])
def test_a_figure_that_was_not_measured_meets_no_target(figure):
    with pytest.raises(SystemExit, match="not measured"):
        measure.report("Time", figure, "s", most=1)


def test_a_process_that_fails_ends_the_benchmark():
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        measure.process(sys.executable, "-c", "1 / 0")


def test_a_process_is_charged_its_own_peak_memory():
    assert 200e6 < measure.process(sys.executable, "-c", "b'x' * 200_000_000").peak < 250e6


def test_packing_error_falls_with_knots_and_rises_with_tolerance(capsys):
    packing_error.main("tas", ROOT / "data_sample/training")
    errors = [
        float(e) for e in re.findall(r"^\| [\d.]+ \| ([\d.]+)", capsys.readouterr().out, re.M)
    ]
    assert len(errors) == 10
    assert errors[:5] == sorted(errors[:5], reverse=True)
    assert errors[5:] == sorted(errors[5:])


def test_vector_arithmetic_is_told_from_scalar():
    @uncached_kernel
    def double(values):
        for i in range(len(values)):
            values[i] *= 2

    @uncached_kernel
    def running_product(values):  # each step needs the one before
        for i in range(1, len(values)):
            values[i] *= values[i - 1]

    double(np.ones(3))
    running_product(np.ones(3))
    assert re.fullmatch(r"f\w+ [1-9]\d* vector, \d+ scalar", vectorised.count_arithmetic(double))
    assert re.fullmatch(r"fmul 0 vector, \d+ scalar", vectorised.count_arithmetic(running_product))


def test_the_kernels_that_generation_called_are_found():
    emulator.load(ROOT / "tests/data/format_1_annual.h5").residuals((2000, 2001), seed=1)
    modules = {kernel.__module__ for kernel in vectorised.kernels_in_use().values()}
    assert "emulator.model.multipliers" in modules


def test_a_perfect_emulator_scores_the_floor():
    random = np.random.default_rng(0)
    runs = [{"tas": random.standard_normal((60, 1, 200), "f4")} for _ in range(41)]
    places = random.uniform(-80, 80, 200), random.uniform(0, 360, 200)
    scores = skill_score.score(runs[1:], runs[:1], np.linspace(287, 290, 60), *places)
    assert [score / floor for score, floor in scores.values()] == pytest.approx([1] * 8, abs=0.25)


def test_days_of_a_made_up_record_score_close_to_its_own():
    found = skill_days.ratios(record(20)[["tasmin", "tasmax", "pr"]], seeds=2)
    assert found.pop("hottest day's spread") == pytest.approx(1, abs=0.3)  # of ten years, twice
    assert len(found) == 11
    assert list(found.values()) == pytest.approx([1] * 11, abs=0.12)
