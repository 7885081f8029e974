"""The series in a table, whether its years run down (`long`) or across (`wide`)."""

from emulator.base.messages import EmulatorError
from emulator.io.pathways import magicc
from emulator.io.pathways.choice import Candidate
from emulator.io.pathways.long import in_columns
from emulator.io.pathways.wide import as_wide, in_rows
from emulator.io.text import Table


def in_table(table: Table, stamps: str | None = None) -> list[Candidate]:
    """Find a table's series. With `stamps` "end", its dates mark the ends of their steps."""
    if not table.lines:
        raise EmulatorError(f"{table.name} holds no values.")
    if magicc.is_compact(table):
        return magicc.in_compact(table)
    wide = as_wide(table)
    candidates = in_rows(wide, stamps) if wide else in_columns(table, stamps)
    if not candidates:
        raise EmulatorError(f"{table.name} holds no temperatures or other values beside its years.")
    return magicc.with_header_facts(table, candidates)
