"""Somewhere to put arrays aside during a long piece of work: in memory, or on disk if too large.

A `ScratchSpace` keeps arrays by key, and `scratch_space` alone decides where it lies. A
`ScratchArray` uses one to turn values round: files give all cells for a few time steps, and fitting
needs all steps of a few cells.
"""

import copy
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import pairwise
from math import ceil, prod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from platformdirs import user_cache_path

from emulator.core.arrays import Array, slice_if_possible, tiles
from emulator.core.messages import EmulatorError, byte_size, listing, log
from emulator.core.threads import available_memory

SMALL_BYTES = 2**27  # up to this much stays in memory
MEMORY_SHARE = 0.5  # of the job's memory, which one result may take if it has to
FOLDER_VARIABLE = "EMULATOR_SCRATCH"
OTHER_FOLDER = f"Make room, or name a folder that has it in the variable {FOLDER_VARIABLE}."
MOUNTS = Path("/proc/self/mountinfo")


def scratch_space(size: float, what: str) -> "ScratchSpace":
    """Find room for about `size` bytes, or refuse at once. `what` needs it, such as "Training"."""
    if size <= min(SMALL_BYTES, available_memory() / 8):
        return ScratchSpace()
    free = _free_bytes()
    for folder, room in free.items():
        if room >= size:
            log.info("Scratch data goes to %s (about %s).", folder, byte_size(size))
            return ScratchFile(folder)
    if fits_in_memory(size):
        log.info("No disk has room for scratch data, so it stays in memory.")
        return ScratchSpace()
    found = listing(f"{folder} has {byte_size(room)}" for folder, room in free.items())
    raise EmulatorError(
        f"{what} needs {byte_size(size)} of scratch space on a disk, but "
        f"{found or 'no folder on one is writable'}. {OTHER_FOLDER}"
    )


def cache_folder() -> Path:
    """Return the folder of what is kept between runs: compiled kernels and downloads."""
    chosen = os.environ.get("EMULATOR_CACHE")
    return Path(chosen) if chosen else user_cache_path("climate-field-emulator", appauthor=False)


def fits_in_memory(size: float) -> bool:
    return size <= MEMORY_SHARE * available_memory()


def _takes_memory(folder: Path) -> bool:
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
            if is_writable and (chosen or not _takes_memory(folder)):
                free[folder] = shutil.disk_usage(folder).free
    if chosen and not free:
        raise EmulatorError(f"{FOLDER_VARIABLE} names {chosen}, which is no writable folder.")
    return free


class ScratchSpace:
    """Keeps arrays by key, in memory. Several threads may use it."""

    folder: Path | None = None  # where it lies, if that is on a disk

    def __init__(self) -> None:
        self._arrays: dict[Hashable, Array] = {}

    def put(self, key: Hashable, array: Array) -> None:
        """Keep an array, which the caller must not change, in place of any that had this key."""
        self._arrays[key] = array

    def get(self, key: Hashable) -> Array:
        """Return an array, which must not be changed."""
        return self._arrays[key]

    def discard(self, key: Hashable) -> None:
        """Give back the memory that an array takes, if any."""
        self._arrays.pop(key, None)

    def close(self) -> None:
        """Give back all the space."""
        self._arrays.clear()


class _Slot(NamedTuple):
    start: int
    room: int  # bytes
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]


class ScratchFile(ScratchSpace):
    """One file without a name. However the process ends, even if killed, the system frees it."""

    folder: Path

    def __init__(self, folder: Path) -> None:
        super().__init__()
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

    def __reduce__(self) -> tuple[Any, ...]:
        """A file without a name cannot be opened again, so a copy holds all the arrays."""
        return ScratchSpace, (), {"_arrays": {key: self.get(key) for key in self._slots}}


def cell_blocks(cells: int, months: int) -> list[slice]:
    """Cut the cells into the blocks that are fitted at a time, each with all its months.

    Changing the width would change the rounding of the EOFs. A block holds whole tiles of the
    model file.
    """
    width = 4096 if months == 1 else 512
    return tiles(cells, width)


class _Piece(NamedTuple):
    """Values that were put together. The space has them as (blocks, steps, months, width)."""

    steps: range
    key: Hashable


class _Route(NamedTuple):
    """Where some wanted cells lie in one block of a piece, and among all that are wanted."""

    block: int
    within: Array | slice
    columns: Array | slice


