"""Do the runs look like those of one model? Files without labels can only be judged by their data.

Training takes all that the global mean does not explain for variability. So an offset between two
runs, or a jump where two files were joined, would widen every ensemble.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import sqrt

import numpy as np

from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.messages import listing
from emulator.core.samples import FEWEST_SAMPLES, Run
from emulator.core.threads import serial_blas
from emulator.io.runs.names import idealised_in
from emulator.io.runs.timeline import ANNUAL, Timeline

COMMON_START = range(1850, 2021)  # in these years a model's history and scenarios are all alike
FIRST_YEARS = 5
EARLY_YEARS = 20
SUDDEN = 0.7  # K: global means that part by this within a decade or so were forced apart
JUMP = 3.0  # standard deviations, in the median cell; a large eruption reaches 2
JUMP_WINDOW = 5  # years on each side
MAD_TO_SD = 1.4826
REMEDY = "Check that they are of one model and processed alike, or train on them separately."


def check_alike(
    runs: Sequence[Run],
    lines: Sequence[Sequence[Timeline]],
    annual: dict[str, Array],
    accepted: Accepted,
) -> None:
    """Refuse runs whose climates differ, or jump from one file to the next.

    lines: the timelines of each run.
    annual: {variable: (samples, cells)}, the annual means at some cells.
    """
    for complaint in (*_jumps(runs, lines, annual), *_offsets(runs, lines, annual)):
        accepted.refuse_unless("unlike-runs", f"{complaint} {REMEDY}")


def _median_size(differences: Array, spread: Array, values: Array) -> Array:
    """Return |differences| / spread in the median cell, of those that vary beyond round-off."""
    varies = spread > 1e-5 * np.abs(values).max(0)
    if not varies.any():
        return np.zeros(differences.shape[:-1])
    return np.asarray(np.median(np.abs(differences[..., varies]) / spread[varies], axis=-1))


def _limit(years: int) -> float:
    """Return the offset, in standard deviations, that neither scenarios nor chance explain."""
    return 0.7 + 4 / sqrt(years)


def offset_in_common_years(first: Run, second: Run, values: Array) -> float:
    """Return how far two runs lie apart from the start, in standard deviations, or 0 if not far.

    values: (samples, cells) annual means of one variable.
    """
    start = max(first.years[0], second.years[0])
    years = np.arange(start, min(first.years[-1], second.years[-1], start + 2 * EARLY_YEARS) + 1)
    if start not in COMMON_START or len(years) < FEWEST_SAMPLES:
        return 0.0
    here, there = (years - run.years[0] for run in (first, second))
    gap = first.global_mean[here] - second.global_mean[there]
    if abs(gap[FIRST_YEARS : 3 * FIRST_YEARS].mean() - gap[0]) > SUDDEN:
        return 0.0
    ours, theirs = values[first.samples[here]], values[second.samples[there]]
    differences = ours.astype("f8") - theirs
    # Year-to-year changes show the variability without the trend. Each change of a difference is
    # made of four values, and so has twice their standard deviation.
    spread = np.diff(differences, axis=0).std(0) / 2
    # Runs that only warm at different rates are apart on average, but not at the start.
    means = np.array([differences.mean(0), differences[:FIRST_YEARS].mean(0)])
    offset = _median_size(means, spread, ours).min()
    return float(offset) if offset > _limit(FIRST_YEARS) else 0.0


def offset_at_equal_warming(runs: Sequence[Run], values: Array) -> tuple[Run, Run, float]:
    """Return the two runs that lie farthest apart once the global mean is allowed for.

    The third result is their offset in standard deviations, or 0 if it is not far.
    """
    warming = np.concatenate([run.global_mean for run in runs])
    terms = np.vander(warming - warming.mean(), 3)
    pooled = values[np.concatenate([run.samples for run in runs])].astype("f8")
    with serial_blas():  # waking its threads takes longer than a fit of three terms
        residuals = pooled - terms @ np.linalg.lstsq(terms, pooled)[0]
    by_run = np.split(residuals, np.cumsum([len(run.years) for run in runs])[:-1])
    spread = np.concatenate([part - part.mean(0) for part in by_run]).std(0)
    # A bias is there from the first years on, while the effects of a scenario build up.
    offsets = np.array([[part.mean(0), part[:EARLY_YEARS].mean(0)] for part in by_run])
    outlier = int(_median_size(offsets, spread, pooled).min(1).argmax())
    distances = _median_size(offsets - offsets[outlier], spread, pooled).min(1)
    first, second = (runs[n] for n in sorted([outlier, int(distances.argmax())]))
    is_far = distances.max() > _limit(min(len(first.years), len(second.years)))
    return first, second, float(distances.max()) if is_far else 0.0


def _idealised(run: Run, line: Timeline) -> str:
    """Name a run's idealised experiment, or return '' for a history or a scenario."""
    return idealised_in(f"{line.field_at(-1).identity.experiment} {run.name}")


