"""A time axis of days in cftime's calendars, whose dates are made only when they are looked at.

Each date is a Python object that costs five times a site's values on that day, and most of a lazy
run's are never used. So, as pandas' RangeIndex does for numbers, this index finds and cuts spans
without them. For all else it is the CFTimeIndex of its dates.
"""

import gc
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import cftime
import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.years import is_whole

MOST_KEPT_DATES = 400_000  # a thousand years of days, in 50 MB
CFTimeIndex: Any = xr.CFTimeIndex  # which has no types


def date_objects(hours: range | tuple[int, ...], units: str, calendar: str) -> Array:
    """Return cftime's dates, so many hours after that in `units`. Calls in a row share them."""
    make = _objects if 1 < len(hours) <= MOST_KEPT_DATES else _objects.__wrapped__
    return make(hours, units.replace("days", "hours"), calendar).copy()


@lru_cache(maxsize=1)
def _objects(hours: Sequence[int], units: str, calendar: str) -> Array:
    was_collecting = gc.isenabled()
    gc.disable()  # or it searches all of Python's objects again and again, for 40% of the time
    try:
        return np.asarray(cftime.num2date(np.fromiter(hours, np.int64), units, calendar))
    finally:
        if was_collecting:
            gc.enable()


@dataclass(frozen=True)
class Noons:
    """The dates of an index, which its renamed copies share."""

    hours: range  # ascending
    units: str
    calendar: str

    @cached_property
    def objects(self) -> Array:
        return date_objects(self.hours, self.units, self.calendar)


class DayIndex(CFTimeIndex):  # type: ignore[misc]
    """Make one with `of`. Whatever pandas makes from it, or pickles, is a plain CFTimeIndex."""

    _noons: Noons
    _cache: dict[str, Any]  # pandas' own
    dtype = np.dtype(object)

    @classmethod
    def of(cls, noons: Noons, name: Hashable = None) -> "DayIndex":
        index: DayIndex = object.__new__(cls)
        index._noons, index._name, index._cache = noons, name, {}
        return index

    def __len__(self) -> int:
        return len(self._noons.hours)

    def __getitem__(self, key: Any) -> Any:
        noons = self._noons
        if "objects" not in vars(noons):
            if isinstance(key, slice) and (hours := noons.hours[key]) and hours.step > 0:
                return self.of(replace(noons, hours=hours), self.name)
            if is_whole(key):
                return date_objects((noons.hours[key],), noons.units, noons.calendar)[0]
        return super().__getitem__(key)

    def get_slice_bound(self, label: Any, side: str) -> Any:
        if not isinstance(label, str | cftime.datetime):
            return super().get_slice_bound(label, side)
        date = CFTimeIndex([self[0]])._maybe_cast_slice_bound(label, side)
        return (bisect_left if side == "left" else bisect_right)(self, date)

    def get_loc(self, key: Any) -> Any:
        if isinstance(key, str):
            first, stop = self.slice_locs(key, key)
            if first < stop:
                return slice(first, stop)
        return super().get_loc(key)

    # The rest is how pandas reaches an index's values, and makes other indexes from them.

    @property
    def _data(self) -> Array:
        return self._noons.objects

    def _view(self) -> "DayIndex":
        view = self.of(self._noons, self.name)
        view._cache = self._cache
        return view

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return CFTimeIndex(*arguments, **keywords)

    @classmethod
    def _simple_new(cls, *arguments: Any, **keywords: Any) -> Any:
        return CFTimeIndex._simple_new(*arguments, **keywords)

    def __reduce__(self) -> Any:
        return CFTimeIndex, (self._data, self.name)
