"""The numbers that stand for a missing value where a file does not say so: -999 and the like.

All readers start from `CODES`. They differ in what a mistake would cost, and so in how much more
they suspect, and in what else they ask of a number before they take it as missing.
"""

import re
from functools import cache

import numpy as np

from emulator.core.arrays import Array

_NINES = [float(f"{'9' * whole}.{'9' * part}") for whole in range(2, 11) for part in range(4)]
_INTEGER_ENDS = [2**15 - 1, 2**15, 2**16 - 1, 2**31]
_OF_EITHER_SIGN = np.array([*_NINES, *_INTEGER_ENDS])
_POWERS_OF_TEN = 10.0 ** np.arange(8, 19)

# All are float32, as a file may have rounded them.
CODES = np.r_[_OF_EITHER_SIGN, -_OF_EITHER_SIGN, -9.99, -9.999, -888, -8888, -7777].astype("f4")

# A series skips a code that lies far from its other values. It may have only a few of those, so
# numbers that a pathway can reach, such as 888 ppm or 1e9 tonnes, are not among them.
CODES_IN_SERIES = np.r_[CODES, 9.99, 9.999].astype("f4")

# A field has values enough to show whether a number lies apart, or is too common, so it tries more.
CODES_IN_FIELDS = np.r_[CODES, -9.9, 888, 8888, _POWERS_OF_TEN, -_POWERS_OF_TEN].astype("f4")


@cache
def codes_beyond(greatest: float) -> Array:
    """Return the codes in fields that lie outside 0 to `greatest`, where a cell may well rest."""
    is_beyond = np.less(CODES_IN_FIELDS, 0) | np.greater(CODES_IN_FIELDS, greatest)
    return np.asarray(CODES_IN_FIELDS[is_beyond])


def is_surely_a_code(cell: str) -> bool:
    """Tell -99, -999.9 and so on, which no station measures, without a look at the other values."""
    return bool(re.fullmatch(r"-99+([.,]9*0*)?", cell))


def declared_codes(preamble: str) -> set[float]:
    """Read what a table's header declares, as in "missing values are 9999"."""
    stated = re.findall(r"(?:missing|no_?data)[^\n\d]*?(-?\d+(?:\.\d+)?)(?![\d%])", preamble, re.I)
    # Another number there may be a count, as in "missing days: 12".
    return {
        float(code)
        for code in stated
        if re.fullmatch(r"-[\d.]+|[89.]{3,}0*", code) or float(code) in _INTEGER_ENDS
    }
