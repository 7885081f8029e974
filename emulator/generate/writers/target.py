"""What all writers share. A `Target` is the file, folder or store that one request goes to.

It is used in two steps. `check` refuses to lose or mix anything, and is called for all parts of a
call before any is written. `run` then writes what is missing. It never replaces another ensemble:
that is the job of `overwriting`, which lets the target run in a hidden folder.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from emulator.core.arrays import Array, checksum, tiles
from emulator.core.cluster import connect
from emulator.core.grid import Grid
from emulator.core.messages import (
    EmulatorError,
    counted,
    listing,
    log,
    option,
    require,
    switch,
    track,
)
from emulator.core.threads import Pool
from emulator.core.version import __version__
from emulator.generate import record
from emulator.generate.monthly import source_for
from emulator.generate.record import Storage
from emulator.generate.request import Part, recipe
from emulator.generate.source import ALL_YEARS, Source
from emulator.generate.writers.swaps import Claim, claimed
from emulator.io import hdf5
from emulator.io.files import Workspace

OVERWRITE = switch("overwrite")
RESUME = switch("resume")
AHEAD_BYTES = 16e6  # of days that are made before they are written


@dataclass(frozen=True)
class Running:
    """What to do about existing output, and where to compute. None of it changes a byte."""

    overwrite: bool = False
    resume: bool = False
    scheduler: Any = None  # a Dask cluster, its client or its address
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise EmulatorError(f"Give {option('resume')} or {option('overwrite')}, not both.")


class Target(ABC):
    """One part of a call, and where and how it is written.

    name: the part's place within the whole output, such as "esm=CESM2/warming=2.0", if it has one.
    """

    compresses = False  # whether `storage.compression` applies
    value_bytes = 4  # that a value takes without it
    least_file_bytes = 4096  # one block of a disk

    def __init__(
        self, part: Part, path: Path, storage: Storage, running: Running, name: str = ""
    ) -> None:
        self.store = part.store
        self.request = part.request
        self.given_path = path  # as the user spelled it
        self.path = path.absolute()
        self.storage = storage
        self.running = running
        self.name = name

    @cached_property
    def recipe(self) -> dict[str, str]:
        """What must agree between the members of this ensemble."""
        request, model = self.request, self.store.header
        entries = recipe(request) | {"keep_bits": str(self.storage.keep_bits or "all")}
        # Only where they apply, so that other ensembles keep their recipe and can still be resumed.
        if request.calendar != model.calendar:  # as when it is combined with other ESMs
            entries["calendar"] = request.calendar
        if request.cells is not None and _shares_a_place_with_others(model.grid, request.cells):
            entries["stations"] = checksum(request.cells.astype("<i8"))
        return entries

    @cached_property
    def record(self) -> str:
        return record.write(self.request, self.storage, self.store.header.grid)

    @abstractmethod
    def check(self) -> list[Path]:
        """Refuse to lose or mix anything. Return the old files that an overwrite must swap out.

        This is quick, and changes nothing.
        """

    @abstractmethod
    def run(self) -> int:
        """Write the members that are missing, and return how many those were."""

    def files(self) -> list[Path]:
        """Name the files or the store that it writes, in the order in which they appear."""
        return [self.path]

    def replaced(self) -> list[Path]:
        """Name the files and stores that writing may replace."""
        return self.files()

    def absent_members(self) -> int:
        """Count the members that take no room yet."""
        return 0 if self.path.exists() else len(self.request.members)

    def elsewhere(self, path: Path) -> Self:
        """Return a target that writes the same to a new place."""
        moved = copy(self)
        moved.path = path
        return moved

    def workplace(self) -> tuple[Path, str]:
        """Return the folder that holds the workspaces of this output's writers, and their name."""
        place = self.path.resolve()  # through a link, as a plain write would go
        return place.parent, place.name

    def ensemble(self) -> str:
        """Return a checksum of the recipe, which tells this ensemble from others."""
        return checksum(json.dumps(self.recipe, sort_keys=True).encode())

    def claim(self) -> AbstractContextManager[Workspace]:
        """Keep other ensembles out of the output, and get a workspace."""
        return claimed(Claim(self.path, self.ensemble(), self.request.members), *self.workplace())

    def check_again(self) -> None:
        """Look again once the output is claimed, as another writer may have been there since."""
        if self.check():
            raise EmulatorError(f"Another writer has just written {self.path}. Run one at a time.")

    def files_per_member(self) -> int:
        """Count the files that each member adds, at least."""
        return 0

    def member_bytes(self) -> float:
        """Return about how much a member takes, uncompressed."""
        request = self.request
        places = prod(request.space_shape) if request.averaged else request.grid.size
        return len(request.fields) * request.steps * places * self.value_bytes

    def compressed_share(self) -> float:
        """Tell how much of their size the values keep, by trying one member's first year."""
        if not (self.compresses and self.storage.compression):
            return 1.0
        source = source_for(self.store, self.request)
        first_year = slice(0, 1)
        shape = (len(self.request.fields), 1, self.request.steps_of(first_year).stop, source.cells)
        values = np.empty(shape, "f4")
        with Pool(self.running.threads) as pool:
            draws = [source.noise(self.request.members[0])]
            source.fill(pool, draws, dict(enumerate(values)), np.arange(source.cells), first_year)
        packed = sum(len(hdf5.deflate(self.storage.rounded(field))) for field in values)
        return min(1.0, packed / values.nbytes)

    def attrs(self) -> dict[str, Any]:
        """Return the global attributes. None holds a date, so a command repeats its bytes."""
        content = "fields" if self.request.driver else "residuals"
        attrs = {
            "Conventions": "CF-1.8",
            "title": f"Emulated climate {content}",
            "source": f"climate-field-emulator {__version__}",
            "history": "emulator generate",
            **self.request.attrs,
        }
        if self.name:
            attrs["part"] = self.name
        if self.storage.keep_bits:
            attrs["keep_bits"] = np.int32(self.storage.keep_bits)
        return attrs | {"recipe": json.dumps(self.recipe), "record": self.record}

    def differences(self, found: Mapping[str, str]) -> str:
        """Say how the recipe of existing output differs from ours, if it does."""
        keys = [key for key in self.recipe | dict(found) if found.get(key) != self.recipe.get(key)]
        return "; ".join(
            f"{key} {found.get(key, 'none')}, not {self.recipe.get(key, 'none')}" for key in keys
        )

    def check_resumable(self, path: Path, found: Mapping[str, str]) -> None:
        if not found:
            raise EmulatorError(
                f"{path} is not readable output of the emulator, so it cannot be resumed. "
                "Remove it, or write elsewhere."
            )
        differences = self.differences(found)
        if not differences:
            return
        remedy = "Resume with the same options"
        if "weather" in found and "days" not in found:
            differences, remedy = "its days are those of version 0.2", "Resume with that version"
        elif "own_seed" in self.request.attrs and found.get("seed") != self.recipe["seed"]:
            remedy = (
                f"A part's own seed follows from {option('seed')} and {option('independent')}. "
                "Resume with those that made it"
            )
        raise EmulatorError(
            f"{path} belongs to another ensemble ({differences}). {remedy}, write elsewhere, or "
            f"replace it with {OVERWRITE}."
        )


