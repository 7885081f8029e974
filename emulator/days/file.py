"""The HDF5 weather file. docs/weather-format.md describes it.

Scores are not compressed: they are nearly noise, and a member reads each of them several times.
"""

import os
import threading
import weakref
from collections.abc import Iterable
from contextlib import closing
from io import BufferedReader
from math import inf, isfinite
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from emulator.core.arrays import Array
from emulator.core.calendars import CALENDARS
from emulator.core.grid import Grid
from emulator.core.samples import Variable
from emulator.core.variables import ADDITIVE, RATIO, Bounded, Kind
from emulator.days.scores import KNOTS, SPAN
from emulator.days.weather import Block, WeatherHeader, WeatherStore, empty_checksums, weather_hash
from emulator.io import hdf5
from emulator.io.files import replacing
from emulator.io.hdf5 import WEATHER_FILE, OpenFile, checked_dataset, need

FORMAT_VERSION = 1
TYPES = {"scores": "u1", "tables": "<f4"}
MOST_YEARS = 10_000


def is_weather_file(path: Path) -> bool:
    try:
        with hdf5.reading(path) as file:
            return hdf5.text_attribute(file, "format") == WEATHER_FILE.tag
    except hdf5.READ_ERRORS:
        return False


def _shapes(header: WeatherHeader) -> dict[str, tuple[int, ...]]:
    tiles = len(header.variables), len(header.tiles)
    return {
        "scores": (*tiles, header.spans, header.tile_width, SPAN),
        "tables": (*tiles, header.tile_width, 12, KNOTS),
    }


def write(header: WeatherHeader, blocks: Iterable[Block], path: Path, overwrite: bool) -> None:
    """Write the blocks as they come, and the header last, by when its notes are complete."""
    shapes = _shapes(header)
    checksums = empty_checksums(header)
    with replacing(path, overwrite) as partial, hdf5.writing(partial, "w") as file:
        scores = file.create_dataset("scores", shapes["scores"], TYPES["scores"])
        tables = file.create_dataset("tables", shapes["tables"], TYPES["tables"])
        for block in blocks:
            scores[block.variable, block.tile] = block.scores
            tables[block.variable, block.tile] = block.tables
            checksums[block.variable, block.tile] = block.checksums()
        hdf5.write_whole(file, "checksums", checksums)
        for name, array in hdf5.grid_arrays(header.grid).items():
            hdf5.write_whole(file, name, array)
        content_hash = weather_hash(header, checksums)
        WEATHER_FILE.write_header(file, FORMAT_VERSION, _to_json(header), content_hash)


def _to_json(header: WeatherHeader) -> dict[str, Any]:
    variables = [
        {
            "name": variable.name,
            "role": role,
            "units": variable.units,
            "kind": variable.kind.name,
            "lowest": variable.kind.lowest if isfinite(variable.kind.lowest) else None,
            "highest": variable.kind.highest if isfinite(variable.kind.highest) else None,
            "standard_name": variable.standard_name,
            "long_name": variable.long_name,
        }
        for variable, role in zip(header.variables, header.roles, strict=True)
    ]
    return {
        "variables": variables,
        "hidden_mean": header.hidden_mean,
        "years": [header.years[0], header.years[-1]],
        "calendar": header.calendar,
        "grid": hdf5.grid_to_json(header.grid),
        "checksums": hdf5.grid_checksums(header.grid),
        "provenance": header.provenance,
    }


def _kind(entry: dict[str, Any]) -> Kind:
    lowest = -inf if entry["lowest"] is None else float(entry["lowest"])
    highest = inf if entry["highest"] is None else float(entry["highest"])
    need(lowest < highest, f"{entry['name']} has impossible limits")
    kinds = {"additive": ADDITIVE, "ratio": RATIO, "bounded": Bounded(lowest, highest)}
    return kinds[entry["kind"]]


def _from_json(content: dict[str, Any], grid: Grid) -> WeatherHeader:
    entries = content["variables"]
    roles = tuple(entry["role"] for entry in entries)
    first, last = content["years"]
    need(
        0 <= last - first < MOST_YEARS
        and content["calendar"] in CALENDARS
        and 0 < len(roles) == len(set(roles))
        and {"files", "notes", "package_version"} <= set(content["provenance"]),
        "the header holds an impossible value",
    )
    return WeatherHeader(
        variables=tuple(
            Variable(e["name"], e["units"], _kind(e), e["standard_name"], e["long_name"])
            for e in entries
        ),
        roles=roles,
        hidden_mean=bool(content["hidden_mean"]),
        grid=grid,
        years=range(first, last + 1),
        calendar=content["calendar"],
        provenance=content["provenance"],
    )


class WeatherFile(WeatherStore):
    """A file of which only what is asked for is read, and checked as it arrives.

    Scores and tables lie in it as plain bytes, and are read as such: HDF5 would take longer to
    find them than they take to read, and serves one thread at a time.
    """

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with closing(OpenFile(WEATHER_FILE, path, "")) as opened, opened.reading() as file:
            _, content = WEATHER_FILE.read_header(path, file, FORMAT_VERSION)
            grid = hdf5.read_grid(file, content["grid"], content["checksums"])
            self.header = _from_json(content, grid)
            shape = empty_checksums(self.header).shape
            self._checksums = checked_dataset(file, "checksums", "<u4", shape)[...]
            self.hash = weather_hash(self.header, self._checksums)
            stated = hdf5.text_attribute(file, "hash")
            need(self.hash == stated, "the content does not match its hash")
            self._starts = {
                name: int(checked_dataset(file, name, TYPES[name], shape).id.get_offset())
                for name, shape in _shapes(self.header).items()
            }
        self._lock = threading.Lock()
        self._handles: dict[int, BufferedReader] = {}
        self._handle()  # from now on, the file may be moved or replaced

    def _handle(self) -> BufferedReader:
        """Each process opens its own, as forked ones would share one position in the file."""
        process = os.getpid()
        if process not in self._handles:
            self._handles[process] = self.path.open("rb")
            weakref.finalize(self, self._handles[process].close)
        return self._handles[process]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handles": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def tables(self, variable: int, tile: int) -> Array:
        tables = np.empty((self.header.tile_width, 12, KNOTS), TYPES["tables"])
        block = variable * len(self.header.tiles) + tile
        self._read("tables", block, tables, self._checksums[variable, tile, -1])
        return tables

    def read_scores(self, variable: int, tile: int, spans: Iterable[int], out: Array) -> None:
        first = (variable * len(self.header.tiles) + tile) * self.header.spans
        for span in spans:
            self._read("scores", first + span, out[span], self._checksums[variable, tile, span])

    def _read(self, name: str, position: int, out: Array, checksum: int) -> None:
        """Read one of a dataset's equal pieces into `out`."""
        try:
            with self._lock:
                handle = self._handle()
                handle.seek(self._starts[name] + position * out.nbytes)
                count = handle.readinto(out.data)
            is_whole = count == out.nbytes and crc32(out) == checksum
            need(is_whole, f"its {name} fail their checksum, or have changed since it was opened")
        except (OSError, ValueError) as error:
            raise WEATHER_FILE.damaged(self.path, error) from error
