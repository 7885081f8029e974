"""What our HDF5 files share: a checksummed JSON header, and arrays that are read tile by tile.

Nothing in a file is trusted. A check that fails raises ValueError, which `reading` reports as
damage to the file.
"""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from zlib_ng import zlib_ng as zlib  # the same format as the built-in, in half the time

from emulator.core.arrays import Array, checksum
from emulator.core.grid import Coordinate, Grid
from emulator.core.messages import EmulatorError
from emulator.core.threads import Pool

# Writing, which the netCDF writer shares: portable HDF5, with chunks deflated by us.

PORTABLE = ("v108", "v108")  # with "latest", Debian's ncdump, cdo and R cannot open the file


def deflate(chunk: Array, level: int = 1) -> bytes:
    """Do what HDF5's shuffle and gzip filters do, but outside its global lock, so on any thread."""
    # To shuffle is to put the first bytes of all values together, then the second, and so on.
    planes = np.ascontiguousarray(chunk).view("u1").reshape(-1, chunk.itemsize).T
    # Noise holds runs but hardly any repeats: not searching for them is faster and no larger.
    strategy = zlib.Z_RLE if level == 1 else zlib.Z_DEFAULT_STRATEGY
    packer = zlib.compressobj(level, memLevel=9, strategy=strategy)
    parts = []
    for plane in planes:
        parts.append(packer.compress(plane.copy().data))
        parts.append(packer.flush(zlib.Z_BLOCK))  # the planes differ, so each gets its own codes
    return b"".join([*parts, packer.flush()])


class _QuietFile(io.FileIO):
    """Keeps a failure to write from HDF5, which crashes when it cannot close a file."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)  # whose frames point into HDF5's buffers
        return size

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def writing(path: Path, mode: str) -> Iterator[h5py.File]:
    """Open a file that only we know of. Every failure to write it surfaces as an OSError."""
    with _QuietFile(path, "w+" if mode == "w" else "r+") as raw:
        try:
            with h5py.File(raw, mode, libver=PORTABLE, track_order=True) as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure


def reading(path: Path) -> h5py.File:
    """Open without a lock: files are never changed in place, and clusters often refuse locks."""
    try:
        return h5py.File(path, "r", locking=False, rdcc_nbytes=0)
    except OSError as error:
        if "locking" not in str(error):
            raise
        # The user has it open in h5py or h5netcdf, and all handles on a file must lock alike.
        return h5py.File(path, "r", rdcc_nbytes=0)


# Headers and tiles.

DEFLATE_LIMIT = 1032  # deflate cannot shrink anything more than this many times
FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
READ_ERRORS = OSError, RuntimeError, ValueError, TypeError, LookupError, ArithmeticError


def need(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


@dataclass(frozen=True)
class FileType:
    """One of our kinds of file."""

    tag: str  # its attribute `format`
    noun: str  # what messages call it
    command: str  # what makes one
    reader: str  # what opens one

    def open(self, path: Path) -> h5py.File:
        if not path.is_file():
            raise EmulatorError(
                f"There is no {self.noun} {path}. Check the name, or run `{self.command}`."
            )
        try:
            return reading(path)
        except PermissionError as error:
            raise EmulatorError(f"{path} may not be read. Check its permissions.") from error
        except READ_ERRORS as error:
            if h5py.is_hdf5(path):
                raise self.damaged(path, error) from error
            raise self._foreign(path, ": it is not HDF5, or its start is damaged") from error

    def damaged(self, path: Path, cause: Exception) -> EmulatorError:
        return EmulatorError(
            f"{path} is damaged or incomplete ({cause}). Copy it again, or make it again with "
            f"`{self.command}`."
        )

    def _foreign(self, path: Path, cause: str = "") -> EmulatorError:
        return EmulatorError(
            f"{path} is not an emulator's {self.noun}{cause}. Make one with `{self.command}`."
        )

    def read_header(self, path: Path, file: h5py.File, newest: int) -> tuple[int, dict[str, Any]]:
        """Return the file's format version, and its header once that has passed its checksum."""
        tag = text_attribute(file, "format")
        if tag != self.tag:
            other = next((one for one in (MODEL, WEATHER_FILE) if one.tag == tag), None)
            raise self._foreign(
                path, f", but a {other.noun} ({other.reader} opens it)" if other else ""
            )
        version = int(file.attrs["format_version"])
        refuse_newer(path, "format", version, newest)
        text = checked_dataset(file, "header", "S1")[...].tobytes()
        expected = text_attribute(file, "header_checksum")
        need(checksum(text) == expected, "the header fails its checksum")
        return version, json.loads(text)

    def write_header(
        self, file: h5py.File, version: int, header: Mapping[str, Any], content_hash: str
    ) -> None:
        text = json.dumps(header).encode()
        attributes = {"format": self.tag, "hash": content_hash, "header_checksum": checksum(text)}
        file.attrs["format_version"] = np.int32(version)
        file.attrs.update({key: np.bytes_(value) for key, value in attributes.items()})
        write_whole(file, "header", np.frombuffer(text, "S1"))


