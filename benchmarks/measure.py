"""What the benchmarks share: workloads, the yardsticks M and R, timing and peak memory."""

import argparse
import logging
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import make_workload
import netCDF4
import numpy as np

import emulator

# Linux counts the memory of the parent into a child's peak, so a small process starts the child.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024))
"""


class Cost(NamedTuple):
    seconds: float
    peak: float  # bytes


class Bench:
    """A benchmark's folder, in which workloads and models are made once and then kept."""

    def __init__(self, folder, tiny=False):
        self.folder, self.tiny = Path(folder), tiny
        self.repeats = 1 if tiny else 5

    @classmethod
    def from_command_line(cls, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("folder", help="for workloads and output, outside the repository")
        parser.add_argument("--tiny", action="store_true", help="only check that it runs")
        warnings.simplefilter("ignore", emulator.EmulatorWarning)  # the workloads are land only
        logging.getLogger("emulator").setLevel(logging.ERROR)
        return cls(**vars(parser.parse_args()))

    def made(self, name, make):
        """Return a folder that `make` fills, under another name until it is whole."""
        path = self.folder / name
        if not path.exists():
            make(path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return path

    def workload(self, size):
        size = "tiny" if self.tiny else size
        return self.made(size, lambda path: make_workload.main(size, path))

    def model(self, size):
        """Train the default model anew, and return its file."""
        workload = self.workload(size)
        emulator.train(workload).save(workload.with_suffix(".h5"), overwrite=True)
        return workload.with_suffix(".h5")

    def best(self, *functions, repeats=None):
        """Time the functions in turn, so that noise meets all alike; return each one's best."""
        rounds = 1 if self.tiny else repeats or self.repeats
        return np.min([[seconds(f) for f in functions] for _ in range(rounds)], 0)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def process(*command):
    """Run a whole process, from its start to its exit."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def command(*arguments):
    return process(sys.executable, "-m", "emulator", *arguments, "--overwrite")


def yardstick_m(tiny=False):
    """Return M to be timed: one float32 product (239, 521) @ (521, 134,840) into a ready array."""
    random, columns = np.random.default_rng(0), 200 if tiny else 134_840
    a, b = random.random((239, 521), "f4"), random.random((521, columns), "f4")
    out = a @ b

    def product():
        np.matmul(a, b, out=out)

    return product


def yardstick_r(workload):
    """Return R to be timed: reading the workload's files whole with netCDF4."""

    def read():
        for path in sorted(workload.glob("*.nc")):
            with netCDF4.Dataset(path) as file:
                file[path.name.split("_")[0]][:]

    return read


def report(what, value, unit="", *, most=None, least=None, detail=""):
    """Print a figure beside its target."""
    target = ""
    if most is not None or least is not None:
        met = value <= most if least is None else value >= least
        bound = f"at most {most:g}" if least is None else f"at least {least:g}"
        target = f"{bound}: {'met' if met else 'MISSED'}"
    print(
        f"{what:<56}{value:>9.{2 if value < 100 else 0}f} {unit:<6}{target:<22}{detail}".rstrip(),
        flush=True,
    )
