"""New variability as a random blend of the training years.

Give each training year a random weight, its *multiplier*, and add the years up. The sum is a year
that never happened, with the real years' patterns in space and coupling between variables.

Fresh multipliers each year would leave no memory. So next year each multiplier moves on to the
following training year, and changes only a little. If this year is much like 1997, the next is
much like 1998, and a drought or an El Niño runs its course. The years that hand their multipliers
on form a *chain*.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import sqrt

import numpy as np

from emulator.core.arrays import Array
from emulator.kernels.compiling import kernel, lean_kernel

# Along a chain, ξ(t+1, s+1) = 2ρ·ξ(t, s) - ρ²·ξ(t-1, s-1) + INNOVATION·ε, with unit variance.
RHO = 0.87
LAG_1 = 2 * RHO / (1 + RHO * RHO)  # the correlation from one step to the next
INNOVATION = sqrt((1 - LAG_1 * LAG_1) * (1 - RHO * RHO * RHO * RHO))
UNEXPLAINED = sqrt(1 - LAG_1 * LAG_1)  # the spread of a multiplier, given the one beside it
LONGEST_CHAIN = 256  # years
BLOCK = 32  # years that share one random stream
UNIT = 2**12  # multipliers are returned as round(ξ * UNIT), so that their products are exact


@dataclass(frozen=True, eq=False)
class Chains:
    """Which sample follows which."""

    predecessor: Array  # (samples,): the sample of the year before, or -1 at the head of a chain
    longest: int

    @classmethod
    def link(cls, runs: Iterable[Array], samples: int) -> "Chains":
        """Link each run's samples. Where a history branches, only the first branch inherits."""
        predecessor = np.full(samples, -1)
        followed = set()
        for run in runs:
            for earlier, later in pairwise(run.tolist()):
                if earlier < later and earlier not in followed and predecessor[later] < 0:
                    predecessor[later] = earlier
                    followed.add(earlier)
        depth = np.ones(samples, int)
        for sample in np.flatnonzero(predecessor >= 0):
            depth[sample] = depth[predecessor[sample]] % LONGEST_CHAIN + 1
        predecessor[depth == 1] = -1
        return cls(predecessor, int(depth.max()))

    @cached_property
    def _normals_per_row(self) -> int:
        """One for each sample, and one more for each head, which also needs a year before."""
        return len(self.predecessor) + int(np.count_nonzero(self.predecessor < 0))

    def draw(self, seed: int, members: Sequence[int], years: range) -> Array:
        """Return whole-number multipliers (members, years, samples), as float64.

        The noise belongs to the calendar year. The recursion starts one longest chain early, by
        when every chain has restarted, so any window of years is exactly a slice of a longer one.
        """
        samples = len(self.predecessor)
        start = years.start - self.longest + 1
        noise = np.empty((len(members), BLOCK, self._normals_per_row))
        state = np.zeros((len(members), 2, samples))
        out = np.empty((len(members), len(years), samples))
        for block in range(start // BLOCK, (years.stop - 1) // BLOCK + 1):
            first_year = block * BLOCK
            rows = min(BLOCK, years.stop - first_year)
            key = block % 2**32  # blocks before year 0 wrap around
            for member, own in zip(members, noise, strict=True):
                random_stream(seed, member, key).standard_normal(out=own[:rows])
            first_row = max(0, start - first_year)
            _advance(noise, first_row, rows, self.predecessor, state, out, first_year - years.start)
        return out

    def draw_smooth(self, seed: int, members: Sequence[int], rows: int) -> Array:
        """Return whole numbers (members, rows, samples) like `draw`'s, but smooth along chains."""
        noise = np.empty((len(members), rows, self._normals_per_row))
        for member, own in zip(members, noise, strict=True):
            # A key of three numbers, unlike any year's.
            random_stream(seed, member, 0, 0).standard_normal(out=own)
        out = np.empty((len(members) * rows, len(self.predecessor)))
        _along_chains(noise.reshape(len(out), -1), self.predecessor, out)
        return np.asarray(np.rint(out * UNIT)).reshape(len(members), rows, -1)


def random_stream(seed: int, *key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


def smoothed_power(predecessor: Array, series: Array) -> Array:
    """Return the variance of each series (samples, columns) when weighted by a smooth draw."""
    power = (series**2).sum(0)
    # Pairs of samples on one chain, which move a year further apart in each round.
    later = np.arange(len(series))
    earlier = later
    for apart in range(1, LONGEST_CHAIN):
        linked = predecessor[earlier] >= 0
        later = later[linked]
        earlier = predecessor[earlier[linked]]
        correlation = RHO**apart * (1 + apart * (1 - RHO**2) / (1 + RHO**2))
        power += 2 * correlation * (series[later] * series[earlier]).sum(0)
    return np.asarray(power)


@kernel
def _advance(
    noise: Array, first: int, stop: int, predecessor: Array, state: Array, out: Array, offset: int
) -> None:
    """Step each member's multipliers through the years `first` to `stop` of a block of `noise`.

    state: (members, 2, samples), the multipliers now and a year before.
    offset: the row of `out` at which the block starts. The years that lie within `out` are stored.
    """
    for member in range(len(noise)):
        now, before = state[member, 0], state[member, 1]
        for year in range(first, stop):
            _next_year(noise[member, year], predecessor, now, before)
            if offset + year >= 0:
                for sample in range(len(now)):
                    out[member, offset + year, sample] = np.rint(now[sample] * UNIT)


@lean_kernel
def _next_year(noise: Array, predecessor: Array, now: Array, before: Array) -> None:
    spare = len(noise)
    # Downwards, so that a predecessor still holds last year's state when it is read.
    for sample in range(len(predecessor) - 1, -1, -1):
        earlier = predecessor[sample]
        fresh = noise[sample]
        if earlier < 0:
            spare -= 1
            now[sample] = fresh
            before[sample] = LAG_1 * fresh + UNEXPLAINED * noise[spare]
        else:
            now[sample] = _step(now[earlier], before[earlier], fresh)
            before[sample] = now[earlier]


@kernel
def _along_chains(noise: Array, predecessor: Array, out: Array) -> None:
    """Run the same recursion down each chain within one row of `out`, and not through time."""
    samples = len(predecessor)
    before = np.empty(samples)
    for row in range(len(out)):
        now = out[row]
        spare = samples
        for sample in range(samples):
            earlier = predecessor[sample]
            fresh = noise[row, sample]
            if earlier < 0:
                now[sample] = fresh
                before[sample] = LAG_1 * fresh + UNEXPLAINED * noise[row, spare]
                spare += 1
            else:
                now[sample] = _step(now[earlier], before[earlier], fresh)
                before[sample] = now[earlier]


@kernel
def _step(now: float, before: float, fresh: float) -> float:
    return 2 * RHO * now - RHO * RHO * before + INNOVATION * fresh
