"""Regional means of all members in one file, CSV or netCDF, without ever holding the fields."""

import csv
import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import cftime
import netCDF4
import numpy as np

from emulator.core.arrays import Array
from emulator.core.threads import Pool
from emulator.generate import labelling
from emulator.generate import source as walks
from emulator.generate.monthly import source_for
from emulator.generate.request import Request
from emulator.generate.writers.frame import frame, member_coord
from emulator.generate.writers.member_files import description_of, write_description
from emulator.generate.writers.target import Target
from emulator.io.files import check_target, netcdf_lock, publish
from emulator.model.store import Store


class Batch(NamedTuple):
    """The means of some members."""

    positions: slice  # among the request's members
    means: list[Array]  # for each field, (members, steps) or (members, steps, regions)


class Means(Target):
    @abstractmethod
    def make(self, batches: Iterator[Batch], files: Sequence[Path]) -> None:
        """Write the content of `replaced()` to these other paths."""

    def check(self) -> None:
        for file in self.replaced():
            check_target(file, self.running.overwrite)

    def run(self, store: Store) -> int:
        with self.claim() as workspace:
            self.check()
            drafts = [workspace.path / f"new{file.suffix}" for file in self.replaced()]
            with Pool(self.running.threads) as pool:
                self.make(self._batches(store, pool), drafts)
            for draft, file in zip(drafts, self.replaced(), strict=True):
                publish(draft, file.resolve(), self.running.overwrite)
        return len(self.request.members)

    def _batches(self, store: Store, pool: Pool) -> Iterator[Batch]:
        request = self.request
        source = source_for(store, request)
        member_bytes = 4 * len(request.fields) * request.steps * prod(request.space_shape)
        size = max(1, int(walks.BLOCK_BYTES / member_bytes))
        for first in range(0, len(request.members), size):
            positions = slice(first, min(first + size, len(request.members)))
            yield Batch(positions, source.ensemble(pool, request.members[positions]))


class NetcdfMeans(Means):
    def make(self, batches: Iterator[Batch], files: Sequence[Path]) -> None:
        request = self.request
        content = frame(request).assign_attrs(self.attrs())
        content["member"] = member_coord(request)
        with netcdf_lock:
            content.to_netcdf(files[0], engine="netcdf4")
        dims = ("member", "time", *labelling.space_dims(request))
        with netcdf_lock, netCDF4.Dataset(files[0], "a") as file:
            variables = []
            for field in request.fields:
                variable = file.createVariable(field.variable.name, "f4", dims, fill_value=np.nan)
                variable.setncatts(labelling.field_attrs(request, field))
                variables.append(variable)
            for batch in batches:
                for variable, means in zip(variables, batch.means, strict=True):
                    variable[batch.positions] = means


class CsvMeans(Means):
    """A row for each member, step and region. A JSON file beside it holds the attributes."""

    def replaced(self) -> list[Path]:
        return [self.path, description_of(self.path)]

    def make(self, batches: Iterator[Batch], files: Sequence[Path]) -> None:
        table, description = files
        with table.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(self._rows(batches))
        attrs = self.attrs() | {
            "members": list(self.request.members),
            "units": {field.variable.name: field.units for field in self.request.fields},
            "calendar": self.request.calendar,
            "sha256": sha256_of(table),
        }
        write_description(description, attrs)

    def _rows(self, batches: Iterator[Batch]) -> Iterator[list[Any]]:
        request = self.request
        date_headings, dates = _dates(request)
        region_headings, regions = _regions(request)
        names = [_as_text(f"{field.variable.name} ({field.units})") for field in request.fields]
        yield ["member", *date_headings, *region_headings, *names]
        for batch in batches:
            for member, *means in zip(request.members[batch.positions], *batch.means, strict=True):
                values = np.stack(means, axis=-1).reshape(-1, len(names))
                texts = values.astype(str).tolist()  # the fewest digits that give the float32
                for (date, region), row in zip(product(dates, regions), texts, strict=True):
                    yield [member, *date, *region, *row]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _dates(request: Request) -> tuple[list[str], list[tuple[int, ...]]]:
    """Return the headings of the columns that date a row, and their cells at each step."""
    if request.daily:
        edges, units = request.time_edges()
        dates = cftime.num2date(edges[:-1], units, request.calendar)
        return ["year", "month", "day"], [(date.year, date.month, date.day) for date in dates]
    if request.months == 1:
        return ["year"], [(year,) for year in request.years]
    return ["year", "month"], list(product(request.years, range(1, 13)))


def _regions(request: Request) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return the same for the column that names a row's region, if there is one."""
    if request.regions is None:
        return [], [()]
    return ["region"], [(_as_text(name),) for name in request.regions.names]


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A negative number is none."""
    is_formula = cell.startswith(tuple("=+-@\t\r")) and not cell.removeprefix("-").isdecimal()
    return f"'{cell}" if is_formula else cell
