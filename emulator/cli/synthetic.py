"""A small made-up climate, for the demo and for data_sample/. It is no model's output."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from scipy.special import ndtr

from emulator.core.arrays import Array
from emulator.core.grid import LATITUDE, LONGITUDE, within_180
from emulator.days.nature import top_of_atmosphere

LAT = np.arange(-86.25, 90, 7.5)
LON = np.arange(5.0, 360, 10)
NORTH, EAST = np.meshgrid(LAT, LON, indexing="ij")
POLAR = np.sin(np.radians(NORTH)) ** 2  # 0 at the equator and 1 at the poles
HISTORY = np.arange(1850, 2015)
FUTURE = np.arange(2015, 2101)
YEARS = np.concatenate([HISTORY, FUTURE])
KEPT_BITS = {"tas": 16, "pr": 11}  # the rest is far below the noise, and would double the files
ATTRS = {
    "tas": {
        "standard_name": "air_temperature",
        "long_name": "Near-surface air temperature",
        "units": "K",
    },
    "pr": {
        "standard_name": "precipitation_flux",
        "long_name": "Precipitation",
        "units": "kg m-2 s-1",
    },
}


class Blob(NamedTuple):
    """A bell-shaped patch on the map, in degrees. Without a width it is a belt around the globe."""

    lat: float
    lon: float
    height: float
    width: float = 1e9

    def field(self) -> Array:
        """Return (lat, lon) values that are 1 at the centre."""
        north = (NORTH - self.lat) / self.height
        east = within_180(EAST - self.lon) / self.width
        return np.asarray(np.exp(-(north**2) - east**2))


CONTINENTS = [
    Blob(48, 260, 20, 32),
    Blob(-15, 300, 24, 16),
    Blob(5, 20, 30, 22),
    Blob(52, 85, 20, 62),
    Blob(-25, 134, 11, 18),
]
LAND = np.minimum(1.5 * sum(continent.field() for continent in CONTINENTS), 1)
PACIFIC = Blob(0, 225, 14, 50).field()
INDONESIA = Blob(-8, 125, 18, 30).field()
NORTH_ATLANTIC = Blob(55, 330, 10, 20).field()
SAHARA = Blob(23, 20, 10, 35).field()
MEDITERRANEAN = Blob(36, 15, 9, 30).field()
RAIN_BELTS = (
    5 * Blob(4, 0, 12).field() + 2 * Blob(48, 0, 16).field() + 2.4 * Blob(-50, 0, 15).field()
)


def _warming(scenario: str) -> Array:
    """Return the global warming in each of YEARS, in K."""
    past = np.minimum(YEARS - 1850, 164) / 164
    later = np.maximum(YEARS - 2014, 0) / 86
    future = {
        "ssp126": 0.9 * np.sin(1.8 * later),
        "ssp245": 1.9 * later * (1.2 - 0.2 * later),
        "ssp585": 2.1 * later + 1.6 * later**2,
    }
    return np.asarray(1.1 * past**3 + future[scenario])


def _noise(random: np.random.Generator, memory: float | Array, size: float) -> Array:
    """Return (years, lat, lon) noise of unit variance: smooth over `size` cells, red in time."""
    white = random.standard_normal((len(YEARS), *NORTH.shape))
    noise: Array = gaussian_filter(white, (0, size, size), mode=("nearest", "reflect", "wrap"))
    noise /= noise.std((0, 2), keepdims=True)
    for year in range(1, len(YEARS)):
        noise[year] = memory * noise[year - 1] + np.sqrt(1 - memory**2) * noise[year]
    return noise


def _el_nino(random: np.random.Generator) -> Array:
    """Return a (years, 1, 1) index that swings every few years."""
    index = 0.8 * random.standard_normal((len(YEARS), 1, 1))
    for year in range(2, len(YEARS)):
        index[year] += 0.35 * index[year - 1] - 0.55 * index[year - 2]
    return index


def _temperature(warming: Array, nino: Array, heat: Array) -> Array:
    """Land and the Arctic warm fastest, and vary most. In K."""
    pattern = 0.7 + 0.6 * LAND + 1.6 * POLAR**4 * (NORTH > 0) - 0.6 * NORTH_ATLANTIC
    pattern /= np.average(pattern, weights=np.cos(np.radians(NORTH)))
    climate = 300 - 38 * POLAR - 18 * (NORTH < -70) + pattern * warming
    spread = 0.18 + 0.25 * LAND + 0.55 * POLAR**2
    return np.asarray(climate + nino * (0.8 * PACIFIC + 0.05) + spread * heat)


def _precipitation(warming: Array, nino: Array, heat: Array, rain: Array) -> Array:
    """Wet places get wetter, and hot years on land are dry. In kg m-2 s-1."""
    mean = (0.7 + RAIN_BELTS) * (1 - 0.9 * SAHARA)  # mm/day
    change = 0.01 * (RAIN_BELTS - 1) + 0.05 * POLAR**2 - 0.06 * MEDITERRANEAN  # per K
    wetness = 0.9 * rain - 0.45 * LAND * heat + nino * (1.4 * PACIFIC - 1.1 * INDONESIA)
    return np.asarray(mean * np.exp(change * warming + 0.17 * mean**-0.3 * wetness) / 86_400)


def _run(scenario: str, member: int) -> dict[str, Array]:
    """Return each variable as (years, lat, lon), over all of YEARS."""
    random = np.random.default_rng([member, int(scenario.removeprefix("ssp"))])
    warming = _warming(scenario)[:, None, None]
    nino = _el_nino(random)
    heat = _noise(random, memory=0.45 - 0.35 * LAND, size=1.8)
    rain = _noise(random, memory=0.05, size=1.1)
    return {
        "tas": _temperature(warming, nino, heat),
        "pr": _precipitation(warming, nino, heat, rain),
    }


def _frame(years: Array) -> xr.Dataset:
    days = 365.0 * (years - 1850)
    time = {
        "units": "days since 1850-01-01",
        "calendar": "noleap",
        "bounds": "time_bnds",
        "standard_name": "time",
    }
    return xr.Dataset(
        {"time_bnds": (("time", "bnds"), np.stack([days, days + 365], 1))},
        {
            "time": ("time", days + 182.5, time),
            "lat": ("lat", LAT, LATITUDE),
            "lon": ("lon", LON, LONGITUDE),
        },
        {"title": "Synthetic data, not the output of a climate model", "Conventions": "CF-1.8"},
    )


def _rounded(values: Array, bits: int) -> Array:
    mantissa, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(mantissa * 2**bits) / 2**bits, exponent), "f4")


def _write(folder: Path, experiment: str, member: int, years: Array, run: dict[str, Array]) -> None:
    """Write some years of a run, one file for each variable, as CMIP does."""
    label = f"r{member}i1p1f1"
    frame = _frame(years).assign_attrs(
        source_id="Synthetic", experiment_id=experiment, variant_label=label
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in run.items():
        stored = _rounded(values[years - YEARS[0]], KEPT_BITS[name])
        content = frame.assign({name: (("time", "lat", "lon"), stored, ATTRS[name])})
        encoding = {key: {"_FillValue": None, "zlib": key == name} for key in content.variables}
        file = f"{name}_annual_Synthetic_{experiment}_{label}_{years[0]}-{years[-1]}.nc"
        content.to_netcdf(folder / file, engine="netcdf4", encoding=encoding)


def write_sample(folder: Path) -> None:
    """Write training/ (a history, two scenarios), held_out/ (another member) and pathway.csv."""
    high = _run("ssp585", member=1)
    _write(folder / "training", "historical", 1, HISTORY, high)
    _write(folder / "training", "ssp585", 1, FUTURE, high)
    _write(folder / "training", "ssp126", 1, FUTURE, _run("ssp126", member=1))
    _write(folder / "held_out", "ssp245", 2, FUTURE, _run("ssp245", member=2))
    pathway = zip(YEARS, _warming("ssp245"), strict=True)
    rows = (f"{year},{warming:.4f}\n" for year, warming in pathway)
    (folder / "pathway.csv").write_text("year,tas\n" + "".join(rows))


# Made-up daily weather, for examples and tests: seasons, spells and widespread storms.

SHARED = 0.7  # the correlation between the weather of any two cells
CLEAR_SKY = 0.75  # the share of the sunlight that reaches the ground on a cloudless day
MODEL_TOO_WARM = 2.0  # K: the made-up model's biases, for adjustment to remove
MODEL_TOO_WET = 1.3  # a factor
UNITS = {
    "tas": "K",
    "tasmin": "K",
    "tasmax": "K",
    "pr": "kg m-2 s-1",
    "hurs": "%",
    "rsds": "W m-2",
    "sfcWind": "m s-1",
}
PACKING_STEPS = {  # about the precision to which stations report
    "tas": 0.1,
    "tasmin": 0.1,
    "tasmax": 0.1,
    "pr": 0.1 / 86_400,
    "hurs": 1.0,
    "rsds": 1.0,
    "sfcWind": 0.1,
}


def _spells(random: np.random.Generator, shape: tuple[int, ...], memory: float) -> Array:
    """Return standard normals (days, lat, lon), with this correlation from day to day."""
    common = random.standard_normal((shape[0], 1, 1))
    white = np.sqrt(SHARED) * common + np.sqrt(1 - SHARED) * random.standard_normal(shape)
    return np.asarray(lfilter([np.sqrt(1 - memory**2)], [1, -memory], white, axis=0))


def daily_record(
    lat: Sequence[float],
    lon: Sequence[float],
    years: range,
    *,
    warming: Array | float = 0.0,
    calendar: str = "standard",
    seed: int = 0,
) -> xr.Dataset:
    """Return the seven variables of a crop model, (time, lat, lon). `warming` is in K, by year."""
    span = f"{years.start:04d}-01-01", f"{years.stop:04d}-01-01"
    time = xr.DataArray(xr.date_range(*span, calendar=calendar, inclusive="left"), dims="time")
    shape = (len(time), len(lat), len(lon))
    random = np.random.default_rng(seed)
    north = np.radians(lat)[:, None]
    phase = (time.dt.dayofyear / time.dt.days_in_year).values[:, None, None]
    summer = -np.cos(2 * np.pi * (phase - 0.04)) * np.sin(north)
    warmer = np.broadcast_to(warming, len(years))[time.dt.year.values - years.start, None, None]

    storm = _spells(random, shape, 0.5)
    cloud = ndtr(0.7 * storm + 0.7 * _spells(random, shape, 0.5))
    heat = 3 * _spells(random, shape, 0.8) - 0.5 * storm
    tas = 272 + 26 * np.cos(north) ** 2 + 12 * summer + 1.3 * warmer + heat
    daily_range = (12 + 3 * summer) * (1 - 0.7 * cloud)
    millimetres = 7 * (1 + 0.03 * warmer) * np.maximum(storm - 0.2, 0) ** 1.7
    sunlight = top_of_atmosphere(np.array(lat)).T[time.dt.dayofyear.values - 1, :, None]
    values = {
        "tas": tas,
        "tasmin": tas - 0.45 * daily_range,
        "tasmax": tas + 0.55 * daily_range,
        "pr": millimetres / 86_400,
        "hurs": np.minimum(50 - 10 * summer + 48 * cloud, 100),
        "rsds": CLEAR_SKY * sunlight * (1 - 0.7 * cloud),
        "sfcWind": 3 * np.exp(0.2 * storm + 0.3 * _spells(random, shape, 0.4)),
    }
    fields = {
        name: (("time", "lat", "lon"), array.astype("f4"), {"units": UNITS[name]})
        for name, array in values.items()
    }
    coords = {
        "time": time,
        "lat": ("lat", np.array(lat, "f8"), LATITUDE),
        "lon": ("lon", np.array(lon, "f8"), LONGITUDE),
    }
    return xr.Dataset(fields, coords)


def _monthly_means(days: xr.Dataset) -> xr.Dataset:
    """Average whole months. On a model's calendar, xarray's `resample` takes seconds."""
    firsts = np.flatnonzero(days.time.dt.day == 1)
    lengths = np.diff(firsts, append=days.sizes["time"])[:, None, None]
    means = {
        name: (np.add.reduceat(field.values, firsts) / lengths).astype("f4")
        for name, field in days.items()
    }
    return days.isel(time=firsts).copy(data=means)


def _write_station(days: xr.Dataset, path: Path) -> None:
    """Write the last twelve years of one cell as a station's table, which names no place."""
    days = days.isel(time=days.time.dt.year > days.time.dt.year.max() - 12)
    columns = zip(
        days.time.dt.strftime("%Y-%m-%d").values,
        days.tasmin.values - 273.15,
        days.tasmax.values - 273.15,
        days.pr.values * 86_400,
        strict=True,
    )
    rows = (f"{date},{low:z.1f},{high:z.1f},{rain:.1f}\n" for date, low, high, rain in columns)
    path.write_text("date,Tmin (C),Tmax (C),Rain (mm)\n" + "".join(rows))


