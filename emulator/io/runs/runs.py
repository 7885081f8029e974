"""Which fields make up each run."""

import re
import zlib
from itertools import pairwise
from typing import NamedTuple

from emulator.base.messages import EmulatorError, listing
from emulator.io.flags import option
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.names import MEMBER
from emulator.io.runs.parents import Experiments, Label, find_lineages
from emulator.io.runs.reading import BY_HAND, Reading
from emulator.io.runs.variables import PRECIPITATION, TEMPERATURE

DATES = r"(?<![a-z\d])(\d{4,12}[-_]|(?!0))\d{4,12}(?![a-z\d])"  # '185001-201412' or '1850'


class Pieces(NamedTuple):
    """The fields of one run."""

    stages: list[list[Field]]  # those of each experiment that it passes through; its own are last
    scenario: str  # what it has in common with the other members of its experiment

    @property
    def fields(self) -> list[Field]:
        return [field for stage in self.stages for field in stage]

    def of_variable(self, name: str) -> list[list[Field]]:
        return [[field for field in stage if field.name == name] for stage in self.stages]


def _stem(field: Field) -> str:
    """Return a file's name without its variable and dates, which its run's other files share."""
    source = field.source
    if not source.path:
        return ""
    held = [re.escape(name) for name in source.names if len(source.dims(name)) > 1]
    variables = "|".join([*held, TEMPERATURE, PRECIPITATION])
    stem = re.sub(DATES, "", source.path.stem)
    stem = re.sub(rf"(?<![a-z\d])({variables})(?![a-z\d])", "", stem, flags=re.I)
    return re.sub(r"[._ ]+", "_", stem).strip("_-")


def _folder(field: Field) -> str:
    return field.source.path.absolute().parent.name if field.source.path else ""


def _folder_and_stem(field: Field) -> str:
    return f"{_folder(field)}_{_stem(field)}"


def _content(field: Field) -> str:
    """Name a Dataset by its last values, because its place in a list must not matter."""
    source = field.source
    if source.path:
        return ""
    # All variables of one Dataset must get one name, so each looks at the first of them.
    first = next(name for name in source.names if source.dims(name) == source.dims(field.name))
    last_step = source.data.variables[first].isel({field.time_dim: -1}).values
    return f"run-{zlib.crc32(last_step.tobytes()):08x}"


def _overlap(fields: list[Field]) -> bool:
    """Say whether two fields of one variable have more than a seam in common."""
    for pieces in grouped(fields, lambda field: field.name).values():
        spans = sorted((int(piece.time.month[0]), int(piece.time.month[-1])) for piece in pieces)
        for (start, end), (next_start, next_end) in pairwise(spans):
            if end - next_start >= 12 or (start, end) == (next_start, next_end):
                return True
    return False


def _name_unlabelled(fields: list[Field], reading: Reading) -> dict[str, list[Field]]:
    """Files that state no experiment are one run if they fit together, else split by name."""
    if _overlap(fields):
        for key in (_stem, _folder, _folder_and_stem, _content):
            split = grouped(fields, key)
            if not any(_overlap(part) for part in split.values()):
                return split
        return {"": fields}  # joining them will find them to be copies, or refuse them
    stems = {_stem(field) for field in fields}
    if len(stems) > 1:
        for field in fields:
            reading.note(field.source.name, f"taken as one run. If not, use {BY_HAND}.")
    is_named_by_file = len(stems) == 1 and not fields[0].identity.member
    return {stems.pop() if is_named_by_file else "": fields}


def find_runs(fields: list[Field], reading: Reading) -> dict[str, Pieces]:
    """Group fields by experiment and member, and lead each parent into its children."""
    experiments: Experiments = {}
    stated = grouped(fields, lambda field: Label(field.identity.experiment, field.identity.member))
    for label, group in stated.items():
        named = {label.experiment: group} if label.experiment else _name_unlabelled(group, reading)
        experiments |= {Label(name, label.member): part for name, part in named.items()}
    return {
        str(label): Pieces([experiments[stage] for stage in lineage], label.experiment or "run")
        for label, lineage in find_lineages(experiments, reading).items()
    }


def runs_by_hand(name: str, fields: list[Field]) -> dict[str, Pieces]:
    """Take fields as one run, or as one for each member where a file has several."""
    runs = {}
    for part, own in grouped(fields, lambda field: field.part).items():
        latest = max(own, key=lambda field: field.time.month[-1])
        scenario = latest.identity.experiment or re.sub(rf"[_-]({MEMBER}|r\d+)$", "", name)
        runs[f"{name}_{part}" if part else name] = Pieces([own], scenario)
    return runs


def check_complete(runs: dict[str, Pieces], names: list[str]) -> None:
    """Refuse a run, or a stage of one, that lacks a variable which another has."""
    for run, pieces in runs.items():
        for stage in reversed(pieces.stages):
            present = {field.name for field in stage}
            missing = [name for name in names if name not in present]
            if missing:
                what = "Run" if stage is pieces.stages[-1] else "The history of run"
                raise EmulatorError(
                    f"{what} {run} ({described(stage)}) has no {listing(missing)}. Add those "
                    f"files, choose what all runs have with {option('variables')}, or group the "
                    f"files by hand with {BY_HAND}."
                )
