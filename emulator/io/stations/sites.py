"""Which station each row belongs to, and its name, place and elevation."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from emulator.core.arrays import Array
from emulator.core.grid import within_180
from emulator.core.messages import EmulatorError, listing, option
from emulator.io.codes import is_surely_a_code
from emulator.io.degrees import read_degrees
from emulator.io.files import local_file
from emulator.io.rows import NUMBER, number
from emulator.io.stations.columns import ABSENT, Heading, read_heading
from emulator.io.stations.formats import Format, format_of
from emulator.io.tables import Table, distinct_cells, frame_table, read_table

Place = tuple[float, float]  # degrees north and east

PLACE = option("place", "LAT,LON", "(lat, lon)")
PLACES = option("place", "FILE", "{station: (lat, lon)}")
NEARBY = 0.25  # degrees, within which a station that was moved is still the same
LAND = (-450.0, 8850.0)  # m
LENGTHS = {"ft|feet": 0.3048, "km": 1000.0}  # m
NO_NAMES = ABSENT | {"nosite", "unknown", "-99"}

_STATION_NAME = re.compile(
    r"^\W*(?:station|site|insi)(?:[ _]?(?:name|id))?[\"' ]*[:=,;\t]([^!;\t\n]*)", re.I | re.M
)
_HEMISPHERE = re.compile(r"[ °º(]*(?:deg[a-z]*)?[ _]*(north|south|east|west|[nsew])\b", re.I)


@dataclass(frozen=True)
class Site:
    """A station, as far as it is known."""

    name: str = ""
    place: Place | None = None
    elevation: float = math.nan  # m
    title: str = ""  # its name in words, where `name` is a code
    file: str = ""


def check_place(given: Any, described: str, example: str) -> Place:
    """Read a latitude and a longitude, as a pair or as text."""
    try:
        lat, lon = map(
            float, given.replace("−", "-").split(",") if isinstance(given, str) else given
        )
    except (TypeError, ValueError):
        lat = lon = math.nan
    if not (abs(lat) <= 90 and -180 <= lon <= 360):
        raise EmulatorError(
            f"{described} needs a latitude and then a longitude, in degrees north and east, such "
            f"as {example}. It has {given!r}."
        )
    return lat, lon


def labelled(headings: list[Heading]) -> dict[str, int]:
    """Find the column of each label. One that the user has named comes first."""
    order = sorted(range(len(headings)), key=lambda k: (not headings[k].is_chosen, k))
    return {headings[k].label: k for k in reversed(order) if headings[k].label}


def read_sites(table: Table, headings: list[Heading]) -> tuple[list[Site], Array]:
    """Return a table's stations, and which of them each row (rows,) belongs to."""
    labels = labelled(headings)
    stated = _in_header(table)
    identity = [str(key) for key in ("station", "name") if key in labels][:1]
    has_places = {"lat", "lon"} <= labels.keys()
    which = np.zeros(len(table.lines), int)
    for key in identity or (["lat", "lon"] if has_places else []):
        cells, own = distinct_cells(table.columns[labels[key]])
        which = pd.factorize(which * len(cells) + own)[0]
    # What is said of a station is said again in each of its rows, so few rows need be read.
    facts = [labels[key] for key in ("lat", "lon", "elevation", "name") if key in labels]
    codes = pd.DataFrame({-1: which} | {k: distinct_cells(table.columns[k])[1] for k in facts})
    telling = codes.drop_duplicates().groupby(-1).groups
    sites = []
    for station in range(which.max() + 1):
        rows = table.take(list(telling[station]))
        name, title = (
            rows.columns[labels[key]][0] if key in labels else "" for key in ("station", "name")
        )
        if identity and not (name or title) and which.max():
            raise EmulatorError(f"{rows.place(0)} names no station. Name one in each row.")
        site = replace(stated, name=name or title or stated.name, title=title if name else "")
        if has_places:
            site = replace(site, place=_place(rows, labels["lat"], labels["lon"], site.name))
        if "elevation" in labels:
            heading = headings[labels["elevation"]]
            heights = (_metres(cell, heading.typed) for cell in rows.columns[labels["elevation"]])
            site = replace(site, elevation=max(filter(math.isfinite, heights), default=math.nan))
        sites.append(site)
    if len(sites) == 1 and sites[0].place and not format_of(table).always_has_place:
        # Crop models have no use for the longitude, so their files often give 0.
        sites = [replace(sites[0], place=sites[0].place if sites[0].place[1] else None)]
    return sites, which


