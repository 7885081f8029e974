"""Which series is meant, where the user does not say: each label ranks its values, lowest first."""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache

from emulator.io.text import number, plain, split_unit


class Rank(IntEnum):
    BEST = 0
    LIKELY = 1
    RAW = 2  # the AR6 workflow's air temperature before it is matched to the assessed warming
    BLENDED = 3
    UNKNOWN = 4
    UNUSUAL = 5  # a region, layer or percentile other than the world's surface and the median
    UNFIT = 9  # used only if it is selected


Preferences = dict[str, Callable[[str], Rank]]

_OTHER_QUANTITIES = (
    "tgaveq|equilibrium|land|ocean|sst|nh|sh|nhland|nhocean|shland|shocean|co2|ch4|conc|"
    "concentrations?|emis|emissions?|forcing|e?rf|heat|probability|uncertainty|sd|std|pr|"
    "precipitation"
)
# The first pattern that matches whole words of a name gives its rank.
_QUANTITIES = (
    (Rank.BLENDED, "gmst|blended|land ocean"),
    (Rank.UNFIT, _OTHER_QUANTITIES),
    (Rank.RAW, "raw surface temperature"),
    (Rank.BEST, "tas|tgav|gsat|surface air temperature|surface annualmeantemp"),
    (Rank.LIKELY, "temp|temperatur[ea]?|warming|anomaly|gmt|global|world|t2m"),
)
_TEMPERATURE_UNIT = r"(delta[ _]?)?(k|kelvins?|(°|o|deg\w*)?[ _.]?(c|k|cel[cs]ius))\b.*|1|unknown|"
_FAHRENHEIT = r"°\s?f\b|deg(rees?)?[ _]?f(?![a-z])|fahrenheit"  # anywhere in a name
_OTHER_UNIT = r"(°|deg\w*)?[ _]?(f|fahrenheit)|pp[mbt]v?|w ?/?m.*|[gmp][tg] ?c.*|mm.*|%"


def label_key(title: object) -> str:
    """Turn a heading or a dimension's name into the key of a label."""
    key = split_unit(str(title))[0]
    return "unit" if key == "units" else key


@lru_cache(maxsize=4096)
def fold(label: str) -> str | float:
    """Make labels equal that differ only in case or spacing, or as spellings of a number."""
    value = number(label)
    if value is not None:
        return value
    return " ".join(plain(label).casefold().split()).rstrip(".")


@lru_cache(maxsize=4096)
def _quantity_rank(name: str) -> Rank:
    if re.fullmatch(_OTHER_UNIT, split_unit(name)[1], re.I):
        return Rank.UNFIT
    if re.search(_FAHRENHEIT, plain(name), re.I):
        return Rank.UNFIT
    words = re.sub(r"[\W_]+", " ", plain(name).casefold())
    ranks = (rank for rank, pattern in _QUANTITIES if re.search(rf"\b({pattern})\b", words))
    return next(ranks, Rank.UNKNOWN)


def _unit_rank(unit: str) -> Rank:
    return Rank.BEST if re.fullmatch(_TEMPERATURE_UNIT, plain(unit), re.I) else Rank.UNFIT


def _preferring(*favourites: str | float) -> Callable[[str], Rank]:
    return lambda value: Rank.BEST if fold(value) in favourites else Rank.UNUSUAL


FOR_ANY_QUANTITY: Preferences = {
    "region": _preferring("world", "global", "globe"),
    "layer": _preferring(0),
    "percentile": _preferring(50, "median", ""),
    "quantile": _preferring(0.5, "median", ""),
}
FOR_TEMPERATURE: Preferences = {
    "variable": _quantity_rank,
    "column": _quantity_rank,
    "unit": _unit_rank,
    **FOR_ANY_QUANTITY,
}
