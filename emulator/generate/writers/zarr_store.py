"""One Zarr store for all members, in format 2, which more programs read than format 3.

zarr lays out the store. In it each chunk is a file, and no chunk spans two members. A member's
chunks are packed in the workspace and moved in when all are there, so no writer ever has to delete
from the store. A missing chunk reads as NaN, and so `finished` marks the members that are whole.
"""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.arrays import Array, checksum
from emulator.core.messages import EmulatorError, require, track
from emulator.core.threads import Pool
from emulator.generate.record import Running, Storage
from emulator.generate.request import Request
from emulator.generate.source import Source
from emulator.generate.writers import swaps
from emulator.generate.writers.frame import Chunk, Chunking, frame, member_coord, stored_attrs
from emulator.generate.writers.member_files import read_recipe
from emulator.generate.writers.target import OVERWRITE, RESUME, MemberTarget
from emulator.io.files import Workspace, cannot_write
from emulator.model.store import Store

FINISHED = {"long_name": "1 once all of the member is written"}
DIMENSIONS = "_ARRAY_DIMENSIONS"  # the attribute by which xarray names them
FASTEST_LEVEL = -100  # of zstd, which is kept for its checksum when no compression is asked for


class _Codecs:
    """The steps between an array's values and its chunk files, as its metadata lists them."""

    def __init__(self, array: Path) -> None:
        numcodecs = require("numcodecs", "zarr")
        metadata = json.loads((array / ".zarray").read_bytes())
        settings = [*(metadata["filters"] or []), metadata["compressor"]]
        self.steps = [numcodecs.get_codec(setting) for setting in settings if setting]

    def encode(self, values: Array) -> bytes:
        data: Any = values
        for step in self.steps:
            data = step.encode(data)
        return bytes(data)

    def read(self, file: Path) -> bytes | None:
        """Return a chunk's bytes, or None if it is missing or fails its checksum."""
        try:
            data: Any = file.read_bytes()
            for step in reversed(self.steps):
                data = step.decode(data)
        except (FileNotFoundError, RuntimeError, ValueError, MemoryError):
            return None
        return bytes(data)


