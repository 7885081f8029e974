"""Joining runs of unequal length into one array pads the shorter ones with missing values."""

from dataclasses import replace

from emulator.base.arrays import Array
from emulator.domain.samples import FEWEST_SAMPLES
from emulator.io.runs.fields import Field
from emulator.io.runs.reading import Reading
from emulator.io.runs.slabs import slab_steps


def _leading_empty(field: Field, positions: Array) -> int:
    """Count the steps without any value at the start of `positions`, reading as few as can be."""
    most_steps = slab_steps(field)
    empty = 0
    while empty < len(positions):
        count = min(empty + 1, most_steps)  # twice as many each time
        steps = positions[empty : empty + count]
        has_data = field.has_data(steps)
        if has_data.any():
            return empty + int(has_data.argmax())
        empty += len(steps)
    return empty


def without_padding(field: Field, reading: Reading) -> Field | None:
    """Cut the empty steps from both ends of a field. Return None for a member that has no data."""
    time = field.time
    years = time.month[-1] // 12 - time.month[0] // 12 + 1
    if not field.part and years < FEWEST_SAMPLES:
        return field  # one piece of a run, and looking would take as long as reading it
    if field.has_data(time.position[[0, -1]]).all():
        return field
    place = f"{field.name} of {field.part}" if field.part else field.name
    start = _leading_empty(field, time.position)
    if start == len(time.position):
        if not field.part:
            return field  # refused later, with the reason
        reading.note(field.source.name, f"{place} is left out, as it has no data.")
        return None
    stop = len(time.position) - _leading_empty(field, time.position[::-1])
    kept = slice(start, stop)
    time = replace(time, position=time.position[kept], month=time.month[kept], day=time.day[kept])
    span = f"{time.month[0] // 12}-{time.month[-1] // 12}"
    reading.note(field.source.name, f"{place} has data only in {span}; the empty steps were cut.")
    return replace(field, time=time)
