"""An emulator passes on fresh data from its own process, and fails on the line that is wrong."""

import json
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from climates import BASE, COUPLING, LAG_1, SD, climate, pattern
from commands import refused, run
from internals import store_of

import emulator
from emulator import EmulatorError, EmulatorWarning
from emulator.validation import as_html, as_json, as_text, survey

SHAPE = (8, 12)


@pytest.fixture(scope="module")
def training():
    return climate(150, SHAPE)


@pytest.fixture(scope="module")
def emu(training):
    return training.train()


def fresh(seed=1, **options):
    return climate(
        **({"years": 100, "shape": SHAPE, "warming": {"mid": 3}, "seed": seed} | options)
    )


def validate(emu, data, **options):
    return emulator.validate(emu, data.runs, global_mean=data.global_mean, **options)


@pytest.fixture(scope="module")
def result(emu):
    return validate(emu, fresh())


def lines(result, *verdicts):
    return set(result["line"].values[result["verdict"].isin(verdicts)].tolist())


def with_noise(change, data=None):
    """Return fresh data in which `change` has been made to the temperature's noise."""
    data = data or fresh()
    run = data.runs["mid"]
    north = run.lat.values[:, None]
    warming = data.global_mean["mid"].values[:, None, None] - BASE
    forced = BASE + 12 * np.cos(2 * np.radians(north)) - 4 + pattern(north) * warming
    tas = (forced + change(run.tas.values - forced)).astype("f4")
    return replace(data, runs={"mid": run.assign(tas=run.tas.copy(data=tas))})


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_fresh_data_passes(emu, seed):
    found = validate(emu, fresh(seed), seed=seed)
    assert not lines(found, "marginal", "fail")
    assert (found.attrs["verdict"], found.attrs["training_years_found"]) == ("pass", 0)


def test_fresh_monthly_data_with_dry_months_passes():
    shape = {"shape": (6, 8), "monthly": True, "land": True, "dry": 0.3}
    found = validate(climate(60, **shape).train(), fresh(years=40, **shape))
    assert not lines(found, "fail")
    assert {"tas December to January", "pr 36-month deficit"} <= lines(found, "pass")


def test_scores_find_the_known_truth(result):
    """Taking a fitted quadratic out of 100 years lowers their lag-1 by about a tenth."""
    known = {"tas spread": SD, "tas memory": 0.9 * LAG_1, "tas-pr correlation": COUPLING}
    known |= {"tas low tail": 0.05, "pr median": 0.5, "pr rank histogram": 0.5}
    known |= {"tas CRPS": 1 / np.sqrt(np.pi)}  # of a standard normal
    assert abs(result["held_out"].sel(line="tas bias")) < 0.1  # sampling gives 0.04
    for line, truth in known.items():
        for side in ("held_out", "emulated"):
            found = result[side].sel(line=line).item()
            assert found == pytest.approx(truth, rel=0.1, abs=0.02), line


def shuffled_years(noise):
    return np.random.default_rng(0).permutation(noise)


def shuffled_cells(noise):
    return (
        np.random.default_rng(0).permutation(noise.reshape(len(noise), -1), 1).reshape(noise.shape)
    )


def anothers(_):
    taken = []
    with_noise(lambda noise: taken.append(noise) or noise, fresh(seed=9))
    return taken[0]


@pytest.mark.parametrize(
    ("fault", "failing", "passing"),
    [
        (lambda n: 1.3 * n, ["tas spread", "tas CRPS"], ["tas memory", "tas bias"]),
        (lambda n: n + 0.5, ["tas bias", "tas median"], ["tas spread", "tas memory"]),
        (shuffled_years, ["tas memory", "tas spectrum"], ["tas spatial correlation", "tas bias"]),
        (shuffled_cells, ["tas spatial correlation"], ["tas spread", "tas memory"]),
        (anothers, ["tas-pr correlation"], ["tas spread", "tas memory"]),
    ],
    ids=["variance", "bias", "years", "cells", "coupling"],
)
def test_a_fault_fails_on_its_own_line(emu, fault, failing, passing):
    found = validate(emu, with_noise(fault))
    assert set(failing) <= lines(found, "fail")
    assert set(passing) <= lines(found, "pass")
    assert not [line for line in lines(found, "fail", "marginal") if line.startswith("pr ")]
    assert found.attrs["verdict"] == "fail"


