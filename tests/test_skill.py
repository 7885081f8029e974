"""The scripts that score rare events give the known answer on made-up data."""

import numpy as np
import pytest
import skill_extremes
import skill_odds
import xarray as xr
from daily_records import record

from emulator.cli.synthetic import daily_record
from emulator.days.nature import top_of_atmosphere

pytestmark = pytest.mark.filterwarnings("ignore::emulator.EmulatorWarning")


def large_ensemble(wider):
    """White noise around a steady warming. The other members' is `wider` times as wide."""
    random = np.random.default_rng(0)
    years = np.arange(1850, 2101)
    warming = 287 + np.outer([1.5, 5, 3], (years - 1850) / 250)

    def noise(*shape):
        return random.standard_normal(shape)

    trained = ("scenario", "member", "time")
    later = ("held_out", "other", "late_year", "month")
    tas = np.repeat(warming[:2], 12, 1)[:, None] + noise(2, 1, 3012)
    return xr.Dataset(
        {
            "tas": (trained, tas, {"units": "K"}),
            "pr": (trained, 2 + 0.2 * noise(2, 1, 3012), {"units": "mm/day"}),
            "global_mean": (("scenario", "member", "year"), warming[:2, None]),
            "driver": (("held_out", "year"), warming[2:]),
            "later_tas": (later, warming[2, -80:, None] + wider * noise(1, 40, 80, 12)),
            "later_pr": (later, 2 + 0.2 * wider * noise(1, 40, 80, 12)),
        },
        {
            "scenario": ["ssp126", "ssp585"],
            "held_out": ["ssp245"],
            "year": years,
            "time": xr.date_range("1850", periods=3012, freq="MS"),
        },
    )


def test_odds_are_right_for_the_climate_that_was_learnt_and_wrong_for_another(capsys):
    right, wrong = (skill_odds.odds(large_ensemble(wider)) for wider in (1, 2))
    assert np.mean(list(right.values()), 0) == pytest.approx([0.01, 0.05, 0.05, 0.01], rel=0.6)
    assert wrong["a year's rain"] == pytest.approx([0.12, 0.21, 0.21, 0.12], abs=0.04)
    skill_odds.print_table({"right": right, "wrong": wrong})
    assert " in wrong: " in capsys.readouterr().out


def test_extremes_of_a_made_up_record_score_close_to_its_own():
    found = skill_extremes.steady(record(20)[["tasmax", "pr"]])
    assert abs(found["wettest day"]) < 0.1
    assert abs(found["hottest day, K"]) < 0.5


def test_a_known_error_of_the_extremes_is_measured_and_judged(capsys):
    real = record()[["tasmax", "pr"]]
    made = real.assign(tasmax=real.tasmax + 1, pr=real.pr.copy(data=1.2 * real.pr.values))
    found = skill_extremes.errors(made.expand_dims(member=1), real)
    assert found["rare coldest day, K"] == pytest.approx(1, abs=1e-3)
    assert found["rare wettest day"] == pytest.approx(np.log(1.2))
    skill_extremes.show("steady", {"made up": found})
    printed = capsys.readouterr().out
    assert (printed.count(": MISSED"), printed.count(": met")) == (4, 1)


def test_made_up_sunlight_stays_under_the_top_of_the_atmosphere():
    lat = [-80.0, 0.0, 49.5, 70.0]
    sunlight = daily_record(lat, [0.0], range(2000, 2001)).rsds.values[..., 0]
    assert (sunlight <= top_of_atmosphere(np.array(lat)).T).all()
    assert sunlight.max() > 250
