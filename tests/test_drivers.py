"""Alignment, cutting and warnings, on runs whose global mean is known."""

import logging
import re
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from climates import series
from internals import altered, header_of
from netcdf_fixtures import make_run
from shared_data import SHARED, needs_shared
from understood import QUICK

import emulator
from emulator import EmulatorError, EmulatorWarning

YEARS = np.arange(1850, 2101)
BASELINE = (1850, 1900)
NOISE = np.random.default_rng(0).normal(0, 0.1, len(YEARS))


def warming(years):
    return 3 * (np.maximum(np.asarray(years) - 1900, 0) / 200) ** 2


def pathway(values=None, years=YEARS):
    return dict(zip(years, warming(years) if values is None else values, strict=True))


def trained(means, years=YEARS, members=None, smoothing=0):
    """Return an emulator whose runs have these global means. `members` says whose fields."""
    members = members or {name: name for name in means}
    runs = {name: make_run(members[name], years=years, lat=[0], lon=[0])[["tas"]] for name in means}
    means = {name: series(values, years[0]) for name, values in means.items()}
    return emulator.train(runs, global_mean=means, smoothing=smoothing, **QUICK)


# Two members, 0.5 K either side of 287 K, the second of which warms more.
MEANS = {"cool": 286.5 + warming(YEARS), "warm": 287.5 + 2 * warming(YEARS)}
LATE_MEANS = np.linspace(287, 292, 86)
BOTH = trained(MEANS)
LATE = trained({"late": LATE_MEANS}, np.arange(2015, 2101))


class Driver(NamedTuple):
    years: range
    values: np.ndarray
    source: str
    alignment: str


def prepare(driver, emu=BOTH, **options):
    """Return what drove the forced response, as its attributes record it."""
    attrs = emu.forced(driver, **options).attrs
    first, values = attrs["driver_first_year"], attrs["driver_values"]
    years = range(first, first + len(values))
    return Driver(years, values, attrs["driver"], attrs["driver_alignment"])


@pytest.mark.parametrize("zero", [0, 0.07, 13, 280])
def test_baseline_aligns_anomalies_and_absolute_values_before_cutting(zero):
    years = range(2050, 2061)
    driver = prepare(pathway(zero + warming(YEARS)), baseline=BASELINE, years=years)
    assert driver.years == years
    np.testing.assert_allclose(driver.values, 287 + warming(years))
    assert "1850-1900, 287.000 K" in driver.alignment


def test_a_shared_history_counts_once():
    members = {"cool": "cool", "warm": "warm", "warm too": "warm"}
    emu = trained(MEANS | {"warm too": MEANS["warm"]}, members=members)
    assert prepare(pathway(), emu, baseline=BASELINE).values[0] == pytest.approx(287)


def test_late_anomalies_are_already_relative(caplog):
    years = np.arange(1995, 2101, 5)
    driver = prepare(pathway(years=years), baseline=BASELINE)
    np.testing.assert_allclose(driver.values, 287 + warming(range(1995, 2101)), atol=1e-3)
    assert "already relative" in driver.alignment
    note, alignment = caplog.messages
    assert "interpolated" in note and driver.alignment == f"{alignment} {note}"


def test_reference():
    driver = prepare(pathway(), LATE, reference=287.25)
    np.testing.assert_allclose(driver.values, 287.25 + warming(YEARS))


def test_absolute_values_are_used_as_they_are(caplog):
    caplog.set_level(logging.INFO, "emulator")
    driver = prepare(pathway(287.2 + warming(YEARS)))
    np.testing.assert_array_equal(driver.values, 287.2 + warming(YEARS))
    assert caplog.record_tuples == [("emulator", logging.INFO, driver.alignment)]


def test_anomalies_meet_the_esm_over_the_first_20_shared_years(caplog):
    driver = prepare(pathway(warming(YEARS) - 0.4), years=range(2060, 2101))
    np.testing.assert_allclose(driver.values, 287 + warming(driver.years))
    assert "1850-1869" in driver.alignment
    assert caplog.messages == [driver.alignment]


def test_anomalies_do_not_take_on_the_warming_of_a_model_that_starts_late():
    with pytest.raises(EmulatorError, match=r"2015-2100.*--reference.*emulator preindustrial"):
        prepare(pathway(), LATE)
    assert prepare(pathway(), LATE, reference=287).values[-1] == pytest.approx(290)


