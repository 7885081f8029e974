"""A weather described for people: as plain values, and as a sheet."""

from copy import deepcopy
from typing import Any

from emulator.api.sheet import (
    Sheet,
    grid_facts,
    grid_lines,
    source_sections,
    variable_facts,
    variable_lines,
)
from emulator.base.messages import byte_size
from emulator.domain.years import span_text
from emulator.model.weather import WeatherStore


def facts(store: WeatherStore) -> dict[str, Any]:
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


def sheet(store: WeatherStore) -> Sheet:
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