def test_shuffled_rain_has_short_dry_spells(emu):
    data = fresh()
    data.runs["mid"].pr.values[...] = shuffled_years(data.runs["mid"].pr.values)
    spells = validate(emu, data).sel(line="pr dry spells")
    assert spells["held_out"] == pytest.approx(1 / (1 - 1 / 3), rel=0.05)  # geometric
    assert spells["verdict"] != "pass"


def test_uncoupled_variables_are_hot_and_dry_by_chance_alone(emu):
    both = validate(emu, with_noise(anothers)).sel(line="tas-pr hot and dry")
    assert both["held_out"] == pytest.approx(1 / 9, rel=0.1)
    assert both["verdict"] != "pass"


def test_what_the_release_returned_is_still_there(result):
    variables = "held_out emulated low high error floor limit excess verdict"
    pictures = "difference area_mean rank_histogram spectrum correlation"
    labels = "line subject score units meaning"
    coords = "map curve field field_units run year tenth period distance lat lon"
    attrs = """verdict warnings independent training_years_found held_out_years held_out
        held_out_files training_years training emulated_model frequency cells members seed
        model_hash emulator_version"""
    assert set(f"{variables} {pictures}".split()) <= set(result.data_vars)
    assert set(f"{labels} {coords}".split()) <= set(result.coords)
    assert set(attrs.split()) <= set(result.attrs)
    report = json.loads(as_json(result))
    assert set(attrs.split()) <= set(report)
    assert set(f"{variables} {labels}".split()) <= set(report["lines"][0])


def test_the_size_of_a_tile_changes_no_score(emu, result, monkeypatch):
    monkeypatch.setattr(survey, "WIDEST_TILE", 37)
    np.testing.assert_allclose(validate(emu, fresh())["excess"], result["excess"], atol=2e-3)


def test_runs_on_disk_and_a_model_that_is_read_in_blocks_score_the_same(
    emu, result, monkeypatch, tmp_path
):
    monkeypatch.setattr("emulator.core.scratch.SMALL_BYTES", 0)
    monkeypatch.setattr(survey, "WIDEST_TILE", 20)
    monkeypatch.setattr(survey, "BLOCK_COLUMNS", 40)
    emu.save(tmp_path / "model.h5")
    with emulator.open(tmp_path / "model.h5") as opened:
        take = store_of(opened).take
        widths = []

        def watched(name, variables, cells):
            array = take(name, variables, cells)
            widths.append(array.shape[2] if name == "loadings" else 0)
            return array

        monkeypatch.setattr(store_of(opened), "take", watched)
        found = validate(opened, fresh())
    assert max(widths) == 40 < result.attrs["cells"]
    np.testing.assert_allclose(found["excess"], result["excess"], atol=2e-3)
    np.testing.assert_allclose(found["difference"], result["difference"], rtol=1e-3, atol=1e-4)


def test_the_page_does_not_use_the_quantile_of_xarray(result, monkeypatch):
    """Where numbagg is installed, that compiles for ten seconds."""
    monkeypatch.delattr("xarray.DataArray.quantile")
    assert "<img" in as_html(result.sel(line=["tas bias"]))


def test_training_years_are_recognised_in_other_units_and_under_another_name(emu, training):
    run = training.runs["low"]
    celsius = run.assign(tas=(run.tas - 273.15).assign_attrs(units="degC"))
    with pytest.warns(
        EmulatorWarning, match="150 of the 150 .* no independent test.*cross-validate"
    ):
        found = emulator.validate(emu, {"x": celsius}, global_mean=training.global_mean["low"])
    assert "no independent test" in as_text(found)


def test_independent_years_of_rare_snow_are_not_training_years():
    def snowy(seed):
        data = climate(150, (6, 8), warming={"mid": 3}, seed=seed)
        run = data.runs["mid"]
        falls = np.random.default_rng(seed).random(run.pr.shape) < 0.03
        snow = (1e6 * run.pr * falls).assign_attrs(units="kg m-2")
        return replace(data, runs={"mid": run.assign(snw=snow).drop_vars("pr")})

    emu = snowy(0).train()
    assert validate(emu, snowy(1), variables="snw").attrs["training_years_found"] == 0
    with pytest.warns(EmulatorWarning) as warnings:
        assert validate(emu, snowy(0), variables="snw").attrs["training_years_found"] == 150
    assert "no independent test" in str(warnings[-1].message)