def _place(table: Table, lat: int, lon: int, name: str) -> Place | None:
    """Return the one place that these rows give, if any is more than a placeholder."""

    def is_given(north: str, east: str) -> bool:
        are_zero = number(north) == number(east) == 0
        is_code = is_surely_a_code(north) or east.startswith("-999")  # 99°W is a place
        return not (are_zero or is_code or north.lower() in ABSENT or east.lower() in ABSENT)

    pairs = zip(table.columns[lat], table.columns[lon], strict=True)
    rows = table.take([row for row, pair in enumerate(pairs) if is_given(*pair)])
    if not rows.lines:
        return None
    north, east = read_degrees(rows, lat, lon)
    places = sorted(zip(north.tolist(), east.tolist(), strict=True))
    for place in places:
        if not _are_near(place, places[0]):
            raise EmulatorError(
                f"{table.name}: station {name} lies both at {places[0]} and at {place}. Correct "
                "one, or give the two different names."
            )
    return places[len(places) // 2]


def _are_near(one: Place, other: Place) -> bool:
    return max(abs(one[0] - other[0]), abs(within_180(one[1] - other[1]))) <= NEARBY


def _metres(cell: str, units: str) -> float:
    value = number(re.sub(r"(?<=\d),(?=\d{3}$)| ?m$", "", cell))
    return math.nan if value is None else float(metres_in(np.array(value), units))


def metres_in(heights: Array, units: str) -> Array:
    """Turn elevations into metres, and codes for a missing one into NaN."""
    sizes = (
        size for word, size in LENGTHS.items() if re.search(rf"(?<![a-z])({word})\b", units.lower())
    )
    metres = heights * next(sizes, 1.0)
    is_land = (metres >= LAND[0]) & (metres <= LAND[1]) & ~np.isin(heights, (-99, -99.9, -999))
    return np.where(is_land, metres, np.nan)


def stated(preamble: str, names: str) -> tuple[str, str, str]:
    """Find a fact such as `Latitude (deg): 40.5 N`. Return its name, number and what follows."""
    found = re.search(
        rf"\b(?P<name>(?:{names})\b(?: ?[(\[][^)\]\n]*[)\]])?)[\"' \t]*[:=,;]?[\"' \t,;:=]*"
        rf"(?P<number>{NUMBER.pattern})(?P<rest>.*)",
        preamble.replace("−", "-"),
        re.I,
    )
    return (found["name"], found["number"], found["rest"]) if found else ("", "", "")


def _in_header(table: Table) -> Site:
    """Read what the lines above a table say of its station."""
    first_words = [title.partition(" ")[0] for title in table.header]
    lines = table.preamble.splitlines()
    text = "\n".join(line for line in lines if not all(word in line for word in first_words))
    text = text if any(table.header) else table.preamble
    title, height, rest = stated(text, r"w?elev(ation)?|alt(itude)?|elevation from [^=\n]*region")
    found = _STATION_NAME.search(text)
    name = found[1].strip(" ,'\"") if found else ""
    return Site(
        name="" if name.lower() in NO_NAMES else name,
        place=_place_in_header(text),
        elevation=_metres(height, f"{title} {rest[:6]}"),
        file=table.name,
    )


def _place_in_header(text: str) -> Place | None:
    """What is not plainly decimal degrees counts as unknown, so that the user is asked."""
    titles, cells = [], []
    for names in ("(wth)?lat(itude)?", "(wth)?long?(itude)?"):
        title, cell, rest = stated(text, names)
        if re.match(r" ?[°º:d ] ?\d", rest):  # minutes follow
            return None
        side = _HEMISPHERE.match(rest)
        titles.append(title)
        cells.append([cell + side[1][0] if side and not cell.startswith("-") else cell])
    with suppress(EmulatorError):
        return _place(Table("", titles, cells, [1]), 0, 1, "")
    return None


def listed_sites(place: Any) -> dict[str, Site] | Place | None:
    """Read the keyword `place`: one place, or those of several stations by their names."""
    described = option("place")
    if isinstance(place, Mapping):
        return {
            str(name): Site(place=check_place(pair, f"{described} of {name}", "(40.47, -101.75)"))
            for name, pair in place.items()
        }
    if isinstance(place, pd.DataFrame):
        table = frame_table(place, "The DataFrame of places")
    elif isinstance(place, os.PathLike) or (isinstance(place, str) and "," not in place):
        table = read_table(local_file(place))
    else:
        return None if place is None else check_place(place, described, "40.47,-101.75")
    headings = [read_heading(title, table, Format()) for title in table.header]
    labels = labelled(headings)
    if not ({"lat", "lon"} <= labels.keys() and {"station", "name"} & labels.keys()):
        raise EmulatorError(
            f"{table.name}, for {described}, needs the columns station, lat and lon, and may have "
            f"elevation. It has {listing(filter(None, table.header))}."
        )
    return {site.name: site for site in read_sites(table, headings)[0]}


def settle_sites(
    sites: list[Site], listed: dict[str, Site] | Place | None
) -> tuple[list[Site], list[int]]:
    """Join the sites of all tables that are one station, and give each its name and place.

    Return the stations in order of name, and which of them each of `sites` is.
    """
    if isinstance(listed, tuple):
        sites = _all_at(sites, listed)
    elif listed:
        sites = [_as_listed(site, listed) for site in sites]
    _refuse_unplaced(sites)
    # A program may give one name to the files of many places, so a station is a name and a place.
    groups: dict[tuple[str, Place | None], list[Site]] = {}
    for site in sites:
        groups.setdefault((site.name, site.place), []).append(site)
    joined = dict(zip(groups, _with_distinct_names([*map(_joined, groups.values())]), strict=True))
    order = {key: k for k, key in enumerate(sorted(joined, key=lambda key: joined[key].name))}
    return [joined[key] for key in order], [order[site.name, site.place] for site in sites]


def _refuse_unplaced(sites: list[Site]) -> None:
    lost = [site for site in sites if site.place is None]
    if not lost:
        return
    remedy = f"Give it with {PLACE}."
    if len({site.name or site.file for site in sites}) > 1:
        whose = listing(dict.fromkeys(site.name or _stem(site) for site in lost), 4)
        remedy = f"For {whose}, give a table of station, lat and lon with {PLACES}."
        if not any(site.name for site in sites):
            remedy += f" If all files are of one station, use {PLACE}."
    raise EmulatorError(
        f"{lost[0].file} does not say where it was measured, or has only a placeholder such as a "
        f"longitude of 0. {remedy}"
    )


def _stem(site: Site) -> str:
    return site.file if site.file.startswith("power:") else PurePath(site.file).stem


def _all_at(sites: list[Site], place: Place) -> list[Site]:
    names = {site.name for site in sites} - {""}
    if len(names) > 1 or len({site.place for site in sites} - {None}) > 1:
        raise EmulatorError(
            f"{listing(dict.fromkeys(site.file for site in sites), 3)}: there are several "
            f"stations, and {option('place')} gives one place. Leave it out, or give a table of "
            f"station, lat and lon with {PLACES}."
        )
    return [replace(site, name=max(names, default=""), place=place) for site in sites]


def _as_listed(site: Site, listed: dict[str, Site]) -> Site:
    names = [name for name in (site.name, site.title, _stem(site), site.file) if name in listed]
    if not names:
        return site
    given = listed[names[0]]
    elevation = site.elevation if math.isnan(given.elevation) else given.elevation
    return replace(site, name=site.name or names[0], place=given.place, elevation=elevation)


def _joined(sites: list[Site]) -> Site:
    heights = [site.elevation for site in sites if math.isfinite(site.elevation)]
    first = min(sites, key=lambda site: site.file)
    return replace(first, elevation=max(heights, default=math.nan))


def _with_distinct_names(stations: list[Site]) -> list[Site]:
    """Call a station without a name of its own after its file, or else after its place."""
    if len(stations) == 1:
        return [replace(stations[0], name=stations[0].name or "site")]
    for name_of in (_stem, lambda site: "{:g}_{:g}".format(*site.place)):
        counts = pd.Series([site.name for site in stations]).value_counts()
        stations = [
            site if site.name and counts[site.name] == 1 else replace(site, name=name_of(site))
            for site in stations
        ]
    return stations
