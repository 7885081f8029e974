"""What drives the response. It is all that the statistics know of pathways and their files."""

from dataclasses import dataclass, field, replace

import numpy as np

from emulator.core.arrays import Array, checksum


@dataclass(frozen=True, eq=False)
class Driver:
    """The global mean temperature in the years to generate, and all else that forces them."""

    years: range
    values: Array  # (years,) float64, absolute K on the ESM's scale
    source: str
    alignment: str  # one sentence
    notes: tuple[str, ...]
    # The same pathway in the years before `years`, as far back as it goes, since the response
    # remembers how fast the world has warmed. None asks for the climate that is typical of each
    # temperature in the training runs, however it was reached.
    past: Array | None = None
    predictors: dict[str, Array] = field(default_factory=dict)  # the user's own, over `years`
    future: Array | None = None  # the same pathway in the years after `years`
    # Each predictor in the year before `years` and in the year after, or NaN where it has ended.
    predictors_around: dict[str, tuple[float, float]] = field(default_factory=dict)
    run: str | None = None  # the training run that it is, if it is one

    def during(self, years: slice) -> "Driver":
        """Keep a span of positions in `years`. The other years join its past and its future."""
        first, stop, _ = years.indices(len(self.years))
        future = self.future
        if stop < len(self.years):
            future = np.concatenate([self.values[stop:], [] if future is None else future])
        around = {}
        for name, (before, after) in self.predictors_around.items():
            series = [before, *self.predictors[name], after]
            around[name] = (series[first], series[stop + 1])
        return replace(
            self,
            years=self.years[years],
            values=self.values[years],
            past=None if self.past is None else np.concatenate([self.past, self.values[:first]]),
            future=future,
            predictors={name: series[years] for name, series in self.predictors.items()},
            predictors_around=around,
        )

    def widened(self) -> "Driver":
        """Add the year before and the year after, where the pathway and its predictors have them.

        A side of which nothing is known (`past` or `future` is None) repeats its outermost year.
        """
        before = self.values[:1] if self.past is None else self.past[-1:]
        after = self.values[-1:] if self.future is None else self.future[:1]
        around = {name: np.array(self.predictors_around[name]) for name in self.predictors}
        if self.years.start == 0 or any(np.isnan(pair[0]) for pair in around.values()):
            before = before[:0]
        if any(np.isnan(pair[1]) for pair in around.values()):
            after = after[:0]
        kept = slice(1 - len(before), 1 + len(self.years) + len(after))
        predictors = {
            name: np.concatenate([pair[:1], self.predictors[name], pair[1:]])[kept]
            for name, pair in around.items()
        }
        return replace(
            self,
            years=range(self.years.start - len(before), self.years.stop + len(after)),
            values=np.concatenate([before, self.values, after]),
            past=None if self.past is None else self.past[: len(self.past) - len(before)],
            future=None if self.future is None else self.future[len(after) :],
            predictors=predictors,
            predictors_around={},
        )

    def checksum(self) -> str:
        """Identify its years, and its values and predictors in them."""
        return checksum(np.concatenate([self.years, self.values, *self.predictors.values()]))
