"""The tiled GEMM, software-pipelined as in CUTLASS: a prologue, a main loop over K, and an epilogue.

A group computes one tile of the output. While it multiplies one step's operands from shared memory, the next step's
are on their way from global memory to registers. With PTX's `cp.async`, those of several steps are on their way
straight to shared memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from shoal.dsl.intrinsics import assume, assume_aligned, commit_copies, publish_shared, wait_for_copies
from shoal.dsl.language import barrier, group_id, unroll
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.epilogue import EpilogueConfig, EpilogueOp, store_sums
from shoal.stdlib.algorithms.matmul.indexing import (
    Cursor,
    ImplicitOperand,
    outer_and_k,
    split_and_matrices,
    unravel,
    unsigned_divmod,
)
from shoal.stdlib.collectives.mma import accumulators, tile_loads
from shoal.stdlib.collectives.mma.accumulators import Accumulator
from shoal.stdlib.collectives.mma.layouts import AccumulatorLayout, OperandLayout, SharedTile, SharedVectors, Vector
from shoal.stdlib.collectives.mma.tile_loads import CLAMP, UNCHECKED, ZERO_FILL, Fetched


@dataclass(frozen=True)
class TiledOperand:
    layout: OperandLayout
    is_k_major: bool
    is_aligned: bool  # for whole vectors
    is_implicit: bool = False


@dataclass(frozen=True)
class TiledConfig:
    acc: AccumulatorLayout
    a: TiledOperand
    b: TiledOperand
    stages: int  # of shared memory: double buffering saves a barrier at each step
    band_height: int  # see `_rasterize`
    epilogue: EpilogueConfig
    is_async: bool = False


# One operand's way to the MMA: its description, its matrix, the tile's first row or column, and its shared stages.
# An implicit operand has the cursors of the thread's columns in place of the first.
_Pipe: TypeAlias = tuple[TiledOperand, Any, Any, SharedVectors]


@kernel
def gemm_tiled(a: Array, b: Any, out: Array, op: EpilogueOp, k_per_split: int, config: Const[TiledConfig]) -> None:
    """One tile of `a @ b`, for one matrix of the batch and one split of K: `k_per_split` elements, in whole tiles."""
    (m, k), n = outer_and_k(a, config.a.is_k_major), outer_and_k(b, config.b.is_k_major)[0]
    split_and_batch, row, column = _rasterize(m, n, config)
    split, a_matrix, b_matrix = split_and_matrices(a, b, split_and_batch)
    a_pipe = _pipe(config.a, a_matrix, row, "a_tiles", config.stages)
    if config.b.is_implicit:
        b_pipe = _implicit_pipe(config.b, b, split_and_batch, column, config.stages)
    else:
        b_pipe = _pipe(config.b, b_matrix, column, "b_tiles", config.stages)
    tile_k = config.a.layout.shape[1]
    first_k = assume(split * k_per_split, low=0, multiple_of=tile_k)
    steps_before_last = (min(k_per_split, k - first_k) - 1) // tile_k

    acc = accumulators.zeroed(config.acc)
    if config.is_async:
        _multistage_loop(config, acc, a_pipe, b_pipe, first_k, steps_before_last)
    else:
        fetched = _prologue(a_pipe, b_pipe, first_k + steps_before_last * tile_k)
        _main_loop(config, acc, a_pipe, b_pipe, fetched, first_k, steps_before_last)

    def epilogue(i: int, j: int, sums: Vector) -> None:
        if i < m - row:
            store_sums(config.epilogue, op, out, split_and_batch * m + row + i, column + j, n, sums)

    accumulators.visit(config.acc, acc, epilogue)


def _rasterize(m: int, n: int, config: TiledConfig) -> tuple[int, int, int]:
    """The group's split and batch index, first row and first column. Groups go down bands, to share operands in L2."""
    height, width = config.acc.shape
    down, across = (m - 1) // height + 1, (n - 1) // width + 1
    split_and_batch, tile = unsigned_divmod(group_id(), down * across)
    band, in_band = unsigned_divmod(tile, config.band_height * across)
    column, row = unsigned_divmod(in_band, min(config.band_height, down - band * config.band_height))
    return split_and_batch, (band * config.band_height + row) * height, column * width


def _prologue(a: _Pipe, b: _Pipe, last_k: int) -> tuple[Fetched, Fetched]:
    """Fills the first stage with the last step. Only that one can be ragged, so the main loop needs no checks on K."""
    from_a = _fetch(a, last_k, ZERO_FILL)
    tile_loads.write(*_stage(a, 0), from_a)
    from_b = _fetch(b, last_k, ZERO_FILL)
    tile_loads.write(*_stage(b, 0), from_b)
    return from_a, from_b


