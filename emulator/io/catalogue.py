"""Pangeo's catalogue of CMIP6: which models it has, and which of a model's stores to train on.

The catalogue is a table with a row for each Zarr store, which holds one variable of one member of
one experiment. A run may lack a variable, or have it on two grids, in two versions or under another
institution than its history. So stores are chosen by what they hold, and never by their address.
"""

import difflib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

import pandas as pd

from emulator.core.messages import EmulatorError, counted, listing, option
from emulator.io.downloads import fetch, is_url, plain_address, without_secrets
from emulator.io.files import user_path
from emulator.io.runs.names import MEMBER, bare_name, tidy_experiment

CATALOGUE = "https://storage.googleapis.com/cmip6/pangeo-cmip6.csv"
CATALOGUE_VARIABLE = "EMULATOR_CMIP6_CATALOGUE"
MAX_AGE = 30 * 86_400  # seconds, after which the server is asked whether it has changed
BLOCK = 2**22  # bytes of the catalogue that are searched at a time
PREFIX = "cmip6:"

VARIABLES = ("tas", "pr")
HISTORY = "historical"
SCENARIOS = ("ssp126", "ssp245", "ssp370", "ssp585")  # ScenarioMIP's first tier
MONTHLY_TABLES = ("Amon", "Lmon", "LImon", "Emon", "AERmon", "Omon", "SImon")  # the first wins
COLUMNS = {
    "source_id": "model",
    "experiment_id": "experiment",
    "member_id": "member",
    "table_id": "table",
    "variable_id": "variable",
    "grid_label": "grid",
    "zstore": "address",
    "version": "version",
}

# The licences in the stores are those of their day, and the modelling centres have relaxed them
# since. These are the current ones, by how a model's name starts, from WCRP's CMIP6_CVs.
LICENCES = {
    "CC0 1.0": "GISS-",
    "CC BY 4.0": (
        "4AOP ACCESS- ARTS- AWI- BCC- CAM-MPAS CAMS- CanESM5 CAS- CESM CIESM CMCC- CNRM- E3SM- "
        "EC-Earth3 ECMWF- FGOALS- FIO- GFDL- HadGEM3 HiRAM ICON- IITM- INM- IPSL- KACE- KIOST- "
        "LBLRTM MCM-UA MIROC MPI-ESM MRI- NESM3 NICAM16 NorCPM1 NorESM RRTMG RTE- SAM0- TaiESM1 "
        "UKESM1"
    ),
}

Names = str | Iterable[str]
Location = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Cmip6:
    """A CMIP6 model's runs, as a source of training data. Nothing is fetched until it is read."""

    name: str
    experiments: tuple[str, ...] = ()  # if none, the history and the main scenarios
    members: int | tuple[str, ...] = 1
    catalogue: Location = None

    def __str__(self) -> str:
        return PREFIX + self.name


class Entry(NamedTuple):
    """One row of the catalogue."""

    model: str
    experiment: str
    member: str
    table: str
    variable: str
    grid: str
    address: str
    version: str
    catalogue: str  # its URL or absolute path

    def location(self) -> str:
        """Return the store's URL or path. A relative one counts from the catalogue's folder."""
        if is_url(self.address):
            return self.address
        if is_url(self.catalogue) and not user_path(self.address).is_absolute():
            return urljoin(self.catalogue, self.address)
        return str(Path(self.catalogue).parent / user_path(self.address))

    def __str__(self) -> str:
        """Name the store as CMIP6 names its files."""
        parts = self.variable, self.table, self.model, self.experiment, self.member, self.grid
        return re.sub(r"[^\w.+-]", "-", "_".join(parts))


