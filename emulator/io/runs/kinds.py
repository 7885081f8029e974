"""Which kind a variable is, and whether its values keep within that kind's limits."""

import re
from math import inf, isfinite
from typing import NamedTuple

from emulator.base.messages import EmulatorError
from emulator.domain.bounds import is_relative_humidity, is_share, physical_bounds, whole_in
from emulator.domain.kinds import ADDITIVE, RATIO, Bounded, Kind
from emulator.domain.units import is_temperature
from emulator.io.flags import option
from emulator.io.runs.fields import Field
from emulator.io.runs.reading import Reading
from emulator.io.runs.variables import is_precipitation

NEVER_NEGATIVE = r"(sfcwind|wind|huss|rsds|dtr|tasrange)(_?adjust)?|yield.*"
MAYBE_A_SHARE = r".*frac(tion)?.*|.*albedo"  # some fractions, such as the evaporative, exceed 1

# How far past a limit values may go and be clipped, as a share of the width of their range.
ROUND_OFF = 1e-3
PAST_A_BOUND = 0.1
SUPERSATURATION = 1.0  # models give relative humidities far above 100% in cold air


class Extent(NamedTuple):
    """What the values of one variable were found to do, in the units of the emulator."""

    least: float
    greatest: float
    vanishes: bool = False  # whether it is zero more and more often as the world warms

    @property
    def is_never_negative(self) -> bool:
        return self.least >= -ROUND_OFF * self.greatest

    def fits(self, whole: float) -> bool:
        return self.is_never_negative and self.greatest <= (1 + PAST_A_BOUND) * whole


def _standard_name(field: Field) -> str:
    return field.source.text(field.name, "standard_name")


def _share(units: str, extent: Extent) -> Bounded | None:
    """Return the limits of a share. If it has no units, its size must tell per cent from parts."""
    stated = whole_in(units)
    wholes = [stated] if stated else [1.0, 100.0] if not units else []
    return next((Bounded(0.0, whole) for whole in wholes if extent.fits(whole)), None)


def _find_bounds(field: Field, units: str, extent: Extent, reading: Reading) -> Bounded:
    """Return the limits of a variable that the user only called "bounded"."""
    if known := physical_bounds(field.name, _standard_name(field), units):
        return known
    remedy = option("kinds", f"{field.name}=LOWEST:HIGHEST")
    if not extent.is_never_negative:
        raise EmulatorError(f"The bounds of {field.name} are unknown. Give them with {remedy}.")
    kind = _share(units, extent) or Bounded(0.0, inf)
    reading.note(field.name, f"taken as {kind}. For other bounds, use {remedy}.")
    return kind


def _suggested(field: Field, units: str, extent: Extent) -> Kind:
    """Guess the kind of a variable that we do not know."""
    if not extent.is_never_negative:
        return ADDITIVE
    named = f"{field.name} {_standard_name(field)}"
    may_be_share = (
        is_share(field.name, _standard_name(field))
        or re.fullmatch(MAYBE_A_SHARE, named.strip(), re.I)
        or whole_in(units) == 100
    )
    if may_be_share and (share := _share(units, extent)):
        return share
    if extent.vanishes:
        return Bounded(0.0, inf)
    # A variable that stays far above zero, such as pressure, gains nothing from being a ratio.
    return RATIO if extent.least <= 0.1 * extent.greatest else ADDITIVE


def find_kind(field: Field, units: str, extent: Extent, reading: Reading) -> Kind:
    """Return the kind that the user asked for, or that the variable is known or seems to be."""
    if field.name in reading.kinds:
        return reading.kinds[field.name] or _find_bounds(field, units, extent, reading)
    if known := physical_bounds(field.name, _standard_name(field), units):
        return known
    if is_precipitation(field):
        return RATIO
    if re.fullmatch(NEVER_NEGATIVE, field.name, re.I) and not extent.vanishes:
        return RATIO
    if is_temperature(units):
        return ADDITIVE
    kind = _suggested(field, units, extent)
    reading.note(field.name, f"its values suggest the kind {kind}. See {option('kinds')}.")
    return kind


def _allowance(field: Field, kind: Kind, extent: Extent) -> tuple[float, float]:
    """Return how far values may lie below and above the kind's limits."""
    if kind == RATIO:
        return ROUND_OFF * extent.greatest, 0.0
    width = kind.highest - kind.lowest
    if not isfinite(width):
        width = extent.greatest - extent.least
    is_humidity = is_relative_humidity(field.name, _standard_name(field))
    return PAST_A_BOUND * width, (SUPERSATURATION if is_humidity else PAST_A_BOUND) * width


def _too_far(field: Field, reach: str, kind: Kind, reading: Reading) -> EmulatorError:
    name = field.name
    if kind == RATIO:
        rule = "a ratio variable cannot be negative"
        other_kind = f"If this one can, use {option('kinds', f'{name}=additive')}."
    else:
        rule = f"it is bounded by {kind.lowest:g} and {kind.highest:g}"
        other_kind = f"For other bounds, use {option('kinds', f'{name}=LOWEST:HIGHEST')}."
    if reading.held_out:
        other_kind = "The emulator was trained so."
    return EmulatorError(
        f"{field.source.name}: {name} goes {reach}, but {rule}. {other_kind} If that is a fill "
        f"value, declare it in the file; if the units are wrong, use {option('units')}."
    )


def needs_clipping(
    kind: Kind, extent: Extent, units: str, lowest: Field, highest: Field, reading: Reading
) -> bool:
    """Refuse values far past the kind's limits, and note those that are only a little past.

    lowest, highest: the fields that hold the least and the greatest value.
    """
    below, above = _allowance(lowest, kind, extent)
    if extent.least < kind.lowest - below:
        raise _too_far(lowest, f"down to {extent.least:.4g} {units}".strip(), kind, reading)
    if extent.greatest > kind.highest + above:
        raise _too_far(highest, f"up to {extent.greatest:.4g} {units}".strip(), kind, reading)
    too_low = extent.least < kind.lowest
    too_high = extent.greatest > kind.highest
    if too_low:
        which = "tiny negative values" if kind == RATIO else f"values below {kind.lowest:g}"
        reading.note(
            lowest.name, f"{which} (down to {extent.least:.2g}) were set to {kind.lowest:g}."
        )
    if too_high:
        reading.note(
            highest.name,
            f"values above {kind.highest:g} (up to {extent.greatest:.4g}) were set to "
            f"{kind.highest:g}.",
        )
    return too_low or too_high
