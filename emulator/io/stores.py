"""Read a Zarr store that lies at an address, through the cache of downloads.

Two things set this apart from `xarray.open_zarr(url)`. zarr reads a chunk that is absent as NaN, so
here it is an error, as is one that will not decode. And a chunk of an archive holds the whole globe
for decades, so it is decoded once, into scratch space, from which a few years are read at a time.
"""

import asyncio
import json
import re
import struct
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from itertools import product
from math import inf
from operator import ge
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from emulator.core.arrays import Array, slice_if_possible
from emulator.core.messages import EmulatorError, listing, require
from emulator.core.scratch import ScratchSpace, scratch_space
from emulator.io.downloads import (
    NotFoundError,
    fetch,
    forget,
    is_cached,
    is_url,
    plain_address,
    without_secrets,
)

METADATA = (".zmetadata", "zarr.json")  # consolidated, in Zarr 2 and in Zarr 3
LONG_CHUNK = 60  # steps of whole maps. Shorter chunks are read as they are, several at a time.
OTHER_RUN = "Choose another member or experiment."
MOST_EXPECTED = 2**33  # bytes: of a store that is larger, only a part can be meant


class Origin(NamedTuple):
    """What a model records of a file or store that was fetched."""

    address: str
    version: str  # the catalogue's, or else the server's ETag or time of change
    licence: str = ""


class DamagedError(EmulatorError):
    """A store lacks a chunk, or has one that cannot be decoded."""


class Decoded:
    """The decoded chunks of all stores that are read together."""

    def __init__(self) -> None:
        self.expected_bytes = 0
        self._space: ScratchSpace | None = None  # made once all stores have said their size
        self._held: set[Hashable] = set()
        self._lock = threading.Lock()  # so only one chunk is in memory at a time

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        with self._lock:
            if self._space is None:
                size = min(self.expected_bytes, MOST_EXPECTED)
                self._space = scratch_space(size, "Decoding the stores")
            if key not in self._held:
                self._space.put(key, decode())
                self._held.add(key)
            return self._space.get(key)


