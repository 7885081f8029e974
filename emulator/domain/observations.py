"""What the reader hands to an adjustment: observed means, in the emulator's names and units."""

from dataclasses import dataclass

from emulator.base.arrays import Array
from emulator.domain.grid import Grid


@dataclass(frozen=True, eq=False)
class Observations:
    values: dict[str, Array]  # by variable: (years, months, cells) float32, NaN where missing
    years: range
    grid: Grid

    def only(self, kept: Array) -> "Observations":
        """Keep the cells that are marked. The others remain as points without data."""
        values = {name: values[..., kept] for name, values in self.values.items()}
        return Observations(values, self.years, self.grid.only(kept))
