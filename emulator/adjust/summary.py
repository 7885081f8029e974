"""How far an adjustment moved each variable, and which it left alone."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from emulator.adjust.method import LARGEST_FACTOR
from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.geometry import are_points, footprints
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.units import degrees_per_kelvin
from emulator.core.variables import RATIO
from emulator.io.cf import labels
from emulator.model.header import Header
from emulator.model.store import Store

IMPLAUSIBLE_OFFSET = 15.0  # K, on average over all cells and months
IMPLAUSIBLE_FACTOR = 5.0
# One of several stations may be further off, as on a summit. Single cells of a grid are not judged.
AT_ONE_STATION = 1.4  # times those


class Size(NamedTuple):
    """How large one variable's adjustment is. Each is (months, cells), or flat over both."""

    before: Array  # the mean over the observed years
    after: Array
    widening: Array  # the factor on the spread; on that of its gap or share, if it has one

    @classmethod
    def read(cls, store: Store, name: str) -> "Size":
        stored = store.read("adjustment", [store.header.index_of(name)])["adjustment"][0]
        return cls(*np.moveaxis(stored.astype("f8"), -1, 0))


def moved(header: Header) -> list[str]:
    """Name the variables that an adjustment has changed, if only through their anchor or whole."""
    return [
        variable.name
        for index, variable in enumerate(header.variables)
        if any(map(header.last_adjustment, header.generated_with([index])))
    ]


def not_observed(header: Header) -> list[str]:
    """Say what became of the variables that no observations had."""
    observed = {name for record in header.adjustments for name in record.observed}
    lacking = [variable.name for variable in header.variables if variable.name not in observed]
    changed = moved(header)
    unadjusted = [name for name in lacking if name not in changed]
    following = [name for name in lacking if name in changed]
    sentences = []
    if unadjusted:
        sentences.append(f"{listing(unadjusted, 40)}: not observed, and so left unadjusted.")
    parts = [name for name in following if name in header.precipitation]
    temperatures = [name for name in following if name not in parts]
    for names, leader in ((temperatures, "other temperatures"), (parts, "precipitation")):
        if names:
            sentences.append(
                f"{listing(names)}: not observed, and so only moved with the {leader}."
            )
    return sentences


def dataset(store: Store) -> xr.Dataset:
    """Return what `Emulator.adjustment` does: three fields ([month], <grid>) for each variable."""
    header = store.header
    names = moved(header)
    if not names:
        raise EmulatorError("This emulator has no adjusted variable. Make one with `adjust`.")

    def labelled(values: Array, long_name: str, units: str) -> xr.DataArray:
        return labels.by_month(header.grid, values, {"long_name": long_name, "units": units})

    fields = {}
    for name in names:
        units = header.variables[header.index_of(name)].units
        size = Size.read(store, name)
        fields[f"{name}_before"] = labelled(size.before, f"{name} before adjusting", units)
        fields[f"{name}_after"] = labelled(size.after, f"{name} after adjusting", units)
        fields[f"{name}_spread"] = labelled(size.widening, f"factor on the spread of {name}", "1")
    return xr.Dataset(fields)


def measures(store: Store, name: str) -> dict[str, Any]:
    """Summarise by area: in the variable's units, or for a ratio in % of its mean before."""
    grid = store.header.grid
    variable = store.header.variables[store.header.index_of(name)]
    size = Size.read(store, name)
    change = size.after - size.before
    units = variable.units
    usual = grid.mean(size.before).mean()
    if variable.kind == RATIO and usual > 0:
        change = 100 * change / usual
        units = "% of the mean"
    measures = {
        "units": units,
        "mean": float(grid.mean(change).mean()),
        "rms": float(np.sqrt(grid.mean(change**2).mean())),
        "lowest": float(change.min()),
        "highest": float(change.max()),
        "spread_factor": float(np.median(size.widening)),
    }
    if variable.kind == RATIO:
        measures["capped"] = int(np.count_nonzero(size.after > LARGEST_FACTOR * size.before))
    return measures


def refuse_large_bias(store: Store, observations: str, accepted: Accepted) -> None:
    """No ESM is this wrong everywhere, but mislabelled observations are."""
    header = store.header
    grid = header.grid
    stations = np.arange(grid.size if are_points(footprints(grid)) else 0)
    slack = np.r_[1, np.full(len(stations), AT_ONE_STATION)]
    for name in header.adjustments[-1].observed:
        variable = header.stored_variables[header.index_of(name)]
        size = Size.read(store, name)
        before, after = (  # the mean of all cells, and then each station's
            np.r_[grid.mean(means).mean(), means.mean(0)[stations]]
            for means in (size.before, size.after)
        )
        if degrees := degrees_per_kelvin(variable.units):
            is_far = abs(after - before) > slack * IMPLAUSIBLE_OFFSET * degrees
        else:
            most = slack * IMPLAUSIBLE_FACTOR
            is_size = (variable.kind.lowest == 0) & (before > 0)
            is_far = is_size & ((after >= most * before) | (before >= most * after))
        for far in np.flatnonzero(is_far)[:1]:
            where = f" at {grid.place(grid.index[far - 1])}" if far else ""
            accepted.refuse_unless(
                "large-bias",
                f"{name} averages {after[far]:.4g} {variable.units}{where} in {observations}, but "
                f"{before[far]:.4g} in the emulator. Check the observations' fill value, and their "
                f"units: {option('units', f'{name}=UNITS')}.",
            )
