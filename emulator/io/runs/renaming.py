"""Relabel the variables whose names would mislead, before anything else looks at them.

CMIP7 calls the daily maximum `tas`, and gridMET calls it `air_temperature`. What they are is said
elsewhere: in `cell_methods`, a brand, a description or the file's name. Once that has been put into
the name and the CF attributes, those are all that the rest of the package needs to ask.
"""

import re

from emulator.core.messages import EmulatorError, listing, option
from emulator.core.units import converts
from emulator.core.variables import (
    EXTREMES,
    MEAN,
    ON_A_LEVEL,
    Quantity,
    daily_extreme,
    extremes_in,
    is_depth_of_snow,
    is_mean_by_name,
    is_sunlight_by_day,
    is_sure_name,
    quantity_of,
    role_of,
    time_methods,
)
from emulator.io.runs.names import temporal_label
from emulator.io.runs.reading import Reading
from emulator.io.runs.scanning import find_time, read_time
from emulator.io.runs.sources import Source

DESCRIPTIONS = ("standard_name", "long_name", "description", "var_desc", "GRIB_name")


def with_true_names(
    groups: dict[str | None, list[Source]], reading: Reading
) -> dict[str | None, list[Source]]:
    """Return each source, or a copy with other labels. The user's `columns` have the last word."""
    sources = {source for group in groups.values() for source in group}
    names = {name for source in sources for name in source.names}
    if unknown := sorted(set(reading.columns) - names):
        raise EmulatorError(
            f"{option('columns')} names {listing(unknown)}, which no file has. They have "
            f"{listing(sorted(names), 20)}."
        )
    relabelled = {source: _relabelled(source, reading) for source in sources}
    return {run: [relabelled[source] for source in group] for run, group in groups.items()}


def _relabelled(source: Source, reading: Reading) -> Source:
    names = [name for name in source.names if name in source.data.data_vars]
    new_names = {name: reading.columns[name] for name in names if name in reading.columns}
    if len(set(new_names.values())) < len(new_names):
        raise EmulatorError(
            f"{source.name}: {option('columns')} gives one name to several of {listing(new_names)}."
        )
    for name in new_names:  # out of the way first, so that two may change places
        source = source.relabelled(name, f"{name} (before)")
    for name, new_name in new_names.items():
        source = _with_name(source, f"{name} (before)", new_name)
    for name in names:
        if name not in (*new_names, *new_names.values()):
            source = _as_extreme(_qualified(source, name, reading), name, reading)
    for name, old_name in source.old_names.items():
        if name != old_name and old_name in reading.units and name in source.names:
            source = source.relabelled(name, name, units=reading.units[old_name])
    return source


def _with_name(source: Source, name: str, new_name: str) -> Source:
    """Give a variable the user's name, and drop the attributes that might say otherwise."""
    methods = source.text(name, "cell_methods")
    if quantity_of(new_name) is None:
        return source.relabelled(name, new_name)
    kept = "" if extremes_in(methods) else methods
    return source.relabelled(name, new_name, standard_name="", long_name="", cell_methods=kept)


def _qualified(source: Source, name: str, reading: Reading) -> Source:
    """Say in the long name what only a variable's units or its neighbours give away."""
    long_name = source.text(name, "long_name")
    described = f"{source.text(name, 'standard_name')} {long_name}"
    units = reading.units.get(name) or source.text(name, "units")
    if is_sunlight_by_day(name, source.names) and not described.strip():
        return source.relabelled(name, name, long_name="Sunlight, as a mean over the daylight")
    if role_of(name, source.text(name, "standard_name")) == MEAN and not is_sure_name(name):
        coordinates = source.data[name].coords.keys() | source.text(name, "coordinates").split()
        if any(_is_level(source, other) for other in source.names if other in coordinates):
            return source.relabelled(name, name, long_name=f"{long_name or name} {ON_A_LEVEL}")
    if is_depth_of_snow(name, described, units, source.names):
        return source.relabelled(name, name, long_name=f"{long_name or name} (as a depth)")
    return source


