"""`COUNT` float32 numbers that a kernel treats as one, such as one value in each of 16 columns.

With `Lanes`, a formula is written once, as for single numbers, and runs in the processor's vector
registers from its first step to its last. `+ - * /` work lane by lane and round exactly as float32
does, on any processor. A single float32 counts as the same number in every lane.

This file says what each operation means for a single lane. Where numba can compile `vector_lanes`,
those take their place, with the same bits. All can only be called in kernels. They take
C-contiguous arrays, and check no bounds.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.kernels.compiling import lean_kernel

Lanes = Any  # for annotations: the type exists only in compiled code
COUNT = 1


def padded(columns: int) -> int:
    """Round up to a whole number of Lanes."""
    return -(-columns // COUNT) * COUNT


@lean_kernel
def every(number: np.float32) -> Lanes:
    """Return a float32 in every lane."""
    return number


@lean_kernel
def load(row: Array, first: int) -> Lanes:
    """Return row[first : first + COUNT]."""
    return row[first]


@lean_kernel
def store(row: Array, first: int, lanes: Lanes) -> None:
    """Set row[first : first + COUNT]."""
    row[first] = lanes


@lean_kernel
def if_greater(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Choose in each lane."""
    return then if a > b else otherwise


@lean_kernel
def store_whole_part(places: Array, lanes: Lanes, step: int) -> Lanes:
    """Set int32 `places` to lane * step + each lane's whole part. Return the whole parts."""
    places[0] = int(lanes)
    return np.float32(places[0])


@lean_kernel
def neighbours(values: Array, places: Array) -> tuple[Lanes, Lanes]:
    """Return values.flat[places] and values.flat[places + 1], for one int32 place a lane."""
    return values.flat[places[0]], values.flat[places[0] + 1]


@lean_kernel
def prefetch(row: Array, index: int) -> None:
    """Ask for the memory around row[index] ahead of its use. An index past the end is harmless."""


with suppress(Exception):  # a later numba may lack any of the private names that they use
    from emulator.kernels import vector_lanes as _vectors

    if _vectors.are_exact():
        COUNT = _vectors.COUNT
        every = _vectors.every
        load = _vectors.load
        store = _vectors.store
        if_greater = _vectors.if_greater
        store_whole_part = _vectors.store_whole_part
        neighbours = _vectors.neighbours
        prefetch = _vectors.prefetch
