"""Kernel code for products of tiles. Operands are staged in shared memory, as much of K at a time as there is room for.

On PTX's tensor cores, a left operand in the standard layout is used where it is, in registers. A `product` of
such an operand goes by `wgmma` where there is that, so that subgroups needn't each load the right operand.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.intrinsics import group_threads, publish_shared, read_vector, scratch, static, target, write_vector
from shoal.dsl.ir.matrices import PANEL_VECTORS, WARPGROUP_COLUMNS
from shoal.dsl.language import barrier, local, unroll
from shoal.dsl.target import Target
from shoal.dsl.types import u32
from shoal.stdlib.collectives.matrix_tiles import fragments, layouts
from shoal.stdlib.collectives.matrix_tiles.layouts import Axis, TileType, scalar_type
from shoal.stdlib.collectives.matrix_tiles.registers import Held, is_owner, offsets, origin, redistributed, unpacked
from shoal.stdlib.collectives.mma.layouts import (
    QUAD,
    MmaAtom,
    OperandLayout,
    SharedTile,
    SharedVectors,
    Vector,
    atom_for,
    operand_layout,
    warpgroup_atom,
)
from shoal.stdlib.collectives.mma.simt import fma
from shoal.stdlib.collectives.mma.warpgroup_mma import swizzled_index
from shoal.stdlib.core.hints import Number

# An accumulator's atom, and its fragments, or without tensor cores a local array of the thread's elements.
Storage: TypeAlias = tuple[MmaAtom, Any]


@dataclass(frozen=True)
class _Operand:
    type: TileType  # in which its vectors are whole, so that it can be staged
    layout: OperandLayout  # of one chunk of K
    base: int  # where that starts in the scratch array
    is_k_major: bool
    # Lines that SIMT threads read together lie this far apart. Storing them side by side avoids bank conflicts.
    interleave: int


@dataclass(frozen=True)
class _Plan:
    atom: MmaAtom
    a: _Operand | None  # None if it stays in registers
    b: _Operand
    depth: int  # of a chunk of K
    vectors: int  # of scratch


def _operand(threads: int, atom: MmaAtom, of: TileType, reader: Axis, is_left: bool, depth: int) -> _Operand:
    """`reader` is the result's axis that this operand has too."""
    width, is_simt = atom.vector_width, atom.kind == "simt"
    if of.along.run % width or (is_simt and is_left and of.is_transposed and reader.run % width):
        of = layouts.coalesced(threads, of.dtype, of.shape, False)
    is_k_major, shape = of.is_transposed != is_left, (reader.size, depth) if is_left else (depth, reader.size)
    layout = operand_layout(atom, of.dtype, shape, of.is_transposed)
    if is_simt:
        pitch = layout.line_vectors | 1
        layout = replace(layout, pitch=pitch, size=layout.lines * pitch)
    return _Operand(of, layout, 0, is_k_major, reader.run if is_simt and is_k_major else 1)


@functools.cache
def _plan(target: Target, threads: int, total: TileType, a: TileType, b: TileType) -> _Plan:
    atom = atom_for(target, scalar_type(a.dtype), threads, a.dtype is b.dtype)
    if atom.kind == "simt":
        width = min(total.along.run, QUAD)
        atom = replace(atom, vector_width=width, vector_words=width)
    is_in_place = atom.kind == "ptx" and a.packing == 2 and a.along.parts == 1
    is_in_place &= a == layouts.standard(target, threads, a.dtype, a.shape)
    room = target.limits.max_shared_bytes - layouts.exchange_bytes(target)
    if layouts.mma_kind(target, threads) == "cooperative":
        room -= threads // target.subgroup_size * fragments.STAGING_VECTORS * WIDEST_ACCESS
    k, step = a.shape[1], max(atom.shape[2], atom.vector_width)
    for depth in (depth for depth in range(k, 0, -step) if k % depth == 0):
        right = _operand(threads, atom, b, total.along, False, depth)
        left = replace(_operand(threads, atom, a, total.lines, True, depth), base=right.layout.size)
        stays = is_in_place and depth == k
        vectors = right.layout.size + (0 if stays else left.layout.size)
        if vectors * atom.vector_words * 4 <= room:
            break
    return _Plan(atom, None if stays else left, right, depth, vectors)


