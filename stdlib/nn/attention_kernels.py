"""The kernels of attention. A running maximum and sum stand in for the matrix of scores.

A team serves one query. Its members form `slots`, which take turns at the keys; the `sharers` in a slot are lanes of
one subgroup, and divide the features among them. Where there are few queries, several groups each take a piece of the
keys, and a second kernel merges what they found.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume, group_threads, local_index, require
from shoal.dsl.language import barrier, global_id, group_id, local, shared, unroll
from shoal.dsl.types import Const, bool_
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.all_reduce import fold_across_lanes, fold_across_team, lanes_among
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.element_ops import put_vector, tree_reduce
from shoal.stdlib.nn.floats import decay, larger, plus


class Strided:
    """An array of the axes (batch, head, position, feature), as a flat one and strides, which are 0 to broadcast."""

    def __init__(self, flat: Any, strides: tuple[int, ...]) -> None:
        self.flat, self.strides = flat, tuple(map(np.int32, strides))

    def row(self, batch: int, head: int, position: int) -> Any:
        return batch * self.strides[0] + head * self.strides[1] + position * self.strides[2]


@dataclass(frozen=True)
class Shape:
    """All at compile time."""

    threads: int
    sharers: int
    slots: int  # with more than one, a team is a whole group
    depth: int  # keys that a slot takes at once
    run: int  # consecutive features in one load
    features: int
    value_features: int
    is_split: bool


@dataclass
class Problem:
    query: Strided
    key: Strided
    value: Strided
    mask: Strided | None
    lengths: Any  # None, or a one-dimensional array with an entry for each batch or one for all
    is_causal: bool
    working: Any
    lowest: Any  # the most negative finite number
    scale: Any
    heads: Any
    key_heads: Any
    value_heads: Any
    queries: Any
    keys: Any
    shift: Any  # how far past its own position a causal query sees, unless `lengths` says


def _visible_keys(job: Problem, batch: int) -> tuple[Any, Any]:
    """How many keys there are, and the causal shift."""
    if job.lengths is None:
        return job.keys, job.shift
    length = job.lengths[min(batch, len(job.lengths) - 1)]
    fits = 0 <= length <= job.keys
    require(fits, "value", f"key_length is {length}, but there is room for {job.keys} keys")
    live = int(length) if fits else 0
    return live, live - job.queries


def _features(job: Problem, array: Strided, row: int, count: int, sharer: int, shape: Shape) -> tuple[Any, ...]:
    """One sharer's part of a row."""
    stride, first = shape.sharers * shape.run, row + sharer * shape.run
    runs = [load_vector(array.flat, first + k * stride, shape.run) for k in range(count // stride)]
    return tuple(job.working(runs[k // shape.run][k % shape.run]) for k in range(count // shape.sharers))


def _feature(k: int, sharer: int, shape: Shape) -> int:
    """Which feature is the sharer's `k`th."""
    return sharer * shape.run + (k // shape.run * shape.sharers * shape.run + k % shape.run)


@kernel
def attend(job: Any, shape: Any, out: Any, pieces: int) -> None:
    """`out` is flat. When split, it has for each query and piece the weighted values, the maximum and the sum."""
    team, working = shape.sharers * shape.slots, job.working
    teams = group_threads() // team
    sharer, slot = local_index() % shape.sharers, local_index() % team // shape.sharers
    count = assume(pieces, low=1) if shape.is_split else 1
    heads, tiles = assume(job.heads, low=1), assume((job.queries - 1) // teams + 1, low=1)
    piece, tile, pair = group_id() % count, group_id() // count % tiles, group_id() // count // tiles
    batch, head = pair // heads, pair % heads
    first_query = (tiles - 1 - tile) * teams  # the longest causal rows start first
    wanted = first_query + local_index() // team
    position = min(wanted, job.queries - 1)
    own = _features(job, job.query, job.query.row(batch, head, position), shape.features, sharer, shape)
    key_head, value_head = head * job.key_heads // heads, head * job.value_heads // heads

    live, shift = _visible_keys(job, batch)
    seen = min(live, position + shift + 1) if job.is_causal else live
    seen_in_group = min(live, first_query + teams + shift) if job.is_causal else live

    def score(at: int, j: int) -> tuple[Any, Any]:
        key = _features(job, job.key, job.key.row(batch, key_head, j), shape.features, sharer, shape)
        parts = [sum(own[k] * key[k] for k in range(c, len(own), 4)) for c in range(min(4, len(own)))]
        value = fold_across_lanes(tree_reduce(plus, tuple(parts)), plus, 1, shape.sharers) * job.scale
        if job.mask is None:
            return value, at < seen
        entry = job.mask.flat[job.mask.row(batch, head, position) + j * job.mask.strides[3]]
        if job.mask.flat.dtype == bool_:
            return value, (at < seen) & entry
        return value + working(entry), at < seen

    top, total = job.lowest, working(0)
    sums = local(working, shape.value_features // shape.sharers)
    for done in range(piece * (shape.slots * shape.depth), seen_in_group, count * (shape.slots * shape.depth)):
        places = [done + slot + k * shape.slots for k in range(shape.depth)]
        keys = [max(min(at, seen - 1), 0) for at in places]
        rows = [job.value.row(batch, value_head, j) for j in keys]
        values = [_features(job, job.value, row, shape.value_features, sharer, shape) for row in rows]
        scores = [score(places[k], keys[k]) for k in range(shape.depth)]
        peak = tree_reduce(larger, (top, *[value if counts else job.lowest for value, counts in scores]))
        kept, top = decay(top - peak), peak
        weights = [decay(value - peak) if counts else 0 for value, counts in scores]
        total = total * kept + tree_reduce(plus, tuple(weights))
        for c in unroll(len(sums)):
            running = sums[c] * kept
            for k in unroll(shape.depth):
                running += weights[k] * values[k][c]
            sums[c] = running

    row = (pair * job.queries + position) * count + piece
    if shape.slots > 1:
        _write_pooled(out, row, sums, top, total, sharer, shape)
    elif wanted < job.queries:
        _write_own(out, row, sums, top, total, sharer, shape)


def _finished(weighted: Any, total: Any) -> Any:
    """A query that sees no key gives zeros."""
    return 0 if total == 0 else weighted / total


def _write_totals(out: Any, row: int, top: Any, total: Any, shape: Shape) -> None:
    end = (row + 1) * (shape.value_features + 2)
    out[end - 2], out[end - 1] = top, total


def _write_own(out: Any, row: int, sums: Any, top: Any, total: Any, sharer: int, shape: Shape) -> None:
    for k in unroll(0, len(sums), shape.run):
        if shape.is_split:
            for c in unroll(k, k + shape.run):
                out[row * (shape.value_features + 2) + _feature(c, sharer, shape)] = sums[c]
        else:
            first = assume(row * shape.value_features + _feature(k, sharer, shape), low=0, multiple_of=shape.run)
            put_vector(out, first, tuple(_finished(sums[k + c], total) for c in range(shape.run)))
    if shape.is_split and sharer == 0:
        _write_totals(out, row, top, total, shape)


def _write_pooled(out: Any, row: int, sums: Any, top: Any, total: Any, sharer: int, shape: Shape) -> None:
    threads, features = group_threads(), shape.value_features
    width = lanes_among(threads)
    peak = fold_across_team(top, larger, threads, shape.sharers)
    kept = decay(top - peak)
    folded = [fold_across_lanes(sums[k] * kept, plus, shape.sharers, width) for k in range(len(sums))]
    weight = fold_across_lanes(total * kept, plus, shape.sharers, width)
    partials = shared(sums.dtype, (threads // width, features + 1))
    if local_index() % width < shape.sharers:
        for k in unroll(len(sums)):
            partials[local_index() // width, _feature(k, sharer, shape)] = folded[k]
        if sharer == 0:
            partials[local_index() // width, features] = weight
    barrier()
    for feature in range(local_index(), features, threads):
        weighted, whole = partials[0, feature], partials[0, features]
        for part in range(1, threads // width):
            weighted, whole = weighted + partials[part, feature], whole + partials[part, features]
        if not shape.is_split:
            out[row * features + feature] = _finished(weighted, whole)
        else:
            out[row * (features + 2) + feature] = weighted
            if feature == 0:
                _write_totals(out, row, peak, whole, shape)


@kernel
def merge_pieces(partials: Any, out: Any, pieces: int, features: Const[int]) -> None:
    """A thread for each element of the result."""
    first, feature = global_id() // features * pieces * (features + 2), global_id() % features
    top = partials[first + features]
    for piece in range(1, pieces):
        top = larger(top, partials[first + piece * (features + 2) + features])
    weighted, total = partials.dtype(0), partials.dtype(0)
    for piece in range(pieces):
        start = first + piece * (features + 2)
        kept = decay(partials[start + features] - top)
        weighted, total = weighted + kept * partials[start + feature], total + kept * partials[start + features + 1]
    out[global_id()] = _finished(weighted, total)
