"""From the keywords `variables` and `region` to the part of an emulator that they name."""

from collections.abc import Sequence
from typing import Any

from emulator.api.selection import choose_region, choose_variables
from emulator.engine import reducer
from emulator.io.formats.model_file import in_newest_format
from emulator.model.store import InMemory, Store


def stripped(
    store: Store, variables: str | Sequence[str] | None = None, region: Any = None
) -> InMemory:
    """Return those variables in that region, without the training data."""
    chosen = choose_variables(store.header, variables)
    cells, grid = choose_region(store.header.grid, region)
    smaller = reducer.strip(store, chosen, cells, grid)
    if smaller.header.hidden and smaller.header.format.version == 1:  # which cannot hide any
        return in_newest_format(smaller)
    return smaller
