"""Model format 3. Once released, nothing here may change what is read, written or hashed.

It extends format 2 by facts that a model may lack. Each is written only where it differs from its
usual value, which is the one that the older formats stand for.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any

from emulator.core.grid import Grid
from emulator.io.hdf5 import need
from emulator.model.formats.v2 import Format2
from emulator.model.header import Header

# {a field of `Header`, and its key in the file: its usual value}. Tuples are stored as lists.
HEADER_FACTS: dict[str, Any] = {
    "precipitation": (),
    "ratio_widening": 1.0,
    "season": (),
    "learnt_from_days": (),
    "optional_arrays": (),
}
# The same for the fields of `Variable`, and of `Adjustment`.
VARIABLE_FACTS: dict[str, Any] = {"cell_methods": ""}
ADJUSTMENT_FACTS: dict[str, Any] = {"cell_size": 0.0}
OPTIONAL_ARRAYS: tuple[str, ...] = ("day_change",)


class Format3(Format2):
    version = 3
    arrays = (*Format2.arrays, *OPTIONAL_ARRAYS)

    def to_json(self, header: Header) -> dict[str, Any]:
        content = super().to_json(header)
        for key, facts in _LISTS.items():
            for entry, item in zip(content.get(key, []), getattr(header, key), strict=True):
                entry |= _unusual(item, facts)
        return content | _unusual(header, HEADER_FACTS)

    def from_json(self, content: Mapping[str, Any], grid: Grid) -> Header:
        header = super().from_json(content, grid)
        changes = _stated(content, HEADER_FACTS)
        for key, facts in _LISTS.items():
            pairs = zip(content.get(key, []), getattr(header, key), strict=True)
            changes[key] = tuple(replace(item, **_stated(entry, facts)) for entry, item in pairs)
        header = replace(header, **changes)
        need(set(header.optional_arrays) <= set(OPTIONAL_ARRAYS), "it names an unknown array")
        need(set(header.season) <= set(range(1, 13)), "its season names no months")
        need(0 < header.ratio_widening < inf, "the fit's error is impossible")
        has_rates = "day_change" in header.optional_arrays
        need(has_rates or not header.learnt_from_days, "it lacks what it learnt from days")
        stored = {variable.name for variable in header.stored_variables}
        has_parts = stored & set(header.precipitation[1:])
        need(not has_parts or header.precipitation[0] in stored, "it lacks its precipitation")
        return header


_LISTS = {"variables": VARIABLE_FACTS, "hidden": VARIABLE_FACTS, "adjustments": ADJUSTMENT_FACTS}


def _unusual(holder: object, facts: Mapping[str, Any]) -> dict[str, Any]:
    values = {key: getattr(holder, key) for key in facts}
    return {key: value for key, value in values.items() if value != facts[key]}


def _stated(content: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts that `content` holds, each of the type of its usual value."""
    return {key: type(usual)(content[key]) for key, usual in facts.items() if key in content}


FORMAT_3 = Format3()
