"""Check time bounds against their stamps, step by step, and use those that are sound.

A stamp may lie at the start, middle or end of its step, and only the bounds tell which. But tools
often copy, zero or rescale bounds. Where a step's bounds are unsound, its stamp is moved by as
much as the sound steps show. All times here are days since one date.
"""

from calendar import month_name
from dataclasses import dataclass

import numpy as np

from emulator.base.arrays import Array
from emulator.io.cf.dates import Days

SHORTEST_YEAR = 300  # days between steps
SHORTEST_MONTH = 27


@dataclass(frozen=True, eq=False)
class Steps:
    """The steps of a file that are worth reading."""

    position: Array  # (steps,) where each is in the file, in order of time
    middle: Array  # (steps,) days
    spacing: float | None  # days; unknown for a lone step without bounds


def typical_gap(days: Array) -> float | None:
    """Return the usual time from one step to the next, if there are two."""
    gaps = np.diff(np.unique(days))
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else None


def steps_from_bounds(days: Days, bounds: Array, notes: list[str]) -> Steps | None:
    """Place the steps by their (steps, 2) bounds, or return None if most of these are unsound."""
    lower = bounds.min(axis=1)
    upper = bounds.max(axis=1)
    stamps = _mended_stamps(days.values, (lower + upper) / 2, notes)
    if not np.isfinite(stamps).all():
        return None
    if stamps[-1] > stamps[0] and np.any(bounds[:, 0] > bounds[:, 1]):
        notes.append("some time bounds are reversed; they were put in order.")

    faults = _faults(stamps, lower, upper)
    sound = ~np.any(list(faults.values()), axis=0)
    if 2 * sound.sum() < len(sound):
        commonest = max(faults, key=lambda fault: faults[fault].sum())
        notes.append(f"the time bounds {commonest}, so only the stamps were used.")
        return None

    middle = (lower + upper) / 2
    width = upper - lower
    if np.any((np.abs(middle - stamps) > width + 1)[sound]):
        notes.append("the time stamps lie outside their bounds; used the bounds.")
    middle = np.where(sound, middle, stamps + np.median((middle - stamps)[sound]))
    spacing = typical_gap(middle) or float(np.median(width[sound]))

    instants = _instants(stamps, lower, upper, sound)
    if instants.any():
        where = _when(days, stamps[instants])
        notes.append(f"dropped {where}, which the time bounds show as an instant, not a mean.")
    _note_faults(days, middle, faults, ~sound & ~instants, notes)

    width = np.where(sound, width, np.median(width[sound]))
    order = np.argsort(middle, kind="stable")
    position = order[~instants[order]]
    position = position[_whole(days, middle[position], width[position], spacing, notes)]
    _note_partial_cover(days, stamps[sound], lower[sound], upper[sound], spacing, notes)
    return Steps(position, middle[position], spacing)


def _note_faults(
    days: Days, middle: Array, faults: dict[str, Array], unsound: Array, notes: list[str]
) -> None:
    """Note the steps that are marked `unsound`, each under the first fault that it has."""
    for fault, at_fault in faults.items():
        if np.any(at_fault & unsound):
            where = _when(days, middle[at_fault & unsound])
            notes.append(f"the time bounds of {where} {fault}; the stamps were used there.")
        unsound = unsound & ~at_fault


def _mended_stamps(stamps: Array, middle: Array, notes: list[str]) -> Array:
    """Put the middles of the bounds in place of stamps that are missing, or all alike."""
    lost = np.isnan(stamps)
    if 2 * len(np.unique(stamps[~lost])) <= len(np.unique(middle[np.isfinite(middle)])):
        lost[:] = True
    mended = np.where(lost, middle, stamps)
    if lost.any() and np.isfinite(mended).all():
        notes.append("some time stamps are missing or repeated; used their bounds.")
    return mended


def _faults(stamps: Array, lower: Array, upper: Array) -> dict[str, Array]:
    """Mark the steps that have each fault. The keys complete "the time bounds ..."."""
    width = upper - lower
    room = _room(stamps)
    distance = np.maximum(lower - stamps, stamps - upper)
    return {
        "are missing or no dates": ~np.isfinite(width),
        "have no width": width == 0,
        "are repeated": _repeated(stamps, lower, upper),
        "are wider than the steps": width > 1.5 * room,
        "lie far from their stamps": distance > np.minimum(room, 366),
    }


