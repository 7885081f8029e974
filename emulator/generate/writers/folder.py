"""A folder of members, each in a file or a few. Several jobs may fill it with one ensemble.

`Folder` keeps ensembles apart, and resumes. `DescribedFolder` adds the record and the checksums for
files that cannot hold their own, so that a new format need only say which files a member has, and
what is in them. `NpyFolder` is the example.
"""

import io
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from emulator.core.messages import EmulatorError, counted, listing, track
from emulator.core.threads import Pool
from emulator.generate.source import Source
from emulator.generate.writers.member_files import (
    described_file,
    descriptions_among,
    files_by_member,
    files_described_by,
    is_as_written,
    member_file,
    read_attrs,
    read_recipe,
    write_description,
)
from emulator.generate.writers.swaps import IN_FOLDER
from emulator.generate.writers.target import OVERWRITE, RESUME, MemberTarget
from emulator.io.files import cannot_write, check_target, crc_of_rest, is_zarr_store, publish

# Of the members that other jobs wrote, about this many are opened to see which ensemble is there.
SAMPLED_MEMBERS = 50


class Folder(MemberTarget):
    """A subclass names a member's files, writes them, and tells whether they are intact."""

    workspace: Path
    replaceable: set[int]  # members that were there before this writer

    @abstractmethod
    def names(self, member: int) -> list[str]:
        """Name a member's files. The last one describes it, and appears last."""

    @abstractmethod
    def make(self, source: Source, member: int, pool: Pool, folder: Path) -> None:
        """Write a member's files into an empty folder."""

    @abstractmethod
    def is_intact(self, member: int) -> bool:
        """Read a member of this ensemble through, and tell whether it is as it was written."""

    def prepare(self) -> None:
        """Do once what all members share."""

    def workplace(self) -> tuple[Path, str]:
        return self.path, IN_FOLDER

    def files(self) -> list[Path]:
        return [self.path / name for member in self.request.members for name in self.names(member)]

    def absent_members(self) -> int:
        return len(self.request.members) - (len(self._finished()) if self.path.is_dir() else 0)

    def files_per_member(self) -> int:
        return len(self.names(0))

    def replaced(self) -> list[Path]:
        if not (self.running.overwrite or self.running.resume):
            return []
        present = files_by_member(self.path)
        return [file for member in self.request.members for file in present.get(member, [])]

    def check(self) -> list[Path]:
        if self.path.exists() and not self.path.is_dir():
            raise EmulatorError(f"{self.path} is a file. Give a folder for the members.")
        if is_zarr_store(self.path):
            raise EmulatorError(f"{self.path} is a Zarr store. Give a folder for the members.")
        check_target(self.path / self.names(self.request.members[0])[-1], overwrite=True)
        present = files_by_member(self.path)
        asked = set(self.request.members)
        outdated = []
        for member in sorted(asked & present.keys()):
            outdated += self._check_member(member, present[member])
        others = [member for member in present if member not in asked]
        step = max(1, ceil(len(others) / SAMPLED_MEMBERS))
        for member in others[::step]:
            for file in descriptions_among(present[member]):
                self._check_neighbour(file, others)
        return outdated

    def run(self) -> int:
        with self.claim() as workspace:
            self.check_again()
            self.workspace = workspace.path
            self.prepare()
            members = self._missing() if self.running.resume else list(self.request.members)
            self.replaceable = set(files_by_member(self.path))
            self.write_members(members)
        return len(members)

    def write(self, source: Source, member: int, pool: Pool) -> None:
        names = self.names(member)
        description = self.path / names[-1]
        with (
            cannot_write(description),
            tempfile.TemporaryDirectory(dir=self.workspace, ignore_cleanup_errors=True) as folder,
        ):
            self.make(source, member, pool, Path(folder))
            if description.exists() and member not in self.replaceable:
                return  # another writer of this ensemble has finished it meanwhile
            for name in names:
                publish(Path(folder, name), self.path / name)

    def _check_member(self, member: int, files: list[Path]) -> list[Path]:
        """Check the files of a member that is asked for. Return those that `overwrite` ends."""
        in_the_way = [file for file in files if file.name in self.names(member)]
        for file in in_the_way:
            check_target(file, overwrite=True)
        if in_the_way and not (self.running.overwrite or self.running.resume):
            raise EmulatorError(
                f"{in_the_way[0]} exists. Write elsewhere, replace it with {OVERWRITE}, "
                f"or go on from there with {RESUME}."
            )
        outdated = []
        for file in descriptions_among(files):
            found = read_recipe(file)
            if not found and file not in in_the_way:
                continue  # the user's own
            if not self.running.overwrite:
                self.check_resumable(file, found)
            elif self.differences(found):
                outdated += files_described_by(file)
        return outdated

    def _check_neighbour(self, file: Path, others: list[int]) -> None:
        found = read_recipe(file)
        differences = self.differences(found) if found else ""
        if differences:
            raise EmulatorError(
                f"{file} belongs to another ensemble ({differences}), and a folder holds only one. "
                f"Use the same options, write elsewhere, or first remove the "
                f"{counted(len(others), 'other member')} ({listing(others, 4)}): "
                f"{OVERWRITE} replaces only those that are asked for."
            )

    def _finished(self) -> list[int]:
        present = files_by_member(self.path)
        asked = [member for member in self.request.members if member in present]
        return [member for member in asked if self.path / self.names(member)[-1] in present[member]]

    def _missing(self) -> list[int]:
        finished = self._finished()
        intact = {member for member in track(finished, "Checking") if self.is_intact(member)}
        self.note_damage([member for member in finished if member not in intact])
        return [member for member in self.request.members if member not in intact]