class MemberTarget(Target):
    """A target that is written member by member. It can be pickled for a worker."""

    @abstractmethod
    def write(self, source: Source, member: int, pool: Pool) -> None:
        """Write one member, whole or not at all."""

    def write_members(self, members: Sequence[int]) -> None:
        """Spread members over this machine's threads, or over a Dask cluster."""
        skipped = len(self.request.members) - len(members)
        if skipped:
            log.info(f"Skipping {counted(skipped, 'finished member')}.")
        if members and self.running.scheduler:
            write_on_cluster(self, members)
        elif members:
            write_here(self, members)

    def note_damage(self, members: Sequence[int]) -> None:
        if members:
            log.warning(
                f"{self.path} has {counted(len(members), 'damaged member')}, which will be "
                f"written again: {listing(members)}."
            )


def write_here(target: MemberTarget, members: Sequence[int]) -> None:
    source = source_for(target.store, target.request)
    pool = Pool(target.running.threads)
    # Making a few sites' days takes less time than setting out to, so members share that.
    together = int(AHEAD_BYTES / source.member_bytes) if target.request.daily else 0

    def write(group: Sequence[int]) -> Iterator[None]:
        ready = _MadeAhead(source, group, pool) if together > 1 else source
        return under_way.map(lambda member: target.write(ready, member, pool), group)

    size = together if together > 1 else len(members)
    groups = (members[some] for some in tiles(len(members), size))
    # Two members are under way, so that one's writing and flushing overlaps the other's arithmetic.
    # On Ctrl-C `pool` closes first, which makes both give up and remove what they had written.
    with Pool(min(2, pool.threads)) as under_way, pool:
        for _ in track(chain.from_iterable(map(write, groups)), "Members", len(members)):
            pass


class _MadeAhead(Source):
    """Some members of another source, which are made together and then handed out from memory."""

    def __init__(self, source: Source, members: Sequence[int], pool: Pool) -> None:
        super().__init__(source.store, source.request)
        self.cells = source.cells
        self.noise_bytes = source.noise_bytes
        self._members = members
        shape = (len(self.request.fields), len(members), self.request.steps, self.cells)
        self._values = np.empty(shape, "f4")
        outs = dict(enumerate(self._values))
        source.fill(pool, source.draws(members), outs, np.arange(self.cells))

    def noise(self, member: int) -> int:
        return self._members.index(member)

    def fill(
        self,
        pool: Pool,
        draws: Sequence[int],
        outs: Mapping[int, Array],
        places: Array,
        years: slice = ALL_YEARS,
        first_cell: int = 0,
    ) -> None:
        steps = self.request.steps_of(years)
        cells = slice(first_cell, first_cell + len(places))
        for field, out in outs.items():
            out[..., places] = self._values[field][list(draws), steps, cells]


def write_on_cluster(target: MemberTarget, members: Sequence[int]) -> None:
    distributed = require("distributed", "dask")
    sent = copy(target)
    sent.running = replace(target.running, scheduler=None)  # a cluster cannot be pickled
    with connect(target.running.scheduler) as client:
        # A task, not scattered data: a worker gets it once, and it survives that worker's death.
        job = client.submit(_prepare, sent, pure=False)
        futures = client.map(_write_member, members, job=job, pure=False)
        finished = distributed.as_completed(futures, loop=client.loop)
        for future in track(finished, "Members", len(members)):
            try:
                future.result()
                future.release()  # or Dask would write it again, should its worker die
            except distributed.KilledWorker as error:
                raise EmulatorError(
                    f"Workers kept dying ({error}). Give them more memory, and go on with {RESUME}."
                ) from error


def _prepare(target: MemberTarget) -> tuple[Source, MemberTarget]:
    return source_for(target.store, target.request), target


def _write_member(member: int, job: tuple[Source, MemberTarget]) -> None:
    source, target = job
    with Pool(1) as pool:  # Dask has the threads
        target.write(source, member, pool)


def _shares_a_place_with_others(grid: Grid, cells: Array) -> bool:
    """Tell whether a cell that is left out lies just where a chosen one does, as stations may."""
    places = grid.lat + 1j * grid.lon
    return bool(np.isin(places[cells], np.delete(places, cells)).any())
