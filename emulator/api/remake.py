"""Make output again from the record that it holds."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from emulator.api.emulator import Emulator
from emulator.api.weather import store_of
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.threads import thread_limit
from emulator.core.version import __version__
from emulator.generate import writing
from emulator.generate.options import Members, check_sampling
from emulator.generate.parts import Part
from emulator.generate.record import Record, Running, Storage
from emulator.generate.writers import finding
from emulator.generate.writers.finding import Output
from emulator.generate.writing import SUFFIXES_OF_ONE_OUTPUT, Destination, Task, Written
from emulator.io.files import check_apart, check_target, replacing, user_path
from emulator.model.store import Store


def remake(
    output: str | PathLike[str],
    emulators: Emulator | Iterable[Emulator],
    path: str | PathLike[str],
    *,
    members: Members | None = None,
    weather: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    scheduler: str | None = None,
    threads: int | None = None,
) -> list[Written]:
    """Write what `write` once wrote to `output` again, bit for bit, to `path`.

    output: a member's file, a folder, a Zarr store or a file of means. No driver, mask or list
        of places is needed, as its record holds them.
    emulators: the one that made it, or several if it came from several.
    members: these in place of the output's own, as a count or ids.
    weather: the one that made its days, if it has days.

    The other arguments and the result are those of `Emulator.write`.
    """
    source = finding.where_written(user_path(output))
    target = user_path(path)
    running = Running(overwrite, resume, scheduler, threads)
    given = [emulators] if isinstance(emulators, Emulator) else list(emulators)
    if not all(isinstance(emu, Emulator) for emu in given):
        raise EmulatorError("remake takes an Emulator, or a list of them. Use emulator.load.")
    stores = [emu._store for emu in given]
    inputs = list(writing.files_among([source, weather, *stores]))
    check_apart(target, inputs)

    weather_with = _weather_finder(source, weather)
    with thread_limit(threads):
        tasks = []
        for found in finding.outputs_at(source):
            record = _record_of(found)
            part = _part_of(found, record, stores, weather_with, members)
            place = place_of(found, source, target)
            if _is_one_file(found, part, place):
                return [_write_one_file(part, record.storage, running, place)]
            Destination(place, record.storage, running).check_holds(part.request.layout)
            tasks.append(Task.of(part, place, record.storage, running))
        return writing.run(tasks, inputs)


def _record_of(output: Output) -> Record:
    if "record" not in output.attrs:
        raise EmulatorError(
            f"{output.path} is from an earlier version, which did not record the selection. "
            "Generate it again with the seed and the driver that `emulator info` shows."
        )
    return Record.read(output.path, output.attrs["record"])


def _part_of(
    output: Output,
    record: Record,
    stores: list[Store],
    weather_with: Callable[[str], Any],
    members: Members | None,
) -> Part:
    store = next((store for store in stores if store.hash == record.model_hash), None)
    if store is None:
        esm = output.attrs.get("emulated_model")
        raise EmulatorError(
            f"{output.path} was made by the model with the hash {record.model_hash}"
            f"{f' (of {esm})' if esm else ''}, and not by {listing(s.hash for s in stores)}. "
            "Give that model. `emulator info` shows a model's hash."
        )
    store.check_open()
    request = record.request(store.header.grid, weather_with)
    ids = output.members if members is None else members
    request = replace(
        request,
        members=check_sampling(ids, request.seed, request.variability).members,
        attrs=request.attrs | {"emulator_version": __version__},
    )
    return Part(labels={}, store=store, request=request)


def _weather_finder(source: Path, weather: Any) -> Callable[[str], Any]:
    """Return what gives a record its weather, if the user's is the one with that hash."""
    store = None if weather is None else store_of(weather)

    def weather_with(hash: str) -> Any:
        if store is None or store.hash != hash:
            other = f", and not with {store.hash}" if store else ""
            raise EmulatorError(
                f"{source} was made with the weather that has the hash {hash}{other}. Give that "
                f"one with {option('weather')}. `emulator info` shows a weather's hash."
            )
        return store

    return weather_with


def place_of(output: Output, source: Path, target: Path) -> Path:
    """Give each of several parts the place in `target` that it has in `source`."""
    if output.path == source:
        return target
    if target.suffix.lower() in SUFFIXES_OF_ONE_OUTPUT:
        target = target.with_suffix("")
    return target / output.path.relative_to(source)


def _is_one_file(output: Output, part: Part, place: Path) -> bool:
    """Tell whether one member's netCDF file is wanted under a name of the user's choice."""
    is_member = output.kind == finding.MEMBER_FILE and output.path.suffix.lower() == ".nc"
    wants_file = place.suffix.lower() == ".nc" and not place.is_dir()
    return is_member and wants_file and len(part.request.members) == 1


def _write_one_file(part: Part, storage: Storage, running: Running, path: Path) -> Written:
    check_target(path, running.overwrite)
    with replacing(path, running.overwrite) as partial:
        folder = partial.with_name("members")
        (written,) = writing.run([Task.of(part, folder, storage, running)], inputs=[])
        next(folder.iterdir()).rename(partial)
    return written._replace(path=path)
