"""A sheet of facts about an emulator, a weather or an output, as text or as HTML."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from emulator.base.messages import counted, listing
from emulator.domain.grid import Grid
from emulator.domain.samples import Variable

HEADING_WIDTH = 15


class Sheet(NamedTuple):
    title: str
    sections: Mapping[str, Sequence[str]]  # each heading's lines; one with none is not shown

    def as_text(self) -> str:
        return "\n".join([self.title, *(text_row(*row) for row in self._rows())])

    def as_html(self) -> str:
        left = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {left}>{escape(heading)}</th><td {left}>{escape(line)}</td></tr>"
            for heading, line in self._rows()
        )
        return f"<table><caption {left}><b>{escape(self.title)}</b></caption>{rows}</table>"

    def _rows(self) -> list[tuple[str, str]]:
        """Return the lines, each with its heading if it is the first under it."""
        return [
            ("" if number else heading, line)
            for heading, lines in self.sections.items()
            for number, line in enumerate(lines)
        ]


def text_row(heading: str, line: str) -> str:
    return f"  {heading:<{HEADING_WIDTH}}{line}"


def variable_facts(variables: Iterable[Variable]) -> dict[str, dict[str, str]]:
    return {one.name: {"units": one.units, "kind": str(one.kind)} for one in variables}


def variable_lines(variables: Iterable[Variable]) -> list[str]:
    return [f"{one.name} ({one.units}, {one.kind})" for one in variables]


def grid_facts(grid: Grid) -> dict[str, Any]:
    dims = dict(zip(grid.dims, map(int, grid.shape), strict=True))
    return {"dims": dims, "cells": grid.size, "extent": grid.extent()}


def grid_lines(grid: Grid) -> list[str]:
    shape = " x ".join(f"{size} {dim}" for dim, size in zip(grid.dims, grid.shape, strict=True))
    return [f"{shape}, {counted(grid.size, 'cell')} with data", grid.extent()]


def source_sections(provenance: Mapping[str, Any]) -> dict[str, list[str]]:
    """Say which files it was learnt from, and what was noted in reading them."""
    files = listing(provenance["files"], 4) or "none: data in memory"
    return {"Files": [files], "Notes": provenance["notes"]}
