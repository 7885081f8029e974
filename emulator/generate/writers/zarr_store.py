"""One Zarr store for all members, in format 2, which more programs read than format 3.

zarr lays out the store. In it each chunk is a file, and no chunk spans two members. A member's
chunks are packed in the workspace and moved in when all are there, so no writer ever has to delete
from the store. A missing chunk reads as NaN, and so `finished` marks the members that are whole.

Only what all readers agree on is used: no filters, the compressors Blosc and zlib, and no missing
chunk in an array without a fill value.
"""

import struct
import tempfile
from functools import cached_property, partial
from itertools import product
from math import prod
from pathlib import Path
from zlib import error as ZlibError

import numpy as np
import xarray as xr

from emulator.core.arrays import Array, checksum
from emulator.core.messages import EmulatorError, require, track
from emulator.core.threads import Pool
from emulator.generate.record import Storage
from emulator.generate.request import Part
from emulator.generate.source import Source
from emulator.generate.writers.frame import (
    Chunk,
    Chunking,
    check_variable_names,
    frame,
    member_coord,
    stored_attrs,
)
from emulator.generate.writers.member_files import read_recipe
from emulator.generate.writers.target import OVERWRITE, RESUME, MemberTarget, Running
from emulator.io.files import Workspace, cannot_write, check_target

FINISHED = {"long_name": "1 once all of the member is written"}
DIMENSIONS = "_ARRAY_DIMENSIONS"  # the attribute by which xarray names them
FASTEST_LEVEL = -100  # of zstd, which is kept for its checksum when no compression is asked for
BLOSC = {"cname": "zstd", "shuffle": 1}
BLOSC_HEADER = 24  # bytes before the compressed values, in a chunk of one block


