"""A Llama layer for one token, in five launches. Norms, rotation, gating and residuals are fused into the products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import shoal
from shoal import Array, f16, f32, load, nn, store

from .checkpoint import Config, Tensors

PRECISIONS = ("f32", "f16", "int8", "int4")


def upload(matrix: Any, precision: str) -> Array | nn.Quantized:
    """A matrix of weights, on the default device."""
    weights = shoal.asarray(matrix)
    if precision.startswith("int"):
        return nn.quantize(weights, int(precision[3:]))
    return weights.astype(f32 if precision == "f32" else f16, copy=False)


def outer_precision(precision: str) -> str:
    """The precision of the embedding and the output layer, where four bits would cost the most quality."""
    return "int8" if precision == "int4" else precision


def as_held(tensors: Tensors, precision: str) -> Tensors:
    """The weights as a model of that precision computes with them, in `f32` on the host."""

    def rounded(name: str, data: Any) -> Any:
        return upload(data, precision if ".layers." in name else outer_precision(precision)).numpy().astype(np.float32)

    return {name: rounded(name, data) if data.ndim == 2 else data for name, data in tensors.items()}


@dataclass
class Activations:
    """The buffers that the layers share. They are on the device, so that a recorded step serves every position."""

    length: Array  # the tokens so far, the present one included
    rotations: Array  # for each position: the cosine and sine for each pair of a head's features
    stream: Array  # the residual stream
    queries: Array
    attended: Array
    gated: Array

    @classmethod
    def allocate(cls, config: Config, context: int) -> Activations:
        # The angles are rounded to f32 at each step, as they were in training.
        exponents = np.arange(0, config.features, 2, dtype=np.float32) / np.float32(config.features)
        angles = np.arange(context, dtype=np.float32)[:, None] * (1 / np.float32(config.theta) ** exponents)
        rotations = np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(context, config.features)
        wide = config.heads * config.features
        vectors = [shoal.empty(size, f32) for size in (config.hidden, wide, wide, config.intermediate)]
        return cls(shoal.zeros(1, shoal.i32), shoal.asarray(rotations.ravel()), *vectors)


def _interleaved(first: Any, second: Any) -> Any:
    """Rows of both in turn, so that `linear_pairs` delivers one output of each together."""
    return np.stack([first, second], axis=-2).reshape(-1, first.shape[-1])


def _paired_for_rotation(matrix: Any, features: int) -> Any:
    """Feature k turns with k + features / 2. Queries and keys are reordered alike, so their products are unchanged."""
    halves = matrix.reshape(-1, 2, features // 2, matrix.shape[-1])
    return _interleaved(halves[:, 0], halves[:, 1])


class Layer:
    def __init__(self, config: Config, tensors: Tensors, number: int, precision: str, context: int) -> None:
        def tensor(name: str) -> Any:
            return tensors[f"model.layers.{number}.{name}.weight"]

        rotated = [_paired_for_rotation(tensor(f"self_attn.{name}_proj"), config.features) for name in "qk"]
        self.config = config
        self.attention_gain = shoal.asarray(tensor("input_layernorm"), f32)
        self.query_key_value = upload(np.concatenate([*rotated, tensor("self_attn.v_proj")]), precision)
        self.output = upload(tensor("self_attn.o_proj"), precision)
        self.feed_forward_gain = shoal.asarray(tensor("post_attention_layernorm"), f32)
        self.gate_and_up = upload(_interleaved(tensor("mlp.gate_proj"), tensor("mlp.up_proj")), precision)
        self.down = upload(tensor("mlp.down_proj"), precision)
        # The heads of the keys, and then those of the values.
        self.cache = shoal.empty((2 * config.key_heads, context, config.features), f32 if precision == "f32" else f16)

    def run(self, live: Activations) -> None:
        config, cache, context = self.config, self.cache.ravel(), self.cache.shape[1]
        heads, key_heads, features = config.heads, config.key_heads, config.features

        def rotate_and_keep(i: int, j: int, a: float, b: float) -> None:
            position, head, feature = live.length[0] - 1, j // features, j % features
            if head < heads + key_heads:
                cos, sin = load(live.rotations, position * features + feature, 2)
                a, b = a * cos - b * sin, b * cos + a * sin
            if head < heads:
                store(live.queries, j, (a, b))
            else:
                store(cache, ((head - heads) * context + position) * features + feature, (a, b))

        def add_to_stream(i: int, j: int, a: float, b: float) -> None:
            first, second = load(live.stream, j, 2)
            store(live.stream, j, (first + a, second + b))

        def apply_gate(i: int, j: int, gate: float, up: float) -> None:
            live.gated[j // 2] = gate / (1 + math.exp(min(-gate, 80))) * up

        nn.linear_pairs(
            live.stream, self.query_key_value, rotate_and_keep, rms_weight=self.attention_gain, eps=config.eps
        )
        queries, attended = (vector.reshape(heads, 1, features) for vector in (live.queries, live.attended))
        nn.attention(queries, self.cache[:key_heads], self.cache[key_heads:], key_length=live.length, out=attended)
        nn.linear_pairs(live.attended, self.output, add_to_stream)
        nn.linear_pairs(live.stream, self.gate_and_up, apply_gate, rms_weight=self.feed_forward_gain, eps=config.eps)
        nn.linear_pairs(live.gated, self.down, add_to_stream)
