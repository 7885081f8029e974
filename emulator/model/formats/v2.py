"""Model format 2. It is released: nothing here may change what is read, written or hashed.

It extends format 1 by further terms, a spread that changes, the fit's error, and bounded and
ordered variables. The keys that the two share are read and written by format 1's schema.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, isfinite
from typing import Any, ClassVar

import numpy as np

from emulator.core.grid import Grid
from emulator.core.samples import Variable
from emulator.core.variables import Bounded
from emulator.io.hdf5 import need
from emulator.model.fit_error import FitError
from emulator.model.formats.schema import Schema
from emulator.model.formats.v1 import FORMAT_1, KINDS
from emulator.model.header import Adjustment, Header
from emulator.model.ordering import Ordering
from emulator.model.predictors import DERIVED, FurtherTerm, Predictors

TERM = ("name", "is_given", "mean", "slopes", "rms", "lowest", "highest")
ORDERING = ("variable", "anchor", "sign", "offset")


class UnknownTermError(Exception):
    """The model uses a derived term that a later release added."""


class Format2(Schema):
    version = 2
    algorithm_version = 2
    arrays: ClassVar[tuple[str, ...]] = (*FORMAT_1.arrays, "spread", "adjustment")

    def to_json(self, header: Header) -> dict[str, Any]:
        predictors = header.predictors
        content = FORMAT_1.to_json(header)
        content["settings"]["spread"] = header.settings.spread
        content["basis"]["curved"] = predictors.warming.curved
        for entry, run in zip(content["runs"], header.runs, strict=True):
            entry["predictors"] = {name: one.tolist() for name, one in run.predictors.items()}
        if header.adjustments:
            content["adjustments"] = list(map(_adjustment_to_json, header.adjustments))
        return content | {
            "variables": [_variable_to_json(variable) for variable in header.variables],
            "hidden": [_variable_to_json(variable) for variable in header.hidden],
            "expected_slopes": {
                variable.name: header.expected_slopes[variable.name]
                for variable in header.stored_variables
            },
            "orderings": [_pick(ordering, ORDERING) for ordering in header.orderings],
            "terms": [_pick(term, TERM) for term in predictors.further],
            "reasons": list(predictors.reasons),
            "fit_error": header.fit_error and list(header.fit_error.scales),
            "preindustrial": header.preindustrial,
            "algorithm_version": self.algorithm_version,
        }

    def from_json(self, content: Mapping[str, Any], grid: Grid) -> Header:
        shared = FORMAT_1.from_json({**content, "variables": []}, grid)
        runs = [
            replace(run, predictors={k: np.array(v, "f8") for k, v in entry["predictors"].items()})
            for run, entry in zip(shared.runs, content["runs"], strict=True)
        ]
        predictors = Predictors(
            warming=replace(shared.predictors.warming, curved=bool(content["basis"]["curved"])),
            further=tuple(map(_term_from_json, content["terms"])),
            reasons=tuple(content["reasons"]),
        )
        scales = content["fit_error"]
        header = replace(
            shared,
            format=self,
            variables=tuple(map(_variable_from_json, content["variables"])),
            hidden=tuple(map(_variable_from_json, content["hidden"])),
            orderings=tuple(Ordering(**{k: o[k] for k in ORDERING}) for o in content["orderings"]),
            expected_slopes=dict(content["expected_slopes"]),
            runs=tuple(runs),
            settings=replace(shared.settings, spread=content["settings"]["spread"]),
            predictors=predictors,
            fit_error=None if scales is None else FitError(tuple(scales)),
            preindustrial=content["preindustrial"],
            adjustments=tuple(map(_adjustment_from_json, content.get("adjustments", []))),
        )
        _check_terms(header)
        _check_adjustments(header)
        _check_variables(header)
        return header


def _pick(holder: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(holder, key) for key in keys}


def _variable_to_json(variable: Variable) -> dict[str, Any]:
    kind = variable.kind
    return {
        **_pick(variable, ("name", "units", "standard_name", "long_name")),
        "kind": kind.name,
        # JSON has no infinity.
        "lowest": float(kind.lowest) if isfinite(kind.lowest) else None,
        "highest": float(kind.highest) if isfinite(kind.highest) else None,
    }


def _variable_from_json(content: Mapping[str, Any]) -> Variable:
    lowest = -inf if content["lowest"] is None else float(content["lowest"])
    highest = inf if content["highest"] is None else float(content["highest"])
    kinds = KINDS | {"bounded": Bounded(lowest, highest)}
    return Variable(
        name=content["name"],
        units=content["units"],
        kind=kinds[content["kind"]],
        standard_name=content["standard_name"],
        long_name=content["long_name"],
    )


def _term_from_json(content: Mapping[str, Any]) -> FurtherTerm:
    values = {key: content[key] for key in TERM}
    values["slopes"] = tuple(values["slopes"])
    term = FurtherTerm(**values)
    if not term.is_given and term.name not in DERIVED:
        raise UnknownTermError(term.name)
    return term


def _adjustment_to_json(adjustment: Adjustment) -> dict[str, Any]:
    years = [adjustment.years[0], adjustment.years[-1]]
    return {"years": years, **_pick(adjustment, ("observed", "inferred", "global_mean", "terms"))}


def _adjustment_from_json(content: Mapping[str, Any]) -> Adjustment:
    first, last = content["years"]
    return Adjustment(
        years=range(first, last + 1),
        observed=tuple(content["observed"]),
        inferred=tuple(content["inferred"]),
        global_mean=float(content["global_mean"]),
        terms=tuple(content["terms"]),
    )


def _check_terms(header: Header) -> None:
    predictors = header.predictors
    for earlier, term in enumerate(predictors.further, len(predictors.warming.names)):
        numbers = [term.mean, term.rms, term.lowest, term.highest, *term.slopes]
        is_sound = all(map(isfinite, numbers)) and term.rms > 0 and term.lowest < term.highest
        need(is_sound and len(term.slopes) == earlier, f"the term {term.name} is impossible")
    for run in header.runs:
        need(set(run.predictors) == set(predictors.given), "a run lacks a predictor")
    if header.fit_error:
        scales = header.fit_error.scales
        fits = len(scales) == 1 + len(predictors.names) and all(map(isfinite, scales))
        need(fits, "the fit's error does not match the terms")


def _check_adjustments(header: Header) -> None:
    for adjustment in header.adjustments:
        terms = adjustment.terms
        fits = len(terms) == len(header.predictors.names) and all(map(isfinite, terms))
        need(fits and len(adjustment.years) > 0, "an adjustment does not match the terms")
    origins = header.provenance.get("adjusted_to", [])
    need(len(origins) == len(header.adjustments), "an adjustment has no origin")


def _check_variables(header: Header) -> None:
    anchors = {variable.name for variable in header.stored_variables}
    anchors -= {ordering.variable for ordering in header.orderings}
    for ordering in header.orderings:
        is_sound = ordering.anchor in anchors and ordering.sign in (-1, 1)
        need(is_sound and isfinite(ordering.offset), f"{ordering.variable} has no anchor")
    for variable in header.stored_variables:
        need(variable.kind.lowest < variable.kind.highest, f"{variable.name} has no valid range")
        need(isfinite(header.expected_slopes[variable.name]), f"{variable.name} has no slope")
    need(isfinite(header.preindustrial or 0), "the pre-industrial temperature is impossible")


FORMAT_2 = Format2()
