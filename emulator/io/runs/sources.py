"""From paths, globs, folders and xarray objects to undecoded, unread Datasets."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import h5py
import numpy as np
import xarray as xr
from xarray.backends import NetCDF4DataStore
from zlib_ng import zlib_ng as zlib

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, counted, listing, require, track
from emulator.io.cf.view import CFView
from emulator.io.files import netcdf_lock
from emulator.io.runs.names import from_attributes
from emulator.io.runs.reading import Reading

# --- How long a netCDF3 file must be.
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


# --- A quicker way to read the commonest kind of netCDF4 file: deflated, in chunks of whole maps.
#
# Inflating is most of the cost of reading, and the netCDF library does it on one thread at a time.
# Here only the stored bytes are fetched under a lock, and each thread inflates its own. Whatever is
# unusual or damaged is left to the library.

DEFLATED = [h5py.h5z.FILTER_DEFLATE]
ZLIB_ERROR = cast(type[Exception], zlib.error)  # its stub calls it an instance
SHUFFLED = [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]


def slice_if_possible(positions: Array) -> Array | slice:
    """Turn consecutive positions into a slice, which selects them without a copy."""
    if np.all(np.diff(positions) == 1):
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def _inflate(stored: bytes, is_shuffled: bool, out: Array) -> None:
    """Fill `out`, which is contiguous and has the shape of a chunk."""
    inflated = np.frombuffer(zlib.decompress(stored, bufsize=out.nbytes), "u1")
    by_value = out.reshape(-1, 1).view("u1")
    if is_shuffled:  # the first bytes of all values, then the second, and so on
        for byte, plane in enumerate(inflated.reshape(by_value.shape[::-1])):
            by_value[:, byte] = plane
    else:
        by_value[...] = inflated.reshape(by_value.shape)


def read_steps(
    path: Path,
    name: str,
    shape: tuple[int, ...],
    steps: Array,
    lock: AbstractContextManager[object],
) -> Array | None:
    """Return `steps` of the first dimension of a variable of this shape, or None if we cannot."""
    try:
        with lock, h5py.File(path, "r", locking=False) as file:
            dataset = file[name]
            storage = dataset.id.get_create_plist()
            filters = [storage.get_filter(number)[0] for number in range(storage.get_nfilters())]
            if dataset.shape != shape or filters not in (DEFLATED, SHUFFLED):
                return None
            if dataset.chunks[1:] != shape[1:] or not dataset.dtype.isnative:
                return None
            length = dataset.chunks[0]
            starts, chunk_of_step = np.unique(steps - steps % length, return_inverse=True)
            corner = (0,) * (len(shape) - 1)
            chunks = [dataset.id.read_direct_chunk((start, *corner)) for start in starts.tolist()]
            values = np.empty((len(starts), length, *shape[1:]), dataset.dtype)
        for out, (skipped_filters, stored) in zip(values, chunks, strict=True):
            if skipped_filters:
                return None
            _inflate(stored, filters == SHUFFLED, out)
    except (OSError, RuntimeError, KeyError, ValueError, ZLIB_ERROR):
        return None
    return values.reshape(-1, *shape[1:])[
        slice_if_possible(chunk_of_step * length + steps % length)
    ]


# --- From paths, globs, folders and xarray objects to undecoded, unread Datasets.

NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zmetadata")
IN_MEMORY = "the xarray Dataset"

Given = str | xr.Dataset | xr.DataArray  # a string is a path, a glob or a folder
Item = Path | xr.Dataset | xr.DataArray  # one file, store or object


@dataclass(frozen=True, eq=False)
class Source(CFView):
    """A file, store or Dataset, with its attributes undecoded and its values unread.

    Its `name` is for messages: that of the file, with folders only if another file has it too.
    """

    path: Path | None
    close: Callable[[], None] = lambda: None  # closes a file of ours, which xarray then reopens
    is_plain_file: bool = False  # we opened it, so its values are surely those in the file
    _users: list[None] = field(default_factory=list)  # one for each `in_use` block under way

    @property
    def file_name(self) -> str:
        return self.path.name if self.path else ""

    @property
    def is_our_output(self) -> bool:
        return {"emulator_version", "model_hash"} <= set(self.data.attrs)

    def read_quickly(self, name: str, steps: Array) -> Array | None:
        """Return steps of a variable's first dimension as stored, if its file has a quick way."""
        variable = self.data.variables[name]
        if not (self.path and self.is_plain_file and variable.encoding.get("zlib")):
            return None
        return read_steps(self.path, name, variable.shape, steps, netcdf_lock)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Lock the netCDF library, and name the file in any error that reading it raises.

        The outermost block closes the file, because each open one holds a cache of its chunks.
        """
        with netcdf_lock, _naming_errors(self.name):
            self._users.append(None)
            try:
                yield
            finally:
                self._users.pop()
                if not self._users:
                    self.close()


@contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        cause = getattr(error, "strerror", None) or error
        raise EmulatorError(
            f"{name} cannot be read as netCDF or Zarr ({cause}). If it is damaged or its "
            "download was cut short, fetch it again; otherwise leave it out."
        ) from error


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ZARR_MARKERS)


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not is_zarr(path):
            yield from _walk(path)
        elif path.is_dir() or path.suffix.lower() in NETCDF_SUFFIXES:
            yield path


def _paths(text: str) -> Iterator[Path]:
    if re.match(r"\w[\w+.-]+:(//|:)", text):
        raise EmulatorError(f"{text} is a URL. Only local files are read: download it first.")
    literal = os.path.expanduser(text)  # noqa: PTH111 (Path would turn "" into ".")
    # A name that exists is taken as it is, even if it has the brackets or stars of a glob.
    matches = [literal] if os.path.lexists(literal) else glob.glob(literal, recursive=True)  # noqa: PTH207
    if not matches:
        raise EmulatorError(f"No file or folder matches {text!r}.")
    found = []
    for path in map(Path, sorted(matches)):
        with _naming_errors(path.name):
            found += list(_walk(path)) if path.is_dir() and not is_zarr(path) else [path]
    if not found:
        raise EmulatorError(f"{text} holds no netCDF file (*.nc) or Zarr store.")
    yield from found


def flatten(sources: object) -> list[Given]:
    """List the paths, globs and xarray objects that the user gave, however they were nested."""
    if isinstance(sources, xr.Dataset | xr.DataArray):
        return [sources]
    if isinstance(sources, str | os.PathLike):
        return [os.fspath(sources)]
    if isinstance(sources, Iterable) and not isinstance(sources, Mapping | bytes):
        return [given for source in sources for given in flatten(source)]
    raise EmulatorError(
        "Training data is a path, glob, folder or xarray Dataset, a list of them, or "
        f"{{run name: those}}, not {type(sources).__name__}."
    )


def key_of(item: Item) -> object:
    """Return what is equal for two spellings of one file, and for one object given twice."""
    return os.path.realpath(item) if isinstance(item, Path) else id(item)


def distinct(items: Iterable[Item]) -> list[Item]:
    """Return each item once, the files in order of name."""
    ordered = sorted(items, key=lambda item: item.name if isinstance(item, Path) else "")
    return list({key_of(item): item for item in ordered}.values())


def expand(sources: object) -> list[Item]:
    """List the files and xarray objects in `sources`, each once."""
    items: list[Item] = []
    for given in flatten(sources):
        items += _paths(given) if isinstance(given, str) else [given]
    return distinct(items)


def path_of(item: Item) -> Path | None:
    """Return the item's file. xarray remembers that from which it opened a Dataset."""
    if isinstance(item, Path):
        return item
    return Path(str(item.encoding["source"])) if item.encoding.get("source") else None


