"""An output's record: the request that made it, whole, as JSON.

The record holds the request as it was resolved, and not the user's arguments. So it needs no
driver, mask or shapefile to be read back, but only the model and the weather, which it names by
their hashes. `SCHEMA` is the format: it says under which name each class and field is stored.
"""

import base64
import json
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from emulator.core.arrays import MANTISSA_BITS, Array, checksum, round_in_place
from emulator.core.grid import Coordinate, Grid, Regions
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import Variable
from emulator.core.variables import Additive, Bounded, Ratio
from emulator.drivers.driver import Driver
from emulator.generate.request import Days, OutputField, Request

# --- How values are stored, and how the work of storing them is done.

FORMATS = ("netcdf", "npy", "zarr")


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


@dataclass(frozen=True)
class Running:
    """What to do about existing output, and where to compute. None of it changes a byte."""

    overwrite: bool = False
    resume: bool = False
    scheduler: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise EmulatorError(f"Give {option('resume')} or {option('overwrite')}, not both.")


# --- An output's record: the request that made it, whole, as JSON.

FORMAT = 1
# Frozen. Each stored name, with the class that it stands for and the names of its stored fields.
SCHEMA: dict[str, tuple[type, str]] = {
    "Request": (
        Request,
        "fields cells grid layout years months calendar driver attrs members seed "
        "variability regions uncertainty spread_driver days",
    ),
    "OutputField": (OutputField, "index variable units scale offset"),
    "Variable": (Variable, "name units kind standard_name long_name"),
    "Additive": (Additive, "lowest highest"),
    "Ratio": (Ratio, "lowest highest"),
    "Bounded": (Bounded, "lowest highest"),
    "Driver": (
        Driver,
        "years values source alignment notes past predictors future predictors_around",
    ),
    "Grid": (Grid, "dims shape coords lat_name lon_name index area"),
    "Coordinate": (Coordinate, "dims values attrs"),
    "Regions": (Regions, "names region cell share"),
    "Days": (Days, "weather cells"),
}


def write(request: Request, storage: Storage, model_grid: Grid) -> str:
    """Record all but the members, so that every member of an ensemble has the same record."""
    known = _known(model_grid, request.cells)
    content = {
        "model": request.attrs["model_hash"],
        "storage": asdict(storage),
        "cells": _encode(request.cells, {}),
        "request": _encode(replace(request, members=()), known),
    }
    return _compact({"format": FORMAT, "checksum": _checksum(content)} | content)


@dataclass(frozen=True)
class Record:
    path: Path  # of the output that holds it
    content: dict[str, Any]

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
        if version != FORMAT:
            raise _too_new(path)
        return cls(path, content)

    @property
    def model_hash(self) -> str:
        return str(self.content["model"])

    @property
    def storage(self) -> Storage:
        return Storage(**self.content["storage"])

    def request(self, model_grid: Grid, with_hash: Callable[[str], Any]) -> Request:
        """Rebuild the request, without members. `with_hash` supplies the weather, if it had one."""
        cells = _Decoder({}, with_hash).decode(self.content["cells"])
        try:
            request = _Decoder(_known(model_grid, cells), with_hash).decode(self.content["request"])
        except (KeyError, TypeError) as error:  # a class or a field that this version lacks
            raise _too_new(self.path) from error
        assert isinstance(request, Request)
        return request


def _too_new(path: Path) -> EmulatorError:
    return EmulatorError(f"{path} was written by a later version. Upgrade climate-field-emulator.")


def _compact(content: dict[str, Any]) -> str:
    return json.dumps(content, separators=(",", ":"))


def _checksum(content: dict[str, Any]) -> str:
    return checksum(_compact(content).encode())


def _known(grid: Grid, cells: Array | None) -> dict[str, Any]:
    """Name the large things that the model holds, so that a record need not repeat them."""
    chosen = slice(None) if cells is None else cells
    return {
        "grid": grid,
        "cells": cells,
        "area": grid.area[chosen],
        "lat": grid.lat[chosen],
        "lon": grid.lon[chosen],
    }


def _encode(value: Any, known: dict[str, Any]) -> Any:
    """Keep what JSON has. Anything else becomes an object, whose "is" says what it was."""
    if isinstance(value, np.generic):
        return {"is": "scalar", "dtype": value.dtype.str, "value": value.item()}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    for name, thing in known.items():
        if value is thing or _are_same_array(value, thing):
            return {"is": "known", "name": name}
    if isinstance(value, np.ndarray):
        return {"is": "array"} | _pack(value)
    if isinstance(value, range):
        return {"is": "range", "items": [value.start, value.stop, value.step]}
    if isinstance(value, list):
        return [_encode(item, known) for item in value]
    if type(value) is tuple:
        return {"is": "tuple", "items": [_encode(item, known) for item in value]}
    if isinstance(value, dict):
        return {"is": "dict", "items": {key: _encode(item, known) for key, item in value.items()}}
    for name, (stored_class, stored_fields) in SCHEMA.items():
        if type(value) is stored_class:
            items = {each: _encode(getattr(value, each), known) for each in stored_fields.split()}
            return {"is": name, "items": items}
    return {"is": "file", "hash": value.hash}  # too large to record, as a weather is


def _are_same_array(first: Any, second: Any) -> bool:
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return False
    alike = first.dtype == second.dtype and first.shape == second.shape
    return alike and first.tobytes() == second.tobytes()


@dataclass(frozen=True)
class _Decoder:
    known: dict[str, Any]
    with_hash: Callable[[str], Any]

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        match value["is"]:
            case "scalar":
                return np.dtype(value["dtype"]).type(value["value"])
            case "known":
                return self.known[value["name"]]
            case "array":
                return _unpack(value)
            case "range":
                return range(*value["items"])
            case "tuple":
                return tuple(self.decode(value["items"]))
            case "file":
                return self.with_hash(value["hash"])
            case name:
                items = {key: self.decode(item) for key, item in value["items"].items()}
                return items if name == "dict" else SCHEMA[name][0](**items)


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
