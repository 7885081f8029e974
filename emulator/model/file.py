"""Write and read a model file of any format. docs/file-format.md describes it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from emulator.core.arrays import Array, checksum, tiles
from emulator.core.messages import EmulatorError
from emulator.core.threads import Pool, check_memory
from emulator.interp.tables import knot_scores
from emulator.io import hdf5
from emulator.io.files import replacing
from emulator.io.hdf5 import MODEL, checked_dataset, grid_arrays, grid_checksums, need, read_grid
from emulator.model.formats.schema import Schema, check_header
from emulator.model.formats.v1 import FORMAT_1
from emulator.model.formats.v2 import FORMAT_2, UnknownTermError
from emulator.model.formats.v3 import FORMAT_3
from emulator.model.header import Header
from emulator.model.layout import ARRAYS, BLOCK_CELLS, by_cell
from emulator.model.store import InMemory, Store

FORMATS: dict[int, Schema] = {1: FORMAT_1, 2: FORMAT_2, 3: FORMAT_3}
NEWEST = FORMAT_3
THREADED_BYTES = 8e6  # a smaller read is quicker without threads


def encode(name: str, block: Array) -> Array:
    """Turn a block (months, cells, ...) into the small numbers that deflate well."""
    if name == "table_levels":
        return np.diff(block, axis=-1, prepend=np.uint16(0))
    if name == "loadings":
        change = np.diff(block, axis=-2, prepend=np.int16(0))  # neighbouring cells are alike
        return np.asarray((change << 1) ^ (change >> 15))  # 0, -1, 1, -2 become 0, 1, 2, 3
    return block


def decode(name: str, stored: Array) -> Array:
    if name == "table_levels":
        return np.cumsum(stored, -1, "u2")
    if name == "loadings":
        change = (stored >> 1) ^ -(stored & 1)
        return np.cumsum(change, -2, "u2").view("i2")
    return stored


def stored_type(name: str) -> str:
    return "<u2" if name == "loadings" else ARRAYS[name].dtype


def in_format_2_or_later(store: Store) -> InMemory:
    """Return the same emulator, which makes the same members, in format 2 or later."""
    arrays = store.read("generate")
    arrays |= {name: store.take(name, None, None) for name in store.names if name not in arrays}
    header = store.header
    return InMemory(replace(header, format=FORMATS[max(header.format.version, 2)]), arrays)


def write(store: Store, path: Path, overwrite: bool = True, reduced: bool = False) -> None:
    """Save an emulator in its own format, so that its hash stays the same.

    If `reduced`, only the essential arrays are written.
    """
    names = [name for name in store.names if name in store.essential or not reduced]
    header = store.header
    schema = FORMATS[header.format.version]
    checksums = grid_checksums(header.grid)
    checksums |= {name: store.checksums_of(name) for name in names}
    content = schema.to_json(header) | {"checksums": checksums}
    with replacing(path, overwrite) as partial, hdf5.writing(partial, "w") as file, Pool() as pool:
        MODEL.write_header(file, schema.version, content, store.hash)
        for name, array in grid_arrays(header.grid).items():
            hdf5.write_whole(file, name, array)
        for name in names:
            if by_cell(name):
                _write_blocks(file, name, store, pool)
            else:
                hdf5.write_whole(file, name, store.take(name, None, None))


def _write_blocks(file: h5py.File, name: str, store: Store, pool: Pool) -> None:
    shape = store.header.shape(name)
    variables, months, cells, depth = shape
    block_shape = (1, months, min(BLOCK_CELLS, cells), depth)
    dataset = hdf5.create_tiled(file, name, shape, stored_type(name), block_shape)
    corners = product(range(variables), [0], range(0, cells, BLOCK_CELLS), [0])
    encoded = (encode(name, block) for block in store.blocks(name))
    hdf5.write_tiles(dataset, zip(corners, encoded, strict=True), pool)


class _Wanted(NamedTuple):
    """What a read takes from one block."""

    position: int  # of the variable in the result
    block: int  # among those of one variable
    places: Array  # of its cells in the result


class ModelFile(Store):
    """An open file, of which only the blocks asked for are read, each checked as it arrives."""

    def __init__(self, path: Path) -> None:
        advice = "Use the emulator inside its `with` block, or read it whole with emulator.load."
        self._file = hdf5.OpenFile(MODEL, path, advice)
        self.path = self._file.path
        try:
            with self._file.reading() as file:
                self._read_header(file)
        except BaseException:
            self.close()
            raise

    def _read_header(self, file: h5py.File) -> None:
        version, content = MODEL.read_header(self.path, file, NEWEST.version)
        schema = FORMATS[version]
        hdf5.refuse_newer(self.path, "packing", content["packing_version"], schema.packing_version)
        algorithm = content["algorithm_version"]
        hdf5.refuse_newer(self.path, "algorithm", algorithm, schema.algorithm_version)
        need(algorithm == schema.algorithm_version, f"it names algorithm version {algorithm}")

        self.checksums = content["checksums"]
        grid = read_grid(file, content["grid"], self.checksums)
        try:
            self.header = schema.from_json(content, grid)
        except UnknownTermError as term:
            raise EmulatorError(
                f"{self.path} uses the term {term}, which this release does not know. "
                "Upgrade climate-field-emulator."
            ) from None
        check_header(self.header)

        held = set(schema.arrays) & set(self.checksums)
        self.names = tuple(name for name in ARRAYS if name in held)
        for name in self.essential:
            need(name in self.names, f"{name} is missing")
        for name in self.names:
            checked_dataset(file, name, stored_type(name), self.header.shape(name))
        need(self.hash == hdf5.text_attribute(file, "hash"), "the content does not match its hash")

    def __getstate__(self) -> dict[str, Any]:
        """A copy does not close with the original: it opens the file for each read."""
        return vars(self) | {"_file": copy(self._file)}

    def close(self) -> None:
        self._file.close()

    def check_open(self) -> None:
        self._file.check_open()

    def take(self, name: str, variables: Sequence[int] | None, cells: Array | None) -> Array:
        shape = self.header.shape(name)
        with self._file.reading() as file:
            dataset = checked_dataset(file, name, stored_type(name), shape)
            if by_cell(name):
                variables = range(shape[0]) if variables is None else variables
                cells = np.arange(shape[2]) if cells is None else cells
                return self._read_blocks(name, dataset, variables, cells)
            whole = self._verified(name, 0, dataset[...])
        return InMemory(self.header, {name: whole}).take(name, variables, cells)

    def _read_blocks(
        self, name: str, dataset: h5py.Dataset, variables: Sequence[int], cells: Array
    ) -> Array:
        _, months, all_cells, depth = dataset.shape
        shape = (len(variables), months, len(cells), depth)
        way_out = "Use emulator.open, and ask for a region or for fewer variables."
        check_memory(prod(shape) * dataset.dtype.itemsize, f"Reading {self.path}", way_out)
        out = np.empty(shape, ARRAYS[name].dtype)
        spans = tiles(all_cells, BLOCK_CELLS)

        def read(wanted: _Wanted) -> None:
            variable = variables[wanted.position]
            stored = dataset[variable, :, spans[wanted.block]]
            number = variable * len(spans) + wanted.block
            block = self._verified(name, number, decode(name, stored))
            out[wanted.position][:, wanted.places] = block[:, cells[wanted.places] % BLOCK_CELLS]

        order = np.argsort(cells, kind="stable")
        touched, starts = np.unique(cells[order] // BLOCK_CELLS, return_index=True)
        by_block = dict(zip(touched.tolist(), np.split(order, starts)[1:], strict=True))
        tasks = product(range(len(variables)), by_block)
        with Pool(None if out.nbytes > THREADED_BYTES else 1) as pool:
            pool.each(read, (_Wanted(at, block, by_block[block]) for at, block in tasks))
        return out

    def _verified(self, name: str, number: int, block: Array) -> Array:
        need(checksum(block) == self.checksums[name][number], f"{name} fails its checksum")
        _check_values(name, block, self.header)
        return block


def _check_values(name: str, block: Array, header: Header) -> None:
    """A checksum catches damage. This catches what another program wrote wrongly."""
    need(block.dtype.kind != "f" or np.isfinite(block).all(), f"{name} is not finite")
    if name == "table_scores":
        expected = knot_scores(header.samples, header.settings.knots)
        need(np.allclose(block, expected, 0, 1e-5), "the tables' scores are not evenly spaced")
    elif name == "table_levels":
        need((block[..., 1:] >= block[..., :-1]).all(), "a table falls")
    elif name == "table_scale":
        steps = block[..., 1]
        need((steps >= 0).all(), "a table falls")
    elif name == "table_dry":
        counts = block[..., 0]
        need(block.min() >= 0 and counts.max() <= header.samples, "a dry count is impossible")


def load(path: Path) -> InMemory:
    file = ModelFile(path)
    try:
        check_memory(sum(file.sizes().values()), f"Loading {path}", "Use emulator.open instead.")
        arrays = {name: file.take(name, None, None) for name in file.names}
        return InMemory(file.header, arrays, file.checksums)
    finally:
        file.close()
