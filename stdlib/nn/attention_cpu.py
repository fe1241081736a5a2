"""FlashAttention for CPUs. A thread takes a block of queries, which are the last axis of all that it keeps.

So every inner loop runs along the queries and vectorises, the softmax too, with keys and values as broadcast scalars.
The queries of heads that share their keys count as one sequence.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import group_id, load, shared
from shoal.dsl.types import bool_, i32
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.mma.simt import fma
from shoal.stdlib.core.integers import round_up
from shoal.stdlib.nn.attention_kernels import AttentionProblem, Strided, keys_in_use, normalized
from shoal.stdlib.nn.floats import fast_exp, fast_max

ROWS, _LANES = 4, 16  # of the sums that an inner loop keeps in registers


@dataclass(frozen=True)
class CpuConfig:
    queries: int  # in a block
    keys: int  # a multiple of `ROWS`
    features: int
    value_features: int


def _multiply(total: Array, factors: Array | None, a: Array, b: Array, rows: int) -> None:
    """Sets `total` to `a[:rows] @ b + total * factors`, with `rows` rounded up."""
    lanes = min(_LANES, b.shape[1])
    for band in range(assume((rows - 1) // ROWS + 1, 1, len(total) // ROWS)):
        for vector_index in range(b.shape[1] // lanes):
            row, first = band * ROWS, vector_index * lanes
            places = [(r, i) for r in range(ROWS) for i in range(lanes)]
            sums = [
                b.dtype(0) if factors is None else total[row + r, first + i] * factors[first + i] for r, i in places
            ]
            for k in range(len(b)):  # LLVM vectorises the lanes only if this length is a constant
                scalars, vector = [a[row + r, k] for r in range(ROWS)], load(b, (k, first), lanes)
                sums = [fma(scalars[r], vector[i], sums[r * lanes + i]) for r, i in places]
            for r, i in places:
                total[row + r, first + i] = sums[r * lanes + i]


def _pack(panel: Array, x: Strided, start: int, count: int, features: int) -> None:
    """Copies `count` positions, and pads both axes with zeros."""
    for j in range(len(panel)):
        copied = features if j < count else 0
        for c in range(copied):
            panel[j, c] = panel.dtype(x.flat[start + j * x.strides[2] + c])
        for c in range(copied, panel.shape[1]):
            panel[j, c] = 0


@kernel(group_size=1)
def attend_on_cpu(p: AttentionProblem, config: CpuConfig, out: Array, shared_heads: int) -> None:
    """Attention for one block of queries, which walks through the keys a block at a time. `out` is flat."""
    width, real, features, value_features = config.queries, p.compute_type, config.features, config.value_features
    heads, queries, rows = assume(p.heads, low=1), assume(p.queries, low=1), shared_heads * p.queries
    blocks = assume((rows - 1) // width + 1, low=1)
    batch_head, first_row = group_id() // blocks * shared_heads, (blocks - 1 - group_id() % blocks) * width
    batch, head = divmod(batch_head, heads)
    key_count, causal_offset = keys_in_use(p, batch)

    def head_and_query(i: int) -> tuple[int, int]:
        return divmod(min(first_row + i, rows - 1), queries)

    q, acc = shared(real, (features, width)), shared(real, (round_up(value_features, ROWS), width))
    key, value = shared(real, (config.keys, len(q))), shared(real, (config.keys, len(acc)))
    scores, (m_i, m_new, l_i, alpha) = shared(real, (config.keys, width)), [shared(real, width) for _ in range(4)]
    visible, visible_to_any = shared(i32, width), 0
    for i in range(width):
        h, query = head_and_query(i)
        for c in range(len(q)):
            q[c, i] = real(p.query.flat[p.query.row(batch, head + h, query) + c])
        for c in range(len(acc)):
            acc[c, i] = 0
        visible[i] = min(key_count, query + causal_offset + 1) if p.is_causal else key_count
        m_i[i], m_new[i], l_i[i], visible_to_any = p.lowest, p.lowest, 0, max(visible_to_any, visible[i])

    for first_key in range(0, visible_to_any, config.keys):
        count = assume(min(config.keys, visible_to_any - first_key), 1, config.keys)
        _pack(key, p.key, p.key.row(batch, head * p.key_heads // heads, first_key), count, features)
        _pack(value, p.value, p.value.row(batch, head * p.value_heads // heads, first_key), count, value_features)
        _multiply(scores, None, key, q, count)
        if p.mask is not None:
            for i in range(width):
                h, query = head_and_query(i)
                _apply_mask(p, p.mask, scores.T[i], p.mask.row(batch, head + h, query), first_key, count)
        scale = p.scale if p.mask is None else 1
        for j in range(count):
            for i in range(width):
                score = scores[j, i] * scale
                scores[j, i] = score = score if first_key + j < visible[i] else -math.inf
                m_new[i] = fast_max(m_new[i], score)
        for i in range(width):
            alpha[i], m_i[i] = fast_exp(m_i[i] - m_new[i]), m_new[i]
            l_i[i] *= alpha[i]
        for j in range(count):
            for i in range(width):
                scores[j, i] = weight = fast_exp(scores[j, i] - m_i[i])
                l_i[i] += weight
        for j in range(count, config.keys):
            for i in range(width):
                scores[j, i] = 0
        _multiply(acc, alpha, value.T, scores, value_features)

    for i in range(min(width, rows - first_row)):
        for c in range(value_features):
            out[(batch_head * queries + first_row + i) * value_features + c] = normalized(acc[c, i], l_i[i])


def _apply_mask(p: AttentionProblem, mask: Strided, scores: Array, start: int, first_key: int, count: int) -> None:
    """Scales one query's scores, and applies its row of the mask to them."""
    for j in range(count):
        entry, score = mask.flat[start + (first_key + j) * mask.strides[3]], scores[j] * p.scale
        scores[j] = (score if entry else -math.inf) if mask.flat.dtype == bool_ else score + p.compute_type(entry)
