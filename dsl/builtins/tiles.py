"""Tensor-core primitives under `matrix` and `matmul`: hardware tiles, and the shared vectors that feed them."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins.alignment import load_words
from shoal.dsl.builtins.lanes import use_subgroups
from shoal.dsl.builtins.metaprogramming import type_argument
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.diagnostics import CompileError, UnsupportedError
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert_number, typed
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import checked_positions
from shoal.dsl.front.iteration import items_of
from shoal.dsl.front.values import NONE, TileValue, Value, as_atom, compile_time, compile_time_int, describe
from shoal.dsl.ir import matrices
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Const, Memory, Var
from shoal.dsl.ir.operations import FIXED_TYPES, OPERATIONS
from shoal.dsl.scalars import BF16, F16, F32, I32, U32, Scalar, scalar_named
from shoal.dsl.types import value_type


def as_tile(host: type, of: object, registers: tuple[object, ...], accumulator: object = None) -> Any:
    """A tile with the methods of `host`. Its type `of` is hashable, and has a `shape` and a `dtype`."""
    raise outside_kernel("as_tile")


@compiles(as_tile)
def _as_tile(context: Context, host: Static, of: Static, registers: Value, accumulator: Value = NONE) -> Value:
    context.is_cooperative = True
    held = tuple(typed(context, register) for register in items_of(context, registers))
    return TileValue(host.value, of.value.shape, value_type(of.value.dtype), of, held, accumulator)


def tile_contents(tile: object) -> Any:
    """The type, registers and accumulator that `as_tile` was given, or None if this is no tile."""
    raise outside_kernel("tile_contents")


@compiles(tile_contents)
def _tile_contents(context: Context, tile: Value) -> Value:
    return (tile.layout, tile.registers, tile.accumulator) if isinstance(tile, TileValue) else NONE


def scratch(name: str, dtype: object, count: int, width: int) -> Any:
    """As `shared_vectors`, but all calls with one name, type and width get the same array, as long as the longest.

    `width` may be 1, for any type of 32 or 64 bits.
    """
    raise outside_kernel("scratch")


@compiles(scratch)
def _scratch(context: Context, name: Value, dtype: Value, count: Value, width: Value) -> Value:
    context.is_cooperative = True
    label, element = str(compile_time(name, "the name")), type_argument(dtype)
    length, each = compile_time_int(count, "count"), compile_time_int(width, "width")
    is_wide = (
        isinstance(element, Scalar) and element.size >= 4 and (each == 1 or (each in (2, 4) and element.size == 4))
    )
    if not (isinstance(element, Scalar) and is_wide and 0 < length * each <= I32.highest):
        raise CompileError(f"scratch holds numbers or vectors of 2 or 4 words, not {length} of {each} {element}")
    memory = context.scratch.setdefault((label, element, each), Memory("shared", label, element, 0, each))
    memory.length = max(memory.length, length * each)
    return Static(memory)


def shared_vectors(name: str, dtype: object, count: int, width: int) -> Any:
    """An uninitialised shared array of `count` vectors of 2 or 4 32-bit scalars, which moves only whole vectors."""
    raise outside_kernel("shared_vectors")


@compiles(shared_vectors)
def _shared_vectors(context: Context, name: Value, dtype: Value, count: Value, width: Value) -> Value:
    context.is_cooperative = True
    element, length, each = type_argument(dtype), compile_time_int(count, "count"), compile_time_int(width, "width")
    if element not in (I32, U32, F32) or each not in (2, 4) or not 0 < length * each <= I32.highest:
        raise CompileError(f"shared_vectors holds vectors of 2 or 4 i32, u32 or f32, not {length} of {each} {element}")
    return Static(Memory("shared", str(compile_time(name, "the name")), element, length * each, each))


def vectors_argument(vectors: Value) -> Memory:
    if not (isinstance(vectors, Static) and isinstance(vectors.unguarded, Memory)):
        raise CompileError(f"expected the result of shared_vectors, not {describe(vectors)}")
    return vectors.unguarded


def access_vectors(
    context: Context,
    kind: str,
    memory: Memory,
    index: Value,
    args: tuple[Atom, ...] = (),
    form: str = "",
    size: int = 1,
) -> Value:
    """One access to the `size` vectors from `index` on. A load without arguments gives a vector."""
    builder, length = context.builder, memory.length // memory.width
    if size > length:
        raise CompileError(f"this tile spans {size} vectors, but {memory.name} has {length}")
    (position,), ok = checked_positions(context, memory.name, [index], [Const(I32, length)], size)
    assert memory.element
    results = () if args else tuple(Var(memory.element) for _ in range(memory.width))
    if form:  # a whole subgroup makes this access together, so it can't be predicated: a bad index becomes 0
        position, ok = builder.op("select", ok, position, Const(I32, 0)), TRUE
    access = Access(kind, results, args, memory, memory.element, position, guard=ok, span=builder.span, form=form)
    builder.body.append(access)
    return results or NONE


def read_vector(vectors: object, index: int) -> tuple[Any, ...]:
    """One vector of a `shared_vectors` array, as a tuple."""
    raise outside_kernel("read_vector")


def write_vector(vectors: object, index: int, values: tuple[object, ...]) -> None:
    """Stores one vector of a `shared_vectors` array."""
    raise outside_kernel("write_vector")


compiles(read_vector)(lambda context, vectors, index: access_vectors(context, "load", vectors_argument(vectors), index))


@compiles(write_vector)
def _write_vector(context: Context, vectors: Value, index: Value, values: Value) -> Value:
    memory, items = vectors_argument(vectors), items_of(context, values)
    if len(items) != memory.width:
        raise CompileError(f"a vector of {memory.name} has {memory.width} values, not {len(items)}")
    assert memory.element
    return access_vectors(
        context, "store", memory, index, tuple(convert_number(context, v, memory.element) for v in items)
    )


def _use_tensor_cores(context: Context, name: str, is_ptx: bool) -> None:
    """A device has PTX's instructions or cooperative matrices, never both."""
    if not context.target.has("matrix") or context.target.has("ptx_80") != is_ptx:
        wanted = "PTX's mma instructions" if is_ptx else "cooperative matrices"
        raise UnsupportedError(f"{name} needs {wanted}, which this device lacks: shoal.matrix works everywhere")
    use_subgroups(context)


