"""Degrees in a table, whose hemisphere may be a sign, a letter, or stand in the heading."""

import re
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import SAME_PLACE
from emulator.core.messages import EmulatorError
from emulator.io.rows import number, plain
from emulator.io.tables import Table

_JOINING_HYPHEN = re.compile(r"(?<=\w) ?- ?(?=\w)")  # as in east-west, where it is no minus
_SIGN = re.compile(r"[-+](?!\d)|positive|negative|plus|minus")
_MINUS = ("-", "negative", "minus")


class _Angle(NamedTuple):
    name: str
    limit: int  # degrees
    positive: str  # the letters of the hemispheres
    negative: str
    hemisphere: str  # the pattern of either one in a heading


_LATITUDE = _Angle("latitude", 90, "n", "s", hemisphere="n|s|north|south")
_LONGITUDE = _Angle("longitude", 360, "e", "w", hemisphere="e|w|east|west")


def read_degrees(table: Table, lat_column: int, lon_column: int) -> tuple[Array, Array]:
    """Return the degrees north and east of each row."""
    lat_cells = table.columns[lat_column]
    lon_cells = table.columns[lon_column]
    lat_letters = _letters_after(table, lat_column, _LATITUDE)
    lon_letters = _letters_after(table, lon_column, _LONGITUDE)
    if lat_letters and lon_letters:  # one such column alone could be the aspect of a slope
        lat_cells = _with_letters(lat_cells, lat_letters)
        lon_cells = _with_letters(lon_cells, lon_letters)
    return (
        _degrees(table, table.header[lat_column], lat_cells, _LATITUDE),
        _degrees(table, table.header[lon_column], lon_cells, _LONGITUDE),
    )


def _letters_after(table: Table, column: int, angle: _Angle) -> list[str]:
    """Return the next column if it holds only hemispheres, as some lists of stations have."""
    cells = table.columns[column + 1] if column + 1 < len(table.columns) else []
    are_letters = all(cell.lower() in (angle.positive, angle.negative) for cell in cells)
    return cells if are_letters else []


def _with_letters(cells: list[str], letters: list[str]) -> list[str]:
    """Join each number to its letter, unless a minus sign says it already."""
    return [
        cell + letter if number(cell) is not None and not cell.startswith("-") else cell
        for cell, letter in zip(cells, letters, strict=True)
    ]


def _degrees(table: Table, title: str, cells: list[str], angle: _Angle) -> Array:
    counts_backward = _counts_backward(title, angle)
    if counts_backward and all(cell.startswith("-") for cell in cells):
        raise EmulatorError(
            f"{table.name}: both the heading {title!r} and the minus signs below it give a "
            f"direction. Name the column {angle.name}, and write south and west as negative."
        )
    usual_letter = angle.negative if counts_backward else angle.positive
    degrees = np.empty(len(cells))
    for row, cell in enumerate(cells):
        has_letter = cell.lower().endswith((angle.positive, angle.negative))
        letter = cell[-1].lower() if has_letter else usual_letter
        digits = cell[:-1] if has_letter else cell
        value = number(digits.rstrip(" °"))
        if value is None or abs(value) > angle.limit + SAME_PLACE or (has_letter and value < 0):
            raise EmulatorError(
                f"{table.place(row)}: {cell[:40]!r} is not a {angle.name}. Give decimal degrees "
                f"between -{angle.limit} and {angle.limit}, and check the order of the columns."
            )
        degrees[row] = -value if letter == angle.negative else value
    return degrees


def _counts_backward(title: str, angle: _Angle) -> bool:
    """Tell whether a heading says that positive numbers lie to the south, or to the west.

    "lon (°W)" and "lon (west positive)" say so. "lon (E/W)" and "lon (negative west)" do not.
    """
    words = _JOINING_HYPHEN.sub(" ", plain(title).lower()).replace("_", " ")
    named = re.findall(rf"(?:\b|deg)({angle.hemisphere})\b", words)
    letters: list[str] = [hemisphere[0] for hemisphere in named]
    signs = _SIGN.findall(words)
    if letters and len(signs) == len(letters):
        if signs[0] in _MINUS:
            return letters[0] == angle.positive
        return letters[0] == angle.negative
    return set(letters) == {angle.negative}
