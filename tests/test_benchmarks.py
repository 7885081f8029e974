"""The benchmarks keep working. What they measure on so small a case means nothing."""

import re
import sys
from pathlib import Path

import growth
import measure
import numpy as np
import packing_error
import pytest
import size
import skill_score
import speed
import vectorised
from commands import run

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.filterwarnings("ignore::emulator.EmulatorWarning")


def in_this_process(*arguments):
    """A new process would spend seconds on compiling."""
    return measure.Cost(measure.seconds(lambda: run("", *arguments, "--overwrite")), 1.0)


@pytest.mark.parametrize(("benchmark", "targets"), [(size, 5), (speed, 12), (growth, 6)])
def test_each_target_is_reported(benchmark, targets, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "command", in_this_process)
    benchmark.main(measure.Bench(tmp_path, tiny=True))
    assert len(re.findall(": (met|MISSED)", capsys.readouterr().out)) == targets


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


def test_every_kernel_is_inspected(capsys):
    vectorised.main(ROOT / "tests/data/format_1_annual.h5")
    assert len(re.findall(r"^\w+ +f\w+ \d+ vector", capsys.readouterr().out, re.M)) == 5


def test_a_perfect_emulator_scores_the_floor():
    random = np.random.default_rng(0)
    runs = [{"tas": random.standard_normal((60, 1, 200), "f4")} for _ in range(41)]
    places = random.uniform(-80, 80, 200), random.uniform(0, 360, 200)
    scores = skill_score.score(runs[1:], runs[:1], np.linspace(287, 290, 60), *places)
    assert [score / floor for score, floor in scores.values()] == pytest.approx([1] * 8, abs=0.25)
