"""FlashAttention-2 (Dao, 2023) for prompts, in the tiles of `shoal.matrix`. Its kernel code uses only public names.

A group takes a block of queries, and walks through their keys a block at a time. The manual's tutorial builds it up.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from shoal.dsl.intrinsics import assume, assume_aligned, operation, target
from shoal.dsl.language import barrier, group_id
from shoal.dsl.types import bool_, f32
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.hints import Number
from shoal.stdlib.matrix import Tile, dot, full, indices, load, reduce, store, zeros
from shoal.stdlib.matrix import map as map_tiles
from shoal.stdlib.nn.attention_kernels import AttentionProblem, keys_in_use
from shoal.stdlib.nn.floats import fast_max

_LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class TileConfig:
    threads: int
    queries: int  # in a block
    keys: int
    features: int  # of keys, rounded up to a multiple of 16
    value_features: int
    rounds_weights: bool  # to the values' type, as tensor cores need
    is_partial: bool  # the keys are split among groups, so the output has rows of (acc..., m_i, l_i)


@kernel
def flash_attention(
    p: AttentionProblem, q: Array, k: Array, v: Array, mask: Array | None, out: Array, config: TileConfig
) -> None:
    """The arrays have the axes (batch, head, position, feature), and `out` has one for splits before the positions."""
    batch, head, first_query, split, splits = _assignment(p, out, config)
    key_count, causal_offset = keys_in_use(p, batch)
    keys, values = _head_of(k, batch, head, p.heads)[:key_count], _head_of(v, batch, head, p.heads)[:key_count]
    key_shape, value_shape = (config.keys, config.features), (config.keys, config.value_features)
    rows, columns = indices((config.queries, config.keys))
    visible, visible_to_all, visible_to_any = full(rows.shape, key_count), key_count, key_count
    if p.is_causal:
        visible = np.minimum(visible, rows + (first_query + causal_offset + 1))  # type: ignore[call-overload]
        visible_to_all = min(key_count, first_query + causal_offset + 1)
        visible_to_any = min(key_count, first_query + causal_offset + config.queries)
    scale = p.scale if mask is None else 1  # without a mask, the exponential's own factor applies it for free

    query = load(_head_of(q, batch, head, p.heads), (first_query, 0), (config.queries, config.features), direct=True)
    key = load(keys, (split * config.keys, 0), key_shape)
    m_i, l_i, acc = full(rows.shape, p.lowest), zeros(rows.shape), zeros((config.queries, config.value_features))
    for first_key in range(split * config.keys, visible_to_any, splits * config.keys):
        value = load(values, (first_key, 0), value_shape)  # each load is in flight during the next product
        scores = query @ key.T
        if mask is not None:
            scores = _masked(scores * p.scale, mask[batch, head], rows + first_query, columns + first_key)
        if first_key + config.keys > visible_to_all:
            barrier()  # without it, compilers turn this rare branch into selects that every block pays for
            scores = np.where(columns < visible - first_key, scores, -math.inf)  # type: ignore[call-overload]
        m_new = map_tiles(fast_max, m_i, reduce(scores, fast_max, 1))
        alpha = map_tiles(_exp2, (m_i - m_new) * (scale * _LOG2_E))
        weights = map_tiles(_exp2, (scores - m_new) * (scale * _LOG2_E))
        m_i, l_i = m_new, l_i * alpha + weights.sum(1)
        key = load(keys, (first_key + splits * config.keys, 0), key_shape)
        acc = dot(weights.astype(v.dtype if config.rounds_weights else f32), value, acc * alpha)

    result, features = out[batch, head, split], v.shape[3]
    if config.is_partial:
        store(result[:, :features], (first_query, 0), acc)
        store(result, (first_query, features), m_i, lambda m, i, j: max(m * scale, p.lowest))
        store(result, (first_query, features + 1), l_i)
    else:
        inverse = map_tiles(lambda total: 0 if total == 0 else 1 / total, l_i)  # a query that sees no key gives zeros
        store(assume_aligned(result, 4), (first_query, 0), acc * inverse)


def _assignment(p: AttentionProblem, out: Array, config: TileConfig) -> tuple[int, int, int, int, int]:
    """The group's batch, head, first query and split, and the number of splits. The longest causal rows start first."""
    heads, splits = assume(p.heads, low=1), assume(out.shape[2], low=1) if config.is_partial else 1
    blocks = assume((p.queries - 1) // config.queries + 1, low=1)
    rest, head = divmod(group_id(), heads)
    rest, split = divmod(rest, splits)
    batch, block = divmod(rest, blocks)
    return batch, head, (blocks - 1 - block) * config.queries, split, splits


def _head_of(x: Array, batch: int, head: int, heads: int) -> Array:
    """The matrix that this one of the query's `heads` uses."""
    matrix: Array = assume_aligned(x[batch, head * x.shape[1] // heads], 16 // x.dtype.itemsize)
    return matrix


def _masked(scores: Tile, mask: Array, rows: Tile, columns: Tile) -> Tile:
    def masked(score: Number, i: int, j: int) -> Number:
        entry: Number = mask[i, j]
        return (score if entry else -math.inf) if mask.dtype == bool_ else score + f32(entry)

    last_row, last_column = mask.shape[0] - 1, mask.shape[1] - 1
    return map_tiles(masked, scores, map_tiles(min, rows, last_row), map_tiles(min, columns, last_column))


def _exp2(x: Number) -> Number:
    """`x` isn't positive, so the error is absolute, and a GPU's own instruction will do."""
    return math.exp2(x) if target().kind == "cpu" else operation("native_exp2", x)
