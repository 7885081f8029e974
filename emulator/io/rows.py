"""From a file of text to rows of cells, as any spreadsheet, locale or script saves them.

The bytes become text, the delimiter is found, and a cell is told to hold a number, a date, an angle
or a name. Which rows are the header and which are data is left to `tables`.
"""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from emulator.core.messages import EmulatorError, byte_size
from emulator.io.files import NETCDF_STARTS

# What one cell of a table holds: a number, a date, an angle or a name.

NUMBER = re.compile(r"[+-]?(\d+(?:\.\d*|,\d+)?|[.,]\d+)([ed][+-]?\d+)?", re.I | re.A)
_GROUPED = re.compile(
    r"[+-]?[1-9]\d?\d?(?P<mark>[.,' ])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?"
)
MISSING = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "-", "--", "***"}

_DIGIT_DATE = r"\d+[-/.]\d+([-/.]\d+)?"  # 2050-07-01
_WORD_DATE = r"(\d\d?[- ])?[a-z]{3,9}[- ](\d\d?, )?\d{4}"  # 1 July 2050, or July 1, 2050
_TIME_OF_DAY = r"[ t]\d+:[\d:.+z apm-]*"
_ANGLE = r"-?\d+([.,]\d+)? ?°? ?[nsew]?"  # 52.5°N
_DATE_OR_ANGLE = re.compile(f"({_DIGIT_DATE}|{_WORD_DATE})({_TIME_OF_DAY})?|{_ANGLE}", re.I)


def number(cell: str) -> float | None:
    """Read a number with either decimal mark, and Fortran's exponent.

    Thousands marks count only where they can be nothing else: 1,234.5 but not 1,234.
    """
    if not NUMBER.fullmatch(cell) and (grouped := _GROUPED.fullmatch(cell)):
        cell = cell.replace(grouped["mark"], "")
    if not NUMBER.fullmatch(cell):
        return None
    return float(cell.lower().replace(",", ".").replace("d", "e"))


def thousands_doubt(cells: list[str]) -> str:
    """Quote a number such as 1,234 if nothing in its column shows that the mark is decimal."""
    return _thousands_doubt(cells, ",", ".") or _thousands_doubt(cells, ".", ",")


def _thousands_doubt(cells: list[str], mark: str, other_mark: str) -> str:
    grouped = rf"[+-]?[1-9]\d?\d?([{mark}]\d{{3}})+([{other_mark}]\d+)?"
    marked = [cell for cell in cells if mark in cell]
    doubtful = [cell for cell in marked if NUMBER.fullmatch(cell)]
    if not doubtful or not all(re.fullmatch(grouped, cell) for cell in marked):
        return ""
    # A point is the decimal mark, unless it stands beside 987, 0,5 or 1.234.567.
    hint = re.compile(rf"[+-]?[1-9]\d\d|.*[{other_mark}].*|.*[{mark}].*[{mark}].*")
    if hints := list(filter(hint.fullmatch, cells)):
        return f"both {hints[0]} and {doubtful[0]}"
    return doubtful[0] if mark == "," else ""


def is_datum(cell: str) -> bool:
    """Tell a number, a date or an angle from a name."""
    return bool(
        NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell) or _DATE_OR_ANGLE.fullmatch(cell)
    )


def plain(cell: str) -> str:
    """Spell wide digits, typeset minus signs, ℃ and the like in ordinary characters."""
    return unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")


def split_unit(name: str) -> tuple[str, str]:
    """Turn 'Global Tas (degC)' into ('global_tas', 'degC')."""
    name = plain(name)
    match = re.fullmatch(r"(.*?)[(\[]([^()\[\]]*)[)\]]", name)
    stem, unit = match.groups() if match else (name, "")
    return re.sub(r"[\W_]+", "_", stem.casefold()).strip("_"), unit.strip()


# Reading the small files that users write themselves.

SIZE_LIMIT = 200_000_000  # bytes; 600 pathways of 750 years, one value a line, take 25 MB

# Digits and delimiters are the same in all other code pages. Latin-1 accepts any byte, so tables
# in those are read too, and only their labels suffer.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]

# How files start.
_WORKBOOK = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_GZIP = b"\x1f\x8b"
_NUMPY = b"\x93NUMPY"


def read_text(path: Path) -> str:
    """Return a file's text, in whichever encoding it was saved."""
    from charset_normalizer import from_bytes

    data = _read_bytes(path)
    if data.startswith((*_WORKBOOK, *NETCDF_STARTS, _GZIP, _NUMPY)):
        raise EmulatorError(f"{path.name} is a workbook or a binary file. Save its table as CSV.")
    # A table is no prose, and can look like noise in its true encoding. So the library is given no
    # sample to judge by, and takes the byte-order mark or the first encoding that fits every byte.
    matches = from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    return str(matches.best() or "")


def _read_bytes(path: Path) -> bytes:
    too_large = EmulatorError(
        f"{path.name} is larger than {byte_size(SIZE_LIMIT)}, the limit for text files. "
        "Save only the rows that you need."
    )
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise too_large
        with path.open("rb") as file:
            # A limit is reserved as memory at once, so set it only where the size is unknown.
            data = file.read(-1 if path.is_file() else SIZE_LIMIT + 1)
    except OSError as error:
        raise EmulatorError(f"{path.name} cannot be read: {error.strerror}.") from error
    if len(data) > SIZE_LIMIT:  # a pipe has no size until it is read
        raise too_large
    return data


# Split text into lines and cells, with the delimiter that makes most sense of it.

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
    text = text.translate(_TIDY).replace("\r\r\n", "\n").replace("\r\n", "\n")
    return text.replace("\r", "\n").split("\n")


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
    kept = ("" if is_comment(line) else line + "\n" for line in lines)
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    previous_end = 0
    for row in reader:
        cells = [tidy(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(reader.line_num, cells, height=reader.line_num - previous_end)
        previous_end = reader.line_num


def find_delimiter(lines: list[str], single_column: bool) -> str:
    """Choose the delimiter that leaves the most text in cells that are numbers."""
    lines = lines[:1] + lines[1 :: 1 + len(lines) // 2_000]
    filled = [line for line in lines if line.strip(" \t,;") and not is_comment(line)]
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


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line.lstrip()))


def tidy(cell: str) -> str:
    """Spell numbers in plain characters. Names stay as typed, since users join on them."""
    if cell.isascii():
        return cell.strip()
    simple = plain(cell).strip()
    has_letters = re.search(r"[^\W\d]", simple)
    return simple if is_datum(simple) or not has_letters else cell.strip()