def write_daily_sample(folder: Path) -> None:
    """Write a farm's observed days, a biased model's months there, and its global mean."""
    lat = [48.5, 49.5]
    lon = [2.5, 3.5]
    folder.mkdir(parents=True, exist_ok=True)
    observed = daily_record(lat, lon, range(1991, 2011), warming=0.7, seed=1)
    packing = {
        name: {"dtype": "i2", "scale_factor": step, "_FillValue": -32_767, "zlib": True}
        for name, step in PACKING_STEPS.items()
    }
    observed.to_netcdf(folder / "observed.nc", encoding=packing)
    _write_station(observed.isel(lat=0, lon=0), folder / "station.csv")

    years = range(1951, 2101)
    warming = 4 * ((np.array(years) - 1900) / 200) ** 2
    days = daily_record(lat, lon, years, warming=warming, calendar="noleap", seed=2)
    months = _monthly_means(days[["tas", "pr"]])
    months["tas"] += MODEL_TOO_WARM
    months["pr"] *= MODEL_TOO_WET
    months.to_netcdf(folder / "esm.nc", encoding={name: {"zlib": True} for name in months})
    rows = (f"{year},{287 + rise:.3f}\n" for year, rise in zip(years, warming, strict=True))
    (folder / "global_mean.csv").write_text("year,tas\n" + "".join(rows))
