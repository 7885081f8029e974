"""The user's choices for a fit, and their limits. `train` describes them."""

from dataclasses import dataclass, replace
from numbers import Integral, Real

from emulator.core.messages import EmulatorError, listing
from emulator.core.smoothing import SHORTEST_SPAN
from emulator.interp.tables import FEWEST_KNOTS, MOST_KNOTS
from emulator.model.eofs import COARSEST


@dataclass(frozen=True)
class ResponseShape:
    curved: bool  # has the square of the warming
    derived: bool  # may have the terms of `predictors.DERIVED`
    pooled: bool  # learns from all columns and all members together, not from each alone


RESPONSES = {
    "auto": ResponseShape(curved=True, derived=True, pooled=True),
    "quadratic": ResponseShape(curved=True, derived=False, pooled=False),
    "linear": ResponseShape(curved=False, derived=False, pooled=False),
}
SPREADS = ("warming", "fixed")


@dataclass(frozen=True)
class Settings:
    """How to fit. `tolerance` is in standard deviations, and `smoothing` in years."""

    knots: int = 64
    tolerance: float = 0.02
    response: str = "auto"
    smoothing: int = 50
    spread: str = "warming"

    @property
    def shape(self) -> ResponseShape:
        return RESPONSES[self.response]

    @property
    def spread_changes(self) -> bool:
        return self.spread == "warming"


def checked(settings: Settings) -> Settings:
    """Refuse settings that cannot work; return the rest with plain Python numbers."""
    knots: object = settings.knots
    tolerance: object = settings.tolerance
    smoothing: object = settings.smoothing
    if not (isinstance(knots, Integral) and FEWEST_KNOTS <= int(knots) <= MOST_KNOTS):
        raise _refusal(settings, "knots", f"a whole number from {FEWEST_KNOTS} to {MOST_KNOTS}")
    if not (isinstance(tolerance, Real) and 0 < float(tolerance) <= COARSEST):
        raise _refusal(settings, "tolerance", f"above 0 and at most {COARSEST} standard deviations")
    if not isinstance(smoothing, Integral) or (smoothing and int(smoothing) < SHORTEST_SPAN):
        allowed = f"0 (none) or a whole number of years from {SHORTEST_SPAN}"
        raise _refusal(settings, "smoothing", allowed)
    if settings.response not in tuple(RESPONSES):
        raise _refusal(settings, "response", f"one of {listing(RESPONSES)}")
    if settings.spread not in SPREADS:
        raise _refusal(settings, "spread", f"one of {listing(SPREADS)}")
    return replace(settings, knots=int(knots), tolerance=float(tolerance), smoothing=int(smoothing))


def _refusal(settings: Settings, name: str, allowed: str) -> EmulatorError:
    return EmulatorError(
        f"{name} must be {allowed}, not {getattr(settings, name)!r}. "
        f"The default is {getattr(Settings(), name)}."
    )
