"""Count the scalar and vector arithmetic in the code that LLVM makes of generation's kernels.

A loop that vectorises keeps a scalar copy for its last few values, so both counts are above 0.
A kernel's counts include those of the kernels that it calls.
"""

import re
import sys
from collections import Counter
from pathlib import Path

from numba.core.dispatcher import Dispatcher

import emulator
from emulator.kernels.compiling import uncached_kernel

ARITHMETIC = re.compile(r"= (fadd|fsub|fmul|fdiv) (<?)")


def kernels_in_use():
    """Return the package's kernels that this process has called, by name."""
    modules = [module for name, module in sys.modules.items() if name.startswith("emulator.")]
    things = [thing for module in modules for thing in vars(module).values()]
    return {k.__name__: k for k in things if isinstance(k, Dispatcher) and k.signatures}


def count_arithmetic(kernel):
    """Describe the kernel's code. It is compiled again, as cached code cannot be inspected."""
    signature = kernel.signatures[-1]
    fresh = uncached_kernel(kernel.py_func, lean=kernel.targetoptions["forceinline"])
    fresh.compile(signature)
    found = Counter(ARITHMETIC.findall(fresh.inspect_llvm(signature)))
    operations = sorted({operation for operation, _ in found})
    return "; ".join(f"{op} {found[op, '<']} vector, {found[op, '']} scalar" for op in operations)


def main(model):
    emulator.load(model).residuals((2000, 2001), seed=1)
    for name, kernel in sorted(kernels_in_use().items()):
        print(f"{name:<20}", count_arithmetic(kernel))


if __name__ == "__main__":
    main(Path(__file__).parents[1] / "tests/data/format_1_annual.h5")
