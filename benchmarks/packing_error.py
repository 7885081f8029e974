"""What knots and tolerance cost in accuracy, for the mean and (in brackets) the worst cell.

    packing_error.py VARIABLE FILE...

The tables are compared with every training sample. Tolerance does not touch them: it moves the
members, which are compared with those of a far finer packing, value by value, by the same measures.
"""

import sys

import numpy as np

import emulator

KNOTS = (16, 32, 64, 128, 256)
TOLERANCES = (0.01, 0.02, 0.05, 0.1, 0.2)
FINEST = 0.004
MEASURES = [
    f"{size} {kind} error" for kind in ("quantile", "probability") for size in ("mean", "largest")
]


def print_row(first, errors):
    print(f"| {first} |", " | ".join(f"{e.mean():.4f} ({e.max():.4f})" for e in errors), "|")


def print_heading(first, measures):
    print(f"\n| {first} |", " | ".join(m.capitalize() for m in measures), "|")
    print("|---" * (len(measures) + 1) + "|")


def main(variable, files):
    print_heading("Knots", MEASURES)
    for knots in KNOTS:
        errors = emulator.train(files, knots=knots).table_error().sel(variable=variable)
        print_row(knots, errors.data_vars.values())

    fine = emulator.train(files, tolerance=FINEST)
    years = range(2000, 2000 + fine.training_data().sizes["sample"])
    exact = fine.residuals(years, seed=1, variables=variable)[variable][0]
    size, p = abs(exact - exact.mean("time")).mean("time"), fine.cdf(exact)[variable]
    print_heading("Tolerance", [*MEASURES, "rms, in sd"])
    for tolerance in TOLERANCES:
        coarse = emulator.train(files, tolerance=tolerance)
        moved = coarse.residuals(years, seed=1, variables=variable)[variable][0]
        gaps = abs(moved - exact) / size, abs(fine.cdf(moved)[variable] - p)
        rms = np.sqrt(((moved - exact) ** 2).mean("time")) / exact.std("time")
        print_row(tolerance, [*(e for g in gaps for e in (g.mean("time"), g.max("time"))), rms])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
