"""Private builtins under `matrix` and `matmul`: shared arrays of vectors, raw loads, and hardware tiles."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Any

from shoal.dsl.builtins.lanes import use_subgroups
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.builtins.storage import indexed_fully
from shoal.dsl.front.buffers import trailing_zeros
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import integer_index
from shoal.dsl.front.values import NONE, ArrayRef, TileValue, Value, as_atom, compile_time, named_type
from shoal.dsl.ir import matrices
from shoal.dsl.ir.nodes import FALSE, Access, Atom, Const, Memory, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.scalars import I32, U32, Scalar


def _scalar(dtype: Value) -> Scalar:
    found = named_type(dtype)
    assert isinstance(found, Scalar)
    return found


def as_tile(shape: tuple[int, int], contents: Any) -> Any:
    """A value that users' code can only pass around, and ask for its shape."""
    raise outside_kernel("as_tile")


def tile_contents(tile: Any) -> Any:
    """What `as_tile` was given, or None if this is no tile."""
    raise outside_kernel("tile_contents")


compiles(as_tile)(lambda context, shape, contents: TileValue(compile_time(shape, "a tile's shape"), contents))
compiles(tile_contents)(lambda context, tile: tile.contents if isinstance(tile, TileValue) else NONE)


def shared_vectors(name: str, dtype: Any, count: int, width: int) -> Any:
    """A shared array of vectors of 2 or 4 words, which only the functions here can access."""
    raise outside_kernel("shared_vectors")


@compiles(shared_vectors)
def _shared_vectors(context: Context, name: Value, dtype: Value, count: Value, width: Value) -> Value:
    context.is_cooperative = True
    label, length, each = compile_time((name, count, width), "the size of a shared array")
    memory = Memory("shared", label, _scalar(dtype), length * each, each)
    return ArrayRef(label, _scalar(dtype), (memory,), Const(I32, 0), (Const(I32, length),), (Const(I32, 1),))


def _on_vectors(
    context: Context, kind: str, cells: ArrayRef, index: Value, args: tuple[Atom, ...] = (), form: str = ""
) -> Value:
    (memory,), element = cells.memories, _scalar(Static(cells.element))
    results = () if args else tuple(Var(element) for _ in range(memory.width))
    position, builder = integer_index(context, index), context.builder
    builder.body.append(Access(kind, results, tuple(args), memory, element, position, span=builder.span, form=form))
    return results or NONE


def read_vector(cells: Any, index: int) -> tuple[Any, ...]:
    raise outside_kernel("read_vector")


def write_vector(cells: Any, index: int, values: tuple[Any, ...]) -> None:
    raise outside_kernel("write_vector")


compiles(read_vector)(lambda context, cells, index: _on_vectors(context, "load", cells, index))
compiles(write_vector)(lambda context, cells, index, values: _on_vectors(context, "store", cells, index, values))


def unit_axis(x: Any) -> int:
    """The last axis along which the elements of an array in a buffer are known to be adjacent, or -1."""
    raise outside_kernel("unit_axis")


@compiles(unit_axis)
def _unit_axis(context: Context, x: Value) -> Static:
    if not isinstance(x, ArrayRef) or x.unit != x.element.size:
        return Static(-1)
    return Static(max((axis for axis, stride in enumerate(x.strides) if stride == Const(I32, 1)), default=-1))


def is_aligned(x: Any, run: int) -> bool:
    """Whether the last axis consists of whole runs of that many adjacent elements, each aligned to its size."""
    raise outside_kernel("is_aligned")


@compiles(is_aligned)
def _is_aligned(context: Context, x: ArrayRef, run: Value) -> Value:
    if _unit_axis(context, x).unguarded != len(x.shape) - 1:
        return FALSE
    builder = context.builder
    bits = reduce(lambda a, b: builder.op("or", a, b), (x.offset, x.shape[-1], *x.strides[:-1]))
    return builder.with_number("eq", builder.with_number("and", bits, compile_time(run, "the run") - 1), 0)


