"""The keywords of the methods that generate, in groups. Each is a flag of the command too."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

from emulator.core.messages import EmulatorError, listing, log, option
from emulator.core.years import Years
from emulator.generate.request import Request
from emulator.model.header import Header
from emulator.model.reading import check_keywords

Members = int | Iterable[int]  # a count, or ids
Variability = Literal["multipliers", "phases", "shared-phases"]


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


class Zero(TypedDict, total=False):
    """What counts as zero warming."""

    baseline: Years | None
    reference: float | Mapping[str, float] | None  # by name, for several ESMs


class Reading(Zero, total=False):
    """How a driver is read, and put on the ESM's temperature scale."""

    select: Mapping[str, Any] | None
    smoothing: int
    first_year: int | None


class Noise(TypedDict, total=False):
    """What is added to the forced response."""

    independent: bool | None
    uncertainty: bool
    weather: Any  # a Weather, or the path of its file


class OwnPredictors(TypedDict, total=False):
    """What a model that was trained with the user's own predictors needs beside the driver."""

    predictors: Mapping[str, Any] | None


class ResidualOptions(Selection, Reading, OwnPredictors, total=False):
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
    ("weather",): (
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


def stated(options: Mapping[str, Any]) -> list[str]:
    """Name the options that ask for something. None, 0 and {} are how one asks for nothing."""
    return [
        name
        for name, value in options.items()
        if value is not None and (not isinstance(value, Real | Mapping) or value)
    ]


def given(options: Mapping[str, Any], group: type) -> dict[str, Any]:
    """Return the options of one group that are not None."""
    return {
        name: value
        for name, value in options.items()
        if name in group.__annotations__ and value is not None
    }


# --- Which members are meant: their ids, their seed, and the kind of their variability.

MOST_MEMBERS = 1_000_000  # in one request
ID_LIMIT = 2**31
SEED_BITS = 63


@dataclass(frozen=True)
class Sampling:
    """The random part of a request, checked."""

    members: list[int]
    seed: int
    variability: str

    def applied_to(self, request: Request, header: Header, own: Iterable[object] = ()) -> Request:
        """Add the members to a request. With labels in `own`, their weather is its own."""
        _check_lengths(header, self.variability, request.years)
        attrs = request.attrs | {"seed": self.seed, "variability": self.variability}
        if header.fit_error and request.driver:
            attrs["uncertainty"] = int(request.uncertainty)
        seed = self.seed
        for label in own:
            seed = own_seed(seed, label)
            attrs["own_seed"] = seed
        return replace(
            request, attrs=attrs, members=self.members, seed=seed, variability=self.variability
        )


def check_sampling(members: Members, seed: int | None, variability: str) -> Sampling:
    """Check the three, and draw a seed if there is none."""
    ids = _member_ids(members)
    known = get_args(Variability)
    if variability not in known:
        raise EmulatorError(f"variability is one of {listing(known)}, not {variability!r}.")
    return Sampling(ids, check_seed(seed), variability)


def check_seed(seed: int | None) -> int:
    """Return the user's seed, or else one that is drawn and reported."""
    if seed is None:
        seed = secrets.randbits(SEED_BITS)
        log.warning(
            f"Drew the seed {seed}. Pass it as {option('seed')} to get these members again."
        )
    if not (is_whole(seed) and 0 <= seed < 2**SEED_BITS):
        raise EmulatorError(f"The seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    return int(seed)


def own_seed(seed: int, label: object) -> int:
    """Derive the seed of one pathway, level or ESM from the user's.

    It depends on the label and not on a position, so adding a pathway changes no other.
    """
    digest = hashlib.sha256(f"{seed}/{label}".encode()).digest()
    return int.from_bytes(digest[:8], "little") >> (64 - SEED_BITS)


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _member_ids(members: Any) -> list[int]:
    if is_whole(members):
        ids: range | list[Any] = range(members)
    elif isinstance(members, range):
        ids = members
    elif isinstance(members, Iterable):
        ids = list(members)
    else:
        ids = []
    if ids[MOST_MEMBERS:]:  # a slice, because `len` fails on a vast range
        raise EmulatorError(f"Ask for at most {MOST_MEMBERS:,} members at a time.")
    if not ids or not all(is_whole(member) and 0 <= member < ID_LIMIT for member in ids):
        raise EmulatorError(
            "members must be a count from 1, or ids from 0 to 2**31 - 1 such as "
            f"range(100, 200), not {members!r:.80}."
        )
    repeated = [member for member, count in Counter(ids).items() if count > 1]
    if repeated:
        raise EmulatorError(f"Member {listing(repeated)} is asked for twice. Give each id once.")
    return [int(member) for member in ids]


def _check_lengths(header: Header, variability: str, years: range) -> None:
    """The phase methods reshuffle a whole training run, so they give that many years."""
    lengths = {len(run.years) for run in header.runs}
    if variability != "multipliers" and lengths != {len(years)}:
        raise EmulatorError(
            f"Variability '{variability}' needs training runs of one length, and gives that "
            f"length. The runs have {listing(sorted(lengths))} years, and {len(years)} "
            f"were asked for. Cut them to match with {option('years')}, or use 'multipliers'."
        )
