"""The patterns in which columns vary together: empirical orthogonal functions (EOFs).

Rain is skewed and temperature is not, yet their correlation must be kept. So each residual is first
replaced by its *normal score*: the value that has the same rank in a normal distribution. Scores
come from exact ranks and never pass through a table, so the size of the tables cannot move them.

The normal scores of the training years form a matrix Z (samples, columns). It is stored as two
factors: the *modes* U (samples, modes), which say how strong each pattern is in each year, and the
*loadings* UᵀZ/√n, which are the patterns. No pattern is dropped. Both are rounded to small whole
numbers, whose products are exact, so that a member has the same bits on any processor.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from emulator.core.arrays import Array, divide
from emulator.core.messages import EmulatorError
from emulator.core.threads import serial_blas
from emulator.kernels.compiling import kernel

MODE_UNIT = 32767  # U is stored as round(U * MODE_UNIT)
LARGEST_LOADING = 32767
NULL = 1e-6  # of the largest eigenvalue: just above the noise of a float32 Gram matrix
COARSEST = 0.5  # beyond 1/√3, all of a column's loadings could round to 0


class Ranking(NamedTuple):
    ordered: Array  # (columns, samples): the values, ascending
    # (columns, samples) uint16: twice each value's rank. Ties share their mean rank, which is a
    # whole number once doubled.
    doubled_ranks: Array


def rank(values: Array) -> Ranking:
    """Sort and rank values (columns, samples)."""
    ranking = Ranking(np.empty_like(values), np.empty(values.shape, "u2"))
    _rank(values, values.argsort(1), ranking.ordered, ranking.doubled_ranks)
    return ranking


@kernel
def _rank(values: Array, order: Array, ordered: Array, doubled_ranks: Array) -> None:
    columns, samples = values.shape
    for c in range(columns):
        for i in range(samples):
            ordered[c, i] = values[c, np.uint64(order[c, i])]
        first = 0  # of the current group of ties
        for stop in range(1, samples + 1):
            if stop == samples or ordered[c, stop] != ordered[c, first]:
                for i in range(first, stop):
                    doubled_ranks[c, np.uint64(order[c, i])] = first + stop + 1
                first = stop


def normal_scores(doubled_ranks: Array) -> Array:
    """Return Φ⁻¹((rank - ½)/n) in float32, each column centred and of unit variance, or all 0."""
    samples = doubled_ranks.shape[1]
    every_doubled_rank = np.arange(2 * samples + 1).clip(2)  # 0 and 1 never occur
    score_of = ndtri((every_doubled_rank - 1) / (2 * samples)).astype("f4")
    scores: Array = score_of.take(doubled_ranks)
    scores -= scores.mean(1, keepdims=True)
    sd = np.sqrt(np.einsum("cs,cs->c", scores, scores) / samples)
    scores /= np.where(sd > 0, sd, np.inf)[:, None]
    return scores


class Loadings(NamedTuple):
    steps: Array  # (columns, modes) int16
    scale: Array  # (columns, 1) float32: what gives each column's steps unit length


def modes_from_gram(gram: Array) -> Array:
    """Return U (samples, modes) from ZZᵀ (samples, samples), without its null modes."""
    _, vectors = _leading(gram)
    return _signed(vectors)


def modes_from_scores(scores: Array) -> Array:
    """Return the same from scores (columns, samples). Quicker if there are fewer columns."""
    values, vectors = _leading(scores @ scores.T)
    return _signed(scores.T @ vectors / np.sqrt(np.where(values > 0, values, 1)))


def _leading(gram: Array) -> tuple[Array, Array]:
    """Return the eigenvalues that are not null, largest first, and their vectors."""
    values, vectors = np.linalg.eigh(gram)
    count = max(1, int(np.count_nonzero(values > NULL * values[-1])))
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _signed(modes: Array) -> Array:
    """LAPACK's signs are arbitrary: make each mode's largest entry positive."""
    largest = modes[np.abs(modes).argmax(0), np.arange(modes.shape[1])]
    return np.ascontiguousarray(modes * np.where(largest < 0, -1, 1))


def weigh(multipliers: Array, modes: Array) -> Array:
    """Return multipliers (..., samples) @ modes. Every sum is a whole number below 2⁵³."""
    with serial_blas():
        return np.tensordot(multipliers, modes, 1)


def loading_step(tolerance: float, modes: int) -> float:
    """Rounding loadings of unit length to this step moves a score by `tolerance`, rms."""
    return tolerance * sqrt(12 / modes)


def weight_step(tolerance: float, modes: int) -> float:
    """Weights in multiples of this keep every partial sum with the loadings below 2²⁴.

    Such sums are exact in float32. None can exceed the product of the two vectors' lengths.
    """
    longest_loadings = 1 / loading_step(tolerance, modes) + sqrt(modes) / 2
    longest_weights = sqrt(modes) + 8  # of `modes` standard normals
    return longest_loadings * longest_weights / 2**24


def check_tolerance(tolerance: float, modes: int) -> None:
    """Refuse a tolerance that int16, or the rounding of the weights, cannot honour."""

    def honoured(value: float) -> bool:
        fits = 1 / loading_step(value, modes) <= LARGEST_LOADING
        return fits and weight_step(value, modes) / sqrt(12) <= value / 2

    if not honoured(tolerance):
        candidates = np.geomspace(1e-5, COARSEST, 200)
        finest = next(value for value in candidates if honoured(value / 1.05))
        raise EmulatorError(
            f"A tolerance of {tolerance:g} is finer than exact arithmetic can honour with "
            f"{modes} modes. Use --tolerance (tolerance=) {finest:.2g} or more."
        )


def pack_loadings(loadings: Array, tolerance: float) -> Loadings:
    """Round loadings (columns, modes) of unit length."""
    steps = np.rint(loadings / np.float32(loading_step(tolerance, loadings.shape[1])))
    steps.clip(-LARGEST_LOADING, LARGEST_LOADING, out=steps)
    length = np.sqrt(np.einsum("cm,cm->c", steps, steps, dtype="f8"))
    return Loadings(steps.astype("i2"), divide(1, length).astype("f4")[:, None])
