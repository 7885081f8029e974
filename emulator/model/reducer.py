"""Make an emulator smaller: drop what no lasting operation reads, then crop, thin and coarsen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

from emulator.core.arrays import Array, tiles
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError
from emulator.interp.tables import knot_scores
from emulator.model import eofs
from emulator.model.header import Header
from emulator.model.layout import TABLE_ARRAYS, TILE, tables_at
from emulator.model.settings import checked
from emulator.model.store import InMemory, Store


class Cropped(Store):
    """Some variables of another store, on some cells with their grid. It holds no arrays itself.

    No value changes. A variable that is dropped stays hidden, if one that is kept needs it.
    """

    def __init__(
        self,
        store: Store,
        variables: Sequence[int] | None = None,
        cells: Array | None = None,
        grid: Grid | None = None,
    ) -> None:
        header = store.header
        visible = list(range(len(header.variables)) if variables is None else variables)
        kept = header.needed_for(visible)
        orderings = filter(None, map(header.ordering, kept))
        self.header = replace(
            header,
            variables=tuple(header.stored_variables[index] for index in visible),
            hidden=tuple(header.stored_variables[index] for index in kept[len(visible) :]),
            orderings=tuple(sorted(orderings, key=header.orderings.index)),
            grid=grid or header.grid,
        )
        self.names = tuple(store.essential)
        is_whole = cells is None and kept == list(range(len(header.stored_variables)))
        known = store.checksums if is_whole else {}
        self.checksums = {name: known[name] for name in self.names if name in known}
        self._store = store
        self._kept = kept
        self._cells = cells

    @cached_property
    def hash(self) -> str:
        """That of the whole, since its own would take reading every array."""
        return self._store.hash

    def take(self, name: str, variables: Sequence[int] | None, cells: Array | None) -> Array:
        kept = self._kept if variables is None else [self._kept[index] for index in variables]
        if self._cells is not None:
            cells = self._cells if cells is None else self._cells[cells]
        return self._store.take(name, kept, cells)


def strip(
    store: Store,
    variables: Sequence[int] | None = None,
    cells: Array | None = None,
    grid: Grid | None = None,
) -> InMemory:
    """Keep in memory what lasting operations read, for some variables and cells."""
    part = Cropped(store, variables, cells, grid)
    arrays = {name: part.take(name, None, None) for name in part.names}
    return InMemory(part.header, arrays, part.checksums)


def coarsen(store: InMemory, knots: int | None, tolerance: float | None) -> InMemory:
    """Thin the tables and round the loadings. The modes and the noise stay as they are."""
    old = store.header.settings
    new = replace(
        old,
        knots=old.knots if knots is None else knots,
        tolerance=old.tolerance if tolerance is None else tolerance,
    )
    new = checked(new)
    if new.knots > old.knots or new.tolerance < old.tolerance:
        raise EmulatorError(
            f"The emulator has {old.knots} knots and a tolerance of {old.tolerance:g}, and "
            f"reducing cannot refine them to {new.knots} and {new.tolerance:g}. Train again."
        )
    if new == old:
        return store
    header = replace(store.header, settings=new)
    arrays = dict(store.arrays)
    if new.knots < old.knots:
        arrays |= _thinned_tables(store.arrays, header)
    if new.tolerance > old.tolerance:
        arrays |= _rounded_loadings(store.arrays, header)
    return InMemory(header, arrays)


def _all_tiles(header: Header) -> Iterator[tuple[int, int, slice]]:
    variables = range(len(header.stored_variables))
    return product(variables, range(header.months), tiles(header.grid.size, TILE))


def _thinned_tables(arrays: dict[str, Array], header: Header) -> dict[str, Array]:
    knots = header.settings.knots
    thinned = header.empty(*TABLE_ARRAYS)
    for variable, month, cells in _all_tiles(header):
        old = tables_at(arrays, variable, month, cells)
        new = header.marginal(variable).thin(old, arrays["table_scores"], knots)
        for name, part in zip(TABLE_ARRAYS, new, strict=True):
            thinned[name][variable, month, cells] = part
    return thinned | {"table_scores": knot_scores(header.samples, knots)}


def _rounded_loadings(arrays: dict[str, Array], header: Header) -> dict[str, Array]:
    rounded = header.empty("loadings", "loading_scale")
    for tile in _all_tiles(header):
        of_unit_length = arrays["loadings"][tile] * arrays["loading_scale"][tile]
        packed = eofs.pack_loadings(of_unit_length, header.settings.tolerance)
        rounded["loadings"][tile] = packed.steps
        rounded["loading_scale"][tile] = packed.scale
    return rounded
