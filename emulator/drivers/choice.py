"""Choose the series that is meant, among all that a source holds.

Simple climate models write many quantities, regions and percentiles into one file. Each series has
labels, such as {"variable": "tas", "region": "World"}. The user's selection counts first. Then each
label ranks its values, and only the best stay. What is still in doubt is refused, never guessed.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

from emulator.core.messages import EmulatorError, choice, listing, option
from emulator.core.variables import MEAN, quantity_of
from emulator.drivers.series import Steps
from emulator.io.rows import number, plain, split_unit

SELECT = option("select")


class Rank(IntEnum):
    """How well a label fits the global mean air temperature. The lowest is taken."""

    BEST = 0
    LIKELY = 1
    RAW = 2  # the AR6 workflow's air temperature before it is matched to the assessed warming
    BLENDED = 3
    UNKNOWN = 4
    UNUSUAL = 5  # a percentile other than the median, or a predictor's region
    UNFIT = 9  # used only if it is selected


Preferences = dict[str, Callable[[str], Rank]]

_OTHER_QUANTITIES = (
    "tgaveq|equilibrium|ohc|co2|ch4|conc|concentrations?|emis|emissions?|forcing|e?rf|heat|"
    "probability|uncertainty|sd|std|pr|precipitation|max|maximum|min|minimum|hottest|coldest|"
    r"deep|sea|layer [1-9]|(t|tas|temp|[ns]h|green)?land|\w*ocean|sst|[ns]h(em)?|"
    r"(?!90[ns])\d\d[ns]|regional|hemispheres?|(ant)?arctic|tropics|tropical|europe|asia|africa|"
    "americas?|australia|oceania"
)
_PLACE_LABELS = (
    *("region", "country", "continent", "hemisphere", "basin", "location", "entity"),
    *("area", "domain", "zone"),
)
_LAYER_LABELS = ("layer", "depth", "plev")
_WORLD = (
    "(the )?(world|global|globe|earth|glb|wld|welt|monde|mundo|all|total)( mean| total)?|"
    "atmos(phere)?|90s 90n"
)
# The first pattern that matches whole words of a name gives its rank.
_QUANTITIES = (
    (Rank.BLENDED, "gmst|blended|land ?(and )?(ocean|sea)"),
    (Rank.UNFIT, _OTHER_QUANTITIES),
    (Rank.RAW, "raw surface temperature"),
    (Rank.BEST, "tas|tgav|gsat|surface air temperature|surface annualmeantemp"),
    (Rank.LIKELY, "temp|temperatur[ea]?|warming|anomaly|gmt|global|world|t2m"),
)
# What predictors usually are. A series that names one of these is no stand-in for another.
_AGENTS = (
    "aerosols?|aer|s?aod|so[24x]|sul(f|ph)(ur|ate)s?|bc|soot|volc(ano|anic|anoes)?",
    "co2|carbon dioxide",
    "ch4|methane",
    "n2o|nitrous oxide",
    "o3|ozone",
    "solar|tsi",
    "land ?use|luc|cropland",
    "enso|nino ?\\d*",
)
_TEMPERATURE_UNIT = r"(delta[ _]?)?(k|kelvins?|(°|o|deg\w*)?[ _.]?(c|k|cel[cs]ius))\b.*|1|unknown|"
_FAHRENHEIT = r"°\s?f\b|deg(rees?)?[ _]?f(?![a-z])|fahrenheit"  # anywhere in a name
_OTHER_UNIT = r"(°|deg\w*)?[ _]?(f|fahrenheit)|pp[mbt]v?|w ?/?m.*|[gmp][tg] ?c.*|mm.*|%"


def label_key(title: object) -> str:
    """Turn a heading or a dimension's name into the key of a label."""
    key = split_unit(str(title))[0]
    return "unit" if key == "units" else key


@lru_cache(maxsize=4096)
def fold(label: str) -> str | float:
    """Make labels equal that differ only in case or spacing, or as spellings of a number."""
    value = number(label)
    if value is not None:
        return value
    return " ".join(plain(label).casefold().split()).rstrip(".")


