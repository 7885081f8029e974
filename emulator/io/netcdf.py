"""Open and read netCDF files, where the library alone would crash, mislead or be slow."""

import mmap
import os
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, prod
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import h5py
import netCDF4
import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore
from zlib_ng import zlib_ng as zlib

from emulator.core.arrays import Array, slice_if_possible, tiles
from emulator.core.messages import EmulatorError, counted
from emulator.io.files import NETCDF_STARTS


def is_netcdf(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(4) in NETCDF_STARTS


def open_netcdf(path: Path) -> xr.Dataset:
    """Open a file with its times as numbers: xarray cannot decode `years since`."""
    try:
        store = open_store(path)
        return xr.open_dataset(store, engine="store", decode_times=False, decode_timedelta=False)
    except (OSError, ValueError) as error:
        raise EmulatorError(
            f"{path.name} cannot be read as netCDF. Is it another format, or cut short?"
        ) from error


def open_store(path: Path) -> NetCDF4DataStore:
    """Open a whole file for xarray, or raise OSError. Once closed, it reopens when it is read."""
    path = path.absolute()
    opener = _open_a_view if _has_text(path) else netCDF4.Dataset
    store = NetCDF4DataStore(CachingFileManager(opener, str(path)))  # type: ignore[no-untyped-call]
    if lacking := missing_bytes(path):
        store.close()  # type: ignore[no-untyped-call]
        raise OSError(f"it is {counted(lacking, 'byte')} shorter than its header says")
    return store


def _has_text(path: Path) -> bool:
    """Tell whether any variable holds text of varying length, as the names of stations do."""
    with suppress(OSError), h5py.File(path, "r", locking=False) as file:
        return any(getattr(item, "dtype", None) == np.object_ for item in file.values())
    return h5py.is_hdf5(path) is True  # if h5py cannot tell, take the safe way


def _open_a_view(path: str) -> netCDF4.Dataset:
    """Open a file through memory, so that HDF5 takes it for another file.

    Handles on one file share its text variables. Once one of them is closed while the user still
    holds another, the next opening crashes Python.
    """
    with Path(path).open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return netCDF4.Dataset(path, memory=mapped)


# How long a netCDF3 file must be.
#
# The netCDF library reads the missing end of such a file as zeros, and does not say where the
# values lie. So we walk the header ourselves, as the "File Format Specifications" of the netCDF
# User's Guide lay it out, for its three versions: classic, 64-bit offset and CDF-5.

TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}


class _Extent(NamedTuple):
    """Where a variable's values lie, in bytes. For a record variable, those of the first record."""

    start: int
    size: int
    has_records: bool


def _padded(size: int) -> int:
    return size + -size % 4


class _Header:
    def __init__(self, file: BinaryIO, version: int) -> None:
        self.file = file
        self.count_bytes = 8 if version == 5 else 4
        self.offset_bytes = 4 if version == 1 else 8

    def integer(self, size: int) -> int:
        return int.from_bytes(self.file.read(size), "big")

    def count(self) -> int:
        return self.integer(self.count_bytes)

    def entries(self) -> range:
        """Begin a list of dimensions, attributes or variables."""
        self.integer(4)  # a tag that says which
        return range(self.count())

    def skip_values(self, item_bytes: int = 1) -> None:
        self.file.seek(_padded(self.count() * item_bytes), 1)

    def skip_attributes(self) -> None:
        for _ in self.entries():
            self.skip_values()  # the name
            self.skip_values(TYPE_BYTES[self.integer(4)])

    def dimension(self) -> int:
        """Return the next dimension's length, which is 0 for that of the records."""
        self.skip_values()
        return self.count()

    def variable(self, lengths: list[int]) -> _Extent:
        self.skip_values()
        shape = [lengths[self.count()] for _ in range(self.count())]
        self.skip_attributes()
        item_bytes = TYPE_BYTES[self.integer(4)]
        self.count()  # the stated size, which overflows for a large variable
        start = self.integer(self.offset_bytes)
        size = item_bytes * prod(length for length in shape if length)
        return _Extent(start, size, has_records=0 in shape)


def missing_bytes(path: Path) -> int:
    """Return how much of its values a file that the library can open lacks; 0 if not netCDF3."""
    with path.open("rb") as file:
        magic = file.read(4)
        if not magic.startswith(b"CDF"):
            return 0
        header = _Header(file, version=magic[3])
        records = header.count()
        lengths = [header.dimension() for _ in header.entries()]
        header.skip_attributes()
        extents = [header.variable(lengths) for _ in header.entries()]

    sizes = [extent.size for extent in extents if extent.has_records]
    record_bytes = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
    ends = [
        extent.start + extent.size + ((records - 1) * record_bytes if extent.has_records else 0)
        for extent in extents
    ]
    return max(0, max(ends, default=0) - path.stat().st_size)


