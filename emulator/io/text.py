"""Columns of numbers and names into rows of text, by compiled code.

A row's template is one of Python's own, and gives the text that `template.format(*row)` would:

    format_rows("{:d}-{:02d}-{:02d},{:6.1f},{}\\n", [year, month, day, rain, temperature])

    {:d}  {:3d}  {:03d}    a whole number, perhaps padded with blanks or zeros
    {:.2f}  {:6.1f}        a float32 with so many decimals
    {}  {:12}              a float32 with the fewest digits that give it back, or one of `Names`

Unlike Python's, a width is fixed: text that does not fit would run into its neighbour, and is an
error. All text is set to the right.
"""

import math
import re
from collections.abc import Sequence
from string import Formatter
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError
from emulator.kernels.compiling import kernel, lean_kernel

FIELD = re.compile(r"(?P<zeros>0?)(?P<width>\d*)(?P<type>d|\.(?P<decimals>\d)f|)")
SHORTEST, NAME = -1, -2  # in place of a number of decimals
LONGEST_NUMBER = 21  # characters
LARGEST = 1e18  # of a number times 10**decimals, which must fit in an int64
LOWEST_POWER = -60
POWERS = np.array([float(f"1e{power}") for power in range(LOWEST_POWER, 1 - LOWEST_POWER)])
TEN = np.uint64(10)  # unsigned, as that divides faster
TENS = 10 ** np.arange(19, dtype=np.int64)
BLANK, ZERO, POINT, MINUS, PLUS, E = b" 0.-+e"
NAN, INF = (np.frombuffer(word, np.uint8) for word in (b"nan", b"inf"))


class Names(NamedTuple):
    """A column of text, in which a few names recur."""

    texts: Sequence[str]
    rows: Array  # (rows,) the position of each row's name in `texts`


def format_rows(template: str, columns: Sequence[Array | Names]) -> bytes:
    """Return the rows in UTF-8. `template` has a field for each of the `columns` (rows,)."""
    parsed = list(Formatter().parse(template))
    texts = [""]  # the literal text before each field, that after the last, and then all names
    specs = []
    for literal, _, spec, _ in parsed:
        texts[-1] += literal
        if spec is not None:
            specs.append(spec)
            texts.append("")

    first = columns[0]
    table = np.empty((len(columns), len(first.rows if isinstance(first, Names) else first)))
    fields = np.empty((len(columns), 3), np.int64)  # decimals, width, and what pads
    room = len("".join(texts).encode())  # for a row
    for index, (spec, column) in enumerate(zip(specs, columns, strict=True)):
        field = FIELD.fullmatch(spec)
        if not field:
            raise ValueError(f"{{:{spec}}} is not supported.")
        width = int(field["width"] or 0)
        if isinstance(column, Names):
            decimals, longest = NAME, max(len(text.encode()) for text in column.texts)
            table[index] = column.rows + len(texts)
            texts += column.texts
        else:
            decimals = int(field["decimals"] or 0) if field["type"] else SHORTEST
            longest = LONGEST_NUMBER
            table[index] = column if field["type"] == "d" else column.astype("f4", copy=False)
        fields[index] = decimals, width, ZERO if field["zeros"] else BLANK
        room += max(width, longest)

    encoded = [text.encode() for text in texts]
    starts = np.cumsum([0, *map(len, encoded)])
    letters = np.frombuffer(bytearray().join(encoded), np.uint8)
    out = np.empty(room * table.shape[1], np.uint8)
    size, row, index = _write_rows(table, fields, letters, starts, out)
    if size < 0:
        value = table[index, row]
        shown = texts[int(value)] if fields[index, 0] == NAME else f"{value:g}"
        raise EmulatorError(f"{shown} is too long for its column, of the form {{:{specs[index]}}}.")
    return out[:size].tobytes()


