"""The method, slowly and obviously: one column at a time, in float64, with nothing packed."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.stats import norm, rankdata

RHO = 0.87


def smooth(series, span):
    steps, fitted = np.arange(len(series)), []
    for step in steps:
        distance = np.abs(steps - step)
        reach = np.sort(distance)[:span][-1]
        weight = np.clip(1 - (distance / reach) ** 3, 0, None) ** 3
        fitted.append(np.polyfit(steps - step, series, 1, w=np.sqrt(weight))[1])
    return np.array(fitted)


def links(runs):
    """Return {sample: its predecessor}. Runs are lists of samples, of up to 256."""
    found = {}
    for run in runs:
        for earlier, later in pairwise(run):
            if earlier not in found.values():
                found[later] = earlier
    return found


def wet_samples(values):
    """Return (Σv)²/Σv² of the totals of independent months (samples, months)."""
    squared_mean = values.mean(0).sum() ** 2
    return len(values) * squared_mean / (squared_mean + values.var(0).sum()) if squared_mean else 0


def regress(values, q, predecessors):
    """Return the coefficients of one column on orthonormal terms, and their squared error."""
    b = q.T @ values
    left = values - q @ b
    lagged = np.mean([left[later] * left[earlier] for later, earlier in predecessors.items()])
    memory = np.clip(lagged / np.mean(left**2), 0, 0.8)
    return b, (left**2).sum() / (len(values) - 3) * (1 + memory) / (1 - memory)


def rain_slopes(cell, q, predecessors):
    """Return each month's coefficient of warming. They add up to that of the annual total."""
    means = cell.mean(0)
    total = q[:, 1] @ cell.sum(1)
    kept = np.zeros(len(means))
    for month, values in enumerate(cell.T):
        b, error = regress(values, q, predecessors)
        departure = b[1] - total * means[month] / means.sum()
        if wet_samples(values[:, None]) >= 20 and departure**2 > error:
            kept[month] = departure - error / departure
    return kept + (total - kept.sum()) * means / means.sum()


def fit_response(cell, month, g, predecessors, ratio):
    """Return the forced response of one month of a cell (samples, months), as a function of g."""
    values = cell[:, month]
    mean = values.mean()
    if ratio and (mean == 0 or wet_samples(cell) < 20):
        return lambda driver: np.full(len(driver), mean)
    q, r = np.linalg.qr(np.vander(g - g.mean(), 3, increasing=True))
    b, error = regress(values, q, predecessors)
    b[2] *= max(0, 1 - error / b[2] ** 2)
    if ratio:
        b[1] = rain_slopes(cell, q, predecessors)[month]
        b[2] *= wet_samples(values[:, None]) >= 20
        b /= mean
    trust = np.ptp(g) ** 2 / (np.ptp(g) ** 2 + 1.5**2)
    slope_outside = trust * b[1] / r[1, 1] + (1 - trust) * (0 if ratio else 1)

    def response(driver):
        edge = np.clip(driver, g.min(), g.max())
        u = np.vander(edge - g.mean(), 3, increasing=True) @ np.linalg.solve(r, b)
        u += slope_outside * (driver - edge)
        return mean * np.array([v if v >= 0.5 else 0.25 / (1 - v) for v in u]) if ratio else u

    return response


def fit_table(residuals, knots, ratio):
    """Return one column's residual as a function of its normal score."""
    n = len(residuals)
    scores = norm.ppf((np.arange(n) + 0.5) / n)
    y, step = np.linspace(scores[0], scores[-1], knots - 2, retstep=True)
    x, outer = np.interp(y, scores, np.sort(residuals)), knots // 4
    x = np.r_[x[0] - (x[outer] - x[0]) / outer, x, x[-1] + (x[-1] - x[-1 - outer]) / outer]
    y = np.r_[y[0] - step, y, y[-1] + step]
    x = np.maximum(x, 0) if ratio else x

    def table(z):
        below = np.minimum(z - y[0], 0) * (x[1] - x[0]) / step
        above = np.maximum(z - y[-1], 0) * (x[-1] - x[-2]) / step
        return np.interp(z, y, x) + below + above

    if not ratio:
        return table
    dry = np.count_nonzero(residuals == 0)
    floor = residuals[residuals > 0].min() if dry else 0

    def with_dry_rule(z):
        return np.where(z <= norm.ppf(dry / n), 0, np.maximum(table(z), floor))

    z = np.linspace(-6, 6, 6001)
    mean = np.average(with_dry_rule(z), weights=norm.pdf(z))
    return lambda z: with_dry_rule(z) / mean


