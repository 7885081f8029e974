"""A Dataset's CF metadata, read the same way whether or not xarray has decoded it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from emulator.base.arrays import Array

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
