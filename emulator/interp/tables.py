"""Each column's distribution as a table: quantiles `x` against one shared row of normal scores.

Reading a table from score to `x` is the quantile function, and the other way the CDF. The scores
are evenly spaced, which puts knots in the tails, and spares generation any search.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from emulator.core.arrays import Array, read_only
from emulator.interp.linear import interpolate
from emulator.kernels.compiling import kernel

FEWEST_KNOTS = 16  # fewer distort a desert's mean rain: 8 move it by 71%
MOST_KNOTS = 4096
HIGHEST_LEVEL = np.iinfo("u2").max
QUADRATURE = np.linspace(-6, 6, 241)  # edges of the intervals of z over which moments are summed


class Packed(NamedTuple):
    """The stored form: x = first + step × level."""

    levels: Array  # (columns, knots) uint16, never falling
    scale: Array  # (columns, 2) float32: first, step
    dry: Array  # (columns, 2) float32: the count of dry samples, and the least wet value

    def knots(self, cubed: bool) -> Array:
        """Return x (columns, knots) in float32. `cubed` undoes the packing of cube roots."""
        x = np.empty(self.levels.shape, "f4")
        decode_knots(read_only(self.levels), read_only(self.scale), cubed, x)
        return x


@dataclass(frozen=True, eq=False)
class Tables:
    """Unpacked tables. Their end segments continue, so that records can be broken."""

    x: Array  # (columns, knots)
    y: Array  # (knots,) normal scores

    def quantile(self, p: Array) -> Array:
        """Return the values at the probabilities `p` (..., columns)."""
        return interpolate(self.y.astype("f8"), self.x, ndtri(p))

    def cdf(self, residuals: Array) -> Array:
        """Return the probability of a value at or below `residuals` (..., columns)."""
        x = self.x
        residuals = np.asarray(residuals, "f8")
        p = ndtr(interpolate(x, self.y, residuals))
        # No value lies beyond an end segment that is flat.
        p[(residuals < x[:, 0]) & (x[:, 0] == x[:, 1])] = 0
        p[(residuals >= x[:, -1]) & (x[:, -1] == x[:, -2])] = 1
        return np.asarray(p)

    def moments(
        self, zero_share: Array | float = 0.0, least: Array | float = -np.inf
    ) -> tuple[Array, Array]:
        """Return the mean and the standard deviation (columns,) of the values that they give.

        The lowest `zero_share` of a column's values count as 0, and the others as `least` or more.
        """
        middles = (QUADRATURE[1:] + QUADRATURE[:-1]) / 2
        knots = np.arange(len(self.y), dtype="f8")
        position = interpolate(self.y.astype("f8"), knots, middles)
        segment = position.astype(int).clip(0, len(knots) - 2)
        zero_share, least = (np.full(len(self.x), given, "f8") for given in (zero_share, least))
        sums = np.zeros((2, len(self.x)))
        by_knot = np.ascontiguousarray(self.x.T, "f4")
        _sum_powers(by_knot, segment, position - segment, ndtr(QUADRATURE), zero_share, least, sums)
        mean, squares = sums
        return mean, np.sqrt(np.maximum(squares - mean**2, 0))


def plotting_positions(samples: int) -> Array:
    """Return the probability that each of so many sorted samples stands for."""
    return (np.arange(samples) + 0.5) / samples


def knot_scores(samples: int, knots: int) -> Array:
    """Return the shared scores, with their two ends one step beyond those of the samples."""
    end = -ndtri(0.5 / samples) * (knots - 1) / (knots - 3)
    return np.linspace(-end, end, knots).astype("f4")


def knots_of_samples(ordered: Array, knots: int) -> Array:
    """Return x (columns, knots) for sorted samples (columns, samples)."""
    samples = ordered.shape[1]
    return knots_at(ndtri(plotting_positions(samples)), ordered, samples, knots)


def knots_at(scores: Array, quantiles: Array, samples: int, knots: int) -> Array:
    """Return x (columns, knots) from quantiles (columns, points) at other scores (points,)."""
    inner_scores = np.clip(knot_scores(samples, knots)[1:-1], scores[0], scores[-1])
    return with_ends(at_scores(scores, quantiles, inner_scores).T)


def with_ends(inner: Array) -> Array:
    """Add a knot beyond each end of inner knots (columns, knots - 2).

    It lies on the slope of the table's outer quarter: the last segment alone is too noisy a guide.
    """
    x = np.empty((len(inner), inner.shape[1] + 2))
    x[:, 1:-1] = inner
    quarter = x.shape[1] // 4
    x[:, 0] = x[:, 1] - (x[:, 1 + quarter] - x[:, 1]) / quarter
    x[:, -1] = x[:, -2] + (x[:, -2] - x[:, -2 - quarter]) / quarter
    return np.maximum.accumulate(x, axis=1)  # rounding may have made it fall


def at_scores(scores: Array, quantiles: Array, wanted: Array) -> Array:
    """Read every column at the same scores, giving (wanted, columns)."""
    values = np.broadcast_to(wanted.astype("f8")[:, None], (len(wanted), len(quantiles)))
    return interpolate(scores.astype("f8"), quantiles, values)


def pack(x: Array, step: Array) -> Packed:
    """Round x (columns, knots) to each column's step, or to the finest that 16 bits allow."""
    step = np.maximum(step, (x[:, -1] - x[:, 0]) / HIGHEST_LEVEL)
    levels = np.rint((x - x[:, :1]) / np.where(step > 0, step, 1)[:, None])
    scale = np.stack([x[:, 0], step], 1).astype("f4")
    return Packed(levels.astype("u2"), scale, dry=np.zeros((len(x), 2), "f4"))


@kernel
def decode_knots(levels: Array, scale: Array, cubed: bool, x: Array) -> None:
    for c in range(len(x)):
        first = scale[c, 0]
        step = scale[c, 1]
        for knot in range(x.shape[1]):
            value = np.float32(levels[c, knot]) * step + first
            x[c, knot] = value * (value * value) if cubed else value


@kernel
def _sum_powers(
    x: Array, segment: Array, share: Array, edges: Array, zeros: Array, least: Array, sums: Array
) -> None:
    """Add up the values of tables x (knots, columns), and their squares, between probabilities."""
    first, second = sums[0], sums[1]
    for i in range(len(segment)):
        low, high = x[segment[i]], x[segment[i] + 1]
        for c in range(len(low)):
            value = max(low[c] + share[i] * (np.float64(high[c]) - low[c]), least[c])
            # An interval weighs only its part above the zeros: the jump there can be most of all.
            weight = max(edges[i + 1], zeros[c]) - max(edges[i], zeros[c])
            first[c] += value * weight
            second[c] += value * weight * value