@lru_cache(maxsize=4096)
def _quantity_rank(name: str) -> Rank:
    if re.fullmatch(_OTHER_UNIT, split_unit(name)[1], re.I):
        return Rank.UNFIT
    if re.search(_FAHRENHEIT, plain(name), re.I):
        return Rank.UNFIT
    if is_other_temperature(split_unit(name)[0]):
        return Rank.UNFIT
    words = _words(name)
    ranks = (rank for rank, pattern in _QUANTITIES if re.search(rf"\b({pattern})\b", words))
    return next(ranks, Rank.UNKNOWN)


def is_other_temperature(name: str) -> bool:
    """Recognise a temperature other than the air's mean, such as its maximum or the sea's."""
    known = quantity_of(name)
    return known is not None and known.units == "K" and known.role not in (MEAN, "ts")


def names_temperature(name: str) -> bool:
    """Tell whether a heading plainly names the global mean temperature."""
    return _quantity_rank(name) <= Rank.LIKELY


def are_other_agents(*names: str) -> bool:
    """Tell whether two names plainly speak of different forcings, as `aerosol` and `ch4` do."""
    first, second = (
        {agent for agent in _AGENTS if re.search(rf"\b({agent})\b", _words(split_unit(name)[0]))}
        for name in names
    )
    return bool(first and second) and first.isdisjoint(second)


def _words(label: str) -> str:
    return re.sub(r"[\W_]+", " ", plain(label).casefold()).strip()


def _unit_rank(unit: str) -> Rank:
    return Rank.BEST if re.fullmatch(_TEMPERATURE_UNIT, plain(unit), re.I) else Rank.UNFIT


def _preferring(pattern: str, otherwise: Rank = Rank.UNUSUAL) -> Callable[[str], Rank]:
    """Rank first the labels that match, and next the series that lack the label."""

    def rank(value: str) -> Rank:
        folded = fold(value)
        text = f"{folded:g}" if isinstance(folded, float) else _words(folded)
        if re.fullmatch(pattern, text):
            return Rank.BEST
        return otherwise if value else Rank.LIKELY

    return rank


FOR_ANY_QUANTITY: Preferences = {
    "region": _preferring(_WORLD),
    "layer": _preferring("0|surface"),
    "percentile": _preferring("50|median|"),
    "quantile": _preferring(r"0\.5|median|"),
}
FOR_TEMPERATURE: Preferences = {
    "variable": _quantity_rank,
    "column": _quantity_rank,
    "unit": _unit_rank,
    "quantity": _preferring("", Rank.UNFIT),  # given where attributes tell of another temperature
    **FOR_ANY_QUANTITY,
    **dict.fromkeys(_PLACE_LABELS, _preferring(_WORLD, Rank.UNFIT)),
    **dict.fromkeys(_LAYER_LABELS, _preferring("0|surface", Rank.UNFIT)),
}


Labels = dict[str, str]
Likeness = Callable[[str, str], bool]  # whether a label is the one that is wanted
QUANTITY_LABELS = ("variable", "column")
_PERCENTILE = re.compile(  # at the end of a name: "|50.0th Percentile", "_p95" or " median"
    r"(?:^|[|_ ])"
    r"(?:(?P<long>[\d.]+)(?:st|nd|rd|th)?[ _]?(?:percentile|%)|p(?P<short>\d\d?)|median)$",
    re.I,
)


