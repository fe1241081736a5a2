"""What `matrix` accepts, checked at compile time."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins.tiles import tile_contents
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.intrinsics import compile_error, type_of
from shoal.dsl.ir.matrices import SUM_TYPES
from shoal.dsl.scalars import I8
from shoal.dsl.target import Target
from shoal.dsl.types import find_type, i32, value_type
from shoal.stdlib.collectives.mma.layouts import BLOCK, Panel, Total, engine_for, panel_for, total_for

_MAX_SUMS = 256  # for each thread
_BYTE_DEPTH = 32


def _checked_shape(shape: Any) -> tuple[int, int]:
    is_pair = isinstance(shape, tuple) and len(shape) == 2
    if not is_pair or not all(isinstance(size, int) and size > 0 and size % BLOCK == 0 for size in shape):
        raise CompileError(f"a tile's shape is two positive multiples of {BLOCK}, not {shape!r}")
    return shape[0], shape[1]


def accumulator(target: Target, threads: int, dtype: Any, shape: Any) -> Total:
    operands = {sums: operand for operand, sums in SUM_TYPES.items()}
    if (sums := find_type(dtype)) not in operands:
        raise CompileError(f"an accumulator holds f32 or i32, not {sums or dtype!r}")
    shape = _checked_shape(shape)
    if shape[0] * shape[1] > _MAX_SUMS * threads:
        raise CompileError(
            f"an accumulator of shape {shape} needs more than {_MAX_SUMS} sums in each of {threads} threads",
            hint="use a smaller tile or a larger group_size",
        )
    return total_for(engine_for(target, operands[sums], threads), shape, threads)


def operand(target: Target, threads: int, dtype: Any, shape: Any, is_transposed: bool) -> Panel:
    if value_type(dtype) not in SUM_TYPES:
        raise CompileError(
            f"matrix.load takes an array of f16 or i8, not of {value_type(dtype)}",
            hint="convert it with astype, or pass view.map(x, f16)",
        )
    return panel_for(engine_for(target, dtype, threads), dtype, _checked_shape(shape), is_transposed)


def check_product(total: Total, left: Panel, right: Panel) -> None:
    sums, a, b = map(value_type, (total.engine.sums, left.element, right.element))
    if a is not b or value_type(left.engine.sums) is not sums:
        raise CompileError(f"{a} times {b} can't be added to {sums}", hint="f16 is summed in f32, and i8 in i32")
    if left.shape[1] != right.shape[0] or (left.shape[0], right.shape[1]) != total.shape:
        raise CompileError(f"tiles of shapes {left.shape} and {right.shape} have no product of shape {total.shape}")
    if a is I8 and left.shape[1] % _BYTE_DEPTH:
        raise CompileError(f"a product of i8 sums over a multiple of {_BYTE_DEPTH} elements, not {left.shape[1]}")


# The rest is kernel code.


def as_accumulator(tile: Any, user: str) -> tuple[Total, Any]:
    contents: tuple[Total, Any] = tile_contents(tile)
    if contents is None or not isinstance(contents[0], Total):
        compile_error(f"{user} needs an accumulator", "make one with matrix.accumulator(dtype, shape)")
    return contents


def as_operand(tile: Any) -> tuple[Panel, Any]:
    contents: tuple[Panel, Any] = tile_contents(tile)
    if contents is None or not isinstance(contents[0], Panel):
        compile_error(
            "matrix.multiply_add takes an accumulator and two operands", "make those with matrix.load(x, at, shape)"
        )
    return contents


def as_corner(x: Any, at: Any, user: str) -> tuple[int, int]:
    if isinstance(x, tuple) or tile_contents(x) is not None or x.ndim != 2:
        compile_error(f"{user} takes an array with two axes first", "pick one matrix of a batch with x[k]")
    if not (isinstance(at, tuple) and len(at) == 2 and all(type_of(index).kind in "iu" for index in at)):
        compile_error(f"{user} takes the tile's first row and column as a pair of integers")
    return i32(at[0]), i32(at[1])
