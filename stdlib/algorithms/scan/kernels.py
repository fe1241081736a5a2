"""The single-pass scan of Merrill and Garland, "Single-pass Parallel Prefix Scan with Decoupled Look-back" (2016).

A group scans one tile, and each of its subgroups one span of the tile. The items wait in registers while the group
learns its prefix from the earlier tiles, so they are read once and written once. Only ragged or staged spans, and
stalled tiles, are read again. A *stripe* is one vector for each lane. *Flags* mark selected items or segment heads.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import assume, assume_private_vectors, local_index, target, uniform_load, zero_of
from shoal.dsl.language import atomic, barrier, group_count, group_id, local, opaque, shared, unroll
from shoal.dsl.types import i32, u32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.scan.look_back import Tiling, decoupled_look_back
from shoal.stdlib.algorithms.scan.problems import ScanProblem
from shoal.stdlib.algorithms.scan.span_scan import (
    Prefix,
    extended,
    scan_span,
    scan_stripe,
    scan_vector,
    seeded,
    stripe_prefixes,
)
from shoal.stdlib.collectives.reduce_scan import lane_in, scan_subgroups, subgroup_reduce
from shoal.stdlib.collectives.span_reduce import reduce_span
from shoal.stdlib.collectives.tile_load import striped
from shoal.stdlib.core.element_ops import join, tree_reduce
from shoal.stdlib.core.hints import Readable, T, U, Writable

# A thread's part of a span: its items, their flags as bits, and each vector's exclusive prefix within the span.
_Registers: TypeAlias = tuple[Writable[U], Writable[u32], Writable[T]]
_Ranks: TypeAlias = tuple[int, int]  # among the results that a tile packs: this thread's first, and their number


@kernel
def scan_tiles(problem: ScanProblem[U, T], tile_status: Writable[int], tiling: Tiling) -> None:
    """Load and reduce the tile; look back for its prefix; scan and write it."""
    span, tiles = lanes.size() * tiling.loads * tiling.vector_width, group_count()
    tile = _acquire_tile(tile_status, tiles)
    remaining = len(problem.source) - tile * tiling.size
    first = assume(tile, low=0) * tiling.size + subgroup_id() * span
    count = max(0, min(span, remaining - subgroup_id() * span))

    if tiling.has_private_vectors:
        assume_private_vectors(problem.aligned_out)
    registers = _allocate_registers(problem, tiling)
    if count == span:
        span_aggregate = _load_and_reduce(problem, first, registers, tiling)
    else:  # a ragged span isn't kept, but read again
        span_aggregate = reduce_span(problem, first, count, lanes.size(), loads=1, vector_width=tiling.vector_width)

    valid_spans = assume(min(remaining, tiling.size) - 1, low=0) // span + 1
    prefix_in_tile, tile_aggregate = scan_subgroups(span_aggregate, problem.op, valid_spans)
    is_packed = tiling.packed_items > 0 and remaining >= tiling.size
    if tiling.packed_items:
        packed = shared(problem.item_type, tiling.packed_items)
        ranks: Any = (prefix_in_tile if local_index() > 0 else 0, tile_aggregate if is_packed else 0)
        _pack_flagged(packed, registers, ranks, 0, tiling)  # the look-back's barrier completes it
    shared_tile_prefix = decoupled_look_back(problem, tile_status, tile, tiles, tile_aggregate, tiling)
    if tiling.packed_items:
        _write_packed(problem, packed, registers, ranks, shared_tile_prefix[0] if tile > 0 else 0, tiling)

    if count > 0:
        prefix = _span_prefix(problem, (tile > 0, shared_tile_prefix[0]), prefix_in_tile)
        if count == span and not _should_stage(problem, span_aggregate, span, tiling):
            if not is_packed:
                _scan_registers(problem, first, registers, prefix, tiling)
        else:
            scan_span(problem, first, count, prefix, tiling.reload_vector_width, tiling.staging_bytes)
        if problem.needs_aggregate and count == len(problem.source) - first and lane_in(lanes.size()) == 0:
            problem.finish(extended(problem, prefix, span_aggregate)[1])


def _acquire_tile(tile_status: Writable[int], tiles: int) -> int:
    """This group's tile. Tiles are numbered in the order they start, so that any that is waited for is under way."""
    if target().has("ordered_groups"):
        return group_id()
    ticket = shared(i32, 1)
    if local_index() == 0:
        ticket[0] = i32(atomic.add(tile_status, 0, 1)) if tiles > 1 else 0
    barrier()
    return int(uniform_load(ticket, 0))


