"""From the arguments of `write` to files: where each part goes, and in which format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from emulator.core.messages import EmulatorError, choice, option
from emulator.generate.record import Running, Storage
from emulator.generate.request import Part, Request
from emulator.generate.writers.folder import NpyFolder
from emulator.generate.writers.means import CsvMeans, NetcdfMeans
from emulator.generate.writers.netcdf import NetcdfFolder
from emulator.generate.writers.target import Target
from emulator.generate.writers.zarr_store import ZarrStore
from emulator.io.files import file_safe, user_path
from emulator.model.store import Store

# --- Write an ensemble as netCDF, npy or Zarr, or its means as one file. Each writer is a `Target`.

FIELDS_BY_FORMAT: dict[str, type[Target]] = {
    "netcdf": NetcdfFolder,
    "npy": NpyFolder,
    "zarr": ZarrStore,
}
MEANS_BY_SUFFIX: dict[str, type[Target]] = {".csv": CsvMeans, ".nc": NetcdfMeans}


def target_for(
    store: Store, request: Request, path: Path, storage: Storage, running: Running
) -> Target:
    if request.averaged:
        writer = MEANS_BY_SUFFIX[path.suffix.lower()]
    else:
        writer = FIELDS_BY_FORMAT[storage.format]
    return writer(store, request, path, storage, running)


# --- From the arguments of `write` to files: where each part goes, and in which format.

SUFFIXES_OF_ONE_OUTPUT = (*MEANS_BY_SUFFIX, ".zarr")


class WritingOptions(TypedDict, total=False):
    """Keywords that say how output is stored, and not what it holds."""

    format: Literal["netcdf", "npy", "zarr"] | None
    compression: int
    keep_bits: int | None
    overwrite: bool
    resume: bool
    scheduler: str | None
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

    def path_of(self, labels: Mapping[str, object]) -> Path:
        """Name a part's output: `out/run_id=3` for `out`, and `out/run_id=3.csv` for `out.csv`."""
        if not labels:
            return self.path
        *folders, name = (file_safe(f"{key}={value}") for key, value in labels.items())
        if self.path.suffix.lower() in SUFFIXES_OF_ONE_OUTPUT:
            return Path(self.path.with_suffix(""), *folders, name + self.path.suffix)
        return Path(self.path, *folders, name)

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
        elif self.path.suffix.lower() in MEANS_BY_SUFFIX and not self.path.is_dir():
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
    making["format"] = making.get("format") or ("zarr" if target.suffix == ".zarr" else "netcdf")
    storage = Storage(**_take(making, Storage))
    running = Running(**_take(making, Running))
    if storage.format == "npy" and making.get("layout") is None and making.get("regions") is None:
        making["layout"] = "cells"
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


def write(parts: Sequence[Part], destination: Destination, inputs: Iterable[Any]) -> list[Written]:
    """Write each part to its own place in `destination`. `inputs` are as for `run`."""
    tasks = [
        Task.of(part, destination.path_of(part.labels), destination.storage, destination.running)
        for part in parts
    ]
    return run(tasks, inputs)


class Task(NamedTuple):
    """The writing of one part."""

    store: Store
    target: Target
    path: Path  # as the user spelled it

    @classmethod
    def of(cls, part: Part, path: Path, storage: Storage, running: Running) -> "Task":
        return cls(part.store, target_for(part.store, part.request, path, storage, running), path)


def run(tasks: Sequence[Task], inputs: Iterable[Any]) -> list[Written]:
    """Check all outputs before writing any. `inputs` are the arguments that may name files."""
    stores = [task.store for task in tasks]
    files = set(files_among([*inputs, *stores]))
    for task in tasks:
        task.target.recover()
        task.target.check_spares(files)
        task.target.check()
    written = []
    for task in tasks:
        # A target keeps what it prepares for writing. On a copy, that is freed after each part.
        members = copy(task.target).run(task.store)
        written.append(Written(task.path, members, task.target.request.attrs["seed"]))
    return written


def files_among(arguments: Iterable[Any]) -> Iterator[Path]:
    """Pick out the paths that a call reads."""
    for argument in arguments:
        if isinstance(argument, str | PathLike):
            yield user_path(argument)
        elif isinstance(argument, dict):
            yield from files_among(argument.values())
        elif isinstance(getattr(argument, "path", None), Path):  # an opened model or weather
            yield argument.path
