"""One CF netCDF file per member, since cdo needs time as the first dimension."""

from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
from zlib_ng.zlib_ng import crc32

from emulator.core.threads import Pool
from emulator.generate.source import Source
from emulator.generate.writers.folder import Folder
from emulator.generate.writers.frame import (
    Chunk,
    Chunking,
    check_variable_names,
    frame,
    stored_attrs,
)
from emulator.generate.writers.member_files import member_file
from emulator.io import hdf5
from emulator.io.files import check_netcdf_path, netcdf_lock

FILL = 1e20  # as in CMIP and ISIMIP
SMALLEST_COMPRESSED = 4096  # values of a coordinate; below it the chunk index costs more


class NetcdfFolder(Folder):
    """netCDF4 lays out one empty file. Each member is a copy, which h5py fills with ready chunks.

    Chunks that are all ocean are never written: HDF5 reads them as the fill value.
    """

    compresses = True
    least_file_bytes = 16_384

    def names(self, member: int) -> list[str]:
        return [member_file(member, ".nc")]

    def member_bytes(self) -> float:
        """Each file has the times and their bounds, which outweigh the values of a few sites."""
        times = 0 if self.storage.compression else 3 * 8 * self.request.steps
        return super().member_bytes() + times

    def check(self) -> list[Path]:
        check_netcdf_path(self.path)
        check_variable_names(self.request)
        return super().check()

    def prepare(self) -> None:
        self.chunking = Chunking(self.request)
        empty = self.workspace / "empty.nc"
        with netcdf_lock:
            self._lay_out(empty)
        self.template = empty.read_bytes()
        with hdf5.reading(empty) as file:
            self.frame_checksum = self._frame_checksum(file)

    def _lay_out(self, path: Path) -> None:
        request = self.request
        level = self.storage.compression
        coords = frame(request).assign_attrs(self.attrs(), member=np.int32(0), checksum=np.int32(0))
        encoding: dict[Any, dict[str, Any]] = {}
        for name, variable in coords.variables.items():
            compressed = level > 0 and variable.size > SMALLEST_COMPRESSED
            encoding[name] = {"_FillValue": None, "zlib": compressed}
            if variable.dtype.kind == "U":
                encoding[name]["dtype"] = "S1"
        coords.to_netcdf(path, engine="netcdf4", encoding=encoding)
        self.coordinates = [str(name) for name in coords.variables]
        stored: dict[str, Any] = {
            "fill_value": FILL,
            "chunksizes": self.chunking.shape,
            "zlib": level > 0,
            "complevel": level,
        }
        dims = ("time", *request.grid.dims)
        with netCDF4.Dataset(path, "a") as file:
            for field in request.fields:
                created = file.createVariable(field.variable.name, "f4", dims, **stored)
                created.setncatts(stored_attrs(request, field))

    def make(self, source: Source, member: int, pool: Pool, folder: Path) -> None:
        draw = source.noise(member)
        path = folder / self.names(member)[0]
        path.write_bytes(self.template)
        checksum = self.frame_checksum
        with hdf5.writing(path, "r+") as file:
            for index, field in enumerate(self.request.fields):
                dataset = file[field.variable.name]
                for chunks in self.chunking.chunks(source, pool, draw, index):
                    for corner, data in pool.map(self._pack, chunks):
                        dataset.id.write_direct_chunk(corner, data)
                        checksum += crc32(data)
            file.attrs.modify("member", np.array([member], "i4"))
            file.attrs.modify("checksum", np.array([checksum % 2**31], "i4"))

    def _pack(self, chunk: Chunk) -> tuple[tuple[int, ...], bytes]:
        values = self.storage.rounded(chunk.values())
        whole = self.chunking.assemble(values, chunk.patch, FILL)
        level = self.storage.compression
        return chunk.corner, hdf5.deflate(whole, level) if level else whole.tobytes()

    def is_intact(self, member: int) -> bool:
        path = self.path / self.names(member)[0]
        try:
            with netcdf_lock, netCDF4.Dataset(path) as described:  # which reads the links of axes
                is_this_member = described.getncattr("member") == member
            with hdf5.reading(path) as file:
                return bool(is_this_member) and self._holds_its_data(file)
        except (AttributeError, OSError, KeyError, RuntimeError, ValueError):
            return False

    def _holds_its_data(self, file: h5py.File) -> bool:
        datasets = [file[field.variable.name] for field in self.request.fields]
        checksum = self._frame_checksum(file)
        for dataset in datasets:
            for corner in self.chunking.corners():
                _, data = dataset.id.read_direct_chunk(corner)
                checksum += crc32(data)
        return bool(file.attrs["checksum"] == checksum % 2**31)

    def _frame_checksum(self, file: h5py.File) -> int:
        return sum(crc32(file[name][...].tobytes()) for name in self.coordinates)