def _is_level(source: Source, name: str) -> bool:
    """Say whether a coordinate is a pressure or a depth. The height of the air's is neither."""
    is_named = re.fullmatch(r"plev\d*|pressure(_level)?|(z_|o)?depth[a-z]?|z_t|olevel", name, re.I)
    is_downward = source.text(name, "positive").lower() == "down"
    return bool(is_named) or is_downward or converts(source.text(name, "units"), "Pa")


def _as_extreme(source: Source, name: str, reading: Reading) -> Source:
    """Relabel what would pass for a mean, if its file says that it is an extreme."""
    named = quantity_of(name)
    mean = named or quantity_of(name, source.text(name, "standard_name"))
    if not mean or mean.role not in EXTREMES:
        return source
    label = temporal_label(name, source.file_name, source.data.attrs)
    which, is_daily = _stated_extreme(source, name, mean, label)
    if not which:
        return source
    role = EXTREMES[mean.role].get(which, "")
    # A mean that was computed from the extremes keeps their attributes.
    is_stale = is_mean_by_name(name) or role in map(role_of, source.names)
    if (name == reading.temperature and not label) or (named and is_stale):
        return _with_name(source, name, name)
    if not role or not (is_daily or _has_days(source, name, reading)):
        return source.relabelled(name, name, cell_methods=f"time: {which}imum")
    new_name = name
    if named:
        new_name = name + which if name.lower() == mean.role else role
        reading.note(
            name, f"read as {new_name} where its file says that it is the daily {which}imum."
        )
    methods = f"time: {which}imum within days time: mean over days"
    return source.relabelled(name, new_name, cell_methods=methods)


def _stated_extreme(source: Source, name: str, mean: Quantity, label: str) -> tuple[str, bool]:
    """Return "min", "max" or '', and whether it is known to be that of each day.

    A variable's own attributes count before those of its file, which may have been another's.
    """
    methods = time_methods(source.text(name, "cell_methods"))
    extremes = extremes_in(" ".join(methods))
    if len(extremes) > 1:
        return extremes[-1], False
    for key in DESCRIPTIONS:
        text = source.text(name, key)
        stated = quantity_of("", mean.role, text) if key == "long_name" else quantity_of(text)
        if stated and stated.role in EXTREMES[mean.role].values():
            return daily_extreme(stated.role), True
    if extremes:
        return extremes[0], "within days" in methods[0] or methods[-1].startswith("mean")
    is_called_mean = methods and source.text(name, "long_name")
    if (branded := re.fullmatch("t(min|max)(avg)?", label)) and not is_called_mean:
        return branded[1], bool(branded[2])
    if re.search(r"(annual|yearly|monthly) (min|max)imum", source.text(name, "long_name"), re.I):
        return extremes_in(source.text(name, "long_name"))[0], False
    return _in_file_name(source, mean), True


def _in_file_name(source: Source, mean: Quantity) -> str:
    """Read `tmax_1991.nc` or `2m_temperature_daily-max.nc`, if it holds just one such variable."""
    family = {mean.role, *EXTREMES[mean.role].values()}
    if sum(role_of(name) in family for name in source.names) > 1:
        return ""
    words = re.findall(r"[a-z][a-z\d]*", source.file_name.lower())
    roles = {role_of(word) for word in words if len(word) > 3}  # `tx` may be Texas
    said = {which for which, role in EXTREMES[mean.role].items() if role in roles}
    said |= set(re.findall(r"(?:daily|day)[-_ ]?(min|max)", source.file_name.lower()))
    return said.pop() if len(said) == 1 else ""


def _has_days(source: Source, name: str, reading: Reading) -> bool:
    with source.in_use():
        time = find_time(source, name, reading)
        spacing = read_time(source, time, reading).spacing if time else None
    return spacing is not None and abs(spacing - 1) < 0.01
