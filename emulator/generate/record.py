"""An output's record: the request that made it, whole, as JSON.

The record holds the request as it was resolved, and not the user's arguments. So it needs no
driver, mask or shapefile to be read back, but only the model and the weather, which it names by
their hashes.

Each thing in a record has a pair of functions here. `_of_x` spells out the names under which it is
stored, and `_x` takes those names as its keywords. The names are frozen, and owe nothing to those
of our classes. To store something more, add it to both, with a default in `_x` that gives what
older records meant. A stage of the request keeps its own fields: see `Stage.recorded`.

Format 1 differs from 2 only in that it tags each thing with a type, and in its one stage, `days`.
"""

import base64
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from emulator.core.arrays import MANTISSA_BITS, Array, checksum, round_in_place
from emulator.core.grid import Coordinate, Grid, Regions
from emulator.core.messages import EmulatorError, listing
from emulator.core.samples import Variable
from emulator.core.variables import Additive, Bounded, Kind, Ratio
from emulator.drivers.driver import Driver
from emulator.generate.request import OutputField, Request, Stage

FORMAT = 2
READABLE_FORMATS = (1, 2)
KINDS: dict[str, type[Kind]] = {"additive": Additive, "ratio": Ratio, "bounded": Bounded}

Stored = dict[str, Any]  # one thing, under its frozen names
RestoreStage = Callable[[str, Mapping[str, Any]], Stage]  # from its name and what it recorded

FORMATS = ("netcdf", "npy", "zarr", "aquacrop", "pcse", "dssat", "apsim")


@dataclass(frozen=True)
class Storage:
    """What decides an output's bytes, beside the request."""

    format: str = "netcdf"
    compression: int = 1
    keep_bits: int | None = None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise EmulatorError(f"format is one of {listing(FORMATS)}, not {self.format!r}.")
        if self.compression not in range(10):
            raise EmulatorError(f"compression is a level from 0 to 9, not {self.compression!r}.")
        if self.keep_bits not in (None, *range(1, MANTISSA_BITS + 1)):
            raise EmulatorError(f"keep_bits is a number from 1 to 23, not {self.keep_bits!r}.")
        object.__setattr__(self, "compression", int(self.compression))  # not NumPy's, for JSON
        if self.keep_bits is not None:
            object.__setattr__(self, "keep_bits", int(self.keep_bits))

    def rounded(self, values: Array) -> Array:
        """Round float32 in place to `keep_bits` of mantissa, ties to even."""
        round_in_place(values, self.keep_bits or MANTISSA_BITS)
        return values


def write(request: Request, storage: Storage, model_grid: Grid) -> str:
    """Record all but the members, so that every member of an ensemble has the same record."""
    content = {
        "model": request.attrs["model_hash"],
        "storage": _of_storage(storage),
        "cells": _encode(request.cells, {}),
        "request": _encode(_of_request(request, model_grid), _known(model_grid, request.cells)),
    }
    return _compact({"format": FORMAT, "checksum": _checksum(content)} | content)