def cmip6(
    name: str,
    experiments: Names | None = None,
    members: int | Names = 1,
    catalogue: Location = None,
) -> Cmip6:
    """Name a CMIP6 model's monthly runs in Pangeo's archive, as a source for `train`.

    name: the model's source_id, such as "MPI-ESM1-2-LR". `cmip6_models` lists them.
    experiments: by default the history, and those that it has of ssp126, 245, 370 and 585.
    members: how many of the first that have all of these, or their labels, such as "r2i1p1f1".
    catalogue: the URL or path of a mirror's, if not that in EMULATOR_CMIP6_CATALOGUE or Pangeo's.
    """
    chosen: int | tuple[str, ...]
    if isinstance(members, Integral) or (isinstance(members, str) and members.isdecimal()):
        chosen = int(members)
        is_sound = chosen > 0
    else:
        chosen = _names(members) if isinstance(members, Iterable) else ()
        is_sound = bool(chosen) and all(re.fullmatch(MEMBER, label) for label in chosen)
    if not is_sound:
        raise EmulatorError(
            f"{option('members')} takes a count, or labels such as r1i1p1f1, and not {members!r}."
        )
    tidy = dict.fromkeys(map(tidy_experiment, _names(experiments or ())))
    return Cmip6(re.sub(f"(?i)^{PREFIX}", "", name).strip(), tuple(tidy), chosen, catalogue)


def parse_cmip6(text: str, **keywords: Any) -> Cmip6 | None:
    """Read "cmip6:NAME", after which may come experiments and members: "/ssp245/r2i1p1f1".

    keywords: of `cmip6`, for what the text leaves open.
    """
    if not text.lower().startswith(PREFIX):
        return None
    name, _, rest = text[len(PREFIX) :].lstrip("/").partition("/")
    labels = _names(rest.replace("/", ","))
    members = [label for label in labels if re.fullmatch(MEMBER, label)]
    stated = {"members": members, "experiments": [one for one in labels if one not in members]}
    if twice := [key for key in keywords if stated.get(key)]:
        raise EmulatorError(f"{text} names its {twice[0]} already. Leave out --{twice[0]}.")
    keywords.update({key: own for key, own in stated.items() if own})
    return cmip6(name, **keywords)


def _names(given: Names) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given
    words = (word.strip() for text in texts for word in str(text).split(","))
    return tuple(dict.fromkeys(filter(None, words)))


def licence_of(model: str) -> str:
    known = (name for name, starts in LICENCES.items() if model.startswith(tuple(starts.split())))
    return next(known, "unknown")


# Listing what there is


def cmip6_models(variables: Names = VARIABLES, catalogue: Location = None) -> pd.DataFrame:
    """List the CMIP6 models that have these monthly variables in the history or a main scenario.

    Each row has a `model`, its number of members in each experiment, the `member` that
    "cmip6:NAME" would take, and the `licence`.
    """
    names = _names(variables)
    entries = _entries(_read(catalogue, names), names)
    experiments = (HISTORY, *SCENARIOS)
    rows = []
    for model, own in sorted(_by_model(entries).items()):
        runs = _whole_runs(own, names)
        members = [{run.member for run in runs if run.experiment == one} for one in experiments]
        if any(members):
            first = choose(Cmip6(model), own, names)[0].member
            rows.append((model, *map(len, members), first, licence_of(model)))
    return pd.DataFrame(rows, columns=["model", *experiments, "member", "licence"])


def runs_of(source: Cmip6, variables: Names = VARIABLES) -> dict[str, list[str]]:
    """Return the members of each of a model's experiments that have all these variables."""
    names = _names(variables)
    members: dict[str, set[str]] = {}
    for run in _whole_runs(entries_of(source, names), names):
        members.setdefault(run.experiment, set()).add(run.member)
    return {name: sorted(members[name], key=_indices) for name in sorted(members, key=str.lower)}


def _by_model(entries: list[Entry]) -> dict[str, list[Entry]]:
    models: dict[str, list[Entry]] = {}
    for entry in entries:
        models.setdefault(entry.model, []).append(entry)
    return models


# Reading the catalogue


def entries_of(source: Cmip6, variables: Sequence[str]) -> list[Entry]:
    """Return a model's stores of these monthly variables, or say what it or they may be called."""
    rows = _read(source.catalogue, [source.name])
    name = source.name
    if name not in set(rows["model"]):
        name = _true_name(name, _read(source.catalogue, [*variables, *VARIABLES])["model"].unique())
        rows = _read(source.catalogue, [name])
    rows = rows[rows["model"] == name]
    monthly = set(rows["variable"][rows["table"].isin(MONTHLY_TABLES)])
    for variable in variables:
        if variable not in monthly:
            raise EmulatorError(
                f"The catalogue has no monthly {variable} of {name}.{_hint(variable, monthly)} "
                f"Choose others with {option('variables')}. `emulator cmip6 --variables "
                f"{variable}` lists the models that have it."
            )
    return _entries(rows, variables)


