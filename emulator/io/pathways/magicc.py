"""What is particular to the output of MAGICC, a simple climate model."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from emulator.io.pathways.annual import Record
from emulator.io.pathways.choice import Candidate
from emulator.io.pathways.preferences import label_key
from emulator.io.text import Table

_UNIT = re.compile(r"THISFILE_UNITS *= *[\"']?(?P<unit>[^\"',\n]*)")
_VERSION_6 = re.compile(r"MAGICC(-VERSION:)? *6\b")
_SURFACE_TEMP = re.compile(r"DAT_SURFACE_TEMP\b")
_COMPACT_HEADING = re.compile(r"(?P<variable>\w+?)__(?P<region>[\w-]+?)__(?P<year>\d{4})")


def with_header_facts(table: Table, candidates: list[Candidate]) -> list[Candidate]:
    """Apply what the header of a DAT_*.OUT file says: the unit, and when its values hold."""
    stated = _UNIT.search(table.preamble)
    if not stated:
        return candidates
    notes: tuple[str, ...] = ()
    is_surface_temp = _SURFACE_TEMP.search(f"{table.preamble} {table.name}")
    if is_surface_temp and _VERSION_6.search(table.preamble):
        notes = (
            f"{table.name}: MAGICC 6 writes the temperature on 1 January here, half a year before "
            "each annual mean. Give DAT_SURFACE_ANNUALMEANTEMP.OUT instead.",
        )

    def read(candidate: Candidate) -> Record:
        record = candidate.read()
        return replace(record, notes=record.notes + notes)

    unit = {"unit": stated["unit"].strip()}
    return [Candidate(one.labels | unit, partial(read, one)) for one in candidates]


def is_compact(table: Table) -> bool:
    """Recognise COMPACT.OUT, whose headings are such as DAT_SURFACE_TEMP__GLOBAL__1850."""
    return any(map(_COMPACT_HEADING.fullmatch, table.header))


def in_compact(table: Table) -> list[Candidate]:
    """Find one series per run, variable and region. Each row is a run, led by its parameters."""
    columns: dict[tuple[str, str], dict[int, int]] = {}  # by variable and region, then by year
    parameters: dict[str, list[str]] = {}
    for column, title in enumerate(table.header):
        heading = _COMPACT_HEADING.fullmatch(title)
        if heading:
            by_year = columns.setdefault((heading["variable"], heading["region"]), {})
            by_year[int(heading["year"])] = column
        elif title:
            parameters[label_key(title)] = table.columns[column]

    def read(row: int, by_year: dict[int, int]) -> Record:
        values = np.array([table.number(row, column) for column in by_year.values()])
        years = np.array(list(by_year), "f8")
        return Record(years, values, lambda _: table.place(row), notes=table.notes)

    candidates = []
    for row in range(len(table.lines)):
        run = {"run_id": str(row)} | {key: cells[row] for key, cells in parameters.items()}
        for (variable, region), by_year in columns.items():
            labels = run | {"variable": variable, "region": region}
            candidates.append(Candidate(labels, partial(read, row, by_year)))
    return candidates
