"""What a weather's days and an adjustment's observations share: values that may have gaps.

Their files are opened, understood and joined as training data is. But some values may be missing,
as they are in any station's record, so years and cells are chosen by what they mostly have.
"""

from collections.abc import Sequence

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.units import conversion
from emulator.core.years import covers, span_text
from emulator.io.runs.cells import common_points, grid_of_cells
from emulator.io.runs.checks import Survey
from emulator.io.runs.fields import Field, Order, described, stored_at
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import Source
from emulator.io.runs.timeline import Timeline
from emulator.io.runs.variables import holds_differences

FEWEST_YEARS = 10
MOST_MISSING = 0.1  # the share of a cell's values, or of a year's steps
SAMPLED_STEPS = 13  # a prime, so that they fall in all seasons however long the record is
ANY_MONTHS = np.full((1, 12), 30.0)  # daily units convert alike in months of any length


def _whole_years(line: Timeline) -> range:
    """Return the years from the first to the last that lacks no more than a few steps."""
    years, counts = np.unique(line.month // 12, return_counts=True)
    whole = years[counts * line.step >= (1 - MOST_MISSING) * 365].tolist()
    return range(whole[0], whole[-1] + 1) if whole else range(0)


def choose_years(
    lines: Sequence[Timeline], wanted: range | None, purpose: str, reading: Reading
) -> range:
    """Return the years that are wanted, or else all that every variable has.

    purpose: what needs them, such as "A weather".
    """
    record = f"record ({described(field for line in lines for field in line.fields)})"
    spans = [_whole_years(line) for line in lines]
    held = range(max(span.start for span in spans), min(span.stop for span in spans))
    if held and wanted and not covers(held, wanted):
        raise EmulatorError(
            f"The {record} has the whole years {span_text(held)}, which do not cover "
            f"{span_text(wanted)}. Choose among them with {option('years')}."
        )
    years = wanted if held and wanted else held
    if len(years) < FEWEST_YEARS:
        has_enough = len(held) >= FEWEST_YEARS
        remedy = f"Choose more with {option('years')}." if has_enough else "Give a longer record."
        raise EmulatorError(
            f"{purpose} needs at least {FEWEST_YEARS} years, and the {record} gives {len(years)} "
            f"that are whole in all its variables. {remedy}"
        )
    for line in lines:
        if not wanted and line.years != years:
            reading.note(line.name, f"kept {span_text(years)}, which all variables have whole.")
    return years


def in_units(values: Array, field: Field, units: str) -> Array:
    """Convert a field's values to float32 in these units."""
    if field.units != units:
        scale, offset = conversion(field.units, units, ANY_MONTHS, holds_differences(field))
        values = values * scale[0, 0] + offset
    return values.astype("f4", copy=False)


def sample_steps(line: Timeline, order: dict[Grid, Order], units: str) -> Array:
    """Return a few steps (steps, points) from all through the record."""
    steps = ((np.arange(SAMPLED_STEPS) + 0.5) * len(line.month) / SAMPLED_STEPS).astype(int)
    parts = []
    for piece in np.unique(line.piece[steps]):
        field = line.fields[piece]
        positions = line.position[steps[line.piece[steps] == piece]]
        parts.append(in_units(field.values(positions, order[field.grid]), field, units))
    return np.concatenate(parts)


def grid_with_data(
    first: Field, samples: dict[str, Array], sources: list[Source], reading: Reading
) -> Grid:
    """Return the grid of `first`. Its cells are where the samples of every variable have data."""
    masks = {name: np.asarray(~np.isnan(values).all(0)) for name, values in samples.items()}
    index = common_points(masks, reading)
    if not len(index):
        raise EmulatorError(
            f"No cell has data for all of {listing(masks)} most of the time. Leave some out with "
            f"{option('variables')}, or choose other {option('years')}."
        )
    # Only training takes a global mean, so the notes on the cells' areas are not kept.
    return grid_of_cells(first, index, sources, Reading())


def read_surveyed(steps: Timeline, order: dict[Grid, Order], survey: Survey) -> Array:
    """Return steps of one file (steps, the survey's cells) in its units, with NaN in the gaps."""
    field = steps.field_at(0)
    values = field.values(steps.position, stored_at(order[field.grid], survey.grid.index))
    # A survey takes no NaN, so it is shown a cell's greatest value in place of each gap.
    greatest = np.fmax.reduce(values, axis=0)
    cells = np.flatnonzero(~np.isnan(greatest))
    missing = np.isnan(values)
    shown = np.where(missing, greatest, values)[:, cells] if missing.any() else values
    survey.add(field, steps.position, steps.month, shown, cells)
    return values
