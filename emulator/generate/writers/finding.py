"""Find the output that was written to a path, and what it says about itself."""

from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from emulator.core.messages import EmulatorError, require
from emulator.generate.writers.member_files import (
    description_of,
    files_by_member,
    member_of,
    read_attrs,
)
from emulator.generate.writers.swaps import IN_FOLDER, warn_of_abandoned
from emulator.io import hdf5
from emulator.io.files import is_zarr_store, real_path

MEMBER_FILE = "a member"
FOLDER = "a folder of members"
STORE = "a Zarr store"
MEANS = "a file of means"


@dataclass(frozen=True)
class Output:
    """Some members of one ensemble."""

    path: Path
    kind: str  # one of the four above
    attrs: dict[str, Any]
    members: list[int]
    unfinished: list[int] = field(default_factory=list)  # those of them that are not all there


def is_output(path: Path) -> bool:
    """Tell output, even if it is damaged, from the other files that a user may name."""
    suffixes = (".csv", ".json", ".zarr", ".npy")
    if where_written(path).is_dir() or path.suffix.lower() in suffixes:
        return True
    return member_of(path.name) is not None or "recipe" in read_attrs(path)


def where_written(path: Path) -> Path:
    """Follow a path given to `write` to its folder of parts: from `basin.csv` to `basin`."""
    folder = path.with_suffix("") if path.name else path
    return folder if not path.exists() and folder.is_dir() else path


def outputs_at(path: Path) -> list[Output]:
    """Return what `find_outputs` does, or say why there is nothing."""
    place = real_path(path)
    warn_of_abandoned(place.parent, place.name)
    for part in takewhile(lambda one: "=" in one.name, [place, *place.parents]):
        warn_of_abandoned(part.parent, IN_FOLDER)
    if not path.exists():
        raise EmulatorError(f"There is no output {path}. Check the name.")
    outputs = find_outputs(path)
    if not outputs and path.suffix.lower() == ".csv":
        raise EmulatorError(
            f"The record of {path} is in {description_of(path).name}, which is missing or "
            "damaged. Keep the two files together, and rename them together."
        )
    if not outputs:
        raise EmulatorError(
            f"{path} holds no record of how it was made: it is damaged, or neither `emulator "
            "generate` nor `write` wrote it. Give a member's file, its folder, a Zarr store or a "
            "file of means."
        )
    return outputs


def find_outputs(path: Path) -> list[Output]:
    """Return the output at `path`, or all those in its folders KEY=VALUE. None if it has none."""
    if is_zarr_store(path):
        return _in_store(path)
    if not path.is_dir():
        return _in_file(path)
    parts = [child for child in sorted(path.glob("*=*")) if _may_be_part(child)]
    warn_of_abandoned(path)
    return _in_folder(path) + [output for part in parts for output in find_outputs(part)]


def _may_be_part(path: Path) -> bool:
    is_means = path.suffix.lower() in (".csv", ".nc")
    return not path.name.startswith(".") and (path.is_dir() or is_means)


def _in_store(path: Path) -> list[Output]:
    attrs = read_attrs(path)
    if "recipe" not in attrs:
        return []
    zarr = require("zarr", "zarr")
    try:
        files = zarr.storage.LocalStore(path, read_only=True)
        members = zarr.open_array(files, path="member", mode="r")[:]
        finished = zarr.open_array(files, path="finished", mode="r")[:]
    except (OSError, RuntimeError, ValueError) as error:
        raise _damaged(path, error) from error
    return [Output(path, STORE, attrs, members.tolist(), members[finished != 1].tolist())]


def _in_file(path: Path) -> list[Output]:
    attrs = read_attrs(description_of(path))
    if "recipe" not in attrs:
        return []
    if "member" in attrs:
        return [Output(path, MEMBER_FILE, attrs, [attrs["member"]])]
    if "members" in attrs:
        return [Output(path, MEANS, attrs, attrs["members"])]
    try:
        with hdf5.reading(path) as file:
            return [Output(path, MEANS, attrs, file["member"][...].ravel().tolist())]
    except (OSError, KeyError) as error:
        raise _damaged(path, error) from error


def _in_folder(path: Path) -> list[Output]:
    """Members that were stored alike form one output. A damaged one is counted with the first."""
    alike: dict[str, Output] = {}
    unreadable = []
    for member, files in files_by_member(path).items():
        descriptions = map(read_attrs, dict.fromkeys(map(description_of, files)))
        readable = [attrs for attrs in descriptions if "recipe" in attrs]
        for attrs in readable:
            key = attrs.get("record", attrs["recipe"])
            alike.setdefault(key, Output(path, FOLDER, attrs, [])).members.append(member)
        if not readable:
            unreadable.append(member)
    outputs = list(alike.values())
    if outputs:
        outputs[0].members.extend(unreadable)
        outputs[0].unfinished.extend(unreadable)
    return outputs


def _damaged(path: Path, cause: Exception) -> EmulatorError:
    return EmulatorError(f"{path} does not say which members it holds ({cause}). Use a good copy.")