def _offsets(
    runs: Sequence[Run], lines: Sequence[Sequence[Timeline]], annual: dict[str, Array]
) -> Iterator[str]:
    # The years of an idealised experiment are no dates, so only its own members are like it then.
    by_forcing = defaultdict[str, list[Run]](list)
    for run, (line, *_) in zip(runs, lines, strict=True):
        if len(run.years) >= FEWEST_SAMPLES:
            by_forcing[_idealised(run, line)].append(run)
    runs = [run for run in runs if len(run.years) >= FEWEST_SAMPLES]
    if len(runs) < 2:
        return
    for name, values in annual.items():
        alike = (pair for group in by_forcing.values() for pair in pairwise(group))
        pairs = [(*pair, offset_in_common_years(*pair, values)) for pair in alike]
        pairs.append(offset_at_equal_warming(runs, values))
        first, second, offset = max(pairs, key=lambda pair: pair[2])
        if offset:
            yield (
                f"Runs {first.name} and {second.name} have different climates: {name} differs by "
                f"{offset:.1f} times its variability in the median cell, which would be taken for "
                "variability or warming."
            )


def jump_sizes(values: Array, joins: Array) -> Array:
    """Return how far the change at each join exceeds the ordinary, as a share of the limit.

    values: (years, cells). joins: the years, counted from 0, with which a file begins. The change
    is that from the few years before to the few after, in the median cell.
    """
    window = int(np.clip(len(values) // 10, 1, JUMP_WINDOW))
    means = np.lib.stride_tricks.sliding_window_view(values, window, axis=0).mean(-1, "f8")
    changes = means[window:] - means[:-window]
    years = window + np.arange(len(changes))
    ordinary = np.abs(years[:, None] - joins).min(1) >= window
    if ordinary.mean() < 0.5:  # then the files are short, and most of their joins will be sound
        ordinary[:] = True
    changes -= np.median(changes[ordinary], axis=0)
    spread = MAD_TO_SD * np.median(np.abs(changes[ordinary]), axis=0)
    sizes = _median_size(changes, spread, values)
    # With few cells, or alike ones, the median cell is noisy: then a jump has to be larger.
    usual = np.median(sizes[ordinary])
    noise = MAD_TO_SD * np.median(np.abs(sizes[ordinary] - usual))
    limit = max(JUMP, usual + 8 * noise) * (1 + 10 / len(values))
    return np.asarray(np.interp(joins, years, sizes, left=0, right=0) / limit)


def _jump(run: Run, line: Timeline, values: Array) -> str | None:
    steps = 1 + np.flatnonzero(np.diff(line.piece))  # those with which a file begins
    if not len(steps) or len(run.years) < 2 * FEWEST_SAMPLES:
        return None
    nearest_new_year = (line.month[steps] + (0 if line.step == ANNUAL else 6)) // 12
    sizes = jump_sizes(values[run.samples], nearest_new_year - run.years[0])
    if _idealised(run, line).startswith("abrupt"):  # its first years are meant to jump
        sizes[nearest_new_year < run.years[0] + EARLY_YEARS] = 0
    worst = sizes.argmax()
    if sizes[worst] <= 1:
        return None
    before = line.field_at(steps[worst] - 1).source.name
    after = line.field_at(steps[worst]).source.name
    return (
        f"{line.name} jumps in {nearest_new_year[worst]}, where {after} follows {before}, far more "
        "than in other years."
    )


def _jumps(
    runs: Sequence[Run], lines: Sequence[Sequence[Timeline]], annual: dict[str, Array]
) -> Iterator[str]:
    jumps = {}
    for run, own_lines in zip(runs, lines, strict=True):
        found = (_jump(run, line, annual[line.name]) for line in own_lines if line.name in annual)
        if jump := next(filter(None, found), None):
            jumps[run.name] = jump
    if jumps:
        first, *others = jumps
        also = f" Other runs jump too: {listing(others, 3)}." if others else ""
        yield f"In run {first}, {jumps[first]}{also}"
