"""Score an ensemble against held-out runs, exactly as the peers in skill_peers.json were scored.

It shares no code with the package. Errors are area-weighted root mean squares over cells; lower is
better. `floor` is what a perfect emulator would score, given how short the held-out runs are: it
comes from scoring some members against the others.
"""

import numpy as np
import xarray as xr


def read(paths, name, steps_per_year):
    """Join files along time and return (year, step, cell)."""
    parts = [xr.load_dataset(p, decode_times=False)[name].transpose("time", ...) for p in paths]
    values = np.concatenate([part.values for part in parts]).astype("f4")
    return values.reshape(-1, steps_per_year, values[0].size)


def anomalies(run, driver):
    """Remove each column's own quadratic in the driver, the same way for every run."""
    trend = np.linalg.qr(np.vander(driver - driver.mean(), 3))[0]
    flat = run.reshape(len(run), -1).astype("f8")
    return (flat - trend @ (trend.T @ flat)).reshape(run.shape)


def unit(series):
    return series / np.maximum(series.std(0), 1e-30)


def running_mean(series, width):
    total = np.cumsum(series, 0)
    return (total[width:] - total[:-width]) / width


def statistics(run, driver, lat, lon):
    """Return {name: (per-place statistic, weights)} for one run of every variable."""
    area = np.cos(np.radians(lat))
    box = np.unique((lat + 90) // 30 * 100 + lon % 360 // 60, return_inverse=True)[1]
    boxes = np.eye(box.max() + 1)[box] * area[:, None]
    probe = np.random.default_rng(0).choice(len(lat), min(400, len(lat)), False, area / area.sum())
    pairs = np.triu_indices(len(probe), 1)
    found, standard = {}, {}
    for name, values in run.items():
        anomaly = anomalies(values, driver)
        steps = anomaly.shape[1]
        series = anomaly.reshape(-1, len(lat))
        z = standard[name] = unit(series)
        found[f"{name} spread"] = np.log(series.std(0)), area
        found[f"{name} memory"] = (z[1:] * z[:-1]).mean(0), area
        found[f"{name} 3-year spread"] = np.log(running_mean(series, 3 * steps).std(0)), area
        found[f"{name} regional spread"] = np.log((series @ boxes).std(0)), boxes.sum(0)
        found[f"{name} spatial correlation"] = (z[:, probe].T @ z[:, probe] / len(z))[pairs], None
        lagged = z[1:, probe].T @ z[:-1, probe] / len(z)
        found[f"{name} lagged correlation"] = lagged.ravel(), None
    if {"tas", "pr"} <= set(run):
        found["tas-pr correlation"] = (standard["tas"] * standard["pr"]).mean(0), area
    return found


def score(members, held_out, driver, lat, lon):
    """Return {metric: (score, floor)}. Runs are dicts of (year, step, cell) arrays."""
    emulated = [statistics(run, driver, lat, lon) for run in members]
    observed = [statistics(run, driver, lat, lon) for run in held_out]
    area, count, scores = np.cos(np.radians(lat)), len(held_out), {}
    for metric, (_, weights) in observed[0].items():
        ours = np.array([run[metric][0] for run in emulated])
        theirs = np.mean([run[metric][0] for run in observed], 0)
        error = np.average((ours.mean(0) - theirs) ** 2, weights=weights)
        noise = np.average(ours.var(0, ddof=1), weights=weights) * (1 / count + 1 / len(ours))
        scores[metric] = np.sqrt(error), np.sqrt(noise)
    for name in held_out[0]:
        ensemble = np.sort([run[name] for run in members], 0)
        size = len(ensemble)
        ranks = (2 * np.arange(size, dtype="f4") - size + 1) / (size * (size - 1))
        half_gap = np.tensordot(ranks, ensemble - ensemble[size // 2], 1)
        scale = np.mean([anomalies(run[name], driver).std((0, 1)) for run in held_out], 0)
        miss = np.mean([np.abs(ensemble - run[name]).mean(0) for run in held_out], 0)
        scores[f"{name} CRPS"] = tuple(
            np.average(part.mean((0, 1)) / scale, weights=area)
            for part in (miss - half_gap, half_gap)
        )
        outside = [(run[name] < ensemble[0]) | (run[name] > ensemble[-1]) for run in held_out]
        share = np.average(np.mean(outside, (0, 1, 2)), weights=area)
        scores[f"{name} outside the ensemble"] = share, 2 / (size + 1)
    return {metric: (float(a), float(b)) for metric, (a, b) in scores.items()}
