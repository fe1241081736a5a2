"""The compile-time checks of `shoal.matrix`'s arguments."""

from __future__ import annotations

from shoal.dsl.builtins.tiles import tile_contents
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.intrinsics import compile_error, type_of
from shoal.dsl.ir.matrices import SUM_TYPES
from shoal.dsl.scalars import I8, Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import find_type, i32, value_type
from shoal.stdlib.collectives.mma import layouts
from shoal.stdlib.collectives.mma.accumulators import Accumulator
from shoal.stdlib.collectives.mma.layouts import BLOCK, AccumulatorLayout, OperandLayout, SharedVectors, atom_for
from shoal.stdlib.core.hints import DTypeLike, Number, Readable, ScalarType

_MAX_SUMS_PER_THREAD = 256
_I8_K = 32  # of one instruction


def _checked_shape(shape: tuple[int, int]) -> tuple[int, int]:
    is_pair = isinstance(shape, tuple) and len(shape) == 2
    if not is_pair or not all(isinstance(size, int) and size > 0 and size % BLOCK == 0 for size in shape):
        raise CompileError(f"a tile's shape is two positive multiples of {BLOCK}, not {shape!r}")
    return shape[0], shape[1]


def accumulator(target: Target, threads: int, dtype: DTypeLike, shape: tuple[int, int]) -> AccumulatorLayout:
    operands = {sums: operand for operand, sums in SUM_TYPES.items()}
    if (sums := find_type(dtype)) not in operands:
        raise CompileError(f"an accumulator holds f32 or i32, not {sums or dtype!r}")
    shape = _checked_shape(shape)
    if shape[0] * shape[1] > _MAX_SUMS_PER_THREAD * threads:
        raise CompileError(
            f"an accumulator of shape {shape} needs more than {_MAX_SUMS_PER_THREAD} sums in each of {threads} threads",
            hint="use a smaller tile or a larger group_size",
        )
    return layouts.accumulator_layout(atom_for(target, operands[sums], threads), shape, threads)


def operand(target: Target, threads: int, dtype: ScalarType, shape: tuple[int, int], by_columns: bool) -> OperandLayout:
    if not isinstance(element := value_type(dtype), Scalar) or element not in SUM_TYPES:
        raise CompileError(
            f"matrix.load takes an array of f16 or i8, not of {element}",
            hint="convert it with astype, or pass view.map(x, f16)",
        )
    return layouts.operand_layout(atom_for(target, element, threads), dtype, _checked_shape(shape), by_columns)


def check_product(acc: AccumulatorLayout, left: OperandLayout, right: OperandLayout) -> None:
    sums, a, b = map(value_type, (acc.atom.accumulator, left.element, right.element))
    if a is not b or value_type(left.atom.accumulator) is not sums:
        raise CompileError(f"{a} times {b} can't be added to {sums}", hint="f16 is summed in f32, and i8 in i32")
    if left.shape[1] != right.shape[0] or (left.shape[0], right.shape[1]) != acc.shape:
        raise CompileError(f"tiles of shapes {left.shape} and {right.shape} have no product of shape {acc.shape}")
    if a is I8 and left.shape[1] % _I8_K:
        raise CompileError(f"a product of i8 sums over a multiple of {_I8_K} elements, not {left.shape[1]}")


# The rest is kernel code.


def as_accumulator(tile: object, caller: str) -> tuple[AccumulatorLayout, Accumulator]:
    contents = tile_contents(tile)
    if contents is None or not isinstance(contents[0], AccumulatorLayout):
        compile_error(f"{caller} needs an accumulator", "make one with matrix.accumulator(dtype, shape)")
    return contents[0], contents[1]


def as_operand(tile: object) -> tuple[OperandLayout, SharedVectors]:
    contents = tile_contents(tile)
    if contents is None or not isinstance(contents[0], OperandLayout):
        compile_error(
            "matrix.multiply_add takes an accumulator and two operands", "make those with matrix.load(x, at, shape)"
        )
    return contents[0], contents[1]


def as_corner(x: Readable[Number], at: tuple[int, int], caller: str) -> tuple[int, int]:
    if isinstance(x, tuple) or tile_contents(x) is not None or len(x.shape) != 2:
        compile_error(f"{caller} takes an array with two axes first", "pick one matrix of a batch with x[k]")
    if not (isinstance(at, tuple) and len(at) == 2 and all(type_of(index).kind in "iu" for index in at)):
        compile_error(f"{caller} takes the tile's first row and column as a pair of integers")
    return i32(at[0]), i32(at[1])
