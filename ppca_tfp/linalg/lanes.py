"""Eight neighbouring entries of a matrix as one value, for loops compiled by Numba.

LLVM vectorises only long loops well, and BLAS spends most of a small product on setting up. Rows
padded to a multiple of `WIDTH` can be worked on in vector registers whatever their length. Nothing
here checks bounds, so a column past the end of a row reaches into the rows after it.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from ppca_tfp.typing import Array

WIDTH = 8
# Numba supplies the first argument of each, which a type checker would ask callers for.
_intrinsic: Any = extending.intrinsic
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_PLACES = ir.VectorType(ir.IntType(32), WIDTH)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("ppca_tfp.lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _Lanes()


def padded(length: int) -> int:
    """Round up to a multiple of `WIDTH`."""
    return -(-length // WIDTH) * WIDTH


def aligned_zeros(*shape: int) -> Array:
    """Return zeros in which no lanes straddle two cache lines."""
    array = aligned_empty(*shape)
    array.fill(0)
    return array


def aligned_empty(*shape: int) -> Array:
    """Return the same, unfilled."""
    size = math.prod(shape)
    room = np.empty(size + WIDTH)
    start = -(room.ctypes.data // room.itemsize) % WIDTH
    return room[start : start + size].reshape(shape)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, arguments[0])
    place = cgutils.get_item_pointer(context, builder, kind, matrix, arguments[1:3])
    return builder.bitcast(place, _VECTOR.as_pointer())


@_intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return the lanes that start at `matrix[row, column]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=8)

    return _LANES(matrix, types.intp, types.intp), build


@_intrinsic
def entry(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return the one number there, without the test for a negative index that brackets make."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments)
        return builder.load(builder.bitcast(pointer, ir.DoubleType().as_pointer()))

    return types.float64(matrix, types.intp, types.intp), build


@_intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Write lanes there."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, signature, arguments), align=8)

    return types.void(matrix, types.intp, types.intp, _LANES), build


@_intrinsic
def zeros(_: Any) -> Any:
    """Return lanes of 0."""
    return _LANES(), lambda *_: ir.Constant(_VECTOR, None)


@_intrinsic
def plus(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """Return total + factor × lanes, where `factor` is a number or lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors, blank = arguments[1], ir.Constant(_VECTOR, ir.Undefined)
        if factor != _LANES:
            first = builder.insert_element(blank, factors, ir.IntType(32)(0))
            factors = builder.shuffle_vector(first, blank, ir.Constant(_PLACES, None))
        product = builder.fmul(factors, arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _LANES(_LANES, _LANES if factor == _LANES else types.float64, _LANES), build


@_intrinsic
def inverse_root(_: Any, lanes: Any, floor: Any) -> Any:
    """Return 1 / √max(lanes, floor), which is NaN where the lanes are."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f64")
        larger = builder.select(builder.fcmp_ordered("<", *arguments), *arguments[::-1])
        return builder.fdiv(ir.Constant(_VECTOR, [1.0] * WIDTH), builder.call(root, [larger]))

    return _LANES(_LANES, _LANES), build


@_intrinsic
def summed(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for bit in range(WIDTH.bit_length() - 1):
            partners = ir.Constant(_PLACES, [place ^ 1 << bit for place in range(WIDTH)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(_LANES), build
