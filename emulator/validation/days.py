"""Compare generated days with a daily record.

Members are made for the record's own years, calendar and cells, and are given its gaps, so each
statistic means the same in both. A difference is then judged against the record's sampling error.
That is found twice, and the larger counts: by drawing the record's years again at random, which
misses any rare year that the record lacks, and from the members, which lean on one weather.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil

import numpy as np
import xarray as xr

from emulator.adjust.adjusting import check_history
from emulator.api.emulator import Emulator
from emulator.core.arrays import Array, tiles
from emulator.core.geometry import same_cells
from emulator.core.grid import Grid, unit_vectors
from emulator.core.messages import (
    EmulatorError,
    counted,
    holding_messages,
    listing,
    log,
    option,
    track,
)
from emulator.core.samples import Variable
from emulator.core.threads import Pool, serial_blas
from emulator.core.variables import MEAN, RAIN
from emulator.core.years import span_text
from emulator.days import matching
from emulator.days.weather import WeatherHeader, WeatherStore
from emulator.generate.call import Call
from emulator.generate.monthly import source_for
from emulator.generate.request import Part
from emulator.generate.selection import choose_region
from emulator.io.runs.record import Record
from emulator.model.header import Header
from emulator.model.history import adjusted_history
from emulator.validation import day_statistics
from emulator.validation.day_statistics import EXTREMES, Sites, Summaries
from emulator.validation.result import (
    CURVES,
    Measurements,
    as_curves,
    in_order,
    label_lines,
    label_maps,
    with_facts,
)
from emulator.validation.scores import SCORES, SEASONS, Family, Key
from emulator.validation.survey import driven_by
from emulator.validation.verdicts import JURY, Line, judge

TILE_CELLS = 64
GROUP_BYTES = 2**25  # of the members' days that one thread holds
LONG_PERIODS = (50, 100, 200)  # years, which only all members together reach
SAME_DAYS = 0.3  # two records whose changes from day to day correlate more have the same weather
SAME_LUCK = 0.2  # see `_chance`: at most this is left where all was learnt from the record itself


def compare_days(
    emu: Emulator, weather: WeatherStore, record: Record, header: WeatherHeader, call: Call
) -> xr.Dataset:
    """Return the result of `validate` for a `record` that `header` describes.

    call: holds the members, and any region and global mean that the user has given.
    """
    sampling = call.sampling
    assert sampling is not None
    model = emu._store.header
    members = len(sampling.members)
    variables = _shared_variables(model, weather.header, header, record.plan.described)
    call = replace(
        call,
        years=header.years,
        calendar=header.calendar,
        sampling=replace(sampling, members=range(max(members, JURY))),
        variables=[variable.name for variable in variables.values()],
        units={variable.name: variable.units for variable in variables.values()},
        region=_shared_cells(model.grid, weather.header.grid, record, call.region),
    )
    part = _plan(emu, record, call)
    for note in record.reader.reading.notes():
        log.warning("%s", note)

    survey = DaySurvey(record, header, variables, part, members)
    survey.run()
    is_learnt = survey.was_learnt(weather)
    chance = _chance(header.years, weather.header.years, is_learnt)
    for adjustment in model.adjustments[-1:]:
        chance = max(chance, _chance(header.years, adjustment.years, is_same_record=True))

    result = xr.merge(
        [
            label_lines(_lines(survey, chance), list(variables.values())),
            label_maps(_maps(survey, chance), survey.grid),
            _curves(survey),
        ]
    )
    return with_facts(result, emu._store, sampling, _cautions(model, result)).assign_attrs(
        independent=int(not is_learnt),
        held_out_years=len(header.years),
        held_out=span_text(header.years),
        held_out_files=listing(record.plan.files),
        weather_years=span_text(weather.header.years),
        weather_hash=weather.hash,
        frequency="daily",
        cells=survey.grid.size,
    )


# What the emulator, the weather and the record have in common.


def _shared_variables(
    model: Header, weather: WeatherHeader, record: WeatherHeader, files: str
) -> dict[str, Variable]:
    """Return the variables to score by role, named as in the output, in the record's units."""
    own = {variable.name: variable for variable in model.variables}
    roles = matching.match_roles(weather, model.variables)
    given = {role: own[name] for role, name in roles.items()}
    made = matching.with_companions(weather, given)
    shared = {
        role: replace(made[role], units="mm day-1" if role == RAIN else variable.units)
        for role, variable in record.offered.items()
        if role in made
    }
    others = listing(one.name for role, one in record.offered.items() if role not in made)
    if not shared:
        raise EmulatorError(
            f"The record ({files}) holds {others}, and the weather has days of "
            f"{listing(variable.name for variable in made.values())}. Say which is which with "
            f"{option('columns', 'OLD=NEW')}."
        )
    if others:
        log.warning("%s", f"{others}: not scored, as the weather has no such days.")
    return shared