def test_a_ramp_from_1850_is_judged_by_its_start():
    years, ramp = range(1850, 1990), np.linspace(0, 4.5, 140)
    np.testing.assert_array_equal(prepare(pathway(287 + ramp, years)).values, 287 + ramp)
    with pytest.raises(EmulatorError, match="another scale"):
        prepare(pathway(288 + ramp, years))
    with pytest.raises(EmulatorError, match=r"rise steeply.*--reference"):
        prepare(pathway(ramp, years))


@pytest.mark.parametrize(
    "values",
    [np.full(60, 0), np.full(60, 1.5), np.r_[[1.5] * 30, [2.5] * 30], np.linspace(3, 4, 60)],
    ids=["held at zero", "held", "held, then stepped", "rising from far above today"],
)
def test_a_level_that_default_alignment_would_discard_needs_a_baseline(values):
    for years in (range(1850, 1910), range(2021, 2081)):
        with pytest.raises(EmulatorError, match=r"relative to.*--baseline 1850-1900.*--reference"):
            prepare(pathway(values, years))
    driver = prepare(pathway(values, range(2021, 2081)), baseline=BASELINE)
    np.testing.assert_allclose(driver.values, 287 + values)


@pytest.mark.parametrize("first", [1901, 1950, 2015])
def test_anomalies_that_start_after_1900_need_a_baseline(first):
    late = pathway(years=range(first, 2101))
    with pytest.raises(EmulatorError, match=f"in {first}, and nothing says what they are relative"):
        prepare(late)
    for options in ({"baseline": BASELINE}, {"reference": 287}):
        assert prepare(late, **options).values[-1] == pytest.approx(290)


def test_early_anomalies_keep_their_level_where_the_preindustrial_temperature_is_known():
    driver = prepare(pathway(warming(YEARS) - 0.3), BOTH.with_preindustrial(286.9))
    assert driver.values[0] == pytest.approx(287)  # the runs know better
    late = LATE.with_preindustrial(286)
    driver = prepare(pathway(warming(YEARS) - 0.3), late, years=(2050, 2100))
    np.testing.assert_allclose(driver.values, 286 + warming(driver.years))


@pytest.mark.parametrize("first", [1850, 1950, 2015])
@pytest.mark.parametrize("shift", [-1, 1, -273.15 + 0.5])
def test_absolute_values_on_another_scale_are_refused_with_a_remedy(first, shift):
    emu = trained({"only": 287 + warming(YEARS)})
    years = range(first, 2080)
    other = pathway(287 + shift + warming(years), years)
    with pytest.raises(EmulatorError, match=r"another scale.*--accept other-scale") as refusal:
        prepare(other, emu)
    baseline = tuple(map(int, re.search(r"--baseline (\d+)-(\d+)", str(refusal.value)).groups()))
    aligned = prepare(other, emu, baseline=baseline)
    np.testing.assert_allclose(aligned.values, 287 + warming(years))
    meant = prepare(other, emu, accept="other-scale", years=(2020, 2020))
    assert meant.values[0] == pytest.approx(287 + (shift + 10) % 273.15 - 10 + warming(2020))


@pytest.mark.parametrize("first", [1850, 2015, 2060])
def test_other_members_and_scenarios_of_the_esm_pass_untouched(first):
    hot = trained({"hot": 287 + warming(YEARS) + 0.03 * np.maximum(YEARS - 2020, 0)})
    years = range(first, 2101)
    cooler = 287.15 + warming(years)
    np.testing.assert_array_equal(prepare(pathway(cooler, years), hot).values, cooler)


@pytest.mark.parametrize(("last_trained", "first"), [(2014, 2015), (2100, 2031), (2100, 2040)])
def test_a_late_start_must_follow_from_the_runs(last_trained, first):
    trained_years = np.arange(1850, last_trained + 1)
    emu = trained({"only": 287 + warming(trained_years)}, trained_years)
    years = np.arange(first, 2101)
    levelling = 287 + np.minimum(warming(years), 1.3 + 0.001 * (years - 2000) + warming(years) / 9)
    with warnings.catch_warnings(action="ignore", category=EmulatorWarning):  # of the trained range
        np.testing.assert_array_equal(prepare(pathway(levelling, years), emu).values, levelling)
    for shift in (-1.5, 1.8):
        with pytest.raises(EmulatorError, match=r"another scale\. Give anomalies"):
            prepare(pathway(levelling + shift, years), emu)