def _allocate_registers(problem: ScanProblem[U, T], tiling: Tiling) -> _Registers[U, T]:
    items = tiling.loads * tiling.vector_width
    return local(problem.item_type, items), local(u32, (items + 31) // 32), local(problem.dtype, tiling.loads)


def _load_and_reduce(problem: ScanProblem[U, T], first: int, registers: _Registers[U, T], tiling: Tiling) -> T:
    """Loads a full span into the registers, and gives its aggregate."""
    width, loads, vector_width = lanes.size(), tiling.loads, tiling.vector_width
    items, flag_bits, vector_prefixes = registers
    vectors = [problem.load(at, vector_width) for at in striped(first, lane_in(width), width, loads, vector_width)]
    for k in unroll(loads * vector_width):
        items[k] = vectors[k // vector_width][0][k % vector_width]
        flag_bits[k // 32] |= u32(vectors[k // vector_width][1][k % vector_width]) << k % 32
    if problem.commutes or width == 1:
        partial = tree_reduce(problem.op, tuple(problem.reduce_vector(vector) for vector in vectors))
        return subgroup_reduce(partial, problem.op, width, width)  # type: ignore[no-any-return]
    # A non-commutative operator needs each stripe scanned to get the aggregate, so those prefixes are kept too.
    _keep_packed(flag_bits)
    prefix: Prefix[T] = (False, zero_of(problem.dtype))
    for k in unroll(loads):
        vector = vectors[k][0], _unpack(flag_bits, k, vector_width)
        own, prefix = stripe_prefixes(problem, vector, prefix, width, width)
        vector_prefixes[k] = own[1]
    return prefix[1]


def _keep_packed(flag_bits: Writable[u32]) -> None:
    """An optimisation barrier. Without it the driver also keeps each flag in a predicate register, and runs out."""
    for word in unroll(len(flag_bits)):
        flag_bits[word] = opaque(flag_bits[word])


def _unpack(flag_bits: Readable[u32], stripe: int, vector_width: int) -> tuple[bool, ...]:
    first = stripe * vector_width
    return tuple(flag_bits[k // 32] & u32(1 << k % 32) != 0 for k in range(first, first + vector_width))


def _span_prefix(problem: ScanProblem[U, T], tile_prefix: Prefix[T], prefix_in_tile: T) -> Prefix[T]:
    """All that precedes this subgroup's span: the seed, the earlier tiles, and this tile's earlier spans."""
    has_prefix, value = seeded(problem, tile_prefix)
    if subgroup_id() > 0:
        value = join(problem.op, has_prefix, value, prefix_in_tile)
    return has_prefix or subgroup_id() > 0, value


def _pack_flagged(packed: Writable[U], registers: _Registers[U, T], ranks: _Ranks, done: int, tiling: Tiling) -> None:
    """Gathers as many of a compaction's results as fit, after the tile's first `done`.

    Without subgroups a thread has consecutive items, so its own stores would be uncoalesced.
    """
    (items, flag_bits, _), (first, count) = registers, ranks
    place = first - done
    if done < count:
        for k, flag in enumerate(_unpack(flag_bits, 0, tiling.loads * tiling.vector_width)):
            if flag & (len(packed) == tiling.size or u32(place) < len(packed)):
                packed[place] = items[k]
            place += i32(flag)


def _write_packed(
    problem: ScanProblem[U, T],
    packed: Writable[U],
    registers: _Registers[U, T],
    ranks: _Ranks,
    first: Any,
    tiling: Tiling,
) -> None:
    """Writes a tile's results from `first` on: those that have been packed, and then the others, in further rounds."""
    for done in unroll(0, tiling.size, len(packed)):
        if done > 0:
            barrier()
            _pack_flagged(packed, registers, ranks, done, tiling)
            barrier()
        for k in range(local_index(), min(ranks[1] - done, len(packed)), tiling.threads):
            problem.write(0, (packed[k],), (True,), (first + done + k, first + done + k + 1))


def _should_stage(problem: ScanProblem[U, T], span_aggregate: T, span: int, tiling: Tiling) -> bool:
    """Whether to read a full span again, so as to write its results through shared memory."""
    return tiling.staging_bytes > 0 and problem.is_worth_staging(span_aggregate, span)


def _scan_registers(
    problem: ScanProblem[U, T], first: int, registers: _Registers[U, T], prefix: Prefix[T], tiling: Tiling
) -> None:
    """Scans and writes the span that `_load_and_reduce` loaded."""
    width, vector_width = lanes.size(), tiling.vector_width
    items, flag_bits, vector_prefixes = registers
    lane = lane_in(width)
    for k, at in enumerate(striped(first, lane, width, tiling.loads, vector_width)):
        vector = tuple(items[k * vector_width + i] for i in range(vector_width)), _unpack(flag_bits, k, vector_width)
        if problem.commutes or width == 1:
            prefix = scan_stripe(problem, at, vector, prefix, width, problem.write)
        else:
            has_prefix, own = prefix
            if k > 0 or lane > 0:
                own = join(problem.op, has_prefix, own, vector_prefixes[k])
            scan_vector(problem, at, vector, (k > 0 or has_prefix or lane > 0, own), problem.write)