def _shared_cells(model: Grid, weather: Grid, record: Record, region: object) -> Array | None:
    """Return a mask of the model's cells in the region that both others have, or None for all."""
    inside, _ = choose_region(model, region)
    wanted = np.arange(model.size) if inside is None else inside
    lat, lon = model.lat[wanted], model.lon[wanted]
    shared = wanted[(same_cells(record.grid, lat, lon) >= 0) & (same_cells(weather, lat, lon) >= 0)]
    if not len(shared):
        raise EmulatorError(
            f"The record ({record.plan.described}) lies at {record.grid.extent()}, the weather at "
            f"{weather.extent()}, and the emulator at {model.only(wanted).extent()}. They share no "
            "cell. Put the emulator on the record's cells with `adjust`, and learn the weather "
            "there."
        )
    if region is None and len(shared) < record.grid.size:
        log.warning(
            "%s",
            f"{record.plan.described}: {len(shared):,} of its {counted(record.grid.size, 'cell')} "
            "are scored. The emulator or the weather lacks the others.",
        )
    if len(shared) == model.size:
        return None
    return np.isin(model.cell_at(), shared).reshape(model.shape)


def _plan(emu: Emulator, record: Record, call: Call) -> Part:
    """Plan the members in a world as warm as the record's, which is found as `adjust` finds it."""
    model = emu._store.header
    if call.has_driver:
        (part,) = emu._parts(call)
        return part
    check_history(model, record.plan, call, record.reader.reading)
    with holding_messages():
        (part,) = emu._parts(driven_by(adjusted_history(model, record.plan.years), call))
    return part


# Measure the record and all members, one tile of cells at a time.


