"""The time axis of a training file, with the user's options applied."""

from emulator.io.cf.time import Remedies, TimeAxis, TimeOptions, decode_time, time_signs
from emulator.io.flags import option
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import Source

__all__ = ["TimeAxis", "find_time", "read_time"]


def find_time(source: Source, variable: str, reading: Reading) -> str | None:
    """Name the time coordinate of a variable."""
    dims = source.dims(variable)
    signs = {
        name: (name == reading.axes.get("time"), *time_signs(source, name))
        for name in source.names
        if len(source.dims(name)) == 1 and source.dims(name)[0] in dims
    }
    found = [name for name in signs if any(signs[name])]
    return max(found, key=lambda name: (signs[name], name in dims), default=None)


def read_time(source: Source, name: str, reading: Reading) -> TimeAxis:
    """Decode a time coordinate, and note what had to be guessed or mended."""
    remedies = Remedies(
        calendar=f"with {option('calendar')}",
        units=(
            f"with {option('units', f'{name}=UNITS')}, or name the time axis with "
            f"{option('axes', 'time=NAME')}"
        ),
        stamps_at_start=f"use {option('stamps', 'start')}",
        stamps_at_end=f"use {option('stamps', 'end')}",
    )
    options = TimeOptions(reading.units.get(name), reading.calendar, reading.stamps, remedies)
    axis = decode_time(source, name, options)
    for note in axis.notes:
        reading.note(source.name, note)
    return axis
