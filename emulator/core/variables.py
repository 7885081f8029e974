"""What a variable is: its kind, and the physical quantity that it holds.

The *kind* says what a residual means. Temperature is its forced response plus a difference. Rain
is its response times a factor, and so never negative. Sea ice has limits that neither would
respect, so it varies as a normal score, which becomes a value only at the very end.

The *quantity* is what remains when the name changes: an emulator of `tas` and `pr` must find them
in a record that calls them `tg` and `rr`. `QUANTITIES` has a row for each, and is the only place
in the package that knows such names.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf, log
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
FROM_ZERO = Bounded(0.0, inf)  # unlike a ratio, it can come to rest on zero, as snow does
PER_CENT = Bounded(0.0, 100.0)

# The roles that the package treats in a way of their own.
MEAN = "tas"
MINIMUM = "tasmin"
MAXIMUM = "tasmax"
TEMPERATURES = (MEAN, MINIMUM, MAXIMUM)
DAILY_RANGE = "dtr"
RAIN = "pr"  # all precipitation, frozen or not
RAINFALL = "prra"  # its liquid part
SNOWFALL = "prsn"  # as water
FRESH_SNOW = "fresh_snow"  # as a depth, about ten times that
HUMIDITY = "hurs"
SPECIFIC_HUMIDITY = "huss"
DEW_POINT = "tdps"
VAPOUR_PRESSURE = "vp"
SUNLIGHT = "rsds"
DAYLIGHT = "rsds_daylight"  # as Daymet has it: the mean over the hours between sunrise and sunset
DAY_LENGTH = "dayl"
WIND = "sfcwind"
WIND_AT_2_M = "wind_2m"  # as crop models take it. It is derived, and no role of a record.
PRESSURE = "ps"
EVAPORATIVE_DEMAND = "evspsblpot"


@dataclass(frozen=True)
class Quantity:
    """One physical quantity, and the signs by which it is known.

    Names are patterns, set apart by blanks. Case is ignored, and `_` is any separator or none.
    They serve for long names too, and need not list what `quantity_of` sees through: `pr` covers
    `prAdjust`, and `temperature` covers "Daily mean temperature at 2 m".
    """

    role: str  # its CMIP name in lower case; empty where a row gathers several quantities
    units: str  # those of `possible` and of the kind's limits
    kind: Kind
    possible: tuple[float, float]  # what the Earth and its models allow for a day, with a margin
    names: str
    standard_names: str = ""  # the first is written to the output, unless it is a pattern
    by_depth: str = ""  # the standard name of an amount of water that is given as a depth
    loose_names: str = ""  # in use for other things too, so that attributes overrule them
    is_precipitation: bool = False  # or a part of it


AIR = (175.0, 360.0)  # K: the coldest on record is 184, and a fill of -99 °C is 174
SHARE = (0.0, 100.0)
SUPERSATURATED = (0.0, 200.0)  # models give relative humidities far above 100% in cold air
WET = (0.0, 2000.0)  # the wettest day on record had 1,825 mm
WATER = "kg m-2 day-1"  # the same as mm/day

# One quantity to a paragraph reads better than one argument to a line.
# fmt: off
QUANTITIES = (
    # Temperatures.
    Quantity(
        MEAN, "K", ADDITIVE, AIR,
        names="tas trefht t2 t_2m 2t tsa tair t(2m)?_mean t_avg t_ave tmed tg tmk te?mp_2m? "
        "(mean|avg)_t(emp)?",
        loose_names="te?mp temperature air air_temp(erature)? temperature_air",
        standard_names="air_temperature",
    ),
    Quantity(
        MINIMUM, "K", ADDITIVE, AIR,
        names="(tas|t|t2m?|te?mp|air)_min min_t(emp)? tnk? tmm?n mn2t(3|6|24)? "
        "low_temp trefhtmn trefmnav",
        standard_names="air_temperature",
    ),
    Quantity(
        MAXIMUM, "K", ADDITIVE, AIR,
        names="(tas|t|t2m?|te?mp|air)_max max_t(emp)? txk? tmm?x mx2t(3|6|24)? "
        "high_temp trefhtmx trefmxav",
        standard_names="air_temperature",
    ),
    Quantity(
        DAILY_RANGE, "K", RATIO, (0.0, 100.0),
        names="dtr (tas|t|t2m)_range (diurnal_)?temperature_range",
    ),
    Quantity(
        DEW_POINT, "K", ADDITIVE, (150.0, 330.0),
        names="tdps t_dew t2m_dew d2m 2d td td_2m td_mean dewp adpt dew_point(_temperature)?",
        standard_names="dew_point_temperature",
    ),
    Quantity("ts", "K", ADDITIVE, AIR, "ts skt skin_temperature", "surface_temperature"),
    Quantity("tos", "K", ADDITIVE, (260.0, 330.0), "tos sst", "sea_surface_temperature"),
    Quantity(  # extremes of a month or year, and the air aloft, the sea and the soil
        "", "K", ADDITIVE, (150.0, 360.0),
        names=r"t[xn][xn] ta\d+ t\d{3,4} thetao tsl",
        standard_names="(sea_water|soil)_temperature",
    ),

    # Water that falls, and that evaporates or runs off.
    Quantity(
        RAIN, WATER, RATIO, WET,
        names="pr prect? precip(itation)? pr?cp pre ppt prate tp rr tot_prec prectot(corr)? "
        "prectotcorr_sum mtpr tprate rain(fall)? rsk apcp precipitation_cal "
        "mean_total_precipitation_rate",
        standard_names="precipitation_flux precipitation_amount "
        "lwe_thickness_of_precipitation_amount",
        by_depth="lwe_precipitation_rate",
        is_precipitation=True,
    ),
    Quantity(
        RAINFALL, WATER, RATIO, WET,
        names="prra prlp rainf liquid_precipitation",
        standard_names="rainfall_flux (thickness_of_)?rainfall_amount",
        by_depth="rainfall_rate",
        is_precipitation=True,
    ),
    Quantity(
        SNOWFALL, WATER, FROM_ZERO, WET,
        names="prsn snow_f(all)? sf msr tsrwe precsno(land)? solid_precipitation",
        loose_names="snow",
        standard_names="snowfall_flux (lwe_thickness_of_)?snowfall_amount",
        by_depth="lwe_snowfall_rate",
        is_precipitation=True,
    ),
    Quantity(FRESH_SNOW, "mm/day", FROM_ZERO, (0.0, 3000.0), "(fresh|new)_snow"),
    Quantity(
        "prc", WATER, RATIO, WET, "prc precc rainc", "convective_precipitation_flux",
        loose_names="cp",
        by_depth="lwe_convective_precipitation_rate",
        is_precipitation=True,
    ),
    Quantity(
        "precl", WATER, RATIO, WET, "precl lsp rainnc", "stratiform_precipitation_flux",
        by_depth="lwe_stratiform_precipitation_rate",
        is_precipitation=True,
    ),
    Quantity(
        "", WATER, RATIO, WET, "", ".*(precipitation|rainfall)_(flux|rate|amount)",
        is_precipitation=True,
    ),
    Quantity(  # dew makes it negative in some models
        EVAPORATIVE_DEMAND, WATER, RATIO, (-20.0, 100.0),
        names="evspsblpot et_[0o] pet pot_evap ref(erence)?_et et_short_crop "
        "(potential|reference|et0_fao)_evapo(transpi)?ration",
        standard_names="water_potential_evaporation_flux",
    ),
    Quantity("evspsbl", WATER, RATIO, (-100.0, 100.0), "evspsbl", "water_evapotranspiration_flux"),
    Quantity("mrro", WATER, RATIO, (-inf, inf), "mrro", "runoff_flux"),

    # Humidity.
    Quantity(
        HUMIDITY, "%", PER_CENT, SUPERSATURATED,
        names="hurs? rhs? rh_2m rhum relhum rhrefht reh r2 hu rh_(av|mean) upm",
        standard_names="relative_humidity",
    ),
    Quantity("hursmin", "%", PER_CENT, SUPERSATURATED, "(hurs?|rh?)_min rhmn min_rh",
             "relative_humidity"),
    Quantity("hursmax", "%", PER_CENT, SUPERSATURATED, "(hurs?|rh?)_max rhmx max_rh",
             "relative_humidity"),
    Quantity(
        SPECIFIC_HUMIDITY, "kg kg-1", RATIO, (0.0, 0.1),
        names="huss qair q2m? qv_2m qrefht sph shum sh2",
        standard_names="specific_humidity",
    ),
    Quantity(
        VAPOUR_PRESSURE, "hPa", RATIO, (0.0, 150.0),
        names="vp vap vapr (water_|actual_)?vapou?r_pressure",
        standard_names="water_vapor_partial_pressure_in_air",
    ),

    # Radiation, wind and pressure.
    Quantity(
        SUNLIGHT, "W m-2", RATIO, (0.0, 600.0),  # the top of the atmosphere gets up to 560
        names="rsds fsds sw_down qq ssrd msdwswrf sdswrf dswrf allsky_sfc_sw_dwn srad radn irrad "
        "swg?dn ghi solar_rad (solar_|global_|shortwave_)?radiation(_flux)? "
        "surface_solar_radiation_downwards",
        loose_names="solar",
        standard_names="surface_downwelling_shortwave_flux_in_air "
        "(integral_wrt_time_of_)?surface_downwelling_shortwave_flux(_in_air)?",
    ),
    Quantity(DAYLIGHT, "W m-2", RATIO, (0.0, 1000.0), "rsds_daylight"),
    Quantity(DAY_LENGTH, "s", FROM_ZERO, (0.0, 86_400.0), "dayl day_length"),
    Quantity(
        "rlds", "W m-2", ADDITIVE, (10.0, 800.0),
        names="rlds flds lw_down strd msdwlwrf sdlwrf dlwrf allsky_sfc_lw_dwn "
        "surface_thermal_radiation_downwards",
        standard_names="surface_downwelling_longwave_flux_in_air",
    ),
    Quantity(
        WIND, "m s-1", RATIO, (0.0, 100.0),
        names="sfc_wind wind wind_(speed|run) wspd si10 10si fg ws vs awnd (ws|wind)_(2|10|50)m?",
        standard_names="wind_speed",
    ),
    Quantity("sfcwindmax", "m s-1", RATIO, (0.0, 150.0), "(sfc_)?wind_max", "wind_speed"),
    Quantity("uas", "m s-1", ADDITIVE, (-100.0, 100.0), "uas 10u uwnd", "eastward_wind",
             loose_names="u10"),  # in CESM, that is the speed
    Quantity("vas", "m s-1", ADDITIVE, (-100.0, 100.0), "vas 10v vwnd v10", "northward_wind"),
    Quantity(  # from above the highest summit to below any sea
        PRESSURE, "hPa", ADDITIVE, (250.0, 1200.0),
        names="ps sp psurf surface_pressure",
        standard_names="surface_air_pressure",
    ),
    Quantity(
        "psl", "hPa", ADDITIVE, (800.0, 1200.0),
        names="psl msl m?slp prmsl aslp sea_level_pressure pressure_msl",
        standard_names="air_pressure_at_mean_sea_level air_pressure_at_sea_level",
    ),

    # The cover of cloud, ice and snow.
    Quantity("clt", "%", PER_CENT, SHARE, "clt clct cld(tot)? tcc tcdc cloud_(amt|cover)",
             "cloud_area_fraction"),
    Quantity("siconc", "%", PER_CENT, SHARE, "siconca? sic aice icec icefrac ci",
             "sea_ice_area_fraction"),
    Quantity("snc", "%", PER_CENT, SHARE, "snc fsno scf snowc", "surface_snow_area_fraction"),
    Quantity("", "%", PER_CENT, SHARE, "cld(low|med|hgh) [lmh]cc", ".*area_fraction.*"),

    # Amounts of snow and ice, and crops.
    Quantity("snw", "kg m-2", FROM_ZERO, (0.0, inf), "snw swe wesd h2osno", "surface_snow_amount"),
    Quantity("snd", "m", FROM_ZERO, (0.0, inf), "snd sde snwd snow_(depth|dp)",
             "surface_snow_thickness"),
    Quantity(
        "", "", FROM_ZERO, (0.0, inf),
        names="snm sd sithick sivol simass sisnthick sit mrfso",
        standard_names=".*snow(fall)?_(amount|thickness|flux|rate|melt_flux) "
        "sea_ice_(thickness|amount) soil_frozen_water_content",
    ),
    Quantity("", "", RATIO, (0.0, inf), "yield.*"),
)
# fmt: on

# The roles of a quantity's daily minimum and maximum.
EXTREMES = {
    MEAN: {"min": MINIMUM, "max": MAXIMUM},
    HUMIDITY: {"min": "hursmin", "max": "hursmax"},
    WIND: {"max": "sfcwindmax"},
}
# A word of the long name that turns one quantity into another, whatever the name.
_QUALIFIED = {SUNLIGHT: ("daylight", DAYLIGHT), SNOWFALL: ("depth", FRESH_SNOW)}
ON_A_LEVEL = "(not at the surface)"  # ends the long name of a temperature aloft, or at some depth
# The names of a minimum, mean and maximum that belong together, where data holds several sets.
FAMILIES = (
    ("tasmin", "tas", "tasmax"),
    ("tasminadjust", "tasadjust", "tasmaxadjust"),
    ("trefhtmn", "trefht", "trefhtmx"),
    ("trefmnav", "trefht", "trefmxav"),
    ("mn2t", "t2m", "mx2t"),
    ("tmin_2m", "t_2m", "tmax_2m"),
    ("tmin", "tmean", "tmax"),
    ("tmin", "tavg", "tmax"),
    ("tmn", "tmp", "tmx"),
    ("tn", "tg", "tx"),
)
BY_ROLE = {quantity.role: quantity for quantity in QUANTITIES if quantity.role}

# Words of a name or long name that do not change the quantity.
_FILLER = (
    r"daily|day|24 ?h|mean|average|avg|total|sum|amount|rate|accumulated|observed|obs|corrected"
    r"|(bias )?adjust(ed)?|near surface|surface(?= air| wind)|(at )?(2|10) ?(m|met(er|re)s?)"
    r"|since previous post processing"
)
_NOT_AIR = r"potential|soil|wet.?bulb|dew|index|sea.water|ocean.temp"  # in a description
_EXTREME = r"\b(min|max)(?:imum)?\b"
# A difference of temperatures has the units of a temperature, but converts without their offset.
DIFFERENCE = "(a temperature difference)"  # ends the long name of one that nothing else gives away
_DIFFERENCE_NAMES = r"dtr(_?adjust)?|etr|.*range|.*_(anom|anomaly|diff|delta|change|std|sd)"
_DIFFERENCE_WORDS = (
    r"(temperature|diurnal) (range|difference|anomal|change)"
    r"|(range|difference|anomaly|change|deviation) (of|in|between) .*temperature"
)
# How a share's units spell the whole.
_WHOLES = {100.0: r"%|per ?cent(age)?|pct", 1.0: r"1(\.0?)?|frac(tion)?|\(?0 ?- ?1\)?"}


@cache
def quantity_of(
    name: str, standard_name: str = "", long_name: str = "", cell_methods: str = ""
) -> Quantity | None:
    """Return the quantity that a variable holds, or None if it is none that we know.

    A name outweighs the attributes, which are often left over from the variable that this one was
    computed from. A loose name, such as `temperature`, counts only where they say nothing.
    """
    found = _exactly(name) or _by_description(name, standard_name, long_name)
    if not found or (found.kind == ADDITIVE and names_a_difference(name, long_name)):
        return None
    if found.role == MEAN and long_name.endswith(ON_A_LEVEL):
        return replace(found, role="")
    word, other = _QUALIFIED.get(found.role, ("", ""))
    if word and word in long_name.lower() and "water" not in long_name.lower():
        return BY_ROLE[other]
    extremes = extremes_in(" ".join(time_methods(cell_methods)))
    if extremes and not daily_extreme(found.role):
        return _extreme_of(found, extremes, "within days" in cell_methods)
    return found


def role_of(name: str, standard_name: str = "", long_name: str = "", cell_methods: str = "") -> str:
    """Return the CMIP name, in lower case, of a variable. An unknown one stands for itself."""
    quantity = quantity_of(name, standard_name, long_name, cell_methods)
    return quantity.role if quantity and quantity.role else own_role(name)


def own_role(name: str) -> str:
    """Return the role of a variable that stands for nothing but itself."""
    own = _unadjusted(name).lower()
    return f"other {own}" if own in BY_ROLE else own


def daily_extreme(role: str) -> str:
    """Return "min" or "max" for the role of a daily extreme, and '' for any other."""
    pairs = (pair for extremes in EXTREMES.values() for pair in extremes.items())
    return next((which for which, extreme in pairs if extreme == role), "")


def names_a_difference(name: str, long_name: str) -> bool:
    """Say whether a variable with the units of a temperature is a difference of two."""
    if long_name.endswith(DIFFERENCE) or re.fullmatch(_DIFFERENCE_NAMES, name, re.I):
        return True
    # A model's temperatures are absolute, whatever their long names still say.
    named = _exactly(name)
    is_absolute = named and named.role in (name.lower(), MEAN, "tos")
    return not is_absolute and bool(re.search(_DIFFERENCE_WORDS, long_name, re.I))


def time_methods(cell_methods: str) -> list[str]:
    """List what was done over time, in order, such as ["maximum within days", "mean over days"]."""
    bare = re.sub(r"\(.*?\)", "", cell_methods)
    return re.findall(r"time: *(?:\w+: *)*(\w+(?: (?:within|over) (?:days|years))?)", bare)


def may_be_surface_air(description: str) -> bool:
    """Say whether an unknown temperature's names leave it open that it is the air's mean."""
    extremes = r"max|min|(?<![a-z])(hot|cold|heat)|percentile|_p\d"
    surfaces = r"sea[_ ]|ocean|water|\bice|snow"
    names = r"\b(utci|wbgt|tw|tmrt|lst|tob|tsoi|stl\d)\b"
    return not re.search("|".join([_NOT_AIR, extremes, surfaces, names]), description, re.I)


def is_rain_by_name(name: str) -> bool:
    """Say whether this is `rain`, which is all precipitation unless snowfall stands beside it."""
    return any(_listed(word, "rain(fall)?") for word in _as_words(name).split())


def is_mean_by_name(name: str) -> bool:
    """Say whether a name itself says "mean", as `tavg` does and `tas` does not."""
    return bool(re.search("mean|avg|ave$|^tg$", name, re.I))


def is_sunlight_by_day(name: str, neighbours: Sequence[str]) -> bool:
    """Say whether this is Daymet's `srad`, which comes with the length of the day."""
    return name.lower() == "srad" and "dayl" in map(str.lower, neighbours)


