"""Regional means of all members in one file, CSV or netCDF, without ever holding the fields."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import netCDF4
import numpy as np

from emulator.core.arrays import Array, tiles
from emulator.core.threads import Pool
from emulator.generate import labelling
from emulator.generate import source as walks
from emulator.generate.monthly import source_for
from emulator.generate.writers.frame import check_variable_names, frame, member_coord, step_dates
from emulator.generate.writers.member_files import description_of, write_description
from emulator.generate.writers.target import Target
from emulator.io.files import check_netcdf_path, check_target, netcdf_lock, publish
from emulator.io.text import Names, format_rows

ROWS_AT_A_TIME = 2**13  # whose text stays in the processor's cache
# Spreadsheets skip blanks before a formula. With the apostrophes, different names stay different.
FORMULA = re.compile(r"['\s]*[-=+@\t\r\uff0d\uff1d\uff0b\uff20]")  # and their full-width forms


class Batch(NamedTuple):
    """The means of some members."""

    positions: slice  # among the request's members
    means: list[Array]  # for each field, (members, steps) or (members, steps, regions)


class Means(Target):
    """One file of all members, which appears whole or not at all."""

    @abstractmethod
    def make(self, batches: Iterator[Batch], drafts: Sequence[Path]) -> None:
        """Write the content of `files()` to these other paths."""

    def check(self) -> list[Path]:
        for file in self.files():
            check_target(file, self.running.overwrite)
        return [file for file in self.files() if file.exists()]

    def run(self) -> int:
        with self.claim() as workspace:
            self.check_again()
            drafts = [workspace.path / f"new{file.suffix}" for file in self.files()]
            with Pool(self.running.threads) as pool:
                self.make(self._batches(pool), drafts)
            for draft, file in zip(drafts, self.files(), strict=True):
                publish(draft, file.resolve(), overwrite=False)
        return len(self.request.members)

    def _batches(self, pool: Pool) -> Iterator[Batch]:
        request = self.request
        source = source_for(self.store, request)
        member_bytes = 4 * len(request.fields) * request.steps * prod(request.space_shape)
        size = max(1, int(walks.BLOCK_BYTES / member_bytes))
        for positions in tiles(len(request.members), size):
            yield Batch(positions, source.ensemble(pool, request.members[positions]))


class NetcdfMeans(Means):
    """Each field as (member, time) or (member, time, region)."""

    def check(self) -> list[Path]:
        check_netcdf_path(self.path)
        check_variable_names(self.request)
        return super().check()

    def make(self, batches: Iterator[Batch], drafts: Sequence[Path]) -> None:
        request = self.request
        content = frame(request).assign_attrs(self.attrs())
        content["member"] = member_coord(request)
        with netcdf_lock:
            content.to_netcdf(drafts[0], engine="netcdf4")
        dims = ("member", "time", *labelling.space_dims(request))
        with netcdf_lock, netCDF4.Dataset(drafts[0], "a") as file:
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

    value_bytes = 8

    def files(self) -> list[Path]:
        return [self.path, description_of(self.path)]

    def member_bytes(self) -> float:
        """Each row also has its member, date and region, each with a comma."""
        request = self.request
        date = 5 + 2 * (request.months > 1) + 2 * request.daily
        names = [len(name) + 1 for name in request.regions.names] if request.regions else [0]
        return super().member_bytes() + request.steps * sum(2 + date + name for name in names)

    def make(self, batches: Iterator[Batch], drafts: Sequence[Path]) -> None:
        table, description = drafts
        digest = hashlib.sha256()
        with table.open("wb") as file:
            for text in self._text(batches):
                file.write(text)
                digest.update(text)
        attrs = self.attrs() | {
            "members": list(self.request.members),
            "units": {field.variable.name: field.units for field in self.request.fields},
            "calendar": self.request.calendar,
            "sha256": digest.hexdigest(),
        }
        write_description(description, attrs)

    def _text(self, batches: Iterator[Batch]) -> Iterator[bytes]:
        request = self.request
        dates = step_dates(request)
        regions = [] if request.regions is None else list(map(_as_cell, request.regions.names))
        values = [_as_cell(f"{field.variable.name} ({field.units})") for field in request.fields]
        fields = dict.fromkeys(["member", *dates], "{:d}")
        fields |= dict.fromkeys(["region", *values] if regions else values, "{}")
        yield f"{','.join(fields)}\n".encode()
        template = ",".join(fields.values()) + "\n"
        for batch in batches:
            members = np.array(request.members[batch.positions])
            shape = (len(members), request.steps, len(regions) or 1)
            for rows in tiles(prod(shape), ROWS_AT_A_TIME):
                member, step, region = np.unravel_index(np.arange(rows.start, rows.stop), shape)
                columns: list[Array | Names] = [members[member]]
                columns += [numbers[step] for numbers in dates.values()]
                columns += [Names(regions, region)] if regions else []
                columns += [means.reshape(-1)[rows] for means in batch.means]
                yield format_rows(template, columns)


def _as_cell(name: str) -> str:
    """Keep a name in its one cell, and keep a spreadsheet from running it as a formula."""
    if FORMULA.match(name) and not name.removeprefix("-").isdecimal():
        name = f"'{name}"
    return '"' + name.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]', name) else name
