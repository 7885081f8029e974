"""A made-up archive, laid out as Pangeo's: a catalogue, and Zarr stores that Blosc compresses."""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr
from numcodecs import Blosc

MODEL = "MPI-ESM1-2-LR"
COLUMNS = "activity_id,institution_id,source_id,experiment_id,member_id,table_id,variable_id,"
COLUMNS += "grid_label,zstore,dcpp_init_year,version"
WARMING = {"ssp126": 0.7, "ssp245": 1.6, "ssp370": 2.7, "ssp585": 3.5}  # K, from 2015 to 2100
EXPERIMENTS = ("historical", *WARMING)
UNITS = {"tas": "K", "pr": "kg m-2 s-1"}


def warming(experiment, years):
    """Return the forced global warming since 1850, in K."""
    past = (np.clip(years - 1900, 0, 115) / 115) ** 2
    return past + WARMING.get(experiment, 0) * np.clip(years - 2015, 0, None) / 85


@cache
def _time(first, last, origin):
    edges = np.arange(f"{first}-01", f"{last + 1}-02", dtype="M8[M]").astype("M8[D]")
    edges = (edges - np.datetime64(f"{origin}-01-01")).astype(float)
    return np.column_stack([edges[:-1], edges[1:]])


def run(variable, experiment, member="r1i1p1f1", years=None, shape=(6, 8), model=MODEL):
    """Return one variable of one run, undecoded. The same arguments give the same values."""
    is_history = experiment == "historical"
    first, last = years or ((1850, 2014) if is_history else (2015, 2100))
    bounds = _time(first, last, 1850 if is_history else 2015)
    lat = (np.arange(shape[0]) + 0.5) * 180 / shape[0] - 90
    lon = np.arange(shape[1]) * 360 / shape[1]
    steps = np.arange(len(bounds))
    north = np.radians(lat)[:, None]
    warmer = warming(experiment, first + steps / 12)[:, None, None]
    summer = -np.cos(2 * np.pi * steps / 12)[:, None, None] * np.sin(north)
    random = np.random.default_rng(zlib.crc32(f"{variable}{experiment}{member}".encode()))
    noise = random.standard_normal((len(steps), *shape), "f4")
    if variable == "pr":
        values = (2.4e-5 * (1 + 0.8 * summer + 0.02 * warmer)).astype("f4") * np.exp(0.4 * noise)
    else:
        forced = 299 - 37 * np.sin(north) ** 2 + 19 * summer + (0.8 + 0.6 * north**2 / 1.4) * warmer
        values = forced.astype("f4") + noise
    time = {
        "units": f"days since {1850 if is_history else 2015}-01-01",
        "calendar": "proleptic_gregorian",
        "bounds": "time_bnds",
    }
    return xr.Dataset(
        {variable: (("time", "lat", "lon"), values, {"units": UNITS.get(variable, "K")})},
        {
            "time": ("time", bounds.mean(1), time),
            "time_bnds": (("time", "bnds"), bounds),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
        {
            "source_id": model,
            "experiment_id": experiment,
            "variant_label": member,
            "license": "Attribution ShareAlike 4.0, which is stale",
        },
    )


def write_store(data, path, steps=600):
    """Write Zarr 2 as its specification says. A chunk is the whole globe for so many months."""
    documents = {".zgroup": {"zarr_format": 2}, ".zattrs": data.attrs}
    for name, variable in data.variables.items():
        values = variable.values.astype("f4" if variable.ndim == 3 else "f8")
        chunks = (steps, *values.shape[1:]) if values.ndim == 3 else values.shape
        documents[f"{name}/.zattrs"] = variable.attrs | {"_ARRAY_DIMENSIONS": variable.dims}
        documents[f"{name}/.zarray"] = {
            "chunks": chunks,
            "compressor": Blosc().get_config(),
            "dtype": values.dtype.str,
            "fill_value": float(np.float32(1e20)),
            "filters": None,
            "order": "C",
            "shape": values.shape,
            "zarr_format": 2,
        }
        Path(path, name).mkdir(parents=True)
        for number, first in enumerate(range(0, len(values), chunks[0])):
            chunk = np.full(chunks, 1e20, values.dtype)
            chunk[: len(values) - first] = values[first : first + chunks[0]]
            key = f"{number}{'.0' * (values.ndim - 1)}"
            Path(path, name, key).write_bytes(Blosc().encode(chunk))
    consolidated = {"metadata": documents, "zarr_consolidated_format": 1}
    for key, document in (documents | {".zmetadata": consolidated}).items():
        Path(path, key).write_text(json.dumps(document))


class Archive:
    """Writes stores and their catalogue into a folder, which is served at `url`."""

    def __init__(self, folder, url):
        self.folder, self.url = Path(folder), url
        self.catalogue = f"{url}/pangeo-cmip6.csv"
        self.rows = [COLUMNS]

    def add(self, data, grid="gn", version="20190710", institution="MPI-M", steps=600):
        """Publish a run's one variable. Return the folder of its store."""
        (variable,) = data.data_vars
        labels = [data.attrs[key] for key in ("source_id", "experiment_id", "variant_label")]
        activity = "CMIP" if labels[1] == "historical" else "ScenarioMIP"
        row = [activity, institution, *labels, "Amon", variable, grid]
        place = "/".join(["CMIP6", *row, f"v{version}"])
        write_store(data, self.folder / place, steps)
        self.rows.append(",".join([*row, f"{self.url}/{place}/", "", version]))
        (self.folder / "pangeo-cmip6.csv").write_text("\n".join(self.rows) + "\n")
        return self.folder / place

    def add_runs(self, experiments=EXPERIMENTS, member="r1i1p1f1", **options):
        for experiment in experiments:
            for variable in UNITS:
                self.add(run(variable, experiment, member, **options))
