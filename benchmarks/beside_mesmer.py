"""Training and generation beside MESMER, for tas on the coarse workload (3,456 cells).

MESMER is no dependency. Install `mesmer-emulator` 1.0 into an environment of its own (Python 3.12
or later), and name that environment's interpreter in MESMER_PYTHON.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

from measure import Bench, command, process, report, seconds

import emulator

RUN = "rcp85_r1i1p1"
MEMBERS = 100


def main(bench):
    if "MESMER_PYTHON" not in os.environ:
        sys.exit(__doc__)
    workload, result = bench.workload("coarse"), bench.folder / "mesmer.json"
    script = Path(__file__).with_name("mesmer_side.py")
    peak = process(os.environ["MESMER_PYTHON"], script, workload, MEMBERS, result).peak
    theirs = json.loads(result.read_text())

    # As on MESMER's side: from files to parameters, in a process that has done its imports.
    train = partial(emulator.train, workload, variables=["tas"])
    first = seconds(train)
    (again,) = bench.best(train)
    emu = train()
    (generation,) = bench.best(lambda: emu.generate(emu.runs[RUN], MEMBERS, 1, layout="cells"))
    whole = command("train", workload, "--variables", "tas", "-o", bench.folder / "coarse.h5")

    for what, ours in (("first call", first), ("later calls", again)):
        detail = f"{ours:.2f} s; MESMER {theirs['training']:.1f} s"
        report(f"Training, {what}", theirs["training"] / ours, "times", least=20, detail=detail)
    detail = f"{generation:.2f} s; MESMER {theirs['generation']:.1f} s"
    report(f"{MEMBERS} members", theirs["generation"] / generation, "times", least=5, detail=detail)
    report("Peak memory of emulator train", whole.peak / 1e9, "GB", detail=f"{whole.seconds:.1f} s")
    report("Peak memory of MESMER, training and generating", peak / 1e9, "GB")


if __name__ == "__main__":
    main(Bench.from_command_line(__doc__))