@pytest.mark.filterwarnings("ignore:.*hardly vary:emulator.EmulatorWarning")
def test_snow_that_the_emulator_never_makes_fails():
    def with_snow(data, depth):
        run = data.runs["mid"]
        snow = (depth * run.pr).assign_attrs(units="kg m-2")
        return replace(data, runs={"mid": run.assign(snw=snow).drop_vars("pr")})

    emu = with_snow(fresh(0, years=40), 0).train()
    assert "snw" not in validate(emu, with_snow(fresh(years=20), 0))["subject"]
    found = validate(emu, with_snow(fresh(years=20), 1e5))
    assert lines(found, "fail") == {"snw bias"}
    assert "<img" in as_html(found.sel(line=["snw bias"]))


def test_months_without_any_emulated_rain_count_in_its_bias():
    def with_dry_season(data):
        runs = {
            name: run.assign(pr=run.pr.where(run.time.dt.month < 10, 0))
            for name, run in data.runs.items()
        }
        return replace(data, runs=runs)

    shape = {"shape": (4, 6), "monthly": True}
    emu = with_dry_season(climate(40, **shape)).train()
    held_out = fresh(years=30, **shape)
    assert "pr bias" in lines(validate(emu, with_dry_season(held_out), variables="pr"), "pass")
    found = validate(emu, held_out, variables="pr")
    assert "pr bias" in lines(found, "fail")
    assert found["emulated"].sel(line="pr bias") == pytest.approx(-25, abs=1.5)


def test_a_shared_history_is_left_out():
    both = climate(40, SHAPE, history=30)
    only = {name: replace(both, runs={name: both.runs[name]}) for name in both.runs}
    emu = only["high"].train(global_mean=both.global_mean["high"])
    with pytest.warns(EmulatorWarning, match=r"30 of the 70 .*low 1985-2014.*left out"):
        found = emulator.validate(emu, only["low"].runs, global_mean=both.global_mean["low"])
    assert (found.attrs["held_out"], found.attrs["independent"]) == ("low (2015-2054)", 1)


def test_an_adjusted_emulator_comes_with_a_caution(emu):
    observed = fresh(seed=5, years=30).runs["mid"]
    with pytest.warns(EmulatorWarning, match="adjusted to observations"):
        validate(emu.adjust(observed), fresh(years=30), variables="tas")


def test_another_grid_or_too_few_members_are_refused(emu):
    with pytest.raises(EmulatorError, match=r"no data for .* cells.*Regrid"):
        validate(emu, fresh(shape=(6, 8)))
    with pytest.raises(EmulatorError, match="from 20 to 200"):
        validate(emu, fresh(), members=5)


def test_cells_with_holes_can_be_dropped_as_in_training():
    data, held_out = climate(150, SHAPE), fresh()
    for run_with_hole in (data.runs["high"], held_out.runs["mid"]):
        run_with_hole.tas[5, 0, 0] = np.nan
    emu = data.train(drop_incomplete=True)
    with pytest.raises(EmulatorError, match="--drop-incomplete"):
        validate(emu, held_out)
    result = validate(emu, held_out, drop_incomplete=True)
    assert (result.attrs["cells"], result.attrs["verdict"]) == (95, "pass")


def test_the_page_is_self_contained_and_names_stay_text(emu):
    name = '<script>alert("$x_$")</script>'
    page = as_html(validate(emu, fresh(years=30, warming={name: 3, "b": 2}), variables="tas"))
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == page.count("src=") == 1
    assert not re.search(r"href=|url\(|@import", page)


def test_without_matplotlib_the_page_says_how_to_get_pictures(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "<img" not in (page := as_html(result))
    assert "climate-field-emulator[plot]" in page


@pytest.mark.filterwarnings("ignore:.*trained range:emulator.EmulatorWarning")
def test_the_command_prints_a_table_and_writes_json(emu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    emu.save("model.h5")
    fresh().runs["mid"].to_netcdf("mid.nc")
    table = run("validate model.h5 mid.nc -o report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report == json.loads(as_json(emulator.validate(emu, "mid.nc")))
    for line in report["lines"]:
        assert re.search(rf"^{line['line']} .* {line['verdict']}$", table, re.MULTILINE)
    assert "report.json exists" in refused("validate model.h5 mid.nc -o report.json")
    assert ".html or .json" in refused("validate model.h5 mid.nc -o report.pdf")
