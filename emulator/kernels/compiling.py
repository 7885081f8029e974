"""Turn a Python function into a kernel: machine code that runs on our own threads.

Numba's private names make kernels quicker to start and to run, and its next release may rename any
of them. So they are used only in this folder, and each use has a plain way to the same bits:

    cache.py          keeps machine code           or else it is compiled in each process
    vector_lanes.py   16 columns at a time         or else one, as in `lanes`
    vector_code.py    the product in integers      or else BLAS, as in `product`
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` when it is first called, or load what an earlier process compiled."""
    return _cached(uncached_kernel(function))


def lean_kernel(function: F) -> F:
    """A kernel for the hottest loops, which can neither make nor return an array.

    In exchange, numba does not count the references to its arrays, and merges it into its callers.
    """
    return _cached(uncached_kernel(function, lean=True))


def uncached_kernel(function: F, lean: bool = False) -> F:
    """Compile for a thread pool. No fastmath: it breaks NaN checks and makes bits CPU-dependent."""
    quicker = _known_options(no_cfunc_wrapper=True, _nrt=not lean, forceinline=lean)
    return cast(F, numba.njit(nogil=True, error_model="numpy", **quicker)(function))


def _known_options(**options: bool) -> dict[str, Any]:
    """Keep those of numba's undocumented options that it still has."""
    with suppress(ImportError):
        from numba.core.cpu import CPUTargetOptions

        return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}
    return {}


def _cached(compiled: F) -> F:
    with suppress(ImportError):
        from emulator.kernels.cache import KernelCache

        compiled._cache = KernelCache(compiled)  # type: ignore[attr-defined]
    return compiled


def processor_features() -> set[str]:
    """Name the instruction sets that kernels are compiled for, such as "avx2", if numba tells."""
    with suppress(Exception):
        from numba.core.registry import cpu_target

        _system, _model, features = cpu_target.target_context.codegen().magic_tuple()
        return {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return set()


class Instructions(NamedTuple):
    """A family of processors, and the block of sums that fits in its registers."""

    name: str
    needs: tuple[str, ...]  # the processor's features, as LLVM names them
    multiply: str  # LLVM's name for the instruction that multiplies pairs
    also_adds: bool  # whether it adds to a running sum as well
    lanes: int  # int32 numbers in a vector
    vectors: int  # across a block
    rows: int  # down a block

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors
