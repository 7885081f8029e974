"""Global-mean temperature pathways: find a source's series, choose one, and make it annual."""

from collections.abc import Mapping
from typing import Any

from emulator.io.pathways.annual import Series, annual_series
from emulator.io.pathways.choice import choose
from emulator.io.pathways.layouts import open_source
from emulator.messages import EmulatorError

__all__ = ["Series", "read_each", "read_series"]


def read_series(source: Any, *, select: Mapping[str, object] | None = None) -> Series:
    """Read one pathway from a text or netCDF file, a pandas or xarray object, or {year: value}."""
    if isinstance(source, Series):
        if select:
            raise EmulatorError(f"{source.source} is one series already: drop --select (select=).")
        return source
    with open_source(source) as (name, candidates):
        (chosen,) = choose(name, candidates, select).values()
        return annual_series(*chosen)


def read_each(
    source: Any, key: str, *, select: Mapping[str, object] | None = None
) -> dict[str, Series]:
    """Read one pathway for each value of the label `key`, in the source's order."""
    with open_source(source) as (name, candidates):
        chosen = choose(name, candidates, select, key)
        return {label: annual_series(*parts) for label, parts in chosen.items()}