def assume_aligned(x: Any, run: int) -> Any:
    """`x`, for which the caller knows `is_aligned` to hold."""
    return x


@compiles(assume_aligned)
def _aligned(context: Context, x: ArrayRef, run: Value) -> Value:
    zeros = trailing_zeros(compile_time(run, "the run"))

    def multiple(atom: Atom) -> Atom:
        return atom if atom.zeros >= zeros else context.builder.assume(atom, atom.low, atom.high, zeros)

    strides = (*map(multiple, x.strides[:-1]), Const(I32, 1))
    return replace(x, offset=multiple(x.offset), shape=(*x.shape[:-1], multiple(x.shape[-1])), strides=strides)


def load_words(x: Any, index: Any, count: int) -> tuple[Any, ...]:
    """That many `u32`s from where an element starts, which the caller knows to be aligned for them."""
    raise outside_kernel("load_words")


@compiles(load_words)
def _load_words(context: Context, x: Value, index: Value, count: Value) -> Value:
    first, builder = indexed_fully(context, "load_words", x, index), context.builder
    assert isinstance(first, ArrayRef)
    words = tuple(Var(U32) for _ in range(compile_time(count, "the count")))
    builder.body.append(Access("load", words, (), first.memories[0], U32, first.offset, first.unit, span=builder.span))
    return words


def load_fragments(cells: Any, index: int, transposed: bool) -> tuple[Any, ...]:
    """PTX's `ldmatrix.x4`: each lane names one row of four 8 x 8 matrices of 16 bits, and gets a word of each."""
    raise outside_kernel("load_fragments")


@compiles(load_fragments)
def _load_fragments(context: Context, cells: ArrayRef, index: Value, transposed: Value) -> Value:
    use_subgroups(context)
    return _on_vectors(context, "load", cells, index, form=matrices.FRAGMENT_FORMS[compile_time(transposed, "a flag")])


def new_tile(role: str, dtype: Any, rows: int, columns: int) -> Any:
    """A new hardware tile: a "total", or a "left" or "right" operand."""
    raise outside_kernel("new_tile")


@compiles(new_tile)
def _new_tile(context: Context, role: Value, dtype: Value, rows: Value, columns: Value) -> Value:
    context.count_operations(1)  # so that no two tiles get the same count
    name, *shape = compile_time((role, rows, columns), "a tile's role and shape")
    # As a number, its name could be merged with another's where paths meet. As an object it can't.
    return Static(matrices.Tile(context.builder.count, name, _scalar(dtype), *shape).constant())


def on_tile(name: str, tile: Any, *args: Any) -> Any:
    """One of the IR's operations on hardware tiles. The arguments are tiles, or numbers of the right types."""
    raise outside_kernel("on_tile")


@compiles(on_tile)
def _on_tile(context: Context, name: Static, tile: Static, *args: Value) -> Value:
    use_subgroups(context)
    atoms = [arg.unguarded if isinstance(arg, Static) else as_atom(arg) for arg in (tile, *args)]
    if OPERATIONS[name.value].has_effect:
        context.builder.effect(name.value, *atoms)
        return NONE
    return context.builder.op(name.value, *atoms, to=matrices.tile_of(tile.unguarded).element)


def move_tile(kind: str, tile: Any, cells: Any, index: int, pitch: int, by_columns: bool) -> None:
    """A "load" or a "store" of a hardware tile whose rows, or columns, lie `pitch` vectors apart."""
    raise outside_kernel("move_tile")


@compiles(move_tile)
def _move_tile(
    context: Context, kind: Value, tile: Static, cells: ArrayRef, index: Value, pitch: Value, by_columns: Value
) -> Value:
    use_subgroups(context)
    name, step, order = compile_time((kind, pitch, by_columns), "a tile's layout")
    return _on_vectors(context, name, cells, index, (tile.unguarded, Const(I32, step)), matrices.TILE_FORMS[order])
