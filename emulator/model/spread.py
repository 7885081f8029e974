"""Variability that changes with warming.

Where sea ice retreats, winters stop swinging. Where soils dry, summers swing more. So a column's
residuals are scaled by `1 + slope × warming`, with warming measured from the training mean.
Training divides this factor out, and generation puts it back.
"""

from dataclasses import dataclass

import numpy as np

from emulator.core.arrays import Array, divide, keep_bits
from emulator.core.smoothing import with_neighbours
from emulator.model.predictors import squared_norms
from emulator.model.response import Design, Regression

SMALLEST_FACTOR = 0.2
# Slope and size are known only to some percent, and coarse numbers make a smaller file.
SLOPE_STEP = 2.0**-9  # per K
SIZE_BITS = 6


@dataclass(frozen=True, eq=False)
class Spread:
    """How widely many columns vary."""

    size: Array  # (columns,): the residuals' standard deviation at the training mean
    slope: Array  # (columns,): its relative change, per K of global warming

    @classmethod
    def from_stored(cls, stored: Array) -> "Spread":
        """Read (columns, 2)."""
        return cls(stored[:, 0], stored[:, 1])

    def stored(self) -> Array:
        return np.stack([self.size, self.slope], 1).astype("f4")


def factor(slope: Array, warming: Array) -> Array:
    """Return what scales the residuals (years, columns), for warming (years,) in K."""
    return np.asarray(np.maximum(1 + warming[:, None].astype("f4") * slope, SMALLEST_FACTOR))


def regress(departures: Array, months: int, design: Design) -> Regression:
    """Regress the relative size of departures (samples, months × cells) on warming."""
    # Shrinking leaves some forced change in the residuals, which would pass for a wider spread.
    terms = design.terms.values
    projection = (terms / squared_norms(terms)).T.astype("f4")
    sizes = np.abs(departures - terms.astype("f4") @ (projection @ departures))
    sizes = divide(sizes, sizes.mean(0))
    if months > 1:
        # Neighbouring months change alike, and together they give a steadier estimate.
        sizes = with_neighbours(sizes, months, own=2) / 4
    return design.regress(sizes, design.terms.warming[:, None])


def rounded_slope(slope: Array) -> Array:
    # Adding 0.0 turns -0.0 into 0.0, so that equal slopes are stored as equal bytes.
    return np.asarray(np.rint(slope / SLOPE_STEP) * SLOPE_STEP + 0.0, "f4")


def rounded_size(size: Array) -> Array:
    return keep_bits(size, SIZE_BITS)
