"""Work spread over this machine's threads or over a Dask cluster, with its results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from emulator.core.messages import EmulatorError, log, require
from emulator.core.threads import Pool

Shared = TypeVar("Shared")
Key = TypeVar("Key")
Data = TypeVar("Data")
Result = TypeVar("Result")

MOST_UNDER_WAY = 64  # tasks, whose data the scheduler holds; one client cannot feed more


def connect(scheduler: Any) -> Any:
    """Return a client of our own for a scheduler's address, a cluster, or another client."""
    distributed = require("distributed", "dask")
    is_client = isinstance(scheduler, distributed.Client)
    address = scheduler.scheduler.address if is_client else scheduler
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise EmulatorError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that it "
            "printed, such as tcp://10.0.0.1:8786."
        ) from error


class Workers(Protocol):
    """Who does the work: this machine's threads, or a cluster."""

    def map(
        self,
        function: Callable[[Shared, Data], Result],
        shared: Shared,
        load: Callable[[Key], Data],
        keys: Iterable[Key],
    ) -> Iterator[Result]:
        """Yield `function(shared, load(key))` for each key. `load` runs in this process."""


@dataclass(frozen=True)
class ThreadWorkers:
    pool: Pool

    def map(
        self,
        function: Callable[[Shared, Data], Result],
        shared: Shared,
        load: Callable[[Key], Data],
        keys: Iterable[Key],
    ) -> Iterator[Result]:
        return self.pool.map(lambda key: function(shared, load(key)), keys)


@dataclass(frozen=True)
class _Parcel:
    """Keeps Dask from looking into a value, where it would take tuples for tasks."""

    content: Any


def _identity(parcel: _Parcel) -> _Parcel:
    return parcel


def _call(function: Callable[[Any, Any], Result], shared: _Parcel, data: _Parcel) -> Result:
    return function(shared.content, data.content)


@dataclass(frozen=True)
class ClusterWorkers:
    """Sends the data along with each task, so that the workers need no file of ours.

    The scheduler keeps a task until we have its result. So if a worker dies, another repeats it.
    """

    client: Any

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        large_is_meant = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        with require("dask", "dask").config.set(large_is_meant):
            return self.client.submit(function, *arguments, pure=False)

    def _result(self, future: Any) -> Any:
        try:
            return future.result()
        except require("distributed", "dask").KilledWorker as error:
            raise EmulatorError(f"Workers kept dying ({error}). Give them more memory.") from error
        finally:
            future.release()

    def map(
        self,
        function: Callable[[Shared, Data], Result],
        shared: Shared,
        load: Callable[[Key], Data],
        keys: Iterable[Key],
    ) -> Iterator[Result]:
        if not self.client.nthreads():
            log.warning("The Dask cluster has no worker yet. Waiting for one.")
        for_all = self._submit(_identity, _Parcel(shared))
        under_way: deque[Any] = deque()
        for key in keys:
            under_way.append(self._submit(_call, function, for_all, _Parcel(load(key))))
            threads = sum(self.client.nthreads().values())  # workers come and go
            while len(under_way) > min(2 * threads + 1, MOST_UNDER_WAY):
                yield self._result(under_way.popleft())
        while under_way:
            yield self._result(under_way.popleft())
