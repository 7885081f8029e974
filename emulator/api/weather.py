"""The Weather object, and the two ways to get one."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import xarray as xr

from emulator.api import summary
from emulator.core.messages import EmulatorError, log
from emulator.core.threads import thread_limit
from emulator.core.years import Years, year_range
from emulator.days import daily
from emulator.days import file as weather_file
from emulator.days.record import learn_weather
from emulator.days.weather import (
    WeatherInScratch,
    WeatherStore,
    cropped_blocks,
    cropped_header,
)
from emulator.generate.call import check_seed
from emulator.generate.selection import choose_names, cut_out
from emulator.io.files import check_not_learnt_from, check_target, user_path
from emulator.io.runs.reading import Reading, ReadingOptions, check_keywords
from emulator.model.day_change import check_intensification


class Weather:
    """Ten or more years of real days, which fill in monthly means. Immutable.

    It comes from `train_weather` or `load_weather`. Pass it to an emulator as `weather=`.
    """

    def __init__(self, store: WeatherStore) -> None:
        self._store = store

    def __repr__(self) -> str:
        return summary.of_weather(self._store).as_text()

    def _repr_html_(self) -> str:
        return summary.of_weather(self._store).as_html()

    @property
    def hash(self) -> str:
        """Identifies the content. Saving and loading keep it."""
        return self._store.hash

    @property
    def path(self) -> Path | None:
        """The file that it reads from, which must stay in place, or None if it was not loaded."""
        return self._store.path

    def facts(self) -> dict[str, Any]:
        """Return what `emulator info --json` prints."""
        return summary.of_weather(self._store).facts

    def daily(
        self,
        monthly: xr.Dataset | xr.DataArray,
        seed: int | None = None,
        threads: int | None = None,
        *,
        intensification: float | None = None,
    ) -> xr.Dataset:
        """Return days ([member], time, <space>) that average to the `monthly` means.

        monthly: means over `time` on the weather's cells, with `units`. NaN gives days of NaN.
        seed: with a member's id, it decides among the real months that would fit. Without one,
            one is drawn, reported and kept in `attrs`.
        intensification: how much heavier wet days get for each K of warming; 0.055 by default.

        The weather's other variables come along.
        """
        seed = check_seed(seed)
        rate = check_intensification(intensification)
        with thread_limit(threads):
            return daily.fill_in(self._store, monthly, seed, rate, threads)

    def reduce(self, variables: str | Sequence[str] | None = None, region: Any = None) -> "Weather":
        """Return a weather of fewer variables or cells. Its analogues are chosen to suit those."""
        header = self._store.header
        cells, grid = cut_out(header.grid, region)
        cells = np.arange(grid.size) if cells is None else cells
        roles = {variable.name: role for role, variable in header.offered.items()}
        names = choose_names(list(roles), variables, "The weather has")
        part = cropped_header(header, [roles[name] for name in names], grid)
        return Weather(WeatherInScratch(part, cropped_blocks(self._store, part, cells)))

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a weather file."""
        target = user_path(path)
        check_not_learnt_from(target, self._store.header.provenance["files"])
        check_target(target, overwrite)
        weather_file.write(self._store.header, self._store.blocks(), target, overwrite)


def train_weather(
    sources: Any,
    variables: str | Sequence[str] | None = None,
    years: Years | None = None,
    *,
    kinds: Mapping[str, Any] | None = None,
    threads: int | None = None,
    **options: Unpack[ReadingOptions],
) -> Weather:
    """Learn a weather from one daily record of ten years or more, observed or simulated.

    sources: a path, glob, folder, Dataset or DataFrame, or a list of them. Files may be station
        tables, and "power:LAT,LON" is NASA POWER's record of a place.
    place: where a table was measured, as (lat, lon); for several, {station: (lat, lon)} or a table.
    elevation: in m, or {station: m}.
    variables: those to keep; by default all that vary in time and space.
    years: a range, or (first, last); by default all whole years.
    drop_incomplete: leave out the cells that lack over a tenth of their days.
    kinds, temperature, axes, units, calendar and stamps override guesses, as in `train`.
    """
    check_keywords(options, ReadingOptions)
    reading = Reading.from_keywords(variables, threads, kinds=kinds, **options)
    with thread_limit(threads):
        store = learn_weather(sources, None if years is None else year_range(years), reading)
    for note in store.header.provenance["notes"]:
        log.warning("%s", note)
    return Weather(store)


def load_weather(path: str | PathLike[str]) -> Weather:
    """Open a weather file. Its tiles are read, and checked, as they are needed."""
    return Weather(weather_file.WeatherFile(user_path(path)))


def store_of(weather: object) -> WeatherStore:
    """Return the store behind the keyword `weather=`: a Weather, or the path of its file."""
    if isinstance(weather, str | PathLike):
        weather = load_weather(weather)
    if not isinstance(weather, Weather):
        raise EmulatorError(
            f"weather= takes a weather or the path of its file, not {type(weather).__name__}. "
            "Learn one from daily data with emulator.train_weather."
        )
    return weather._store