MODEL = FileType("climate-field-emulator", "model file", "emulator train", "emulator.load")
WEATHER_FILE = FileType(
    "climate-field-emulator weather", "weather file", "emulator weather", "emulator.load_weather"
)


class OpenFile:
    """A file that is held open for reading.

    A copy, pickled or not, holds no handle: it opens the file for each read, and checks that the
    content is still the same.
    """

    def __init__(self, file_type: FileType, path: Path, once_closed: str) -> None:
        """`once_closed` is the advice to someone who reads after `close`."""
        self.file_type = file_type
        self.path = path.absolute()
        self._once_closed = once_closed
        self._closed = False
        self._handle: h5py.File | None = file_type.open(path)
        self._hash = ""
        try:
            with self.reading() as file:
                self._hash = text_attribute(file, "hash")
        except BaseException:
            self.close()
            raise

    def __getstate__(self) -> dict[str, Any]:
        self.check_open()
        return vars(self) | {"_handle": None}

    def close(self) -> None:
        self._closed = True
        if self._handle is not None:
            self._handle.close()

    def check_open(self) -> None:
        if self._closed:
            raise EmulatorError(f"{self.path} is closed. {self._once_closed}")

    @contextmanager
    def reading(self) -> Iterator[h5py.File]:
        """Yield the file. Whatever trips up a read, the user gets one kind of message."""
        self.check_open()
        is_copy = self._handle is None
        file = self.file_type.open(self.path) if is_copy else self._handle
        try:
            if is_copy and text_attribute(file, "hash") != self._hash:
                raise EmulatorError(
                    f"{self.path} has changed since it was opened. Open it again, and keep it "
                    "in place while workers read it."
                )
            yield file
        except READ_ERRORS as error:
            self.check_open()  # another thread may have closed it
            raise self.file_type.damaged(self.path, error) from error
        finally:
            if is_copy and file is not None:
                file.close()


def text_attribute(file: h5py.File, name: str) -> str:
    """Read a fixed-length attribute. Variable-length ones have no checksum, so we write none."""
    if name not in file.attrs or file.attrs.get_id(name).dtype.kind != "S":
        return ""
    return bytes(file.attrs[name]).decode()


def refuse_newer(path: Path, part: str, found: int, known: int) -> None:
    need(found >= 1, f"it names {part} version {found}")
    if found > known:
        raise EmulatorError(
            f"{path} has {part} version {found}, which is newer than this release reads ({known}). "
            "Upgrade climate-field-emulator."
        )


def checked_dataset(
    file: h5py.File, name: str, dtype: str | None = None, shape: tuple[int, ...] | None = None
) -> h5py.Dataset:
    """Return a dataset that is safe to read: in this file, of plain values and a possible size."""
    link = None if "/" in name else file.get(name, getlink=True)
    need(isinstance(link, h5py.HardLink), f"{name} is missing, or is only a link")
    dataset = file[name]
    need(isinstance(dataset, h5py.Dataset) and dataset.shape, f"{name} is no array")
    need(not (dataset.is_virtual or dataset.external), f"{name} is stored in another file")
    storage = dataset.id.get_create_plist()
    filters = {storage.get_filter(i)[0] for i in range(storage.get_nfilters())}
    need(filters <= FILTERS, f"{name} needs a filter plug-in")
    found = dataset.dtype
    need(found == dtype if dtype else found.kind in "fiuS", f"{name} has the type {found}")
    need(shape in (None, dataset.shape), f"{name} has the shape {dataset.shape}, not {shape}")
    largest = max(prod(dataset.shape), prod(dataset.chunks or ())) * found.itemsize
    possible = DEFLATE_LIMIT * file.id.get_filesize()
    need(largest <= possible, f"{name} is larger than the file can hold")
    return dataset


