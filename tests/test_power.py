"""`power:LAT,LON`, against a server of our own that fails on purpose."""

from urllib.parse import parse_qs

import pytest
from commands import run
from station_tables import PLACE, power

import emulator
from emulator import EmulatorError

SITE = "power:40.47,-101.75"


@pytest.fixture
def service(server, monkeypatch):
    monkeypatch.setenv("EMULATOR_POWER_URL", f"{server.url}/point")
    server.files["point"] = power
    server.has_checksums = server.has_etags = False
    return server


def test_a_record_is_fetched_once_in_spite_of_faults(service, tmp_path):
    file = tmp_path / "power.csv"
    file.write_bytes(power())
    expected = emulator.train_weather(file).hash
    service.fail("point", 429, "cut", 503)
    weather = emulator.train_weather(SITE)
    assert weather.hash == expected
    assert weather.facts()["provenance"]["files"] == [SITE]
    asked = len(service.requests)
    run(f"weather {SITE} -o", tmp_path / "weather.h5")
    assert emulator.load_weather(tmp_path / "weather.h5").hash == expected
    assert len(service.requests) == asked


def test_what_is_asked_for(service):
    queries = []
    service.files["point"] = lambda query: queries.append(parse_qs(query)) or power(query)
    sites = ["power:-33.5,258.25", "power:51.5,0"]
    weather = emulator.train_weather(sites, accept="odd-values")  # both get Nebraska's sunlight
    assert weather.facts()["grid"]["cells"] == 2
    query = queries[0]
    assert (query["latitude"], query["longitude"]) == (["-33.5"], [str(PLACE[1])])
    assert (query["community"], query["format"], query["start"]) == (["ag"], ["csv"], ["19810101"])


@pytest.mark.parametrize("reply", [b"<html>Down for repairs</html>", power()[:-9], b""], ids=len)
def test_a_bad_reply_is_refused_and_not_kept(service, reply):
    service.files["point"] = reply
    with pytest.raises(EmulatorError, match=f"{SITE}: .* is damaged"):
        emulator.train_weather(SITE)
    service.files["point"] = power
    assert emulator.train_weather(SITE).facts()["days"] == 3653


def test_a_refusal_of_the_service_is_passed_on(service):
    service.fail("point", 422)
    with pytest.raises(EmulatorError, match=f"{SITE}: .*422.*On purpose"):
        emulator.train_weather(SITE)


@pytest.mark.parametrize("given", ["power:", "power:Ames", "power:-101.75,40.47", "power:1,2&x=3"])
def test_a_bad_place_asks_nothing(service, given):
    with pytest.raises(EmulatorError, match="needs a latitude and then a longitude"):
        emulator.train_weather(given)
    assert not service.requests