@dataclass(frozen=True, eq=False)
class Candidate:
    """One of a source's series, which is read only if it is chosen."""

    labels: Labels
    read: Callable[[], Steps]

    def label(self, key: str) -> str:
        return self.labels.get(key, "")


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The series of a source that are still in question."""

    name: str  # of the source
    candidates: list[Candidate]
    picks: Labels  # the labels that were selected to get here
    notes: tuple[str, ...] = ()
    can_select: bool = True  # whether the user has that option here

    @classmethod
    def of(cls, name: str, candidates: list[Candidate]) -> "Shortlist":
        labelled = [replace(one, labels=_with_percentile(one.labels)) for one in candidates]
        return cls(name, labelled, {})

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for one in self.candidates for key in one.labels))

    @property
    def source(self) -> str:
        """Describe the source and what was picked from it."""
        picks = ", ".join(f"{key}={value}" for key, value in self.picks.items())
        return f"{self.name} ({picks})" if picks else self.name

    def values(self, key: str) -> list[str]:
        return list(dict.fromkeys(one.label(key) for one in self.candidates))

    def differing(self) -> dict[str, list[str]]:
        """Return the labels that tell the series apart, with their values."""
        return {key: self.values(key) for key in self.keys if len(self.values(key)) > 1}

    def key(self, typed: str) -> str:
        """Return the label that the user means. "variable" and "column" stand for each other."""
        key = label_key(typed)
        synonyms = QUANTITY_LABELS if key in QUANTITY_LABELS else ()
        for known in (key, *synonyms):
            if known in self.keys:
                return known
        raise EmulatorError(
            f"{self.name} has no label {typed!r} for {SELECT} or {option('each')}. "
            f"Its labels are: {listing(self.keys, 20) or 'none'}."
        )

    def selected(self, select: Mapping[str, object] | None) -> "Shortlist":
        """Keep the series that have all the user's labels."""
        if not isinstance(select, Mapping | None):
            raise EmulatorError(f'{SELECT} takes labels and values, such as {{"run_id": 0}}.')
        shortlist = self
        for typed, value in (select or {}).items():
            shortlist = shortlist._with_label(self.key(typed), str(value))
        return shortlist

    def _with_label(self, key: str, value: str) -> "Shortlist":
        """Keep the series whose label is `value` or, failing that, has it between bars."""
        kept = self._closest(key, value, (_is_exactly, _is_spelt_alike, _has_between_bars))
        if not kept:
            raise EmulatorError(
                f"{self.name} has no series with {key}={value}. For {key}, {SELECT} can "
                f"pick: {listing(self.values(key), 20)}."
            )
        return replace(self, candidates=kept, picks=self.picks | {key: value})

    def named(self, name: str) -> "Shortlist":
        """Keep the series that have `name` as any of their labels. If none has, keep them all."""
        key = self.key_with(name, self.differing())
        if key is None:
            return self
        kept = self._closest(key, name, _NAME_TESTS)
        return replace(self, candidates=kept, picks=self.picks | {key: kept[0].label(key)})

    def key_with(self, name: str, keys: Iterable[str]) -> str | None:
        """Return the first of these labels under which some series has `name`."""
        return next((key for key in keys if self._closest(key, name, _NAME_TESTS)), None)

    def _closest(self, key: str, wanted: str, tests: Sequence[Likeness]) -> list[Candidate]:
        """Return all series whose label passes the first of the `tests` that any passes."""
        for test in tests:
            passing = [one for one in self.candidates if test(one.label(key), wanted)]
            if passing:
                return passing
        return []

    def preferred(self, preferences: Preferences, each: str | None = None) -> "Shortlist":
        """Set aside other quantities, regions, layers and percentiles, unless the user chose."""
        chosen_by_user = {each}
        if each in QUANTITY_LABELS:
            chosen_by_user.add("percentile")  # it is part of each name
        for key in self.picks:
            # One part of a name, such as the climate model, may still leave several quantities.
            if key not in QUANTITY_LABELS or len(self.values(key)) == 1:
                chosen_by_user.add(key)
        shortlist = self
        keys = self.keys
        for key, rank in preferences.items():
            if key in keys and key not in chosen_by_user:
                shortlist = shortlist._best(key, rank)
        return shortlist

    def _best(self, key: str, rank: Callable[[str], Rank]) -> "Shortlist":
        """Keep the series whose label `key` ranks best, and note what that leaves out."""
        ranks = {value: rank(value) for value in self.values(key)}
        best = min(ranks.values())
        kept = [value for value in ranks if ranks[value] == best]
        others = [value or "(none)" for value in ranks if ranks[value] != best]
        picked_by_name = any(label in self.picks for label in QUANTITY_LABELS)
        # To pick a quantity says nothing of where it holds.
        is_place = key in _PLACE_LABELS + _LAYER_LABELS
        if best == Rank.UNFIT and (is_place or not picked_by_name):
            remedy = f"pass {_select_option(key, kept[0])}" if self.can_select else "relabel it"
            raise EmulatorError(
                f"{self.name} seems to hold no global-mean air temperature in K or °C: its {key} "
                f"is {listing(kept)}. To use it all the same, {remedy}."
            )
        notes = list(self.notes)
        if others:
            hint = f" {SELECT} picks another." if self.can_select else ""
            notes.append(
                f"{self.name}: took {key} {listing(kept)} and set aside {listing(others)}.{hint}"
            )
        if best == Rank.BLENDED:
            notes.append(
                f"{self.name}: {kept[0]} may blend in sea temperatures, which warm less than air."
            )
        if best == Rank.UNUSUAL and any(kept) and not picked_by_name:
            notes.append(f"{self.source}: took {key} {listing(kept)}, as there is no other.")
        candidates = [one for one in self.candidates if ranks[one.label(key)] == best]
        return replace(self, candidates=candidates, notes=tuple(notes))

    def split(self, key: str) -> dict[str, "Shortlist"]:
        """Return one shortlist for each value of a label, in the source's order."""
        groups: dict[str, list[Candidate]] = {}
        for candidate in self.candidates:
            groups.setdefault(candidate.label(key), []).append(candidate)
        return {
            value: replace(self, candidates=group, picks=self.picks | {key: value})
            for value, group in groups.items()
        }

    def read(self) -> Steps:
        """Read the one series that is left, or refuse to choose among several."""
        if len(self.candidates) > 1:
            raise self._several()
        steps = self.candidates[0].read()
        return replace(steps, notes=steps.notes + self.notes)

    def _several(self) -> EmulatorError:
        count = len(self.candidates)
        differing = self.differing()
        if not differing:
            return EmulatorError(
                f"{self.name} holds {count} series with the same labels. Rename them."
            )
        # Advise the label that narrows most and, of those, is quickest to type.
        key = max(differing, key=lambda key: (len(differing[key]), -len(differing[key][0])))
        options = "; ".join(f"{key}: {listing(values)}" for key, values in differing.items())
        return EmulatorError(
            f"{self.name} holds {count} series ({options}). Pick one, as with "
            f"{_select_option(key, differing[key][0])}, or generate for all with "
            f"{choice('each', key)}."
        )


