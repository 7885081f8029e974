"""A Dataset's CF metadata, read the same way whether or not xarray has decoded it.

Files are opened undecoded, so that only the cells in use are ever unpacked.
"""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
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
    """A Dataset, of which attributes, bounds and packing are asked by a variable's name."""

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

    def description(self, name: str) -> list[str]:
        """Return the attributes by which a variable is known, in the order of `quantity_of`."""
        return [self.text(name, key) for key in ("standard_name", "long_name", "cell_methods")]

    def dims(self, name: str) -> tuple[str, ...]:
        return tuple(map(str, self.data.variables[name].dims))

    def values(self, name: str) -> Array:
        """Return a small variable's values, such as a coordinate's, unpacked."""
        variable = self.data.variables[name]
        if hasattr(variable.dtype, "tz"):  # the local clock says which day and month it is
            stamps: Any = variable.to_index()
            return np.asarray(stamps.tz_localize(None))
        if hasattr(variable.dtype, "freq"):
            periods: Any = variable.to_index()
            return np.asarray(periods.start_time + (periods.end_time - periods.start_time) / 2)
        if variable.dtype.kind in "iuf" and variable.attrs.keys() & {"scale_factor", "add_offset"}:
            return self.packing(name).numbers(variable.values)
        return variable.values

    def packing(self, name: str) -> "Packing":
        return Packing.of(self.data.variables[name])

    def bounds(self, name: str) -> str | None:
        """Name the variable that holds a coordinate's bounds."""
        for candidate in (self.text(name, "bounds"), f"{name}_bnds", f"{name}_bounds"):
            if candidate in self.data and set(self.dims(name)) < set(self.dims(candidate)):
                return candidate
        return None


NUMBER = re.compile(r"[-+]?\d+\.?\d*([eE][-+]?\d+)?")  # some files give their numbers as text
OTHER_FILLS = re.compile(r"_?fill_?value|no_?data(_?value)?|(code|grib_|f)?missing_?value", re.I)
# What netCDF leaves where nothing was written, unless `_FillValue` says otherwise. Bytes have none.
DEFAULT_FILLS = {
    "i2": -32_767,
    "u2": 65_535,
    "i4": -2_147_483_647,
    "u4": 4_294_967_295,
    "i8": -9_223_372_036_854_775_806,
    "u8": 18_446_744_073_709_551_614,
}


@dataclass(frozen=True)
class Packing:
    """How a variable's values are stored: which are missing, and value = stored * scale + offset"""

    fills: tuple[float, ...]
    valid: tuple[float, float]  # stored values outside this range are missing too
    scale: float | None  # None where the file states none
    offset: float | None
    is_unsigned: bool  # netCDF3 has only signed integers, and an attribute says how to read them

    @classmethod
    def of(cls, variable: "xr.Variable") -> Self:
        attrs = variable.attrs
        fills = _numbers(attrs, "_FillValue") + _numbers(attrs, "missing_value")
        for key in filter(OTHER_FILLS.fullmatch, map(str, attrs)):
            fills += filter(None, _numbers(attrs, key))  # some tools write 0 when they mean none
        is_unsigned = str(attrs.get("_Unsigned")).lower() == "true"
        if not is_unsigned:
            fills += _default_fill(variable)
        return cls(
            fills=tuple(fills),
            valid=_valid_range(variable),
            scale=next(iter(_numbers(attrs, "scale_factor")), None),
            offset=next(iter(_numbers(attrs, "add_offset")), None),
            is_unsigned=is_unsigned,
        )

    def present(self, stored: Array) -> Array:
        """Mark the stored values that are not missing."""
        fills = self.fills
        if stored.dtype.kind == "f":
            present = (stored < np.float32(NO_VALUE)) & (stored > np.float32(-NO_VALUE))
            fills = tuple(fill for fill in fills if abs(fill) < NO_VALUE)
        else:
            present = np.ones(stored.shape, bool)
            if self.is_unsigned and stored.dtype.kind == "i":  # 255 and -1 are then the same byte
                fills = tuple(fill % 2 ** (8 * stored.itemsize) for fill in fills)
                stored = stored.astype(f"u{stored.itemsize}")
        for fill in set(fills):
            # A float32 fill of -999.9 beside float64 values, or the reverse, must still match.
            present &= (stored.astype("f4") if stored.dtype.kind == "f" else stored) != fill
        if self.valid != (-inf, inf):
            present &= (stored >= self.valid[0]) & (stored <= self.valid[1])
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


def _numbers(attrs: Mapping[Hashable, Any], key: str) -> list[float]:
    stated = attrs.get(key, [])
    each = re.findall(r"[^\s,\[\]]+", stated) if isinstance(stated, str) else np.ravel(stated)
    is_prose = isinstance(stated, str) and not all(map(NUMBER.fullmatch, each))
    return [] if is_prose else [float(one) for one in each if NUMBER.fullmatch(str(one))]


def _default_fill(variable: "xr.Variable") -> list[float]:
    """Return netCDF's own fill where it holds, unpacked as xarray did if it took it for a value."""
    encoding = variable.encoding
    stored = np.dtype(encoding.get("dtype", variable.dtype)).str[1:]
    if "_FillValue" in {**encoding, **variable.attrs} or stored not in DEFAULT_FILLS:
        return []
    if variable.dtype.kind != "f":
        return [DEFAULT_FILLS[stored]]
    fill = np.array([DEFAULT_FILLS[stored]], variable.dtype)
    fill *= encoding.get("scale_factor", 1)
    fill += encoding.get("add_offset", 0)
    return [fill.item()]


def _valid_range(variable: "xr.Variable") -> tuple[float, float]:
    """Return the valid range in the numbers that the variable holds now, packed or not.

    CF states it in packed numbers. Some reanalyses state it unpacked, which its type then shows.
    """
    attrs = variable.attrs
    stated = _numbers(attrs, "valid_range")
    if len(stated) != 2:
        stated = _numbers(attrs, "valid_min")[:1] or [-inf]
        stated += _numbers(attrs, "valid_max")[:1] or [inf]
    low, high = stated
    in_file = {**variable.encoding, **attrs}  # decoding moves how it was packed to the encoding
    stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
    if str(in_file.get("_Unsigned")).lower() == "true":
        low, high = (end + 2 ** (8 * stored.itemsize) if end < 0 else end for end in stated)
    if not low < high:  # as some files write it when they mean none
        low, high = -inf, inf
    if stored.kind not in "iu" or not in_file.keys() & {"scale_factor", "add_offset"}:
        return low - 1e-6 * abs(low), high + 1e-6 * abs(high)  # allow for float32's rounding

    scale = next(iter(_numbers(in_file, "scale_factor")), 1.0)
    offset = next(iter(_numbers(in_file, "add_offset")), 0.0)
    ends = [attrs[key] for key in ("valid_range", "valid_min", "valid_max") if key in attrs]
    if scale and any(np.asarray(end).dtype.kind == "f" for end in ends):
        low, high = sorted(((low - offset) / scale, (high - offset) / scale))
    low, high = low - 0.5, high + 0.5  # packing rounds
    if attrs.keys() & {"scale_factor", "add_offset"}:
        return low, high
    low, high = sorted((low * scale + offset, high * scale + offset))
    return low, high


def label_text(label: object) -> str:
    """Write a coordinate's label, which a file may hold as bytes padded with blanks."""
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
