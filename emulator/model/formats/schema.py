"""What each model format must define, and the checks that a header of any format must pass."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import isfinite
from typing import Any, ClassVar

import numpy as np

from emulator.core.calendars import CALENDARS
from emulator.core.grid import Grid
from emulator.core.samples import MOST_SAMPLES
from emulator.interp.tables import FEWEST_KNOTS, MOST_KNOTS
from emulator.io.hdf5 import grid_checksums, need
from emulator.model.header import Header
from emulator.model.layout import PROBES


class Schema(ABC):
    """Translates between a header in memory and that of one format.

    A schema spells out every key, so that the classes in memory can change without changing it.
    """

    version: ClassVar[int]
    algorithm_version: ClassVar[int]  # how members are drawn
    packing_version: ClassVar[int] = 1  # how arrays are decoded
    arrays: ClassVar[tuple[str, ...]]

    @abstractmethod
    def to_json(self, header: Header) -> dict[str, Any]:
        """Return all of the header but its checksums, as plain values."""

    @abstractmethod
    def from_json(self, content: Mapping[str, Any], grid: Grid) -> Header: ...

    def hash(self, header: Header, checksums: Mapping[str, list[str]]) -> str:
        """Identify a model by its header and the checksums of its essential arrays."""
        content = self.to_json(header)
        content["provenance"] = None
        content["checksums"] = {**checksums, **grid_checksums(header.grid)}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def check_header(header: Header) -> None:
    """Refuse values that would take a kernel outside its arrays, or make members NaN."""
    counts = [header.samples, header.modes, header.months, header.settings.knots]
    numbers = [header.weight_step, header.settings.tolerance]
    numbers += vars(header.predictors.warming).values()
    need(
        all(isinstance(count, int) for count in counts)
        and all(map(isfinite, numbers))
        and 1 <= header.modes <= header.samples <= MOST_SAMPLES
        and header.months in (1, 12)
        and FEWEST_KNOTS <= header.settings.knots <= MOST_KNOTS
        and header.weight_step > 0
        and header.calendar in CALENDARS
        and header.runs
        and header.variables
        and np.shape(header.probes) == (PROBES, 2)
        and {"esm", "files", "notes", "package_version"} <= set(header.provenance),
        "the header holds an impossible value",
    )
    for run in header.runs:
        series = [run.global_mean, *run.predictors.values()]
        need(
            run.samples.ndim == 1
            and 0 <= run.samples.min() <= run.samples.max() < header.samples
            and all(one.shape == run.samples.shape and np.isfinite(one).all() for one in series),
            "a run does not fit the samples",
        )