class ZarrStore(MemberTarget):
    """Each field as (member, time, <grid>)."""

    compresses = True
    workspace: Path

    def __init__(
        self, part: Part, path: Path, storage: Storage, running: Running, name: str = ""
    ) -> None:
        require("zarr", "zarr")
        super().__init__(part, path, storage, running, name)
        self.names = [field.variable.name for field in part.request.fields]

    @cached_property
    def recipe(self) -> dict[str, str]:
        members = self.request.members
        return super().recipe | {"members": f"{len(members)} ({checksum(np.array(members))})"}

    @cached_property
    def position(self) -> dict[int, int]:
        return {member: position for position, member in enumerate(self.request.members)}

    def files_per_member(self) -> int:
        return len(self.names) + 1

    def _cut_into_chunks(self) -> Chunking:
        return Chunking(self.request, side=256, values=2**20)  # large, as each is a file

    def check(self) -> list[Path]:
        check_variable_names(self.request)
        if not self._exists():
            check_target(self.path / ".zgroup", overwrite=True)
            return []
        found = read_recipe(self.path) if self.path.is_dir() else {}
        if self.running.resume:
            self.check_resumable(self.path, found)
            if not self._is_as_laid_out():
                raise EmulatorError(
                    f"The metadata or coordinates of {self.path} are damaged, were changed or are "
                    "of another version, so it cannot be resumed. Write elsewhere, or replace it "
                    f"with {OVERWRITE}."
                )
        elif not found:
            raise EmulatorError(
                f"{self.path} exists, and is no store of ours. Choose another name."
            )
        elif not self.running.overwrite:
            raise EmulatorError(
                f"{self.path} exists. Choose another name, replace it with {OVERWRITE}, "
                f"or go on from there with {RESUME}."
            )
        return [self.path] if self.running.overwrite else []

    def absent_members(self) -> int:
        members = self.request.members
        if not self._exists():
            return len(members)
        return len(members) - sum(map(self._is_finished, members)) if self.running.resume else 0

    def _exists(self) -> bool:
        return any(self.path.iterdir()) if self.path.is_dir() else self.path.exists()

    def run(self) -> int:
        self.chunking = self._cut_into_chunks()
        with self.claim() as workspace:
            self.check_again()
            self.workspace = workspace.path
            if not self._exists():
                self._create(self._lay_out(workspace))
            members = self._missing()
            self.write_members(members)
        return len(members)

    def _coordinates(self) -> xr.Dataset:
        return frame(self.request).assign_coords(member=member_coord(self.request))

    def _sizes(self) -> dict[str, int]:
        """Return the dimensions of a field, in order."""
        grid = self.request.grid
        in_space = dict(zip(grid.dims, grid.shape, strict=True))
        return {"member": len(self.request.members), "time": self.request.steps, **in_space}

    def _lay_out(self, workspace: Workspace) -> Path:
        """Make a store without members in the workspace, and return its path."""
        path = workspace.path / "new"
        zarr = require("zarr", "zarr")
        numcodecs = require("numcodecs", "zarr")
        files = zarr.storage.LocalStore(path)  # as a mere name, one with `::` would pass for a URL
        zlib = numcodecs.Zlib()  # which has a checksum
        coords = self._coordinates().assign_attrs(self.attrs())
        encoding = {name: {"compressors": [zlib], "_FillValue": None} for name in coords.variables}
        # zarr would leave out a coordinate that is all zeros, such as that of member 0 alone.
        # With no fill value, the format leaves it undefined what a reader then gets.
        coords.to_zarr(
            files, zarr_format=2, consolidated=False, encoding=encoding, write_empty_chunks=True
        )
        group = zarr.open_group(files, mode="r+")
        sizes = self._sizes()
        group.create_array(
            "finished",
            shape=(sizes["member"],),
            chunks=(1,),
            dtype="i1",
            fill_value=None,  # xarray would read a fill value of 0 as NaN, which counts as true
            compressors=None,
            attributes=FINISHED | {DIMENSIONS: ["member"]},
        )
        for position in range(sizes["member"]):
            (path / "finished" / str(position)).write_bytes(b"\0")
        for field in self.request.fields:
            attrs = stored_attrs(self.request, field)
            attrs["coordinates"] = f"{attrs.get('coordinates', '')} finished".strip()
            group.create_array(
                field.variable.name,
                shape=tuple(sizes.values()),
                chunks=(1, *self.chunking.shape),
                dtype="f4",
                fill_value=np.nan,
                filters=None,
                compressors=numcodecs.Blosc(**BLOSC, clevel=max(1, self.storage.compression)),
                attributes=attrs | {DIMENSIONS: list(sizes)},
            )
        zarr.consolidate_metadata(files)
        if not workspace.exists():  # it was taken from us, and zarr made its folder again
            raise FileNotFoundError(workspace.path)
        return path

    def _create(self, empty_store: Path) -> None:
        try:
            empty_store.rename(self.path.resolve())
        except OSError:
            if not self._exists():
                raise
            self.check_again()  # another writer was quicker, whose store we may be able to resume

    def _is_as_laid_out(self) -> bool:
        """A copy that xarray saved keeps the recipe, but may be cut, sorted or chunked anew.

        Chunks that were put into it would then stand under the wrong member, time or place.
        """
        zarr = require("zarr", "zarr")
        sizes = self._sizes()
        chunks = (1, *self._cut_into_chunks().shape)
        expected = (list(sizes), tuple(sizes.values()), chunks, np.dtype("f4"), "blosc")
        try:
            files = zarr.storage.LocalStore(self.path, read_only=True)
            group = zarr.open_group(files, mode="r", zarr_format=2, use_consolidated=False)
            fields = [group[name] for name in self.names]
            layouts = [
                (one.attrs[DIMENSIONS], one.shape, one.chunks, one.dtype, codec.codec_id)
                for one in fields
                for codec in (*one.filters, *one.compressors)
            ]
            has_its_coordinates = all(
                np.array_equal(group[name][...], coord.values, equal_nan=coord.dtype.kind == "f")
                for name, coord in self._coordinates().variables.items()
            )
            has_marks = group["finished"].chunks == (1,) and not group["finished"].compressors
        except (OSError, KeyError, RuntimeError, TypeError, ValueError, ZlibError):
            return False
        return has_its_coordinates and has_marks and layouts == [expected] * len(fields)

    def _missing(self) -> list[int]:
        members = self.request.members
        finished = [member for member in members if self._is_finished(member)]
        with Pool(self.running.threads) as pool:
            verdicts = track(pool.map(self._is_intact, finished), "Checking", len(finished))
            intact = {member for member, fine in zip(finished, verdicts, strict=True) if fine}
        damaged = [member for member in finished if member not in intact]
        for member in damaged:
            self._mark(member).write_bytes(b"\0")
        self.note_damage(damaged)
        return [member for member in members if member not in intact]

    def _mark(self, member: int) -> Path:
        return self.path / "finished" / str(self.position[member])

    def _is_finished(self, member: int) -> bool:
        return self._mark(member).is_file() and self._mark(member).read_bytes() == b"\1"

    def _is_intact(self, member: int) -> bool:
        blosc = require("numcodecs", "zarr").Blosc()
        keys = [self._key(member, corner) for corner in self.chunking.corners()]
        size = 4 * prod(self.chunking.shape)
        try:
            for name, key in product(self.names, keys):
                chunk = (self.path / name / key).read_bytes()
                # Blosc trusts the sizes in its header, and would read past the end of a cut chunk.
                if chunk[:BLOSC_HEADER] != _blosc_header(size, len(chunk) - BLOSC_HEADER):
                    return False
                blosc.decode(chunk)
        except (FileNotFoundError, RuntimeError):
            return False
        return True

    def _key(self, member: int, corner: tuple[int, ...]) -> str:
        """Name a chunk's file: its position along each dimension, such as 7.0.2.1."""
        positions = [first // size for first, size in zip(corner, self.chunking.shape, strict=True)]
        return ".".join(map(str, [self.position[member], *positions]))

    def write(self, source: Source, member: int, pool: Pool) -> None:
        if self._is_finished(member):  # by another writer, or by a Dask worker that then died
            return
        draw = source.noise(member)
        with (
            cannot_write(self.path),
            tempfile.TemporaryDirectory(dir=self.workspace, ignore_cleanup_errors=True) as folder,
        ):
            for field, name in enumerate(self.names):
                Path(folder, name).mkdir()
                for chunks in self.chunking.chunks(source, pool, draw, field):
                    pool.each(partial(self._pack, Path(folder, name), member), chunks)
            mark = Path(folder, "finished")
            mark.write_bytes(b"\1")
            if not self._is_finished(member):
                for file in list(Path(folder).glob("*/*")):
                    file.replace(self.path / file.relative_to(folder))
                mark.replace(self._mark(member))

    def _pack(self, array: Path, member: int, chunk: Chunk) -> None:
        values = self.storage.rounded(chunk.values())
        whole = self.chunking.assemble(values, chunk.patch, np.nan)
        file = array / self._key(member, chunk.corner)
        file.write_bytes(_blosc_chunk(whole, self.storage.compression))


def _blosc_chunk(values: Array, level: int) -> bytes:
    """Return float32 values as a Blosc chunk of one block.

    Blosc has no checksum, and would turn a flipped bit into a wrong number. So we compress the
    block ourselves, with zstd's own checksum, which every reader of Blosc then verifies.
    """
    zstd = require("numcodecs", "zarr").Zstd(level=level or FASTEST_LEVEL, checksum=True)
    shuffled = values.astype("<f4", copy=False).view("u1").reshape(-1, 4).T.tobytes()
    block = zstd.encode(shuffled)
    if len(block) == len(shuffled):  # which means "not compressed" to Blosc
        block = shuffled
    return _blosc_header(len(shuffled), len(block)) + bytes(block)


def _blosc_header(size: int, compressed: int) -> bytes:
    versions = (2, 1)  # of Blosc's format and of zstd's
    flags = 0b100_1_0001  # zstd, a block is not split, shuffled
    sizes = (4, size, size, BLOSC_HEADER + compressed)  # of a value, all values, a block, the chunk
    block = (BLOSC_HEADER - 4, compressed)  # where it starts, and the length that it starts with
    return struct.pack("<4B5i", *versions, flags, *sizes, *block)
