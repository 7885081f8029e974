"""Starting, training, generating and writing on the isimip workload, each beside its yardstick."""

import compileall
import shutil
import sys
import time
from functools import partial
from importlib.util import find_spec

import make_workload
import measure
import numpy as np
import sites
import threadpoolctl
from measure import GB, MB, RUN, report, report_ratio, seconds, yardstick_m, yardstick_r

import emulator
from emulator.core.threads import Pool
from emulator.kernels import product

BASIN_CELLS = 500
LIBRARIES = "import xarray, numba, h5py, netCDF4, scipy.special"
LAZY_QUANTILE = """
import sys, emulator
path, run, members = sys.argv[1:]
with emulator.open(path) as emu:
    fields = emu.generate(emu.runs[run], int(members), seed=1, years=(2080, 2099), lazy=True)
    fields.pr.quantile(0.05, "member").compute()
"""


def starting(bench):
    """One member on 100 cells, so that nearly all of the time goes to starting."""
    compileall.compile_dir(measure.PACKAGE, quiet=1)  # as installing the package does
    model = bench.model("tiny")
    sites.site(bench)
    site = bench.folder / "site"
    request = ["--run", sites.RUN, "--years", "2100-2100", "--weather", site / "weather.h5"]

    def days():
        shutil.rmtree(site / "days", ignore_errors=True)
        return measure.command("generate", site / "model.h5", *request, "-o", site / "days")

    measure.generate(model, 1)  # the first time, which may compile the kernels
    days()
    helps = []
    imports = []
    commands = []
    with_weather = []
    for _ in range(min(3, bench.repeats)):
        helps.append(measure.process(sys.executable, "-m", "emulator", "--help").seconds)
        imports.append(measure.process(sys.executable, "-c", LIBRARIES).seconds)
        cost, _ = measure.generate(model, 1)
        commands.append(cost.seconds)
        with_weather.append(days().seconds)
    report("emulator --help", min(helps), "s", most=0.3)
    what = "A small emulator generate, against importing libraries"
    report_ratio(what, min(commands), min(imports), most=1.8)
    report_ratio("  a year of a site's days", min(with_weather), min(imports), most=1.8)


def training(bench):
    workload = bench.workload("isimip")
    reads = []
    costs = []
    for _ in range(min(2, bench.repeats)):
        reads.append(seconds(yardstick_r(workload)))
        costs.append(measure.train(workload))
    report_ratio("emulator train, whole process", min(costs).seconds, min(reads), "R", most=2.5)
    report("  peak memory", max(cost.peak for cost in costs) / GB, "GB", most=0.6)


def on_a_cluster(bench):
    """Training on local worker processes, which must give the model that threads give."""
    from distributed import LocalCluster

    workload = bench.workload("isimip")
    threads = measure.train(workload)
    expected = emulator.load(workload.with_suffix(".h5")).hash
    model = bench.folder / "cluster.h5"
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it takes port 8787
    for workers in (1,) if bench.tiny else (1, 2, 3, 5):
        with LocalCluster(n_workers=workers, **local) as cluster:
            address = cluster.scheduler_address
            cost = measure.command("train", workload, "-o", model, "--scheduler", address)
        if emulator.load(model).hash != expected:
            sys.exit(f"{workers} workers give another model than threads do.")
        report_ratio(f"Training against threads, workers: {workers}", cost.seconds, threads.seconds)


def beside_m(bench, function, repeats):
    """Return the best times of a function and of M. Each runs twice in a row, to be warm."""
    m = yardstick_m(bench.tiny)
    rest = partial(time.sleep, 0 if bench.tiny else 0.2)  # BLAS threads spin for a while after M
    times = bench.best(function, function, m, m, rest, repeats=repeats)
    return min(times[:2]), min(times[2:4])


def matrix_library():
    """Name BLAS and the processor that it is tuned for, which can change M twofold."""
    found = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    names = {f"{each['internal_api']} {each.get('architecture', '')}".strip() for each in found}
    return ", ".join(sorted(names)) or "unknown"


def one_member(bench):
    emu = emulator.load(bench.model("isimip"))
    driver = emu.runs[RUN]

    def member(threads=None):
        emu.generate(driver, seed=1, layout="cells", threads=threads)

    path = product.quickest_path()
    print("The product's path on this processor:", path.instructions.name if path else "BLAS")
    print("M's library:", matrix_library())
    times = beside_m(bench, member, repeats=10)
    report_ratio('One member in memory, layout="cells"', *times, "M", most=1.15)
    times = bench.best(lambda: member(threads=1), lambda: member(threads=2), repeats=10)
    report_ratio("One thread against two", *times, least=1.7)


def product_paths(bench):
    """M's own product, tile by tile, on each integer path that this processor has."""
    random = np.random.default_rng(0)
    weights = random.integers(-5000, 5000, (239, 522), np.int16)
    tiles = random.integers(-20, 20, (1 if bench.tiny else 264, 512, 521), np.int16)

    def multiply(path):
        def one_tile(loadings):
            out = pool.scratch("out", (len(weights), len(loadings)))
            path.multiply(weights, loadings, out, pool)

        with Pool() as pool:
            pool.each(one_tile, tiles)

    for path in product.paths_of_this_processor():
        if not path.is_exact():
            sys.exit(f"The {path.instructions.name} path gives wrong sums.")
        times = beside_m(bench, partial(multiply, path), repeats=3)
        report_ratio(f"The product alone, {path.instructions.name}", *times, "M")


