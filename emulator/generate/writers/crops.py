"""The weather files of crop models: one file of text for each site and member.

A format is a subclass of `CropFolder`. It names the variables that it needs, in its own units and
limits, and lays out a heading and the rows. docs/crops.md lists their columns and limits.
"""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf, isnan
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from emulator.core.arrays import Array, checksum, tiles
from emulator.core.calendars import GREGORIAN, REFORM
from emulator.core.doubts import CROP_LIMITS
from emulator.core.grid import within_180
from emulator.core.messages import EmulatorError, choice, option, warn
from emulator.core.threads import Pool
from emulator.core.variables import (
    DEW_POINT,
    EVAPORATIVE_DEMAND,
    MAXIMUM,
    MINIMUM,
    RAIN,
    SUNLIGHT,
    VAPOUR_PRESSURE,
    WIND_AT_2_M,
)
from emulator.core.years import span_text
from emulator.generate.call import Needs
from emulator.generate.record import Storage
from emulator.generate.request import Part, Request
from emulator.generate.source import BLOCK_BYTES, Source
from emulator.generate.writers.folder import DescribedFolder
from emulator.generate.writers.frame import step_dates
from emulator.generate.writers.target import Running
from emulator.io.text import Names, format_rows

YEARS = range(REFORM + 1, 10_000)  # that crop models, Python and the standard calendar date alike
BASICS = {MINIMUM: "degC", MAXIMUM: "degC", RAIN: "mm/day"}

Days = dict[str, Array]  # of one site and member: each variable (days,) by role, and the dates
Columns = Sequence[tuple[str, Array | Names]]  # each one's template for `format_rows`, and values


class Site(NamedTuple):
    name: str  # on one line
    lat: float
    lon: float  # from -180 to 180
    elevation: float  # m, or NaN


