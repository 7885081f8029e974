"""What a column of a table holds: values, labels, or just the numbers of its rows."""

import re

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.io.text import MISSING, Table, number

# Headings of columns that hold labels, even where those are numbers.
LABEL_NAME = re.compile(
    r"variable|unit|region|layer|percentile|quantile|scenario|(climate_)?model|config|"
    r"run(_id|_name)?|(ensemble_)?member|reali[sz]ation"
)
SAMPLE_SIZE = 100  # cells by which a column is judged


def is_numeric(cells: list[str]) -> bool:
    sample = _present(cells)[:SAMPLE_SIZE]
    numbers = sum(number(cell) is not None for cell in sample)
    return bool(sample) and 2 * numbers >= len(sample)


def counts_rows(key: str, cells: list[str]) -> bool:
    """Recognise the index that pandas or R writes. Sorting and filtering leave it uneven."""
    unnamed = key in ("", "index", "unnamed_0", "id", "row")
    return unnamed and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def is_unbroken_count(cells: list[str]) -> bool:
    """Tell whether these are consecutive whole numbers, in any order."""
    if not all(map(str.isdecimal, cells)):
        return False
    return bool(np.all(np.diff(np.sort(np.array(cells, "f8"))) == 1))


def read_numbers(table: Table, places: list[tuple[int, int]]) -> Array:
    """Read the cells at (row, column) as one series."""
    cells = _present([table.columns[column][row] for row, column in places])
    _refuse_thousands_mark(table.name, cells, thousands=",", decimal=".")
    _refuse_thousands_mark(table.name, cells, thousands=".", decimal=",")
    return np.array([table.number(row, column) for row, column in places])


def _refuse_thousands_mark(name: str, cells: list[str], thousands: str, decimal: str) -> None:
    """Beside 987 or 987.5, the comma in 1,234 is unlikely to be a decimal mark."""
    group = rf"[{thousands}]\d{{3}}"
    fraction = rf"([{decimal}]\d+)?"
    if not all(re.fullmatch(rf"-?\d{{0,3}}({group})?{fraction}", cell) for cell in cells):
        return
    grouped = [cell for cell in cells if re.fullmatch(rf"-?[1-9]\d?{group}", cell)]
    hundreds = [cell for cell in cells if re.fullmatch(rf"-?[1-9]\d\d{fraction}", cell)]
    if grouped and hundreds:
        raise EmulatorError(
            f"{name} holds both {hundreds[0]} and {grouped[0]}, which may have a thousands mark. "
            "Save the numbers without one, or all with the same number of decimals."
        )


def _present(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in MISSING]