def basin(bench):
    """The basin is the 500 cells nearest to one of them: a round patch across many tiles."""
    path = bench.model("isimip")
    with emulator.open(path) as emu:
        land = emu.forced(emu.runs[RUN], years=(2000, 2000)).tas[0].notnull()
    row, column = np.argwhere(land.values)[int(land.sum()) // 2]
    distance = np.hypot(land.lat - land.lat[row], land.lon - land.lon[column]).where(land, np.inf)
    rank = distance.values.argsort(None).argsort().reshape(land.shape)
    mask = land & (rank < BASIN_CELLS)
    members = 10 if bench.tiny else 1000

    def ensemble():
        with emulator.open(path) as emu:
            emu.generate(emu.runs[RUN], members, seed=1, region=mask, layout="cells")

    times = beside_m(bench, ensemble, repeats=1)
    report_ratio("1,000 members for 500 cells, through open", *times, "M", most=60)


def interpolator(bench):
    """The same numbers by np.interp, cell by cell. Each side has one thread and its best layout."""
    cells = 100 if bench.tiny else 67_420
    random = np.random.default_rng(0)
    scores = np.linspace(-3.2, 3.2, 64, dtype="f4")
    quantiles = np.sort(random.standard_normal((cells, len(scores)), "f4"))
    values = random.standard_normal((239, cells), "f4")
    by_cell = values.T.copy()

    def compare(direction, x, y, least):
        x_rows = np.broadcast_to(x, quantiles.shape)
        y_rows = np.broadcast_to(y, quantiles.shape)

        def loop():
            out = np.empty_like(by_cell)
            for cell in range(cells):
                out[cell] = np.interp(by_cell[cell], x_rows[cell], y_rows[cell])

        times = bench.best(loop, partial(emulator.interp.interpolate, x, y, values), repeats=3)
        report_ratio(
            f"A loop over cells against the interpolator, {direction}", *times, least=least
        )

    compare("quantile", scores, quantiles, least=20)
    compare("CDF", quantiles, scores, least=5)


def xarray_writing(bench):
    """Return the seconds that xarray takes to write a member that is already in memory."""
    emu = emulator.load(bench.model("isimip"))
    member = emu.generate(emu.runs[RUN], seed=1).isel(member=0)
    encoding = {name: {"zlib": True, "complevel": 1} for name in member.data_vars}
    path = bench.folder / "xarray.nc"
    (best,) = bench.best(lambda: member.to_netcdf(path, encoding=encoding), repeats=2)
    report("xarray's to_netcdf, zlib 1", best, "s", detail=f"{path.stat().st_size / MB:.0f} MB")
    path.unlink()
    return best


def writing(bench):
    members = 2 if bench.tiny else 20
    xarray = xarray_writing(bench)
    cost, size = measure.generate(bench.model("isimip"), members)
    report_ratio("emulator generate, a member of 20", cost.seconds / members, xarray, most=0.5)
    report("  peak memory", cost.peak / GB, "GB", most=1, detail=f"{size / MB:.0f} MB a member")


def packing(bench):
    """Writing with other than the default compression."""
    members = 2 if bench.tiny else 10
    xarray = xarray_writing(bench)
    for flags in ("--keep-bits 12", "--compression 0"):
        cost, size = measure.generate(bench.model("isimip"), members, *flags.split())
        report_ratio(f"A member of 10, {flags}", cost.seconds / members, xarray)
        report("  its file", size / MB, "MB")


def lazy_quantile(bench):
    members = 10 if bench.tiny else 1000
    cost = measure.process(sys.executable, "-c", LAZY_QUANTILE, bench.model("isimip"), RUN, members)
    detail = f"{cost.seconds:.0f} s"
    report("A quantile over 1,000 lazy members: peak memory", cost.peak / GB, "GB", detail=detail)


def held_out_run(bench, size):
    """Return the files of a run from a second member of the workload."""
    workload = bench.workload(size)
    held_out = bench.made(
        f"{workload.name}-held-out", lambda to: make_workload.main(workload.name, to, member=2)
    )
    return sorted(held_out.glob("*rcp85*"))


def validation(bench):
    workload = bench.workload("isimip")
    files = held_out_run(bench, "isimip")
    page = bench.folder / "report.html"
    cost = measure.command("validate", bench.model("isimip"), *files, "-o", page)
    (read,) = bench.best(yardstick_r(workload), repeats=2)
    report_ratio("emulator validate, one run and 40 members", cost.seconds, read, "R", most=8)
    report("  peak memory", cost.peak / GB, "GB", most=4)


def html_report(bench):
    """Run it with xclim too: that brings numbagg, which makes some calls of xarray compile."""
    files = held_out_run(bench, "coarse")
    arguments = ["validate", bench.model("coarse"), *files, "--threads", 1, "-o"]
    page, alone = bench.best(
        lambda: measure.command(*arguments, bench.folder / "report.html"),
        lambda: measure.command(*arguments, bench.folder / "report.json"),
        repeats=2,
    )
    which = "with" if find_spec("xclim") else "without"
    report_ratio(f"The HTML report, against validate alone, {which} xclim", page, alone, most=2)


PARTS = {
    "start": starting,
    "train": training,
    "cluster": on_a_cluster,
    "member": one_member,
    "product": product_paths,
    "basin": basin,
    "interpolator": interpolator,
    "write": writing,
    "packing": packing,
    "lazy": lazy_quantile,
    "validate": validation,
    "report": html_report,
}

if __name__ == "__main__":
    measure.run_parts(PARTS, __doc__)