def _true_name(typed: str, models: Iterable[str]) -> str:
    """Mend case and punctuation. Anything more might be another model, so it is only suggested."""
    alike = [model for model in models if bare_name(model) == bare_name(typed)]
    if len(alike) == 1:
        return alike[0]
    raise EmulatorError(
        f"The CMIP6 catalogue has no model {typed!r}.{_hint(typed, models)} `emulator cmip6` "
        "(emulator.cmip6_models()) lists those that it has."
    )


def _hint(typed: str, names: Iterable[str]) -> str:
    """Return a question, with a blank before it, if some names are like what was typed."""
    by_bare = {bare_name(name): name for name in sorted(names)}
    starting = [bare for bare in by_bare if bare_name(typed) and bare.startswith(bare_name(typed))]
    close = dict.fromkeys(starting + difflib.get_close_matches(bare_name(typed), by_bare))
    return f" Did you mean {' or '.join(by_bare[bare] for bare in list(close)[:5])}?" * bool(close)


def _read(catalogue: Location, words: Sequence[str]) -> pd.DataFrame:
    """Return the rows in which any of these words occurs."""
    location = plain_address(
        os.fspath(catalogue or os.environ.get(CATALOGUE_VARIABLE) or CATALOGUE)
    )
    name = without_secrets(location)
    parse = partial(_parse, is_gzipped=name.endswith(".gz"))
    try:
        if is_url(location):
            path = fetch(location, check=partial(parse, words=["\0"]), max_age=MAX_AGE).path
        else:
            path = user_path(location).absolute()
        return parse(path, words).assign(catalogue=location if is_url(location) else str(path))
    except (OSError, ValueError) as error:
        raise EmulatorError(
            f"{name} cannot be read as a catalogue ({getattr(error, 'strerror', error)}). "
            f"{option('catalogue')} and {CATALOGUE_VARIABLE} take a CSV file like Pangeo's."
        ) from error


def _parse(path: Path, words: Sequence[str], is_gzipped: bool) -> pd.DataFrame:
    try:
        with gzip.open(path) if is_gzipped else path.open("rb") as file:
            parts = [file.readline()]
            while block := file.read(BLOCK) + file.readline():
                parts += _lines_with(words, block)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(error) from error
    delimiter = chr(max(b",;\t", key=parts[0].count))  # a spreadsheet may have saved a mirror's
    text = io.BytesIO(b"".join(parts))
    rows = pd.read_csv(text, sep=delimiter, skipinitialspace=True, dtype=str, na_filter=False)
    rows.columns = rows.columns.str.strip().str.lower()
    if lacking := set(COLUMNS) - {"version", *rows.columns}:
        raise ValueError(f"it has no column {listing(sorted(lacking))}")
    return rows.reindex(columns=list(COLUMNS), fill_value="").rename(columns=COLUMNS)


def _lines_with(words: Sequence[str], text: bytes) -> list[bytes]:
    """Find the lines in which a word ends. To parse the others would take most of the time."""
    lines = {}
    for word in words:
        for found in re.finditer(re.escape(word.encode()) + rb"(?![\w/-]).*\n?", text):
            start = text.rfind(b"\n", 0, found.start()) + 1
            lines[start] = text[start : found.end()].rstrip(b"\r\n") + b"\n"
    return list(lines.values())


def _entries(rows: pd.DataFrame, variables: Sequence[str]) -> list[Entry]:
    """Return the stores of monthly variables. Of two that hold the same, the better is later."""
    is_wanted = rows["table"].isin(MONTHLY_TABLES) & rows["variable"].isin(variables)
    is_run = rows["member"].str.fullmatch(MEMBER)  # a forecast's is s1960-r1i1p1f1
    entries = map(
        Entry._make, rows[is_wanted & is_run & (rows["address"] != "")].to_numpy().tolist()
    )
    return sorted(
        entries, key=lambda one: (-MONTHLY_TABLES.index(one.table), one.version.lstrip("v"), one)
    )


