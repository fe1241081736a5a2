"""Attention a query at a time, for decoding and for whatever tiles don't suit, and what all three kernels share.

It has the online softmax of FlashAttention (Dao et al., 2022), so the matrix of scores is never stored. For each query,
`m_i` is the running maximum of its scores, `l_i` the sum of their exponentials, and `acc` the weighted values; `alpha`
rescales both when the maximum grows. `lanes_per_key` lanes of a subgroup divide the features among them. To decode, a
whole group takes one query of several heads that share their keys, with `key_splits` sets of such lanes striding over
the keys. Long keys are also split among groups, whose results a second kernel merges (Flash-Decoding).
"""

from __future__ import annotations

from dataclasses import dataclass

from shoal.dsl.intrinsics import assume, group_threads, local_index, require
from shoal.dsl.language import barrier, group_id, local, shared, unroll
from shoal.dsl.types import Const, bool_, i32
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import strided
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.all_reduce import all_reduce, butterfly_all_reduce, partition_and_rank, shuffle_width
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.element_ops import put_vector, tree_reduce
from shoal.stdlib.core.hints import Number, Readable, ScalarType
from shoal.stdlib.nn.floats import fast_exp, fast_max, plus


class Strided:
    """An array of the axes (batch, head, position, feature), as a flat one and strides, which are 0 to broadcast."""

    def __init__(self, flat: Array, strides: tuple[int, ...]) -> None:
        self.flat, self.strides = flat, tuple(map(i32, strides))

    def row(self, batch: int, head: int, position: int) -> int:
        return batch * self.strides[0] + head * self.strides[1] + position * self.strides[2]

    def unflattened(self, shape: tuple[int, int, int, int]) -> Array:
        """On the host: the view with all four axes."""
        layout, strides = self.flat._layout, tuple(int(step) * self.flat.itemsize for step in self.strides)
        return self.flat._with(strided(layout.element, shape, strides, layout.offset))


@dataclass(frozen=True)
class AttentionConfig:
    """What `attend_by_rows` is compiled for."""

    threads: int
    lanes_per_key: int
    key_splits: int  # within a group; more than one only to decode
    keys_per_step: int  # for each split
    shared_heads: int  # that a thread takes together, reading their keys and values once
    vector_width: int
    features: int
    value_features: int
    is_partial: bool  # the keys are split among groups, so the output has rows of (acc..., m_i, l_i)


@dataclass
class AttentionProblem:
    """The operands and sizes of one call, as all three kernels take them."""

    query: Strided
    key: Strided
    value: Strided
    mask: Strided | None
    lengths: Array | None  # of the keys, with an entry for each batch or one for all
    is_causal: bool
    compute_type: ScalarType
    lowest: Number  # the most negative finite number
    scale: Number
    heads: int
    key_heads: int
    value_heads: int
    queries: int
    keys: int
    causal_offset: int  # how far past its own position a causal query sees, unless `lengths` says