class ZarrStore(MemberTarget):
    workspace: Path
    destination: Path  # the store, or the one that waits to replace it
    codecs: dict[str, _Codecs]

    def __init__(
        self, store: Store, request: Request, path: Path, storage: Storage, running: Running
    ) -> None:
        require("zarr", "zarr")
        super().__init__(store, request, path, storage, running)
        members = request.members
        self.recipe["members"] = f"{len(members)} ({checksum(np.array(members))})"
        self.position = {member: position for position, member in enumerate(members)}
        self.names = [field.variable.name for field in request.fields]

    def _cut_into_chunks(self) -> Chunking:
        return Chunking(self.request, side=256, values=2**20)  # large, as each is a file

    def check(self) -> None:
        if not self._exists():
            return
        found = read_recipe(self.path) if self.path.is_dir() else {}
        if self.running.resume:
            self.check_resumable(self.path, found)
            if not self._is_as_laid_out():
                raise EmulatorError(
                    f"The metadata or coordinates of {self.path} are damaged or were changed, so "
                    f"it cannot be resumed. Write elsewhere, or replace it with {OVERWRITE}."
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

    def _exists(self) -> bool:
        return any(self.path.iterdir()) if self.path.is_dir() else self.path.exists()

    def run(self, store: Store) -> int:
        self.chunking = self._cut_into_chunks()
        place = self.path.resolve()
        with self.claim() as workspace:
            self.check()
            self.workspace = workspace.path
            if self._exists() and self.running.overwrite:
                self._use(self._lay_out(workspace, swaps.waiting_room(workspace) / place.name))
                members = list(self.request.members)
                self.write_members(store, members)
                swaps.swap_in(workspace, [place.name])
            else:
                if not self._exists():
                    self._create(place, self._lay_out(workspace, workspace.path / "new"))
                self._use(place)
                members = self._missing()
                self.write_members(store, members)
        return len(members)

    def _coordinates(self) -> xr.Dataset:
        return frame(self.request).assign_coords(member=member_coord(self.request))

    def _sizes(self) -> dict[str, int]:
        """Return the dimensions of a field, in order."""
        grid = self.request.grid
        in_space = dict(zip(grid.dims, grid.shape, strict=True))
        return {"member": len(self.request.members), "time": self.request.steps, **in_space}

    def _lay_out(self, workspace: Workspace, path: Path) -> Path:
        """Make a store without members at `path`, which lies in the workspace."""
        zarr = require("zarr", "zarr")
        numcodecs = require("numcodecs", "zarr")
        files = zarr.storage.LocalStore(path)  # as a mere name, one with `::` would pass for a URL
        zstd = numcodecs.Zstd(level=self.storage.compression or FASTEST_LEVEL, checksum=True)
        coords = self._coordinates().assign_attrs(self.attrs())
        encoding = {name: {"compressors": [zstd], "_FillValue": None} for name in coords.variables}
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
            fill_value=None,
            attributes=FINISHED | {DIMENSIONS: ["member"]},
        )
        for field in self.request.fields:
            attrs = stored_attrs(self.request, field)
            attrs["coordinates"] = f"{attrs.get('coordinates', '')} finished".strip()
            group.create_array(
                field.variable.name,
                shape=tuple(sizes.values()),
                chunks=(1, *self.chunking.shape),
                dtype="f4",
                fill_value=np.nan,
                filters=[numcodecs.Shuffle(4)],
                compressors=zstd,
                attributes=attrs | {DIMENSIONS: list(sizes)},
            )
        zarr.consolidate_metadata(files)
        if not workspace.exists():  # it was taken from us, and zarr made its folder again
            raise FileNotFoundError(workspace.path)
        return path

    def _create(self, place: Path, empty_store: Path) -> None:
        try:
            empty_store.rename(place)
        except OSError:
            if not self._exists():
                raise
            self.check()  # another writer was quicker, whose store we may be able to resume

    def _use(self, store: Path) -> None:
        self.destination = store
        self.codecs = {name: _Codecs(store / name) for name in [*self.names, "finished"]}

    def _is_as_laid_out(self) -> bool:
        """A copy that xarray saved keeps the recipe, but may be cut, sorted or chunked anew.

        Chunks that were put into it would then stand under the wrong member, time or place.
        """
        zarr = require("zarr", "zarr")
        sizes = self._sizes()
        chunks = (1, *self._cut_into_chunks().shape)
        expected = (list(sizes), tuple(sizes.values()), chunks, np.dtype("f4"))
        try:
            files = zarr.storage.LocalStore(self.path, read_only=True)
            group = zarr.open_group(files, mode="r", zarr_format=2, use_consolidated=False)
            fields = [group[name] for name in self.names]
            layouts = [(one.attrs[DIMENSIONS], one.shape, one.chunks, one.dtype) for one in fields]
            has_its_coordinates = all(
                np.array_equal(group[name][...], coord.values, equal_nan=coord.dtype.kind == "f")
                for name, coord in self._coordinates().variables.items()
            )
            has_marks = group["finished"].chunks == (1,)
        except (OSError, KeyError, RuntimeError, TypeError, ValueError):
            return False
        return has_its_coordinates and has_marks and all(one == expected for one in layouts)

    def _missing(self) -> list[int]:
        for left_behind in self.destination.glob("*/*.partial"):  # by earlier releases
            left_behind.unlink(missing_ok=True)
        members = self.request.members
        finished = [member for member in members if self._is_finished(member)]
        with Pool(self.running.threads) as pool:
            verdicts = track(pool.map(self._is_intact, finished), "Checking", len(finished))
            intact = {member for member, fine in zip(finished, verdicts, strict=True) if fine}
        damaged = [member for member in finished if member not in intact]
        for member in damaged:
            self._mark(member).unlink(missing_ok=True)
        self.note_damage(damaged)
        return [member for member in members if member not in intact]

    def _mark(self, member: int) -> Path:
        return self.destination / "finished" / str(self.position[member])

    def _is_finished(self, member: int) -> bool:
        return self.codecs["finished"].read(self._mark(member)) == b"\1"

    def _is_intact(self, member: int) -> bool:
        keys = [self._key(member, corner) for corner in self.chunking.corners()]
        return all(
            self.codecs[name].read(self.destination / name / key)
            for name in self.names
            for key in keys
        )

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
            mark.write_bytes(self.codecs["finished"].encode(np.ones(1, "i1")))
            if not self._is_finished(member):
                for file in list(Path(folder).glob("*/*")):
                    file.replace(self.destination / file.relative_to(folder))
                mark.replace(self._mark(member))

    def _pack(self, array: Path, member: int, chunk: Chunk) -> None:
        values = self.storage.rounded(chunk.values())
        whole = self.chunking.assemble(values, chunk.patch, np.nan)
        file = array / self._key(member, chunk.corner)
        file.write_bytes(self.codecs[array.name].encode(whole))
