"""One reading of training files: the user's options, and the notes that it leaves."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, TypedDict, Unpack

from emulator.core.doubts import Accept, Accepted
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.variables import ADDITIVE, RATIO, Bounded, Kind

AXES = ("time", "lat", "lon", "member")
BY_HAND = "--run NAME=GLOB (sources={name: files})"


class _Overrides(TypedDict, total=False):
    """The keywords of every function that reads climate-model files. Each overrides a guess."""

    temperature: str | None  # the variable whose area mean is the global mean temperature
    drop_incomplete: bool  # drop the cells that are missing only at times, and do not refuse them
    axes: Mapping[str, str] | None  # {"time", "lat", "lon" or "member": its name in the files}
    units: Mapping[str, str] | None  # {variable: units}
    columns: Mapping[str, str] | None  # {name in the files: the name to read it by}
    calendar: str | None
    stamps: str | None  # whether times without bounds mark the "start" or the "end" of their step
    accept: Accept  # the keys of doubtful input that is meant


class ReadingOptions(_Overrides, total=False):
    """With two more, for functions that may be given observations."""

    place: Any  # of station tables: (lat, lon), {station: (lat, lon)}, or a table of those
    elevation: float | Mapping[str, float] | None  # m, or {station: m}


class TrainingReadingOptions(_Overrides, total=False):
    """With two more, for functions that have no emulator to take them from."""

    kinds: Mapping[str, Any] | None  # {variable: "additive", "ratio", "bounded" or its two bounds}
    frequency: str | None  # "annual" averages months to years, weighted by their days


class AnyReadingOptions(ReadingOptions, TrainingReadingOptions, total=False):
    pass


def check_keywords(options: Mapping[str, object], allowed: type[Any]) -> None:
    """Refuse a keyword that the TypedDict `allowed` lacks, as Python does for a named one."""
    unknown = set(options) - allowed.__optional_keys__
    if unknown:
        raise TypeError(f"Unexpected keyword argument: {listing(sorted(unknown))}")


def _kind(name: str, given: Any) -> Kind | None:
    """Read one entry of `kinds`. None stands for bounded, with bounds that are yet to be found."""
    if isinstance(given, Kind):
        return given
    named = {"additive": ADDITIVE, "ratio": RATIO, "bounded": None}
    if isinstance(given, str) and given in named:
        return named[given]
    try:
        low, high = given.split(":") if isinstance(given, str) else given
        lowest = -inf if low in ("", None) else float(low)
        highest = inf if high in ("", None) else float(high)
    except (TypeError, ValueError):
        raise EmulatorError(
            f"{option('kinds')} takes additive, ratio, bounded or two bounds (0:100 as a flag, "
            f"(0, 100) in Python), not {given!r}."
        ) from None
    if not lowest < highest or (lowest, highest) == (-inf, inf):
        raise EmulatorError(
            f"The bounds of {name} in {option('kinds')} must be the lowest and then the highest, "
            f"and one of them finite, not {given!r}."
        )
    return Bounded(lowest, highest)


@dataclass(frozen=True)
class Reading:
    """The options that override guesses. Empty ones leave the guess to the reader."""

    variables: tuple[str, ...] = ()
    temperature: str | None = None
    kinds: Mapping[str, Kind | None] = field(default_factory=dict)  # None: find the bounds
    frequency: str | None = None
    axes: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    calendar: str | None = None
    stamps: str | None = None
    place: Any = None
    elevation: float | Mapping[str, float] | None = None
    drop_incomplete: bool = False
    accepted: Accepted = field(default_factory=Accepted)
    threads: int | None = None
    held_out: bool = False  # an emulator has decided the variables, kinds and frequency
    remarks: dict[str, set[str]] = field(default_factory=dict)  # {note: where it applies}
    sparse: set[str] = field(default_factory=set)  # the columns left out for having few values

    @classmethod
    def from_keywords(
        cls,
        variables: str | Iterable[str] | None = None,
        threads: int | None = None,
        held_out: bool = False,
        **options: Unpack[AnyReadingOptions],
    ) -> "Reading":
        """Start a reading from a public function's keywords, where None means "guess"."""
        check_keywords(options, AnyReadingOptions)
        names = (variables,) if isinstance(variables, str) else tuple(variables or ())
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        given["kinds"] = {name: _kind(name, kind) for name, kind in given.get("kinds", {}).items()}
        given["accepted"] = Accepted.from_keyword(given.pop("accept", None))
        return cls(variables=names, threads=threads, held_out=held_out, **given)

    def __post_init__(self) -> None:
        choices: dict[str, tuple[list[str | None], tuple[str, ...]]] = {
            "frequency": ([self.frequency], ("annual", "monthly")),
            "stamps": ([self.stamps], ("start", "end")),
            "axes": (list(self.axes), AXES),
        }
        for name, (values, allowed) in choices.items():
            if wrong := [repr(value) for value in values if value not in (None, *allowed)]:
                raise EmulatorError(f"{option(name)} takes {listing(allowed)}, not {wrong[0]}.")

    def note(self, place: str, text: str) -> None:
        """Record what was assumed, dropped or mended in a file, run or variable."""
        self.remarks.setdefault(text, set()).add(place)

    def notes(self) -> tuple[str, ...]:
        """Return one line for each remark, however many places it applies to."""
        lines = (f"{listing(sorted(places), 3)}: {text}" for text, places in self.remarks.items())
        return tuple(sorted(lines))
