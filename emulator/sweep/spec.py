"""Read a sweep.toml, and expand it into combinations of parameter values."""

import glob
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from emulator.core.messages import EmulatorError, listing, warn

Row = dict[str, str]  # {parameter: value}
NAME = re.compile(r"\{([\w-]+)\}")
MOST_JOBS = 100_000
SETTINGS = {"command": list, "files": dict, "values": dict, "exclude": list, "slurm": dict}
SLURM = {"header": str, "tasks": int}
KINDS = {list: "a list", dict: "a table", str: "text in quotes", int: "a whole number"}


@dataclass(frozen=True)
class Spec:
    """What a sweep.toml asks for."""

    command: list[str]
    files: dict[str, str]  # {name: pattern}
    rows: list[Row]  # one per job
    header: str = ""
    tasks: int = 1000  # Slurm's default MaxArraySize is 1001


def read_spec(path: Path) -> Spec:
    """Read and check a sweep.toml. Its patterns of files are relative to its own folder."""
    try:  # floats keep their spelling, so that 0.10 is 0.10 in a path
        content = tomllib.loads(path.read_text("utf-8-sig"), parse_float=str)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise EmulatorError(f"It cannot be read ({cause}). Give a TOML file in UTF-8.") from error
    _check_settings(content, SETTINGS)
    slurm = content.get("slurm", {})
    _check_settings(slurm, SLURM)
    if slurm.get("tasks", 1) < 1:
        raise EmulatorError("[slurm] tasks must be at least 1.")
    command = _texts(content.get("command", []), "command")
    files = {name: _text(pattern, name) for name, pattern in content.get("files", {}).items()}
    tables = {pattern: _matches(pattern, path.parent) for pattern in files.values()}
    for name, values in content.get("values", {}).items():
        if not NAME.fullmatch(f"{{{name}}}"):
            raise EmulatorError(f"{name!r} cannot name a parameter. Use letters, digits, _ and -.")
        tables[f"[values] {name}"] = [{name: text} for text in dict.fromkeys(_texts(values, name))]
    rows = _product(tables)
    misplaced = [name for name in files if name in SETTINGS or name in rows[0]]
    if misplaced:
        raise EmulatorError(f"{listing(misplaced)} cannot name an entry of [files]. Rename it.")
    return Spec(command, files, _without(rows, content.get("exclude", [])), **slurm)


def fill(template: str, row: Mapping[str, str]) -> str:
    """Put values for the names in braces. One pass, so that a value is never a template itself."""
    check_known(NAME.findall(template), row)
    return NAME.sub(lambda name: row[name[1]], template)


def check_known(names: Iterable[str], row: Mapping[str, str]) -> None:
    unknown = [name for name in names if name not in row]
    if unknown:
        raise EmulatorError(
            f"There is no parameter {unknown[0]!r}. The parameters are: {listing(row) or 'none'}."
        )


def label(row: Row) -> str:
    return " ".join(f"{name}={value}" for name, value in row.items()) or "the job"


def _check_settings(table: dict[str, Any], kinds: Mapping[str, type]) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise EmulatorError(f"{key!r} is not a setting here. Use: {listing(kinds)}.")
        if type(value) is not kinds[key]:
            raise EmulatorError(f"{key} must be {KINDS[kinds[key]]}.")


def _text(value: Any, name: str) -> str:
    if type(value) not in (str, int) or "\0" in str(value):
        hint = "Move it above the first [table]." if name in SETTINGS else "Write it in quotes."
        raise EmulatorError(f"{name} holds {value!r}, which is neither text nor a number. {hint}")
    return str(value)


def _texts(values: Any, name: str) -> list[str]:
    if values == []:
        raise EmulatorError(f"{name} is missing or empty. List its items above any other [table].")
    listed = values if isinstance(values, list) else [values]
    return [_text(value, name) for value in listed]


def _matches(pattern: str, root: Path) -> list[Row]:
    """Return the values for which a pattern names a file or folder."""
    parts = NAME.split(str(Path(pattern)))
    texts = parts[::2]  # around the names in braces
    names = parts[1::2]

    def split(path: str, wildcard: str) -> list[tuple[str, str]]:
        found = re.fullmatch(wildcard.join(map(re.escape, texts)), path)
        return list(zip(names, found.groups(), strict=True)) if found else []

    rows = []
    wildcards = re.sub(r"\*+", "*", "*".join(map(glob.escape, texts)))
    for path in sorted(glob.glob(wildcards, root_dir=root)):  # noqa: PTH207 (may be absolute)
        pairs = split(path, "([^/]+)")
        if pairs != split(path, "([^/]+?)"):  # the longest and the shortest matches differ
            raise EmulatorError(
                f"{path} fits {pattern} in more than one way. Rename it, or list the parameters "
                "under [values] and write the path in the command."
            )
        row = dict(pairs)
        repeats_agree = all(row[name] == value for name, value in pairs)
        if row.keys() == set(names) and repeats_agree:
            rows.append(row)
    if not rows:
        raise EmulatorError(
            f"Nothing matches {pattern} in {root.absolute()}. Check its spelling: only names in "
            "braces are wildcards."
        )
    return rows


def _product(tables: dict[str, list[Row]]) -> list[Row]:
    """Combine the tables' rows wherever they agree on the names that they share."""
    rows: list[Row] = [{}]
    for source, table in tables.items():
        joined = (row | other for row in rows for other in table if _agree(row, other))
        rows = list(islice(joined, MOST_JOBS + 1))
        if len(rows) > MOST_JOBS:
            raise EmulatorError(
                f"With {source} there are over {MOST_JOBS:,} jobs. Split the sweep."
            )
        if not rows:
            raise EmulatorError(f"{source} shares no value with the entries before it. Check both.")
    for source, table in tables.items():
        used = {tuple(row[name] for name in table[0]) for row in rows}
        lone = [label(row) for row in table if tuple(row.values()) not in used]
        if lone:
            warn(f"No job has {listing(lone)}: it is in {source}, but not in every other entry.")
    return rows


def _agree(row: Row, other: Row) -> bool:
    return all(row[name] == other[name] for name in row.keys() & other.keys())


def _without(rows: list[Row], exclusions: list[Any]) -> list[Row]:
    excluded = set()
    for exclusion in exclusions:
        if not (isinstance(exclusion, dict) and exclusion):
            raise EmulatorError('exclude must list tables such as { esm = "MIROC5" }.')
        check_known(exclusion, rows[0])
        texts = {name: _texts(values, name) for name, values in exclusion.items()}
        found = {i for i, row in enumerate(rows) if all(row[name] in texts[name] for name in texts)}
        if not found:
            warn(f"The exclusion {exclusion} matches no job. Check its spelling.")
        excluded |= found
    if len(excluded) == len(rows):
        raise EmulatorError("Every job is excluded. Remove an exclusion.")
    return [row for i, row in enumerate(rows) if i not in excluded]
