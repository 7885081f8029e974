"""From the arguments of `write` to files: where each part goes, and in which format.

All that can be known beforehand is checked before anything is written: the names, the inputs, the
output that is there, and the free space.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from emulator.core.messages import EmulatorError, byte_size, choice, option
from emulator.generate.record import Storage
from emulator.generate.request import Part
from emulator.generate.writers import swaps
from emulator.generate.writers.crops import CROP_FOLDERS
from emulator.generate.writers.folder import NpyFolder
from emulator.generate.writers.means import CsvMeans, NetcdfMeans
from emulator.generate.writers.netcdf import NetcdfFolder
from emulator.generate.writers.overwriting import Overwrite
from emulator.generate.writers.target import OVERWRITE, Running, Target
from emulator.generate.writers.zarr_store import ZarrStore
from emulator.io.files import (
    check_apart,
    check_name,
    file_safe,
    free_space,
    nearest_existing,
    remove_dead_workspaces,
    user_path,
)

FIELDS_BY_FORMAT: dict[str, type[Target]] = {
    "netcdf": NetcdfFolder,
    "npy": NpyFolder,
    "zarr": ZarrStore,
    **CROP_FOLDERS,
}
MEANS_BY_SUFFIX: dict[str, type[Target]] = {".csv": CsvMeans, ".nc": NetcdfMeans}
SUFFIXES_OF_ONE_OUTPUT = (*MEANS_BY_SUFFIX, ".zarr")
LEAST_SHARE = 0.01  # of their size, to which values could ever be compressed


class WritingOptions(TypedDict, total=False):
    """Keywords that say how output is stored, and not what it holds."""

    format: Literal["netcdf", "npy", "zarr", "aquacrop", "pcse", "dssat", "apsim"] | None
    compression: int
    keep_bits: int | None
    overwrite: bool
    resume: bool
    scheduler: Any
    threads: int | None


class Written(NamedTuple):
    """One folder, store or file that a call of `write` finished."""

    path: Path
    members: int  # written by this call, so without those that were resumed
    seed: int


@dataclass(frozen=True)
class Destination:
    """A path, and the `WritingOptions`."""

    path: Path
    storage: Storage
    running: Running

    def __post_init__(self) -> None:
        check_name(self.path)

    def path_of(self, labels: Mapping[str, object]) -> Path:
        """Name a part's output: `out/run_id=3` for `out`, and `out/run_id=3.csv` for `out.csv`."""
        if not labels:
            return self.path
        root, suffix = root_and_suffix(self.path)
        return root / f"{_part_name(labels)}{suffix}"

    def target(self, part: Part, path: Path, name: str) -> Target:
        if part.request.averaged:
            writer = MEANS_BY_SUFFIX[path.suffix.lower()]
        else:
            writer = FIELDS_BY_FORMAT[self.storage.format]
        return writer(part, path, self.storage, self.running, name)

    def check_resumable(self, seed: int | None) -> None:
        if self.running.resume and seed is None:
            raise EmulatorError(
                f"{option('resume')} needs the {option('seed')} that the finished members record."
            )

    def check_holds(self, layout: str) -> None:
        """Refuse a layout that this path or format cannot hold."""
        if layout in ("mean", "regions"):
            self._check_holds_means()
        elif self.storage.format == "npy" and layout != "cells":
            raise EmulatorError(f"{choice('format', 'npy')} has the layout 'cells', and no other.")
        elif self.path.is_dir():
            return
        elif self.path.suffix.lower() == ".zarr" and self.storage.format != "zarr":
            raise EmulatorError(
                f"{self.path} would pass for a Zarr store, but hold {self.storage.format} files. "
                f"Choose another name, or leave out {option('format')}."
            )
        elif self.path.suffix.lower() in MEANS_BY_SUFFIX:
            raise EmulatorError(
                f"Members go to a folder, one file each, and {self.path} looks like a file. "
                "Name a folder."
            )

    def _check_holds_means(self) -> None:
        if self.path.suffix.lower() not in MEANS_BY_SUFFIX:
            raise EmulatorError(f"Means go to one file: give NAME.csv or NAME.nc, not {self.path}.")
        is_plain = self.storage.format == "netcdf" and not self.storage.keep_bits
        if not is_plain or self.running.resume or self.running.scheduler:
            raise EmulatorError(
                f"Means go to one small file, which takes no {option('format')}, "
                f"{option('keep_bits')}, {option('resume')} or {option('scheduler')}."
            )


def split_options(
    path: str | PathLike[str], options: Mapping[str, Any]
) -> tuple[Destination, dict[str, Any]]:
    """Return where and how to write, and the other keywords, which say what to make."""
    target = user_path(path)
    making = dict(options)
    by_name = "zarr" if target.suffix.lower() == ".zarr" else "netcdf"
    making["format"] = making.get("format") or by_name
    storage = Storage(**_take(making, Storage))
    running = Running(**_take(making, Running))
    if storage.format == "npy" and making.get("layout") is None and making.get("regions") is None:
        making["layout"] = "cells"
    if storage.format in CROP_FOLDERS:
        making |= CROP_FOLDERS[storage.format].keywords(making, storage)
    return Destination(target, storage, running), making