def _room(stamps: Array) -> Array:
    """Return the time from each stamp to the farther of its two neighbours."""
    distinct, place = np.unique(stamps, return_inverse=True)
    if len(distinct) == 1:
        return np.full(len(stamps), 366.0)
    gaps = np.pad(np.diff(distinct), 1, "edge")
    return np.asarray(np.maximum(gaps[:-1], gaps[1:])[place])


def _repeated(stamps: Array, lower: Array, upper: Array) -> Array:
    """Mark bounds that steps with different stamps share. Equal stamps are a copied step."""
    _, group = np.unique(np.column_stack([lower, upper]), axis=0, return_inverse=True)
    group = group.ravel()
    one_stamp = np.empty(group.max() + 1)
    one_stamp[group] = stamps
    return np.isin(group, group[stamps != one_stamp[group]])


def _instants(stamps: Array, lower: Array, upper: Array, sound: Array) -> Array:
    """Mark records of a state, such as a model's first: no width, at the edge of a real step."""
    no_width = lower == upper
    starts_a_step = np.isin(lower, lower[sound])
    ends_a_step = np.isin(lower, upper[sound])
    first = stamps == stamps.min()
    between_steps = starts_a_step & (ends_a_step | first)
    return np.asarray(no_width & (lower == stamps) & between_steps)


def _whole(days: Days, middle: Array, width: Array, spacing: float, notes: list[str]) -> Array:
    """Mark the months or years to keep, given in order of time.

    Averaging a run that starts in December leaves a first "year" of one month, and the same
    happens on both sides of a seam between files. One short step amid whole ones has bad bounds.
    """
    if not SHORTEST_MONTH < spacing < 400:
        return np.ones(len(width), bool)
    whole = width > np.median(width) - (20 if spacing > SHORTEST_YEAR else 3.5)
    padded = np.pad(whole, 1)
    lone = ~whole & padded[:-2] & padded[2:]
    if lone.any():
        where = _when(days, middle[lone])
        notes.append(f"the time bounds leave a gap at {where}; check that it is a whole step.")
    if not np.all(whole | lone):
        notes.append("dropped the time steps whose bounds show them as partial.")
    return np.asarray(whole | lone)


def _note_partial_cover(
    days: Days, stamps: Array, lower: Array, upper: Array, spacing: float, notes: list[str]
) -> None:
    """Say so if a typical step covers only part of its year, month or day."""
    step = np.argsort(upper - lower)[len(lower) // 2]
    width = upper[step] - lower[step]
    # Some tools write the first and last stamp that they averaged as bounds. That leaves out up
    # to a month of each year, a day of each month, or half of each day.
    if spacing <= SHORTEST_YEAR:
        if width < (spacing - 3.5 if spacing > SHORTEST_MONTH else spacing / 2):
            notes.append(
                f"the time bounds cover only {width:g} of every {spacing:g} days, so the values "
                "are not means of whole steps."
            )
        return
    if width >= min(spacing, 366) - 35:
        return
    months, _ = days.month_and_day(np.array([lower[step], upper[step] - 0.01]))
    first, last = (months % 12 + 1).tolist()
    # Averaged a second time, such bounds run from the mid-year stamp of the whole year.
    if stamps[step] == lower[step] and first in (6, 7) and last == 12 and width < 175:
        return
    part = " to ".join(month_name[month] for month in dict.fromkeys([first, last]))
    notes.append(
        f"each step covers only {part}, so the values are not annual means, though they are "
        "treated as such. Give whole years, or all months."
    )


def _when(days: Days, times: Array) -> str:
    """Name the first of some steps by its month, and count the others."""
    month = int(days.month_and_day(np.array([times.min()]))[0][0])
    others = f" and {len(times) - 1} more" if len(times) > 1 else ""
    return f"the step at {month // 12}-{month % 12 + 1:02d}{others}"
