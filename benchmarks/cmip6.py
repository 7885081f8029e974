"""The cost of training on a CMIP6 model by name, from a made-up archive on this machine.

    python benchmarks/cmip6.py FOLDER [PART ...]

The server is that of the tests, on 127.0.0.1, so the figures leave out the network's own time.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import measure
import pandas as pd
from measure import GB, report, report_ratio

import emulator
from emulator.io.catalogue import entries_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from archives import MODEL, UNITS, Archive, run
from servers import Server

EXPERIMENTS = ("historical", "ssp126", "ssp585")
GRIDS = {"small": (48, 96), "large": (152, 304)}  # the large one's chunks hold 111 MB
EUROPE = ("--region", "35,70,-10,40")
OTHER_ROWS = 440_000  # which make 80 MB, as in Pangeo's catalogue


def made_up_archive(bench, size):
    """Return a folder with stores and their catalogue, and the same runs as netCDF files."""

    def make(folder):
        archive = Archive(folder, ".")
        (folder / "files").mkdir(parents=True)
        for experiment in EXPERIMENTS:
            for name in UNITS:
                data = run(name, experiment, shape=(6, 8) if bench.tiny else GRIDS[size])
                archive.add(data)
                data.to_netcdf(folder / "files" / f"{name}_{experiment}.nc")
        others = list(other_rows(1000 if bench.tiny else OTHER_ROWS))
        (folder / "pangeo-cmip6.csv").write_text("\n".join([*archive.rows, *others]))

    return bench.made(f"cmip6-{size}", make)


def other_rows(count):
    """Yield rows of 100 other models, of which one in 25 is monthly tas or pr."""
    variables = ["tas", "pr", "tasmax", "prc", *(f"var{number}" for number in range(46))]
    for row in range(count):
        rest, variable = divmod(row, len(variables))
        rest, model = divmod(rest, 100)
        member, experiment = divmod(rest, len(EXPERIMENTS))
        labels = ["ScenarioMIP", "Some-Institution", f"Other-ESM-{model}", EXPERIMENTS[experiment]]
        labels += [f"r{member + 1}i1p1f1", "Amon", variables[variable], "gn"]
        yield ",".join([*labels, f"./CMIP6/{'/'.join(labels)}/v20190710/", "", "20190710"])


def serving(server, downloads):
    shutil.rmtree(downloads, ignore_errors=True)
    catalogue = f"{server.url}/pangeo-cmip6.csv"
    variables = {"EMULATOR_CMIP6_CATALOGUE": catalogue, "EMULATOR_DOWNLOADS": str(downloads)}
    return patch.dict(os.environ, variables)


def catalogue(bench):
    folder = made_up_archive(bench, "small")
    source = emulator.cmip6(MODEL)
    with Server(folder=folder) as server, serving(server, bench.folder / "downloads"):
        emulator.cmip6_models()
        plain, listing, choosing = bench.best(
            lambda: pd.read_csv(folder / "pangeo-cmip6.csv"),
            emulator.cmip6_models,
            lambda: entries_of(source, list(UNITS)),
            repeats=3,
        )
    report_ratio("Listing all models, against pandas only reading", listing, plain, most=1)
    report_ratio("Finding one model's stores, against the same", choosing, plain, most=0.5)


def cost(*arguments):
    """Train, and count the processor's time: the server shares this machine's cores."""
    before = sum(os.times()[2:4])
    whole = measure.command("train", *arguments)
    return whole._replace(seconds=sum(os.times()[2:4]) - before or whole.seconds)


def train(bench, size, *flags):
    folder = made_up_archive(bench, size)
    flags = (*flags, "-o", bench.folder / "cmip6.h5")
    local = cost(folder / "files", *flags)
    with Server(folder=folder) as server, serving(server, bench.folder / "downloads"):
        first, again = (cost(f"cmip6:{MODEL}", *flags) for _ in range(2))
    report_ratio("The first training, against one on local files", first.seconds, local.seconds)
    report_ratio("  from the cache", again.seconds, local.seconds, most=1.5)
    peak = max(first.peak, again.peak)
    report("  peak memory", peak / GB, "GB", most=1, detail=f"{local.peak / GB:.2f} GB on files")


PARTS = {
    "catalogue": catalogue,
    "small": lambda bench: train(bench, "small"),
    "large": lambda bench: train(bench, "large"),
    "region": lambda bench: train(bench, "large", *EUROPE),
}

if __name__ == "__main__":
    measure.run_parts(PARTS, __doc__)