def is_depth_of_snow(name: str, description: str, units: str, neighbours: Sequence[str]) -> bool:
    """Say whether a snowfall was measured with a ruler: in cm or inches, or as GHCN has it."""
    is_unclear = re.fullmatch("snow(fall)?(_sum)?", name, re.I)
    if not is_unclear or re.search("lwe|water|flux|depth", description, re.I):
        return False
    is_ghcn = name.lower() == "snow" and "prcp" in map(str.lower, neighbours)
    return is_ghcn or bool(re.match(r"(cm|in|inch|inches)\b", units))


def is_sure_name(name: str) -> bool:
    """Say whether a name tells its quantity, whatever the attributes say."""
    return _exactly(name) is not None


def with_standard_name(standard_name: str) -> Quantity | None:
    return next(
        (q for q in QUANTITIES if _listed(standard_name, f"{q.standard_names} {q.by_depth}")), None
    )


def extremes_in(text: str) -> list[str]:
    """List each "min" and "max" that is a word of a name or a description."""
    return re.findall(_EXTREME, _as_words(text))


def wind_height(name: str, long_name: str = "") -> float | None:
    """Return the height in metres at which a wind was taken, if its names tell."""
    if stated := re.search(
        r"(\d+(\.\d+)?)[ _-]?(m|met(er|re)s?)(?![a-z\d])", f"{name} {long_name}".lower()
    ):
        return float(stated[1])
    if stated := re.search(r"(?<!\d)(2|10|50)(?!\d)", name):
        return float(stated[1])
    return 10.0 if _listed(_unadjusted(name), "sfc_wind fg vs") else None


