"""A Dataset's CF metadata, read the same way whether or not xarray has decoded it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emulator.core.arrays import Array

if TYPE_CHECKING:
    import xarray as xr

# Decoding moves these from a variable's attributes to its encoding.
LINKS = ("bounds", "coordinates", "grid_mapping", "cell_measures", "calendar", "units")
NO_VALUE = 1e19  # the usual float fills (1e20, 9.97e36) are missing even where undeclared


@dataclass(frozen=True, eq=False)
class CFView:
    name: str  # what messages call it
    data: "xr.Dataset"

    @cached_property
    def names(self) -> list[str]:
        """The names of all variables and coordinates."""
        return sorted(name for name in self.data.variables if isinstance(name, str))

    def attrs(self, name: str) -> dict[str, Any]:
        variable = self.data.variables[name]
        links = {key: value for key, value in variable.encoding.items() if key in LINKS}
        return links | variable.attrs

    def text(self, name: str, attribute: str) -> str:
        """Return an attribute as text, which is empty if there is none."""
        variable = self.data.variables[name]
        moved = variable.encoding.get(attribute, "") if attribute in LINKS else ""
        return str(variable.attrs.get(attribute, moved)).strip()

    def dims(self, name: str) -> tuple[str, ...]:
        return tuple(map(str, self.data.variables[name].dims))

    def values(self, name: str) -> Array:
        return self.data.variables[name].values

    def bounds(self, name: str) -> str | None:
        """Name the variable that holds a coordinate's bounds."""
        for candidate in (self.text(name, "bounds"), f"{name}_bnds", f"{name}_bounds"):
            if candidate in self.data and set(self.dims(name)) < set(self.dims(candidate)):
                return candidate
        return None


# --- How a variable's values are stored: what marks the missing ones, and how the others are
# scaled.
#
# Files are opened undecoded, so that only the cells in use are ever unpacked.

NUMBER = re.compile(r"[-+]?\d+\.?\d*([eE][-+]?\d+)?")  # some files give their fill value as text
DEFAULT_FILLS = {"i2": -32_767, "i4": -2_147_483_647}  # netCDF's, where nothing was written


@dataclass(frozen=True)
class Packing:
    """value = stored * scale + offset"""

    fills: tuple[float, ...]
    scale: float | None  # None where the file states none
    offset: float | None
    is_unsigned: bool  # netCDF3 has only signed integers, and an attribute says how to read them

    @classmethod
    def from_attributes(cls, attrs: Mapping[str, Any]) -> Self:
        def listed(key: str) -> list[Any]:
            return list(np.ravel(attrs.get(key, [])))

        stated = listed("_FillValue") + listed("missing_value")
        return cls(
            fills=tuple(float(fill) for fill in stated if NUMBER.fullmatch(str(fill))),
            scale=next(map(float, listed("scale_factor")), None),
            offset=next(map(float, listed("add_offset")), None),
            is_unsigned=any(str(word).lower() == "true" for word in listed("_Unsigned")),
        )

    def present(self, stored: Array) -> Array:
        """Mark the stored values that are not missing."""
        fills = self.fills
        if stored.dtype.kind == "f":
            present = (stored < np.float32(NO_VALUE)) & (stored > np.float32(-NO_VALUE))
        else:
            present = np.ones(stored.shape, bool)
            if self.is_unsigned and stored.dtype.kind == "i":  # 255 and -1 are then the same byte
                span = 2 ** (8 * stored.itemsize)
                fills = tuple(fill - span if fill >= span / 2 else fill for fill in fills)
            fills = fills or (DEFAULT_FILLS.get(stored.dtype.str[1:], np.nan),)
        for fill in {fill for fill in fills if abs(fill) < NO_VALUE}:
            # A float32 fill of -999.9 beside float64 values, or the reverse, must still match.
            present &= (stored.astype("f4") if stored.dtype.kind == "f" else stored) != fill
        return np.asarray(present)

    def numbers(self, stored: Array) -> Array:
        """Return floats in the variable's units, with NaN where they are missing."""
        return np.where(self.present(stored), self.unpack(stored), np.nan)

    def unpack(self, stored: Array) -> Array:
        """Return floats in the variable's units. Plain floats come back as they are, uncopied."""
        if stored.dtype.kind == "f" and self.scale is None and self.offset is None:
            return stored
        if stored.dtype.kind == "i" and self.is_unsigned:
            stored = stored.astype(f"u{stored.itemsize}")
        scale = 1.0 if self.scale is None else self.scale
        return np.asarray(stored.astype("f8") * scale + (self.offset or 0.0))
