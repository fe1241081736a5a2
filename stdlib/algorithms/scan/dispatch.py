"""The scan's policies, and the choice and launch of its kernels."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from shoal.dsl.scalars import U32, U64, Scalar
from shoal.dsl.target import Limits, Target
from shoal.dsl.types import ValueType, leaves
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.layout import contiguous
from shoal.runtime.array.transfers import clear
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import is_differentiating
from shoal.stdlib.algorithms.scan.kernels import scan_tiles
from shoal.stdlib.algorithms.scan.look_back import Tiling, status_words
from shoal.stdlib.algorithms.scan.problems import Compaction, ScanProblem
from shoal.stdlib.algorithms.scan.reduce_then_scan import reduce_spans, scan_spans
from shoal.stdlib.collectives.tile_load import fitting_threads, max_vector_width, registers_for, vector_width_for
from shoal.stdlib.core.hints import T, U
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.policies import Policies


@dataclass(frozen=True, eq=False)
class ScanPolicy:
    threads: int
    registers: int  # in which a thread holds its part of a tile
    vector_width: int = 0  # 0 for as many items as `accesses` hold
    accesses: int = 1  # the wide loads, side by side, that make up a vector
    look_back: bool = True  # or else reduce-then-scan
    max_polls: int = 128  # of a tile that isn't ready, before the fallback reduces it
    window_words: int = 16  # of statuses, that a thread reads at once where there are no subgroups
    status_bytes: int = 128  # the least for each tile: a cache line of its own keeps polls from colliding
    staging_bytes: int = 0  # of shared memory, in which a group may gather its results for coalesced stores
    packing_bytes: int = 0  # the same for all of a compaction's tile, where there are no subgroups
    packing_rounds: int = 2  # the most parts in which the tile may pass through those bytes
    max_spans: int = 4096  # this and the next two are for reduce-then-scan
    min_span: int = 1024
    float_block: int = 0  # the most floats in a span that are added one after another; 0 for no limit


_CPU = ScanPolicy(1, 16, vector_width=4, look_back=False, max_spans=64, min_span=1 << 15, float_block=128)
_EMULATED = ScanPolicy(threads=64, registers=8, max_polls=4, window_words=4, status_bytes=8)
_PLAIN_GPU = ScanPolicy(threads=256, registers=16)

SCAN = Policies("scan", gpu=ScanPolicy(256, 48), plain_gpu=_PLAIN_GPU, cpu=_CPU, emulated=_EMULATED)
SCAN_BY_KEY = Policies("keyed_scan", gpu=ScanPolicy(256, 48), plain_gpu=_PLAIN_GPU, cpu=_CPU, emulated=_EMULATED)
# With one item for each lane, a ballot ranks a stripe, and its stores are coalesced with no help from shared memory.
SELECT = Policies(
    "select",
    gpu=ScanPolicy(256, 32, vector_width=1),
    plain_gpu=ScanPolicy(256, 24, packing_bytes=12 << 10),
    cpu=_CPU,
    emulated=replace(_EMULATED, registers=4, vector_width=1, packing_bytes=768),
)
REDUCE_BY_KEY = Policies(
    "reduce_by_key",
    gpu=ScanPolicy(256, 54, accesses=2, staging_bytes=4096),
    plain_gpu=_PLAIN_GPU,
    cpu=_CPU,
    emulated=replace(_EMULATED, staging_bytes=1024),
)


def works_in_place(target: Target) -> bool:
    """It takes reduce-then-scan, which is slow on GPUs without subgroups: the look-back's fallback rereads input."""
    return target.kind == "cpu" or target.subgroup_size > 1


def dispatch_scan(
    device: Device, problem: ScanProblem[U, T], policies: Policies[ScanPolicy] = SCAN, *, in_place: bool = False
) -> None:
    """Launches the kernels for a problem that has at least one item."""
    target = device._target
    policy, operands = policies.pick(target), (problem.source, problem.aligned_out, problem.flags.inputs)
    vector_width = policy.vector_width or vector_width_for(policy.accesses, max_vector_width(operands))
    width = target.subgroup_size if policy.threads % target.subgroup_size == 0 else 1
    if in_place or not policy.look_back or is_differentiating():
        _reduce_then_scan(device, problem, policy, width, vector_width)
        return
    word = U64 if target.has("atomic_i64") else U32
    can_pack = width == 1 and type(problem) is Compaction and problem.rejected is None
    is_one_column = isinstance(problem.aligned_out, Array) and isinstance(problem.dtype, Scalar)
    types = problem.item_type, problem.dtype
    tiling = _tiling(
        policy, *types, problem.commutes, vector_width, width, word, target.limits, can_pack, is_one_column
    )
    tiles = ceil_div(problem.source.shape[0], tiling.size)
    tile_status = allocate(device, contiguous(word, (tiles * tiling.status_stride,)))
    if tiles > 1:
        clear(tile_status._storage, 0, tiles * tiling.status_stride * word.size)
    scan_tiles.options(group_size=tiling.threads).groups[tiles](problem, tile_status, tiling)


@functools.cache
def _tiling(
    policy: ScanPolicy,
    item: ValueType,
    value: ValueType,
    commutes: bool,
    vector_width: int,
    width: int,
    word: Scalar,
    limits: Limits,
    can_pack: bool,
    is_one_column: bool,
) -> Tiling:
    prefix_registers = 0 if commutes or width == 1 else registers_for(value)
    loads = max(1, policy.registers // (vector_width * registers_for(item) + prefix_registers))
    threads = fitting_threads(min(policy.threads, limits.max_group_size), width, value, limits.max_shared_bytes)
    packed_loads = policy.packing_bytes // (threads * vector_width * 4 * registers_for(item)) if can_pack else 0
    loads = min(loads, packed_loads * policy.packing_rounds or loads)
    status_bytes = ceil_div(status_words(value, word) * word.size, policy.status_bytes) * policy.status_bytes
    return Tiling(
        threads,
        loads,
        vector_width,
        size=threads * loads * vector_width,
        status_stride=status_bytes // word.size,
        max_polls=policy.max_polls,
        window=max(1, policy.window_words // status_words(value, word)),
        staging_bytes=min(policy.staging_bytes, limits.max_shared_bytes // 2) if vector_width > 1 and width > 1 else 0,
        packed_items=threads * min(loads, packed_loads) * vector_width,
        has_private_vectors=is_one_column and width == 1 and policy.accesses == 1,
        reload_vector_width=max(1, vector_width // policy.accesses),
    )


def _reduce_then_scan(
    device: Device, problem: ScanProblem[U, T], policy: ScanPolicy, width: int, vector_width: int
) -> None:
    n, subgroups = problem.source.shape[0], policy.threads // width
    fitting_loads = policy.registers // (vector_width * registers_for(problem.item_type))
    loads = max(1, min(4, fitting_loads)) if problem.commutes else 1
    batch = width * loads * vector_width
    span = ceil_div(max(ceil_div(n, policy.max_spans), policy.min_span), batch) * batch
    spans = ceil_div(n, span)
    has_floats = any(scalar.is_float for scalar, _ in leaves(problem.dtype))
    block = ceil_div(policy.float_block, batch) * batch if has_floats else 0
    aggregates = allocate(device, contiguous(problem.dtype, (spans - 1,)))
    if spans > 1:
        launch = reduce_spans.options(group_size=policy.threads).groups[ceil_div(spans - 1, subgroups)]
        launch(problem, aggregates, span, block, loads, vector_width)
    launch = scan_spans.options(group_size=policy.threads).groups[ceil_div(spans, subgroups)]
    launch(problem, problem.over(aggregates), span, block, loads, vector_width)
