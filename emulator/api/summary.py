"""What an emulator, a weather or written output is, for `repr`, notebooks and `emulator info`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict, dataclass
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from emulator.adjust import summary as adjustment
from emulator.adjust.method import LARGEST_FACTOR
from emulator.core.calendars import season_text
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, byte_size, counted, listing, warn
from emulator.core.samples import Variable
from emulator.core.years import span_text
from emulator.days.file import WeatherFile, is_weather_file
from emulator.days.weather import WeatherStore
from emulator.generate.writers.finding import Output, is_output, outputs_at, where_written
from emulator.generate.writers.member_files import is_edited_table
from emulator.model.file import ModelFile
from emulator.model.header import Header
from emulator.model.store import Store

HEADING_WIDTH = 15
# Attributes of output that are too long to show, or are shown in another form.
LEFT_OUT = ("record", "recipe", "member", "checksum", "checksums", "_NCProperties")


@dataclass(frozen=True)
class Summary:
    """One thing, described twice: `facts` for programs, and `sections` for people."""

    title: str
    facts: dict[str, Any]  # values that fit in JSON
    sections: dict[str, Sequence[str]]  # each heading's lines; one with none is not shown

    def as_text(self) -> str:
        rows = (f"  {heading:<{HEADING_WIDTH}}{line}" for heading, line in self._rows())
        return "\n".join([self.title, *rows])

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


def of_path(path: Path) -> list[Summary]:
    """Describe a saved model or weather, or output, which has a summary for each of its parts."""
    if is_weather_file(path):
        saved = of_weather(WeatherFile(path))
    elif is_output(path):
        root = where_written(path)
        return [of_output(output, root) for output in outputs_at(root)]
    else:
        with closing(ModelFile(path)) as store:
            saved = of_emulator(store)
    size = path.stat().st_size
    facts = saved.facts | {"file_size": size}
    return [Summary(saved.title, facts, saved.sections | {"File": [byte_size(size)]})]


def of_emulator(store: Store) -> Summary:
    header = store.header
    origin = header.provenance
    sizes = store.sizes()
    facts: dict[str, Any] = {
        "hash": store.hash,
        "format": header.format.version,
        "variables": _variable_facts(header.variables),
        "frequency": "monthly" if header.months == 12 else "annual",
        "calendar": header.calendar,
        "grid": _grid_facts(header.grid),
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
        "learnt_from_days": [
            one.name for one in header.stored_variables if one.name in header.learnt_from_days
        ],
        "adjustment": _adjustment_facts(store),
        "settings": asdict(header.settings),
        "provenance": deepcopy(origin),
        "sizes": sizes,
    }
    season = f" ({season_text(header.season)})" if header.season else ""
    low, high = header.trained_range
    mean = "global mean" if header.true_global_mean else "mean of the cells, NOT a global mean"
    runs = (f"{name} ({first}-{last})" for name, (first, last) in facts["runs"].items())
    sections = {
        "Variables": _variable_lines(header.variables),
        "Ordered": facts["orderings"],
        "Time": [f"{facts['frequency']}{season}, {header.calendar} calendar"],
        "Grid": _grid_lines(header.grid),
        "Runs": [listing(runs)],
        "Samples": [f"{header.samples:,} distinct years, {header.modes:,} EOFs"],
        "Trained range": [f"{low:.2f} to {high:.2f} K ({high - low:.2f} K of warming), {mean}"],
        "Pre-industrial": [] if header.preindustrial is None else [f"{header.preindustrial:.3f} K"],
        "Terms": [", ".join(facts["terms"]), *facts["reasons"]],
        "Fit's error": ["drawn for each member" if facts["uncertainty"] else "not in the members"],
        "Days' change": [_day_change(facts["learnt_from_days"])] if header.months == 12 else [],
        "Adjusted": _adjustment_lines(header, facts["adjustment"]),
        "Settings": [", ".join(f"{key} {value}" for key, value in facts["settings"].items())],
        "Climate model": [origin["esm"] or "not named"],
        **_source_sections(origin),
        "Made by": [
            f"climate-field-emulator {origin['package_version']}, format {facts['format']}"
        ],
        "Hash": [store.hash],
        "Size": [
            f"{byte_size(sum(sizes.values()))} in memory",
            ", ".join(f"{name} {byte_size(size)}" for name, size in sizes.items()),
        ],
    }
    return Summary("Emulator", facts, sections)


def of_weather(store: WeatherStore) -> Summary:
    header = store.header
    facts = {
        "hash": store.hash,
        "variables": _variable_facts(header.offered.values()),
        "frequency": "daily",
        "calendar": header.calendar,
        "years": [header.years[0], header.years[-1]],
        "days": header.days,
        "grid": _grid_facts(header.grid),
        "provenance": deepcopy(header.provenance),
        "size": header.stored_bytes,
    }
    sections: dict[str, Sequence[str]] = {
        "Variables": _variable_lines(header.offered.values()),
        "Time": [f"{span_text(header.years)}, {header.days:,} days, {header.calendar} calendar"],
        "Grid": _grid_lines(header.grid),
        **_source_sections(header.provenance),
        "Made by": [f"climate-field-emulator {header.provenance['package_version']}"],
        "Hash": [store.hash],
        "Size": [byte_size(header.stored_bytes)],
    }
    return Summary("Weather", facts, sections)


def of_output(output: Output, root: Path) -> Summary:
    """`root` is the path that was asked about, of which the output may be one part."""
    if is_edited_table(output.path, output.attrs):
        warn(f"{output.path} is not the file that its description was written for.")
    attrs = {name: value for name, value in output.attrs.items() if name not in LEFT_OUT}
    recipe = json.loads(output.attrs["recipe"])
    facts = attrs | {
        "path": str(output.path),
        "kind": output.kind,
        "members": sorted(output.members),
        "unfinished": output.unfinished,
        "recipe": recipe,
        "can_be_remade": "record" in output.attrs,
    }
    lines = {
        "Members": f"{len(output.members):,} (ids {_spans(output.members)})",
        "Unfinished": _spans(output.unfinished),
        "Variables": recipe.get("variables"),
        "Years": recipe.get("years"),
        "Selection": attrs.get("selection"),
        "Driver": attrs.get("driver", "none: these are residuals"),
        "Alignment": attrs.get("driver_alignment"),
        "Seed": f"{attrs.get('seed')} ({attrs.get('variability')})",
        "Rounded to": attrs.get("keep_bits") and f"{attrs['keep_bits']} bits",
        "Climate model": attrs.get("emulated_model"),
        "Model hash": attrs.get("model_hash"),
        "Weather hash": attrs.get("weather_hash"),
        "Made by": attrs.get("source"),
        "Record": "whole" if facts["can_be_remade"] else "too old for `emulator remake`",
    }
    part = "" if output.path == root else f" {output.path.relative_to(root)}"
    title = f"Output{part}: {output.kind}"
    return Summary(title, facts, {heading: [line] for heading, line in lines.items() if line})


def _variable_facts(variables: Iterable[Variable]) -> dict[str, dict[str, str]]:
    return {one.name: {"units": one.units, "kind": str(one.kind)} for one in variables}


def _variable_lines(variables: Iterable[Variable]) -> list[str]:
    return [f"{one.name} ({one.units}, {one.kind})" for one in variables]


def _grid_facts(grid: Grid) -> dict[str, Any]:
    dims = dict(zip(grid.dims, map(int, grid.shape), strict=True))
    return {"dims": dims, "cells": grid.size, "extent": grid.extent()}


def _grid_lines(grid: Grid) -> list[str]:
    shape = " x ".join(f"{size} {dim}" for dim, size in zip(grid.dims, grid.shape, strict=True))
    lines = [f"{shape}, {counted(grid.size, 'cell')} with data", grid.extent()]
    if "elevation" in grid.coords:
        metres = grid.at_cells("elevation")
        ends = dict.fromkeys(f"{ufunc.reduce(metres):g}" for ufunc in (np.fmin, np.fmax))
        lines.append(f"elevation {' to '.join(ends)} m")
    return lines


def _source_sections(provenance: Mapping[str, Any]) -> dict[str, list[str]]:
    """Say which files it was learnt from, and what was noted in reading them."""
    files = listing(provenance["files"], 4) or "none: data in memory"
    steps = [provenance, *provenance.get("adjusted_to", [])]
    origins = [one for step in steps for one in step.get("origins", [])]
    return {
        "Files": [files],
        "From": [f"{one['address']} (version {one['version'] or 'unknown'})" for one in origins],
        "Licence": sorted({one["licence"] for one in origins if one["licence"]}),
        "Notes": provenance["notes"],
        "Accepted": provenance.get("accepted", []),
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


def _day_change(learnt: list[str]) -> str:
    if learnt:
        return f"learnt from the daily {', '.join(learnt)}; any other follows the defaults"
    return "the defaults, as it was not learnt from daily temperature or rain"


def _orderings(header: Header) -> list[str]:
    return [
        f"{ordering.variable} {'>=' if ordering.sign > 0 else '<='} {ordering.anchor}"
        for ordering in header.orderings
    ]


def _adjustment_facts(store: Store) -> dict[str, Any] | None:
    """Say what an emulator was adjusted to, and by how much."""
    header = store.header
    if not header.adjustments:
        return None
    stored = {variable.name for variable in header.stored_variables}
    changed = adjustment.moved(header)
    return {
        "observations": [
            {
                "files": list(origin["files"]),
                "years": [record.years[0], record.years[-1]],
                "variables": [name for name in record.observed if name in stored],
                "global_mean": record.global_mean,
                "global_mean_from": origin["global_mean"],
            }
            for record, origin in zip(
                header.adjustments, header.provenance["adjusted_to"], strict=True
            )
        ],
        "sizes": {name: adjustment.measures(store, name) for name in changed if _can_read(store)},
        "unadjusted": [one.name for one in header.variables if one.name not in changed],
    }


def _adjustment_lines(header: Header, facts: dict[str, Any] | None) -> list[str]:
    if facts is None:
        return []
    lines = header.adjustment_origins()
    for name, size in facts["sizes"].items():
        spread = "its gap's spread" if header.ordering(header.index_of(name)) else "spread"
        lines.append(
            f"{name} ({size['units']}): mean {size['mean']:+.3g}, rms {size['rms']:.3g}, from "
            f"{size['lowest']:+.3g} to {size['highest']:+.3g}; "
            f"{spread} x {size['spread_factor']:.2f}"
        )
        if size.get("capped"):
            lines.append(
                f"{name}: in {size['capped']:,} of {header.months * header.grid.size:,} columns "
                f"the factor on the ESM's change is capped at {LARGEST_FACTOR:g}"
            )
    return lines + adjustment.not_observed(header)


def _can_read(store: Store) -> bool:
    """An emulator whose file is closed can still be printed."""
    try:
        store.check_open()
    except EmulatorError:
        return False
    return True


def _spans(members: list[int]) -> str:
    """Write ids as '0-99, 200'."""
    texts = []
    for _, run in groupby(enumerate(sorted(members)), key=lambda pair: pair[1] - pair[0]):
        ids = [member for _, member in run]
        texts.append(f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]))
    return listing(texts)