@pytest.mark.filterwarnings("ignore:.*(trained range|overshoot)")
@pytest.mark.parametrize(("first", "slope"), [(2071, 0.002), (2071, -0.015), (2201, 0.002)])
def test_a_late_pathway_may_have_levelled_off_or_overshot(first, slope):
    trained_years = np.arange(1850, 2101)
    emu = trained({"low": 287 + np.minimum(warming(trained_years), 1.5)}, trained_years)
    values = 291 + slope * np.arange(100)
    driver = prepare(pathway(values, range(first, first + 100)), emu)
    np.testing.assert_array_equal(driver.values, values)


def test_a_steady_level_is_refused_below_the_esm_and_else_stated_on_its_scale(caplog):
    with pytest.raises(EmulatorError, match=r"285.50 K over 2001-2010.*another scale"):
        prepare(pathway(np.full(30, 285.5), range(2001, 2031)))
    driver = prepare(pathway(np.full(30, 289.65), range(2001, 2031)))
    assert "+2.65 K from the ESM's year 1850" in driver.alignment
    assert caplog.messages == []


def test_a_few_level_years_are_no_steady_climate():
    with pytest.raises(EmulatorError, match="another scale"):
        prepare(pathway(290.5 + 0.01 * np.arange(6), range(2020, 2026)))


@pytest.mark.parametrize("name", ["High emissions warming", "tasmax", "tas_land"])
def test_a_series_may_keep_the_name_of_what_it_was_computed_from(name):
    run = trained({"cool": MEANS["cool"]})
    series = run.runs["cool"].rename(name).assign_coords(lev=992.5, domain="atmos")
    np.testing.assert_array_equal(prepare(series, run).values, MEANS["cool"])


def test_a_history_must_lead_up_to_the_scenarios():
    past = range(1981, 2011)
    own = np.linspace(286.3, 286.9, 30)
    with pytest.warns(EmulatorWarning, match="leaves the trained range"):
        np.testing.assert_array_equal(prepare(pathway(own, past), LATE).values, own)
    for shift in (-1, 1):
        with pytest.raises(EmulatorError, match=r"another scale\. Give anomalies"):
            prepare(pathway(own + shift, past), LATE)


def test_a_scale_is_judged_by_the_preindustrial_temperature_too():
    with pytest.raises(
        EmulatorError, match=r"287.00 K over 1850-1900, where the ESM has about 286"
    ):
        prepare(pathway(287 + warming(YEARS)), LATE.with_preindustrial(286))


def test_a_stored_run_is_exact_and_silent_even_if_rough(caplog):
    rough = 287 + warming(YEARS) + NOISE
    emu = trained({"rough": rough})
    emu = altered(emu, settings=replace(header_of(emu).settings, smoothing=50))
    caplog.clear()
    driver = prepare(emu.runs["rough"], emu)
    np.testing.assert_array_equal(driver.values, rough)
    assert (driver.source, caplog.messages) == ("the training run rough", [])


def test_values_without_years():
    values = 287 + warming(YEARS)
    assert prepare(values, years=range(1850, 2101)).years == range(1850, 2101)
    driver = prepare(values, first_year=1850, years=range(2000, 2010))
    np.testing.assert_array_equal(driver.values, values[150:160])
    for years in (None, range(2000, 2010)):
        with pytest.raises(EmulatorError, match=r"251 values but no years.*--first-year"):
            prepare(values, years=years)


def test_variability_is_smoothed_away_as_in_training(caplog):
    noisy = pathway(warming(YEARS) + NOISE * (YEARS < 1930))
    for span in (0, 30, 50):
        emu = trained({"noisy": 287 + np.array([*noisy.values()]), **MEANS}, smoothing=span)
        found = prepare(noisy, emu, reference=287, years=(1900, 2100))
        np.testing.assert_allclose(found.values, emu.runs["noisy"][50:])
    with pytest.warns(EmulatorWarning, match=r"counted twice. Drop --smoothing 0"):
        raw = prepare(noisy, emu, reference=287, smoothing=0)
    np.testing.assert_allclose(raw.values - 287, list(noisy.values()), atol=1e-12)
    caplog.clear()
    whole = prepare(noisy, baseline=BASELINE, smoothing=50)
    np.testing.assert_allclose(whole.values, 287 + warming(YEARS), atol=0.07)
    assert whole.values[:51].mean() == pytest.approx(287, abs=1e-9)
    assert "smoothed over 50 years" in caplog.text
    part = prepare(noisy, baseline=BASELINE, smoothing=50, years=range(1900, 1910))
    np.testing.assert_array_equal(part.values, whole.values[50:60])


