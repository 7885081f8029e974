"""The kinds of variable, and what a residual means for each.

Temperature is its forced response plus a difference. Rain is its response times a factor, and so
never negative. Sea ice has limits that neither would respect, so it varies as a normal score,
which becomes a value only at the very end.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf
from typing import ClassVar


@dataclass(frozen=True)
class Kind(ABC):
    """How a variable varies around its forced response, and the limits of its values."""

    lowest: float  # in the variable's own units; infinite where there is no limit
    highest: float

    name: ClassVar[str]
    residuals_have_units: ClassVar[bool]  # those of the variable; otherwise they are pure numbers

    def __str__(self) -> str:
        return self.name

    def residual_units(self, units: str) -> str:
        return units if self.residuals_have_units else "1"

    @abstractmethod
    def residual_name(self, name: str) -> str:
        """Return the long name of the residuals of a variable with this long name."""


@dataclass(frozen=True)
class Additive(Kind):
    """value = response + residual"""

    lowest: float = -inf
    highest: float = inf

    name = "additive"
    residuals_have_units = True

    def residual_name(self, name: str) -> str:
        return f"{name}, minus its forced response"


@dataclass(frozen=True)
class Ratio(Kind):
    """value = response × residual"""

    lowest: float = 0.0
    highest: float = inf

    name = "ratio"
    residuals_have_units = False

    def residual_name(self, name: str) -> str:
        return f"{name}, divided by its forced response"


@dataclass(frozen=True)
class Bounded(Kind):
    """value = table(response + residual), where the last two are normal scores"""

    name = "bounded"
    residuals_have_units = False

    def __str__(self) -> str:
        return f"{self.name}, {self.lowest:g} to {self.highest:g}"

    def residual_name(self, name: str) -> str:
        return f"{name}, as a normal score around its forced response"


ADDITIVE = Additive()
RATIO = Ratio()


# --- The variables that have physical limits, known by name, standard name and units.

RELATIVE_HUMIDITY = r"hurs?(min|max)?|rh(s|2m)?|rhum|relhum(_2m)?|rhrefht|reh|r2"
SHARES = (
    rf"{RELATIVE_HUMIDITY}"
    r"|clt|clct|cld(tot|low|med|hgh)?|[tlmh]cc|tcdc"  # cloud cover
    r"|siconca?|sic|aice|icec|icefrac|ci|snc|fsno|scf|snowc"  # ice and snow cover
)
SHARE_STANDARD_NAMES = r"relative_humidity|.*area_fraction.*"
# Amounts of snow and ice. Where warming melts them all, they rest on their lower limit.
FROZEN = (
    r"snw|snd|snm|swe|sde?|snow(_?depth|dp)?|h2osno|prsn|snowf(all)?"
    r"|sithick|sivol|simass|sisnthick|sit|mrfso"
)
FROZEN_STANDARD_NAMES = (
    r".*snow(fall)?_(amount|thickness|flux|rate|melt_flux)|sea_ice_(thickness|amount)"
    r"|soil_frozen_water_content"
)
# How a share's units spell the whole.
WHOLES = {100.0: r"%|per ?cent(age)?|pct", 1.0: r"1(\.0?)?|frac(tion)?|\(?0 ?- ?1\)?"}


def _is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(rf"({pattern})(_?adjust)?", name, re.I))


def whole_in(units: str) -> float | None:
    """Return 100 for per cent, 1 for a fraction, and None for other units."""
    spelt = units.strip().lower()
    return next((whole for whole, words in WHOLES.items() if re.fullmatch(words, spelt)), None)


def is_relative_humidity(name: str, standard_name: str) -> bool:
    return _is_named(name, RELATIVE_HUMIDITY) or standard_name == "relative_humidity"


def is_share(name: str, standard_name: str) -> bool:
    """Say whether this is a part of a whole: humidity, or the cover of cloud, ice or snow."""
    return _is_named(name, SHARES) or bool(re.fullmatch(SHARE_STANDARD_NAMES, standard_name))


def physical_bounds(name: str, standard_name: str, units: str) -> Bounded | None:
    """Return the limits of a variable in these units, or None if it is not known to have any."""
    whole = whole_in(units)
    if whole and is_share(name, standard_name):
        return Bounded(0.0, whole)
    if _is_named(name, FROZEN) or re.fullmatch(FROZEN_STANDARD_NAMES, standard_name):
        return Bounded(0.0, inf)
    return None


# --- The part that a variable plays in daily weather, whatever a file calls it.
#
# An emulator of `tas` and `pr` must find them in a record that calls them `tg` and `rr`.

MEAN = "tas"
MINIMUM = "tasmin"
MAXIMUM = "tasmax"
TEMPERATURES = (MEAN, MINIMUM, MAXIMUM)
RAIN = "pr"

SPELLINGS = {
    MEAN: r"tas|trefht|t2m?|t_2m|2t|tsa|tmean|tavg|tg|te?mp2?|air|(air_)?temperature",
    MINIMUM: r"tasmin|t_?min(_2m)?|tn|tmn|mn2t|t2m_?min|trefhtmn|trefmnav",
    MAXIMUM: r"tasmax|t_?max(_2m)?|tx|tmx|mx2t|t2m_?max|trefhtmx|trefmxav",
    RAIN: r"pr|prect?|precip(itation)?|pr?cp|pre|ppt|prate|tp|rr|tot_prec|rain(fall)?",
    "hurs": r"hurs|rhs?|rh2m|hu|rhrefht",
    "rsds": r"rsds|fsds|swdown|qq",
    "sfcwind": r"sfcwind|wind|si10|fg",
}


def role_of(name: str) -> str:
    """Return the CMIP name, in lower case, of a variable. An unknown one stands for itself."""
    bare = re.sub(r"_?adjust$", "", name.lower())
    return next((role for role, names in SPELLINGS.items() if re.fullmatch(names, bare)), bare)
