"""Which fields make up each run, and whether all runs are those of one model.

`find_runs` groups the fields by experiment and member, and leads each history into its scenarios.
"""

import re
import zlib
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from emulator.core.messages import EmulatorError, listing, option
from emulator.core.variables import BY_ROLE, MEAN, RAIN, names_pattern, role_of
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.names import MEMBER, bare_name, is_history, is_scenario
from emulator.io.runs.reading import BY_HAND, Reading

# Which run each experiment continues.
#
# A scenario takes up where its parent stops or branches: usually `historical` of the same member,
# but `ssp534-over` leaves `ssp585` in 2040, and a file may name any parent in its attributes.

# Scenarios that branch from another, and that other.
BRANCHES = {
    r"(esm-)?ssp534-over(-bgc)?": r"\1ssp585\2",
    r"ssp245-cov.*": "ssp245",
    r"(.*scen7-[a-z]+)-ext": r"\1",
}
SCENARIOS_START = 2015
# A control run counts its years from anywhere, so they say nothing of where a child branches.
NO_PARENT = r".*(control|spinup).*|none|no_?parent|na"


class Label(NamedTuple):
    """What the fields of one experiment and member are grouped by."""

    experiment: str
    member: str

    def __str__(self) -> str:
        return "_".join(filter(None, self)) or "run"


Experiments = dict[Label, list[Field]]


def is_past(experiment: str) -> bool:
    """Say whether this is `historical` or a variant of it, such as `hist-bgc`."""
    return is_history(experiment) or bool(re.match(r"(esm-)?hist", experiment, re.I))


def _first_month(fields: list[Field]) -> int:
    return int(min(field.time.month[0] for field in fields))


def _last_month(fields: list[Field]) -> int:
    return int(max(field.time.month[-1] for field in fields))


def _stated_parent(label: Label, fields: list[Field]) -> Label:
    """Return what the files say, or else what the experiment's name implies. It may be empty."""
    first = min(fields, key=lambda f: (not f.pedigree.parent_experiment, f.time.month[0], f.name))
    experiment = first.pedigree.parent_experiment
    member = first.pedigree.parent_member or label.member
    if re.fullmatch(NO_PARENT, experiment, re.I) or experiment == label.experiment:
        experiment = ""
        member = label.member
    if not is_scenario(experiment) and _first_month(fields) // 12 > SCENARIOS_START:
        for pattern, trunk in BRANCHES.items():
            if found := re.fullmatch(pattern, label.experiment, re.I):
                return Label(found.expand(trunk), label.member)
    return Label(experiment, member)


def _usual_history(experiment: str, pasts: list[Label]) -> Label | None:
    """Choose among one member's pasts. Emission-driven scenarios continue `esm-hist`."""
    for past in pasts:
        if past.experiment == "hist-bgc" and experiment.endswith("-bgc"):
            return past
    histories = [past for past in pasts if is_history(past.experiment)]
    by_emissions = experiment.startswith("esm")
    histories.sort(key=lambda past: (past.experiment.startswith("esm") != by_emissions, past))
    return histories[0] if histories else None


def _find_parent(
    label: Label, experiments: Experiments, pasts: dict[str, list[Label]], reading: Reading
) -> Label | None:
    """`pasts` lists each member's historical experiments."""
    fields = experiments[label]
    stated = _stated_parent(label, fields)
    usual = _usual_history(label.experiment, pasts.get(stated.member, []))
    parent = stated if stated.experiment else usual
    if parent not in experiments:
        # Where scenarios are given without any history, nobody expects them to be joined to one.
        if is_scenario(label.experiment) and (pasts or is_scenario(stated.experiment)):
            absent = parent or Label("historical", stated.member)
            reading.note(str(label), f"stands alone, as its parent {absent} is not in the files.")
        return None
    if parent.member != label.member:
        reading.note(str(label), f"continues {parent}, which its files name as their parent.")
    if is_scenario(label.experiment):
        return parent  # even across a gap, which is then refused: a file must be missing
    # Any other experiment may branch from a parent that it names, but must follow one it does not.
    end = _last_month(experiments[parent])
    earliest = _first_month(experiments[parent]) if stated.experiment else end
    return parent if earliest < _first_month(fields) <= end + 12 else None


def _find_lineages(experiments: Experiments, reading: Reading) -> dict[Label, list[Label]]:
    """Return each run's experiments, the oldest first. A history that leads on is no run itself."""
    pasts: dict[str, list[Label]] = {}
    for label in experiments:
        if is_past(label.experiment):
            pasts.setdefault(label.member, []).append(label)
    parents = {
        label: _find_parent(label, experiments, pasts, reading)
        for label in experiments
        if not is_history(label.experiment)
    }
    continued = set(parents.values())
    lineages = {}
    for label in experiments:
        if is_past(label.experiment) and label in continued:
            continue
        lineage = [label]
        while (parent := parents.get(lineage[0])) and parent not in lineage:
            lineage.insert(0, parent)
        lineages[label] = lineage
    return lineages


# Which fields make up each run.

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
    roles = {MEAN, RAIN, *map(role_of, source.names)}
    variables = "|".join([*held, names_pattern(*sorted(roles & BY_ROLE.keys()))])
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
        for label, lineage in _find_lineages(experiments, reading).items()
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


# All runs must come from one model, or the gap between two would be taken for variability.


def may_be_one_model(first: str, second: str) -> bool:
    """Either name may be unknown, or have more to it, such as an institute or a regional model."""
    return bare_name(first) in bare_name(second) or bare_name(second) in bare_name(first)


def _examples(fields: list[Field], label: Callable[[Field], str]) -> list[str]:
    """Return 'label (file)' for each distinct label, whatever its case and punctuation."""
    found: dict[str, str] = {}
    for field in sorted(fields, key=lambda field: (label(field), field.source.name)):
        if label(field):
            found.setdefault(bare_name(label(field)), f"{label(field)} ({field.source.name})")
    return list(found.values())


def _refuse_several(fields: list[Field], what: str, label: Callable[[Field], str]) -> str:
    """Return the one label that the fields have, or '' if they have none."""
    examples = _examples(fields, label)
    if len(examples) > 1:
        raise EmulatorError(
            f"The files come from different {what}: {listing(examples)}. Train one emulator for "
            "each, on its own files or members."
        )
    return min(filter(None, map(label, fields)), default="")


def one_esm(fields: list[Field]) -> str:
    """Return the name of the climate model, of which there must be just one."""
    driving = _refuse_several(fields, "driving models", lambda f: f.pedigree.driving_model)
    esm = _refuse_several(fields, "climate models", lambda f: f.identity.esm)
    # Yields and river flow have a model each, so only the fields of one variable must agree.
    for own in grouped(fields, lambda field: field.name).values():
        _refuse_several(own, "impact models", lambda f: f.pedigree.impact_model)
    return f"{esm} driven by {driving}" if driving else esm


def check_one_version(fields: list[Field], reading: Reading) -> None:
    """Versions of one model may have climates of their own, but are often close enough to pool."""
    physics = _examples(fields, lambda f: f.pedigree.physics and f"p{f.pedigree.physics}")
    versions = _examples(fields, lambda f: f.pedigree.version)
    for what, examples in (("physics versions", physics), ("versions", versions)):
        if len(examples) > 1:
            reading.accepted.refuse_unless(
                "unlike-runs",
                f"The runs come from different {what} of the model: {listing(examples)}. Where "
                "their climates differ, the difference would be taken for variability. Train one "
                "emulator for each.",
            )
