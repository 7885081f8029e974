"""What the model file and the netCDF writer share: portable HDF5, with chunks deflated by us."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

from emulator.arrays import Array

PORTABLE = ("v108", "v108")  # with "latest", Debian's ncdump, cdo and R cannot open the file


def deflate(chunk: Array, level: int = 1) -> bytes:
    """Do what HDF5's shuffle and gzip filters do, but outside its global lock, so on any thread."""
    planes = np.ascontiguousarray(chunk).view("u1").reshape(-1, chunk.itemsize).T
    # Noise holds runs but hardly any repeats: not searching for them is faster and no larger.
    packer = zlib.compressobj(level, memLevel=9, strategy=zlib.Z_RLE if level == 1 else 0)
    # A block of its own for each byte plane, whose statistics differ widely.
    parts = [packer.compress(plane.copy().data) + packer.flush(zlib.Z_BLOCK) for plane in planes]
    return b"".join([*parts, packer.flush()])


@contextmanager
def writing(path: Path, mode: str) -> Iterator[h5py.File]:
    """Open a file that only we know of. Every failure to write it surfaces as an OSError."""
    # Through a Python file, a full disk is a plain exception. HDF5's own driver can crash on one.
    with path.open("w+b" if mode == "w" else "r+b") as raw:
        file = h5py.File(raw, mode, libver=PORTABLE, track_order=True)
        try:
            yield file
        except BaseException:
            with suppress(Exception):
                file.close()
            raise
        file.close()
