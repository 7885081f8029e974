"""Spans of consecutive years, which the package holds as a `range`.

The command line imports this module before it shows its help, so it must not import numpy.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any

from emulator.core.messages import EmulatorError, option

if TYPE_CHECKING:
    from emulator.core.arrays import Array

LAST_YEAR = 99_999

# What a user may give: a range, the first and last year, or every year.
Years = range | Sequence[int]


def year_range(years: Any, keyword: str = "years") -> range:
    """Turn the years that a user gave for `keyword` into a range, or refuse them.

    Two years, in a tuple, list or array, are the first and the last. One number is one year.
    """
    span = years if isinstance(years, range) else _listed_span(years)
    flag = option(keyword)
    if not span or span.step != 1 or span.start < 0:
        raise EmulatorError(
            f"{flag} takes consecutive years that are not negative. Give a first and a last year, "
            f"in that order: 1981-2010, or (1981, 2010) in Python. It got {years!r:.80}."
        )
    if span[-1] > LAST_YEAR:
        raise EmulatorError(f"{flag} ends in {span[-1]}, but the last possible is {LAST_YEAR}.")
    return span


def _listed_span(years: Any) -> range | None:
    if hasattr(years, "values") and hasattr(years.values, "tolist"):  # pandas and xarray
        years = years.values
    if hasattr(years, "tolist"):  # numpy
        years = years.tolist()
    listed = years if isinstance(years, Sequence) else [years]
    if not listed or not all(is_whole(year) for year in listed):
        return None
    consecutive = all(later == year + 1 for year, later in pairwise(listed))
    if not (consecutive or len(listed) == 2):
        return None
    return range(int(listed[0]), int(listed[-1]) + 1)


def is_whole(value: object) -> bool:
    """Recognise Python's and NumPy's integers, but not True and False."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def parse_span(text: str) -> range:
    """Read '2015-2100', or '2015' alone. Raise ValueError for anything else."""
    match = re.fullmatch(r"\s*(?P<first>\d+)\s*(?:[-–:]\s*(?P<last>\d+)\s*)?", text)
    if not match:
        raise ValueError(text)
    first = int(match["first"])
    last = int(match["last"] or first)
    if last < first:
        raise ValueError(text)
    return range(first, last + 1)


def span_text(years: "Sequence[int] | Array") -> str:
    """Write years as '2015-2100'."""
    return f"{years[0]}-{years[-1]}"


def covers(outer: range, inner: range) -> bool:
    """Tell whether every year of `inner` is in `outer`."""
    return outer.start <= inner.start and inner.stop <= outer.stop


def cut(values: "Array", span: range, years: range) -> "Array":
    """Return the rows for `years` of an array that has one row for each year of `span`."""
    return values[years.start - span.start : years.stop - span.start]