def each_temperature(shortlist: Shortlist, typed: str) -> dict[str, Shortlist]:
    """Return the temperature for each value of a label, and note the values that have none."""
    key = shortlist.key(typed)
    best = shortlist.preferred(FOR_TEMPERATURE, key)
    found = set(best.values(key))
    lacking = [value for value in shortlist.values(key) if value not in found]
    if lacking:
        note = f"{best.name}: no such series exists for {key} {listing(lacking)}."
        best = replace(best, notes=(*best.notes, note))
    groups = best.split(key)
    return {value: groups[value] for value in shortlist.values(key) if value in found}


def _is_exactly(label: str, wanted: str) -> bool:
    return label == wanted


def _is_spelt_alike(label: str, wanted: str) -> bool:
    return fold(label) == fold(wanted)


def _has_between_bars(label: str, wanted: str) -> bool:
    return fold(wanted) in map(fold, label.split("|"))


def _has_same_words(label: str, wanted: str) -> bool:
    """Overlook punctuation, and a unit, as in "aerosol (W m-2)"."""
    words = label_key(wanted)
    return bool(words) and label_key(label) == words


_NAME_TESTS = (_is_exactly, _is_spelt_alike, _has_same_words)


def _with_percentile(labels: Labels) -> Labels:
    """Give the percentile at the end of a long name a short label of its own."""
    if "percentile" in labels:
        return labels
    for key in QUANTITY_LABELS:
        match = _PERCENTILE.search(labels.get(key, ""))
        if match:
            percentile = match["long"] or match["short"] or "50"
            return labels | {"percentile": percentile.removesuffix(".0")}
    return labels


def _select_option(key: str, value: str) -> str:
    return option("select", shlex.quote(f"{key}={value}"), repr({key: value}))
