"""How time and memory grow: ten times the cells, twelve times the steps, ten times the samples."""

import shutil

import make_workload
from measure import Bench, command, report

import emulator

RUN = "rcp85_r1i1p1"


def train(workload):
    return command("train", workload, "-o", workload.with_suffix(".h5"))


def generate(workload, members):
    out = workload.parent / "members"
    arguments = ["--run", RUN, "--members", members, "--seed", 1, "-o", out]
    cost = command("generate", workload.with_suffix(".h5"), *arguments)
    shutil.rmtree(out)
    return cost


def file_size(workload):
    return f"file {workload.with_suffix('.h5').stat().st_size / 1e6:.0f} MB"


def more_cells(bench):
    workloads = bench.workload("isimip"), bench.workload("huge")
    small, large = (min(train(w) for _ in range(min(2, bench.repeats))) for w in workloads)
    detail = f"{small.seconds:.1f} s; {large.seconds:.1f} s"
    ratio = large.seconds / small.seconds
    report("huge against isimip: training", ratio, "times", most=12, detail=detail)
    report("  peak memory", large.peak / 1e9, "GB", most=6, detail=file_size(workloads[1]))

    def member(emu):
        return lambda: emu.generate(emu.runs[RUN], seed=1, layout="cells")

    one, ten = bench.best(*(member(emulator.load(w.with_suffix(".h5"))) for w in workloads))
    report(
        "  one member in memory", ten / one, "times", most=12, detail=f"{one:.2f} s; {ten:.2f} s"
    )
    small, large = (generate(workload, 10) for workload in workloads)
    detail = f"{small.seconds:.1f} s; {large.seconds:.1f} s, {large.peak / 1e9:.2f} GB"
    report(
        "  ten members to netCDF", large.seconds / small.seconds, "times", most=12, detail=detail
    )


def more_steps(bench):
    annual = bench.workload("isimip")
    workload = bench.made(f"{annual.name}-monthly", lambda to: make_workload.monthly(annual, to))
    cost = train(workload)
    detail = f"{cost.seconds:.0f} s; {file_size(workload)}"
    report("Monthly isimip: peak memory of training", cost.peak / 1e9, "GB", most=8, detail=detail)
    cost = generate(workload, 4)
    report(
        "  of writing four members", cost.peak / 1e9, "GB", most=3, detail=f"{cost.seconds:.0f} s"
    )


def more_samples(bench):
    size, members = ("tiny", 2) if bench.tiny else ("coarse", 10)

    def make(folder):
        for member in range(1, members + 1):
            make_workload.main(size, folder, member)

    workload = bench.made(f"{size}-long", make)
    cost = train(workload)
    detail = f"{cost.peak / 1e9:.2f} GB; {file_size(workload)}"
    report(
        f"{521 * members:,} samples on the {size} grid: training", cost.seconds, "s", detail=detail
    )
    emu = emulator.load(workload.with_suffix(".h5"))
    (time,) = bench.best(lambda: emu.generate(emu.runs[RUN], 10, seed=1, layout="cells"), repeats=2)
    report("  a member of ten in memory", time / 10, "s")


def main(bench):
    more_cells(bench)
    more_steps(bench)
    more_samples(bench)


if __name__ == "__main__":
    main(Bench.from_command_line(__doc__))