@dataclass(frozen=True)
class Record:
    """A record as it was read from an output, whole and of a format that we know."""

    path: Path  # of the output that holds it
    format: int
    content: Stored

    @classmethod
    def read(cls, path: Path, text: str) -> "Record":
        try:
            content = dict(json.loads(text))
            version = content.pop("format")
            is_whole = content.pop("checksum") == _checksum(content)
        except (KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            raise EmulatorError(f"The record in {path} is damaged, or was edited. Use a good copy.")
        if version not in READABLE_FORMATS:
            raise _too_new(path)
        return cls(path, version, content)

    @property
    def model_hash(self) -> str:
        return str(self.content["model"])

    @property
    def storage(self) -> Storage:
        return _storage(**self.content["storage"])

    def request(self, model_grid: Grid, restore_stage: RestoreStage) -> Request:
        """Rebuild the request, without members."""
        try:
            cells = _decode(self.content["cells"], {})
            stored = _decode(self.content["request"], _known(model_grid, cells))
            if self.format == 1:
                stored = _from_format_1(**stored)
            return _request(model_grid, restore_stage, **stored)
        except (KeyError, TypeError) as error:  # a name that this version lacks
            raise _too_new(self.path) from error


def _too_new(path: Path) -> EmulatorError:
    return EmulatorError(f"{path} was written by a later version. Upgrade climate-field-emulator.")


def _compact(content: dict[str, Any]) -> str:
    return json.dumps(content, separators=(",", ":"))


def _checksum(content: dict[str, Any]) -> str:
    return checksum(_compact(content).encode())


# The schema: the names under which each thing is stored.


def _of_storage(storage: Storage) -> Stored:
    return {
        "format": storage.format,
        "compression": storage.compression,
        "keep_bits": storage.keep_bits,
    }


def _storage(*, format: str, compression: int, keep_bits: int | None) -> Storage:
    return Storage(format=format, compression=compression, keep_bits=keep_bits)


def _of_request(request: Request, model_grid: Grid) -> Stored:
    return {
        "fields": [_of_field(field) for field in request.fields],
        "cells": request.cells,
        "grid": None if request.grid is model_grid else _of_grid(request.grid),
        "layout": request.layout,
        "regions": request.regions and _of_regions(request.regions),
        "years": request.years,
        "months": request.months,
        "calendar": request.calendar,
        "driver": request.driver and _of_driver(request.driver),
        "spread_driver": request.spread_driver and _of_driver(request.spread_driver),
        "seed": request.seed,
        "variability": request.variability,
        "uncertainty": request.uncertainty,
        "stages": [[stage.name, stage.recorded()] for stage in request.stages],
        "attrs": request.attrs,
    }


def _request(
    model_grid: Grid,
    restore_stage: RestoreStage,
    *,
    fields: list[Stored],
    cells: Array | None,
    grid: Stored | None,
    layout: str,
    regions: Stored | None,
    years: range,
    months: int,
    calendar: str,
    driver: Stored | None,
    spread_driver: Stored | None,
    seed: int,
    variability: str,
    uncertainty: bool,
    stages: list[tuple[str, Stored]],
    attrs: dict[str, Any],
) -> Request:
    return Request(
        fields=tuple(_field(**field) for field in fields),
        cells=cells,
        grid=_grid(**grid) if grid else model_grid,
        layout=layout,
        regions=_regions(**regions) if regions else None,
        years=years,
        months=months,
        calendar=calendar,
        driver=_driver(**driver) if driver else None,
        spread_driver=_driver(**spread_driver) if spread_driver else None,
        seed=seed,
        variability=variability,
        uncertainty=uncertainty,
        stages=tuple(restore_stage(name, stored) for name, stored in stages),
        attrs=attrs,
    )


def _from_format_1(*, members: tuple[()], days: Stored | None, **others: Any) -> Stored:
    """Turn a request of format 1 into one of format 2."""
    return others | {"stages": [("days", days)] if days else []}


def _of_field(field: OutputField) -> Stored:
    return {
        "index": field.index,
        "variable": _of_variable(field.variable),
        "units": field.units,
        "scale": field.scale,
        "offset": field.offset,
    }


def _field(
    *, index: int, variable: Stored, units: str, scale: Array | None, offset: float
) -> OutputField:
    return OutputField(index, _variable(**variable), units, scale, offset)


def _of_variable(variable: Variable) -> Stored:
    kind = variable.kind
    (kind_name,) = (name for name, known in KINDS.items() if type(kind) is known)
    return {
        "name": variable.name,
        "units": variable.units,
        "kind": {"name": kind_name, "lowest": kind.lowest, "highest": kind.highest},
        "standard_name": variable.standard_name,
        "long_name": variable.long_name,
        "cell_methods": variable.cell_methods,
    }


def _variable(
    *,
    name: str,
    units: str,
    kind: Stored,
    standard_name: str,
    long_name: str,
    cell_methods: str = "",
) -> Variable:
    limited = KINDS[kind["name"]](kind["lowest"], kind["highest"])
    return Variable(name, units, limited, standard_name, long_name, cell_methods)


def _of_driver(driver: Driver) -> Stored:
    return {
        "years": driver.years,
        "values": driver.values,
        "source": driver.source,
        "alignment": driver.alignment,
        "notes": driver.notes,
        "past": driver.past,
        "future": driver.future,
        "predictors": driver.predictors,
        "predictors_around": driver.predictors_around,
    }


def _driver(
    *,
    years: range,
    values: Array,
    source: str,
    alignment: str,
    notes: tuple[str, ...],
    past: Array | None,
    future: Array | None,
    predictors: dict[str, Array],
    predictors_around: dict[str, tuple[float, float]],
) -> Driver:
    return Driver(
        years=years,
        values=values,
        source=source,
        alignment=alignment,
        notes=notes,
        past=past,
        future=future,
        predictors=predictors,
        predictors_around=predictors_around,
    )


def _of_grid(grid: Grid) -> Stored:
    coords = {
        name: {"dims": coord.dims, "values": coord.values, "attrs": coord.attrs}
        for name, coord in grid.coords.items()
    }
    return {
        "dims": grid.dims,
        "shape": grid.shape,
        "coords": coords,
        "lat_name": grid.lat_name,
        "lon_name": grid.lon_name,
        "index": grid.index,
        "area": grid.area,
    }


def _grid(
    *,
    dims: tuple[str, ...],
    shape: tuple[int, ...],
    coords: dict[str, Stored],
    lat_name: str,
    lon_name: str,
    index: Array,
    area: Array,
) -> Grid:
    coordinates = {
        name: Coordinate(coord["dims"], coord["values"], coord["attrs"])
        for name, coord in coords.items()
    }
    return Grid(dims, shape, coordinates, lat_name, lon_name, index, area)


def _of_regions(regions: Regions) -> Stored:
    return {
        "names": regions.names,
        "region": regions.region,
        "cell": regions.cell,
        "share": regions.share,
    }


def _regions(*, names: tuple[str, ...], region: Array, cell: Array, share: Array) -> Regions:
    return Regions(names, region, cell, share)


# Values as JSON, with every bit and type kept.


def _known(grid: Grid, cells: Array | None) -> dict[str, Array | None]:
    """Name the large arrays that the model holds, so that a record need not repeat them."""
    chosen = slice(None) if cells is None else cells
    return {
        "cells": cells,
        "area": grid.area[chosen],
        "lat": grid.lat[chosen],
        "lon": grid.lon[chosen],
        "grid": None,  # how format 1 names the model's own
    }


def _encode(value: Any, known: Mapping[str, Array | None]) -> Any:
    """Keep what JSON has. Anything else becomes an object, whose "is" says what it was."""
    match value:
        case np.generic():
            return {"is": "scalar", "dtype": value.dtype.str, "value": value.item()}
        case np.ndarray():
            for name, array in known.items():
                if array is not None and _are_same(value, array):
                    return {"is": "known", "name": name}
            return {"is": "array"} | _pack(value)
        case range():
            return {"is": "range", "items": [value.start, value.stop, value.step]}
        case list():
            return [_encode(item, known) for item in value]
        case tuple():
            return {"is": "tuple", "items": _encode(list(value), known)}
        case dict():
            items = {key: _encode(item, known) for key, item in value.items()}
            return {"is": "dict", "items": items} if "is" in items else items
    return value


def _decode(value: Any, known: Mapping[str, Array | None]) -> Any:
    if isinstance(value, list):
        return [_decode(item, known) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get("is"):
        case None:
            items = value
        case "scalar":
            return np.dtype(value["dtype"]).type(value["value"])
        case "known":
            return known[value["name"]]
        case "array":
            return _unpack(value)
        case "range":
            return range(*value["items"])
        case "tuple":
            return tuple(_decode(value["items"], known))
        case "file":  # a weather, in format 1
            return value["hash"]
        case "Additive" | "Ratio" | "Bounded" as kind:  # in format 1
            items = value["items"] | {"name": kind.lower()}
        case _:  # a "dict", or any other thing of format 1
            items = value["items"]
    return {key: _decode(item, known) for key, item in items.items()}


def _are_same(first: Array, second: Array) -> bool:
    alike = first.dtype == second.dtype and first.shape == second.shape
    return alike and first.tobytes() == second.tobytes()


def _pack(array: Array) -> dict[str, Any]:
    values = array.ravel()
    if values.dtype.kind == "i":  # mostly ascending positions, whose steps compress to nothing
        values = np.diff(values, prepend=values.dtype.type(0))
    data = base64.b64encode(zlib.compress(values.astype(array.dtype).tobytes()))
    return {"dtype": array.dtype.str, "shape": list(array.shape), "data": data.decode()}


def _unpack(packed: dict[str, Any]) -> Array:
    values = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), packed["dtype"])
    if values.dtype.kind == "i":
        values = values.cumsum()
    return values.astype(packed["dtype"]).reshape(packed["shape"])
