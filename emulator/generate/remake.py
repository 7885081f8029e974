"""Make output again from the record that it holds."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from emulator.core.messages import EmulatorError, listing
from emulator.core.threads import thread_limit
from emulator.core.version import __version__
from emulator.generate import writing
from emulator.generate.call import Members, member_ids
from emulator.generate.record import Record, RestoreStage
from emulator.generate.request import Part
from emulator.generate.writers import finding
from emulator.generate.writers.finding import Output
from emulator.generate.writers.member_files import description_of, is_edited_table
from emulator.generate.writers.target import Running
from emulator.generate.writing import Destination, Written
from emulator.io.files import check_apart, check_target, replacing
from emulator.model.store import Store


def remake(
    output: Path,
    stores: list[Store],
    target: Path,
    members: Members | None,
    running: Running,
    restore_stage: RestoreStage,
    other_inputs: Iterable[Any],
) -> list[Written]:
    """Write the parts of `output` to `target`, each from the one of `stores` that made it.

    other_inputs: the arguments that may name files which the stages read.
    """
    source = finding.where_written(output)
    inputs = list(writing.files_among([source, *other_inputs, *stores]))
    check_apart(target, inputs)
    with thread_limit(running.threads):
        targets = []
        for found in finding.outputs_at(source):
            record = _record_of(found)
            part = _part_of(found, record, stores, restore_stage, members)
            place = place_of(found, source, target)
            destination = Destination(place, record.storage, running)
            name = found.attrs.get("part", "")
            if _is_one_file(found, part, place):
                return [_write_one_file(part, destination, name)]
            destination.check_holds(part.request.layout)
            targets.append(destination.target(part, place, name))
        return writing.run(targets, target, inputs)


def _record_of(output: Output) -> Record:
    if "record" not in output.attrs:
        raise EmulatorError(
            f"{output.path} is from an earlier version, which did not record the selection. "
            "Generate it again with the seed and the driver that `emulator info` shows."
        )
    if is_edited_table(output.path, output.attrs):
        description = description_of(output.path)
        raise EmulatorError(
            f"{output.path} was edited, or is not the file that {description.name} describes. To "
            f"make the table that is described, give {description} in its place."
        )
    return Record.read(output.path, output.attrs["record"])


def _part_of(
    output: Output,
    record: Record,
    stores: list[Store],
    restore_stage: RestoreStage,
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
    request = record.request(store.header.grid, restore_stage)
    ids = output.members if members is None else members
    request = replace(
        request,
        members=member_ids(ids),
        attrs=request.attrs | {"emulator_version": __version__},
    )
    return Part(labels={}, store=store, request=request)


def place_of(output: Output, source: Path, target: Path) -> Path:
    """Give each of several parts the place in `target` that it has in `source`."""
    if output.path == source:
        return target
    root, _ = writing.root_and_suffix(target)
    return root / output.path.relative_to(source)


def _is_one_file(output: Output, part: Part, place: Path) -> bool:
    """Tell whether one member's netCDF file is wanted under a name of the user's choice."""
    is_member = output.kind == finding.MEMBER_FILE and output.path.suffix.lower() == ".nc"
    wants_file = place.suffix.lower() == ".nc" and not place.is_dir()
    return is_member and wants_file and len(part.request.members) == 1


def _write_one_file(part: Part, destination: Destination, name: str) -> Written:
    path, overwrite = destination.path, destination.running.overwrite
    check_target(path, overwrite)
    with replacing(path, overwrite) as partial:
        folder = partial.with_name("members")
        (written,) = writing.run([destination.target(part, folder, name)], folder, inputs=[])
        next(folder.iterdir()).rename(partial)
    return written._replace(path=path)