class Store:
    """A Zarr store with consolidated metadata, at a URL or in a folder.

    A store with a `version` never changes, so its copy in the cache is used without asking.
    """

    def __init__(self, address: str, version: str | None = None) -> None:
        self.address = address = plain_address(address)
        self.name = without_secrets(address) if is_url(address) else address
        self._version = version or ""
        self._max_age = 0 if version is None else inf
        self._files: dict[str, Path] = {}  # by key: those that are known to be whole and current
        self._just_read: set[str] = set()
        self._documents = self._read_metadata(is_fixed=version is not None)
        self.origin = Origin(self.name, self._version)
        self._zarr = _as_zarr_store(self.read)

    def dataset(self, decoded: Decoded) -> xr.Dataset:
        """Return the store unread, and with its attributes as they are stored."""
        try:
            data = xr.open_dataset(
                self._zarr,
                engine="zarr",
                consolidated=True,
                decode_cf=False,
                cache=False,
                create_default_indexes=False,
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedError(f"{self.name}: its metadata cannot be read ({error}).") from error
        variables = {
            name: _Values(self, str(name), variable, decoded).as_variable()
            for name, variable in data.variables.items()
        }
        coords = {name: variables.pop(name) for name in data.coords}
        return xr.Dataset(variables, xr.Coordinates(coords, indexes={}), data.attrs)

    def _url(self, key: str) -> str:
        """The key goes before a query, and before the archive that a chained URL names."""
        folder, *rest = re.split(r"(\?|::(?!\w*\]))", self.address, maxsplit=1)
        return "".join([folder.rstrip("/"), "/", key, *rest])

    def _read_metadata(self, is_fixed: bool) -> dict[str, Any]:
        """Return all that describes the store, by key. zarr asks the server for none of it."""
        for key in sorted(METADATA, key=self.lacks):
            with suppress(NotFoundError):
                if is_url(self.address):
                    found = fetch(
                        self._url(key), check=_json, max_age=self._max_age, version=self._version
                    )
                    self._files[key] = found.path
                    self._version = self._version if is_fixed else found.version
                    self._max_age = inf if found.is_stale else self._max_age
                document = _json(self.file(key))
                if '"id": "pickle"' in json.dumps(document):
                    raise EmulatorError(
                        f"{self.name} holds pickles, and reading those would run their code."
                    )
                if "metadata" in document or document.get("consolidated_metadata"):
                    return {key: document, **document.get("metadata", {})}
        raise NotFoundError(
            f"{self.name} is no Zarr store with consolidated metadata ({' or '.join(METADATA)}). "
            "Check the address, or have its owner run zarr.consolidate_metadata on it."
        )

    def lacks(self, key: str) -> bool:
        """Tell whether a chunk is yet to be downloaded."""
        return is_url(self.address) and not is_cached(self._url(key), self._version)

    def file(self, key: str) -> Path:
        """Return the file that holds a chunk, fetching it if need be."""
        if not is_url(self.address):
            path = Path(self.address, key)
            if not path.is_file():
                raise NotFoundError(f"{path} does not exist.")
            return path
        if key not in self._files:
            found = fetch(self._url(key), max_age=self._max_age, version=self._version)
            self._files[key] = found.path
        return self._files[key]

    def chunk(self, key: str) -> Path:
        try:
            return self.file(key)
        except NotFoundError:
            raise DamagedError(
                f"{self.name} lacks its chunk {key}, whose values are therefore unknown. "
                f"{OTHER_RUN} If the store leaves out empty chunks on purpose, open it with "
                "xarray, and give the Dataset."
            ) from None

    def chunks_of(self, name: str, axis: int, positions: Array) -> dict[str, int]:
        """Return the chunks that hold some positions along an axis: {key: bytes of its values}."""
        array = require("zarr", "remote").open_group(self._zarr, mode="r")[name]
        shape, lengths = np.array(array.shape), np.array(array.shards or array.chunks)
        numbers: list[Any] = [range(count) for count in -(-shape // lengths)]
        numbers[axis] = np.unique(positions // lengths[axis]).tolist()
        chunks = {}
        for corner in product(*numbers):
            values = np.minimum(lengths, shape - lengths * corner).prod()
            key = f"{name}/{array.metadata.encode_chunk_key(corner)}"
            chunks[key] = int(values) * array.dtype.itemsize
        return chunks

    def read(self, key: str, part: slice = slice(None)) -> Array:
        """Return the bytes under a key. Only of metadata may zarr learn that there is none."""
        if key.rpartition("/")[2] in (*METADATA, ".zgroup", ".zattrs", ".zarray"):
            if key not in self._documents:
                raise FileNotFoundError(key)
            return np.frombuffer(json.dumps(self._documents[key]).encode(), "u1")
        self._just_read.add(key)
        path = self.chunk(key)
        try:
            span = range(path.stat().st_size)[part]
            content = np.fromfile(path, "u1", len(span), offset=span.start)
        except OSError as error:  # which zarr would take for an absent chunk
            raise ValueError(error.strerror) from error
        if self._is_blosc(key.partition("/")[0]) and _blosc_sizes(content)[1] != len(content):
            raise ValueError("its length is not that which it states")  # Blosc would read on
        return content

    def _is_blosc(self, name: str) -> bool:
        if described := self._documents.get(f"{name}/.zarray"):
            return bool((described["compressor"] or {}).get("id") == "blosc")
        arrays = self._documents["zarr.json"]["consolidated_metadata"]["metadata"]
        return bool(arrays[name]["codecs"][-1]["name"] == "blosc")

    def maps(self, name: str, variable: xr.Variable, number: int) -> Array:
        """Decode one chunk of whole maps. The last may be padded with fill values."""
        shape = tuple(variable.encoding["chunks"])
        described = self._documents.get(f"{name}/.zarray", {})
        is_plain = described.get("order") == "C" and not described.get("filters")
        if not (is_plain and self._is_blosc(name) and shape[1:] == variable.shape[1:]):
            return variable[number * shape[0] : (number + 1) * shape[0]].values
        # Pangeo's chunks are all of this kind. zarr would take twice the time and memory.
        corner = [str(number)] + ["0"] * (len(shape) - 1)
        content = self.read(f"{name}/{described.get('dimension_separator', '.').join(corner)}")
        values = np.empty(shape, described["dtype"])
        if _blosc_sizes(content)[0] != values.nbytes:
            raise ValueError("it has another number of values than the metadata says")
        require("numcodecs", "remote").Blosc().decode(content, values)
        return values

    def decoding(self, decode: Callable[[], Array]) -> Array:
        """Read a part of the store. What will not decode is fetched once more, and then refused."""
        with suppress(_UndecodableError):
            return self._try(decode)
        try:
            return self._try(decode)
        except _UndecodableError as error:
            raise DamagedError(f"{self.name} is damaged: {error}. {OTHER_RUN}") from error

    def _try(self, decode: Callable[[], Array]) -> Array:
        self._just_read.clear()
        try:
            return decode()
        except (EmulatorError, MemoryError):
            raise
        except Exception as error:  # each codec has errors of its own
            keys = sorted(self._just_read)
            for key in keys:
                self._files.pop(key, None)
                forget(self._url(key), self._version)
            which = "its chunk" if len(keys) == 1 else "one of its chunks"
            raise _UndecodableError(
                f"{which} {listing(keys, 3)} cannot be decoded ({error})"
            ) from error


class _UndecodableError(Exception):
    """One try at decoding has failed."""


def _blosc_sizes(content: Array) -> tuple[int, int]:
    """Return the bytes of the values and of the whole chunk, as Blosc's header states them."""
    _, decoded, _, stored = struct.unpack("<4I", content[:16].tobytes().ljust(16, b"\xff"))
    return decoded, stored


def _json(path: Path) -> dict[str, Any]:
    document = json.loads(path.read_bytes())
    if not isinstance(document, dict):
        raise ValueError("it is no metadata of Zarr")
    return document


def _as_zarr_store(read: Callable[[str, slice], Array]) -> Any:
    """Give zarr a file system of fsspec whose files are what `read` returns."""
    zarr, asyn = require("zarr", "remote"), require("fsspec.asyn", "remote")

    async def cat_file(key: str, start: int | None = None, end: int | None = None) -> memoryview:
        return (await asyncio.to_thread(read, key.lstrip("/"), slice(start, end))).data

    files = asyn.AsyncFileSystem(asynchronous=True, skip_instance_cache=True)
    files._cat_file = cat_file  # the one method that a reader of consolidated stores calls
    return zarr.storage.FsspecStore(files, read_only=True, path="")


class _Values(BackendArray):
    """The values of one variable of a store, as xarray's lazy arrays ask for them."""

    def __init__(self, store: Store, name: str, variable: xr.Variable, decoded: Decoded) -> None:
        self.shape, self.dtype = variable.shape, variable.dtype
        self._store, self._name, self._variable, self._decoded = store, name, variable, decoded
        steps, *rest = variable.encoding.get("chunks", ()) or [1]
        self._steps = int(steps)  # of one chunk
        has_whole_maps = variable.ndim > 2 and all(map(ge, rest, self.shape[1:]))
        self._is_kept = has_whole_maps and self._steps >= LONG_CHUNK
        decoded.expected_bytes += variable.nbytes * self._is_kept

    def as_variable(self) -> xr.Variable:
        own = self._variable
        encoding = dict(own.encoding)
        if self._is_kept:  # a single step then costs no more than its share
            encoding["preferred_chunks"] = dict(own.sizes) | {own.dims[0]: 1}
        lazy: Any = indexing.LazilyIndexedArray(self)
        if own.ndim < 2 or own.shape[1:] == (2,):  # coordinates and bounds are read many times
            lazy = indexing.MemoryCachedArray(lazy)  # type: ignore[no-untyped-call]
        return xr.Variable(own.dims, lazy, own.attrs, encoding)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._take)

    def _take(self, key: tuple[Any, ...]) -> Array:
        if not self._is_kept:
            return self._store.decoding(lambda: self._variable[key].values)
        wanted = np.arange(self.shape[0])[key[0]]
        chunk, place = np.divmod(np.atleast_1d(wanted), self._steps)
        maps = np.empty((len(chunk), *self.shape[1:]), self.dtype)
        for number in np.unique(chunk).tolist():
            own = np.flatnonzero(chunk == number)
            maps[slice_if_possible(own)] = self._maps(number)[slice_if_possible(place[own])]
        first = slice(None) if np.ndim(wanted) else 0
        return xr.Variable(self._variable.dims, maps)[(first, *key[1:])].values

    def _maps(self, number: int) -> Array:
        def decode() -> Array:
            maps = partial(self._store.maps, self._name, self._variable, number)
            return self._store.decoding(maps)[: self.shape[0] - number * self._steps]

        return self._decoded.get((self._store, self._name, number), decode)