def wind_profile(old: float, new: float) -> float:
    """Return the factor that brings a wind from one height in metres to another, over grass.

    This is equation 47 of FAO-56. It is rounded, as processors differ in a logarithm's last digit.
    """
    return round(log(67.8 * new - 5.42) / log(67.8 * old - 5.42), 6)


def names_pattern(*roles: str) -> str:
    """Return a pattern for all the names of these roles, to find them in a file's name."""
    names = " ".join(f"{BY_ROLE[role].names} {BY_ROLE[role].loose_names}" for role in roles)
    return f"(?:{_pattern(names)})(?:_?adjust)?"


def whole_in(units: str) -> float | None:
    """Return 100 for per cent, 1 for a fraction, and None for other units."""
    spelt = units.strip().lower()
    return next((whole for whole, words in _WHOLES.items() if re.fullmatch(words, spelt)), None)


def limits_of(quantity: Quantity | None, units: str) -> Bounded | None:
    """Return the limits of a bounded quantity in these units, or None if it has none."""
    kind = quantity.kind if quantity else None
    if kind == PER_CENT:
        whole = whole_in(units)
        return Bounded(0.0, whole) if whole else None
    return kind if isinstance(kind, Bounded) else None


def physical_bounds(name: str, standard_name: str, units: str) -> Bounded | None:
    """Return the limits of a variable in these units, or None if it is not known to have any."""
    return limits_of(quantity_of(name, standard_name), units)


