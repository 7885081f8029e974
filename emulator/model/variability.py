"""Where a member's variability comes from: a weight for each EOF in each year.

The weights times the loadings are normal scores for every column at once. The ways to draw them
are listed in `VARIABILITIES`: our multipliers, and fldgen's phases (Link et al. 2019).

For the phases, each EOF's series over a training run is taken as a sum of waves. Shifting every
wave by a random phase gives a new series with the same spectrum, and so the same memory. It has
the length of the run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from emulator.core.arrays import Array
from emulator.core.samples import MOST_SAMPLES
from emulator.model import eofs, multipliers


@dataclass(frozen=True, eq=False)
class Record:
    """The training years, as the EOFs see them."""

    modes: Array  # (samples, modes): the stored whole numbers, as float64
    runs: list[Array]  # the samples of each run, in order
    chains: multipliers.Chains


class Variability(Protocol):
    longest_span: ClassVar[int]  # of years to draw at once. Spans join up, to the bit.

    def weights(self, seed: int, members: Sequence[int], years: range) -> Array:
        """Return (members, years, modes) in float64, in the units of the stored modes."""
        ...


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The default, for any number of years. See the module `multipliers`."""

    record: Record

    longest_span: ClassVar[int] = 4096

    def weights(self, seed: int, members: Sequence[int], years: range) -> Array:
        weights = eofs.weigh(self.record.chains.draw(seed, members, years), self.record.modes)
        weights /= multipliers.UNIT
        return weights


@dataclass(frozen=True, eq=False)
class Phases:
    """fldgen's methods, for as many years as each training run has."""

    record: Record
    shared: bool

    longest_span: ClassVar[int] = MOST_SAMPLES  # any run, whole

    def weights(self, seed: int, members: Sequence[int], years: range) -> Array:
        modes = self.record.modes
        series = modes[np.array(self.record.runs)] * np.sqrt(len(modes))
        streams = (multipliers.random_stream(seed, member) for member in members)
        return np.array([randomise(series, self.shared, stream) for stream in streams])


def randomise(series: Array, shared: bool, random: np.random.Generator) -> Array:
    """Turn the runs' EOF series (runs, years, modes) into a new one (years, modes).

    Independent phases keep each EOF's power spectrum, averaged over the runs. Shared ones shift
    all EOFs of one run, drawn at random, alike at each frequency, which keeps cross-spectra too.
    """
    runs, years, modes = series.shape
    if shared:
        spectrum = np.fft.rfft(series[random.integers(runs)], axis=0)
    else:
        power = np.abs(np.fft.rfft(series, axis=1)) ** 2
        spectrum = np.sqrt(power.mean(0))
    turns = random.random((len(spectrum), 1 if shared else modes))
    # The mean, and the fastest wave of an even length, are real: they can only change their sign.
    real = [0, -1] if years % 2 == 0 else [0]
    turns[real] = np.rint(turns[real]) / 2
    return np.fft.irfft(spectrum * np.exp(2j * np.pi * turns), years, axis=0)


VARIABILITIES: dict[str, Callable[[Record], Variability]] = {
    "multipliers": Multipliers,
    "phases": partial(Phases, shared=False),
    "shared-phases": partial(Phases, shared=True),
}