@lru_cache(maxsize=4)  # the same cells are often taken for one step after another
def _routes(held_cells: bytes, wanted_cells: bytes, width: int) -> list[_Route]:
    """Find the wanted cells in a piece that holds these. Both are the bytes of int32 numbers."""
    held, wanted = np.frombuffer(held_cells, "i4"), np.frombuffer(wanted_cells, "i4")
    places = np.searchsorted(held, wanted).clip(max=len(held) - 1)
    columns = np.flatnonzero(held[places] == wanted)
    blocks, within = np.divmod(places[columns], width)
    edges = [*np.flatnonzero(np.diff(blocks, prepend=-1)), len(blocks)]
    return [
        _Route(blocks[a], slice_if_possible(within[a:b]), slice_if_possible(columns[a:b]))
        for a, b in pairwise(edges)
    ]


class ScratchArray:
    """Float32 values (steps, variables, months, cells): put as they are read, taken by cell.

    Each piece that is put is cut into blocks of `width` cells, so that `take` reads little besides
    what it wants. Whatever was never put is NaN, and takes no space. Several threads may put.
    """

    def __init__(self, space: ScratchSpace, shape: tuple[int, int, int, int], width: int) -> None:
        self.space = space
        self.shape = shape
        self._width = width
        self._cells = np.arange(shape[-1], dtype="i4")  # which of those that are put are in use
        self._limits: dict[int, tuple[float, float]] = {}  # by variable
        # For each variable, {the bytes of some cells' numbers: the pieces that hold those}.
        self._pieces: list[dict[bytes, list[_Piece]]] = [{} for _ in range(shape[1])]

    def __len__(self) -> int:
        return self.shape[0]

    def put(self, variable: int, first_step: int, cells: Array, values: Array) -> None:
        """Keep values (steps, months, cells) of consecutive steps and these ascending cells."""
        if not values.size:
            return
        width = min(self._width, len(cells))
        blocks = np.zeros((ceil(len(cells) / width), *values.shape[:2], width), "f4")
        for block, first in zip(blocks, range(0, len(cells), width), strict=True):
            part = values[..., first : first + width]
            block[..., : part.shape[-1]] = part
        piece = _Piece(range(first_step, first_step + len(values)), key=object())
        self.space.put(piece.key, blocks)
        self._pieces[variable].setdefault(cells.astype("i4").tobytes(), []).append(piece)

    def only(self, cells: slice | Array, steps: int | None = None) -> Self:
        """Return a view of some ascending cells, and of so many steps from the first."""
        view = copy.copy(self)
        view._cells = self._cells[cells]
        view.shape = (steps or len(self), self.shape[1], self.shape[2], len(view._cells))
        return view

    def clip(self, variable: int, lowest: float, highest: float) -> None:
        """From now on, show a variable within these limits."""
        self._limits[variable] = lowest, highest

    def take(self, variable: int, cells: slice | Array, steps: slice = slice(None)) -> Array:
        """Return (steps, months, cells) of one variable. The cells must be in ascending order."""
        span = range(len(self))[steps]
        wanted = self._cells[cells]
        out = np.full((len(span), self.shape[2], len(wanted)), np.nan, "f4")
        for piece, routes in self._pieces_with(variable, wanted):
            self._copy(piece, routes, span, out)
        return self._clipped(variable, out)

    def moved_to_memory(self) -> Array:
        """Return all values, each of which must have been put, without ever holding them twice."""
        whole = np.empty(self.shape, "f4")  # pages cost nothing until they are used
        for variable in range(self.shape[1]):
            for piece, routes in self._pieces_with(variable, self._cells):
                self._copy(piece, routes, range(len(self)), whole[:, variable])
                self.space.discard(piece.key)
            self._clipped(variable, whole[:, variable])
        return whole

    def _pieces_with(self, variable: int, wanted: Array) -> Iterator[tuple[_Piece, list[_Route]]]:
        """Yield each piece that has some of the wanted cells, and where it has them."""
        for numbers, pieces in self._pieces[variable].items() if len(wanted) else []:
            held = np.frombuffer(numbers, "i4")
            may_overlap = held[0] <= wanted[-1] and held[-1] >= wanted[0]
            if may_overlap and (routes := _routes(numbers, wanted.tobytes(), self._width)):
                yield from ((piece, routes) for piece in pieces)

    def _copy(self, piece: _Piece, routes: list[_Route], span: range, out: Array) -> None:
        """Copy what a piece has of the steps in `span` to its places in `out`."""
        first, stop = max(span.start, piece.steps.start), min(span.stop, piece.steps.stop)
        if first < stop:
            own = self.space.get(piece.key)[:, first - piece.steps.start : stop - piece.steps.start]
            for block, within, columns in routes:
                out[first - span.start : stop - span.start, :, columns] = own[block][..., within]

    def _clipped(self, variable: int, values: Array) -> Array:
        if variable in self._limits:
            np.clip(values, *self._limits[variable], out=values)
        return values
