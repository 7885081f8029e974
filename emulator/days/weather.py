"""What a weather is made of: a header, and for each variable its days, tile by tile.

Where a weather has a mean temperature, its minimum and maximum are stored as their distances from
that mean. Distances are never negative, so the three stay in order whatever is done to them.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from emulator.core.arrays import Array, checksum, tiles
from emulator.core.calendars import step_edges
from emulator.core.grid import Grid
from emulator.core.samples import Variable
from emulator.core.scratch import scratch_space
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, RATIO, TEMPERATURES, Kind
from emulator.days.scores import KNOTS, SPAN, Coded

WIDEST_TILE = 512  # cells; part of the file's format


@dataclass(frozen=True, eq=False)
class WeatherHeader:
    """All of a weather but its days. docs/weather-format.md describes each fact."""

    variables: tuple[Variable, ...]  # the mean temperature comes before the other two
    roles: tuple[str, ...]  # of each variable
    hidden_mean: bool  # the mean temperature is kept only for the sake of the other two
    grid: Grid
    years: range
    calendar: str
    provenance: dict[str, Any]  # files, notes, package_version: not part of the hash

    @cached_property
    def month(self) -> Array:
        """Each day's month (days,), from 0 to 11."""
        lengths = np.diff(self.month_edges)
        return np.repeat(np.arange(len(lengths)) % 12, lengths).astype("u1")

    @cached_property
    def month_edges(self) -> Array:
        """Each month's first day (months + 1,), counted from 0."""
        return step_edges(self.years, 12, self.calendar)[0].astype("i8")

    @property
    def temperature(self) -> str | None:
        """The role of the one temperature that is stored as it is, and not as a distance."""
        return self.roles[0] if self.roles[0] in TEMPERATURES else None

    @property
    def days(self) -> int:
        return len(self.month)

    @property
    def spans(self) -> int:
        return ceil(self.days / SPAN)

    @property
    def tile_width(self) -> int:
        """Tiles are as equal as can be, since the last one is padded to the others' width."""
        count = ceil(self.grid.size / WIDEST_TILE)
        return ceil(self.grid.size / count)

    @cached_property
    def tiles(self) -> list[slice]:
        return tiles(self.grid.size, self.tile_width)

    @property
    def offered(self) -> dict[str, Variable]:
        """The variables that the user sees, by role."""
        pairs = zip(self.roles, self.variables, strict=True)
        return {role: variable for role, variable in pairs if role != MEAN or not self.hidden_mean}

    def is_distance(self, role: str) -> bool:
        """Say whether this variable is stored as its distance from the mean temperature."""
        return role in (MINIMUM, MAXIMUM) and MEAN in self.roles

    def variable(self, role: str) -> Variable:
        return self.variables[self.roles.index(role)]

    def stored_kind(self, role: str) -> Kind:
        return RATIO if self.is_distance(role) else self.variable(role).kind

    @property
    def stored_bytes(self) -> int:
        per_cell = self.spans * SPAN + 12 * KNOTS * np.dtype("f4").itemsize
        return len(self.variables) * self.grid.size * per_cell


class Block(NamedTuple):
    """One variable in one tile, padded with zeros to the tile's full width and to whole spans."""

    variable: int
    tile: int
    scores: Array  # (spans, tile's width, SPAN) uint8
    tables: Array  # (tile's width, 12, KNOTS) float32

    def checksums(self) -> list[int]:
        """Return one for each span, and a last one for the tables.

        CRC-32 is ten times as fast as SHA-256, so every read can afford to check it.
        """
        return [*(crc32(span) for span in self.scores), crc32(self.tables)]


def as_block(header: WeatherHeader, variable: int, tile: int, coded: Coded) -> Block:
    missing_cells = header.tile_width - len(coded.scores)
    scores = np.pad(coded.scores, [(0, missing_cells), (0, header.spans * SPAN - header.days)])
    by_span = scores.reshape(header.tile_width, header.spans, SPAN).transpose(1, 0, 2)
    tables = np.pad(coded.tables, [(0, missing_cells), (0, 0), (0, 0)])
    return Block(variable, tile, np.ascontiguousarray(by_span), tables.astype("<f4"))


