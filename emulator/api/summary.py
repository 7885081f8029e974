"""An emulator described for people: as plain values, and as a sheet."""

import json
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from emulator.adjust import summary
from emulator.core.grid import Grid
from emulator.core.messages import byte_size, counted, listing
from emulator.core.samples import Variable
from emulator.core.years import span_text
from emulator.days.weather import WeatherStore
from emulator.generate.writers.finding import Output
from emulator.model.header import Header
from emulator.model.store import Store

# --- A sheet of facts about an emulator, a weather or an output, as text or as HTML.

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


# --- An emulator described for people: as plain values, and as a sheet.


def facts(store: Store) -> dict[str, Any]:
    header = store.header
    return {
        "hash": store.hash,
        "format": header.format.version,
        "variables": variable_facts(header.variables),
        "frequency": "monthly" if header.months == 12 else "annual",
        "calendar": header.calendar,
        "grid": grid_facts(header.grid),
        "runs": {run.name: [int(run.years[0]), int(run.years[-1])] for run in header.runs},
        "samples": header.samples,
        "modes": header.modes,
        "trained_range": list(header.trained_range),
        "true_global_mean": header.true_global_mean,
        "preindustrial": header.preindustrial,
        "terms": _terms(header),
        "reasons": _reasons(header),
        "uncertainty": header.fit_error is not None,
        "orderings": _orderings(header),
        "adjustment": summary.facts(store),
        "settings": asdict(header.settings),
        "provenance": deepcopy(header.provenance),
        "sizes": store.sizes(),
    }


def _terms(header: Header) -> list[str]:
    names = list(header.predictors.names)
    # A linear model of format 1 stores a curvature, of 0.
    return [name for name in names if header.settings.shape.curved or name != "warming squared"]


def _reasons(header: Header) -> list[str]:
    predictors = header.predictors
    reasons = [*predictors.reasons, *(f"{name}: given by the user." for name in predictors.given)]
    if not header.settings.shape.derived:
        reasons.insert(0, f"lag: left out, as the response is {header.settings.response}.")
    return reasons


def _orderings(header: Header) -> list[str]:
    return [
        f"{ordering.variable} {'>=' if ordering.sign > 0 else '<='} {ordering.anchor}"
        for ordering in header.orderings
    ]


def sheet(store: Store) -> Sheet:
    header = store.header
    found = facts(store)
    origin = found["provenance"]
    sizes = found["sizes"]
    low, high = found["trained_range"]
    mean = "global mean" if found["true_global_mean"] else "mean of the cells, NOT a global mean"
    runs = (f"{name} ({first}-{last})" for name, (first, last) in found["runs"].items())
    preindustrial = found["preindustrial"]
    sections = {
        "Variables": variable_lines(header.variables),
        "Ordered": found["orderings"],
        "Time": [f"{found['frequency']}, {found['calendar']} calendar"],
        "Grid": grid_lines(header.grid),
        "Runs": [listing(runs)],
        "Samples": [f"{found['samples']:,} distinct years, {found['modes']:,} EOFs"],
        "Trained range": [f"{low:.2f} to {high:.2f} K ({high - low:.2f} K of warming), {mean}"],
        "Pre-industrial": [] if preindustrial is None else [f"{preindustrial:.3f} K"],
        "Terms": [", ".join(found["terms"]), *found["reasons"]],
        "Fit's error": ["drawn for each member" if found["uncertainty"] else "not in the members"],
        "Adjusted": summary.lines(header, found["adjustment"]),
        "Settings": [", ".join(f"{key} {value}" for key, value in found["settings"].items())],
        "Climate model": [origin["esm"] or "not named"],
        **source_sections(origin),
        "Made by": [
            f"climate-field-emulator {origin['package_version']}, format {found['format']}"
        ],
        "Hash": [found["hash"]],
        "Size": [
            f"{byte_size(sum(sizes.values()))} in memory",
            ", ".join(f"{name} {byte_size(size)}" for name, size in sizes.items()),
        ],
    }
    return Sheet("Emulator", sections)


# --- A weather described for people: as plain values, and as a sheet.


def weather_facts(store: WeatherStore) -> dict[str, Any]:
    header = store.header
    return {
        "hash": store.hash,
        "variables": variable_facts(header.offered.values()),
        "frequency": "daily",
        "calendar": header.calendar,
        "years": [header.years[0], header.years[-1]],
        "days": header.days,
        "grid": grid_facts(header.grid),
        "provenance": deepcopy(header.provenance),
        "size": header.stored_bytes,
    }


def weather_sheet(store: WeatherStore) -> Sheet:
    header = store.header
    sections = {
        "Variables": variable_lines(header.offered.values()),
        "Time": [f"{span_text(header.years)}, {header.days:,} days, {header.calendar} calendar"],
        "Grid": grid_lines(header.grid),
        **source_sections(header.provenance),
        "Made by": [f"climate-field-emulator {header.provenance['package_version']}"],
        "Hash": [store.hash],
        "Size": [byte_size(header.stored_bytes)],
    }
    return Sheet("Weather", sections)


# --- Written output described for people, as plain values and as text.

# Attributes that are too long to show, or are shown in another form.
LEFT_OUT = ("record", "recipe", "member", "checksum", "checksums", "_NCProperties")


def output_facts(output: Output) -> dict[str, Any]:
    attrs = {name: value for name, value in output.attrs.items() if name not in LEFT_OUT}
    return attrs | {
        "path": str(output.path),
        "kind": output.kind,
        "members": sorted(output.members),
        "unfinished": output.unfinished,
        "recipe": json.loads(output.attrs["recipe"]),
        "can_be_remade": "record" in output.attrs,
    }


def as_text(output: Output, root: Path) -> str:
    """`root` is the path that was asked about, of which the output may be one part."""
    found = output_facts(output)
    recipe = found["recipe"]
    rows = {
        "Members": f"{len(output.members):,} (ids {_spans(output.members)})",
        "Unfinished": _spans(output.unfinished),
        "Variables": recipe.get("variables"),
        "Years": recipe.get("years"),
        "Selection": found.get("selection"),
        "Driver": found.get("driver", "none: these are residuals"),
        "Alignment": found.get("driver_alignment"),
        "Seed": f"{found.get('seed')} ({found.get('variability')})",
        "Rounded to": found.get("keep_bits") and f"{found['keep_bits']} bits",
        "Climate model": found.get("emulated_model"),
        "Model hash": found.get("model_hash"),
        "Weather hash": found.get("weather_hash"),
        "Made by": found.get("source"),
        "Record": "whole" if found["can_be_remade"] else "too old for `emulator remake`",
    }
    part = "" if output.path == root else f" {output.path.relative_to(root)}"
    sections = {heading: [text] for heading, text in rows.items() if text}
    return Sheet(f"Output{part}: {output.kind}", sections).as_text()


def _spans(members: list[int]) -> str:
    """Write ids as '0-99, 200'."""
    texts = []
    for _, run in groupby(enumerate(sorted(members)), key=lambda pair: pair[1] - pair[0]):
        ids = [member for _, member in run]
        texts.append(f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]))
    return listing(texts)
