"""The compile-time checks of `shoal.matrix`'s arguments."""

from __future__ import annotations

from shoal.dsl.builtins.tiles import tile_contents
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.intrinsics import compile_error, type_of
from shoal.dsl.ir.matrices import SUM_TYPES
from shoal.dsl.scalars import F32, I8, I32, Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import find_type, i32, public_type
from shoal.stdlib.collectives.matrix_tiles import layouts
from shoal.stdlib.collectives.matrix_tiles.layouts import TileType, scalar_type
from shoal.stdlib.collectives.mma.layouts import BLOCK
from shoal.stdlib.core.hints import DTypeLike, Number, Readable, ScalarType

_MAX_SUMS_PER_THREAD = 256
_MAX_ELEMENTS_PER_THREAD = 4096
_I8_K = 32  # of one instruction
_SUM_TYPES = SUM_TYPES | {F32: F32}


def _checked_shape(shape: tuple[int, int], may_broadcast: bool = True) -> tuple[int, int]:
    def is_size(size: object) -> bool:
        return isinstance(size, int) and size > 0 and (size % BLOCK == 0 or (may_broadcast and size == 1))

    if not (isinstance(shape, tuple) and len(shape) == 2 and all(map(is_size, shape))):
        hint = "one row or one column is a tile too, except in products"
        raise CompileError(f"a tile's shape is two positive multiples of {BLOCK}, not {shape!r}", hint=hint)
    return int(shape[0]), int(shape[1])


def element_type(dtype: DTypeLike) -> ScalarType:
    if not isinstance(element := find_type(dtype), Scalar):
        raise CompileError(f"a tile holds real numbers or booleans, not {element or dtype!r}")
    public: ScalarType = public_type(element)
    return public


def _fitting(of: TileType) -> TileType:
    if of.per_thread > _MAX_ELEMENTS_PER_THREAD:
        raise CompileError(
            f"a tile of shape {of.shape} needs more than {_MAX_ELEMENTS_PER_THREAD} elements in each thread",
            hint="use a smaller tile or a larger group_size",
        )
    return of


def standard(target: Target, threads: int, dtype: DTypeLike, shape: tuple[int, int]) -> TileType:
    return _fitting(layouts.standard(target, threads, element_type(dtype), _checked_shape(shape)))


def loaded(target: Target, threads: int, dtype: DTypeLike, shape: tuple[int, int], axis: int, direct: bool) -> TileType:
    """The layout of a loaded tile. `axis` is the array's contiguous one."""
    if direct or 1 in _checked_shape(shape):
        return standard(target, threads, dtype, shape)
    return _fitting(layouts.coalesced(threads, element_type(dtype), shape, axis == 0))


def accumulator(target: Target, threads: int, dtype: DTypeLike, shape: tuple[int, int]) -> TileType:
    if (sums := find_type(dtype)) not in (F32, I32):
        raise CompileError(f"an accumulator holds f32 or i32, not {sums or dtype!r}")
    shape = _checked_shape(shape, may_broadcast=False)
    if shape[0] * shape[1] > _MAX_SUMS_PER_THREAD * threads:
        raise CompileError(
            f"an accumulator of shape {shape} needs more than {_MAX_SUMS_PER_THREAD} sums in each of {threads} threads",
            hint="use a smaller tile or a larger group_size",
        )
    return layouts.sums(target, threads, element_type(dtype), shape)


def product(target: Target, threads: int, left: TileType, right: TileType, total: TileType | None) -> TileType:
    """The type of the sums."""
    a, b, hint = scalar_type(left.dtype), scalar_type(right.dtype), "f16, bf16 and f32 are summed in f32, and i8 in i32"
    if a not in _SUM_TYPES or _SUM_TYPES[a] is not _SUM_TYPES.get(b):
        raise CompileError(f"tiles have no product of {a} times {b}", hint=hint)
    if total and scalar_type(total.dtype) is not _SUM_TYPES[a]:
        raise CompileError(f"{a} times {b} can't be added to {scalar_type(total.dtype)}", hint=hint)
    shape = left.shape[0], right.shape[1]
    if left.shape[1] != right.shape[0] or (total and total.shape != shape):
        wanted = f" of shape {total.shape}" if total else ""
        raise CompileError(f"tiles of shapes {left.shape} and {right.shape} have no product{wanted}")
    depth = _checked_shape(left.shape, may_broadcast=False)[1]
    if a is I8 and depth % _I8_K:
        raise CompileError(f"a product of i8 sums over a multiple of {_I8_K} elements, not {depth}")
    return accumulator(target, threads, _SUM_TYPES[a], shape)


def elementwise(target: Target, threads: int, types: tuple[TileType, ...]) -> TileType:
    """The layout of the result."""
    if not types:
        raise CompileError("matrix.map needs at least one tile")
    shapes = [of.shape for of in types]
    rows, columns = (max(sizes) for sizes in zip(*shapes, strict=True))
    if any(own[0] not in (1, rows) or own[1] not in (1, columns) for own in shapes):
        raise CompileError(f"tiles of shapes {' and '.join(map(str, shapes))} don't broadcast")
    return _fitting(layouts.common(target, threads, (rows, columns), types))


def check_fits(part: TileType, whole: TileType) -> None:
    if any(own not in (1, size) for own, size in zip(part.shape, whole.shape, strict=True)):
        raise CompileError(f"a tile of shape {part.shape} doesn't broadcast to an accumulator of shape {whole.shape}")


def reduced_axes(axis: int | None, keepdims: bool | None) -> tuple[int, ...]:
    if axis is None:
        return 1, 0
    if axis not in (-2, -1, 0, 1):
        raise CompileError(f"a tile has no axis {axis!r}")
    if keepdims is False:
        raise CompileError("a tile always has two axes, so a reduction along one keeps it", hint="leave out keepdims")
    return (axis % 2,)


def as_corner(x: Readable[Number], at: tuple[int, int], caller: str) -> tuple[int, int]:
    """Kernel code: checks a matrix and a tile's place in it, and gives that as a pair of `i32`."""
    if isinstance(x, tuple) or tile_contents(x) is not None or len(x.shape) != 2:
        compile_error(f"{caller} takes an array with two axes first", "pick one matrix of a batch with x[k]")
    if not (isinstance(at, tuple) and len(at) == 2 and all(type_of(index).kind in "iu" for index in at)):
        compile_error(f"{caller} takes the tile's first row and column as a pair of integers")
    return i32(at[0]), i32(at[1])
