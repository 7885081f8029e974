"""The map of how far an emulator was adjusted."""

from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emulator.api.description import describe
from emulator.api.emulator import Emulator
from emulator.base.messages import EmulatorError, listing
from emulator.domain.kinds import RATIO
from emulator.plot import wording
from emulator.plot.maps import field

WIDEST_PERCENT = 100.0  # of the colour scale: a desert's thousands would hide all else


def adjustment(
    emu: Emulator,
    variable: str | None = None,
    ax: Axes | None = None,
    *,
    month: int | None = None,
    **style: Any,
) -> Figure:
    """Map what `adjust` added to the mean of the observed years. For rain it is in %.

    month: from 1 to 12. By default months are averaged. `style` takes the keywords of `field`.
    """
    sizes = _during(emu.adjustment(), month)
    description = describe(emu)
    adjusted = [one.name for one in description.variables if f"{one.name}_after" in sizes]
    chosen = description.variable(variable or adjusted[0])
    if chosen.name not in adjusted:
        raise EmulatorError(f"{chosen.name} was not adjusted. Name one of {listing(adjusted)}.")

    before = sizes[f"{chosen.name}_before"]
    change = (sizes[f"{chosen.name}_after"] - before).assign_attrs(units=chosen.units)
    defaults: dict[str, Any] = {"cmap": "RdBu_r"}
    widest = np.inf
    if chosen.kind == RATIO:
        # Rain where the ESM has none is off any scale, and is shown at its wet end.
        percent = (100 * change / before.where(before > 0)).fillna(1e6 * np.sign(change))
        change = percent.assign_attrs(units="%")
        defaults = {"cmap": "BrBG"}
        widest = WIDEST_PERCENT
    if "norm" not in style:
        usual = min(float(np.nanquantile(np.abs(change), 0.98)), widest)
        reach = abs(style.get("vmax") or usual or 1)
        defaults |= {"vmin": -reach, "vmax": reach}
    when = "" if month is None else f" in {wording.label('month', month)}"
    defaults["title"] = f"Adjustment of {chosen.name}{when}: observed minus emulated"
    return field(change, ax, **(defaults | style))


def _during(sizes: xr.Dataset, month: int | None) -> xr.Dataset:
    if month is None:
        return sizes.mean("month") if "month" in sizes.dims else sizes
    if "month" not in sizes.dims:
        raise EmulatorError("The emulator is annual. Drop month=.")
    if not (isinstance(month, Integral) and 1 <= month <= 12):
        raise EmulatorError(f"month= takes a number from 1 to 12, not {month!r}.")
    return sizes.sel(month=month, drop=True)