@kernel
def _write_rows(
    table: Array, fields: Array, letters: Array, starts: Array, out: Array
) -> tuple[int, int, int]:
    """Return the length of the text, or -1 and the row and column of a value that does not fit."""
    columns, rows = table.shape
    at = 0
    for row in range(rows):
        for column in range(columns):
            at = _copy(out, at, letters, starts[column], starts[column + 1])
            decimals, width, padding = fields[column, 0], fields[column, 1], fields[column, 2]
            value = table[column, row]
            start = at
            if decimals == NAME:
                at = _copy(out, at, letters, starts[int(value)], starts[int(value) + 1])
            elif math.isnan(value):
                at = _copy(out, at, NAN, 0, 3)
            else:
                if math.copysign(1.0, value) < 0:
                    out[at] = MINUS
                    at += 1
                size = abs(value)
                if math.isinf(size):
                    at = _copy(out, at, INF, 0, 3)
                elif decimals == SHORTEST:
                    at = _shortest(out, at, size)
                elif size * TENS[decimals] < LARGEST:
                    # For a float32 the product is exact, so ties are true ones, and go to even.
                    at = _decimal(out, at, int(np.rint(size * TENS[decimals])), decimals)
                else:
                    return -1, row, column
            if width:
                if at - start > width:
                    return -1, row, column
                keeps_sign_first = padding == ZERO and out[start] == MINUS
                at = _pad(out, start + 1 if keeps_sign_first else start, at, start + width, padding)
        at = _copy(out, at, letters, starts[columns], starts[columns + 1])
    return at, 0, 0


# Each of these writes into `out` from `at` on, and returns where its text ends.


@lean_kernel
def _copy(out: Array, at: int, letters: Array, start: int, stop: int) -> int:
    for position in range(start, stop):
        out[at] = letters[position]
        at += 1
    return at


@lean_kernel
def _pad(out: Array, start: int, stop: int, new_stop: int, padding: int) -> int:
    """Move the text from `start` to `stop` to the right."""
    shift = new_stop - stop
    for position in range(new_stop - 1, start - 1, -1):
        out[position] = out[position - shift] if position - shift >= start else padding
    return new_stop


@lean_kernel
def _decimal(out: Array, at: int, digits: int, decimals: int) -> int:
    """Write digits / 10**decimals."""
    count = decimals + 1
    while count < len(TENS) and digits >= TENS[count]:
        count += 1
    stop = at + count + (1 if decimals else 0)
    point = stop - 1 - decimals if decimals else -1
    rest = np.uint64(digits)
    for position in range(stop - 1, at - 1, -1):
        if position == point:
            out[position] = POINT
        else:
            out[position] = np.uint64(ZERO) + rest % TEN
            rest //= TEN
    return stop


@lean_kernel
def _shortest(out: Array, at: int, size: float) -> int:
    """Write a float32 that is not negative as Python writes floats: 0.25, 3.0 or 2.5e-05."""
    digits, power = _fewest_digits(size) if size else (0, 0)
    count = 1
    while digits >= TENS[count]:
        count += 1
    exponent = count - 1 + power
    if -4 <= exponent < 16:
        decimals = max(1, -power)
        return _decimal(out, at, digits * int(TENS[power + decimals]), decimals)
    at = _decimal(out, at, digits, count - 1)
    out[at] = E
    out[at + 1] = MINUS if exponent < 0 else PLUS
    out[at + 2] = ZERO + abs(exponent) // 10
    out[at + 3] = ZERO + abs(exponent) % 10
    return at + 4


@lean_kernel
def _fewest_digits(size: float) -> tuple[int, int]:
    """Return the shortest digits * 10**power that is read back as this positive float32.

    All numbers within half a step of it are. That interval is scaled to whole numbers of ten or
    eleven digits, and digits are then dropped for as long as it still holds a whole number.
    """
    fraction, exponent = math.frexp(size)
    half_step = max(size / fraction * 2.0**-25, 2.0**-150)
    half_step_down = half_step / 2 if fraction == 0.5 and exponent > -125 else half_step
    power = math.floor((exponent - 1) * math.log10(2)) - 9
    scale = POWERS[-power - LOWEST_POWER]
    margin = 1e-15  # more than the rounding of the products, so that both ends lie inside
    below = np.uint64((size - half_step_down) * scale * (1 + margin))  # just outside the interval
    last = np.uint64((size + half_step) * scale * (1 - margin))
    dropped = 0
    while below // TEN < last // TEN:
        below //= TEN
        last //= TEN
        dropped += 1
    nearest = int(np.rint(size * scale / TENS[dropped]))
    return min(max(nearest, int(np.int64(below)) + 1), int(np.int64(last))), power + dropped
