"""The keywords of the methods that generate, in groups. Each is a flag of the command too."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, TypedDict

from emulator.base.messages import EmulatorError
from emulator.domain.years import Years
from emulator.io.runs import check_keywords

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
