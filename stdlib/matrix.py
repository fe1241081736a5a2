"""Tiles: small matrices that a whole group computes with, inside a kernel, as NumPy does with arrays.

Their products use tensor cores on a device with the feature "matrix". Every thread of the group makes each call, with
the same arguments. `at` is the row and column of an array at which a tile starts.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.dsl.builtins.tiles import as_tile, tile_contents
from shoal.dsl.intrinsics import compile_error, convert, group_threads, static, target, type_of, unit_axis
from shoal.dsl.types import bool_, f32, i32
from shoal.stdlib.collectives.matrix_tiles import checks, layouts, products, registers, transfers
from shoal.stdlib.collectives.matrix_tiles.layouts import TileType
from shoal.stdlib.collectives.matrix_tiles.registers import Held
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.core.hints import BinaryOp, DTypeLike, Number

__all__ = [
    "Tile",
    "accumulator",
    "dot",
    "fill",
    "full",
    "indices",
    "load",
    "map",
    "multiply_add",
    "reduce",
    "store",
    "zeros",
]


class Tile:
    """A matrix whose elements are spread over the registers of a group. Only this module's functions make one.

    Operators, comparisons, casts, `np.where` and the math functions work by element, and broadcast. `@` is `dot`.
    """

    @property
    def shape(self) -> tuple[int, int]:
        return _type(self).shape

    @property
    def ndim(self) -> int:
        return 2

    @property
    def dtype(self) -> Any:
        return _type(self).dtype

    @property
    def T(self) -> Tile:
        of, held = _held(self)
        return _tile((static(layouts.transposed, of), held))

    def astype(self, dtype: DTypeLike) -> Tile:
        return _tile(registers.converted(_held(self), static(checks.element_type, dtype)))

    def sum(self, axis: int | None = None, *, keepdims: bool | None = None) -> Any:
        """In at least 32 bits. This and the other reductions are as `reduce`."""
        return _reduced(_widened(self), operator.add, axis, keepdims)

    def prod(self, axis: int | None = None, *, keepdims: bool | None = None) -> Any:
        return _reduced(_widened(self), operator.mul, axis, keepdims)

    def min(self, axis: int | None = None, *, keepdims: bool | None = None) -> Any:
        return _reduced(self, np.minimum, axis, keepdims)

    def max(self, axis: int | None = None, *, keepdims: bool | None = None) -> Any:
        return _reduced(self, np.maximum, axis, keepdims)

    def any(self, axis: int | None = None, *, keepdims: bool | None = None) -> Any:
        return _reduced(self.astype(bool_), operator.or_, axis, keepdims)

    def all(self, axis: int | None = None, *, keepdims: bool | None = None) -> Any:
        return _reduced(self.astype(bool_), operator.and_, axis, keepdims)

    def __matmul__(self, other: Tile) -> Tile:
        return dot(self, other)

    if TYPE_CHECKING:  # the compiler applies operators itself

        def _binary(self, other: Tile | float, /) -> Tile: ...
        def _unary(self) -> Tile: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __lt__ = __le__ = __gt__ = __ge__ = _binary
        __neg__ = __pos__ = __abs__ = __invert__ = _unary

    # The compiler calls the rest: see `dsl/front/tiles.py`.

    def _aligned(self, operands: Sequence[object]) -> tuple[TileType, Sequence[Sequence[object]]]:
        return _aligned(operands)

    def _assembled(self, like: TileType, values: Vector) -> Tile:
        return _assembled(like, values)

    def _standardized(self) -> Tile:
        return _tile(registers.standardized(_held(self)))

    def _updated(self, result: Tile) -> Tile:
        """What `+=` and the like assign. An accumulator changes in place."""
        if tile_contents(self)[2] is None:
            return result
        fill(self, result)
        return self


def _tile(held: Held) -> Tile:
    tile: Tile = as_tile(Tile, *held)
    return tile


def _type(tile: Tile) -> TileType:
    of: TileType = tile_contents(tile)[0]
    return of


def _held(tile: Tile, complaint: str = "") -> Held:
    """The tile's present elements."""
    if tile_contents(tile) is None:
        compile_error(complaint, "make a tile with matrix.load(x, at, shape)")
    of, held, storage = tile_contents(tile)
    return of, held if storage is None else products.read(of, storage)


def _storage(total: Tile, caller: str) -> tuple[TileType, products.Storage]:
    contents = tile_contents(total)
    if contents is None or contents[2] is None:
        hint = "make one with matrix.accumulator(dtype, shape); for other tiles, write total = matrix.dot(a, b, total)"
        compile_error(f"{caller} needs an accumulator", hint)
    return contents[0], contents[2]


def _aligned(operands: Sequence[Any]) -> tuple[TileType, Sequence[Sequence[object]]]:
    """The layout of an elementwise result, and each operand's values for the elements that this thread has of it."""
    types = tuple(_type(x) for x in operands if tile_contents(x) is not None)
    of = static(checks.elementwise, target(), group_threads(), types)
    count = of.per_thread
    return of, [(x,) * count if tile_contents(x) is None else registers.broadcast(_held(x), of) for x in operands]


def _assembled(like: TileType, values: Vector) -> Tile:
    static(checks.element_type, type_of(values[0]))
    return _tile(registers.held(like, values))


