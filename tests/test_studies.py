"""Warming levels, ensembles of pathways and several ESMs, against climates whose truth is known."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from climates import BASE, RAIN_SLOPE, RAIN_SPREAD, SD, climate, pattern, red_noise
from commands import refused, run

import emulator
from emulator import EmulatorError, EmulatorWarning
from emulator.cli import footprints, main
from emulator.generate.call import own_seed

BASELINE = (2005, 2014)  # when the test climates have not begun to warm
BOXES = {"north": (20, 80, -50, 60), "south": (-70, -10, 100, 250)}
YEARS = np.arange(2005, 2045)
pytestmark = pytest.mark.usefixtures("in_empty_folder")


def pathways(*rises, key="run_id", labels=None):
    """Return anomalies that are zero over the baseline and then rise evenly."""
    values = np.outer(rises, np.clip(YEARS - 2014, 0, None) / 30)
    return xr.DataArray(values, {key: labels or range(len(rises)), "year": YEARS}, (key, "year"))


def other_esm(shape=(6, 8), change=lambda run: run, offset=0.0, **options):
    known = climate(30, shape, history=10, **options)
    runs = {name: change(run) for name, run in known.runs.items()}
    means = {name: mean + offset for name, mean in known.global_mean.items()}
    return emulator.train(runs, global_mean=means, knots=16, smoothing=0)


@pytest.fixture(scope="module")
def plain():
    return other_esm()


@pytest.fixture(scope="module")
def unlike():
    """The same climate, in another calendar, units and order, and 1.5 K warmer in the mean."""

    def change(run):
        run = run.convert_calendar("360_day", align_on="date")[["pr", "tas"]]
        run["pr"] = (run.pr * 86400).assign_attrs(units="mm/day")
        return run.sortby("lat", False).roll(lon=3, roll_coords=True)

    return other_esm(change=change, offset=1.5)


def correlation(first, second):
    first, second = (fields - fields.mean("member") for fields in (first, second))
    return float(xr.corr(first, second))


def test_a_warming_level_is_a_steady_climate_with_the_true_pattern(plain):
    found = plain.at_warming([1.5, 3], 40, 1, baseline=BASELINE).tas
    assert dict(found.sizes) == {"warming": 2, "member": 40, "time": 30, "lat": 6, "lon": 8}
    np.testing.assert_allclose(found.driver_values, BASE + np.array([1.5, 3]))
    step = found.sel(warming=3) - found.sel(warming=1.5)
    np.testing.assert_allclose(step.mean(["member", "time", "lon"]), 1.5 * pattern(found.lat), 0.3)
    early, late = found[:, :, :10].mean(), found[:, :, -10:].mean()
    assert abs(late - early) < 0.03
    assert found.std("time").mean() == pytest.approx(SD, rel=0.15)


def test_levels_have_their_own_weather_unless_told_to_share_it(plain):
    own = plain.at_warming([1, 2], 10, 1, baseline=BASELINE).tas
    shared = plain.at_warming([1, 2], 10, 1, baseline=BASELINE, independent=False).tas
    assert abs(correlation(own[0], own[1])) < 0.1
    assert correlation(shared[0], shared[1]) > 0.95
    np.testing.assert_array_equal(plain.at_warming(2, 10, 1, baseline=BASELINE).tas[0], own[1])


def test_levels_count_from_the_baseline_or_the_reference(plain):
    with pytest.raises(EmulatorError, match=r"do not cover the baseline 1850-1900.*--reference"):
        plain.at_warming(2, seed=1)
    by_reference = plain.at_warming(2, seed=1, years=5, reference=BASE - 1, independent=False)
    by_baseline = plain.at_warming(1, seed=1, years=5, baseline=BASELINE, independent=False)
    np.testing.assert_allclose(by_reference.tas, by_baseline.tas, atol=1e-4)
    with pytest.warns(EmulatorWarning, match=r"0.00 to 4.00 K of warming.* at 6 K is extrapolated"):
        plain.forced(warming=[2, 6], baseline=BASELINE)


def test_a_model_is_told_its_preindustrial_temperature_once_and_keeps_it(plain):
    plain.save("plain.h5")
    run("preindustrial plain.h5 286.25 -o told.h5")
    told = emulator.load("told.h5").reduce(variables="tas")
    expected = plain.at_warming(2, seed=1, reference=286.25)
    np.testing.assert_array_equal(told.at_warming(2, seed=1).tas, expected.tas)
    already_relative = told.forced(pathways(2)[0] + 1, baseline=(1850, 1900))
    assert already_relative.attrs["driver_values"][0] == 287.25
    # A later baseline is still the runs' own.
    later = told.forced(warming=2, baseline=BASELINE)
    np.testing.assert_allclose(later.attrs["driver_values"], BASE + 2)
    known = climate(30, (6, 8), history=10)
    assert (
        known.train(knots=16, smoothing=0, preindustrial=286.25).hash
        == emulator.load("told.h5").hash
    )
    with pytest.raises(EmulatorError, match=r"add 273\.15"):
        emulator.train("absent", preindustrial=13.8)
    with pytest.raises(EmulatorError, match="not an observed one"):
        plain.with_preindustrial(288)


def test_a_model_of_format_1_can_be_told_and_keeps_its_members():
    old = emulator.load(Path(__file__).parent / "data/format_1_annual.h5")
    driver = next(iter(old.runs.values()))
    old.with_preindustrial(driver[0].item()).save("told.h5")
    told = emulator.load("told.h5")
    xr.testing.assert_equal(told.generate(driver, 2, 1), old.generate(driver, 2, 1))
    assert told.forced(warming=1).attrs["driver_values"][0] == driver[0] + 1


def test_a_baseline_and_a_reference_rebase_the_driver_and_add_it(plain):
    years = np.arange(1850, 2045)
    rise = np.clip(years - 1950, 0, None) / 40
    for zero in (-0.7, 286.0):  # anomalies from another period, and absolute temperatures
        driver = pd.Series(zero + rise, years)
        found = plain.forced(driver, years=(2005, 2044), baseline=(1850, 1900), reference=286.5)
        np.testing.assert_allclose(found.attrs["driver_values"], 286.5 + rise[-40:])


@pytest.mark.parametrize(
    ("warming", "options", "message"),
    [
        ([], {}, "takes levels"),
        (None, {}, "takes levels"),
        ([288.5], {}, "takes levels"),
        ([np.nan], {}, "takes levels"),
        ("warm", {}, "takes levels"),
        ([2, 2.0], {}, "twice"),
        (2, {"years": 0}, "count from 1"),
        (2, {"reference": 14}, "add 273.15"),
        (2, {"independent": "yes"}, "True or False"),
    ],
)
def test_bad_levels_are_refused(warming, options, message, plain):
    with pytest.raises(EmulatorError, match=message):
        plain.at_warming(warming, seed=1, baseline=BASELINE, **options)


def test_pathways_that_share_their_variability_keep_their_members(plain):
    driver = pathways(1, 2, 3)
    found = plain.generate(driver, 2, 1, each="run_id", baseline=BASELINE, independent=False)
    assert found.pr.dims == ("run_id", "member", "time", "lat", "lon")
    for run_id in range(3):
        alone = plain.generate(driver, 2, 1, select={"run_id": run_id}, baseline=BASELINE)
        part = found.sel(run_id=run_id)
        xr.testing.assert_equal(part.reset_coords(drop=True), alone)
        assert part.driver.item() == alone.attrs["driver"]
        np.testing.assert_array_equal(part.driver_values, alone.attrs["driver_values"])
    assert "driver" not in found.attrs
    assert found.attrs["seed"] == 1


def test_independent_pathways_spread_as_members_do(plain):
    driver = pathways(*[2] * 30)
    options = {"seed": 1, "baseline": BASELINE, "regions": BOXES}
    found = plain.generate(driver, each="run_id", **options)
    members = plain.generate(driver[0], 30, **options)
    assert found.pr.std("run_id").mean().item() == pytest.approx(
        members.pr.std("member").mean().item(), rel=0.1
    )
    options["seed"] = found.own_seed.sel(run_id=7).item()
    np.testing.assert_array_equal(found.pr.sel(run_id=7), plain.generate(driver[7], **options).pr)


def test_own_seeds_never_change():
    assert own_seed(1, "CESM2") == 7546063631671432316
    assert own_seed(1, 1.5) == 1567143789614357037


def test_a_note_about_many_pathways_is_given_once(plain, caplog):
    with caplog.at_level(logging.WARNING), pytest.warns(EmulatorWarning) as warnings:
        plain.forced(
            pathways(5, 6, 7, 2) + 0.01 * np.arange(4)[:, None],
            each="run_id",
            baseline=(1850, 1900),
            reference=BASE,
        )
    (warning,) = warnings
    assert "(run_id=0) leaves the trained range" in str(warning.message)
    assert "2 more of the pathways" in str(warning.message)
    assert warning.filename == __file__
    assert caplog.text.count("already relative") == 1


def test_labels_keep_their_spelling_and_step_aside_for_the_outputs_own(plain):
    driver = pathways(1, 2, key="member", labels=["007", "8"])
    found = plain.generate(driver, 3, 1, each="member", baseline=BASELINE, layout="mean")
    assert found.tas.dims == ("pathway_member", "member", "time")
    assert found.pathway_member.values.tolist() == ["007", "8"]


def test_pathways_over_other_years_need_common_ones(plain):
    driver = pathways(1, 2)
    driver[1, -5:] = np.nan
    options = {"each": "run_id", "baseline": BASELINE}
    with pytest.raises(EmulatorError, match=r"2005-2044.*2005-2039.*years="):
        plain.forced(driver, **options)
    assert plain.forced(driver, years=(2020, 2039), **options).sizes["time"] == 20


def test_unlike_models_share_the_axes_units_and_warming(plain, unlike):
    both = emulator.combine({"plain": plain, "unlike": unlike})
    anomalies = pathways(3)[0]
    for driver, baseline in ((anomalies, BASELINE), (pathways(2)[0] + 280, None)):
        forced = both.forced(driver, baseline=baseline)
        assert forced.esm.values.tolist() == ["plain", "unlike"]
        assert forced.time.dtype.kind == "M"
        np.testing.assert_allclose(forced.driver_values.diff("esm"), 1.5)
        for name in ("tas", "pr"):
            np.testing.assert_allclose(forced[name][1], forced[name][0], rtol=1e-4)
    found = both.generate(anomalies, 10, 1, baseline=BASELINE)
    assert found.model_hash.values.tolist() == [plain.hash, unlike.hash]
    alone = unlike.generate(anomalies, 10, found.own_seed[1].item(), baseline=BASELINE)
    np.testing.assert_array_equal(found.tas[1], alone.tas.sortby(["lat", "lon"]))


def test_each_model_has_its_own_weather(plain):
    twins = emulator.combine({"a": plain, "b": plain})
    found = twins.at_warming([1, 2], 10, 1, baseline=BASELINE, independent=False).tas
    assert abs(correlation(found[0, 0], found[1, 0])) < 0.1
    assert correlation(found[1, 0], found[1, 1]) > 0.95


def test_fields_need_one_grid_but_regions_and_cells_do_not(plain, annual):
    both = emulator.combine({"coarse": plain, "fine": annual})
    options = {"seed": 1, "years": 3, "baseline": BASELINE}
    with pytest.raises(EmulatorError, match=r"coarse has 6 x 8.*fine has 20 x 40.*`adjust`"):
        both.at_warming(2, **options)
    means = both.at_warming(2, regions=BOXES, **options)
    assert means.tas.dims == ("esm", "warming", "member", "time", "region")
    places = both.at_warming(2, cells=[(50, 10), (-20, 100)], nearest=True, **options)
    assert places.lat.dims == ("esm", "cell")
    assert places.lat.values[:, 0].tolist() == [45, 49.5]
    with pytest.raises(EmulatorError, match=r"^coarse: .*--nearest"):
        both.at_warming(2, cells=[(50, 10)], **options)


def test_models_may_differ_in_their_ocean_and_variables(plain):
    land = other_esm(land=True).reduce(variables="tas")
    found = emulator.combine({"all": plain, "land": land}).forced(warming=2, baseline=BASELINE)
    assert list(found) == ["tas"]
    assert found.tas[:, 0, 0].count(["lat", "lon"]).values.tolist() == [48, 34]


def test_what_cannot_be_combined_is_refused(plain, unlike, monthly):
    with pytest.raises(EmulatorError, match="by name"):
        emulator.combine([plain, unlike])
    with pytest.raises(EmulatorError, match="only a is annual"):
        emulator.combine({"a": plain, "b": monthly})
    both = emulator.combine({"a": plain, "b": unlike})
    with pytest.raises(EmulatorError, match="one for each"):
        both.at_warming(2, seed=1, reference=BASE)
    with pytest.raises(EmulatorError, match="held at one absolute temperature"):
        both.forced(pathways(0)[0] + 289)
    with pytest.raises(EmulatorError, match="needs --each"):
        plain.generate(plain.runs["low"], seed=1, independent=True)
    levels = both.forced(warming=2, reference={"a": BASE, "b": BASE + 1.5})
    assert levels.driver_values.values.tolist() == [BASE + 2, BASE + 3.5]


def test_lazy_streamed_and_written_parts_equal_the_dataset(plain, unlike):
    both = emulator.combine({"a": plain, "b/c": unlike})
    options = {
        "each": "run_id",
        "baseline": BASELINE,
        "years": (2020, 2024),
        "members": 2,
        "seed": 1,
    }
    driver = pathways(1, 2)
    expected = both.generate(driver, **options)
    xr.testing.assert_identical(both.generate(driver, lazy=True, **options).compute(), expected)
    with both.stream(driver, **options) as stream:
        members = list(stream)
        assert len(members) == len(stream) == 8
    for member in members:
        part = expected.sel(esm=member.esm, run_id=member.run_id, member=member.member)
        np.testing.assert_array_equal(member.pr, part.pr)
    both.write("out.zarr", driver, **options)
    stored = xr.open_zarr("out/esm=b%2Fc/run_id=1.zarr", consolidated=False)
    xr.testing.assert_equal(*(pr.reset_coords(drop=True) for pr in (stored.pr, expected.pr[1, 1])))


def test_the_command_writes_levels_of_several_models_and_remakes_one(plain, unlike):
    plain.save("plain.h5")
    unlike.save("unlike.h5")
    line = "generate plain.h5 other=unlike.h5 --warming 1.5,2 --years 4 --seed 1 -o out"
    assert "plain: The training runs" in refused(line)
    line += " --reference plain=287 --reference other=288.5"
    assert run(line).count("(seed 1)") == 4
    assert run(line, "--resume").count("Wrote 0 members") == 4
    both = emulator.combine({"plain": plain, "other": unlike})
    expected = both.at_warming([1.5, 2], 1, 1, 4, reference={"plain": 287, "other": 288.5})
    member = Path("out/esm=other/warming=2.0/member_0000.nc")
    run(f"remake {member.parent} unlike.h5 -o again")
    for path in (member, "again/member_0000.nc"):
        np.testing.assert_array_equal(xr.load_dataset(path).pr, expected.pr[1, 1, 0])
    assert "NAME=FILE" in refused("generate plain.h5 plain.h5 --warming 2 -o twice")
    assert "one of" in refused("generate plain.h5 --warming 2 --run low -o both")
    assert "smoothing applies" in refused("generate plain.h5 --warming 2 --smoothing 50 -o no")


def test_a_monthly_drought_study_finds_the_true_chances():
    """Rain is lognormal, and rises by RAIN_SLOPE for each K. Simulate that directly."""
    emu = climate(50, (10, 6), monthly=True, history=10).train(knots=32, smoothing=0)
    cells = np.arange(1, 61).reshape(10, 6)  # each a region: one alone has much sampling error
    rain = emu.at_warming([0, 1, 2], 10, 1, baseline=BASELINE, regions=cells, variables="pr").pr
    rain = rain.rolling(time=12).mean().dropna("time")
    dry = rain.sel(warming=0, drop=True).quantile(0.1, ["member", "time"])
    chance = (rain < dry).mean(["member", "time", "region"])

    noise = red_noise(np.random.default_rng(0), (12, 20_000, 1))
    totals = np.exp(RAIN_SPREAD * noise).mean(axis=0)
    true = [
        ((1 + RAIN_SLOPE * level) * totals < np.quantile(totals, 0.1)).mean() for level in range(3)
    ]
    np.testing.assert_allclose(chance, true, atol=0.015)


def test_a_sweep_knows_the_outputs_of_levels_and_models():
    line = "generate a.h5 b=other.h5 --warming 1,2 --seed 1 -o out"
    footprint = footprints.inspect(main, line.split(), lambda path: path)
    assert footprint.inputs == [Path("a.h5"), Path("other.h5")]
    assert footprint.outputs == [
        Path(f"out/esm={name}/warming={level}") for name in "ab" for level in (1.0, 2.0)
    ]


def test_the_command_gives_each_pathway_its_own_variability(plain):
    plain.save("model.h5")
    pathways(1, 2).rename("tas").to_netcdf("many.nc")
    line = "generate model.h5 --driver many.nc --each run_id --layout mean --seed 1"
    assert "Warning" not in run(line, "--baseline", "2005-2014", "-o", "own.nc")
    options = {"seed": 1, "each": "run_id", "independent": True, "layout": "mean"}
    expected = plain.generate("many.nc", baseline=BASELINE, **options).pr.sel(run_id=1)
    np.testing.assert_array_equal(xr.load_dataset("own/run_id=1.nc").pr, expected)