def load_fragments(vectors: object, index: int, transposed: bool) -> tuple[Any, ...]:
    """PTX's `ldmatrix.x4`: each lane names one row of four 8 x 8 matrices of 16 bits, and gets a word of each."""
    raise outside_kernel("load_fragments")


@compiles(load_fragments)
def _load_fragments(context: Context, vectors: Value, index: Value, transposed: Value) -> Value:
    _use_tensor_cores(context, "load_fragments", is_ptx=True)
    if ((memory := vectors_argument(vectors)).element, memory.width) != (U32, 4):
        raise CompileError(f"load_fragments reads vectors of 4 u32, not of {memory.width} {memory.element}")
    form = matrices.FRAGMENT_FORMS[bool(compile_time(transposed, "transposed"))]
    return access_vectors(context, "load", memory, index, form=form)


def copy_async(vectors: object, index: int, x: object, at: tuple[int, ...]) -> None:
    """PTX's `cp.async`: starts to copy 16 aligned bytes from the address of `x[at]` into a shared vector."""
    raise outside_kernel("copy_async")


@compiles(copy_async)
def _copy_async(context: Context, vectors: Value, index: Value, x: Value, at: Value) -> Value:
    _use_tensor_cores(context, "copy_async", is_ptx=True)
    if ((memory := vectors_argument(vectors)).element, memory.width) != (U32, 4):
        raise CompileError(f"copy_async writes vectors of 4 u32, not of {memory.width} {memory.element}")
    words, load = items_of(context, context.call(Static(load_words), x, at, Static(4))), context.builder.body.pop()
    assert isinstance(load, Access)
    is_inside, load.guard, load.form = load.guard, TRUE, matrices.ASYNC
    with context.builder.when(is_inside):  # a form can't be guarded
        context.builder.body.append(load)
        return access_vectors(context, "store", memory, index, tuple(map(as_atom, words)), matrices.ASYNC)