def multipliers(predecessors, samples, seed, member, years):
    """Return ξ (years, samples), from a recursion that starts far earlier than it need."""
    heads = [sample for sample in range(samples) if sample not in predecessors]
    r, first = 2 * RHO / (1 + RHO**2), years[0] - 300
    blocks = {
        block: np.random.Generator(
            np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(member, block)))
        ).standard_normal((32, samples + len(heads)))
        for block in range(first // 32, years[-1] // 32 + 1)
    }
    later, earlier = list(predecessors), list(predecessors.values())
    now, before, found = np.zeros(samples), np.zeros(samples), {}
    for year in range(first, years[-1] + 1):
        noise = blocks[year // 32][year % 32]
        new, old = noise[:samples].copy(), np.empty(samples)
        old[heads] = r * noise[heads] + np.sqrt(1 - r**2) * noise[samples:]
        new[later] *= np.sqrt((1 - r**2) * (1 - RHO**4))
        new[later] += 2 * RHO * now[earlier] - RHO**2 * before[earlier]
        old[later] = now[earlier]
        found[year] = now = new
        before = old
    return np.array([found[year] for year in years])


def smooth_multipliers(predecessors, samples, seed, member, rows):
    """Return η (rows, samples): the same recursion, but along the samples."""
    heads = [sample for sample in range(samples) if sample not in predecessors]
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(member, 0, 0)))
    noise, r = random.standard_normal((rows, samples + len(heads))).T, 2 * RHO / (1 + RHO**2)
    now, before = {}, {}
    for sample in range(samples):
        if sample in heads:
            now[sample] = noise[sample]
            spare = noise[samples + heads.index(sample)]
            before[sample] = r * noise[sample] + np.sqrt(1 - r**2) * spare
        else:
            earlier = predecessors[sample]
            fresh = np.sqrt((1 - r**2) * (1 - RHO**4)) * noise[sample]
            now[sample] = 2 * RHO * now[earlier] - RHO**2 * before[earlier] + fresh
            before[sample] = now[earlier]
    return np.transpose(list(now.values()))


@dataclass
class Column:
    ratio: bool
    response: object
    residuals: np.ndarray
    scores: np.ndarray
    table: object


class Model:
    """values: (samples, variables, months, cells). runs: their samples. means: their raw g."""

    def __init__(self, values, ratios, runs, means, knots=64, smoothing=50):
        self.samples, self.predecessors = len(values), links(runs)
        held, smoothed = np.concatenate(runs), np.concatenate([smooth(m, smoothing) for m in means])
        self.g = np.array([smoothed[held == sample].mean() for sample in range(self.samples)])
        self.columns = [
            self._fit(values[:, variable, :, cell], month, ratios[variable], knots)
            for variable, month, cell in np.ndindex(values.shape[1:])
        ]

    def _fit(self, cell, month, ratio, knots):
        n, response = self.samples, fit_response(cell, month, self.g, self.predecessors, ratio)
        values = cell[:, month]
        fitted = response(self.g)
        residuals = values / fitted if ratio else (values - fitted) * np.sqrt(n / (n - 2))
        # Ranks and ties are those of float32, the precision of the data.
        scores = norm.ppf((rankdata(residuals.astype("f4")) - 0.5) / n)
        scores = (scores - scores.mean()) / scores.std()
        return Column(ratio, response, residuals, scores, fit_table(residuals, knots, ratio))

    def forced(self, driver):
        return np.transpose([column.response(driver) for column in self.columns])

    def residuals(self, seed, member, years):
        # (ξU)L = ξUUᵀZ/√n = ξZ/√n: the EOFs are only a way to store the scores.
        xi = multipliers(self.predecessors, self.samples, seed, member, years)
        return np.transpose([c.table(xi @ c.scores / np.sqrt(self.samples)) for c in self.columns])

    def generate(self, driver, seed, member, years):
        forced, residuals = self.forced(driver), self.residuals(seed, member, years)
        return np.where([c.ratio for c in self.columns], forced * residuals, forced + residuals)
