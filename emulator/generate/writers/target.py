"""What all writers share: an output, the ensemble that belongs in it, and the order of work."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from emulator.core.arrays import Array, checksum
from emulator.core.cluster import connect
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, counted, listing, log, require, switch, track
from emulator.core.threads import Pool
from emulator.core.version import __version__
from emulator.generate import record
from emulator.generate.monthly import source_for
from emulator.generate.record import Running, Storage
from emulator.generate.request import Request, recipe
from emulator.generate.source import Source
from emulator.generate.writers import swaps
from emulator.generate.writers.swaps import Claim, claimed
from emulator.io.files import Workspace, cannot_write, check_apart
from emulator.model.header import Header
from emulator.model.store import Store

# --- Spread members over this machine's threads, or over a Dask cluster.


class Writer(Protocol):
    request: Request

    def write(self, source: Source, member: int, pool: Pool) -> None: ...


def write_here(source: Source, writer: Writer, members: Sequence[int], threads: int | None) -> None:
    pool = Pool(threads)
    # Two members are under way, so that one's writing and flushing overlaps the other's arithmetic.
    # On Ctrl-C `pool` closes first, which makes both give up and remove what they had written.
    with Pool(min(2, pool.threads)) as under_way, pool:
        finished = under_way.map(lambda member: writer.write(source, member, pool), members)
        for _ in track(finished, "Members", len(members)):
            pass


def write_on_cluster(store: Store, writer: Writer, members: Sequence[int], address: str) -> None:
    distributed = require("distributed", "dask")
    with connect(address) as client:
        # A task, not scattered data: a worker gets it once, and it survives that worker's death.
        job = client.submit(_prepare, store, writer, pure=False)
        futures = client.map(_write_member, members, job=job, pure=False)
        finished = distributed.as_completed(futures, loop=client.loop)
        for future in track(finished, "Members", len(members)):
            try:
                future.result()
                future.release()  # or Dask would write it again, should its worker die
            except distributed.KilledWorker as error:
                raise EmulatorError(
                    f"Workers kept dying ({error}). Give them more memory, and go on with "
                    f"{switch('resume')}."
                ) from error


def _prepare(store: Store, writer: Writer) -> tuple[Source, Writer]:
    return source_for(store, writer.request), writer


def _write_member(member: int, job: tuple[Source, Writer]) -> None:
    source, writer = job
    with Pool(1) as pool:  # Dask has the threads
        writer.write(source, member, pool)


# --- What all writers share: an output, the ensemble that belongs in it, and the order of work.

OVERWRITE = switch("overwrite")
RESUME = switch("resume")


class Target(ABC):
    """The file, folder or store that one request goes to."""

    def __init__(
        self, store: Store, request: Request, path: Path, storage: Storage, running: Running
    ) -> None:
        self.request = request
        self.path = path.absolute()
        self.storage = storage
        self.running = running
        self.recipe = _recipe_of(store.header, request, storage)
        self.record = record.write(request, storage, store.header.grid)

    def workplace(self) -> tuple[Path, str]:
        """Return the folder that holds the workspaces of this output's writers, and their name."""
        place = self.path.resolve()  # through a link, as a plain write would go
        return place.parent, place.name

    def recover(self) -> None:
        """Finish replacing the output, if an earlier writer was killed while it did that."""
        with cannot_write(self.path):
            swaps.finish_abandoned(*self.workplace())

    @abstractmethod
    def check(self) -> None:
        """Refuse to lose or mix anything. This is quick, and changes nothing."""

    def replaced(self) -> list[Path]:
        """Name the files and stores that writing may replace."""
        return [self.path]

    def check_spares(self, inputs: Collection[Path]) -> None:
        """Refuse to replace one of these files, or a store that holds one."""
        for output in self.replaced():
            check_apart(output, inputs)
            for source in inputs:
                if source.resolve().is_relative_to(output.resolve()):
                    raise EmulatorError(
                        f"The input {source} lies in the output {output}. Move it, or choose "
                        "another name for the output."
                    )

    @abstractmethod
    def run(self, store: Store) -> int:
        """Write the members that are missing, and return how many those were."""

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
        if self.storage.keep_bits:
            attrs["keep_bits"] = np.int32(self.storage.keep_bits)
        return attrs | {"recipe": json.dumps(self.recipe), "record": self.record}

    def claim(self) -> AbstractContextManager[Workspace]:
        """Keep other ensembles out of the output, and get a workspace."""
        ensemble = checksum(json.dumps(self.recipe, sort_keys=True).encode())
        return claimed(Claim(self.path, ensemble, self.request.members), *self.workplace())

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
        if differences:
            raise EmulatorError(
                f"{path} belongs to another ensemble ({differences}). Resume with the same "
                f"options, write elsewhere, or replace it with {OVERWRITE}."
            )


class MemberTarget(Target):
    """A target that is written member by member. It can be pickled for a worker."""

    @abstractmethod
    def write(self, source: Source, member: int, pool: Pool) -> None:
        """Write one member, whole or not at all."""

    def write_members(self, store: Store, members: Sequence[int]) -> None:
        skipped = len(self.request.members) - len(members)
        if skipped:
            log.info(f"Skipping {counted(skipped, 'finished member')}.")
        if not members:
            return
        if self.running.scheduler:
            write_on_cluster(store, self, members, self.running.scheduler)
        else:
            source = source_for(store, self.request)
            write_here(source, self, members, self.running.threads)

    def note_damage(self, members: Sequence[int]) -> None:
        if members:
            log.warning(
                f"{self.path} has {counted(len(members), 'damaged member')}, which will be "
                f"written again: {listing(members)}."
            )


def _recipe_of(model: Header, request: Request, storage: Storage) -> dict[str, str]:
    """Add to a request's recipe what only the model and the storage can tell."""
    entries = recipe(request) | {"keep_bits": str(storage.keep_bits or "all")}
    # Only where they apply, so that other ensembles keep their recipe and can still be resumed.
    if request.calendar != model.calendar:  # as when it is combined with other ESMs
        entries["calendar"] = request.calendar
    if request.cells is not None and _shares_a_place_with_others(model.grid, request.cells):
        entries["stations"] = checksum(request.cells.astype("<i8"))
    return entries


def _shares_a_place_with_others(grid: Grid, cells: Array) -> bool:
    """Tell whether a cell that is left out lies just where a chosen one does, as stations may."""
    places = grid.lat + 1j * grid.lon
    return bool(np.isin(places[cells], np.delete(places, cells)).any())
