"""Somewhere to put arrays aside during a long piece of work: in memory, or on disk if too large."""

import mmap
import os
import shutil
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, byte_size, listing

FOLDER_VARIABLE = "EMULATOR_SCRATCH"
OTHER_FOLDER = f"Make room, or name a folder that has it in the variable {FOLDER_VARIABLE}."
MOUNTS = Path("/proc/self/mountinfo")


class Shelf(ABC):
    """Keeps arrays by key. Several threads may use it."""

    @abstractmethod
    def put(self, key: Hashable, array: Array) -> None:
        """Keep an array, which the caller must not change, in place of any that had this key."""

    @abstractmethod
    def get(self, key: Hashable) -> Array:
        """Return an array, which must not be changed."""

    @abstractmethod
    def close(self) -> None:
        """Give back the space."""


class MemoryShelf(Shelf):
    def __init__(self) -> None:
        self._arrays: dict[Hashable, Array] = {}

    def put(self, key: Hashable, array: Array) -> None:
        self._arrays[key] = array

    def get(self, key: Hashable) -> Array:
        return self._arrays[key]

    def close(self) -> None:
        self._arrays.clear()


class _Slot(NamedTuple):
    start: int
    room: int  # bytes
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]


class DiskShelf(Shelf):
    """One file without a name. However the process ends, even if killed, the system frees it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._naming_errors():
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)
        self._slots: dict[Hashable, _Slot] = {}
        self._end = 0
        self._lock = threading.Lock()

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EmulatorError(
                f"Cannot keep scratch data in {self.folder}: {error.strerror}. {OTHER_FOLDER}"
            ) from error

    def put(self, key: Hashable, array: Array) -> None:
        unwritten = np.ascontiguousarray(array).reshape(-1).view("u1").data
        with self._lock, self._naming_errors():
            slot = self._slots.get(key)
            if slot is None or slot.room < array.nbytes:
                # A part of a file can only be mapped from the start of a page.
                room = array.nbytes + -array.nbytes % mmap.ALLOCATIONGRANULARITY
                slot = _Slot(self._end, room, array.shape, array.dtype)
                self._end += room
            self._file.seek(slot.start)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            self._slots[key] = slot._replace(shape=array.shape, dtype=array.dtype)

    def get(self, key: Hashable) -> Array:
        """The array's pages count as this process's memory only as long as the array lives."""
        slot = self._slots[key]
        size = prod(slot.shape) * slot.dtype.itemsize
        with self._naming_errors():
            pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=slot.start)
        return np.frombuffer(pages, slot.dtype).reshape(slot.shape)

    def close(self) -> None:
        self._close()


def is_in_memory(folder: Path) -> bool:
    """Say whether files in this folder take memory, as those in /tmp do on many Linux systems."""
    if not MOUNTS.exists():
        return False
    device = folder.stat().st_dev
    for line in MOUNTS.read_text(errors="replace").splitlines():
        mount, _, file_system = line.partition(" - ")
        if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            return file_system.split()[0] in ("tmpfs", "ramfs")
    return False


def _free_bytes() -> dict[Path, int]:
    """Return the folders that scratch data may go to, the best first, with their free space."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    free = {}
    for name in [chosen] if chosen else [tempfile.gettempdir(), "/var/tmp", "."]:
        with suppress(OSError):
            folder = Path(name).expanduser().absolute()
            is_writable = folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)
            if is_writable and (chosen or not is_in_memory(folder)):
                free[folder] = shutil.disk_usage(folder).free
    if chosen and not free:
        raise EmulatorError(f"{FOLDER_VARIABLE} names {chosen}, which is no writable folder.")
    return free


class NoRoomError(EmulatorError):
    """No folder has the space that was asked for."""


def disk_shelf(size: float, what: str) -> DiskShelf:
    return DiskShelf(scratch_folder(size, what))


def scratch_folder(size: float, what: str) -> Path:
    """Return the first folder on a disk that has room for `size` bytes."""
    free = _free_bytes()
    for folder, room in free.items():
        if room >= size:
            return folder
    found = listing(f"{folder} has {byte_size(room)}" for folder, room in free.items())
    raise NoRoomError(
        f"{what} needs {byte_size(size)} of scratch space on a disk, but "
        f"{found or 'no folder on one is writable'}. {OTHER_FOLDER}"
    )