def _take(options: dict[str, Any], settings: type) -> dict[str, Any]:
    """Remove from `options`, and return, those that are fields of the dataclass `settings`."""
    names = [field.name for field in fields(settings)]
    return {name: options.pop(name) for name in names if name in options}


def layout_asked(options: Mapping[str, Any]) -> str:
    """Tell the layout before any file is read. A list of cells counts as fields like any other."""
    if options.get("regions") is not None:
        return "regions"
    return str(options.get("layout") or "grid")


def root_and_suffix(path: Path) -> tuple[Path, str]:
    """Return the folder that holds an output's parts, and how their names end."""
    if path.suffix.lower() in SUFFIXES_OF_ONE_OUTPUT:
        return path.with_suffix(""), path.suffix
    return path, ""


def _part_name(labels: Mapping[str, object]) -> str:
    return "/".join(file_safe(f"{key}={value}") for key, value in labels.items())


def write(parts: Sequence[Part], destination: Destination, inputs: Iterable[Any]) -> list[Written]:
    """Write each part to its own place in `destination`. `inputs` are as for `run`."""
    targets = [
        destination.target(part, destination.path_of(part.labels), _part_name(part.labels))
        for part in parts
    ]
    return run(targets, destination.path, inputs)


def run(targets: Sequence[Target], path: Path, inputs: Iterable[Any]) -> list[Written]:
    """Write the parts of the output `path`. `inputs` are the arguments that may name files."""
    root, suffix = root_and_suffix(path)
    files = set(files_among([*inputs, *(target.store for target in targets)]))
    # Killed writers of several parts, or of means, may have left as much as a whole output takes.
    for target in targets:
        check_name(target.path)
        if target.request.averaged and target.path.parent.is_dir():
            remove_dead_workspaces(*target.workplace())
    remove_dead_workspaces(root, swaps.IN_FOLDER, swaps.PARTS)
    _check_room(targets, path)  # first, as the other checks of an absurd request would take long
    swaps.finish_abandoned(root.absolute(), swaps.IN_FOLDER)
    for target in targets:
        swaps.finish_abandoned(*target.workplace())
        _check_spared(files, target.replaced())
    overwrite = Overwrite(targets, root.absolute(), suffix)
    outdated = overwrite.outdated()
    if outdated:
        _check_spared(files, outdated)
        with overwrite.waiting() as elsewhere:
            _check_room(elsewhere, path)
            counts = _run_each(elsewhere)
    else:
        counts = _run_each(targets)
    return [
        Written(target.given_path, count, target.request.attrs["seed"])
        for target, count in zip(targets, counts, strict=True)
    ]


def _run_each(targets: Sequence[Target]) -> list[int]:
    # A target keeps what it prepares for writing. On a copy, that is freed after each part.
    return [copy(target).run() for target in targets]


def _check_spared(inputs: Collection[Path], outputs: Iterable[Path]) -> None:
    """Refuse to replace one of the inputs, or a store that holds one."""
    for output in outputs:
        check_apart(output, inputs)
        for source in inputs:
            if source.resolve().is_relative_to(output.resolve()):
                raise EmulatorError(
                    f"The input {source} lies in the output {output}. Move it, or choose "
                    "another name for the output."
                )


def _check_room(targets: Sequence[Target], path: Path) -> None:
    """Refuse members that have no room yet, and for whose bytes or files the disk has none."""
    remedy = "Make room, ask for less, or write elsewhere."
    if targets[0].running.overwrite:
        remedy += f" {OVERWRITE} keeps the old output until the new one is whole."
    by_disk = defaultdict(list)
    for target in targets:
        by_disk[nearest_existing(target.path).stat().st_dev].append(target)
    for sharing in by_disk.values():
        first = sharing[0]
        absent = [(target, target.absent_members()) for target in sharing]
        size = sum(members * target.member_bytes() for target, members in absent)
        files = sum(members * target.files_per_member() for target, members in absent)
        free, free_files = free_space(first.path)
        if LEAST_SHARE * size <= free < size:  # only then does the compression decide
            size *= first.compressed_share()
        size = max(size, files * first.least_file_bytes)
        if size > free:
            raise EmulatorError(
                f"{path} would take about {byte_size(size)}, but its disk has {byte_size(free)} of "
                f"free space. {remedy}"
            )
        if files > free_files:
            raise EmulatorError(
                f"{path} would take {files:,} files, but its disk can hold only {free_files:,} "
                f"more. {remedy}"
            )


def files_among(arguments: Iterable[Any]) -> Iterator[Path]:
    """Pick out the paths that a call reads."""
    for argument in arguments:
        if isinstance(argument, str | PathLike):
            yield user_path(argument)
        elif isinstance(argument, dict):
            yield from files_among(argument.values())
        elif isinstance(getattr(argument, "path", None), Path):  # an opened model or weather
            yield argument.path
