"""Keep tasmin ≤ tas ≤ tasmax.

Emulated apart, the three would cross now and then. So the emulator learns the *gap* between an
extreme and its *anchor*, the mean, as a variable that is never negative. It then adds the gap
back. Without a mean, the maximum is anchored to the minimum.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emulator.core.arrays import Array
from emulator.core.samples import Variable, claimants
from emulator.core.units import ONE_YEAR, conversion, is_temperature
from emulator.core.variables import ADDITIVE, FAMILIES, MAXIMUM, MEAN, MINIMUM


@dataclass(frozen=True)
class Ordering:
    """variable = anchor + offset + sign × gap"""

    variable: str
    anchor: str
    sign: int  # 1 above the anchor, -1 below it
    offset: float  # turns the anchor's units into the variable's

    def gap(self, values: Array, anchor: Array) -> Array:
        """Return the gap, which is negative where the data itself is out of order."""
        return np.asarray(self.sign * (values - (anchor + np.float32(self.offset))))

    def join(self, anchor: Array, gap: Array) -> Array:
        return np.asarray(anchor + np.float32(self.offset) + self.sign * gap)

    def departure(self, usual_gap: Array, factor: Array) -> Array:
        """Return what a gap of `factor` times the usual one adds to the anchor's residual."""
        return np.asarray(self.sign * usual_gap * (factor - 1), "f4")


def find_orderings(variables: Sequence[Variable]) -> tuple[Ordering, ...]:
    """Return how the temperatures among the variables must be ordered."""
    temperatures = {
        variable.name.lower(): variable
        for variable in variables
        if variable.kind == ADDITIVE and is_temperature(variable.units)
    }
    adjusted = [one for name, one in temperatures.items() if name.endswith("adjust")]
    raw = [one for one in temperatures.values() if one not in adjusted]
    families = [*FAMILIES, _family_among(raw), _family_among(adjusted)]
    # Of families that share names, the one with the most members here decides.
    families.sort(key=lambda names: -len(temperatures.keys() & names))
    orderings = []
    for names in families:
        low, mean, high = (temperatures.get(name) for name in names)
        pairs = [(low, mean, -1), (high, mean or low, 1)]
        found = [_ordering(own, anchor, sign) for own, anchor, sign in pairs if own and anchor]
        if found:
            orderings += found
            temperatures = {key: one for key, one in temperatures.items() if key not in names}
    return tuple(orderings)


def _family_among(variables: Sequence[Variable]) -> tuple[str, str, str]:
    """Pick the minimum, mean and maximum in any spelling. A role with none, or two, gets ""."""
    roles = claimants(variables)
    low, mean, high = (
        names[0].lower() if len(names := roles.get(role, [])) == 1 else ""
        for role in (MINIMUM, MEAN, MAXIMUM)
    )
    return low, mean, high


def _ordering(variable: Variable, anchor: Variable, sign: int) -> Ordering:
    """Training holds temperatures in K or °C, so their units differ by an offset at most."""
    _, offset = conversion(anchor.units, variable.units, ONE_YEAR)
    return Ordering(variable.name, anchor.name, sign, float(offset))
