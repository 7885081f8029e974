"""How the days within a month change with warming, beyond what the month's mean says.

In a warmer world the same total of rain falls on fewer and heavier days, and cold seasons get
steadier. Monthly means cannot tell by how much. The defaults were chosen on five model records of
the northern middle and high latitudes.
"""

from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, option

INTENSIFICATION = 0.055  # per K
FASTEST = 0.3  # per K: a user's rate beyond this is surely in per cent
STEADYING = 0.035  # per K, in a month that is fully cold
FULLY_COLD = 5.0  # K below the cell's annual mean


class DayChange(NamedTuple):
    """Rates x (12, cells), per K. Each makes a factor exp(x ΔT) of a cell's annual warming ΔT."""

    above: Array  # for a day's departure from the month's curve, where it is warmer than that
    below: Array  # the same, where it is colder
    intensity: Array  # for the rain on a wet day, in a month of the same total

    @classmethod
    def default(cls, temperature: Array) -> Self:
        """Return the rates for a climate with these mean temperatures (12, cells), in K."""
        annual = sum(temperature) / 12  # month by month, so that no cell's sum depends on others
        coldness = np.clip((annual - temperature) / FULLY_COLD, 0, 1)
        steadying = -STEADYING * coldness
        return cls(steadying, steadying, np.full(temperature.shape, INTENSIFICATION))

    def with_intensity(self, rate: float | None) -> Self:
        """Put the user's own rate, if there is one, in place of the rain's."""
        return self if rate is None else self._replace(intensity=np.full(self.above.shape, rate))


def check_intensification(rate: object) -> float | None:
    if rate is None:
        return None
    if isinstance(rate, bool) or not isinstance(rate, Real) or not abs(float(rate)) <= FASTEST:
        raise EmulatorError(
            f"{option('intensification')} is a rate per K from -{FASTEST} to {FASTEST}, not "
            f"{rate!r}. For 7% a kelvin, give 0.07."
        )
    return float(rate)
