"""Tell the user of regions in which an emulator has no data, such as small islands."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import compress

from emulator.base.messages import EmulatorError, counted, listing, warn
from emulator.domain.grid import Grid
from emulator.domain.regions import Regions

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
        name for regions in of_models for name in compress(regions.names, regions.without_data())
    )
    empty = list(dict.fromkeys(names))
    if empty:
        some = "" if len(of_models) == 1 else "up to "
        warn(
            f"{who_has} no data in {some}{len(empty)} of the {len(of_models[0].names)} regions, so "
            f"their values are missing: {listing(empty)}."
        )
