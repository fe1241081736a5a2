"""Chooses a product's kernel and its shape. Operands have batch axes, then rows or columns, then the summed axis."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.scalars import Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import public_type, value_type
from shoal.runtime.array.layout import MAX_ELEMENTS, Layout, transposed
from shoal.stdlib.algorithms.matmul.cpu import Caching, multiply_serially
from shoal.stdlib.algorithms.matmul.epilogue import Delivery
from shoal.stdlib.algorithms.matmul.policies import DirectPolicy, SerialPolicy, TilePolicy
from shoal.stdlib.algorithms.matmul.skinny import Blocking, Lines, multiply_directly
from shoal.stdlib.algorithms.matmul.tiled import Side, Tiling, multiply_tiles
from shoal.stdlib.collectives.mma.layouts import QUAD, Engine, engine_for, panel_for, sum_type, total_for
from shoal.stdlib.collectives.tile_load import MAX_VECTOR_WIDTH, ceil_div

_USUAL_UNITS = 64  # where a GPU doesn't say how many it has
_SMALLEST_TILE = 16
_ROOM_FOR_LARGE_TILES = 32 << 10  # bytes of shared memory, on tensor cores
_SHORTEST_PIECE = 256
_MAX_TEAM_BYTES = 16 << 10  # of sums that a group passes through shared memory
_WORTH_COPYING = 1 << 27  # products, from which tensor cores gain more from aligned operands than a copy costs


@dataclass(frozen=True)
class Problem:
    a: Layout
    b: Layout
    element: Scalar  # to which both operands convert
    target: Target
    delivery: Delivery

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The matrices in the batch, the rows, the columns, and the length of the summed axis."""
        batches = math.prod(map(max, self.a.shape[:-2], self.b.shape[:-2]))
        return batches, self.a.shape[-2], self.b.shape[-2], self.a.shape[-1]


@dataclass(frozen=True)
class Launch:
    """The kernel takes the operands in these layouts, the output, the epilogue, and then `settings`."""

    kernel: Any
    a: Layout
    b: Layout
    settings: tuple[Any, ...]
    pieces: int  # of the summed axis; with several, the output is their sums, one whole result after another
    is_swapped: bool = False  # it takes the right operand first
    wants_alignment: int = 0  # if positive, copying the operands to lines of a multiple of this length would pay


def flipped(layout: Layout) -> Layout:
    rank = len(layout.shape)
    return transposed(layout, (*range(rank - 2), rank - 1, rank - 2))


def oriented(layout: Layout) -> tuple[Layout, bool]:
    """The layout with the axis along which elements lie closest last, and whether that is the summed one."""
    (outer, depth), (outer_stride, depth_stride) = layout.shape[-2:], map(abs, layout.strides[-2:])
    is_deep = outer == 1 or (depth > 1 and depth_stride <= outer_stride)
    return layout if is_deep else flipped(layout), is_deep


def is_aligned(layout: Layout, run: int) -> bool:
    size = layout.element.size
    steps = [stride for stride, count in zip(layout.strides[:-1], layout.shape, strict=False) if count > 1]
    is_whole = layout.strides[-1] == size and layout.shape[-1] % run == 0
    return is_whole and not any(step % (run * size) for step in (layout.offset, *steps))


