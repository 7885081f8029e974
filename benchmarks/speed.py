"""Training, generating and writing on the isimip workload, each beside its yardstick."""

import shutil
import sys
import time
from functools import partial

import make_workload
import numpy as np
from measure import Bench, command, process, report, seconds, yardstick_m, yardstick_r

import emulator

RUN = "rcp85_r1i1p1"
BASIN_CELLS = 500
LAZY_QUANTILE = """
import sys, emulator
path, run, members = sys.argv[1:]
with emulator.open(path) as emu:
    fields = emu.generate(emu.runs[run], int(members), seed=1, years=(2080, 2099), lazy=True)
    fields.pr.quantile(0.05, "member").compute()
"""


def training(bench):
    workload = bench.workload("isimip")
    reads, costs = [], []
    for _ in range(min(3, bench.repeats)):
        reads.append(seconds(yardstick_r(workload)))
        costs.append(command("train", workload, "-o", workload.with_suffix(".h5")))
    wall, r = min(costs).seconds, min(reads)
    detail = f"{wall:.1f} s; R = {r:.1f} s"
    report("emulator train, whole process", wall / r, "R", most=3, detail=detail)
    report("  peak memory", max(cost.peak for cost in costs) / 1e9, "GB", most=1.2)
    return workload.with_suffix(".h5")


def beside_m(bench, function, repeats):
    """Time a function and M in turn, each twice in a row so that both are warm."""
    product = yardstick_m(bench.tiny)
    rest = partial(time.sleep, 0.2)  # BLAS threads spin for a while after M
    times = bench.best(function, function, product, product, rest, repeats=repeats)
    own, m = min(times[:2]), min(times[2:4])
    return own / m, f"{own:.3f} s; M = {m:.3f} s"


def one_member(bench, emu):
    def member(threads=None):
        emu.generate(emu.runs[RUN], seed=1, layout="cells", threads=threads)

    ratio, detail = beside_m(bench, member, 25)
    report('One member in memory, layout="cells"', ratio, "M", most=1.5, detail=detail)
    one, two = bench.best(lambda: member(1), lambda: member(2), repeats=25)
    detail = f"{one:.3f} s; {two:.3f} s"
    report("Two threads against one", one / two, "times", least=1.7, detail=detail)


def basin(bench, path):
    """The basin is the 500 cells nearest to one of them: a round patch across many tiles."""
    with emulator.open(path) as emu:
        land = emu.forced(emu.runs[RUN], years=(2000, 2000)).tas[0].notnull()
    row, column = np.argwhere(land.values)[int(land.sum()) // 2]
    distance = np.hypot(land.lat - land.lat[row], land.lon - land.lon[column]).where(land, np.inf)
    order = distance.values.argsort(None).argsort().reshape(land.shape)
    mask = land & (order < BASIN_CELLS)

    def ensemble():
        with emulator.open(path) as emu:
            members = 10 if bench.tiny else 1000
            emu.generate(emu.runs[RUN], members, seed=1, region=mask, layout="cells")

    ratio, detail = beside_m(bench, ensemble, 2)
    report("1,000 members for 500 cells, through open", ratio, "M", most=60, detail=detail)


def writing(bench, path, emu):
    out = bench.folder / "members"

    def generate(members, *flags):
        cost = command(
            "generate", path, "--run", RUN, "--members", members, "--seed", 1, "-o", out, *flags
        )
        size = (out / "member_0000.nc").stat().st_size
        shutil.rmtree(out)
        return cost, f"{size / 1e6:.0f} MB a member"

    member = emu.generate(emu.runs[RUN], seed=1).isel(member=0)
    encoding = {name: {"zlib": True, "complevel": 1} for name in member.data_vars}
    plain = bench.folder / "xarray.nc"
    (xarray,) = bench.best(lambda: member.to_netcdf(plain, encoding=encoding), repeats=3)
    report("xarray's to_netcdf, zlib 1", xarray, "s", detail=f"{plain.stat().st_size / 1e6:.0f} MB")
    plain.unlink()

    many, some = (3, 3) if bench.tiny else (200, 20)
    (few, _), (lots, size) = generate(2), generate(many)
    each = lots.seconds / many
    detail = f"{each:.2f} s; {size}"
    report("emulator generate, a member of 200", each / xarray, "of it", most=0.5, detail=detail)
    detail = f"{few.seconds:.1f} s in all"
    report("  peak memory, 2 members", few.peak / 1e9, "GB", most=1, detail=detail)
    report("  peak memory, 200 members", lots.peak / 1e9, "GB", most=1)
    for flags in [("--keep-bits", "12"), ("--compression", "0")]:
        cost, size = generate(some, *flags)
        each = cost.seconds / some
        detail = f"{each:.2f} s; {size}"
        report(f"  a member of 20, {' '.join(flags)}", each / xarray, "of it", detail=detail)


def interpolator(bench):
    """The same numbers by np.interp, cell by cell. Each side has one thread and its best layout."""
    cells, random = 100 if bench.tiny else 67_420, np.random.default_rng(0)
    y = np.linspace(-3.2, 3.2, 64, dtype="f4")
    x = np.sort(random.standard_normal((cells, len(y)), "f4"))
    values = random.standard_normal((239, cells), "f4")
    by_cell, shared = values.T.copy(), np.broadcast_to(y, x.shape)

    def loop(start, end):
        out = np.empty_like(by_cell)
        for cell in range(cells):
            out[cell] = np.interp(by_cell[cell], start[cell], end[cell])

    directions = {"quantile": (20, (y, x), (shared, x)), "CDF": (5, (x, y), (x, shared))}
    for name, (target, tables, rows) in directions.items():
        kernel = partial(emulator.interp.interpolate, *tables, values)
        ours, theirs = bench.best(kernel, partial(loop, *rows), repeats=7)
        detail = f"{ours / values.size * 1e9:.1f} and {theirs / values.size * 1e9:.1f} ns a value"
        what = f"Interpolator against a loop over cells, {name}"
        report(what, theirs / ours, "times", least=target, detail=detail)


def lazy_quantile(bench, path):
    cost = process(sys.executable, "-c", LAZY_QUANTILE, path, RUN, 10 if bench.tiny else 1000)
    detail = f"{cost.seconds:.0f} s"
    report("A quantile over 1,000 lazy members: peak memory", cost.peak / 1e9, "GB", detail=detail)


def validation(bench, path):
    """The held-out runs are a second member of the workload."""
    size = "tiny" if bench.tiny else "isimip"
    held_out = bench.made(f"{size}-held-out", lambda to: make_workload.main(size, to, member=2))
    cost = command("validate", path, *held_out.glob("*rcp85*"), "-o", bench.folder / "report.html")
    detail = f"{cost.seconds:.0f} s"
    report("emulator validate: peak memory", cost.peak / 1e9, "GB", most=4, detail=detail)


def main(bench):
    quickest = min(
        process(sys.executable, "-m", "emulator", "--help") for _ in range(bench.repeats)
    )
    report("emulator --help", quickest.seconds, "s", most=0.3)
    path = training(bench)
    emu = emulator.load(path)
    one_member(bench, emu)
    basin(bench, path)
    interpolator(bench)
    writing(bench, path, emu)
    lazy_quantile(bench, path)
    validation(bench, path)


if __name__ == "__main__":
    main(Bench.from_command_line(__doc__))
