"""From "cmip6:NAME" to the Datasets of its stores: chosen, checked, mended and downloaded.

The catalogue does not say that a store is faulty, but its coordinates mostly do, and they are
small. So each chosen store is looked at first. One that cannot be used counts as absent, and the
choice is made again. Only then are the values fetched.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

import numpy as np
import xarray as xr

from emulator.core.arrays import Array, slice_if_possible
from emulator.core.grid import SAME_PLACE
from emulator.core.messages import EmulatorError, byte_size, counted, listing, log, track
from emulator.core.samples import Variable
from emulator.core.variables import MEAN
from emulator.io.catalogue import (
    HISTORY,
    SCENARIOS,
    VARIABLES,
    Cmip6,
    Entry,
    choose,
    entries_of,
    licence_of,
)
from emulator.io.cf.coordinates import LAT, LON, are_degrees, find_axis
from emulator.io.downloads import NotFoundError, downloads_folder
from emulator.io.runs.names import from_attributes, is_scenario
from emulator.io.runs.reading import Reading
from emulator.io.runs.runs import SCENARIOS_START, may_be_one_model
from emulator.io.runs.scanning import find_time, read_time
from emulator.io.runs.sources import Groups, Source, flatten, list_groups
from emulator.io.runs.timeline import MONTHLY, date_text
from emulator.io.stores import DamagedError, Decoded, Store

CONNECTIONS = 4
LAST_YEAR = 2100  # of a scenario. A few go on to 2300, and would then govern the whole fit.
FEWEST_MONTHS = 60  # a store with fewer is a fragment of its run


class _Opened(NamedTuple):
    """A store whose coordinates have been read."""

    store: Store
    data: xr.Dataset
    axis: int  # of time, in its variable
    position: Array  # (steps,) where each step is stored, in order of time
    month: Array  # (steps,) year * 12 + the month from 0


def with_archives(groups: Groups, variables: Sequence[str], reading: Reading) -> Groups:
    """Put the Datasets of these variables in place of each CMIP6 model among the sources."""
    decoded = Decoded()

    def fetched(given: object) -> object:
        if not isinstance(given, Cmip6):
            return given
        with ThreadPool(CONNECTIONS) as pool:  # whose threads do not hold up Ctrl-C
            stores = _choose_stores(given, variables, reading, decoded, pool)
            _download(stores, pool)
        return [opened.data for opened in stores.values()]

    return {run: flatten(map(fetched, flatten(part))) for run, part in groups.items()}


def archive_variables(
    reading: Reading, needs_mean: bool, emulated: Sequence[Variable] = ()
) -> list[str]:
    """Name the variables to take from an archive, with the temperature for the global mean."""
    roles = [one.name if one.name.lower() == one.role else one.role for one in emulated]
    names = [*(roles or reading.variables or VARIABLES)]
    return list(dict.fromkeys(names + [reading.temperature or MEAN] * needs_mean))


def preview(sources: object, variables: Sequence[str] | None, needs_mean: bool) -> str:
    """Say what would be taken from an archive, and how large it is, without fetching any values."""
    reading = Reading.from_keywords(variables)
    names = archive_variables(reading, needs_mean)
    lines = []
    for source in flatten(list_groups(sources).values()):
        if isinstance(source, Cmip6):
            with ThreadPool(CONNECTIONS) as pool:
                stores = _choose_stores(source, names, reading, Decoded(), pool)
            lines.append(_described(stores, _chunks(stores)))
    return "\n".join([*lines, *reading.notes()])


def _choose_stores(
    source: Cmip6, variables: Sequence[str], reading: Reading, decoded: Decoded, pool: ThreadPool
) -> dict[Entry, _Opened]:
    """Choose, and choose again without each store that proves faulty."""
    entries = entries_of(source, variables)
    offered = {entry.experiment for entry in entries}
    looked_at: dict[Entry, _Opened | str] = {}
    left_out: dict[Entry, str] = {}
    while True:
        try:
            chosen = choose(source, [one for one in entries if one not in left_out], variables)
        except EmulatorError as error:
            causes = [f" {entry} cannot be used: {fault}" for entry, fault in left_out.items()]
            raise EmulatorError(f"{error}{''.join(causes[:3])}") from None
        new = [entry for entry in chosen if entry not in looked_at]
        opened = pool.imap(lambda entry: _open(entry, reading, decoded), new)
        looked_at |= zip(new, track(opened, "Looking", len(new)), strict=True)
        stores = {one: found for one in chosen if isinstance(found := looked_at[one], _Opened)}
        faults = {one: found for one in chosen if isinstance(found := looked_at[one], str)}
        faults |= _faults_in_time(stores)
        faults |= _mend_places(stores, reading)
        if not faults:
            break
        left_out |= faults
    for entry, fault in left_out.items():
        reading.note(str(entry), f"left out: {fault}")
    taken = {entry.experiment for entry in stores}
    lacking = [name for name in (HISTORY, *SCENARIOS) if name in offered - taken]
    if lacking and not source.experiments:
        members = listing(dict.fromkeys(entry.member for entry in stores))
        reading.note(
            str(source),
            f"{listing(lacking)} left out: not whole in {members}, and no other choice has more.",
        )
    return stores


def _open(entry: Entry, reading: Reading, decoded: Decoded) -> _Opened | str:
    """Read a store's coordinates, and cut it at LAST_YEAR. Return its fault, if it has one."""
    try:
        store = Store(entry.location(), entry.version)
        data = store.dataset(decoded)
        for variable in data.variables.values():
            if variable.ndim < 3:  # the coordinates and their bounds
                variable.load()
    except (NotFoundError, DamagedError) as error:
        return str(error)
    name = str(entry)
    stated = from_attributes(data.attrs)
    is_its_run = stated.experiment in ("", entry.experiment)
    if not (entry.variable in data and is_its_run and may_be_one_model(stated.esm, entry.model)):
        return f"{store.name} holds something else than the catalogue says."
    labels = {"source_id": entry.model, "experiment_id": entry.experiment}
    data.attrs |= labels | {"variant_label": entry.member}
    origin = store.origin._replace(licence=licence_of(entry.model))
    data.encoding |= {"source": f"/{name}.zarr", "origin": origin}

    source = Source(name, data, None)
    if not (time := find_time(source, entry.variable, reading)):
        return "it has no time axis."
    try:
        axis = read_time(source, time, replace(reading, remarks={}))  # the reader makes its notes
    except EmulatorError as error:
        return str(error).removeprefix(f"{name}: ")
    (dim,) = source.dims(time)
    opened = _Opened(store, data, source.dims(entry.variable).index(dim), axis.position, axis.month)
    kept = axis.month // 12 <= LAST_YEAR
    if kept.all() or not is_scenario(entry.experiment):
        return opened
    if not kept.any():
        return f"it starts only after {LAST_YEAR}."
    reading.note(name, f"only the years to {LAST_YEAR} are used. For all, give the stores' URLs.")
    data = data.isel({dim: slice_if_possible(np.sort(axis.position[kept]))})
    return opened._replace(data=data, position=axis.position[kept], month=axis.month[kept])