class DescribedFolder(Folder):
    """Each member has a file `member_0007_LABEL.SUFFIX` for each label, and a JSON file."""

    suffix: str  # one of DESCRIBED_SUFFIXES

    @abstractmethod
    def labels(self) -> list[str]:
        """Tell a member's files apart, as by their variables or sites."""

    @abstractmethod
    def contents(self, source: Source, member: int, pool: Pool) -> Iterator[Iterable[Any]]:
        """Yield, for each label, the pieces of bytes that follow the header in its file."""

    def header(self, label: str) -> bytes:
        """Return how a file begins, which is the same for all members."""
        return b""

    def names(self, member: int) -> list[str]:
        files = [described_file(member, label, self.suffix) for label in self.labels()]
        return [*files, member_file(member, ".json")]

    def make(self, source: Source, member: int, pool: Pool, folder: Path) -> None:
        request = self.request
        *names, description = self.names(member)
        checksums = dict.fromkeys(names, 0)
        contents = self.contents(source, member, pool)
        for name, label, pieces in zip(names, self.labels(), contents, strict=True):
            with (folder / name).open("wb") as file:
                file.write(self.header(label))
                for piece in pieces:
                    file.write(piece)
                    checksums[name] = crc32(piece, checksums[name])
        attrs = self.attrs() | {
            "member": member,
            "units": {field.variable.name: field.units for field in request.fields},
            "first_year": request.years.start,
            "steps_per_year": "daily" if request.daily else request.months,
            "calendar": request.calendar,
            "checksums": checksums,
        }
        write_description(folder / description, attrs)

    def is_intact(self, member: int) -> bool:
        *names, description = self.names(member)
        attrs = read_attrs(self.path / description)
        if attrs.get("member") != member or not is_as_written(attrs):
            return False
        found = map(self._checksum, names, self.labels())
        return bool(attrs.get("checksums") == dict(zip(names, found, strict=True)))

    def _checksum(self, name: str, label: str) -> int | None:
        """Return that of a file's content, unless it is missing or has another header."""
        header = self.header(label)
        try:
            with (self.path / name).open("rb") as file:
                return crc_of_rest(file) if file.read(len(header)) == header else None
        except OSError:
            return None


class NpyFolder(DescribedFolder):
    """One float32 array (cell, time step) for each variable, as the Xanthos model reads."""

    suffix = ".npy"

    def labels(self) -> list[str]:
        return [field.variable.name for field in self.request.fields]

    def header(self, label: str) -> bytes:
        shape = (self.request.grid.size, self.request.steps)
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        return header.getvalue()

    def contents(self, source: Source, member: int, pool: Pool) -> Iterator[Iterable[Any]]:
        draw = source.noise(member)
        for field in range(len(self.request.fields)):
            blocks = source.by_cells(pool, draw, field)
            yield (self.storage.rounded(block.T.astype("<f4", order="C")).data for block in blocks)
