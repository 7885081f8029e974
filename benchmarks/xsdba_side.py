"""Time xsdba's quantile delta mapping through its public API. beside_xsdba.py runs this."""

import json
import sys
import time
from pathlib import Path

import xarray as xr
import xsdba

KINDS = {"tas": "+", "pr": "*"}
DRIZZLE = "1e-7 kg m-2 s-1"  # A ratio needs rain above zero, so less than this is jittered.
METHOD = {"nquantiles": 50, "group": "time.month"}


def read(path):
    days = xr.load_dataset(path)
    return days.assign(pr=xsdba.processing.jitter_under_thresh(days.pr, DRIZZLE))


def best(function):
    """Return the least processor time of three calls, of which the first compiles, and a result."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return min(seconds), result


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    observed, past, future = (
        read(folder / f"{part}.nc") for part in ("observed", "past", "future")
    )
    train = xsdba.QuantileDeltaMapping.train
    training, mappings = best(
        lambda: {n: train(observed[n], past[n], kind=kind, **METHOD) for n, kind in KINDS.items()}
    )
    adjusting, fields = best(lambda: [mappings[name].adjust(future[name]).load() for name in KINDS])
    assert all(field.notnull().all() for field in fields)
    timings = {"training": training, "days": adjusting / sum(field.size for field in fields)}
    (folder / "xsdba.json").write_text(json.dumps(timings))