def _faults_in_time(stores: dict[Entry, _Opened]) -> dict[Entry, str]:
    """Find the stores that hold only a part of their run."""
    faults = {}
    for entry, opened in stores.items():
        months = np.unique(opened.month)
        member = {one: own for one, own in stores.items() if one.member == entry.member}
        longest = max(
            len(own.month) for one, own in member.items() if one.experiment == entry.experiment
        )
        starts = [own.month[0] for one, own in member.items() if is_scenario(one.experiment)]
        span = f"{date_text(months[0], MONTHLY)} to {date_text(months[-1], MONTHLY)}"
        if len(months) < max(FEWEST_MONTHS, longest / 2):
            faults[entry] = f"it holds only {counted(len(months), 'month')}, {span}."
        elif len(gaps := np.flatnonzero(np.diff(months) > 1)):
            faults[entry] = f"it has a gap after {date_text(months[gaps[0]], MONTHLY)}."
        elif (
            entry.experiment == HISTORY
            and starts
            and months[-1] + 1 < min(*starts, 12 * SCENARIOS_START)
        ):
            faults[entry] = f"it holds {span}, and so ends before the scenarios start."
    return faults


def _mend_places(stores: dict[Entry, _Opened], reading: Reading) -> dict[Entry, str]:
    """Fill in latitudes and longitudes that are NaN. Return the stores where nothing tells them."""
    faults = {}
    for (entry, opened), axis in product(stores.items(), (LAT, LON)):
        name = find_axis(opened.data.variables, axis)
        if not name or opened.data[name].dims != (name,):
            continue
        stored = opened.data.variables[name]
        known = are_degrees(stored.values)
        if known.all():
            continue
        for whence, values in _guesses(name, opened.data, known, stores):
            if are_degrees(values).all() and np.allclose(
                values[known], stored.values[known], 0, SAME_PLACE
            ):
                stored.values = np.where(known, stored.values, values)
                reading.note(str(entry), f"missing values of {name} were taken from {whence}.")
                break
        else:
            faults[entry] = f"its {name} has missing values."
    return faults