def _widened(tile: Tile) -> Tile:
    return tile if tile.dtype.itemsize >= 4 else tile.astype(f32 if tile.dtype.kind == "f" else i32)


def _reduced(tile: Tile, op: BinaryOp[Any], axis: int | None, keepdims: bool | None) -> Any:
    held = _held(tile, "matrix.reduce takes a tile first")
    dtype = held[0].dtype
    for each in static(checks.reduced_axes, axis, keepdims):
        held = registers.reduced(held, lambda a, b: convert(op(a, b), dtype), each)
    return registers.as_number(held) if axis is None and not keepdims else _tile(held)


def load(x: Any, at: tuple[int, int], shape: tuple[int, int], *, direct: bool = False) -> Tile:
    """A tile of a two-dimensional array, and zero outside it. A thread waits for the data only when it is first used.

    `direct` gives up the widest loads for the layout of a product's result, so that the tile needn't move again when it
    meets one, or is the left operand of many.
    """
    corner = checks.as_corner(x, at, "matrix.load")
    of = static(checks.loaded, target(), group_threads(), x.dtype, shape, unit_axis(x), direct)
    return _tile(transfers.loaded(of, x, corner))


def store(out: Any, at: tuple[int, int], total: Tile, epilogue: Callable[..., Number] | None = None) -> None:
    """Writes the part of a tile that is inside a two-dimensional array, or `epilogue(element, row, column)`."""
    corner, held = checks.as_corner(out, at, "matrix.store"), _held(total, "matrix.store takes a tile last")
    transfers.store_tile(held, out, corner, lambda value, i, j: value if epilogue is None else epilogue(value, i, j))


def full(shape: tuple[int, int], value: Number, dtype: DTypeLike | None = None) -> Tile:
    """A tile of one number, by default in that number's type."""
    of = static(checks.standard, target(), group_threads(), type_of(value) if dtype is None else dtype, shape)
    return _assembled(of, (convert(value, of.dtype),) * of.per_thread)


def zeros(shape: tuple[int, int], dtype: DTypeLike = f32) -> Tile:
    """A tile of zeros."""
    return full(shape, False, dtype)


def indices(shape: tuple[int, int]) -> tuple[Tile, Tile]:
    """A column of the row numbers and a row of the column numbers, as `np.indices(shape, sparse=True)` gives."""
    of = static(checks.standard, target(), group_threads(), i32, shape)
    rows = tuple(registers.origin(of.lines) + i for i in static(registers.offsets, of.lines))
    columns = tuple(registers.origin(of.along) + j for j in static(registers.offsets, of.along))
    column = _tile((static(TileType, i32, of.lines, layouts.BROADCAST), rows))
    return column, _tile((static(TileType, i32, layouts.BROADCAST, of.along), columns))


def map(function: Callable[..., Number], *operands: object) -> Tile:
    """`function` of each element of the tiles among the operands, which broadcast. It gets the others as they are.

    Several threads may hold copies of an element, and each calls it.
    """
    of, columns = _aligned(operands)
    values = tuple(function(*arguments) for arguments in zip(*columns))  # noqa: B905
    return _assembled(of, tuple(convert(value, type_of(values[0])) for value in values))


def reduce(tile: Tile, op: BinaryOp[Any], axis: int | None = None) -> Any:
    """Reduces by an associative and commutative `op`: to a column (`axis=1`), a row (0), or a number (None)."""
    return _reduced(tile, op, axis, None)


def dot(a: Tile, b: Tile, total: Tile | None = None) -> Tile:
    """`a @ b`, plus `total`. `f16`, `bf16` and `f32` are summed in `f32`, and `i8` in `i32`."""
    complaint = "matrix.dot takes tiles"
    left, right, addend = _held(a, complaint), _held(b, complaint), None if total is None else _held(total, complaint)
    of = static(checks.product, target(), group_threads(), left[0], right[0], None if addend is None else addend[0])
    start = None if addend is None else registers.redistributed(addend, of)[1]
    return _tile((of, products.product(of, left, right, start)))


def accumulator(dtype: DTypeLike, shape: tuple[int, int]) -> Tile:
    """A tile of `f32` or `i32` sums, all zero, that changes in place and stays in the tensor cores' own registers."""
    of = static(checks.accumulator, target(), group_threads(), dtype, shape)
    tile: Tile = as_tile(Tile, of, (), products.allocate(of))
    return tile


def fill(total: Tile, value: Any) -> None:
    """Sets every sum of an accumulator, from a number or from a tile that broadcasts to it."""
    of, storage = _storage(total, "matrix.fill")
    if tile_contents(value) is None:
        products.fill(of, storage, convert(value, of.dtype))
    else:
        static(checks.check_fits, _type(value), of)
        products.write(of, storage, tuple(convert(x, of.dtype) for x in registers.broadcast(_held(value), of)))


def multiply_add(total: Tile, a: Tile, b: Tile) -> None:
    """Adds the product of two tiles to an accumulator."""
    of, storage = _storage(total, "matrix.multiply_add")
    complaint = "matrix.multiply_add takes an accumulator and two operands"
    left, right = _held(a, complaint), _held(b, complaint)
    static(checks.product, target(), group_threads(), left[0], right[0], of)
    products.multiply_add(of, storage, left, right)