def open_source(item: Item, name: str = "") -> Source:
    """Open an item. Messages will call it `name`, which is by default that of its file."""
    path = path_of(item)
    name = name or (path.name if path else IN_MEMORY)
    if isinstance(item, xr.DataArray):
        return Source(name, item.to_dataset(name=item.name or "unnamed"), path)
    if isinstance(item, xr.Dataset):
        return Source(name, item, path)
    with netcdf_lock, _naming_errors(name):
        if item.is_dir():
            require("zarr", "zarr")
            data = xr.open_dataset(item, engine="zarr", decode_cf=False, consolidated=False)
            return Source(name, data, item)
        return _open_netcdf(item, name)


def _open_netcdf(path: Path, name: str) -> Source:
    store = NetCDF4DataStore.open(str(path.absolute()))  # type: ignore[no-untyped-call]
    with closing(store):
        if lacking := missing_bytes(path):
            raise OSError(f"it is {counted(lacking, 'byte')} shorter than its header says")
        # Nothing is ever looked up by label, and the indexes for that cost more than the rest.
        data = xr.open_dataset(
            store, engine="store", decode_cf=False, cache=False, create_default_indexes=False
        )
        source = Source(name, data, path, store.close, is_plain_file=True)
        _load_axes(source)
    return source


def _load_axes(source: Source) -> None:
    """Read the axes and their bounds while the file is open, to save opening it again for them."""
    variables = source.data.variables
    for name in source.names:
        if source.dims(name) == (name,):
            variables[name].load()
            bounds = source.bounds(name)
            if bounds and variables[bounds].ndim == 2:
                variables[bounds].load()