def empty_checksums(header: WeatherHeader) -> Array:
    return np.zeros((len(header.variables), len(header.tiles), header.spans + 1), "<u4")


def weather_hash(header: WeatherHeader, checksums: Array) -> str:
    """Identify all that decides the days. Saving and loading keep it."""
    content = {
        "variables": [
            [variable.name, variable.units, variable.kind.lowest, variable.kind.highest]
            for variable in header.variables
        ],
        "roles": header.roles,
        "hidden_mean": header.hidden_mean,
        "years": [header.years[0], header.years[-1]],
        "calendar": header.calendar,
        "places": checksum(np.concatenate([header.grid.lat, header.grid.lon]).astype("<f8")),
        "values": checksum(checksums),
    }
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


class WeatherStore(ABC):
    """A weather's header and days, in memory or in a file."""

    header: WeatherHeader
    hash: str
    path: Path | None = None  # of its file

    @abstractmethod
    def tables(self, variable: int, tile: int) -> Array:
        """Return a tile's tables (tile's width, 12, KNOTS)."""

    @abstractmethod
    def read_scores(self, variable: int, tile: int, spans: Iterable[int], out: Array) -> None:
        """Write these spans of a tile's scores to their places in `out` (spans, width, SPAN)."""

    def block(self, variable: int, tile: int) -> Block:
        header = self.header
        scores = np.empty((header.spans, header.tile_width, SPAN), "u1")
        self.read_scores(variable, tile, range(header.spans), scores)
        return Block(variable, tile, scores, self.tables(variable, tile))

    def blocks(self) -> Iterator[Block]:
        for variable in range(len(self.header.variables)):
            for tile in range(len(self.header.tiles)):
                yield self.block(variable, tile)


class WeatherInScratch(WeatherStore):
    """A weather that is not saved yet: in memory, or in a nameless file if it is large."""

    def __init__(self, header: WeatherHeader, blocks: Iterable[Block]) -> None:
        self.header = header
        self._space = scratch_space(header.stored_bytes, "Keeping this weather until it is saved")
        checksums = empty_checksums(header)
        for block in blocks:
            self._space.put(("scores", block.variable, block.tile), block.scores)
            self._space.put(("tables", block.variable, block.tile), block.tables)
            checksums[block.variable, block.tile] = block.checksums()
        self.hash = weather_hash(header, checksums)

    def tables(self, variable: int, tile: int) -> Array:
        return self._space.get(("tables", variable, tile)).copy()

    def read_scores(self, variable: int, tile: int, spans: Iterable[int], out: Array) -> None:
        scores = self._space.get(("scores", variable, tile))
        for span in spans:
            out[span] = scores[span]


def cropped_header(header: WeatherHeader, roles: Sequence[str], grid: Grid) -> WeatherHeader:
    """Return the header of a part. The mean temperature stays if the other two need it."""
    needs_mean = any(header.is_distance(role) for role in roles)
    kept = tuple(role for role in header.roles if role in roles or (role == MEAN and needs_mean))
    return replace(
        header,
        variables=tuple(header.variable(role) for role in kept),
        roles=kept,
        hidden_mean=needs_mean and MEAN not in roles,
        grid=grid,
    )


def cropped_blocks(store: WeatherStore, part: WeatherHeader, cells: Array) -> Iterator[Block]:
    """Yield the blocks of `part`, which has these ascending `cells` of the store."""
    old_tiles, old_rows = np.divmod(cells, store.header.tile_width)
    for variable, role in enumerate(part.roles):
        for tile, span in enumerate(part.tiles):
            scores = np.zeros((part.spans, part.tile_width, SPAN), "u1")
            tables = np.zeros((part.tile_width, 12, KNOTS), "<f4")
            for old_tile in np.unique(old_tiles[span]).tolist():
                old = store.block(store.header.roles.index(role), old_tile)
                rows = np.flatnonzero(old_tiles[span] == old_tile)
                scores[:, rows] = old.scores[:, old_rows[span][rows]]
                tables[rows] = old.tables[old_rows[span][rows]]
            yield Block(variable, tile, scores, tables)
