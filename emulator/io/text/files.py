"""Open the small files that users write themselves: pathways, lists of cells and masks."""

import os
from pathlib import Path
from typing import Any

from emulator.base.messages import EmulatorError, byte_size
from emulator.io.paths import user_path

SIZE_LIMIT = 200_000_000  # bytes; 600 pathways of 750 years, one value a line, take 25 MB

# Digits and delimiters are the same in all other code pages. Latin-1 accepts any byte, so tables
# in those are read too, and only their labels suffer.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]

# How files start.
_NETCDF = (b"CDF\1", b"CDF\2", b"CDF\5", b"\x89HDF")
_WORKBOOK = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_GZIP = b"\x1f\x8b"
_NUMPY = b"\x93NUMPY"


def local_file(source: str | os.PathLike[str]) -> Path:
    """Return the path of an existing file, or refuse it."""
    if "://" in str(source):
        raise EmulatorError(f"{source} is not a local file. Download it first.")
    path = user_path(source)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on long names)
        raise EmulatorError(f"There is no file {source}.")
    if path.is_dir():
        raise EmulatorError(f"{source} is a folder and no file. Name one file in it.")
    return path


def is_netcdf(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(4) in _NETCDF


def open_netcdf(path: Path) -> Any:
    """Open a file with its times as numbers: xarray cannot decode `years since`."""
    import xarray as xr

    try:
        return xr.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False)
    except (OSError, ValueError) as error:
        raise EmulatorError(
            f"{path.name} cannot be read as netCDF. Is it another format, or cut short?"
        ) from error


def read_text(path: Path) -> str:
    """Return a file's text, in whichever encoding it was saved."""
    from charset_normalizer import from_bytes

    data = _read_bytes(path)
    if data.startswith((*_WORKBOOK, *_NETCDF, _GZIP, _NUMPY)):
        raise EmulatorError(f"{path.name} is a workbook or a binary file. Save its table as CSV.")
    # A table is no prose, and can look like noise in its true encoding. So the library is given no
    # sample to judge by, and takes the byte-order mark or the first encoding that fits every byte.
    matches = from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    return str(matches.best() or "").replace("\0", "")  # UTF-16 without its mark is full of these


def _read_bytes(path: Path) -> bytes:
    too_large = EmulatorError(
        f"{path.name} is larger than {byte_size(SIZE_LIMIT)}, the limit for text files. "
        "Save only the rows that you need."
    )
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise too_large
        with path.open("rb") as file:
            # A limit is reserved as memory at once, so set it only where the size is unknown.
            data = file.read(-1 if path.is_file() else SIZE_LIMIT + 1)
    except OSError as error:
        raise EmulatorError(f"{path.name} cannot be read: {error.strerror}.") from error
    if len(data) > SIZE_LIMIT:  # a pipe has no size until it is read
        raise too_large
    return data
