"""Plans a scan and launches it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from shoal.dsl.scalars import U32, U64, Scalar
from shoal.dsl.target import Limits, Target
from shoal.dsl.types import ValueType, leaves
from shoal.runtime.array.arrays import allocate
from shoal.runtime.array.layout import contiguous
from shoal.runtime.array.transfers import clear
from shoal.runtime.device.api import Device
from shoal.stdlib.algorithms.elementwise.creation import empty
from shoal.stdlib.algorithms.scan.kernels import scan_spans, scan_tiles, total_spans
from shoal.stdlib.algorithms.scan.look_back import pieces_in
from shoal.stdlib.algorithms.scan.problems import Job
from shoal.stdlib.collectives.span_reduce import Fold
from shoal.stdlib.collectives.tile_load import ceil_div, fitting_threads, max_vector_width, registers_for, run_of_loads
from shoal.stdlib.core.policies import Policies


@dataclass(frozen=True, eq=False)
class ScanPolicy:
    threads: int
    registers: int  # that a thread spends on holding its part of a tile
    run: int = 0  # consecutive elements for each thread; 0 for as many as `loads` hold
    loads: int = 1  # wide ones, side by side, that make a thread's run
    look_back: bool = True  # else reduce-then-scan
    polls: int = 128  # of a silent tile, before reading it again
    stride: int = 128  # the fewest bytes in a tile's status; a cache line of its own keeps polls from colliding
    spans: int = 4096  # the most, in reduce-then-scan
    shortest_span: int = 1024
    float_block: int = 0  # the most floats in a span that are added one after another; 0 for no limit
    staged: int = 0  # bytes of shared memory in which a group may gather its results, to write them side by side
    stall: int = 0  # for tests: tiles whose number is a multiple of this stay silent


_ON_CPU = ScanPolicy(threads=1, registers=16, run=4, look_back=False, spans=64, shortest_span=1 << 15, float_block=128)
_EMULATED = ScanPolicy(threads=64, registers=8, polls=4, stride=8)
_PLAIN_GPU = ScanPolicy(threads=256, registers=16)

SCAN = Policies("scan", gpu=ScanPolicy(256, 48), plain_gpu=_PLAIN_GPU, cpu=_ON_CPU, emulated=_EMULATED)
# With runs of one, a ballot ranks a row, and its selected items land side by side with no help from shared memory.
SELECT = Policies(
    "select",
    gpu=ScanPolicy(256, 32, run=1),
    plain_gpu=_PLAIN_GPU,
    cpu=_ON_CPU,
    emulated=ScanPolicy(threads=64, registers=4, run=1, polls=4, stride=8),
)
KEYED = Policies("keyed_scan", gpu=ScanPolicy(256, 48), plain_gpu=_PLAIN_GPU, cpu=_ON_CPU, emulated=_EMULATED)
RUNS = Policies(
    "reduce_by_key",
    gpu=ScanPolicy(256, 54, loads=2, staged=4096),
    plain_gpu=_PLAIN_GPU,
    cpu=_ON_CPU,
    emulated=replace(_EMULATED, staged=1024),
)


@dataclass(frozen=True, eq=False)
class Tiling:
    """A policy applied to a job's types. Kernels read it at compile time."""

    threads: int
    rows: int
    run: int
    size: int
    stride: int
    polls: int
    staged: int
    second_run: int  # for a span that is read again: shorter, as that path's registers count for every tile
    stall: int


def works_in_place(target: Target) -> bool:
    """Reduce-then-scan can, but is slow on a GPU without subgroups. The look-back's fallback rereads the input."""
    return target.kind == "cpu" or target.subgroup_size > 1


def run_job(device: Device, job: Job, policies: Policies[ScanPolicy] = SCAN, *, in_place: bool = False) -> None:
    """Runs a job that has at least one item."""
    target, n = device._target, job.source.shape[0]
    policy = policies.pick(target)
    run = policy.run or run_of_loads(policy.loads, max_vector_width((job.source, job.in_runs, job.marks.reads)))
    width = target.subgroup_size if policy.threads % target.subgroup_size == 0 else 1
    if in_place or not policy.look_back:
        _reduce_then_scan(device, job, policy, width, run)
        return
    word = U64 if target.has("atomic_i64") else U32
    tiling = _tiling(policy, job.item, job.dtype, job.commutes, run, width, word, target.limits)
    tiles = ceil_div(n, tiling.size)
    status = allocate(device, contiguous(word, (tiles * tiling.stride,)))
    if tiles > 1:
        clear(status._storage, 0, tiles * tiling.stride * word.size)
    scan_tiles.options(group_size=tiling.threads).groups[tiles](job, status, tiling)


@functools.cache
def _tiling(
    policy: ScanPolicy,
    item: ValueType,
    value: ValueType,
    commutes: bool,
    run: int,
    width: int,
    word: Scalar,
    limits: Limits,
) -> Tiling:
    kept = 0 if commutes or width == 1 else registers_for(value)
    rows = max(1, policy.registers // (run * registers_for(item) + kept))
    threads = fitting_threads(min(policy.threads, limits.max_group_size), width, value, limits.max_shared_bytes)
    stride = ceil_div(pieces_in(value, word) * word.size, policy.stride) * policy.stride // word.size
    staged = min(policy.staged, limits.max_shared_bytes // 2) if run > 1 and width > 1 else 0
    second_run = max(1, run // policy.loads)
    return Tiling(threads, rows, run, threads * rows * run, stride, policy.polls, staged, second_run, policy.stall)


def _reduce_then_scan(device: Device, job: Job, policy: ScanPolicy, width: int, run: int) -> None:
    n, teams = job.source.shape[0], policy.threads // width
    rows = max(1, min(4, policy.registers // (run * registers_for(job.item)))) if job.commutes else 1
    batch = width * rows * run
    span = ceil_div(max(ceil_div(n, policy.spans), policy.shortest_span), batch) * batch
    spans = ceil_div(n, span)
    has_floats = any(scalar.is_float for scalar, _ in leaves(job.dtype))
    block = ceil_div(policy.float_block, batch) * batch if has_floats else 0
    totals = empty((spans - 1,), job.dtype, device=device)
    if spans > 1:
        total_spans.options(group_size=policy.threads).groups[ceil_div(spans - 1, teams)](
            job, totals, span, block, rows, run
        )
    earlier = Fold(totals, job.op, job.dtype, job.commutes)
    scan_spans.options(group_size=policy.threads).groups[ceil_div(spans, teams)](job, earlier, span, block, rows, run)
