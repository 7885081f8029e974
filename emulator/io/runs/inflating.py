"""A quicker way to read the commonest kind of netCDF4 file: deflated, in chunks of whole maps.

Inflating is most of the cost of reading, and the netCDF library does it on one thread at a time.
Here only the stored bytes are fetched under a lock, and each thread inflates its own. Whatever is
unusual or damaged is left to the library.
"""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import cast

import h5py
import numpy as np
from zlib_ng import zlib_ng as zlib

from emulator.base.arrays import Array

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
