"""Each fold is the validation that the user would get by splitting the files."""

import json
import re
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from climates import climate
from commands import refused, run

import emulator
from emulator import EmulatorError
from emulator.model.reading import read_for_training
from emulator.validation import as_html, as_json, as_text, cross_validation, page

pytestmark = pytest.mark.filterwarnings("ignore:.*trained range:emulator.EmulatorWarning")
SHAPE = (4, 6)


@pytest.fixture(scope="module")
def data():
    return climate(40, SHAPE, history=20, warming={"high": 4, "low": 1.5, "mid": 3})


@pytest.fixture(scope="module")
def result(data):
    return emulator.cross_validate(data.runs, global_mean=data.global_mean, knots=32)


def only(data, *names):
    return replace(
        data,
        runs={name: data.runs[name] for name in names},
        global_mean={name: data.global_mean[name] for name in names},
    )


@pytest.mark.filterwarnings("ignore:20 of the 60 held-out years:emulator.EmulatorWarning")
def test_a_fold_equals_training_and_validating_by_hand(data, result):
    emu = only(data, "low", "mid").train(knots=32)
    high = only(data, "high")
    by_hand = emulator.validate(emu, high.runs, global_mean=high.global_mean)
    fold = result.sel(fold="high")
    assert fold["fold_model_hash"] == emu.hash
    assert fold["fold_held_out"] == "high (2015-2054)"
    for name in by_hand.data_vars:
        np.testing.assert_array_equal(fold[name], by_hand[name], err_msg=name)
    assert as_text(fold) == as_text(by_hand)


def test_only_the_scenario_with_other_rain_fails(data):
    drier = data.runs["low"].copy(deep=True)
    drier["pr"].values[20:] *= np.linspace(1, 0.5, 40, dtype="f4")[:, None, None]
    found = emulator.cross_validate(data.runs | {"low": drier}, global_mean=data.global_mean)
    bias = found.sel(line="pr bias")
    assert bias["emulated"].idxmax().item() == "low"
    assert bias["verdict"].sel(fold="low") != "pass"
    assert (found["verdict"].sel(line="tas bias") == "pass").all()
    assert found.attrs["verdict"] != "pass"


def test_each_fold_keeps_its_own_maps(data):
    found = emulator.cross_validate(
        data.runs, "years", global_mean=data.global_mean, variables="tas"
    )
    bias = found.sel(line="tas bias", map="tas bias")
    weights = np.cos(np.radians(found["lat"]))
    mean = bias["difference"].weighted(weights).mean(["lat", "lon"])
    np.testing.assert_allclose(mean, bias["emulated"], atol=2e-3)
    assert found["sampling"].sel(map="tas bias in low").count(["lat", "lon"]).values.tolist() == [
        0,
        24,
        24,
    ]


def test_folds_on_disk_give_the_same(data, result, monkeypatch):
    monkeypatch.setattr("emulator.core.scratch.SMALL_BYTES", 0)
    found = emulator.cross_validate(data.runs, global_mean=data.global_mean, knots=32)
    xr.testing.assert_identical(found, result)


def test_the_files_are_read_once(data, monkeypatch):
    calls = []

    def counted(*arguments, **keywords):
        calls.append(arguments)
        return read_for_training(*arguments, **keywords)

    monkeypatch.setattr(cross_validation, "read_for_training", counted)
    found = emulator.cross_validate(
        data.runs, "years", global_mean=data.global_mean, variables="tas", region=(0, 90, 0, 360)
    )
    assert len(calls) == 1
    assert found["fold"].values.tolist() == ["1995-2014", "2015-2034", "2035-2054"]
    assert found["fold_held_out_years"].values.tolist() == [20, 60, 60]
    assert found["fold_training_years"].values.tolist() == [120, 80, 80]
    assert found.attrs["cells"] == 12

    # Only the later blocks have several runs, so the first lacks their lines.
    assert found["verdict"].sel(line="tas bias in low").values.tolist()[0] == ""
    report = json.loads(as_json(found))
    assert [len(fold["lines"]) for fold in report["folds"]] == found["excess"].count(
        "line"
    ).values.tolist()
    assert emulator.plot.validation(found.isel(fold=0), "tas").axes
    with pytest.raises(EmulatorError, match="Choose one fold"):
        emulator.plot.validation(found, "tas")


def read_samples(sources, **options):
    with ExitStack() as scratch:  # so few values stay in memory
        return read_for_training(sources, scratch, **options)


def test_no_year_is_on_both_sides_and_each_is_left_out_once(data):
    samples = read_samples(data.runs, global_mean=data.global_mean)
    blocks = cross_validation.split(samples, "years")
    assert (sum(blocks.values()) == 1).all()
    for left_out in blocks.values():
        rest = cross_validation.without(samples, left_out)
        assert sorted(rest.values[:, 0, 0, 0]) == sorted(samples.values[~left_out, 0, 0, 0])
        for piece in rest.runs:
            whole = next(run for run in samples.runs if piece.name.startswith(run.name))
            original = whole.samples[np.isin(whole.years, piece.years)]
            np.testing.assert_array_equal(rest.values[piece.samples], samples.values[original])
            assert (np.diff(piece.years) == 1).all()


def test_members_of_a_scenario_leave_together():
    made = climate(20, SHAPE, warming={"a": 3, "b": 3, "c": 1})
    labels = [("ssp585", "r1i1p1f1"), ("ssp585", "r2i1p1f1"), ("ssp126", "r1i1p1f1")]
    sources = [
        run.assign_attrs(experiment_id=experiment, variant_label=member)
        for run, (experiment, member) in zip(made.runs.values(), labels, strict=True)
    ]
    samples = read_samples(sources)
    sizes = {
        name: left_out.sum()
        for name, left_out in cross_validation.split(samples, "scenario").items()
    }
    assert sizes == {"ssp126": 20, "ssp585": 40}
    assert len(cross_validation.split(samples, "run")) == 3


def test_what_cannot_be_split_is_refused_with_a_way_that_works(data):
    one = only(data, "high")
    with pytest.raises(EmulatorError, match="--leave-out years"):
        emulator.cross_validate(one.runs, global_mean=one.global_mean)
    with pytest.raises(EmulatorError, match="one of scenario, run, years"):
        emulator.cross_validate("absent.nc", "member")
    with pytest.raises(EmulatorError, match="knots"):
        emulator.cross_validate("absent.nc", knots=1)


def test_the_result_can_be_saved_and_still_be_shown(result, tmp_path, monkeypatch):
    result.to_netcdf(tmp_path / "result.nc")
    assert as_text(xr.load_dataset(tmp_path / "result.nc")) == as_text(result)

    monkeypatch.setattr(page, "can_draw", lambda: False)
    text = as_html(result.assign_coords(fold=["<b>", "low", "mid"]))
    assert re.findall("<h2>Without (.*?)</h2>", text) == ["&lt;b&gt;", "low", "mid"]


def test_the_command_prints_each_fold_and_writes_json(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("high", "low"):
        data.runs[name].to_netcdf(f"{name}.nc")
    command = "cross-validate high.nc low.nc --leave-out run --variables tas -o report.json"
    printed = run(command)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["leave_out"], len(report["folds"])) == ("run", 2)
    for fold in report["folds"]:
        assert f"Without {fold['fold']}: {len(fold['lines'])} scores on 40 years" in printed
    assert "report.json exists" in refused(command)
