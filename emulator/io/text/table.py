"""A table whose cells are still text, and which knows where each row came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from emulator.base.messages import EmulatorError
from emulator.io.text.cells import MISSING, number


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]  # one per column, empty where it has no name
    columns: list[list[str]]
    lines: list[int]  # where each row is in the file
    preamble: str = ""  # all that stands above the first row
    notes: tuple[str, ...] = ()
    row_word: str = "line"  # what messages call a row

    def place(self, row: int) -> str:
        """Name a row in a message."""
        return f"{self.name}, {self.row_word} {self.lines[row]}"

    def number(self, row: int, column: int) -> float:
        """Read a cell as a number, or as NaN if it is marked as missing."""
        cell = self.columns[column][row]
        if cell.lower() in MISSING:
            return math.nan
        value = number(cell)
        if value is None:
            raise EmulatorError(
                f"{self.place(row)}: {cell[:40]!r} is not a number. Write it like -1.25 or -1,25."
            )
        return value

    def take(self, rows: Sequence[int]) -> "Table":
        columns = [[cells[row] for row in rows] for cells in self.columns]
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def with_first_row_as_header(self) -> "Table":
        header = [cells[0] for cells in self.columns]
        return replace(self.take(range(1, len(self.lines))), header=header)

    def skips_lines(self) -> bool:
        """Tell whether there are empty lines where a value could have stood."""
        # A spreadsheet may write an empty row as "".
        starts_late = self.lines[0] > 1 and not self.preamble.strip(' \n"')
        has_holes = self.lines[-1] - self.lines[0] >= len(self.lines)
        return starts_late or has_holes


def frame_table(frame: Any, name: str) -> Table:
    """Put a pandas DataFrame and its index in the form of a file, so that both read alike."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    parts = [(level.name, level) for level in levels] + list(frame.items())
    header = ["" if title is None else str(title) for title, _ in parts]
    columns = [[str(cell).strip() for cell in cells.tolist()] for _, cells in parts]
    return Table(name, header, columns, list(range(1, len(frame) + 1)), row_word="row")