def _pieces(problem: Problem, wanted: int, step: int, shortest: int, longest: int) -> tuple[int, int]:
    """How many pieces the summed axis has, and their length."""
    batches, rows, columns, depth = problem.sizes
    room = min(MAX_ELEMENTS, problem.target.limits.max_array_bytes // 8) // (batches * rows * columns)
    count = max(1, min(max(min(wanted, depth // shortest), ceil_div(depth, longest)), room))
    piece = min(ceil_div(ceil_div(depth, count), step) * step, MAX_ELEMENTS)
    return ceil_div(depth, piece), piece


def choose(
    problem: Problem, tiles: TilePolicy, cores: TilePolicy, direct: DirectPolicy, serial: SerialPolicy
) -> Launch:
    _, rows, columns, depth = problem.sizes
    is_thin = min(rows, columns) <= direct.thin
    if max(rows, columns) <= _SMALLEST_TILE or depth < QUAD:
        return _direct(problem, direct)
    if serial.is_used and (not is_thin or (columns > rows and not oriented(problem.b)[1])):
        return _serial(problem, serial)
    if is_thin:
        return _direct(problem, direct)
    is_uniform = problem.a.element is problem.b.element is problem.element
    engine = engine_for(problem.target, problem.element, cores.threads, is_uniform)
    if engine.name == "threads":
        return _tiled(problem, replace(engine, unrolls=tiles.unrolls), tiles, direct.longest_piece)
    return _tiled(problem, engine, replace(cores, depth=cores.depth * 2 // problem.element.size), direct.longest_piece)


def _tiled(problem: Problem, engine: Engine, policy: TilePolicy, longest_piece: int) -> Launch:
    (batches, rows, columns, depth), target = problem.sizes, problem.target
    units = target.compute_units or _USUAL_UNITS if target.kind == "gpu" else 1
    word = value_type(engine.held).size
    threads, height, width = policy.threads, policy.rows, policy.columns
    is_idle = batches * ceil_div(rows, height) * ceil_div(columns, width) < units
    is_cramped = engine.name != "threads" and target.limits.max_shared_bytes < _ROOM_FOR_LARGE_TILES
    if is_idle or min(rows, columns) <= policy.small[1] or word == 8 or is_cramped:
        threads, height, width = policy.small
    (a, a_is_deep), (b, b_is_deep) = oriented(problem.a), oriented(problem.b)

    # Where shared memory is short, the second stage goes first, and then the depth of a step.
    passage = threads // engine.width * engine.shape[0] * engine.shape[1] * word * (engine.name == "cooperative")
    for stages, step in ((policy.stages, policy.depth), (1, policy.depth), (1, policy.depth // 2)):
        left = panel_for(engine, public_type(a.element), (height, step), not a_is_deep)
        right = panel_for(engine, public_type(b.element), (step, width), b_is_deep)
        if stages * (left.size + right.size) * engine.words * word + passage <= target.limits.max_shared_bytes:
            break
    sides = Side(left, a_is_deep, is_aligned(a, engine.run)), Side(right, b_is_deep, is_aligned(b, engine.run))

    tiles = batches * ceil_div(rows, height) * ceil_div(columns, width)
    pieces, piece = _pieces(problem, 2 * units // tiles, step, _SHORTEST_PIECE, longest_piece)
    delivery = problem.delivery if pieces == 1 else Delivery(is_wide=columns % QUAD == 0)
    plan = Tiling(total_for(engine, (height, width), threads), *sides, stages, policy.band, delivery)
    is_slowed = engine.name != "threads" and not all(side.is_wide for side in sides)
    alignment = engine.run if is_slowed and batches * rows * columns * depth >= _WORTH_COPYING else 0
    launch = multiply_tiles.options(group_size=threads).groups[tiles * pieces]
    return Launch(launch, a, b, (piece, plan), pieces, wants_alignment=alignment)


def _serial(problem: Problem, policy: SerialPolicy) -> Launch:
    (batches, rows, columns, _), sums = problem.sizes, sum_type(problem.element)
    tall, wide, deep = policy.rows, policy.columns, policy.depth
    while (tall * wide + (tall + wide) * deep) * sums.size > problem.target.limits.max_shared_bytes:
        tall, wide, deep = tall // 2, wide // 2, max(deep // 2, policy.held[1])
    tiles = batches * ceil_div(rows, tall) * ceil_div(columns, wide)
    pieces, piece = _pieces(problem, problem.target.compute_units // tiles, deep, _SHORTEST_PIECE, MAX_ELEMENTS)
    (a, a_is_deep), (b, b_is_deep) = oriented(problem.a), oriented(problem.b)
    delivery = replace(problem.delivery, is_wide=False) if pieces == 1 else Delivery()
    held = _block_lines(rows, policy.held[0]), policy.held[1]
    plan = Caching((tall, wide, deep), held, a_is_deep, b_is_deep, public_type(sums), delivery)
    return Launch(multiply_serially.groups[tiles * pieces], a, b, (piece, plan), pieces)


def _block_lines(size: int, most: int) -> int:
    return min(most, 1 << (size - 1).bit_length())


def _direct(problem: Problem, policy: DirectPolicy) -> Launch:
    batches, rows, columns, depth = problem.sizes
    sums = sum_type(problem.element)
    is_swapped = (
        columns > rows if min(rows, columns) <= policy.thin_lines else not oriented(problem.b)[1] or columns > rows
    )
    (large, is_deep), (thin, thin_is_deep) = map(
        oriented, (problem.b, problem.a) if is_swapped else (problem.a, problem.b)
    )
    many, few = (columns, rows) if is_swapped else (rows, columns)
    size = large.element.size
    if is_deep:
        count, run = _block_lines(many, policy.deep_lines), min(WIDEST_ACCESS // size, MAX_VECTOR_WIDTH)
        is_wide = is_aligned(large, run)
    else:
        count, run = _block_lines(many, policy.flat_bytes // max(2, size)), policy.flat_run
        is_wide = is_aligned(large, count)
    if is_deep and not is_wide and policy.threads > 1:
        run = 1  # so that neighbouring threads still read neighbouring elements
    beside = _block_lines(few, policy.thin_lines)
    blocks = batches * ceil_div(many, count) * ceil_div(few, beside)

    # A team across lines leaves fewer threads side by side, so it is no larger than the work needs.
    most = depth // (run * policy.turns)
    if not is_deep:
        most = min(most, max(policy.threads // 32, policy.threads // blocks))
    fits = count * beside * sums.size * policy.threads <= _MAX_TEAM_BYTES
    team = max(size for size in policy.teams if size == 1 or (size <= most and fits))
    if not is_deep and fits and team < policy.threads // 32 <= most:
        team = policy.threads // 32
    wanted = policy.wanted_threads // (blocks * team)
    pieces, piece = _pieces(problem, wanted, run, team * run * policy.turns * 4, policy.longest_piece)

    thin_lines = Lines(beside, thin_is_deep, is_aligned(thin, run if thin_is_deep else beside))
    delivery = replace(problem.delivery, is_wide=False) if pieces == 1 else Delivery()
    plan = Blocking(
        policy.threads, team, run, Lines(count, is_deep, is_wide), thin_lines, is_swapped, public_type(sums), delivery
    )
    launch = multiply_directly.options(group_size=policy.threads).groups[
        ceil_div(blocks * pieces * team, policy.threads)
    ]
    return Launch(launch, large, thin, (piece, blocks * pieces, plan), pieces, is_swapped)
