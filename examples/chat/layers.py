"""A decoder layer. Rotation, gating and residuals consume the products' outputs in pairs, as those are made."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import shoal
from shoal import Array, f32, i32, load, store

from ..pretrained.tensors import Tensor, Tensors
from ..pretrained.weights import PRECISIONS, Linear, as_held, float_type
from .checkpoint import DOWN, GATE, KEY, OUTPUT, QUERY, UP, VALUE, Config
from .passes import Pass

__all__ = ["PRECISIONS", "Layer", "as_held"]


def _interleaved(first: Tensor, second: Tensor) -> Tensor:
    """Rows of both in turn, so that a pair of outputs has one of each."""
    return np.stack([first, second], axis=-2).reshape(-1, first.shape[-1])


def _paired_for_rotation(matrix: Tensor, features: int) -> Tensor:
    """Feature k turns with k + features / 2. Queries and keys are reordered alike, so their products are unchanged."""
    halves = matrix.reshape(-1, 2, features // 2, matrix.shape[-1])
    return _interleaved(halves[:, 0], halves[:, 1])


def _sharing_a_buffer(gain: Array, linear: Linear) -> tuple[Array, Linear]:
    """The same, with the gain and any bias in one array, since a portable device binds only 7 to a launch."""
    if linear.bias is None:
        return gain, linear
    both = np.concatenate([gain, linear.bias])
    return both[: len(gain)], Linear(linear.weights, both[len(gain) :])


class Layer:
    def __init__(self, config: Config, tensors: Tensors, number: int, precision: str, rotations: Array) -> None:
        prefix = f"model.layers.{number}."

        def linear(*names: str, join: Callable[..., Tensor] = lambda only: only) -> Linear:
            """Those projections as one, whose rows `join` arranges."""
            bias = None
            if names[0] in config.biased:
                bias = join(*(tensors[f"{prefix}{name}.bias"][:, None] for name in names)).ravel()
            return Linear.upload(join(*(tensors[f"{prefix}{name}.weight"] for name in names)), bias, precision)

        def stacked(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            return np.concatenate([*(_paired_for_rotation(rows, config.features) for rows in (query, key)), value])

        self.config, self.window, self.rotations = config, config.windows[number], rotations
        self.attention_gain, self.query_key_value = _sharing_a_buffer(
            shoal.asarray(tensors[f"{prefix}input_layernorm.weight"], f32), linear(QUERY, KEY, VALUE, join=stacked)
        )
        self.output = linear(OUTPUT)
        self.feed_forward_gain = shoal.asarray(tensors[f"{prefix}post_attention_layernorm.weight"], f32)
        self.gate_and_up, self.down = linear(GATE, UP, join=_interleaved), linear(DOWN)
        # The heads of the keys, and then those of the values.
        self.cache = shoal.zeros((2 * config.key_heads, len(rotations), config.features), float_type(precision))

    def fill_cache(self, live: Pass) -> None:
        """Makes the tokens' queries, and caches their keys and values."""
        heads, key_heads, features = self.config.heads, self.config.key_heads, self.config.features
        cache, rotations, queries = self.cache.ravel(), self.rotations.ravel(), live.queries.ravel()
        context, length, rows = i32(len(self.rotations)), live.length, i32(live.rows)

        def rotate_and_keep(i: int, j: int, a: float, b: float) -> None:
            position, head, feature = length[0] - rows + i, j // features, j % features
            if head < heads + key_heads:
                cos, sin = load(rotations, position * features + feature, 2)
                a, b = a * cos - b * sin, b * cos + a * sin
            if head < heads:
                store(queries, i * heads * features + j, (a, b))
            else:
                store(cache, ((head - heads) * context + position) * features + feature, (a, b))

        live.project(live.stream, self.query_key_value, rotate_and_keep, self.attention_gain)

    def run(self, live: Pass) -> None:
        stream, gated, hidden, key_heads = live.stream.ravel(), live.gated, self.config.hidden, self.config.key_heads

        def add_to_stream(i: int, j: int, a: float, b: float) -> None:
            first, second = load(stream, i * hidden + j, 2)
            store(stream, i * hidden + j, (first + a, second + b))

        def apply_gate(i: int, j: int, gate: float, up: float) -> None:
            gated[i, j // 2] = gate / (1 + math.exp(min(-gate, 80))) * up

        self.fill_cache(live)
        attended = live.attend(self.cache[:key_heads], self.cache[key_heads:], self.window)
        live.project(attended, self.output, add_to_stream)
        live.project(live.stream, self.gate_and_up, apply_gate, self.feed_forward_gain)
        live.project(gated, self.down, add_to_stream)