def commit_copies() -> None:
    """Ends a batch of this thread's `copy_async`s. It may be empty."""
    raise outside_kernel("commit_copies")


@compiles(commit_copies)
def _commit_copies(context: Context) -> Value:
    _use_tensor_cores(context, "commit_copies", is_ptx=True)
    context.builder.effect("async_commit")
    return NONE


def wait_for_copies(pending: int) -> None:
    """Waits for all of this thread's batches but the latest `pending`. Other threads see them after a barrier."""
    raise outside_kernel("wait_for_copies")


@compiles(wait_for_copies)
def _wait_for_copies(context: Context, pending: Value) -> Value:
    _use_tensor_cores(context, "wait_for_copies", is_ptx=True)
    context.builder.effect("async_wait", pending_batches(pending, "wait_for_copies"))
    return NONE


def pending_batches(pending: Value, caller: str) -> Const:
    if not 0 <= (count := compile_time_int(pending, "the pending batches")) < 8:
        raise CompileError(f"{caller} leaves from 0 to 7 batches pending, not {count}")
    return Const(I32, count)


def new_tile(role: str, dtype: object, rows: int, columns: int) -> Any:
    """An uninitialised hardware tile: an accumulator ("total"), or a "left" or "right" operand."""
    raise outside_kernel("new_tile")


@compiles(new_tile)
def _new_tile(context: Context, role: Value, dtype: Value, rows: Value, columns: Value) -> Value:
    context.count_operations(1)  # so that no two tiles get the same serial number
    name, *shape = compile_time((role, rows, columns), "a tile's role and shape")
    wanted = (name, type_argument(dtype), *shape)
    offered: list[tuple[str, Scalar, int, int]] = []
    for operand_name, m, n, k in context.target.tile_shapes:
        operand = scalar_named(operand_name)
        offered += ("total", matrices.SUM_TYPES[operand], m, n), ("left", operand, m, k), ("right", operand, k, n)
    for columns_each in matrices.WARPGROUP_COLUMNS if context.target.has("warpgroup_mma") else ():
        offered += ("total", F32, 16, columns_each), ("right", F16, 16, columns_each), ("right", BF16, 16, columns_each)
    if wanted not in offered:
        raise UnsupportedError(f"this device has no tile {wanted}, but only {offered or 'shoal.matrix'}")
    # As a number, its name could be merged with another's where paths meet. As an object it can't.
    return Static(matrices.Tile(context.builder.count, *next(each for each in offered if each == wanted)).constant())


def tile_argument(tile: Value, role: str = "") -> matrices.Tile:
    if not (isinstance(tile, Static) and isinstance(tile.unguarded, Const)):
        raise CompileError(f"expected the result of new_tile, not {describe(tile)}")
    found = matrices.tile_of(tile.unguarded)
    if role and found.role != role:
        raise CompileError(f"expected a {role} tile, not a {found.role} one")
    return found


def on_tile(name: str, tile: object, *args: object) -> Any:
    """An operation on an accumulator tile.

    "tile_fill" takes a number. "tile_multiply" adds the product of a left and a right tile. "mma" is PTX's `mma.sync`,
    on four words of A and two of B, and "mma_bf16" the same for `bf16`. "mma_element" gives one of the lane's sums,
    numbered from 0, and "mma_set" sets all four of a tile of 8 columns. For a warpgroup's wider tiles, "wgmma" takes a
    right tile and four words of A, and "wgmma_set" takes a sum and its number.
    """
    raise outside_kernel("on_tile")