def _guesses(
    name: str, data: xr.Dataset, known: Array, stores: dict[Entry, _Opened]
) -> Iterator[tuple[str, Array]]:
    """Yield what an axis may be, with the source of each guess."""
    others = [
        own.data[name].values for own in stores.values() if own.data.sizes.get(name) == len(known)
    ]
    others = [values for values in others if are_degrees(values).all()]
    bounds = Source("", data, None).bounds(name)
    middles = data[bounds].values.mean(-1) if bounds else np.full(len(known), np.nan)
    for values in others:
        if not (np.abs(values - middles) > np.ptp(values) / len(values)).any():
            yield "the model's other stores", values
    yield "its bounds", middles
    if known.sum() > 2:
        places = np.arange(len(known))
        line = np.polyfit(places[known], data[name].values[known], 1)
        yield "the even spacing of the rest", np.polyval(line, places)


def _chunks(stores: dict[Entry, _Opened]) -> dict[tuple[Store, str], int]:
    """Return the chunks that will be read, each with the bytes of its values."""
    return {
        (opened.store, key): size
        for entry, opened in stores.items()
        for key, size in opened.store.chunks_of(
            entry.variable, opened.axis, opened.position
        ).items()
    }


def _download(stores: dict[Entry, _Opened], pool: ThreadPool) -> None:
    chunks = _chunks(stores)
    # Python shows no `info`, and nobody should wait for gigabytes without a word.
    is_slow = any(store.lacks(key) for store, key in chunks)
    log.log(logging.WARNING if is_slow else logging.INFO, "%s", _described(stores, chunks))
    fetched = pool.imap_unordered(lambda chunk: Store.chunk(*chunk), chunks)
    for _ in track(fetched, "Downloading", len(chunks)):
        pass


def _described(stores: dict[Entry, _Opened], chunks: dict[tuple[Store, str], int]) -> str:
    first = next(iter(stores))
    variables = dict.fromkeys(entry.variable for entry in stores)
    members = dict.fromkeys(entry.member for entry in stores)
    spans = {
        entry.experiment: f"{entry.experiment} ({own.month[0] // 12}-{own.month[-1] // 12})"
        for entry, own in stores.items()
    }
    lacking = sum(size for (store, key), size in chunks.items() if store.lacks(key))
    download = f"Up to {byte_size(lacking)} will be downloaded to {downloads_folder()}."
    return (
        f"{first.model} ({licence_of(first.model)}): monthly {listing(variables)} of "
        f"{listing(members)} on the grid {first.grid}, in {listing(spans.values())}. These "
        f"{counted(len(stores), 'store')} hold {byte_size(sum(chunks.values()))}. "
        f"{download if lacking else 'Nothing needs to be downloaded.'}"
    )