# --- A matrix of samples that is too large for memory.
#
# Files give all cells of one year at a time, and training needs all years of a few cells. So the
# matrix is cut both ways, into pieces of some years and one block of one variable's cells.

GROUP_BYTES = 2**25  # of the years that are held until they are shelved together
FEWEST_IN_GROUP = 4  # years: with fewer, the pieces would be too small for a disk


def cell_blocks(cells: int, months: int) -> list[slice]:
    """Cut the cells into the blocks that are fitted at a time, each with all its months.

    Changing the width would change the rounding of the EOFs. A block holds whole tiles of the
    model file.
    """
    width = 4096 if months == 1 else 512
    return [slice(first, min(first + width, cells)) for first in range(0, cells, width)]


class ShelvedYears:
    """Values (samples, variables, months, cells): append the years, `finish`, and then read."""

    def __init__(self, shelf: Shelf, year_shape: tuple[int, int, int]) -> None:
        variables, months, cells = year_shape
        self.shelf = shelf
        self._year_shape = year_shape
        self._blocks = cell_blocks(cells, months)
        self._group_size = max(FEWEST_IN_GROUP, GROUP_BYTES // (4 * prod(year_shape)))
        self._count = 0
        self._kept = np.arange(cells)  # which of the cells that were appended are in use
        self._limits: dict[int, tuple[float, float]] = {}  # by variable
        self._waiting: list[Array] = []  # the latest years, which are not yet shelved
        self._recalled: tuple[int, Array] | None = None  # the group that was last asked for
        self._pieces = list(product(range(variables), range(len(self._blocks))))

    @property
    def shape(self) -> tuple[int, int, int, int]:
        variables, months, _ = self._year_shape
        return self._count, variables, months, len(self._kept)

    def __len__(self) -> int:
        return self._count

    def append(self, year: Array) -> None:
        self._waiting.append(year.copy())  # a view would keep all of its slab alive
        self._count += 1
        if len(self._waiting) == self._group_size:
            self._shelve()

    def _shelve(self) -> None:
        group = (self._count - 1) // self._group_size
        for variable, block in self._pieces:
            piece = np.stack([year[variable, :, self._blocks[block]] for year in self._waiting])
            self.shelf.put(("values", group, variable, block), piece)
        self._waiting = []

    def finish(self, cells: Array) -> "ShelvedYears":
        """Shelve the last years, and from now on show only these cells."""
        if self._waiting:
            self._shelve()
        self._kept = cells
        return self

    def clip(self, variable: int, lowest: float, highest: float) -> None:
        """From now on, `take` keeps this variable within these limits."""
        self._limits[variable] = lowest, highest

    def __getitem__(self, sample: int) -> Array:
        """Return one year (variables, months, cells). This is quick for neighbouring years."""
        group, place = divmod(sample, self._group_size)
        if sample >= self._count - len(self._waiting):
            return self._waiting[place]
        if self._recalled is None or self._recalled[0] != group:
            self._recalled = None  # frees it before the next is read
            self._recalled = group, self._read_group(group)
        year: Array = self._recalled[1][place]
        return year if len(self._kept) == year.shape[-1] else year.take(self._kept, -1)

    def _read_group(self, group: int) -> Array:
        years = np.empty((self._group_size, *self._year_shape), "f4")
        for variable, block in self._pieces:
            piece = self.shelf.get(("values", group, variable, block))
            years[: len(piece), variable, :, self._blocks[block]] = piece
        return years

    def take(self, variable: int, cells: slice | Array) -> Array:
        """Return (samples, months, cells) of one variable. The cells must be in ascending order."""
        self._recalled = None
        wanted = self._kept[cells]
        out = np.empty((self._count, self._year_shape[1], len(wanted)), "f4")
        for block, span in enumerate(self._blocks):
            first, stop = np.searchsorted(wanted, [span.start, span.stop])
            if first == stop:
                continue
            within = wanted[first:stop] - span.start
            is_whole = np.array_equal(within, np.arange(span.stop - span.start))
            for group, start in enumerate(range(0, self._count, self._group_size)):
                piece = self.shelf.get(("values", group, variable, block))
                years = slice(start, start + len(piece))
                out[years, :, first:stop] = piece if is_whole else piece[..., within]
        if variable in self._limits:
            np.clip(out, *self._limits[variable], out=out)
        return out