# --- Open all that the user gave, under names that tell it apart, and leave out our own output.

# The paths, globs and objects of each run, or all under None if the reader is to find the runs.
Groups = Mapping[str | None, object]


def list_groups(sources: object) -> Groups:
    if isinstance(sources, Mapping) and not isinstance(sources, xr.Dataset):
        return {str(name): flatten(part) for name, part in sources.items()}
    return {None: flatten(sources)}


def _with_folders(path: Path, folders: int) -> str:
    return Path(*path.absolute().parts[-1 - folders :]).as_posix()


def _file_names(paths: set[Path]) -> dict[Path, str]:
    """Name each file with as few of its folders as tell it from the others."""
    names: dict[Path, str] = {}
    deepest = max((len(path.absolute().parts) for path in paths), default=0)
    for folders in range(deepest):
        tried = {path: _with_folders(path, folders) for path in paths - set(names)}
        counts = Counter(tried.values())
        names |= {path: name for path, name in tried.items() if counts[name] == 1}
    return {path: names.get(path, str(path)) for path in paths}


def _object_name(item: xr.Dataset | xr.DataArray) -> str:
    variables = [item.name] if isinstance(item, xr.DataArray) else item.data_vars
    fields = [name for name in variables if name and not str(name).endswith(("bnds", "bounds"))]
    labels = filter(None, from_attributes(item.attrs))
    return " ".join([f"{IN_MEMORY} of {listing(fields, 3)}", *labels])


def source_names(items: list[Item]) -> list[str]:
    """Return a different name for each item. Objects in memory are named by what they hold."""
    paths = [path_of(item) for item in items]
    files = _file_names({path for path in paths if path})
    are_several_objects = paths.count(None) > 1
    names = []
    for item, path in zip(items, paths, strict=True):
        if path:
            names.append(files[path])
        elif are_several_objects and not isinstance(item, Path):
            names.append(_object_name(item))
        else:
            names.append(IN_MEMORY)
    counts = Counter(names)
    return [
        name if counts[name] == 1 or path else f"{name} (number {place})"
        for place, (name, path) in enumerate(zip(names, paths, strict=True), 1)
    ]


def _without_our_output(
    searches: list[list[Item]], opened: dict[object, Source], reading: Reading
) -> list[Source]:
    """Skip generated files that a folder or glob turned up beside others."""
    wanted: list[Item] = []
    for found in searches:
        foreign = [item for item in found if not opened[key_of(item)].is_our_output]
        wanted += foreign or found
    kept = [opened[key_of(item)] for item in distinct(wanted)]
    for source in {opened[key_of(item)] for found in searches for item in found} - set(kept):
        reading.note(
            source.name, "skipped, as this package generated it. To train on it, name it outright."
        )
    return kept


def open_groups(groups: Groups, reading: Reading) -> dict[str | None, list[Source]]:
    """Open each file once, even if several runs hold it."""
    searches = {run: [expand(given) for given in flatten(part)] for run, part in groups.items()}
    items = distinct(item for run in searches.values() for found in run for item in found)
    named = list(zip(items, source_names(items), strict=True))
    opened = {key_of(item): open_source(item, name) for item, name in track(named, "Opening")}
    return {run: _without_our_output(found, opened, reading) for run, found in searches.items()}
