"""Annual series: pathways of global-mean temperature, and the user's own predictors.

A source is opened and its series are listed (`sources`), one is chosen by its labels (`choice`),
and it is made annual (`annual`). Temperatures are then checked and put in K (`temperature`), and
a driver is put on the ESM's scale (`alignment`).
"""

from collections.abc import Mapping, Sequence
from typing import Any

from emulator.base.messages import EmulatorError, listing
from emulator.io.pathways.annual import AnnualValues, annual_values
from emulator.io.pathways.choice import each_temperature
from emulator.io.pathways.preferences import FOR_ANY_QUANTITY, FOR_TEMPERATURE
from emulator.io.pathways.sources import open_series
from emulator.io.pathways.temperature import Series, temperature_series

__all__ = ["AnnualValues", "Series", "read_each", "read_series", "read_values"]


def read_series(
    source: Any, *, select: Mapping[str, object] | None = None, stamps: str | None = None
) -> Series:
    """Read one pathway from a text or netCDF file, a pandas or xarray object, or {year: value}.

    `stamps` says whether dates without bounds mark the "start" or the "end" of their step.
    """
    if isinstance(source, Series):
        if select:
            raise EmulatorError(f"{source.source} is one series already: drop --select (select=).")
        return source
    with open_series(source, stamps) as everything:
        chosen = everything.selected(select).preferred(FOR_TEMPERATURE)
        return temperature_series(chosen.read(), chosen.source)


def read_each(
    source: Any, key: str, *, select: Mapping[str, object] | None = None
) -> dict[str, Series]:
    """Read one pathway for each value of the label `key`, in the source's order."""
    with open_series(source) as everything:
        groups = each_temperature(everything.selected(select), key)
        return {label: temperature_series(one.read(), one.source) for label, one in groups.items()}


def read_values(
    source: Any, *, names: Sequence[str] = (), stamps: str | None = None
) -> AnnualValues:
    """Read one annual series of any quantity, in its own units.

    Where the source holds several, each of `names` in turn keeps those that have it as a label,
    if any do. So a predictor's name, a run's name and its scenario can all be offered.
    """
    with open_series(source, stamps) as everything:
        shortlist = everything
        for name in names:
            shortlist = shortlist.named(name)
        shortlist = shortlist.preferred(FOR_ANY_QUANTITY)
        if len(shortlist.candidates) > 1:
            labels = (value for values in shortlist.differing().values() for value in values)
            unnamed = f", and the names {listing(names)} do not single one out" if names else ""
            raise EmulatorError(
                f"{shortlist.name} holds {len(shortlist.candidates)} series ({listing(labels)})"
                f"{unnamed}. Give a file or a pandas Series with only the one that you mean."
            )
        return annual_values(shortlist.read(), shortlist.source)