class CropFolder(DescribedFolder):
    """A folder of files `member_0007_SITE.SUFFIX`, each with all the days of one site."""

    needs: ClassVar[Needs]
    limits: ClassVar[Mapping[str, tuple[float, float]]] = {}  # beyond which the crop model stops
    remedy = ""  # how to make it take such a day all the same
    value_bytes = 10

    def __init__(
        self, part: Part, path: Path, storage: Storage, running: Running, name: str = ""
    ) -> None:
        super().__init__(part, path, storage, running, name)
        years = self.request.years
        if years[0] not in YEARS or years[-1] not in YEARS:
            raise EmulatorError(
                f"Crop models take dates from {YEARS[0]} to {YEARS[-1]}, and these days are in "
                f"{span_text(years)}. Choose others with {option('years')}."
            )

    @cached_property
    def sites(self) -> list[Site]:
        return _sites(self.request)

    @cached_property
    def recipe(self) -> dict[str, str]:
        sites = checksum(repr(self.sites).encode())
        limits = {"limits": "accepted"} if self._stops_at_limits else {}
        return super().recipe | {"format": self.storage.format, "sites": sites} | limits

    def files_per_member(self) -> int:
        return self.request.grid.size + 1

    @classmethod
    def keywords(cls, given: Mapping[str, Any], storage: Storage) -> dict[str, Any]:
        """Return the keywords of a call that this format decides, and refuse any that differ."""
        named = choice("format", storage.format)
        if given.get("weather") is None:
            raise EmulatorError(f"{named} holds days, so it needs {option('weather')}.")
        if given.get("regions") is not None or given.get("layout") not in (None, "cells"):
            raise EmulatorError(
                f"{named} has a file for each site, and no means or grid. Choose the sites with "
                f"{option('cells')} or {option('region')}."
            )
        stated = {**given, "keep_bits": storage.keep_bits}
        for name in ("variables", "units", "keep_bits"):
            if stated.get(name):
                raise EmulatorError(f"{named} fixes its own columns. Leave out {option(name)}.")
        if given.get("calendar") not in (None, *GREGORIAN):
            raise EmulatorError(f"{named} has real dates. Leave out {option('calendar')}.")
        return {"needs": cls.needs, "layout": "cells", "calendar": "standard"}

    @abstractmethod
    def heading(self, site: Site, days: Days) -> str:
        """Return the lines above the rows."""

    @abstractmethod
    def columns(self, days: Days) -> Columns:
        """Lay out the rows."""

    def labels(self) -> list[str]:
        """Spell the sites' names plainly, and number them if two might pass for one."""
        names = [re.sub(r"[^\w.-]+", "_", site.name) for site in self.sites]
        if max(Counter(map(str.casefold, names)).values()) == 1:
            return names
        return [f"{number}_{name}" for number, name in enumerate(names)]

    def contents(self, source: Source, member: int, pool: Pool) -> Iterator[Iterable[bytes]]:
        request = self.request
        draw = source.noise(member)
        width = max(1, int(BLOCK_BYTES / (4 * len(request.fields) * request.steps)))
        for cells in tiles(len(self.sites), width):
            sites = self.sites[cells]
            block = np.empty((len(request.fields), 1, request.steps, len(sites)), "f4")
            outs = dict(enumerate(block))
            source.fill(pool, [draw], outs, np.arange(len(sites)), first_cell=cells.start)
            yield from pool.map(self._text, zip(sites, np.moveaxis(block[:, 0], 2, 0), strict=True))

    def _text(self, task: tuple[Site, Array]) -> tuple[bytes, bytes]:
        """Return the heading and the rows for a site's values (variables, days)."""
        site, values = task
        roles = (field.variable.name for field in self.request.fields)
        days = self._for_limits(dict(zip(roles, values.copy(), strict=True))) | self._dates
        templates, columns = zip(*self.columns(days), strict=True)
        return self.heading(site, days).encode(), format_rows("".join(templates) + "\n", columns)

    @cached_property
    def _stops_at_limits(self) -> bool:
        return CROP_LIMITS in self.request.attrs.get("accepted", "")

    def _for_limits(self, days: Days) -> Days:
        """Keep the true value of a day that the crop model rejects, unless it may be changed.

        Real records have such days, and a large ensemble would come upon one in mid-run. So they
        are not refused here. The crop model names the value, and PCSE can be told to take it.
        """
        for role, (lowest, highest) in self.limits.items():
            values = days.get(role)
            if values is None or lowest <= values.min() <= values.max() <= highest:
                continue
            if self._stops_at_limits:
                while role == RAIN and len(over := np.flatnonzero(values[:-1] > highest)):
                    excess = values[over] - highest
                    values[over] = highest
                    values[over + 1] += excess
                np.clip(values, lowest, highest, out=values)
                continue
            if lowest >= 0:  # Such a floor moves a value by little more than its rounding does.
                np.maximum(values, lowest, out=values)
            if values.min() < lowest or values.max() > highest:
                units = (self.needs.required | self.needs.optional)[role]
                warn(
                    f"Some days have {role} outside {lowest:g} to {highest:g} {units}, and "
                    f"{self.storage.format} rejects a file with such a day. They keep their true "
                    f"values. Do not drop those members, as they hold the extremes. {self.remedy}"
                    f"To stop such days at the limits, write with {choice('accept', CROP_LIMITS)}."
                )
        return days

    @cached_property
    def _dates(self) -> Days:
        lengths = self.request.steps_in_each_year
        day_of_year = (
            1 + np.arange(self.request.steps) - (lengths.cumsum() - lengths).repeat(lengths)
        )
        return step_dates(self.request) | {"day of year": day_of_year}

    def _monthly_temperatures(self, days: Days) -> Array:
        """Return the means (years, 12) of the midpoint of the extremes."""
        firsts = np.flatnonzero(days["day"] == 1)
        sums = np.add.reduceat(days[MINIMUM] + days[MAXIMUM], firsts, dtype="f8")
        return np.asarray(sums / 2 / np.diff(firsts, append=self.request.steps)).reshape(-1, 12)


class AquaCropFolder(CropFolder):
    """The table that `prepare_weather` of AquaCrop-OSPy reads. It has no room for the site."""

    suffix = ".txt"
    needs = Needs("aquacrop", BASICS | {EVAPORATIVE_DEMAND: "mm/day"}, {})

    def heading(self, site: Site, days: Days) -> str:
        return "Day Month Year Tmin(C) Tmax(C) Prcp(mm) Et0(mm)\n"

    def columns(self, days: Days) -> Columns:
        dates = [("{:d}", days["day"]), (" {:d}", days["month"]), (" {:d}", days["year"])]
        return dates + [(" {:.2f}", days[role]) for role in self.needs.required]


