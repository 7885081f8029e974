"""How time and memory grow with ten times the cells, years, members and files, and with months."""

from functools import partial

import make_workload
import measure
import numpy as np
import pandas as pd
from measure import GB, MB, RUN, report, report_ratio

import emulator

ABOUT_TENFOLD = 12  # the most that ten times the work may cost
MADE_UP = ["other-scale", "regional-mean"]  # the workloads cover only land, and any driver will do


def file_size(workload):
    return f"model {workload.with_suffix('.h5').stat().st_size / MB:.0f} MB"


def in_memory(emu, driver=None, members=1):
    """Return the generation of some members, to be timed."""
    driver = emu.runs[RUN] if driver is None else driver
    return partial(emu.generate, driver, members, seed=1, layout="cells", accept=MADE_UP)


def more_cells(bench):
    usual = bench.workload("isimip")
    huge = bench.workload("huge")
    small = measure.train(usual)
    large = measure.train(huge)
    report_ratio("Ten times the cells: training", large.seconds, small.seconds, most=ABOUT_TENFOLD)
    report("  peak memory", large.peak / GB, "GB", most=1.5, detail=file_size(huge))
    members = [in_memory(emulator.load(measure.model_of(each))) for each in (huge, usual)]
    report_ratio("  a member in memory", *bench.best(*members, repeats=3), most=ABOUT_TENFOLD)


def more_cells_written(bench):
    small, _ = measure.generate(bench.model("isimip"), 2)
    large, _ = measure.generate(bench.model("huge"), 2)
    what = "Ten times the cells: two members to netCDF"
    report_ratio(what, large.seconds, small.seconds, most=ABOUT_TENFOLD)
    report("  peak memory", large.peak / GB, "GB")


def more_years(bench):
    emu = emulator.load(bench.model("isimip"))
    coolest = float(emu.runs[RUN].min())
    warmest = float(emu.runs[RUN].max())

    def generating(years):
        warming = np.linspace(coolest, warmest, years)
        return in_memory(emu, pd.Series(warming, index=range(1861, 1861 + years)))

    times = bench.best(generating(2390), generating(239), repeats=3)
    report_ratio("Ten times the years: a member in memory", *times, most=ABOUT_TENFOLD)


def more_members(bench):
    model = bench.model("tenth")
    emu = emulator.load(model)
    few = 1 if bench.tiny else 5
    times = bench.best(in_memory(emu, members=10 * few), in_memory(emu, members=few), repeats=3)
    report_ratio("Ten times the members: in memory", *times, most=ABOUT_TENFOLD)
    small, _ = measure.generate(model, few)
    large, _ = measure.generate(model, 10 * few)
    report_ratio("  to netCDF", large.seconds, small.seconds, most=ABOUT_TENFOLD)
    detail = f"{large.peak / GB:.2f} GB against {small.peak / GB:.2f} GB"
    report("  peak memory", large.peak / small.peak, "times", most=1.25, detail=detail)


def more_files(bench):
    """Starting up is left out, because it would hide the growth."""
    fewer = 4 if bench.tiny else 50

    def training(files):
        folder = bench.made(f"{files}-files", partial(make_workload.short_runs, files // 2))
        return partial(emulator.train, folder)

    times = bench.best(training(10 * fewer), training(fewer), repeats=2)
    report_ratio("Training on 500 files against 50", *times, most=10)


def more_samples(bench):
    size = "tiny" if bench.tiny else "coarse"
    members = 2 if bench.tiny else 10

    def make(folder):
        for member in range(1, members + 1):
            make_workload.main(size, folder, member)

    workload = bench.made(f"{size}-long", make)
    small = measure.train(bench.workload(size))
    large = measure.train(workload)
    report_ratio("Ten times the training years, on 3,456 cells", large.seconds, small.seconds)
    report("  peak memory", large.peak / GB, "GB", detail=file_size(workload))
    emu = emulator.load(measure.model_of(workload))
    (ten,) = bench.best(in_memory(emu, members=10), repeats=2)
    report("  a member of ten in memory", ten / 10, "s")


def report_training_memory(what, workload):
    cost = measure.train(workload)
    detail = f"{cost.seconds:.0f} s; {file_size(workload)}"
    report(f"{what}: peak memory of training", cost.peak / GB, "GB", most=1.5, detail=detail)


def months(bench):
    report_training_memory("Monthly isimip", bench.monthly_workload())


def seven_variables(bench):
    two = bench.monthly_workload()
    workload = bench.made(f"{two.name}-seven", partial(make_workload.seven_variables, two))
    report_training_memory("Monthly, seven variables", workload)


def months_written(bench):
    cost, _ = measure.generate(measure.model_of(bench.monthly_workload()), 1)
    what = "Monthly isimip: peak memory of writing a member"
    report(what, cost.peak / GB, "GB", most=1, detail=f"{cost.seconds:.0f} s")


def months_validated(bench):
    """The held-out runs are another member's four, so 521 years are compared."""
    training = bench.monthly_workload()
    size = "tiny" if bench.tiny else "isimip"
    annual = bench.made(f"{size}-second", lambda folder: make_workload.main(size, folder, 2))
    held_out = bench.made(f"{annual.name}-monthly", partial(make_workload.monthly, annual))
    less = ["--variables", "tas", "--region", "45,90,0,360"] if bench.tiny else []
    calls = {
        "validate": ["validate", measure.model_of(training), held_out],
        "cross-validate": ["cross-validate", training],
    }
    for name, arguments in calls.items():
        cost = measure.command(*arguments, *less, "-o", training.with_suffix(".json"))
        what = f"Monthly isimip: peak memory of {name}"
        report(what, cost.peak / GB, "GB", most=1.5, detail=f"{cost.seconds:.0f} s")


PARTS = {
    "cells": more_cells,
    "cells-written": more_cells_written,
    "years": more_years,
    "members": more_members,
    "files": more_files,
    "samples": more_samples,
    "months": months,
    "variables": seven_variables,
    "months-written": months_written,
    "months-validated": months_validated,
}

if __name__ == "__main__":
    measure.run_parts(PARTS, __doc__)