def _main_loop(
    config: TiledConfig,
    acc: Accumulator,
    a: _Pipe,
    b: _Pipe,
    fetched: tuple[Fetched, Fetched],
    first_k: int,
    steps: int,
) -> None:
    """Multiplies the prologue's step and `steps` more. It leaves from the middle, so the MMA's code is there once."""
    (from_a, from_b), tile_k = fetched, config.a.layout.shape[1]
    step = 0
    while True:
        barrier()
        read_stage, write_stage = step % config.stages, (step + 1) % config.stages
        has_more = step < steps
        if has_more:  # the MMA hides the latency of these loads
            from_a = _fetch(a, first_k + step * tile_k, UNCHECKED)
            from_b = _fetch(b, first_k + step * tile_k, UNCHECKED)
        accumulators.multiply_add(config.acc, acc, _stage(a, read_stage), _stage(b, read_stage))
        if not has_more:
            break
        if config.stages == 1:
            barrier()
        tile_loads.write(*_stage(a, write_stage), from_a)
        tile_loads.write(*_stage(b, write_stage), from_b)
        step += 1


def _multistage_loop(config: TiledConfig, acc: Accumulator, a: _Pipe, b: _Pipe, first_k: int, steps: int) -> None:
    """As `_prologue` and `_main_loop`, with copies under way into all stages but those that are being multiplied."""
    stages, tile_k, is_warpgroups = config.stages, config.a.layout.shape[1], config.acc.atom.kind == "warpgroup"
    ahead = stages - (2 if is_warpgroups else 1)  # `wgmma` is still reading one step when the next begins

    def start_copies(step: int, stage: int) -> None:
        if step < steps:
            for pipe in a, b:
                at, edges = _window(pipe, first_k + step * tile_k, UNCHECKED)
                tile_loads.start_copy(_stage(pipe, stage), pipe[1], at, edges)
        commit_copies()

    for step in unroll(ahead - 1):
        start_copies(step, step + 1)
    _prologue(a, b, first_k + steps * tile_k)
    step, read_stage, write_stage = 0, 0, ahead
    while True:  # if the loop could be skipped, NVIDIA's assembler would make each `wgmma` wait for the one before
        wait_for_copies(ahead - 1)
        if is_warpgroups:
            publish_shared()
        barrier()
        start_copies(step + ahead - 1, write_stage)
        accumulators.multiply_add(config.acc, acc, _stage(a, read_stage), _stage(b, read_stage))
        read_stage, write_stage = [0 if stage == stages - 1 else stage + 1 for stage in (read_stage, write_stage)]
        step += 1
        if step > steps:
            break


def _pipe(operand: TiledOperand, x: Array, first: int, name: str, stages: int) -> _Pipe:
    matrix = assume_aligned(x, operand.layout.atom.vector_width) if operand.is_aligned else x
    return operand, matrix, first, tile_loads.allocate(operand.layout, name, stages)


def _implicit_pipe(operand: TiledOperand, x: ImplicitOperand, z: int, first: int, stages: int) -> _Pipe:
    batch, last, along = unravel(z, x.shape[:-2])[1:], x.shape[-1] - 1, range(operand.layout.atom.vector_width)
    columns = [first + j for _, _, j, _ in tile_loads.thread_slots(operand.layout)]
    cursors = tuple(tuple(x.locate(batch, min(column + j, last)) for j in along) for column in columns)
    return operand, x, cursors, tile_loads.allocate(operand.layout, "b_tiles", stages)


def _gather(pipe: _Pipe, k: int, k_edge: int) -> Fetched:
    operand, x, cursors, _ = pipe

    def vector(row: int, own: tuple[Cursor, ...]) -> Vector:
        found = tuple(x.gather(row, each) if k_edge == UNCHECKED or row < x.shape[-2] else x.dtype(0) for each in own)
        return found if operand.layout.atom.kind == "simt" else tile_loads.packed_words(found)

    slots = tile_loads.thread_slots(operand.layout)
    return tuple(vector(k + slot[1], cursors[number]) for number, slot in enumerate(slots))


def _window(pipe: _Pipe, k: int, k_edge: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Where a step's tile starts in the matrix, and what to do at its edges."""
    operand, _, first, _ = pipe
    return ((first, k), (CLAMP, k_edge)) if operand.is_k_major else ((k, first), (k_edge, CLAMP))


def _fetch(pipe: _Pipe, k: int, k_edge: int) -> Fetched:
    operand, x, _, _ = pipe
    if operand.is_implicit:
        return _gather(pipe, k, k_edge)
    at, edges = _window(pipe, k, k_edge)
    return tile_loads.fetch(operand.layout, x, at, edges, operand.is_aligned)


def _stage(pipe: _Pipe, stage: int) -> SharedTile:
    operand, _, _, smem = pipe
    return operand.layout, smem, stage * operand.layout.size