@kernel
def attend_by_rows(p: AttentionProblem, config: AttentionConfig, out: Array, group_splits: int) -> None:
    """Attention with a set of lanes for each query, laid out as `config` says. `out` is flat."""
    query_threads, together = config.lanes_per_key * config.key_splits, config.shared_heads
    tile_queries, step = group_threads() // query_threads, config.key_splits * config.keys_per_step
    lane, split = local_index() % config.lanes_per_key, local_index() % query_threads // config.lanes_per_key
    splits = assume(group_splits, low=1) if config.is_partial else 1
    heads, tiles = assume(p.heads, low=1), assume((p.queries - 1) // tile_queries + 1, low=1)
    group_split, tile = group_id() % splits, group_id() // splits % tiles
    batch_head = group_id() // splits // tiles * together
    batch, head = batch_head // heads, batch_head % heads
    first_query = (tiles - 1 - tile) * tile_queries  # the longest causal rows start first
    query = first_query + local_index() // query_threads
    i = min(query, p.queries - 1)
    query_rows = [p.query.row(batch, head + h, i) for h in range(together)]
    q = [_load_features(p, config, p.query, row, config.features, lane) for row in query_rows]
    key_head, value_head = head * p.key_heads // heads, head * p.value_heads // heads

    key_count, causal_offset = keys_in_use(p, batch)
    visible = min(key_count, i + causal_offset + 1) if p.is_causal else key_count
    visible_to_group = min(key_count, first_query + tile_queries + causal_offset) if p.is_causal else key_count

    def score(h: int, key: Vector, position: int, j: int) -> tuple[Number, bool]:
        """The score of key `j`, which is `position` clamped, and whether it counts."""
        # Independent chains of FMAs hide one another's latency.
        count = min(max(1, 4 // together), len(key))
        chains = [sum(q[h][k] * key[k] for k in range(c, len(key), count)) for c in range(count)]
        qk = butterfly_all_reduce(tree_reduce(plus, tuple(chains)), plus, 1, config.lanes_per_key) * p.scale
        if p.mask is None:
            return qk, position < visible
        entry = p.mask.flat[p.mask.row(batch, head + h, i) + j * p.mask.strides[3]]
        if p.mask.flat.dtype == bool_:
            return qk, (position < visible) & entry
        return qk + p.compute_type(entry), position < visible

    m_i, l_i = local(p.compute_type, together), local(p.compute_type, together)
    acc = local(p.compute_type, (together, config.value_features // config.lanes_per_key))
    for h in unroll(together):
        m_i[h] = p.lowest
    for first_key in range(group_split * step, visible_to_group, splits * step):
        positions = [first_key + split + k * config.key_splits for k in range(config.keys_per_step)]
        js = [max(min(position, visible - 1), 0) for position in positions]
        rows = [(p.key.row(batch, key_head, j), p.value.row(batch, value_head, j)) for j in js]
        keys = [_load_features(p, config, p.key, row, config.features, lane) for row, _ in rows]
        values = [_load_features(p, config, p.value, row, config.value_features, lane) for _, row in rows]
        for h in unroll(together):
            scores = [score(h, keys[k], positions[k], js[k]) for k in range(config.keys_per_step)]
            m_new = tree_reduce(fast_max, (m_i[h], *[qk if counts else p.lowest for qk, counts in scores]))
            alpha, m_i[h] = fast_exp(m_i[h] - m_new), m_new
            weights = [fast_exp(qk - m_new) if counts else 0 for qk, counts in scores]
            l_i[h] = l_i[h] * alpha + tree_reduce(plus, tuple(weights))
            for c in unroll(len(values[0])):
                running = acc[h, c] * alpha
                for k in unroll(config.keys_per_step):
                    running += weights[k] * values[k][c]
                acc[h, c] = running

    for h in unroll(together):
        row = ((batch_head + h) * p.queries + i) * splits + group_split
        if config.key_splits > 1:
            _merge_in_group_and_store(config, out, row, acc[h], m_i[h], l_i[h], lane)
        elif query < p.queries:
            _store(config, out, row, acc[h], m_i[h], l_i[h], lane)


def keys_in_use(p: AttentionProblem, batch: int) -> tuple[int, int]:
    """How many keys there are, and the causal offset."""
    if p.lengths is None:
        return assume(p.keys, low=0), p.causal_offset
    length = p.lengths[min(batch, len(p.lengths) - 1)]
    fits = 0 <= length <= p.keys
    require(fits, "value", f"key_length is {length}, but there is room for {p.keys} keys")
    count = assume(int(length) if fits else 0, low=0)
    return count, count - p.queries


def _load_features(
    p: AttentionProblem, config: AttentionConfig, array: Strided, row: int, count: int, lane: int
) -> tuple[Number, ...]:
    """One lane's part of a row."""
    width = config.vector_width
    stride, first = config.lanes_per_key * width, row + lane * width
    vectors = [load_vector(array.flat, first + k * stride, width) for k in range(count // stride)]
    return tuple(p.compute_type(vectors[k // width][k % width]) for k in range(count // config.lanes_per_key))


def _feature(config: AttentionConfig, k: int, lane: int) -> int:
    """Which feature is the lane's `k`th."""
    width = config.vector_width
    return lane * width + (k // width * config.lanes_per_key * width + k % width)


def normalized(weighted: Number, l_i: Number) -> Number:
    """The weighted sum over the softmax's denominator. A query that sees no key gives zeros."""
    return 0 if l_i == 0 else weighted / l_i


def _store_statistics(config: AttentionConfig, out: Array, row: int, m_i: Number, l_i: Number) -> None:
    end = (row + 1) * (config.value_features + 2)
    out[end - 2], out[end - 1] = m_i, l_i


def _store(
    config: AttentionConfig, out: Array, row: int, acc: Readable[Number], m_i: Number, l_i: Number, lane: int
) -> None:
    features, width = config.value_features, config.vector_width
    for k in unroll(0, len(acc), width):
        if config.is_partial:
            for c in unroll(k, k + width):
                out[row * (features + 2) + _feature(config, c, lane)] = acc[c]
        else:
            first = assume(row * features + _feature(config, k, lane), low=0, multiple_of=width)
            put_vector(out, first, tuple(normalized(acc[k + c], l_i) for c in range(width)))
    if config.is_partial and lane == 0:
        _store_statistics(config, out, row, m_i, l_i)


def _merge_in_group_and_store(
    config: AttentionConfig, out: Array, row: int, acc: Readable[Number], m_i: Number, l_i: Number, lane: int
) -> None:
    """Rescales the group's key splits to their common maximum, and sums them by shuffles and then in shared memory."""
    threads, features, stride = group_threads(), config.value_features, config.lanes_per_key
    width = shuffle_width(threads)
    m = all_reduce(m_i, fast_max, threads, stride)
    alpha = fast_exp(m_i - m)
    subgroup_acc = [butterfly_all_reduce(acc[k] * alpha, plus, stride, width) for k in range(len(acc))]
    subgroup_l = butterfly_all_reduce(l_i * alpha, plus, stride, width)
    partials = shared(acc.dtype, (threads // width, features + 1))
    if local_index() % width < stride:
        for k in unroll(len(acc)):
            partials[local_index() // width, _feature(config, k, lane)] = subgroup_acc[k]
        if lane == 0:
            partials[local_index() // width, features] = subgroup_l
    barrier()
    for feature in range(local_index(), features, threads):
        weighted, total = partials[0, feature], partials[0, features]
        for part in range(1, threads // width):
            weighted, total = weighted + partials[part, feature], total + partials[part, features]
        if not config.is_partial:
            out[row * features + feature] = normalized(weighted, total)
        else:
            out[row * (features + 2) + feature] = weighted
            if feature == 0:
                _store_statistics(config, out, row, m, total)


@kernel
def merge_key_splits(partials: Array, out: Array, splits: int, features: Const[int], lanes: Const[int]) -> None:
    """Merges the groups' partial results. That many `lanes` of a subgroup take one element of the output."""
    partition, rank = partition_and_rank(lanes)
    element = min(partition, len(out) - 1)
    first, feature = element // features * splits * (features + 2), element % features
    m = partials[first + features]
    for split in range(rank, splits, lanes):
        m = fast_max(m, partials[first + split * (features + 2) + features])
    m = butterfly_all_reduce(m, fast_max, 1, lanes)
    acc, l_i = partials.dtype(0), partials.dtype(0)
    for split in range(rank, splits, lanes):
        start = first + split * (features + 2)
        alpha = fast_exp(partials[start + features] - m)
        acc, l_i = acc + alpha * partials[start + feature], l_i + alpha * partials[start + features + 1]
    acc, l_i = butterfly_all_reduce(acc, plus, 1, lanes), butterfly_all_reduce(l_i, plus, 1, lanes)
    if partition < len(out) and rank == 0:
        out[element] = normalized(acc, l_i)
