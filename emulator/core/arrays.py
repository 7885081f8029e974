"""The array type used in annotations, and the few operations on arrays that many modules need."""

import hashlib
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

MANTISSA_BITS = 23  # of float32


def divide(a: Array | float, b: Array) -> Array:
    """Divide, with 0 where `b` is 0."""
    return np.asarray(a / np.where(b == 0, np.inf, b))


def tiles(count: int, width: int) -> list[slice]:
    """Cut so many positions into slices of one width. The last may be narrower."""
    return [slice(first, min(first + width, count)) for first in range(0, count, width)]


def slice_if_possible(positions: Array) -> Array | slice:
    """Turn consecutive positions into a slice, which selects them without a copy."""
    if len(positions) and np.all(np.diff(positions) == 1):
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def dot_columns(a: Array, b: Array) -> Array:
    """Return the dot product (columns,) of each column of `a` with that of `b`."""
    return np.asarray(np.einsum("rc,rc->c", a, b))


def keep_bits(values: Array, bits: int) -> Array:
    """Return float32 values rounded to so many bits of mantissa, ties to even."""
    rounded = np.array(values, "f4")
    round_in_place(rounded, bits)
    return rounded


def round_in_place(values: Array, bits: int) -> None:
    """Round finite float32 values to so many bits of mantissa. The zeros then compress away."""
    dropped = MANTISSA_BITS - bits
    if dropped:
        as_integers = values.view("u4")
        is_odd = (as_integers >> dropped) & 1
        as_integers += is_odd + np.uint32(2 ** (dropped - 1) - 1)
        as_integers &= np.uint32(2**32 - 2**dropped)


def checksum(content: Array | bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of the bytes, or an array's bytes."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()[:16]
    return hashlib.sha256(np.ascontiguousarray(content).view(np.uint8).data).hexdigest()[:16]


def read_only(array: Array) -> Array:
    """Numba compiles anew for each mix of writable, read-only and strided; give it one."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


# Processors differ in the last digit of NumPy's own exp and log. These round alike on all.


def exp(x: Array) -> Array:
    """Good to 6 digits from -5 to 5."""
    part = x / 32
    even = 12 + part * part
    power = (even + 6 * part) / (even - 6 * part)
    for _ in range(5):
        power *= power
    return np.asarray(power)


def log(x: Array) -> Array:
    """Good to 5 decimals from 0.01 to 100. At 0 it is finite."""
    root = np.sqrt(x)
    for _ in range(4):
        np.sqrt(root, out=root)
    odd = (root - 1) / (root + 1)
    return np.asarray(odd * (64 + 64 / 3 * odd * odd))
