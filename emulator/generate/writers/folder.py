"""A folder of members, each in a file or a few. Several jobs may fill it with one ensemble."""

import tempfile
from abc import abstractmethod
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from emulator.core.messages import EmulatorError, counted, listing, track
from emulator.core.threads import Pool
from emulator.generate.source import Source
from emulator.generate.writers import swaps
from emulator.generate.writers.member_files import (
    ENDINGS,
    array_file,
    files_by_member,
    files_described_by,
    is_as_written,
    member_file,
    member_of,
    read_attrs,
    read_recipe,
    write_description,
)
from emulator.generate.writers.target import OVERWRITE, RESUME, MemberTarget
from emulator.io.files import cannot_write, check_target, publish
from emulator.model.store import Store

# Of the members that other jobs wrote, about this many are opened to see which ensemble is there.
SAMPLED_MEMBERS = 50


class Folder(MemberTarget):
    workspace: Path
    destination: Path  # of finished members: the folder, unless they wait to replace others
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
        return self.path, "members"

    def replaced(self) -> list[Path]:
        if not (self.running.overwrite or self.running.resume):
            return []
        present = files_by_member(self.path)
        return [file for member in self.request.members for file in present.get(member, [])]

    def check(self) -> None:
        self._survey()

    def run(self, store: Store) -> int:
        self._check_path()
        self.prepare()
        with self.claim() as workspace:
            outdated = self._survey()
            members = self._missing() if self.running.resume else list(self.request.members)
            self._remove_hidden_files()
            self.workspace = workspace.path
            self.replaceable = set(files_by_member(self.path))
            if outdated:
                self.destination = swaps.waiting_room(workspace)
                self.write_members(store, members)
                new = [name for member in members for name in self.names(member)]
                swaps.swap_in(workspace, new, [file.name for file in outdated])
            else:
                self.destination = self.path
                self.write_members(store, members)
        return len(members)

    def write(self, source: Source, member: int, pool: Pool) -> None:
        names = self.names(member)
        description = self.destination / names[-1]
        with (
            cannot_write(self.path / names[-1]),
            tempfile.TemporaryDirectory(dir=self.workspace, ignore_cleanup_errors=True) as folder,
        ):
            self.make(source, member, pool, Path(folder))
            if description.exists() and member not in self.replaceable:
                return  # another writer of this ensemble has finished it meanwhile
            for name in names:
                publish(Path(folder, name), self.destination / name)

    def _check_path(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise EmulatorError(f"{self.path} is a file. Give a folder for the members.")
        if (self.path / ".zgroup").exists() or (self.path / "zarr.json").exists():
            raise EmulatorError(f"{self.path} is a Zarr store. Give a folder for the members.")

    def _survey(self) -> list[Path]:
        """Refuse what must not be touched. Return the files of an ensemble that is to go."""
        self._check_path()
        check_target(self.path / self.names(self.request.members[0])[-1], overwrite=True)
        present = files_by_member(self.path)
        asked = set(self.request.members)
        outdated = []
        for member in sorted(asked & present.keys()):
            outdated += self._survey_member(member, present[member])
        others = [member for member in present if member not in asked]
        step = max(1, ceil(len(others) / SAMPLED_MEMBERS))
        for member in others[::step]:
            for file in _descriptions(present[member]):
                self._check_neighbour(file, others)
        return outdated

    def _survey_member(self, member: int, files: list[Path]) -> list[Path]:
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
        for file in _descriptions(files):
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

    def _missing(self) -> list[int]:
        members = self.request.members
        finished = [member for member in members if (self.path / self.names(member)[-1]).exists()]
        intact = {member for member in track(finished, "Checking") if self.is_intact(member)}
        self.note_damage([member for member in finished if member not in intact])
        return [member for member in members if member not in intact]

    def _remove_hidden_files(self) -> None:
        """Earlier releases wrote a member as `.NAME.TAG.partial`, which a kill left behind."""
        asked = set(self.request.members)
        for partial in self.path.glob(".member_*.partial"):
            name = partial.name[1:].rsplit(".", 2)[0]
            if member_of(name) in asked and partial.is_file():
                partial.unlink(missing_ok=True)


def _descriptions(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix in ENDINGS.values()]


# --- One float32 array (cell, time step) per member and variable, as the Xanthos model reads.

READ_BYTES = 2**24


class NpyFolder(Folder):
    """An npy file has no attributes, so a JSON file beside a member's arrays describes them."""

    def names(self, member: int) -> list[str]:
        arrays = [array_file(member, field.variable.name) for field in self.request.fields]
        return [*arrays, member_file(member, ENDINGS["npy"])]

    def make(self, source: Source, member: int, pool: Pool, folder: Path) -> None:
        request = self.request
        draw = source.noise(member)
        *arrays, description = self.names(member)
        checksums = {
            name: self._write_array(source, draw, field, pool, folder / name)
            for field, name in enumerate(arrays)
        }
        attrs = self.attrs() | {
            "member": member,
            "units": {field.variable.name: field.units for field in request.fields},
            "first_year": request.years.start,
            "steps_per_year": "daily" if request.daily else request.months,
            "calendar": request.calendar,
            "checksums": checksums,
        }
        write_description(folder / description, attrs)

    def _write_array(self, source: Source, draw: Any, field: int, pool: Pool, path: Path) -> int:
        """Write one variable, and return the CRC-32 of its values."""
        header = {"descr": "<f4", "fortran_order": False, "shape": self._shape()}
        checksum = 0
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for block in source.by_cells(pool, draw, field):
                values = self.storage.rounded(block.T.astype("<f4", order="C"))
                file.write(values.data)
                checksum = crc32(values.data, checksum)
        return checksum

    def _shape(self) -> tuple[int, int]:
        return self.request.grid.size, self.request.steps

    def is_intact(self, member: int) -> bool:
        *arrays, description = self.names(member)
        attrs = read_attrs(self.path / description)
        checksums = attrs.get("checksums", {})  # earlier releases wrote none
        if attrs.get("member") != member or not is_as_written(attrs):
            return False
        try:
            return all(self._holds(self.path / name, checksums.get(name)) for name in arrays)
        except Exception:  # NumPy's parser of headers raises many kinds
            return False

    def _holds(self, path: Path, expected: int | None) -> bool:
        size = 0
        checksum = 0
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            header = np.lib.format.read_array_header_1_0(file)
            while data := file.read(READ_BYTES):
                size += len(data)
                checksum = crc32(data, checksum)
        cells, steps = self._shape()
        is_complete = header == ((cells, steps), False, np.dtype("<f4"))
        is_complete &= size == 4 * cells * steps
        return is_complete and expected in (None, checksum)
