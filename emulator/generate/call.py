"""One call of a method that generates, as the user made it.

The methods of an emulator gather their arguments in a `Call`, which knows no model yet. Planning
resolves it into requests. A new keyword is a field of `Call`, an entry in one of the groups at the
end of this file, which say which method takes it, and a flag of the command.
"""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, TypedDict, get_args

import numpy as np

from emulator.core.calendars import CALENDARS
from emulator.core.doubts import Accept, Accepted
from emulator.core.messages import EmulatorError, listing, log, option
from emulator.core.years import Years, is_whole
from emulator.io.runs.reading import check_keywords

Members = int | Iterable[int]  # a count, or ids
Variability = Literal["multipliers", "phases", "shared-phases"]

MOST_MEMBERS = 1_000_000  # in one request
ID_LIMIT = 2**31
SEED_BITS = 63


class Needs(NamedTuple):
    """The variables that a format of files holds, by role, each with its units."""

    format: str
    required: dict[str, str]
    optional: dict[str, str]  # taken where the days have them


@dataclass(frozen=True, eq=False)
class Call:
    """The arguments of `generate` and its kin, under their public names."""

    # What drives the response. With none of the first three, the call is for residuals.
    driver: Any = None
    run: str | None = None
    warming: float | Sequence[float] | None = None
    years: Any = None  # a span, or at warming levels a count too
    each: str | None = None
    select: Mapping[str, Any] | None = None
    baseline: Years | None = None
    reference: Any = None  # K, or {ESM: K}
    smoothing: int | None = None
    first_year: int | None = None
    predictors: Mapping[str, Any] | None = None
    accepted: Accepted = field(default_factory=Accepted)

    # What is added to the response.
    sampling: "Sampling | None" = None  # None for the forced response alone
    residuals: bool = False  # whether the response is left out
    independent: bool | None = None
    uncertainty: bool = True
    weather: Any = None
    intensification: float | None = None  # of rain with warming, in place of the usual rate

    # What the output holds.
    variables: str | Sequence[str] | None = None
    units: Mapping[str, str] | None = None
    calendar: str | None = None  # in place of the model's own
    needs: Needs | None = None  # of a crop model's format, in place of variables and units

    # Where it is, and how it is laid out.
    region: Any = None
    cells: Any = None
    nearest: bool = False
    regions: Any = None
    region_names: str | None = None
    layout: str | None = None
    longitudes: str = "model"

    def __post_init__(self) -> None:
        for name in ("independent", "uncertainty"):
            if (value := getattr(self, name)) not in (True, False, None):
                raise EmulatorError(f"{name} is True or False, not {value!r}.")
        if self.calendar not in (None, *CALENDARS):
            raise EmulatorError(
                f"{option('calendar')} is one of {listing(CALENDARS)}, not {self.calendar!r}."
            )
        if self.intensification is not None and self.weather is None:
            raise EmulatorError(
                f"{option('intensification')} changes the days within a month, so it needs "
                f"{option('weather')}."
            )

    @classmethod
    def from_keywords(cls, *, accept: Accept = None, **keywords: Any) -> Self:
        """Gather a method's arguments. One that is None keeps its default."""
        given = {name: value for name, value in keywords.items() if value is not None}
        return cls(**given, accepted=Accepted.from_keyword(accept))

    @property
    def has_driver(self) -> bool:
        return any(source is not None for source in (self.driver, self.run, self.warming))

    @property
    def is_of_residuals(self) -> bool:
        return self.residuals or not self.has_driver

    @property
    def inputs(self) -> list[Any]:
        """The arguments that may name files."""
        return [self.driver, self.region, self.regions, self.cells, self.predictors, self.weather]

    def stated(self, *names: str) -> list[str]:
        """Return those of the keywords that ask for something. None, 0 and {} ask for nothing."""
        values = {name: getattr(self, name) for name in names}
        return [
            name
            for name, value in values.items()
            if value is not None and (not isinstance(value, Real | Mapping) or value)
        ]


@dataclass(frozen=True)
class Sampling:
    """Which members are meant: their ids, their seed, and the kind of their variability."""

    members: Sequence[int]
    seed: int
    variability: str = "multipliers"
    seed_is_drawn: bool = False

    @classmethod
    def checked(cls, members: Members, seed: int | None, variability: str = "multipliers") -> Self:
        """Check the three, and draw a seed if there is none."""
        ids = member_ids(members)
        known = get_args(Variability)
        if variability not in known:
            raise EmulatorError(f"variability is one of {listing(known)}, not {variability!r}.")
        if seed is None:
            return cls(ids, secrets.randbits(SEED_BITS), variability, seed_is_drawn=True)
        if not (is_whole(seed) and 0 <= seed < 2**SEED_BITS):
            raise EmulatorError(
                f"The seed must be a whole number from 0 to 2**63 - 1, not {seed!r}."
            )
        return cls(ids, int(seed), variability)

    def report(self) -> None:
        """Tell the user a seed that was drawn."""
        if self.seed_is_drawn:
            log.warning(
                f"Drew the seed {self.seed}. Pass it as {option('seed')} to get these members "
                "again."
            )


