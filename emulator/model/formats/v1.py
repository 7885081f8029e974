"""Model format 1. It is released: nothing here may change what is read, written or hashed.

Its response has three coefficients, its spread is fixed, and all members share one response.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emulator.core.grid import Grid
from emulator.core.samples import Run, Variable
from emulator.core.units import degrees_per_kelvin
from emulator.core.variables import ADDITIVE, RATIO
from emulator.io.hdf5 import grid_to_json
from emulator.model.formats.schema import Schema
from emulator.model.header import Header
from emulator.model.predictors import Predictors, Warming
from emulator.model.settings import Settings

KINDS = {"additive": ADDITIVE, "ratio": RATIO}
SETTINGS = ("knots", "tolerance", "response", "smoothing")
BASIS = ("centre", "skew", "variance", "lowest", "highest")


class Format1(Schema):
    version = 1
    algorithm_version = 1
    arrays = (
        "response",
        "table_scores",
        "table_levels",
        "table_scale",
        "table_dry",
        "modes",
        "loadings",
        "loading_scale",
        "fingerprints",
        "training_data",
    )

    def to_json(self, header: Header) -> dict[str, Any]:
        return {
            "variables": [_variable_to_json(variable) for variable in header.variables],
            "runs": [_run_to_json(run) for run in header.runs],
            "grid": grid_to_json(header.grid),
            "calendar": header.calendar,
            "months": header.months,
            "samples": header.samples,
            "modes": header.modes,
            "settings": {key: getattr(header.settings, key) for key in SETTINGS},
            "basis": {key: getattr(header.predictors.warming, key) for key in BASIS},
            "weight_step": header.weight_step,
            "true_global_mean": header.true_global_mean,
            "probes": header.probes,
            "provenance": header.provenance,
            "packing_version": self.packing_version,
            "algorithm_version": self.algorithm_version,
        }

    def from_json(self, content: Mapping[str, Any], grid: Grid) -> Header:
        settings = {key: content["settings"][key] for key in SETTINGS}
        basis = {key: content["basis"][key] for key in BASIS}
        variables = tuple(map(_variable_from_json, content["variables"]))
        return Header(
            format=self,
            variables=variables,
            runs=tuple(map(_run_from_json, content["runs"])),
            grid=grid,
            calendar=content["calendar"],
            months=content["months"],
            samples=content["samples"],
            modes=content["modes"],
            settings=Settings(**settings, spread="fixed"),
            # A linear response stores a curvature too, of 0.
            predictors=Predictors(Warming(**basis, curved=True)),
            expected_slopes={one.name: degrees_per_kelvin(one.units) for one in variables},
            weight_step=content["weight_step"],
            true_global_mean=content["true_global_mean"],
            probes=content["probes"],
            provenance=content["provenance"],
        )


def _variable_to_json(variable: Variable) -> dict[str, Any]:
    return {
        "name": variable.name,
        "units": variable.units,
        "kind": variable.kind.name,
        "standard_name": variable.standard_name,
        "long_name": variable.long_name,
    }


def _variable_from_json(content: Mapping[str, Any]) -> Variable:
    return Variable(
        name=content["name"],
        units=content["units"],
        kind=KINDS[content["kind"]],
        standard_name=content["standard_name"],
        long_name=content["long_name"],
    )


def _run_to_json(run: Run) -> dict[str, Any]:
    return {
        "name": run.name,
        "first_year": int(run.years[0]),
        "samples": run.samples.tolist(),
        "global_mean": run.global_mean.tolist(),
    }


def _run_from_json(content: Mapping[str, Any]) -> Run:
    samples = np.array(content["samples"], "i8")
    return Run(
        name=content["name"],
        years=int(content["first_year"]) + np.arange(len(samples)),
        samples=samples,
        global_mean=np.array(content["global_mean"], "f8"),
    )


FORMAT_1 = Format1()
