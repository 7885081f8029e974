"""An emulator described for people: as plain values, and as a sheet."""

from copy import deepcopy
from dataclasses import asdict
from typing import Any

from emulator.api import adjustment_summary
from emulator.api.sheet import (
    Sheet,
    grid_facts,
    grid_lines,
    source_sections,
    variable_facts,
    variable_lines,
)
from emulator.base.messages import byte_size, listing
from emulator.model.header import Header
from emulator.model.store import Store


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
        "adjustment": adjustment_summary.facts(store),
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
        "Adjusted": adjustment_summary.lines(header, found["adjustment"]),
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