class PcseFolder(CropFolder):
    """The file that PCSE's `CSVWeatherDataProvider` reads, for WOFOST, LINTUL and LINGRA."""

    suffix = ".csv"
    needs = Needs(
        "pcse",
        BASICS | {SUNLIGHT: "kJ m-2 day-1", VAPOUR_PRESSURE: "kPa", WIND_AT_2_M: "m/s"},
        {},
    )
    limits: ClassVar = {
        MINIMUM: (-50, 60),
        MAXIMUM: (-50, 60),
        RAIN: (0, 250),
        SUNLIGHT: (0, 40_000),
        VAPOUR_PRESSURE: (0.007, 19.9),
    }
    remedy = "With its setting METEO_RANGE_CHECKS = False it takes them as they are. "

    def labels(self) -> list[str]:
        """PCSE's cache goes by a file's name alone, and would give one level another's days."""
        ensemble = self.ensemble()[:8]
        return [f"{label}_{ensemble}" for label in super().labels()]

    def heading(self, site: Site, days: Days) -> str:
        # PCSE splits a line at ; and =, and only then reads the parts as Python.
        name = ascii(site.name).replace(";", r"\x3b").replace("=", r"\x3d")
        elevation = 0 if isnan(site.elevation) else site.elevation
        return (
            "## Site Characteristics\n"
            "Country = ''\n"
            f"Station = {name}\n"
            "Description = 'Emulated days'\n"
            "Source = 'climate-field-emulator'\n"
            "Contact = ''\n"
            f"Longitude = {site.lon:.4f}; Latitude = {site.lat:.4f}; Elevation = {elevation:.0f}; "
            # FAO-56's values, for where none were measured.
            "AngstromA = 0.25; AngstromB = 0.50; HasSunshine = False\n"
            "## Daily weather observations (missing values are NaN)\n"
            "DAY,IRRAD,TMIN,TMAX,VAP,WIND,RAIN,SNOWDEPTH\n"
        )

    def columns(self, days: Days) -> Columns:
        return [
            ("{:d}", 10_000 * days["year"] + 100 * days["month"] + days["day"]),
            (",{:.0f}", days[SUNLIGHT]),
            (",{:.2f}", days[MINIMUM]),
            (",{:.2f}", days[MAXIMUM]),
            (",{:.3f}", days[VAPOUR_PRESSURE]),
            (",{:.2f}", days[WIND_AT_2_M]),
            (",{:.2f},NaN", days[RAIN]),
        ]


