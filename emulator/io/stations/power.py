"""Fetch a site's daily record from NASA POWER, a reanalysis with satellites' sunlight."""

import os
from datetime import date
from pathlib import Path
from urllib.parse import urlencode

from emulator.core.grid import within_180
from emulator.core.messages import EmulatorError, log
from emulator.io.downloads import fetch, without_secrets
from emulator.io.stations.formats import read_station_file
from emulator.io.stations.sites import check_place
from emulator.io.tables import Table

PREFIX = "power:"
SERVICE = "https://power.larc.nasa.gov/api/temporal/daily/point"
MIRROR_VARIABLE = "EMULATOR_POWER_URL"
PARAMETERS = ("T2M", "T2M_MIN", "T2M_MAX", "PRECTOTCORR", "RH2M", "WS2M", "ALLSKY_SFC_SW_DWN")
FIRST_YEAR = 1981  # sunlight begins in 1984
MONTHS_BEHIND = 4  # until a year's values are final


def is_power(given: object) -> bool:
    return isinstance(given, str) and given.lower().startswith(PREFIX)


def read_power(given: str) -> Table:
    """Return all whole years at `power:LAT,LON`. They are fetched once, and then cached."""
    lat, lon = check_place(given[len(PREFIX) :], given, f"{PREFIX}40.47,-101.75")
    today = date.today()
    last_year = today.year - (1 if today.month > MONTHS_BEHIND else 2)
    query = {
        "parameters": ",".join(PARAMETERS),
        "community": "ag",
        "start": f"{FIRST_YEAR}0101",
        "end": f"{last_year}1231",
        "latitude": f"{lat:.10g}",
        "longitude": f"{within_180(lon):.10g}",
        "format": "csv",
    }
    service = os.environ.get(MIRROR_VARIABLE) or SERVICE
    log.info("%s is NASA POWER's daily record, from %s.", given, without_secrets(service))
    url = f"{service}{'&' if '?' in service else '?'}{urlencode(query)}"
    try:
        return read_station_file(fetch(url, check=_check_reply).path, given)
    except EmulatorError as error:
        raise EmulatorError(f"{given}: {error}") from error


def _check_reply(path: Path) -> None:
    """The service states no length or checksum, so a reply must show that it is whole."""
    header, mark, body = path.read_text("latin-1").partition("-END HEADER-")
    rows = body.split()
    if not mark or len(rows) < 2:
        raise ValueError(f"it is no table of days, and starts {' '.join(header.split())[:200]!r}")
    if rows[-1].count(",") != rows[0].count(",") or not body.endswith("\n"):
        raise ValueError("it is cut short")