def write_whole(file: h5py.File, name: str, array: Array) -> None:
    file.create_dataset(name, data=array, compression="gzip", shuffle=True)


def create_tiled(
    file: h5py.File, name: str, shape: tuple[int, ...], dtype: str, tile: tuple[int, ...]
) -> h5py.Dataset:
    return file.create_dataset(name, shape, dtype, chunks=tile, compression="gzip", shuffle=True)


def write_tiles(
    dataset: h5py.Dataset, tiles: Iterable[tuple[tuple[int, ...], Array]], pool: Pool
) -> None:
    """Write tiles, each given with its corner. They are compressed on the pool's threads."""
    whole = dataset.chunks

    def compress(tile: tuple[tuple[int, ...], Array]) -> tuple[tuple[int, ...], bytes]:
        corner, values = tile
        values = values.reshape((1,) * (len(whole) - values.ndim) + values.shape)
        padding = [(0, full - size) for full, size in zip(whole, values.shape, strict=True)]
        return corner, deflate(np.pad(values, padding))

    for corner, data in pool.map(compress, tiles):
        dataset.id.write_direct_chunk(corner, data)


# A grid as our files hold it: a part of the JSON header, and some arrays. This never changes.


def grid_to_json(grid: Grid) -> dict[str, Any]:
    return {
        "dims": list(grid.dims),
        "shape": [int(size) for size in grid.shape],
        "lat_name": grid.lat_name,
        "lon_name": grid.lon_name,
        "coords": [
            {"name": name, "dims": list(coord.dims), "attrs": coord.attrs}
            for name, coord in grid.coords.items()
        ],
    }


def grid_arrays(grid: Grid) -> dict[str, Array]:
    """Return the grid's datasets, by name."""
    arrays = {"grid_index": grid.index, "grid_area": grid.area}
    for number, coord in enumerate(grid.coords.values()):
        arrays[f"grid_coord_{number}"] = coord.values
    return {name: _storable(array) for name, array in arrays.items()}


def grid_checksums(grid: Grid) -> dict[str, list[str]]:
    return {name: [checksum(array)] for name, array in grid_arrays(grid).items()}


def _storable(array: Array) -> Array:
    """Return it little-endian, with text as UTF-8 and a scalar as one element."""
    array = np.atleast_1d(array)
    if array.dtype.kind == "U":
        return np.char.encode(array, "utf-8")
    return array.astype("u1" if array.dtype.kind == "b" else array.dtype.newbyteorder("<"))


def read_grid(
    file: h5py.File, content: Mapping[str, Any], checksums: Mapping[str, list[str]]
) -> Grid:
    """Read and check a grid, given its part of the header."""

    def read(name: str) -> Array:
        array: Array = checked_dataset(file, name)[...]
        need([checksum(array)] == checksums[name], f"{name} fails its checksum")
        return array

    dims = tuple(content["dims"])
    shape = tuple(content["shape"])
    sizes = dict(zip(dims, shape, strict=True))
    coords = {}
    for number, coord in enumerate(content["coords"]):
        values = read(f"grid_coord_{number}")
        if values.dtype.kind == "S":
            values = np.char.decode(values, "utf-8")
        if not coord["dims"]:
            values = values.reshape(())
        for dim, size in zip(coord["dims"], values.shape, strict=True):
            need(sizes.setdefault(dim, size) == size, f"{coord['name']} does not fit the grid")
        coords[coord["name"]] = Coordinate(tuple(coord["dims"]), values, dict(coord["attrs"]))

    index = read("grid_index")
    area = read("grid_area")
    need(
        index.dtype == "i8"
        and index.ndim == 1
        and 0 <= index[0] <= index[-1] < prod(shape)
        and (index[1:] > index[:-1]).all()
        and area.shape == index.shape
        and (area >= 0).all(),
        "the cells do not fit the grid",
    )
    grid = Grid(dims, shape, coords, content["lat_name"], content["lon_name"], index, area)
    need(np.isfinite(grid.lat + grid.lon).all(), "a cell has no position")
    return grid
