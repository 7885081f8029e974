"""The arrays that an emulator is made of, and which operation reads which.

A *column* is one variable, month and cell. A *tile* is some neighbouring columns.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, tiles
from emulator.interp.tables import Packed
from emulator.model.marginals import Columns
from emulator.model.response import Response
from emulator.model.spread import Spread

TILE = 512  # columns at a time: their tables, loadings and scores then stay in cache
BLOCK_CELLS = 512  # in a block of the file and of the hash: tuning must not change it
PROBES = 8  # cells whose values fingerprint a sample
COLUMN = ("variable", "month", "cell")


class Layout(NamedTuple):
    """How one array is stored."""

    component: str  # arrays that are only of use together share one
    dtype: str
    dims: tuple[str | int, ...]  # a name stands for a size that the header knows
    is_optional: bool = False  # if so, `Header.optional_arrays` says whether an emulator has it


ARRAYS = {
    "response": Layout("response", "<f4", (*COLUMN, "coefficient")),
    "spread": Layout("spread", "<f4", (*COLUMN, 2)),
    "table_scores": Layout("tables", "<f4", ("knot",)),
    "table_levels": Layout("tables", "<u2", (*COLUMN, "knot")),
    "table_scale": Layout("tables", "<f4", (*COLUMN, 2)),
    "table_dry": Layout("tables", "<f4", (*COLUMN, 2)),
    "modes": Layout("modes", "<i2", ("sample", "mode")),
    "loadings": Layout("loadings", "<i2", (*COLUMN, "mode")),
    "loading_scale": Layout("loadings", "<f4", (*COLUMN, 1)),
    "fingerprints": Layout("fingerprints", "<f4", ("variable", "sample", PROBES)),
    # The mean over the observed years before and after adjusting, and the factor on the spread.
    "adjustment": Layout("adjustment", "<f4", (*COLUMN, 3), is_optional=True),
    # Two rates at which the days within a month change with warming: see `day_change`.
    "day_change": Layout("day_change", "<i2", (*COLUMN, 2), is_optional=True),
    "training_data": Layout("training_data", "<f4", (*COLUMN, "sample")),
}
TABLE_ARRAYS = ("table_levels", "table_scale", "table_dry")  # in the order of Packed
COLUMN_ARRAYS = ("response", "spread", *TABLE_ARRAYS)  # those that make up Columns


class Operation(NamedTuple):
    reads: tuple[str, ...]  # components
    diagnostic: bool = False  # need not work after reducing


# An operation is handed these components and no others, and the reducer keeps what is read here.
OPERATIONS = {
    "generate": Operation(("response", "spread", "tables", "modes", "loadings")),
    "forced": Operation(("response", "spread", "tables")),
    "distribution": Operation(("tables",)),
    "recognise_training_years": Operation(("fingerprints",)),
    "adjustment": Operation(("adjustment",)),
    "day_change": Operation(("day_change",)),
    "training_data": Operation(("training_data",), diagnostic=True),
    "training_residuals": Operation(
        ("training_data", "response", "spread", "tables"), diagnostic=True
    ),
}


def arrays_read_by(*operations: str) -> list[str]:
    components = {name for operation in operations for name in OPERATIONS[operation].reads}
    return [name for name, layout in ARRAYS.items() if layout.component in components]


def essential_arrays() -> list[str]:
    """Name the arrays that a reduced emulator keeps."""
    lasting = [name for name, operation in OPERATIONS.items() if not operation.diagnostic]
    return arrays_read_by(*lasting)


def by_cell(name: str) -> bool:
    return name in ARRAYS and "cell" in ARRAYS[name].dims


def blocks(name: str, array: Array) -> Iterator[Array]:
    """Yield the pieces that are stored and checked one by one: a variable's tile, or the whole."""
    if not by_cell(name):
        yield array
        return
    for of_variable in array:
        for cells in tiles(array.shape[2], BLOCK_CELLS):
            yield of_variable[:, cells]


def tables_at(arrays: dict[str, Array], *where: int | slice) -> Packed:
    """Return the tables of one variable, one month and some cells."""
    return Packed(*(arrays[name][where] for name in TABLE_ARRAYS))


def columns_at(arrays: dict[str, Array], *where: int | slice) -> Columns:
    """Return the columns of one variable, one month and some cells."""
    response = Response.from_stored(arrays["response"][where])
    return Columns(response, Spread.from_stored(arrays["spread"][where]), tables_at(arrays, *where))


def put_columns(arrays: dict[str, Array], columns: Columns, *where: int | slice) -> None:
    """Store columns. They run over the months of `where`, and within each over its cells."""
    parts = (columns.response.stored(), columns.spread.stored(), *columns.tables)
    for name, part in zip(COLUMN_ARRAYS, parts, strict=True):
        target = arrays[name][where]
        target[...] = np.reshape(part, target.shape)
