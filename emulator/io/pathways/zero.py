"""The ESM's absolute temperature at zero warming, to which anomalies and levels are added."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from emulator.base.messages import EmulatorError
from emulator.domain.samples import Run
from emulator.domain.years import span_text
from emulator.io.pathways.temperature import KELVIN_RANGE

PREINDUSTRIAL = range(1850, 1901)  # as the IPCC defines it
REFERENCE = "--reference (reference=), the ESM's absolute temperature in K at zero anomaly"
TELL_ONCE = " To tell the model once, use `emulator preindustrial` (`with_preindustrial`)."


@dataclass(frozen=True)
class Zero:
    kelvin: float
    description: str  # such as "the reference, 287.000 K"


def find_zero(
    runs: Sequence[Run], baseline: range, reference: float | None, preindustrial: float | None
) -> Zero:
    """Return the ESM's temperature over the baseline.

    The `reference` of this call counts first. The `preindustrial` temperature that the model was
    told stands for 1850-1900, and for earlier years that its runs lack. Else the runs say.
    """
    if reference is not None:
        kelvin = check_kelvin(reference, REFERENCE)
        return Zero(kelvin, f"the reference, {kelvin:.3f} K")
    esm = esm_means(runs)
    covered = all(year in esm for year in baseline)
    is_early = baseline.stop <= PREINDUSTRIAL.stop
    if preindustrial is not None and (baseline == PREINDUSTRIAL or (is_early and not covered)):
        return Zero(preindustrial, f"the ESM's pre-industrial temperature, {preindustrial:.3f} K")
    if not covered:
        raise EmulatorError(
            f"The training runs ({min(esm)}-{max(esm)}) do not cover the baseline "
            f"{span_text(baseline)}. Choose a --baseline (baseline=) that they cover, or give "
            f"{REFERENCE}.{TELL_ONCE if is_early else ''}"
        )
    kelvin = float(np.mean([esm[year] for year in baseline]))
    return Zero(kelvin, f"the ESM's mean over {span_text(baseline)}, {kelvin:.3f} K")


def check_kelvin(value: object, meaning: str) -> float:
    """Refuse what cannot be a global mean temperature in K."""
    lowest, highest = KELVIN_RANGE
    if not (isinstance(value, Real) and lowest <= float(value) <= highest):
        raise EmulatorError(f"{value!r} cannot be {meaning}. For °C, add 273.15.")
    return float(value)


def esm_means(runs: Sequence[Run]) -> dict[int, float]:
    """Return the ESM's global mean in each year, in K. A history that runs share counts once."""
    years = np.concatenate([run.years for run in runs])
    samples = np.concatenate([run.samples for run in runs])
    means = np.concatenate([run.global_mean for run in runs])
    weights = 1 / np.bincount(samples)[samples]
    distinct, position = np.unique(years, return_inverse=True)
    averages = np.bincount(position, means * weights) / np.bincount(position, weights)
    return dict(zip(distinct.tolist(), averages.tolist(), strict=True))