# Choosing runs


class _Run(NamedTuple):
    experiment: str
    member: str
    grid: str


def _whole_runs(entries: list[Entry], variables: Sequence[str]) -> dict[_Run, list[Entry]]:
    """Return one model's runs that have all the variables on one grid, with the store of each."""
    runs: dict[_Run, dict[str, Entry]] = {}
    for entry in entries:
        runs.setdefault(_Run(entry.experiment, entry.member, entry.grid), {})[entry.variable] = (
            entry
        )
    return {
        run: [own[name] for name in variables]
        for run, own in runs.items()
        if own.keys() >= set(variables)
    }


@cache
def _indices(member: str) -> tuple[int, ...]:
    """Return the realization, initialization, physics and forcing: r10 comes after r2."""
    return tuple(map(int, re.findall(r"\d+", member)))


def choose(source: Cmip6, entries: list[Entry], variables: Sequence[str]) -> list[Entry]:
    """Choose among one model's stores: the same experiments of each member, all on one grid."""
    runs = _whole_runs(entries, variables)
    spelt = {run.experiment.lower(): run.experiment for run in runs}
    asked = [spelt.get(name.lower(), name) for name in source.experiments]
    wanted = asked or [HISTORY, *SCENARIOS]
    held: dict[tuple[str, str], list[str]] = {}  # {(grid, member): its wanted experiments}
    for run in sorted(runs, key=lambda run: (_indices(run.member), run.grid)):  # gn, then gr
        if run.experiment in wanted:
            held.setdefault((run.grid, run.member), []).append(run.experiment)

    offers = []  # (grid, experiments, members), that of the first member first
    for (grid, leader), own in held.items():
        if isinstance(source.members, int):
            # Another physics or forcing is another climate, so members differ only in their r.
            members = [
                member
                for (other_grid, member), theirs in held.items()
                if (other_grid, _indices(member)[1:]) == (grid, _indices(leader)[1:])
                and set(theirs) >= set(own)
            ]
            if len(members) >= source.members:
                offers.append((grid, own, members[: source.members]))
        elif leader == source.members[0]:
            shared = set(own).intersection(*(held.get((grid, one), ()) for one in source.members))
            offers.append((grid, list(shared), list(source.members)))
    offers = [offer for offer in offers if len(offer[1]) >= max(len(asked), 1)]
    if not offers:
        raise _nothing_fits(source, runs, wanted, variables)
    grid, own, members = max(offers, key=lambda offer: _worth(offer[1]))
    chosen = (_Run(name, member, grid) for member in members for name in wanted if name in own)
    return [entry for run in chosen for entry in runs[run]]


def _worth(experiments: list[str]) -> tuple[bool, int]:
    """Rank a member: history and scenarios together are best, and then more scenarios."""
    scenarios = len(set(experiments) - {HISTORY})
    return HISTORY in experiments and scenarios > 0, scenarios


def _nothing_fits(
    source: Cmip6, runs: Iterable[_Run], wanted: Sequence[str], variables: Sequence[str]
) -> EmulatorError:
    members = {name: {run.member for run in runs if run.experiment == name} for name in wanted}
    known = {run.experiment for run in runs}
    lacking = [name for name in source.experiments if name.lower() not in map(str.lower, known)]
    what = f"monthly {listing(variables)} on one grid"
    if lacking:
        problem = f"no run of {lacking[0]} with {what}.{_hint(lacking[0], known)}"
    else:
        asked = source.members
        who = f"{counted(asked, 'member')} of a kind" if isinstance(asked, int) else listing(asked)
        have = "; ".join(
            f"{name} has {listing(sorted(own, key=_indices), 4) or 'none'}"
            for name, own in members.items()
        )
        problem = f"not {who} with {what} in {'each' if source.experiments else 'any'} of: {have}."
    return EmulatorError(
        f"{source} has {problem} `emulator cmip6 {source.name}` lists its runs: choose among them "
        f"with {option('experiments')} and {option('members')}."
    )