def check_seed(seed: int | None) -> int:
    """Return the user's seed, or else one that is drawn and reported."""
    sampling = Sampling.checked(1, seed)
    sampling.report()
    return sampling.seed


def own_seed(seed: int, label: object) -> int:
    """Derive the seed of one pathway, level or ESM from the user's.

    It depends on the label and not on a position, so adding a pathway changes no other.
    """
    digest = hashlib.sha256(f"{seed}/{label}".encode()).digest()
    return int.from_bytes(digest[:8], "little") >> (64 - SEED_BITS)


def member_ids(members: Any) -> Sequence[int]:
    """Turn a count or ids into checked ids."""
    ids: Sequence[Any] = []
    if is_whole(members):
        ids = range(members)
    elif isinstance(members, range):
        ids = members
    elif np.iterable(members):
        ids = list(islice(members, MOST_MEMBERS + 1))  # they may never end
    if ids[MOST_MEMBERS:]:  # a slice, because `len` fails on a vast range
        raise EmulatorError(f"Ask for at most {MOST_MEMBERS:,} members at a time.")
    one_of_each_type = {type(member): member for member in ids}.values()
    if not (ids and all(map(is_whole, one_of_each_type)) and 0 <= min(ids) <= max(ids) < ID_LIMIT):
        raise EmulatorError(
            "members must be a count from 1, or ids from 0 to 2**31 - 1 such as "
            f"range(100, 200), not {members!r:.80}."
        )
    if len(set(ids)) < len(ids):
        repeated = [member for member, count in Counter(ids).items() if count > 1]
        raise EmulatorError(f"Member {listing(repeated)} is asked for twice. Give each id once.")
    return list(map(int, ids))


# Which method takes which keywords, for type checkers and for refusals.


class Places(TypedDict, total=False):
    """Where the output is, and how it is laid out."""

    region: Any
    cells: Any
    nearest: bool
    regions: Any
    region_names: str | None
    layout: Literal["grid", "cells", "mean"] | None
    longitudes: Literal["model", "continuous"]


class Selection(Places, total=False):
    """What the output holds."""

    variables: str | Sequence[str] | None
    units: Mapping[str, str] | None
    calendar: str | None


class Zero(TypedDict, total=False):
    """What counts as zero warming, and which doubts about the driver are accepted."""

    baseline: Years | None
    reference: float | Mapping[str, float] | None  # by name, for several ESMs
    accept: Accept


class DriverReading(Zero, total=False):
    """How a driver is read, and put on the ESM's temperature scale."""

    select: Mapping[str, Any] | None
    smoothing: int
    first_year: int | None


class Noise(TypedDict, total=False):
    """What is added to the forced response."""

    independent: bool | None
    uncertainty: bool
    weather: Any  # a Weather, or the path of its file
    intensification: float | None


class OwnPredictors(TypedDict, total=False):
    """What a model that was trained with the user's own predictors needs beside the driver."""

    predictors: Mapping[str, Any] | None


class ResidualOptions(Selection, DriverReading, OwnPredictors, total=False):
    """The keywords of `residuals`."""


class ForcedOptions(ResidualOptions, total=False):
    """The keywords of `forced`."""

    run: str | None
    each: str | None
    warming: float | Sequence[float] | None


class LevelOptions(Selection, Zero, Noise, OwnPredictors, total=False):
    """The keywords of `at_warming`."""


class Options(ForcedOptions, Noise, total=False):
    """The keywords of `generate`, `stream` and `write`."""


class MisplacedKeywordError(EmulatorError, TypeError):
    """A keyword of one method that generates was given to another."""


# Keywords that only some of those methods take, and why the others do not.
NOT_EVERYWHERE = {
    ("lazy",): (
        "Only `generate`, `at_warming` and `residuals` give Dask arrays. `stream` and `write` hold "
        "one member at a time, and the forced response is no larger than one."
    ),
    ("members", "seed", "variability", "independent", "uncertainty"): (
        "It concerns members, and the forced response has none. For members, use `generate`."
    ),
    ("weather", "intensification"): (
        "Days are variability, and the forced response has none. Use `generate`, or fill in the "
        "result with `weather.daily`."
    ),
    ("threads",): "The forced response is computed on one.",
    ("driver", "run", "each", "select", "smoothing", "first_year"): (
        "It concerns a driver, and warming levels have none. For a pathway, use `generate`."
    ),
    ("format", "compression", "keep_bits", "overwrite", "resume", "scheduler"): (
        "It concerns files. To make those, use `write`."
    ),
    ("residuals",): "For the variability alone, use the method `residuals`.",
}


def check_call(method: str, options: Mapping[str, Any], group: type) -> None:
    """Refuse the keywords that a method's group lacks, with the reason if another method has it."""
    for keywords, reason in NOT_EVERYWHERE.items():
        for name in keywords:
            if name in options and name not in group.__annotations__:
                raise MisplacedKeywordError(f"`{method}` takes no {name}=. {reason}")
    check_keywords(options, group)