@compiles(on_tile)
def _on_tile(context: Context, name: Value, tile: Value, *args: Value) -> Value:
    label, total = compile_time(name, "the operation"), tile_argument(tile, "total")
    if label not in matrices.TILE_OPERATIONS:
        raise CompileError(f"on_tile takes one of {', '.join(map(repr, matrices.TILE_OPERATIONS))}, not {label!r}")
    letters = OPERATIONS[label].signature.partition(">")[0][1:]
    if len(args) != len(letters):
        raise CompileError(f"{label} takes {len(letters)} operands after the tile, not {len(args)}")
    is_wide = context.target.has("warpgroup_mma") and total.columns in matrices.WARPGROUP_COLUMNS
    if label in (("mma", "mma_bf16", "mma_set") if is_wide else ("wgmma", "wgmma_set")):
        raise CompileError(f"{label} takes no tile of {total.columns} columns")
    is_either = label == "tile_fill" or is_wide
    _use_tensor_cores(context, label, context.target.has("ptx_80") if is_either else label.startswith("mma"))
    roles = matrices.TILE_OPERATIONS[label][1:]
    operands = [tile_argument(arg, role) for arg, role in zip(args, roles, strict=False)]
    if operands:
        _check_operands(total, operands[0], operands[-1])
    types, numbers = FIXED_TYPES | {"T": total.element}, zip(args[len(roles) :], letters[len(roles) :], strict=True)
    atoms: list[Atom] = [each.constant() for each in (total, *operands)]
    atoms += [convert_number(context, arg, types[letter]) for arg, letter in numbers]
    last = total.columns // 2 - 1
    if label in ("mma_element", "wgmma_set") and not (isinstance(atoms[-1], Const) and 0 <= atoms[-1].value <= last):
        raise CompileError(f"{label} takes a number from 0 to {last} that is known at compile time")
    if label == "mma_element":
        return context.builder.op(label, *atoms, to=total.element)
    context.builder.effect(label, *atoms)
    return NONE


def _check_operands(total: matrices.Tile, left: matrices.Tile, right: matrices.Tile) -> None:
    if left.element is not right.element or matrices.SUM_TYPES[left.element] is not total.element:
        raise CompileError(f"tiles of {left.element} and {right.element} can't be summed in {total.element}")
    if right.columns != total.columns:
        raise CompileError(f"a right tile of {right.columns} columns can't be summed in {total.columns}")


def move_tile(kind: str, tile: object, vectors: object, index: int, pitch: int, by_columns: bool) -> None:
    """A "load" or a "store" of a cooperative matrix whose rows, or columns, lie `pitch` vectors apart."""
    raise outside_kernel("move_tile")


@compiles(move_tile)
def _move_tile(
    context: Context, kind: Value, tile: Value, vectors: Value, index: Value, pitch: Value, by_columns: Value
) -> Value:
    _use_tensor_cores(context, "move_tile", is_ptx=False)
    moved, memory, step = tile_argument(tile), vectors_argument(vectors), compile_time_int(pitch, "the pitch")
    direction, is_transposed = compile_time((kind, by_columns), "a tile's layout")
    if direction not in ("load", "store"):
        raise CompileError(f'move_tile takes "load" or "store", not {direction!r}')
    lines, line_length = (moved.columns, moved.rows) if is_transposed else (moved.rows, moved.columns)
    line_vectors = -(-line_length * moved.element.size // (4 * memory.width))
    if step < line_vectors:
        raise CompileError(f"a line of this tile takes {line_vectors} vectors, so the pitch can't be {step}")
    form = matrices.TILE_COLUMNS if is_transposed else matrices.TILE_ROWS
    args = moved.constant(), Const(I32, step)
    return access_vectors(context, direction, memory, index, args, form, (lines - 1) * step + line_vectors)