class DaySurvey:
    """Measures the record, its resampled years and every member in the same way."""

    def __init__(
        self,
        record: Record,
        header: WeatherHeader,  # of the record
        variables: dict[str, Variable],  # by role, in the units that are scored
        part: Part,
        members: int,  # how many make the curves and maps
    ) -> None:
        request = part.request
        self.record = record
        self.header = header
        self.variables = variables
        self.members = members
        self.grid = request.grid
        self.source = source_for(part.store, request)
        self.draws = self.source.draws(request.members)
        self.fields = {field.variable.name: place for place, field in enumerate(request.fields)}
        self.record_cells = same_cells(header.grid, self.grid.lat, self.grid.lon)
        years = len(header.years)
        # Those of the record's ranked years, and then longer ones.
        longer = [period for period in LONG_PERIODS if period > years + 1]
        self.periods = np.append((years + 1) / np.arange(years, 0, -1), longer)
        # All cells and variables draw the same years, so what they share is sampled as one.
        self.resamples = np.random.default_rng(0).integers(years, size=(len(self.draws), years))

        # What `run` finds. Curves are area means (runs, points), by season or by return period.
        self.measured = Measurements(members)
        self.resampled = Measurements(members)  # with members that scatter as the resamples do
        self.curves: dict[Key, Array] = defaultdict(lambda: np.zeros(()))
        self.pooled: dict[Key, Array] = defaultdict(lambda: np.zeros(()))  # all members as one run

    def run(self) -> None:
        cells = self.grid.size
        spans = np.array_split(np.arange(cells), ceil(cells / TILE_CELLS))  # none has a lone cell
        with Pool() as pool, serial_blas():
            found = track(pool.map(self._measure, spans), "Validating", len(spans))
            for span, (measured, resampled) in zip(spans, found, strict=True):
                self._add(span, measured, resampled)

    def was_learnt(self, weather: WeatherStore) -> bool:
        """Tell whether the weather was learnt from some of these very days, by the first cell."""
        theirs = weather.header
        years = np.intersect1d(self.header.years, theirs.years)
        (cell,) = same_cells(theirs.grid, self.grid.lat[:1], self.grid.lon[:1])
        tile, row = divmod(int(cell), theirs.tile_width)
        for role in self.variables:
            stored = theirs.roles.index(MEAN if theirs.is_distance(role) else role)
            learnt = _changes(weather.block(stored, tile).scores[:, row].ravel(), theirs, years)
            own = _changes(self._observed(role, np.arange(1))[:, 0], self.header, years)
            if own @ learnt > SAME_DAYS * np.linalg.norm(own) * np.linalg.norm(learnt):
                return True
        return False

    def _observed(self, role: str, cells: Array) -> Array:
        """Return the record's float32 (days, cells), with NaN in the gaps."""
        own = self.header.variable(role)
        ascending, order = np.unique(self.record_cells[cells], return_inverse=True)
        days = self.record.take(own.name, ascending)[:, order]
        scale, offset = matching.daily_change(own, self.variables[role].units)
        return np.asarray(days.clip(own.kind.lowest, own.kind.highest) * scale + offset, "f4")

    def _measure(self, cells: Array) -> tuple[Summaries, Summaries]:
        """Return the statistics of the record and then the members, and those of the resamples."""
        sites = self._sites(cells)
        real = {one.name: self._observed(role, cells)[None] for role, one in self.variables.items()}
        size = max(1, GROUP_BYTES // sum(days.nbytes for days in real.values()))
        groups = tiles(len(self.draws), size)
        own = day_statistics.summarise(real, sites)
        measured = [_statistics_and_maxima(own, sites)]
        for days in self._generated(cells, groups, real):
            measured.append(_statistics_and_maxima(day_statistics.summarise(days, sites), sites))
        resampled = []
        for group in groups:
            drawn = {key: values[0, self.resamples[group]] for key, values in own.items()}
            resampled.append(day_statistics.statistics(drawn, sites))
        return _joined(measured), _joined(resampled)

    def _sites(self, cells: Array) -> Sites:
        points = unit_vectors(self.grid.lat[cells], self.grid.lon[cells])
        nearest = (points @ points.T - 3 * np.eye(len(cells))).argmax(1)
        return Sites(
            names={role: variable.name for role, variable in self.variables.items()},
            month_edges=self.header.month_edges,
            is_northern=self.grid.lat[cells] >= 0,
            neighbour=nearest if len(cells) > 1 else None,
        )

    def _generated(
        self, cells: Array, groups: list[slice], real: Mapping[str, Array]
    ) -> Iterator[dict[str, Array]]:
        """Yield each group's days (members, days, cells), with the gaps of the `real` ones."""
        gaps = {name: np.flatnonzero(np.isnan(days)) for name, days in real.items()}
        with Pool(1) as alone:  # The threads are spread over the tiles already.
            for group in groups:
                draws = self.draws[group]
                made = {name: np.empty((len(draws), *real[name].shape[1:]), "f4") for name in real}
                outs = {self.fields[name]: days for name, days in made.items()}
                self.source.fill(
                    alone, draws, outs, np.arange(len(cells)), first_cell=int(cells[0])
                )
                for name, days in made.items():
                    days.reshape(len(days), -1)[:, gaps[name]] = np.nan
                yield made

    def _add(self, cells: Array, measured: Summaries, resampled: Summaries) -> None:
        area = self.grid.area[cells] / self.grid.area.sum()
        for key, values in measured.items():
            if key.score in EXTREMES:
                weights = EXTREMES[key.score] * area
                together = values[1 : self.members + 1].reshape(1, -1, len(cells))
                for sums, maxima in ((self.curves, values), (self.pooled, together)):
                    levels = day_statistics.ranked_levels(maxima, self.periods)
                    sums[key] = sums[key] + levels @ weights
                continue
            self.measured.add(key, values, area)
            errors = resampled[key] - resampled[key][:JURY].mean(0)
            like_members = values[1 : JURY + 1].mean(0) + errors
            self.resampled.add(key, np.concatenate([values[:1], like_members]), area)
            if values.ndim == 3:
                self.curves[key] = self.curves[key] + values @ area


def _changes(days: Array, header: WeatherHeader, years: Array) -> Array:
    """Return the changes from day to day in some years, on the dates that every calendar has."""
    starts = header.month_edges[:-1].reshape(-1, 12)[years - header.years.start]
    months = days[starts.reshape(-1, 1) + np.arange(28)].astype("f8")
    return np.asarray(np.nan_to_num(np.diff(months).ravel()))


def _statistics_and_maxima(found: Summaries, sites: Sites) -> Summaries:
    maxima = {key: values for key, values in found.items() if key.score in EXTREMES}
    return day_statistics.statistics(found, sites) | maxima


def _joined(groups: Sequence[Summaries]) -> Summaries:
    return {key: np.concatenate([group[key] for group in groups]) for key in groups[0]}


# Judge what was found, and label it.


def _chance(scored: range, learnt: range, is_same_record: bool) -> float:
    """Return the variance between the statistics of two spans of years, over that of the first.

    It is 2 for two halves of a record, and 0 for the same years of the same record.
    """
    shared = len(set(scored) & set(learnt)) if is_same_record else 0
    return 1 + (len(scored) - 2 * shared) / len(learnt)


def _lines(survey: DaySurvey, chance: float) -> dict[Key, Line]:
    """Never allow less than the record's own error, but more where other years were learnt."""
    keys = in_order(survey.measured.tallies)
    years = len(survey.header.years)
    lines = {}
    for key in keys:
        score = SCORES[key.score]
        # Extremes that come from the record share its luck, so more lines bring no false alarms.
        tries = 1 if chance <= SAME_LUCK and score.family is Family.EXTREME else len(keys)
        both = [
            judge(measured.tallies[key], score, max(chance - 1, 0), years, tries)
            for measured in (survey.measured, survey.resampled)
        ]
        lines[key] = min(both, key=lambda line: line.excess)
    return lines


def _maps(survey: DaySurvey, chance: float) -> dict[Key, Array]:
    maps = {}
    for key in in_order(survey.measured.maps):
        difference, allowed = survey.measured.map(key, max(chance - 1, 0))
        _, by_resamples = survey.resampled.map(key, max(chance - 1, 0))
        maps[key] = np.array([difference, np.maximum(allowed, by_resamples)])
    return maps


def _curves(survey: DaySurvey) -> xr.Dataset:
    """Give the seasons of the scores that have them, and each extreme's return levels."""
    seasonal = [key for key in survey.curves if key not in survey.pooled]
    by_season = as_curves([survey.curves[key] for key in seasonal], survey.members)
    curves = xr.Dataset(
        {"by_season": (("curve", "seasonal", "season"), by_season)},
        {"curve": list(CURVES), "seasonal": list(map(str, seasonal)), "season": list(SEASONS)},
    )
    if not (extremes := list(survey.pooled)):
        return curves
    levels = as_curves([survey.curves[key] for key in extremes], survey.members)
    levels[..., len(survey.header.years) :] = np.nan  # one run does not reach these periods
    units = {
        one.name: "mm" if role == RAIN else one.units for role, one in survey.variables.items()
    }
    dims = ("extreme", "return_period")
    return curves.assign(
        return_level=(("curve", *dims), levels),
        pooled_return_level=(dims, np.concatenate(list(survey.pooled.values()))),
    ).assign_coords(
        extreme=list(map(str, extremes)),
        extreme_subject=("extreme", [key.subject for key in extremes]),
        extreme_units=("extreme", [units[key.subject] for key in extremes]),
        return_period=("return_period", survey.periods, {"units": "year"}),
    )


def _cautions(model: Header, result: xr.Dataset) -> list[str]:
    is_off = (result["score"] == "mean") & (result["verdict"] != "pass")
    if model.adjustments or not is_off.any():
        return []
    return [
        f"The means of {listing(result['subject'].values[is_off.values])} are not the record's, "
        "which moves the other scores too. The emulator has the ESM's climate: give it the "
        "record's with `adjust`, and validate that."
    ]
