"""Small training sets in memory, drawn from a process whose statistics are known."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import ndtri

import emulator

BASE = 287.0  # K: the global mean before any warming
WARMING = {"high": 4.0, "low": 1.5}  # K by the last year of each run
SD = 0.8  # K, of the temperature's noise
LAG_1 = 0.5  # of the noise, from one time step to the next
NEIGHBOURS = 0.7  # correlation of the noise between cells side by side in a row
COUPLING = -0.6  # correlation between the noise of tas and that of log pr
RAIN = 3e-5  # kg m-2 s-1
RAIN_SPREAD = 0.3  # standard deviation of log pr
RAIN_SLOPE = 0.05  # per K of global warming


@dataclass
class Climate:
    runs: dict  # {name: Dataset of tas and pr (time, lat, lon)}
    global_mean: dict  # {name: the true, smooth global mean over `year`, in K}

    def train(self, **options):
        return emulator.train(self.runs, **({"global_mean": self.global_mean} | options))


def series(values, first_year=2015):
    """Label global means, in K, so that they can be a driver."""
    years = first_year + np.arange(len(values))
    return xr.DataArray(np.array(values, "f8"), {"year": years}, "year", attrs={"units": "K"})


def pattern(lat):
    """Return the local warming per K of global warming."""
    return 0.7 + 0.9 * np.sin(np.radians(lat)) ** 2


def red_noise(random, shape):
    """Return standard normals (steps, lat, lon), autoregressive in time and along each row."""
    noise = random.standard_normal(shape)
    for axis, memory in ((0, LAG_1), (2, NEIGHBOURS)):
        along = np.moveaxis(noise, axis, 0)
        for i in range(1, len(along)):
            along[i] = memory * along[i - 1] + np.sqrt(1 - memory**2) * along[i]
    return noise


def climate(
    years=40, shape=(6, 8), *, monthly=False, land=False, history=0, dry=0.0, warming=None, seed=0
):
    """Return runs of `years` from 2015, one for each entry of `warming`.

    land: leave out three points in ten, as ocean.
    history: years before 2015, which all runs share.
    dry: the probability that a time step has no rain.
    """
    random, months = np.random.default_rng(seed), 12 if monthly else 1
    lat = (np.arange(shape[0]) + 0.5) * 180 / shape[0] - 90
    lon = (np.arange(shape[1]) + 0.5) * 360 / shape[1]
    rows, columns = np.indices(shape)
    ocean = ((3 * rows + columns) % 10 >= 7) & land
    steps, shared = (history + years) * months, history * months
    time = xr.date_range(
        f"{2015 - history}-{1 if monthly else 7:02d}-01",
        periods=steps, freq="MS" if monthly else "YS-JUL", calendar="noleap", use_cftime=True,
    ) + np.timedelta64(14, "D").item()  # fmt: skip
    season = np.cos(2 * np.pi * np.arange(steps) / 12)[:, None, None] * monthly
    north = np.radians(lat)[:, None]
    runs, means, past = {}, {}, None
    for name, rise in (warming or WARMING).items():
        g = np.r_[np.zeros(history), np.linspace(0, rise, years)]
        noise = np.stack([red_noise(random, (steps, *shape)) for _ in range(2)])
        past = noise[:, :shared] if past is None else past
        noise[:, :shared] = past
        warmer = np.repeat(g, months)[:, None, None]
        tas = BASE + 12 * np.cos(2 * north) - 4 - 8 * season * np.sin(north)
        tas = tas + pattern(lat)[:, None] * warmer + SD * noise[0]
        wet = COUPLING * noise[0] + np.sqrt(1 - COUPLING**2) * noise[1]
        pr = RAIN * (1 + RAIN_SLOPE * warmer) * np.exp(RAIN_SPREAD * wet) * (wet > ndtri(dry))
        fields = {
            variable: (
                ("time", "lat", "lon"),
                np.where(ocean, np.nan, v).astype("f4"),
                {"units": u},
            )
            for variable, v, u in (("tas", tas, "K"), ("pr", pr, "kg m-2 s-1"))
        }
        coords = {
            "time": time,
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        }
        runs[name], means[name] = xr.Dataset(fields, coords), series(BASE + g, 2015 - history)
    return Climate(runs, means)