def _by_description(name: str, standard_name: str, long_name: str) -> Quantity | None:
    by_name = _in_words(name)
    if by_name and by_name.role not in EXTREMES and not _listed(name, by_name.loose_names):
        return by_name
    if re.fullmatch(_DIFFERENCE_NAMES, name, re.I):  # it keeps the attributes of what it came from
        return None
    found = with_standard_name(standard_name) or _in_words(standard_name) or _in_words(long_name)
    if not found and by_name and by_name.role == MEAN and re.search(_NOT_AIR, long_name, re.I):
        return replace(by_name, role="")
    found = found or by_name
    if not found or not (found.role in EXTREMES or found.role == RAIN):
        return found
    is_daily = (
        not re.search("annual|year|month|season", long_name, re.I) or "daily" in long_name.lower()
    )
    return _extreme_of(found, extremes_in(name) or extremes_in(long_name), is_daily)


def _extreme_of(quantity: Quantity, extremes: list[str], is_daily: bool = True) -> Quantity:
    """Apply each "min" and "max". What has no row, such as a year's wettest day, has no role."""
    if not extremes or len(set(extremes)) > 1:  # then it is "the mean of minimum and maximum"
        return quantity
    role = EXTREMES.get(quantity.role, {}).get(extremes[0])
    if role and is_daily and len(extremes) == 1:
        return BY_ROLE[role]
    return replace(quantity, role="", is_precipitation=False)


@cache
def _pattern(names: str) -> str:
    return "|".join(names.split()).replace("_", r"[\s_.-]?")


def _listed(name: str, names: str) -> bool:
    return bool(name and re.fullmatch(_pattern(names), name, re.I))


def _unadjusted(name: str) -> str:
    return re.sub(r"_?adjust$", "", name, flags=re.I)


def _as_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def _exactly(name: str) -> Quantity | None:
    return next((q for q in QUANTITIES if _listed(_unadjusted(name), q.names)), None)


def _in_words(text: str) -> Quantity | None:
    """Read a name such as `temperature_2m_max`, or a long name such as "Total precipitation"."""
    words = _as_words(text)
    bare = " ".join(re.sub(rf"\b({_FILLER})\b|{_EXTREME}", " ", words).split())
    for phrase, extremes in ((words, []), (bare, extremes_in(words))):
        for quantity in QUANTITIES:
            known = f"{quantity.names} {quantity.loose_names} {quantity.standard_names}"
            if _listed(phrase, known):
                return _extreme_of(quantity, extremes)
    return None
