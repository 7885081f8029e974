"""Weights times loadings: the one large matrix product of generation, done in whole numbers.

A member's scores are its weights (years, modes) times each column's loadings (columns, modes).
Both are whole numbers, scaled so that every sum stays below 2²⁴. Such sums are exact in float32 and
in int32 alike, and in any order. So there are several *paths* to the very same bits. The integer
ones are quicker, because they multiply twice as many numbers at once and read half the memory.
BLAS, in float32, serves all other processors, and weights that do not fit in int16.
"""

from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import cache

import numpy as np

from emulator.core.arrays import Array, read_only
from emulator.core.messages import log
from emulator.core.threads import Pool
from emulator.kernels.compiling import Instructions, lean_kernel, processor_features
from emulator.kernels.lanes import padded

AVX512_VNNI = Instructions(
    name="AVX-512 VNNI",
    needs=("avx512bw", "avx512vnni"),
    multiply="llvm.x86.avx512.vpdpwssd.512",
    also_adds=True,
    lanes=16,
    vectors=4,
    rows=6,
)
AVX512 = AVX512_VNNI._replace(
    name="AVX-512", needs=("avx512bw",), multiply="llvm.x86.avx512.pmaddw.d.512", also_adds=False
)
AVX2 = Instructions(
    name="AVX2",
    needs=("avx2",),
    multiply="llvm.x86.avx2.pmadd.wd",
    also_adds=False,
    lanes=8,
    vectors=2,
    rows=6,
)
QUICKEST_FIRST = (AVX512_VNNI, AVX512, AVX2)
LARGEST_WEIGHT = np.iinfo(np.int16).max


def compact(weights: Array) -> Array:
    """Put whole-number weights (rows, modes) in the form that `Loadings.times` takes quickest.

    That is int16, with a mode of zeros added to an odd number, or else float32. Any slice of the
    result's rows is in that form too.
    """
    rows, modes = weights.shape
    fits = weights.size and max(weights.max(), -weights.min()) <= LARGEST_WEIGHT
    if not fits or quickest_path() is None:
        return np.ascontiguousarray(weights, np.float32)
    paired = np.zeros((rows, modes + modes % 2), np.int16)
    paired[:, :modes] = weights
    return paired


class Stage(IntEnum):
    """What a tile's first, second and later products do with its panels."""

    ONCE = 0  # make each in the same small array, which is quickest if no other product follows
    KEEP = 1  # make and keep them all
    REUSE = 2


class Loadings:
    """One tile's loadings (columns, modes) int16, to be multiplied by any number of weights.

    It works in the calling thread's scratch arrays, so a thread can use only one at a time.
    """

    def __init__(self, loadings: Array, pool: Pool) -> None:
        self._loadings = loadings
        self._pool = pool
        self._integer_uses = 0
        self._floats: Array | None = None  # made when BLAS first needs them

    def times(self, weights: Array) -> Array:
        """Return `compact` weights @ loadings.T in a float32 scratch array (rows, padded columns).

        The padding, to a whole number of `Lanes`, holds arbitrary values.
        """
        columns = len(self._loadings)
        out = self._pool.scratch("products", (len(weights), padded(columns)))
        path = quickest_path() if weights.dtype == np.int16 else None
        if path is not None and path.takes(self._loadings):
            stage = Stage(min(self._integer_uses, Stage.REUSE))
            path.multiply(weights, self._loadings, out, self._pool, stage)
            self._integer_uses += 1
        else:
            self._in_floats(weights, out[:, :columns])
        return out

    def _in_floats(self, weights: Array, out: Array) -> None:
        if self._floats is None:
            self._floats = self._pool.scratch("float loadings", self._loadings.shape)
            self._floats[:] = self._loadings
        modes = self._loadings.shape[1]
        np.matmul(weights[:, :modes].astype(np.float32, copy=False), self._floats.T, out=out)