class DssatFolder(CropFolder):
    """A weather file of DSSAT 4.8, whose `$` says that the years have four digits."""

    suffix = ".WTH"
    needs = Needs(
        "dssat", BASICS | {SUNLIGHT: "MJ m-2 day-1"}, {DEW_POINT: "degC", WIND_AT_2_M: "km/day"}
    )
    # Five characters have to hold each value, and -99 means "missing".
    limits: ClassVar = {
        SUNLIGHT: (0.1, 100),
        RAIN: (0, 9999),
        DEW_POINT: (-89, 99),
        WIND_AT_2_M: (1, 9999),
    }
    HEADINGS: ClassVar = {
        SUNLIGHT: "SRAD",
        MAXIMUM: "TMAX",
        MINIMUM: "TMIN",
        RAIN: "RAIN",
        DEW_POINT: "DEWP",
        WIND_AT_2_M: "WIND",
    }

    def heading(self, site: Site, days: Days) -> str:
        code = re.sub("[^A-Z0-9]", "", site.name.upper())[:4].ljust(4, "X")
        elevation = -99 if isnan(site.elevation) else site.elevation
        normals = self._monthly_temperatures(days).mean(0)
        names = "".join(f"{name:>6}" for role, name in self.HEADINGS.items() if role in days)
        return (
            f"$WEATHER DATA : {site.name.replace('@', '(at)')}\n\n"
            "@ INSI      LAT     LONG  ELEV   TAV   AMP REFHT WNDHT\n"
            f"  {code}{site.lat:9.3f}{site.lon:9.3f}{elevation:6.0f}"
            f"{normals.mean():6.1f}{np.ptp(normals):6.1f}   2.0   2.0\n"
            f"@  DATE{names}\n"
        )

    def columns(self, days: Days) -> Columns:
        # DSSAT stops where the extremes are both 0, and before 4.8 wherever they are equal.
        lowest = np.round(days[MINIMUM], 1)
        days = days | {MINIMUM: lowest, MAXIMUM: np.maximum(days[MAXIMUM], lowest + 0.1)}
        columns: dict[str, tuple[str, Array | Names]] = {
            role: (" {:5.0f}" if role == WIND_AT_2_M else " {:5.1f}", days[role])
            for role in self.HEADINGS
            if role in days
        }
        if days[RAIN].max() > 999.9:  # A metre of rain has no room for its decimal.
            texts = [f"{rain:5.1f}"[:5] for rain in days[RAIN]]
            columns[RAIN] = " {}", Names(texts, np.arange(len(texts)))
        return [("{:7d}", 1000 * days["year"] + days["day of year"]), *columns.values()]


class ApsimFolder(CropFolder):
    """A `.met` file, for APSIM Classic and Next Generation."""

    suffix = ".met"
    needs = Needs(
        "apsim", BASICS | {SUNLIGHT: "MJ m-2 day-1"}, {VAPOUR_PRESSURE: "hPa", WIND_AT_2_M: "m/s"}
    )
    limits: ClassVar = {SUNLIGHT: (0.01, 40), VAPOUR_PRESSURE: (0.01, inf)}
    HEADINGS: ClassVar = {
        SUNLIGHT: ("radn", "(MJ/m^2)"),
        MAXIMUM: ("maxt", "(oC)"),
        MINIMUM: ("mint", "(oC)"),
        RAIN: ("rain", "(mm)"),
        VAPOUR_PRESSURE: ("vp", "(hPa)"),
        WIND_AT_2_M: ("wind", "(m/s)"),
    }

    def heading(self, site: Site, days: Days) -> str:
        monthly = self._monthly_temperatures(days)
        names, units = zip(*(self.HEADINGS[r] for r in self.HEADINGS if r in days), strict=True)
        # Five lines come before the names, which is what apsimNGpy skips.
        return (
            "[weather.met.weather]\n"
            f"latitude = {site.lat:.4f} (DECIMAL DEGREES) ! {site.name}\n"
            f"longitude = {site.lon:.4f} (DECIMAL DEGREES)\n"
            f"tav = {monthly.mean():.2f} (oC) ! annual average ambient temperature\n"
            f"amp = {np.ptp(monthly, 1).mean():.2f} (oC) ! annual amplitude in mean monthly "
            "temperature\n"
            f"year day {' '.join(names)}\n"
            f"() () {' '.join(units)}\n"
        )

    def columns(self, days: Days) -> Columns:
        dates = [("{:d}", days["year"]), (" {:d}", days["day of year"])]
        return dates + [(" {:.2f}", days[role]) for role in self.HEADINGS if role in days]


CROP_FOLDERS: dict[str, type[CropFolder]] = {
    folder.needs.format: folder for folder in (AquaCropFolder, PcseFolder, DssatFolder, ApsimFolder)
}


def _sites(request: Request) -> list[Site]:
    """Describe the request's cells. One without a name is called after its place."""
    grid = request.grid
    names, elevations = request.attrs["site_names"], request.attrs["site_elevations"]
    sites = []
    for name, lat, east, elevation in zip(names, grid.lat, grid.lon, elevations, strict=True):
        lon = within_180(east)
        place = f"{abs(lat):.3f}{'NS'[int(lat < 0)]}_{abs(lon):.3f}{'EW'[int(lon < 0)]}"
        name = " ".join(name.split()) or place
        sites.append(Site(name, float(lat), float(lon), float(elevation)))
    return sites