# A quicker way to read the commonest kind of netCDF4 file: deflated, with or without shuffling.
#
# Inflating is most of the cost of reading, and the netCDF library does it on one thread at a time.
# Here HDF5 is asked once where the chunks lie, and each thread then fetches and inflates its own.
# Whatever is unusual or damaged is left to the library.

DEFLATED = [h5py.h5z.FILTER_DEFLATE]
SHUFFLED = [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]
ZLIB_ERROR = cast(type[Exception], zlib.error)  # its stub calls it an instance
MOST_CHUNKS = 2**22  # of one variable, since listing each takes 100 bytes
INFLATED_VALUES = 2**16  # of small chunks, which are put in order together


@dataclass(frozen=True, eq=False)
class Deflated:
    """Where the deflated chunks of one variable lie in a file."""

    path: Path
    dtype: np.dtype
    lengths: tuple[int, ...]  # of a chunk
    is_shuffled: bool
    spans: Array  # (chunks along each dimension..., 2): the first byte, and how many there are

    @classmethod
    def find(cls, path: Path, name: str, shape: tuple[int, ...]) -> "Deflated | None":
        """Return None unless the variable is stored in this way, and has this `shape`."""
        listed = array("q")

        def note(chunk: h5py.h5d.StoreInfo) -> None:
            corner, skipped_filters, start, size = chunk
            listed.extend((*corner, start, 0 if skipped_filters else size))

        try:
            with h5py.File(path, "r", locking=False) as file:
                dataset = file[name]
                storage = dataset.id.get_create_plist()
                filters = [storage.get_filter(n)[0] for n in range(storage.get_nfilters())]
                dtype, lengths = dataset.dtype, dataset.chunks
                if dataset.shape != shape or filters not in (DEFLATED, SHUFFLED):
                    return None
                if dataset.maxshape[1:] != shape[1:]:  # HDF5 may then list chunks in wrong places
                    return None
                counts = [ceil(size / n) for size, n in zip(shape, lengths, strict=True)]
                if prod(counts) > MOST_CHUNKS or not dtype.isnative:
                    return None
                dataset.id.chunk_iter(note)
        except (OSError, RuntimeError, KeyError):
            return None
        rows = np.frombuffer(listed, "i8").reshape(-1, len(shape) + 2)
        spans = np.zeros((*counts, 2), "i8")  # a chunk that was never written has no bytes
        spans[*(rows[:, :-2] // lengths).T] = rows[:, -2:]
        return cls(path, dtype, lengths, filters == SHUFFLED, spans)

    def read(self, wanted: Sequence[Array]) -> Array | None:
        """Return the `wanted` positions along each dimension, or None if a chunk will not inflate.

        All the chunks that have any of them are held at once.
        """
        numbers = [np.unique(some // n) for some, n in zip(wanted, self.lengths, strict=True)]
        counts = [len(some) for some in numbers]
        spans = self.spans[np.ix_(*numbers)].reshape(-1, 2)
        values = np.empty((*counts, *self.lengths), self.dtype)
        chunks = values.reshape(len(spans), -1)
        try:
            with self.path.open("rb") as file:
                for group in tiles(len(spans), ceil(INFLATED_VALUES / prod(self.lengths))):
                    self._inflate(file, spans[group], chunks[group])
        except (OSError, ValueError, ZLIB_ERROR):
            return None
        # Lay the chunks side by side, which takes no copy if each has whole maps.
        pairs = np.arange(values.ndim).reshape(2, -1).T.ravel()
        values = values.transpose(pairs).reshape(np.multiply(counts, self.lengths))
        for axis, (some, own, n) in enumerate(zip(wanted, numbers, self.lengths, strict=True)):
            places = np.searchsorted(own, some // n) * n + some % n
            values = values[(slice(None),) * axis + (slice_if_possible(places),)]
        return values

    def _inflate(self, file: BinaryIO, spans: Array, out: Array) -> None:
        """Fill `out` (chunks, values), which is contiguous."""
        size = out[0].nbytes
        chunks = []
        for start, stored in spans.tolist():
            file.seek(start)
            chunks.append(zlib.decompress(file.read(stored), zlib.MAX_WBITS, size))
        if set(map(len, chunks)) != {size}:
            raise ValueError("a chunk has the wrong length")
        inflated = np.frombuffer(b"".join(chunks), "u1")
        by_value = out[..., None].view("u1")
        if self.is_shuffled:  # the first bytes of all a chunk's values, then the second, and so on
            planes = inflated.reshape(len(out), out.itemsize, -1)
            for byte in range(out.itemsize):
                by_value[..., byte] = planes[:, byte]
        else:
            by_value[...] = inflated.reshape(by_value.shape)