class IntegerPath:
    """The product in one family of vector instructions.

    Loadings are copied, a few columns at a time, into a *panel* (pairs of modes, columns). It is as
    wide as the block of sums that the processor holds in its registers, and stays in cache while
    all the weights pass it. The last panel overlaps the one before, so that none is ragged.
    """

    def __init__(self, instructions: Instructions) -> None:
        self.instructions = instructions
        self.kernel = _kernel(instructions)

    def takes(self, loadings: Array) -> bool:
        """Tell whether the loadings (columns, modes) fill at least one panel and one vector."""
        columns, modes = loadings.shape
        return bool(columns >= self.instructions.columns and modes >= 2 * self.instructions.lanes)

    def multiply(
        self, weights: Array, loadings: Array, out: Array, pool: Pool, stage: Stage = Stage.ONCE
    ) -> None:
        """Set out[:, :columns] to int16 weights (rows, even modes) @ int16 loadings.T."""
        columns, modes = loadings.shape
        pairs = (modes + 1) // 2
        agree = weights.shape == (len(out), 2 * pairs) and columns <= out.shape[1]
        whole = weights.dtype == loadings.dtype == np.int16
        if not (agree and whole and self.takes(loadings)):  # the kernel checks no bounds
            raise ValueError(f"Cannot multiply {weights.shape} by {loadings.shape} in int16.")
        width = self.instructions.columns
        count = 1 if stage is Stage.ONCE else -(-columns // width)
        panels = pool.scratch("panels", (count, pairs, width), "i4")
        paired = read_only(weights).view(np.int32)
        self.kernel(paired, read_only(loadings), panels, stage is Stage.REUSE, out)

    def is_exact(self) -> bool:
        """Try the path against plain integer arithmetic, on a shape with every kind of edge."""
        random = np.random.default_rng(0)
        weights = random.integers(-LARGEST_WEIGHT, LARGEST_WEIGHT, (13, 46), np.int16, True)
        loadings = random.integers(-11, 11, (83, 45), np.int16, True)
        out = np.full((13, 83), np.nan, np.float32)
        with Pool(1) as pool:
            self.multiply(weights, loadings, out, pool)
        return np.array_equal(out, weights[:, :45].astype(np.int64) @ loadings.T)


def paths_of_this_processor() -> list[IntegerPath]:
    """List the integer paths whose instructions this processor has, quickest first."""
    features = processor_features()
    return [IntegerPath(each) for each in QUICKEST_FIRST if features.issuperset(each.needs)]


@cache
def quickest_path() -> IntegerPath | None:
    """Return the quickest integer path that proves exact here, or None, which means BLAS."""
    with suppress(Exception):  # the vector code cannot be compiled, as by a later numba
        for path in paths_of_this_processor():
            if path.is_exact():
                return path
            log.warning(
                f"The {path.instructions.name} product failed its check on this machine, so a "
                "slower one is used. Results are not affected."
            )
    return None


@cache
def _kernel(instructions: Instructions) -> Callable[[Array, Array, Array, bool, Array], None]:
    """Make one family's kernel. Nothing is compiled until it is called."""
    from emulator.kernels.vector_code import block_multiplier, square_transposer

    transpose_square = square_transposer(instructions.lanes)
    multiply_block = block_multiplier(instructions)
    lanes = instructions.lanes
    width = instructions.columns
    height = instructions.rows

    def pack(loadings: Array, first: int, panel: Array) -> None:
        modes = loadings.shape[1]
        whole_pairs = modes // 2
        for place in range(0, width, lanes):
            for pair in range(0, whole_pairs, lanes):
                inside = min(pair, whole_pairs - lanes)  # the last square overlaps too
                transpose_square(loadings, first + place, inside, panel, place)
        if modes % 2:  # a lone mode is the low half of its pair
            for place in range(width):
                panel[whole_pairs, place] = loadings[first + place, modes - 1] & 0xFFFF

    def multiply(weights: Array, loadings: Array, panels: Array, packed: bool, out: Array) -> None:
        columns = len(loadings)
        for number, start in enumerate(range(0, columns, width)):
            first = min(start, columns - width)
            panel = panels[number % len(panels)]
            if not packed:
                pack_panel(loadings, first, panel)
            for row in range(0, len(out), height):
                multiply_block(weights, row, panel, out, first)

    for function in (pack, multiply):  # machine code is linked by name, so names must differ
        function.__qualname__ += f" {instructions.name}"
    pack_panel = lean_kernel(pack)
    return lean_kernel(multiply)
