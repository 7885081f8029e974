"""Spread members over this machine's threads, or over a Dask cluster."""

from collections.abc import Sequence
from typing import Protocol

from emulator.base.cluster import connect
from emulator.base.messages import EmulatorError, require, track
from emulator.base.resources import Pool
from emulator.domain.request import Request
from emulator.engine.sources import Source, source_for
from emulator.io.flags import switch
from emulator.model.store import Store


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
