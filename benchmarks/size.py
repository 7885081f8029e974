"""The model's size on disk and in memory, and the time to load it, on the isimip workload."""

from measure import Bench, command, report, yardstick_m

import emulator


def main(bench):
    path = bench.model("isimip")
    report("Default file", path.stat().st_size / 1e6, "MB", most=50)
    small = bench.folder / "small.h5"
    command("train", bench.workload("isimip"), "-o", small, "--tolerance", 0.05, "--knots", 32)
    report("Trained with --tolerance 0.05 --knots 32", small.stat().st_size / 1e6, "MB", most=32)
    cost = command("reduce", path, "-o", small, "--tolerance", 0.05, "--knots", 32)
    detail = f"in {cost.seconds:.1f} s and {cost.peak / 1e6:.0f} MB"
    report("Reduced to the same", small.stat().st_size / 1e6, "MB", most=32, detail=detail)

    sizes = emulator.load(path).sizes()
    report("Arrays once loaded", sum(sizes.values()) / 1e6, "MB", most=250)
    for component, size in sizes.items():
        report(f"  {component}", size / 1e6, "MB")
    load, m = bench.best(lambda: emulator.load(path), yardstick_m(bench.tiny))
    report("Loading", load / m, "M", most=10, detail=f"{load:.2f} s; M = {m:.3f} s")


if __name__ == "__main__":
    main(Bench.from_command_line(__doc__))
