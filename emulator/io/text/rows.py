"""Split text into lines and cells, with the delimiter that makes most sense of it."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from emulator.io.text.cells import is_datum, plain

T = TypeVar("T")

DELIMITERS = "\t;, "  # the first wins a tie
SAMPLE_SIZE = 50

# A remark (but not a spreadsheet's #N/A or #REF!), a Markdown fence, or Excel's "sep=;".
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|```|sep=.?$")
_LONE_NUMBER = re.compile(r"\s*-?\d{1,3}(,\d+([eE][-+]\d+)?)?[\s;]*")  # such as 286,15
_ODD_SPACES = "\xa0\u2007\u2009\u202f\u3000"
_INVISIBLE = "\ufeff\u200b\x1a"
_TIDY = str.maketrans(_ODD_SPACES + "，；", " " * len(_ODD_SPACES) + ",;", _INVISIBLE)


class Row(NamedTuple):
    line: int  # where it ends, counted from 1
    cells: list[str]
    height: int = 1  # in lines: a quoted cell may hold several


def split_lines(text: str) -> list[str]:
    """Split at any line end, including the doubled one of a file converted twice."""
    return re.split(r"\r{0,2}\n|\r", text.translate(_TIDY))


def sample(items: Sequence[T]) -> Sequence[T]:
    """Return a few items, spread evenly, to judge a long file by."""
    return items[:: len(items) // SAMPLE_SIZE + 1]


def padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def data_in(cells: list[str]) -> set[int]:
    """Return the columns in which a row has a number, a date or an angle."""
    return {column for column, cell in enumerate(cells) if is_datum(cell)}


def split_rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that hold anything, without their empty last cells."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    # A comment becomes an empty line, so that the reader still counts it.
    kept = ("" if _is_comment(line) else line + "\n" for line in lines)
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    previous_end = 0
    for row in reader:
        cells = [_tidy(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(reader.line_num, cells, height=reader.line_num - previous_end)
        previous_end = reader.line_num


def find_delimiter(lines: list[str], single_column: bool) -> str:
    """Choose the delimiter that leaves the most text in cells that are numbers."""
    filled = [line for line in lines if line.strip(" \t,;") and not _is_comment(line)]
    examples = sample(filled)
    if single_column and _are_lone_numbers(examples):
        return ";"  # so that a decimal comma splits nothing
    scores = {delimiter: _score(examples, delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if best == " " and not scores[best].splits_most_rows:
        return "\t"  # one column, whose heading may hold spaces
    return best


class _Score(NamedTuple):
    splits_most_rows: bool
    characters_of_data: int


def _score(lines: Sequence[str], delimiter: str) -> _Score:
    rows = [row.cells for line in lines for row in split_rows([line], delimiter)]
    rows = [cells for cells in rows if any(map(is_datum, cells))]
    split = sum(len(cells) > 1 for cells in rows)
    return _Score(
        splits_most_rows=bool(rows) and 2 * split >= len(rows),
        characters_of_data=sum(len(cell) for cells in rows for cell in cells if is_datum(cell)),
    )


def _are_lone_numbers(lines: Sequence[str]) -> bool:
    lone = sum(bool(_LONE_NUMBER.fullmatch(line)) for line in lines)
    if 2 * lone <= len(lines):
        return False
    # Under the header "year,tas", the line "1,287" is a year and a value.
    return not re.match(r"\W*year\W*,", lines[0], re.I)


def _is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line.lstrip()))


def _tidy(cell: str) -> str:
    """Spell numbers in plain characters. Names stay as typed, since users join on them."""
    if cell.isascii():
        return cell.strip()
    simple = plain(cell).strip()
    has_letters = re.search(r"[^\W\d]", simple)
    return simple if is_datum(simple) or not has_letters else cell.strip()
