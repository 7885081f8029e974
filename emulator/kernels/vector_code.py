"""The inner loops of the integer product, written as LLVM's vector instructions.

No compiler finds these instructions by itself. Each function here writes a few of them into the
kernel that calls it. They check no bounds: their callers in `product` do.

Two int16 numbers of neighbouring modes lie side by side in one int32, a *pair*. One instruction
multiplies a vector of pairs by another, and adds the two products of each pair.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.extending import intrinsic
from numba.core.types.misc import NoneType

from emulator.kernels.compiling import Instructions

NOTHING = NoneType("none")  # what these functions return
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)


def block_multiplier(instructions: Instructions) -> Any:
    """Return `multiply_block(weights, first_row, panel, out, first_column)` for kernels.

    weights: (rows, pairs) int32. A block that overhangs the last row repeats that row.
    panel: (pairs, instructions.columns) int32.
    out: (rows, columns) float32. One block of it is set to weights @ panel.
    """

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Code(context, builder, instructions.lanes)
        weights, first_row, panel, out, first_column = code.unpack(signature, arguments)
        row_count, pairs = weights.shape
        last_row = code.offset(row_count, -1)
        rows = [code.least(code.offset(first_row, i), last_row) for i in range(instructions.rows)]
        starts = range(0, instructions.columns, instructions.lanes)
        sums = {(row, start): code.zero_sum() for row in rows for start in starts}

        with cgutils.for_range(builder, pairs) as loop:
            loadings = {start: code.load(panel.at(loop.index, start)) for start in starts}
            for row in rows:
                weight = code.broadcast(weights.at(row, loop.index))
                for start in starts:
                    total = builder.load(sums[row, start])
                    total = code.add_products(instructions, total, weight, loadings[start])
                    builder.store(total, sums[row, start])

        floats = ir.VectorType(ir.FloatType(), instructions.lanes)
        for (row, start), total in sums.items():
            place = out.at(row, code.offset(first_column, start))
            code.store(builder.sitofp(builder.load(total), floats), place)

    @intrinsic
    def multiply_block(
        _typing: Any, weights: Any, row: Any, panel: Any, out: Any, column: Any
    ) -> Any:
        return NOTHING(weights, row, panel, out, column), write

    return multiply_block


def square_transposer(lanes: int) -> Any:
    """Return `transpose_square(loadings, column, pair, panel, place)` for kernels.

    It turns `lanes` pairs of as many columns of loadings (columns, modes) int16, from `column` and
    `pair` on, into the same pairs of panel (pairs, columns) int32, from the column `place` on.
    """

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Code(context, builder, lanes)
        loadings, column, pair, panel, place = code.unpack(signature, arguments)
        mode = builder.add(pair, pair)
        square = [code.load(loadings.at(code.offset(column, i), mode)) for i in range(lanes)]
        # Shuffling the two halves together like cards, log2(lanes) times, transposes a square.
        half = lanes // 2
        for _ in range(half.bit_length()):
            partners = zip(square[:half], square[half:], strict=True)
            square = [mixed for a, b in partners for mixed in code.interleave(a, b)]
        for i, vector in enumerate(square):
            code.store(vector, panel.at(code.offset(pair, i), place))

    @intrinsic
    def transpose_square(
        _typing: Any, loadings: Any, column: Any, pair: Any, panel: Any, place: Any
    ) -> Any:
        return NOTHING(loadings, column, pair, panel, place), write

    return transpose_square


class _Matrix:
    """A C-contiguous 2-D array, as the code being written sees it."""

    def __init__(self, builder: Any, array: Any) -> None:
        self._builder = builder
        self._data = array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)

    def at(self, row: Any, column: Any) -> Any:
        """Return the address of an element."""
        builder = self._builder
        column = row.type(column) if isinstance(column, int) else column
        start = builder.gep(self._data, [builder.mul(row, self.shape[1])])
        return builder.gep(start, [column])


class _Code:
    """Writes instructions on vectors of `lanes` int32 numbers."""

    def __init__(self, context: Any, builder: Any, lanes: int) -> None:
        self._context = context
        self._builder = builder
        self._lanes = lanes
        self._vector = ir.VectorType(INT32, lanes)

    def unpack(self, signature: Any, arguments: Any) -> list[Any]:
        """Return a kernel's arguments: a _Matrix for each array, and whole numbers as they are."""
        unpacked = []
        for kind, value in zip(signature.args, arguments, strict=True):
            if not hasattr(kind, "layout"):
                unpacked.append(value)
            elif kind.layout == "C" and kind.ndim == 2:
                array = self._context.make_array(kind)(self._context, self._builder, value)
                unpacked.append(_Matrix(self._builder, array))
            else:
                raise TypeError(f"Vector code needs a C-contiguous matrix, not {kind}.")
        return unpacked

    def offset(self, index: Any, step: int) -> Any:
        return self._builder.add(index, index.type(step))

    def least(self, a: Any, b: Any) -> Any:
        return self._builder.select(self._builder.icmp_signed("<", a, b), a, b)

    def zero_sum(self) -> Any:
        return cgutils.alloca_once_value(self._builder, self._vector(None))

    def load(self, address: Any) -> Any:
        pointer = self._builder.bitcast(address, self._vector.as_pointer())
        return self._builder.load(pointer, align=1)

    def store(self, vector: Any, address: Any) -> None:
        pointer = self._builder.bitcast(address, vector.type.as_pointer())
        self._builder.store(vector, pointer, align=1)

    def broadcast(self, address: Any) -> Any:
        """Load one number into every lane."""
        builder = self._builder
        first = builder.insert_element(self._vector(None), builder.load(address), INT32(0))
        return builder.shuffle_vector(first, first, self._vector(None))

    def interleave(self, a: Any, b: Any) -> list[Any]:
        """Return a0 b0 a1 b1 and so on, as two vectors."""
        lanes = self._lanes
        order = [lane + side for lane in range(lanes) for side in (0, lanes)]
        halves = (order[:lanes], order[lanes:])
        return [self._builder.shuffle_vector(a, b, self._vector(half)) for half in halves]

    def add_products(self, instructions: Instructions, total: Any, a: Any, b: Any) -> Any:
        """Return `total` plus, in each lane, the two products of a's pair with b's."""
        builder = self._builder
        if instructions.also_adds:
            # LLVM up to 21 declares these pairs as int32. Later versions translate that form.
            return self._call(instructions.multiply, total, a, b)
        halves = ir.VectorType(INT16, 2 * self._lanes)
        factors = (builder.bitcast(a, halves), builder.bitcast(b, halves))
        return builder.add(total, self._call(instructions.multiply, *factors))

    def _call(self, name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(self._vector, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, signature, name)
        return self._builder.call(function, arguments)