def test_eruptions_and_the_solar_cycle_are_not_variability():
    since = np.maximum(YEARS[:, None] - [1883, 1902, 1963, 1974, 1982, 1991], 0)
    dips = (0.2 * since * np.exp(1 - since / 1.5)).sum(1)
    values = warming(YEARS) - dips + 0.03 * np.sin(YEARS * 2 * np.pi / 11)
    emu = trained(MEANS, smoothing=50)
    np.testing.assert_allclose(prepare(pathway(values), emu, reference=287).values, 287 + values)


def test_leaving_the_trained_range_warns():
    meant = {"accept": "other-scale"}
    prepare({2000: 286.495, 2100: 293.505}, **meant)
    with pytest.warns(EmulatorWarning, match=r"286.50 to 293.50 K.*294.00 K in 2100"):
        prepare({2000: 287, 2100: 294}, **meant)
    with pytest.warns(EmulatorWarning, match="286.40 K in 2000"):
        prepare({2000: 286.4, 2100: 290}, **meant)
    prepare({2000: 287, 2100: 294}, years=range(2000, 2050), **meant)


def test_a_regional_mean_takes_its_own_runs_and_nothing_global():
    raw = 275 + 2 * warming(YEARS) + 3 * NOISE
    north = altered(trained({"north": raw}, smoothing=50), true_global_mean=False)
    smoothed = north.runs["north"].values
    for own in (raw, smoothed):
        np.testing.assert_array_equal(prepare(pathway(own), north).values, smoothed)
    with pytest.raises(EmulatorError, match=r"not the global mean.*--accept regional-mean"):
        prepare(pathway(), north, baseline=BASELINE)
    meant = prepare(pathway(), north, accept="regional-mean", baseline=BASELINE, years=(2000, 2100))
    assert meant.values[-1] == pytest.approx(278, abs=0.1)


@pytest.mark.parametrize(
    ("driver", "options", "message"),
    [
        (pathway(), {"emu": LATE, "baseline": BASELINE}, r"2015-2100.*--reference \(reference=\)"),
        (pathway(years=YEARS[30:]), {"baseline": BASELINE}, "1880-2100. does not cover"),
        ({2000: 287, 2100: 290}, {"baseline": BASELINE}, "does not cover"),
        ({1700: 0, 1800: 0.3}, {}, "share none"),
        ({2000: 14, 2100: 17}, {"reference": 287}, "absolute temperatures"),
        (pathway(), {"baseline": (1900, 1850)}, "in that order"),
        (pathway(), {"baseline": "1850-1900"}, "in that order"),
        (pathway(), {"baseline": (1850, np.nan)}, "in that order"),
        (pathway(), {"reference": 14}, "add 273.15"),
        (pathway(), {"reference": np.nan}, "nan cannot be"),
        (pathway(), {"years": range(2050, 2102)}, "covers 1850-2100.*2050-2101"),
        (pathway(), {"years": range(2000, 2100, 5)}, "consecutive"),
        (pathway(), {"smoothing": 3}, "--smoothing"),
        (pathway(), {"first_year": 1900}, "has its own years"),
    ],
)
def test_refusals(driver, options, message):
    with pytest.raises(EmulatorError, match=message):
        prepare(driver, **options)


@needs_shared
@pytest.mark.parametrize(
    ("name", "first", "options"),
    [
        ("plain.csv", 1850, {}),
        ("absolute_celsius.csv", 1850, {}),
        ("spreadsheet_de.csv", 1850, {}),
        ("one_per_line.txt", 1850, {"first_year": 1850}),
        ("hector_v2.csv", 1746, {"years": range(1746, 2101)}),
        ("hector_v3.csv", 1746, {"years": range(1746, 2101)}),
        ("hector_fetchvars.csv", 1850, {}),
        ("scmdata.csv", 1850, {"select": {"run_id": 0}}),
        ("iamc_5yearly.csv", 1995, {}),
        ("DAT_SURFACE_TEMP.OUT", 1850, {}),
        ("fair.nc", 1850, {"select": {"config": "central"}}),
    ],
)
def test_real_layouts_drive_alike(name, first, options):
    path = SHARED / "data" / "pathways" / name
    driver = prepare(path, baseline=BASELINE, **options)
    assert driver.years == range(first, 2101)
    np.testing.assert_allclose(driver.values, 287 + warming(driver.years), rtol=0, atol=0.002)
    if "select" in options:
        with pytest.raises(EmulatorError, match="holds 2 series"):
            prepare(path, baseline=BASELINE)
