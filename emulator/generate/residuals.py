"""The residuals of the training years, and the distribution that the emulator gives them."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, divide, tiles
from emulator.core.threads import Pool
from emulator.generate.monthly import MonthlySource
from emulator.generate.request import OutputField, Request
from emulator.interp.tables import Tables, knots_of_samples, plotting_positions
from emulator.model.header import Header
from emulator.model.layout import TILE, columns_at, tables_at
from emulator.model.marginals import Distribution
from emulator.model.parts import Part, shares
from emulator.model.response import Design
from emulator.model.store import Store

MEASURED_CELLS = 2000
MEASURED_YEARS = range(1, 201)


class TableErrors(NamedTuple):
    """How far tables are from their samples. Quantile errors are in mean absolute residuals."""

    mean_quantile_error: Array
    largest_quantile_error: Array
    mean_probability_error: Array
    largest_probability_error: Array


def plain_request(header: Header, variables: Sequence[int], cells: Array, years: range) -> Request:
    """Ask for residuals at some cells, in the model's own units."""
    stored = header.stored_variables
    return Request(
        fields=tuple(OutputField(index, stored[index], stored[index].units) for index in variables),
        cells=cells,
        grid=header.grid.listed(cells),
        layout="cells",
        years=years,
        months=header.months,
        calendar=header.calendar,
        driver=None,
        attrs={},
    )


def distributions(store: Store, index: int, cells: Array) -> list[Distribution]:
    """Return the distribution of one variable's residuals at some cells, for each month."""
    header = store.header
    if header.ordering(index):
        return _of_ordered(store, index, cells)
    arrays = store.read("distribution", [index], cells)
    by_month = (tables_at(arrays, 0, month) for month in range(header.months))
    return [header.marginal(index).distribution(one, arrays["table_scores"]) for one in by_month]


def _of_ordered(store: Store, index: int, cells: Array) -> list[Distribution]:
    """An ordered variable has no table of its own: generate its training years, and make one."""
    header = store.header
    request = plain_request(header, [index], cells, range(header.samples))
    source = MonthlySource(store, request)
    knots = np.empty((header.months, len(cells), header.settings.knots))
    first = 0
    with Pool() as pool:
        for block in source.by_cells(pool, source.draw.training_years(), 0):
            width = block.shape[1]
            ordered = np.sort(block.reshape(header.samples, -1).T)
            found = knots_of_samples(ordered, header.settings.knots)
            knots[:, first : first + width] = found.reshape(header.months, width, -1)
            first += width
    return [Tables(x, store.take("table_scores", None, None)) for x in knots]


def training_residuals(store: Store) -> Array:
    """Return (variables, months, cells, samples): the residuals at the mean warming."""
    header = store.header
    arrays = store.read("training_residuals")
    design = header.design()
    residuals = np.empty(header.shape("training_data"), "f4")
    variables = range(len(header.variables))
    for where in product(variables, range(header.months), tiles(header.grid.size, TILE)):
        residuals[where] = _of_tile(header, arrays, design, *where).T
    return residuals


def _of_tile(
    header: Header, arrays: dict[str, Array], design: Design, index: int, month: int, cells: slice
) -> Array:
    """Return the residuals (samples, cells) of one variable and month."""
    values = arrays["training_data"][index, month, cells].T
    columns = columns_at(arrays, index, month, cells)
    marginal = header.marginal(index)
    if part := Part.of(header, index):
        whole = arrays["training_data"][part.whole, month, cells].T
        values = shares(values, whole * part.scale_of_samples()[:, month, None])
    ordering = header.ordering(index)
    if ordering is None:
        return marginal.residuals(values, columns.response, columns.spread.slope, design)
    anchor = header.index_of(ordering.anchor)
    gap = ordering.gap(values, arrays["training_data"][anchor, month, cells].T).clip(0)
    factor = marginal.residuals(gap, columns.response, columns.spread.slope, design)
    of_anchor = _of_tile(header, arrays, design, anchor, month, cells)
    return np.asarray(of_anchor + ordering.departure(columns.response.mean, factor))


def table_errors(store: Store) -> TableErrors:
    """Compare each table with its samples. Each measure is (variables, months, cells)."""
    header = store.header
    residuals = training_residuals(store)
    errors = np.empty((len(TableErrors._fields), *residuals.shape[:3]))
    for index, cells in product(range(len(header.variables)), tiles(header.grid.size, TILE)):
        typical = header.marginal(index).typical_residual if not header.ordering(index) else 0.0
        by_month = distributions(store, index, np.arange(cells.start, cells.stop))
        for month, distribution in enumerate(by_month):
            ordered = np.sort(residuals[index, month, cells]).T.astype("f8")
            errors[:, index, month, cells] = _errors(distribution, ordered, typical)
    return TableErrors(*errors)


def _errors(distribution: Distribution, ordered: Array, typical: float) -> TableErrors:
    p = plotting_positions(len(ordered))[:, None]
    size = np.abs(ordered - typical).mean(0)
    miss = divide(np.abs(distribution.quantile(np.broadcast_to(p, ordered.shape)) - ordered), size)
    # Tied samples, such as dry ones, share a whole range of probabilities: leave them out.
    padded = np.pad(ordered, [(1, 1), (0, 0)], constant_values=np.nan)
    untied = (ordered != padded[:-2]) & (ordered != padded[2:])
    gap = np.abs(distribution.cdf(ordered) - p) * untied
    mean_gap = gap.sum(0) / np.maximum(untied.sum(0), 1)
    return TableErrors(miss.mean(0), miss.max(0), mean_gap, gap.max(0))


def introduced_error(before: Store, after: Store) -> dict[str, tuple[float, float]]:
    """Measure how far reducing moved the residuals of one member, at evenly spread cells.

    Returns, per variable, the rms over all cells and in the worst one, in standard deviations.
    """
    header = before.header
    cells = np.unique(np.linspace(0, header.grid.size - 1, MEASURED_CELLS).astype(int))
    request = plain_request(header, range(len(header.variables)), cells, MEASURED_YEARS)
    with Pool() as pool:
        old_fields = MonthlySource(before, request).ensemble(pool, [0])
        new_fields = MonthlySource(after, request).ensemble(pool, [0])
    errors = {}
    for variable, (old,), (new,) in zip(header.variables, old_fields, new_fields, strict=True):
        moved = divide(np.mean((new - old) ** 2, 0), old.var(0, dtype="f8"))
        errors[variable.name] = float(np.sqrt(moved.mean())), float(np.sqrt(moved.max()))
    return errors
