"""Choose what generates the values of a request."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.threads import Pool
from emulator.days.source import DaySource, monthly_request
from emulator.generate.monthly import Generator, Noise
from emulator.generate.request import Request
from emulator.generate.source import ALL_YEARS, Source
from emulator.model.store import Store


def source_for(store: Store, request: Request, noise: Noise | None = None) -> Source:
    """`noise` draws the annual or monthly members, if it is already at hand."""
    if request.days is None:
        return Generator(store, request, noise)
    monthly = monthly_request(store.header, request)
    return DaySource(request, Generator(store, monthly, noise) if monthly.fields else None)


# --- Generate for many pathways as cheaply as for many members of one.


def ensembles(store: Store, requests: Sequence[Request], pool: Pool) -> list[Array]:
    """Return each field (requests, members, steps, ...) for requests of one model and span."""
    first = requests[0]
    count = len(first.members)
    shape = (len(requests), count, first.steps, *first.space_shape)
    source = source_for(store, first)
    if len(requests) == 1:
        return [values[None] for values in source.ensemble(pool, first.members)]
    if isinstance(source, Generator):
        together = Pathways(source, requests).ensemble(pool, range(len(requests) * count))
        return [values.reshape(shape) for values in together]
    # Days cost so much more than reading the model that sharing would gain nothing.
    results = [np.empty(shape, "f4") for _ in first.fields]
    for position, request in enumerate(requests):
        own = source_for(store, request).ensemble(pool, request.members)
        for result, values in zip(results, own, strict=True):
            result[position] = values
    return results


class Pathways(Source):
    """The members of several requests that differ only in their driver and seed, as one ensemble.

    The model is read once, and a tile is unpacked once for a whole batch of pathways. Members are
    numbered from 0 here: all of the first request's, then those of the next.
    """

    def __init__(self, source: Generator, requests: Sequence[Request]) -> None:
        """`source` serves the first of the `requests`."""
        self._source = source
        self._requests = requests
        self.request = source.request
        self.cells = source.cells
        self.noise_bytes = source.noise_bytes

    def noise(self, member: int) -> Any:
        pathway, position = divmod(member, len(self.request.members))
        return self._source.noise(self.request.members[position], self._requests[pathway])

    def fill(
        self,
        pool: Pool,
        draws: Sequence[Any],
        outs: Mapping[int, Array],
        places: Array,
        years: slice = ALL_YEARS,
        first_cell: int = 0,
    ) -> None:
        self._source.fill(pool, draws, outs, places, years, first_cell)
