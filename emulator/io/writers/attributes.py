"""Read what existing output says about itself, in any of the formats."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from emulator.base.checksum import checksum


def read_attrs(path: Path) -> dict[str, Any]:
    """Return the attributes of a netCDF file, Zarr store or JSON file, or none if unreadable."""
    try:
        if path.is_dir():
            return dict(json.loads((path / ".zattrs").read_bytes()))
        if path.suffix == ".json":
            return dict(json.loads(path.read_bytes()))
        with h5py.File(path, "r", locking=False) as file:
            return {name: _plain(value) for name, value in file.attrs.items()}
    except (OSError, KeyError, RuntimeError, TypeError, ValueError):
        return {}


def _plain(value: Any) -> Any:
    """Undo netCDF's ways: text is bytes, and one value is an array of one."""
    if isinstance(value, h5py.Empty):
        return ""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode()
    return _as_json_value(value) if isinstance(value, np.ndarray | np.generic) else value


def _as_json_value(value: np.ndarray[Any, Any] | np.generic) -> Any:
    return value.tolist()


def read_recipe(path: Path) -> dict[str, str]:
    """Return what tells this output's ensemble from others, or nothing if it is not ours."""
    try:
        return dict(json.loads(read_attrs(path)["recipe"]))
    except (KeyError, TypeError, ValueError):
        return {}


def write_description(path: Path, attrs: dict[str, Any]) -> None:
    """Write the JSON file that stands in for the attributes which npy and CSV files lack."""
    described = {name: value for name, value in attrs.items() if name != "Conventions"}
    described["checksum"] = _checksum(described)
    path.write_text(json.dumps(described, default=_as_json_value, indent=1))


def is_as_written(description: dict[str, Any]) -> bool:
    """Check what `read_attrs` found in such a file. Earlier releases wrote no checksum."""
    others = {name: value for name, value in description.items() if name != "checksum"}
    return "record" not in description or description.get("checksum") == _checksum(others)


def _checksum(description: dict[str, Any]) -> str:
    return checksum(json.dumps(description, default=_as_json_value).encode())
