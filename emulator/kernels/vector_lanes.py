"""The operations of `lanes` on 16 numbers, written as LLVM's vector instructions."""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, extending
from numba.core import types as numba_types
from numba.core.typeconv.castgraph import Conversion

from emulator.core.arrays import Array
from emulator.kernels.compiling import lean_kernel

types: Any = numba_types
COUNT = 16
INT32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), COUNT)
INTEGERS = ir.VectorType(INT32, COUNT)


class _LanesType(types.Type):  # type: ignore[misc]
    """Tells numba what Lanes are. A method does so, because the kernel cache watches methods."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")

    def can_convert_from(self, _typing: Any, other: Any) -> Any:
        return Conversion.safe if other == types.float32 else None

    def register(self) -> None:
        def in_a_register(manager: Any, kind: Any) -> Any:
            return extending.models.PrimitiveModel(manager, kind, FLOATS)

        def repeat(_context: Any, builder: Any, _from: Any, _to: Any, number: Any) -> Any:
            return _repeat(builder, number)

        extending.register_model(_LanesType)(in_a_register)
        extending.lower_cast(types.float32, _LanesType)(repeat)
        self._define(operator.add, "fadd")
        self._define(operator.sub, "fsub")
        self._define(operator.mul, "fmul")
        self._define(operator.truediv, "fdiv")

    def _define(self, operation: Any, instruction: str) -> None:
        def signature(a: Any, b: Any) -> Any:
            accepted = self in (a, b) and {a, b} <= {self, types.float32}
            return self(self, self) if accepted else None

        def write(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        extending.type_callable(operation)(lambda _context: signature)
        extending.lower_builtin(operation, _LanesType, _LanesType)(write)


LANES = _LanesType()
LANES.register()


def _instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """The definition gets its arguments' types, and returns a signature and a writer of code."""
    return cast(Callable[..., Any], extending.intrinsic(definition))


@_instruction
def every(_typing: Any, number: Any) -> Any:
    return LANES(LANES), lambda _context, _builder, _signature, arguments: arguments[0]


@_instruction
def load(_typing: Any, row: Any, first: Any) -> Any:
    def write(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, index = arguments
        return builder.load(_address(context, builder, row, array, index, FLOATS), align=4)

    return LANES(row, types.intp), write


@_instruction
def store(_typing: Any, row: Any, first: Any, lanes: Any) -> Any:
    def write(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        array, index, value = arguments
        builder.store(value, _address(context, builder, row, array, index, FLOATS), align=4)

    return types.void(row, types.intp, LANES), write


@_instruction
def if_greater(_typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return LANES(LANES, LANES, LANES, LANES), write


@_instruction
def store_whole_part(_typing: Any, places: Any, lanes: Any, step: Any) -> Any:
    def write(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, numbers, one_step = arguments
        whole = builder.fptosi(numbers, INTEGERS)
        starts = builder.mul(_repeat(builder, one_step), INTEGERS(list(range(COUNT))))
        address = _address(context, builder, places, array, INT32(0), INTEGERS)
        builder.store(builder.add(starts, whole), address, align=4)
        return builder.sitofp(whole, FLOATS)

    return LANES(places, LANES, types.int32), write


@_instruction
def neighbours(_typing: Any, values: Any, places: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Loading each two neighbours as one 64-bit number is quicker than the processor's gather.
        pairs = ir.VectorType(ir.DoubleType(), COUNT)(None)
        for lane in map(INT32, range(COUNT)):
            place = builder.load(_address(context, builder, places, arguments[1], lane, INT32))
            address = _address(context, builder, values, arguments[0], place, ir.DoubleType())
            pairs = builder.insert_element(pairs, builder.load(address, align=4), lane)
        both = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * COUNT))
        sides = [INTEGERS(list(range(side, 2 * COUNT, 2))) for side in (0, 1)]
        found = [builder.shuffle_vector(both, both, side) for side in sides]
        return context.make_tuple(builder, signature.return_type, found)

    return types.UniTuple(LANES, 2)(values, places), write


@_instruction
def prefetch(_typing: Any, row: Any, index: Any) -> Any:
    def write(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        array, offset = arguments
        start = context.make_array(row)(context, builder, array).data
        address = builder.bitcast(builder.gep(start, [offset]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, INT32(0), INT32(2), INT32(1)])  # to read, level 2, data

    return types.void(row, types.intp), write


def _repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, COUNT)(None), number, INT32(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, read_as: Any) -> Any:
    """Point at an element of an array, counted from its start."""
    needed = types.int32 if read_as in (INT32, INTEGERS) else types.float32
    if kind.layout != "C" or kind.dtype != needed:
        raise TypeError(f"Lanes need a C-contiguous array of {needed}, not {kind}.")
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [index]), read_as.as_pointer())


def are_exact() -> bool:
    """Try every operation against NumPy. This raises if they cannot be compiled."""
    table = np.arange(2 * COUNT, dtype=np.float32) ** 2
    shares = np.linspace(0, 0.9, COUNT, dtype=np.float32)
    out = np.empty(COUNT, np.float32)
    _trial(table, shares, np.empty(COUNT, np.int32), out)
    low, high = table[::2], table[1::2]
    return np.array_equal(out, np.maximum(low + shares * (high - low), 9) / 3)


@lean_kernel
def _trial(table: Array, shares: Array, places: Array, out: Array) -> None:
    prefetch(table, 0)
    share = load(shares, 0) - store_whole_part(places, load(shares, 0), np.int32(2))
    low, high = neighbours(table, places)
    value = low + share * (high - low)
    least = every(np.float32(9))
    store(out, 0, if_greater(value, least, value, least) / np.float32(3))
