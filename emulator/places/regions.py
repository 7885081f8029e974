"""Read named regions, from shapes or masks, as the share that each one has of each cell."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import compress
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.geometry import SPHERE, cropped, domain, footprints
from emulator.core.grid import Grid, Regions
from emulator.core.messages import EmulatorError, counted, listing, option, require, warn
from emulator.io.files import local_file
from emulator.io.netcdf import is_netcdf
from emulator.places import masks

LEAST_WITHIN = 0.5  # of a region's area, that must lie in the model's domain
LEAST_LAND = 0.25  # of the globe, that the rows and columns of a model of all land would cover


def read_regions(
    grid: Grid, source: Any, names: str | None = None, accepted: Accepted | None = None
) -> Regions:
    """Return the regions' shares of the cells of `grid`. `names` is a column of the shapes.

    A region that lies mostly outside the model's domain gets no cells, unless that is `accepted`.
    """
    read = _of_shapes if is_shapes(source) else _of_mask
    regions, within = read(grid, source, names)
    is_partial = (within < LEAST_WITHIN - 1e-6) & ~regions.without_data()
    if not is_partial.any():
        return regions
    accepted = accepted or Accepted()
    parts = (f"{regions.names[k]} ({100 * within[k]:.2g}%)" for k in np.flatnonzero(is_partial))
    cause = _holds_too_little(grid, parts)
    if "outside-domain" in accepted.keys or (is_partial | regions.without_data()).all():
        accepted.refuse_unless("outside-domain", f"{cause} Draw the regions within it.")
        return regions
    warn(
        f"{cause} Such regions count as having no data. For the mean of the part inside, pass "
        f"{option('accept', 'outside-domain', repr(['outside-domain']))}."
    )
    kept = ~is_partial[regions.region]
    overlaps = regions.region[kept], regions.cell[kept], regions.share[kept]
    return Regions(regions.names, *overlaps, outside=tuple(compress(regions.names, is_partial)))


def check_within_domain(grid: Grid, region: Any, accepted: Accepted) -> None:
    """Refuse to give the mean of a small part of a box or mask as that of the whole."""
    whole = _limited_domain(grid)
    within = masks.part_of_region_within(grid, whole, region) if whole else 1
    if within < LEAST_WITHIN - 1e-6:
        cause = _holds_too_little(grid, [f"the region ({100 * within:.2g}%)"])
        accepted.refuse_unless("outside-domain", f"{cause} Draw the region within it.")


def _holds_too_little(grid: Grid, parts: Iterable[str]) -> str:
    return (
        f"The emulator's domain, around {grid.extent()}, holds less than half of {listing(parts)}."
    )


def _of_shapes(grid: Grid, source: Any, names: str | None) -> tuple[Regions, Array]:
    """Return the regions, and the part of each that lies in the model's domain."""
    require("shapely", "regions")
    from emulator.places import overlaps
    from emulator.places.shapes import read_shapes

    shapes = read_shapes(source, names)
    whole = _limited_domain(grid)
    within = overlaps.parts_within(whole, shapes) if whole else np.ones(len(shapes.names))
    return overlaps.shares_of_shapes(grid, shapes), within


def _of_mask(grid: Grid, source: Any, names: str | None) -> tuple[Regions, Array]:
    if names is not None:
        raise EmulatorError(
            f"{option('region_names')} picks a column of shapes. A mask takes its names from its "
            "coordinate, its variables or its attribute flag_meanings."
        )
    with masks.open_mask(grid, source) as mask:
        marks = masks.read_marks(mask)
    whole = _limited_domain(grid)
    within = masks.parts_within(whole, mask, marks) if whole else np.ones(len(marks.names))
    return masks.shares_of_marks(grid, mask, marks), within


def _limited_domain(grid: Grid) -> Grid | None:
    """Return the model's domain, unless it has none or nothing can lie outside it."""
    whole = domain(grid)
    if whole is None or footprints(whole).areas.sum() < 0.999 * SPHERE:
        return whole
    # A global grid with data in one corner was masked to a region. The rest of it is no sea.
    has_data = (grid.cell_at() >= 0).reshape(grid.shape)
    touched = domain(cropped(grid, has_data)) if grid.is_regular else None
    return touched if touched and footprints(touched).areas.sum() < LEAST_LAND * SPHERE else None


def is_shapes(source: Any) -> bool:
    """Tell shapes from a mask, which is a netCDF file, an xarray object or an array."""
    if isinstance(source, str | os.PathLike):
        path = local_file(source)
        return not is_netcdf(path) and path.suffix.lower() != ".nc"
    if hasattr(type(source), "coords") and hasattr(type(source), "dims"):  # a Dataset is a Mapping
        return False
    return isinstance(source, Mapping) or hasattr(type(source), "__geo_interface__")


# Regions in which an emulator has no data, such as small islands

# While several models are planned, each one's regions wait here.
_of_models: ContextVar[list[Regions] | None] = ContextVar("regions_of_models", default=None)


def report_empty(regions: Regions, grid: Grid) -> None:
    """Warn of the regions that have no data on `grid`, and refuse them if that is all of them."""
    if regions.without_data().all():
        raise EmulatorError(
            f"The emulator has no data in any of the regions ({listing(regions.names)}). It spans "
            f"{grid.extent()}. Check that latitude and longitude are not swapped."
        )
    of_models = _of_models.get()
    if of_models is None:
        _warn("The emulator has", [regions])
    else:
        of_models.append(regions)


@contextmanager
def one_warning_of_empty_regions() -> Iterator[None]:
    """Give one warning for all the models that are planned in the block."""
    of_models: list[Regions] = []
    token = _of_models.set(of_models)
    try:
        yield
    finally:
        _of_models.reset(token)
    lacking = [regions for regions in of_models if regions.without_data().any()]
    verb = "has" if len(lacking) == 1 else "have"
    _warn(f"Of {counted(len(of_models), 'model')}, {len(lacking)} {verb}", lacking)


def _warn(who_has: str, of_models: list[Regions]) -> None:
    names = (
        name
        for regions in of_models
        for name in compress(regions.names, regions.without_data())
        if name not in regions.outside  # these have had a warning of their own
    )
    empty = list(dict.fromkeys(names))
    if empty:
        some = "" if len(of_models) == 1 else "up to "
        warn(
            f"{who_has} no data in {some}{len(empty)} of the {len(of_models[0].names)} regions, so "
            f"their values are missing: {listing(empty)}."
        )
