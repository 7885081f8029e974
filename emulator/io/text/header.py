"""Take the names of a table's columns from the rows above its data."""

import re

from emulator.io.text.cells import plain
from emulator.io.text.rows import Row, padded, split_rows

# What a row of units may hold.
_UNIT = re.compile(
    r"[(\[].*|-?|units?"  # anything in brackets, or no unit
    r"|k|kelvin|(°|deg\w*)[ _]?\w*|c"
    r"|y|yrs?|years?"
    r"|%|pp[mbt]v?( \w+)?|w ?m\W*2|[gmpt][tg] ?[cs]\w*|[\w ]{1,8}/\w{1,4}(\^\d)?",
    re.I,
)
_NAME_AND_UNIT = re.compile(r"\S+(?: [(\[][^)\]]*[)\]])?")  # such as "tas (K)"


def header_in_comment(lines: list[str], first: Row, delimiter: str) -> list[Row]:
    """NumPy writes the header as the last comment above the `first` row of data."""
    comments = [line.strip().lstrip("#") for line in lines[: first.line - 1] if "#" in line]
    rows = split_rows(comments[-1:], delimiter)
    return [Row(first.line, row.cells) for row in rows if len(row.cells) == len(first.cells)]


def column_names(above: list[Row], first: Row, lines: list[str], delimiter: str) -> list[str]:
    """Take the names from the last row above the data. Return none if that row is a title."""
    if not above:
        return []
    names = above[-1].cells
    are_units = all(_UNIT.fullmatch(plain(name)) for name in names)
    if are_units and len(above) > 1 and len(above[-2].cells) >= len(names):
        names = _with_units(above[-2].cells, names)
    elif delimiter == " ":
        names = _NAME_AND_UNIT.findall(" ".join(name.replace(" ", "_") for name in names))

    width = len(first.cells)
    if len(names) == width - 1 and _has_row_names(above[-1], first, lines, delimiter):
        return ["", *names]
    is_short = len(names) == 1 < width or 2 * len(names) < width
    is_title = is_short or (delimiter == " " and len(names) != width)
    return [] if is_title else names


def _has_row_names(header: Row, first: Row, lines: list[str], delimiter: str) -> bool:
    """R writes no heading above its row names. They count from 1, or are quoted unlike numbers."""
    line = lines[first.line - 1]
    last_is_unnamed = lines[header.line - 1].count(delimiter) == line.count(delimiter)
    if delimiter == "," or (delimiter != " " and last_is_unnamed):
        return False
    bare = line.strip(f"{delimiter} ")
    return first.cells[0] == "1" or (bare.startswith('"') and not bare.endswith('"'))


def _with_units(names: list[str], units: list[str]) -> list[str]:
    bare = padded([unit.strip("()[]-") for unit in units], len(names))
    return [f"{name} ({unit})" if unit else name for name, unit in zip(names, bare, strict=True)]
