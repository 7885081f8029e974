"""Time MESMER's annual emulator through its public API. beside_mesmer.py runs this."""

import json
import sys
import time
from pathlib import Path

import mesmer
import numpy as np
import xarray as xr
from mesmer import stats

HISTORY = 145  # years that the workload's runs share
RADII = range(1500, 8001, 250)  # km; the search stops once the fit gets worse
FOLDS = 15


def read(workload):
    """Return the history and each scenario as (time, cell) anomalies."""
    runs = [
        xr.load_dataset(path, decode_times=False).tas for path in sorted(workload.glob("tas_*"))
    ]
    runs = [run.stack(cell=["lat", "lon"], create_index=False).dropna("cell") for run in runs]
    runs = [(run - runs[0][:40].mean("time")).astype("f8") for run in runs]
    return [runs[0][:HISTORY], *(run[HISTORY:] for run in runs)]


def train(workload):
    parts = read(workload)
    means = [part.weighted(np.cos(np.radians(part.lat))).mean("cell") for part in parts]
    trends = [stats.lowess(mean, "time", n_steps=50, use_coords=False) for mean in means]
    swings = [mean - trend for mean, trend in zip(means, trends, strict=True)]
    globe = stats.fit_auto_regression(xr.concat(swings, "time"), "time", lags=2)

    def pooled(series):
        return xr.concat(series, "time").drop_vars("time")

    predictors, regression = (
        {"trend": pooled(trends), "swing": pooled(swings)},
        stats.LinearRegression(),
    )
    regression.fit(predictors, pooled(parts), "time")
    residuals = regression.residuals(predictors, pooled(parts))
    local = stats.fit_auto_regression(residuals, "time", lags=1)
    distances = mesmer.geospatial.geodist_exact(parts[0].lon, parts[0].lat)
    localiser = stats.gaspari_cohn_correlation_matrices(distances, RADII)
    weights = xr.ones_like(residuals.isel(cell=0, drop=True))
    found = stats.find_localized_empirical_covariance(
        residuals, weights, localiser, "time", k_folds=FOLDS
    )
    covariance = stats.adjust_covariance_ar1(found.localized_covariance, local.coeffs)
    return xr.concat([trends[0], trends[-1]], "time"), globe, regression.params, local, covariance


def generate(trend, globe, regression, local, covariance, members):
    draw = {"time": trend.time, "realisation": members, "buffer": 20}
    swing = stats.draw_auto_regression_uncorrelated(globe, seed=1, **draw).samples
    noise = stats.draw_auto_regression_correlated(local, covariance, seed=2, **draw).samples
    return noise + regression.swing * swing + (regression.intercept + regression.trend * trend)


if __name__ == "__main__":
    workload, members, result = sys.argv[1:]
    start = time.perf_counter()
    parameters = train(Path(workload))
    timings, draws = {"training": time.perf_counter() - start}, []
    for _ in range(3):
        start = time.perf_counter()
        fields = generate(*parameters, int(members))
        draws.append(time.perf_counter() - start)
    assert fields.size == int(members) * 239 * parameters[-1].shape[0]
    Path(result).write_text(json.dumps(timings | {"generation": min(draws)}))
