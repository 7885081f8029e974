"""This checkout beside an earlier one, such as `git worktree add ../earlier COMMIT` makes.

Each side runs in its own processes, in turn. Members come from a model that the earlier one saved,
and must have the same bits on both sides.
"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import adjusting
import days
import make_workload
import measure
from measure import GB, RUN, Bench, report, report_ratio

THIS_CHECKOUT = measure.PACKAGE.parent
ONE_MEMBER = """
import hashlib, json, pathlib, sys, timeit, emulator
model, run, repeats, result = sys.argv[1:]
assert pathlib.Path.cwd() in pathlib.Path(emulator.__file__).resolve().parents
emu = emulator.load(model)
driver = emu.runs[run]
member = lambda: emu.generate(driver, seed=1, layout="cells")
digest = hashlib.sha256(member().to_dataarray().values.tobytes()).hexdigest()
seconds = min(timeit.repeat(member, number=1, repeat=int(repeats)))
pathlib.Path(result).write_text(json.dumps({"digest": digest, "seconds": seconds}))
"""
ADJUSTING = """
import pathlib, sys, time, timeit, xarray, emulator
model, observed, repeats, result = sys.argv[1:]
assert pathlib.Path.cwd() in pathlib.Path(emulator.__file__).resolve().parents
emu, observed = emulator.load(model), xarray.load_dataset(observed)
adjust = lambda: emu.adjust(observed, threads=1)
seconds = min(timeit.repeat(adjust, timer=time.process_time, number=1, repeat=int(repeats)))
pathlib.Path(result).write_text(str(seconds))
"""


def command_of(checkout, *arguments):
    """Python looks for the package in the working folder first."""
    words = ["-m", "emulator", *arguments, "--overwrite"]
    return measure.process(sys.executable, *words, folder=checkout)


def train_with(checkout, workload, model):
    return command_of(checkout, "train", workload, "-o", model)


def one_member(bench, earlier):
    workload = bench.workload("isimip")
    model = bench.folder / f"{workload.name}_format1.h5"
    if not model.exists():
        train_with(earlier, workload, model)

    def generate_with(checkout):
        result = bench.folder / "member.json"
        arguments = [model, RUN, 3 * bench.repeats, result]
        measure.process(sys.executable, "-c", ONE_MEMBER, *arguments, folder=checkout)
        return json.loads(result.read_text())

    before = generate_with(earlier)
    now = generate_with(THIS_CHECKOUT)
    if now["digest"] != before["digest"]:
        sys.exit("The two checkouts give different members.")
    what = "The same member in memory, against the earlier time"
    report_ratio(what, now["seconds"], before["seconds"], most=1.05)


def compare_training(what, workload, earlier, most, most_memory):
    before = train_with(earlier, workload, workload.parent / "earlier.h5")
    now = measure.train(workload)
    report_ratio(f"{what}, against the earlier time", now.seconds, before.seconds, most=most)
    detail = f"earlier {before.peak / GB:.2f} GB"
    report("  peak memory", now.peak / GB, "GB", most=most_memory, detail=detail)


def annual_training(bench, earlier):
    compare_training("Training", bench.workload("isimip"), earlier, most=1.05, most_memory=0.6)


def monthly_training(bench, earlier):
    workload = bench.monthly_workload()
    compare_training("Monthly training", workload, earlier, most=1.3, most_memory=1.5)


def fine_adjustment(bench, earlier):
    arguments = adjusting.training_arguments(bench, adjusting.FINE)
    command_of(earlier, *arguments)
    inputs = [arguments[-1], adjusting.observations(bench, adjusting.FINE), min(bench.repeats, 3)]

    def adjust_with(checkout):
        result = bench.folder / "seconds.txt"
        measure.process(sys.executable, "-c", ADJUSTING, *inputs, result, folder=checkout)
        return float(result.read_text())

    what = "Adjusting to fine cells, against the earlier time"
    report_ratio(what, adjust_with(THIS_CHECKOUT), adjust_with(earlier), most=0.333)


def writing_days(bench, earlier):
    """Two members of ten years on 6,742 cells, from a model and a weather of the earlier one."""
    size = "tiny" if bench.tiny else "tenth"
    world = make_workload.World(make_workload.SHAPES[size], member=1)
    years = make_workload.YEARS[-days.MONTHLY_YEARS :]
    record = bench.made(f"{size}-record", partial(days.write_record, world, 30))
    run = bench.made(f"{size}-run", partial(days.write_months, world, years))
    model, weather, out = run.with_suffix(".h5"), record.with_suffix(".h5"), bench.folder / "days"
    train_with(earlier, run, model)
    command_of(earlier, "weather", record, "-o", weather)

    def peak_with(checkout, first_year):
        request = ["--run", RUN, "--members", 2, "--years", f"{first_year}-{years[-1]}"]
        cost = command_of(checkout, "generate", model, *request, "--weather", weather, "-o", out)
        shutil.rmtree(out)
        return cost.peak

    for checkout in (THIS_CHECKOUT, earlier):
        peak_with(checkout, years[-1])  # which may compile
    now, before = (peak_with(checkout, years[-10]) for checkout in (THIS_CHECKOUT, earlier))
    detail = f"{now / GB:.2f} GB against {before / GB:.2f} GB"
    what = "Writing days, against the earlier peak memory"
    report(what, now / before, "times", most=1.1, detail=detail)


PARTS = {
    "days": writing_days,
    "adjust": fine_adjustment,
    "member": one_member,
    "train": annual_training,
    "months": monthly_training,
}

if __name__ == "__main__":
    parser = measure.argument_parser(__doc__, PARTS)
    parser.add_argument("--earlier", required=True, type=Path, help="the other checkout's folder")
    options = parser.parse_intermixed_args()
    if not (options.earlier / "emulator").is_dir():
        parser.error(f"{options.earlier} holds no folder `emulator`.")
    for name in options.parts:
        PARTS[name](Bench(options.folder, options.tiny), options.earlier)