@functools.cache
def _warpgroup_plan(target: Target, threads: int, total: TileType, a: TileType, b: TileType) -> _Plan | None:
    plan, columns = _plan(target, threads, total, a, b), total.shape[1]
    if not target.has("warpgroup_mma") or plan.a is not None or columns not in WARPGROUP_COLUMNS:
        return None
    atom = warpgroup_atom(plan.atom, columns)
    right = _operand(threads, atom, b, total.along, False, plan.depth)
    is_whole = threads % atom.threads == 0 and total.lines.parts * target.subgroup_size == threads
    has_room = right.layout.size * WIDEST_ACCESS <= target.limits.max_shared_bytes // 4  # beside other products' arrays
    if is_whole and has_room and right.layout.line_vectors % PANEL_VECTORS == 0:
        return _Plan(atom, None, right, plan.depth, right.layout.size)
    return None


def _stored_line(operand: _Operand, line: int) -> int:
    return line % operand.interleave * (operand.layout.lines // operand.interleave) + line // operand.interleave


def _stage(plan: _Plan, operand: _Operand, smem: SharedVectors, registers: Vector, first_k: int) -> None:
    """Writes the thread's vectors of the chunk that starts at `first_k`."""
    of, width, pitch = operand.type, plan.atom.vector_width, operand.layout.pitch
    words = tuple(plan.atom.word(x) for x in unpacked(of, registers)) if plan.atom.kind == "simt" else registers
    line, first = origin(of.lines), origin(of.along)
    line, first = (line, first - first_k) if operand.is_k_major else (line - first_k, first)
    is_whole = plan.depth == (of.along.size if operand.is_k_major else of.lines.size)
    places = [(i, j) for i in static(offsets, of.lines) for j in static(offsets, of.along, width)]
    if is_owner(of):
        for n, (i, j) in enumerate(places):
            if is_whole or u32(first + j if operand.is_k_major else line + i) < plan.depth:
                vector = words[n * plan.atom.vector_words : (n + 1) * plan.atom.vector_words]
                own, further = (line, i) if operand.interleave == 1 else (_stored_line(operand, line + i), 0)
                if plan.atom.kind == "warpgroup":
                    index = swizzled_index(operand.layout, own, further, (first + j) // width)
                else:
                    index = own * pitch + first // width + (further * pitch + j // width + operand.base)
                write_vector(smem, index, vector)


def _read_step(operand: _Operand, smem: SharedVectors, axis: Axis, step: int) -> Sequence[Vector]:
    """For each of the thread's rows of A or columns of B, one vector's worth of K."""
    width, pitch, own = operand.layout.atom.vector_width, operand.layout.pitch, origin(axis)
    if operand.is_k_major:
        start = own // operand.interleave * pitch + step + operand.base
        return [read_vector(smem, start + _stored_line(operand, i) * pitch) for i in static(offsets, axis)]
    start, runs = step * width * pitch + own // width + operand.base, static(offsets, axis, width)
    squares = [[read_vector(smem, start + (k * pitch + j // width)) for k in range(width)] for j in runs]
    return [tuple(vector[j] for vector in square) for square in squares for j in range(width)]


def _multiply_by_threads(plan: _Plan, of: TileType, smem: SharedVectors, sums: Vector) -> Vector:
    """Outer products, in plain FMAs."""
    assert plan.a is not None
    for step in range(plan.depth // plan.atom.vector_width):
        rows, columns = _read_step(plan.a, smem, of.lines, step), _read_step(plan.b, smem, of.along, step)
        pairs = [(row, column) for row in rows for column in columns]
        for k in unroll(plan.atom.vector_width):
            sums = tuple(fma(row[k], column[k], total) for (row, column), total in zip(pairs, sums))  # noqa: B905
    return sums


def _multiply(plan: _Plan, of: TileType, sums: Any, a: Held, b: Held) -> Any:
    """Adds the product to `sums`: fragments, or for plain threads a tuple, which it returns."""
    smem, k = scratch("operands", plan.atom.word, plan.vectors, plan.atom.vector_words), a[0].shape[1]
    left, right = a[1] if plan.a is None else redistributed(a, plan.a.type)[1], redistributed(b, plan.b.type)[1]
    a_tile: SharedTile | None = None if plan.a is None else (plan.a.layout, smem, plan.a.base)
    for first_k in (0,) if plan.depth == k else range(0, k, plan.depth):
        barrier()  # the last product's operands may still be in use
        if plan.a is not None:
            _stage(plan, plan.a, smem, left, first_k)
        _stage(plan, plan.b, smem, right, first_k)
        barrier()
        if plan.atom.kind == "simt":
            sums = _multiply_by_threads(plan, of, smem, sums)
        elif plan.atom.kind == "ptx":
            fragments.multiply_by_ptx(of, sums, a_tile, left, (plan.b.layout, smem, 0))
        else:
            assert a_tile is not None
            fragments.multiply_cooperatively(of, sums, a_tile, (plan.b.layout, smem, 0))
    return sums


def _warpgroup_product(plan: _Plan, of: TileType, a: Held, b: Held, addend: Vector | None) -> Vector:
    smem, right = scratch("swizzled_operand", u32, plan.vectors, QUAD), redistributed(b, plan.b.type)[1]
    barrier()  # the last product's operand may still be in use
    _stage(plan, plan.b, smem, right, 0)
    publish_shared()
    barrier()
    return fragments.multiply_by_warpgroups(of, a[1], (plan.b.layout, smem, 0), addend)


def allocate(of: TileType) -> Storage:
    """Zeroed sums."""
    atom = static(layouts.sum_atom, target(), group_threads(), of.dtype)
    if atom.kind == "simt":
        return atom, local(of.dtype, of.per_thread)
    sums = fragments.allocate(of, atom)
    fragments.fill(sums, of.dtype(0))
    return atom, sums


def read(of: TileType, storage: Storage) -> Vector:
    atom, sums = storage
    return tuple(sums[k] for k in range(of.per_thread)) if atom.kind == "simt" else fragments.read(of, atom, sums)


def write(of: TileType, storage: Storage, values: Vector) -> None:
    atom, sums = storage
    if atom.kind == "simt":
        for k, value in enumerate(values):
            sums[k] = value
    else:
        fragments.write(of, atom, sums, values)


def fill(of: TileType, storage: Storage, value: Number) -> None:
    if storage[0].kind == "simt":
        write(of, storage, (value,) * of.per_thread)
    else:
        fragments.fill(storage[1], value)


def multiply_add(of: TileType, storage: Storage, a: Held, b: Held) -> None:
    plan = static(_plan, target(), group_threads(), of, a[0], b[0])
    if plan.atom.kind == "simt":
        write(of, storage, _multiply(plan, of, read(of, storage), a, b))
    else:
        _multiply(plan, of, storage[1], a, b)


def product(of: TileType, a: Held, b: Held, addend: Vector | None) -> Vector:
    """This thread's elements of `a @ b + addend`."""
    wide_plan = static(_warpgroup_plan, target(), group_threads(), of, a[0], b[0])
    if wide_plan is not None:
        return _warpgroup_product(wide_plan, of, a, b, addend)
    plan = static(_plan, target(), group_threads(), of, a[0], b[0])
    if plan.atom.kind == "simt":
        sums: Vector = _multiply(plan, of, (of.dtype(0),) * of.per_thread if addend is None else addend, a, b)
        return sums
    storage = allocate(of)
    if addend is not None and plan.atom.kind == "ptx":
        write(of, storage, addend)
    _multiply(plan, of, storage[1], a, b)
    if addend is None or plan.atom.kind == "ptx":
        return read(of, storage)
    # Adding afterwards saves a cooperative matrix one trip through shared memory.
    return tuple(total + addend[k] for k, total in enumerate(read(of, storage)))
