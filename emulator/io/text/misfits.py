"""Rows that do not fit their table. Read as they stand, they would put values in wrong columns."""

from emulator.base.messages import EmulatorError
from emulator.io.text.cells import is_datum
from emulator.io.text.rows import Row, data_in, split_rows


def refuse_open_quotes(
    name: str, body: list[Row], lines: list[str], usual: set[int], delimiter: str
) -> None:
    """A stray quote or a ditto mark opens a cell, which swallows the rows below it.

    usual: the columns in which a row of data has numbers.
    """
    for row in body:
        if row.height == 1:
            continue
        start = row.line - row.height
        unquoted = [line.replace('"', "") for line in lines[start : row.line]]
        if sum(usual <= data_in(part.cells) for part in split_rows(unquoted, delimiter)) > 1:
            raise EmulatorError(
                f'{name}, line {start + 1} opens a quote (") that hides the rows below it. '
                "Close it or remove it."
            )


def refuse_surplus_commas(name: str, body: list[Row], width: int) -> None:
    """A surplus comma is a decimal one, which has split a value in two."""
    for row in body:
        if len(row.cells) > width:
            raise EmulatorError(
                f"{name}, line {row.line} has too many values. Give each column a name, and use "
                "semicolons beside decimal commas."
            )


def refuse_short_rows(name: str, body: list[Row], width: int) -> None:
    """Between spaces, there is no telling which value is absent."""
    for row in body:
        if len(row.cells) < width:
            raise EmulatorError(
                f"{name}, line {row.line} has too few values. Give each column a name and a "
                "value, or NaN where it is missing."
            )


def notes_on_unnamed_numbers(name: str, body: list[Row], width: int) -> list[str]:
    """Numbers beyond the header may be a further column, or a sign that all have shifted."""
    for row in body:
        if any(map(is_datum, row.cells[width:])):
            return [
                f"{name}, line {row.line} has more values than the header has names. They were "
                "matched from the left. If that is wrong, give each column a name."
            ]
    return []


def are_lined_up_with_tabs(rows: list[Row], lines: list[str]) -> bool:
    """Tell whether a header and its rows were typed with as many tabs as look right.

    A program writes one tab between cells, so there two tabs enclose a missing value.
    """
    if not rows[0].cells[0]:  # the unnamed index of a DataFrame
        return False
    filled = {sum(map(bool, row.cells)) for row in rows}
    tabs = {lines[row.line - 1].count("\t") for row in rows}
    return len(filled) == 1 and len(tabs) > 1
