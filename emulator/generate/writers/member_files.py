"""How the files of members are named, and what existing output says about itself.

A member is one netCDF file, `member_0007.nc`. In any other format it is several files without
attributes, such as `member_0007_pr.npy`, and `member_0007.json` describes them.
"""

import hashlib
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from emulator.core.arrays import checksum
from emulator.io import hdf5
from emulator.io.files import file_safe

# Of the members' files that a JSON file describes.
DESCRIBED_SUFFIXES = (".npy", ".txt", ".csv", ".WTH", ".met")
_NAME = re.compile(r"member_(\d{4}|[1-9]\d{4,9})(\.nc|\.json|_.+)", re.ASCII)


def last_ending(format: str) -> str:
    """Return the ending of the file that describes a member. It appears after any others."""
    return ".nc" if format == "netcdf" else ".json"


def member_file(member: int, ending: str) -> str:
    return f"member_{member:04d}{ending}"


def described_file(member: int, label: str, suffix: str) -> str:
    """Name one of a member's several files. `label` tells them apart: a variable, or a site."""
    return member_file(member, f"_{file_safe(label)}{suffix}")


def member_of(name: str) -> int | None:
    """Return the member that a file of this name belongs to, if any."""
    match = _NAME.fullmatch(name)
    if match and (match[2].startswith(".") or name.endswith(DESCRIBED_SUFFIXES)):
        return int(match[1])
    return None


def description_of(file: Path) -> Path:
    """Return the file that holds this one's attributes: a JSON file, or else itself."""
    member = member_of(file.name)
    of_means = file.with_name(f"{file.name}.json")  # NAME.json may be the user's file of regions
    if file.suffix.lower() == ".csv" and (member is None or of_means.exists()):
        return of_means
    if member is not None and file.suffix in DESCRIBED_SUFFIXES:
        return file.with_name(member_file(member, ".json"))
    return file


def files_described_by(description: Path) -> list[Path]:
    """Return a member's netCDF file, or its JSON file and then the files which that lists.

    Any other file with the member's number, such as `member_0000_runoff.npy`, is the user's.
    """
    member = member_of(description.name)
    if member is None or description.suffix != ".json":
        return [description]
    listed = read_attrs(description).get("checksums", ())
    own = [name for name in listed if member_of(name) == member and Path(name).name == name]
    return [description, *map(description.with_name, own)]


def descriptions_among(files: list[Path]) -> list[Path]:
    return [file for file in files if description_of(file) == file]


def files_by_member(folder: Path) -> dict[int, list[Path]]:
    """List a folder's members with their files of any format, all in order."""
    found = defaultdict(list)
    for path in sorted(folder.glob("member_*")):
        member = member_of(path.name)
        if member is not None:
            found[member].append(path)
    return dict(sorted(found.items()))


def read_attrs(path: Path) -> dict[str, Any]:
    """Return the attributes of a netCDF file, Zarr store or JSON file, or none if unreadable."""
    try:
        if path.is_dir():
            return dict(json.loads((path / ".zattrs").read_bytes()))
        if path.suffix == ".json":
            return dict(json.loads(path.read_bytes()))
        with hdf5.reading(path) as file:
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
    return recipe_in(read_attrs(path))


def recipe_in(attrs: dict[str, Any]) -> dict[str, str]:
    try:
        return dict(json.loads(attrs["recipe"]))
    except (KeyError, TypeError, ValueError):
        return {}


def write_description(path: Path, attrs: dict[str, Any]) -> None:
    """Write the JSON file that stands in for the attributes which other files lack."""
    described = {name: value for name, value in attrs.items() if name != "Conventions"}
    described["checksum"] = _checksum(described)
    path.write_text(json.dumps(described, default=_as_json_value, indent=1))


def is_as_written(description: dict[str, Any]) -> bool:
    """Check what `read_attrs` found in such a file."""
    others = {name: value for name, value in description.items() if name != "checksum"}
    return description.get("checksum") == _checksum(others)


def is_edited_table(path: Path, attrs: dict[str, Any]) -> bool:
    """Tell whether this is a CSV file, but not the one that its description was written for."""
    if path.suffix.lower() != ".csv" or "sha256" not in attrs:
        return False
    with path.open("rb") as file:
        return bool(hashlib.file_digest(file, "sha256").hexdigest() != attrs["sha256"])


def _checksum(description: dict[str, Any]) -> str:
    return checksum(json.dumps(description, default=_as_json_value).encode())
