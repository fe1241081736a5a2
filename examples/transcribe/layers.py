"""Whisper's transformer layers. Each adds to the residual stream, which is `f32` in every precision."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import shoal
from shoal import Array, f32, load, nn, store

from ..pretrained.tensors import Tensor, Tensors
from ..pretrained.weights import Linear, float_type
from .checkpoint import Config


@dataclass(frozen=True)
class LayerNorm:
    weight: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        return nn.layer_norm(x, weight=self.weight, bias=self.bias)


@dataclass(frozen=True)
class Loader:
    """Uploads the tensors whose names start with `prefix`."""

    tensors: Tensors
    precision: str
    prefix: str

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name]

    def layer(self, number: int) -> Loader:
        return Loader(self.tensors, self.precision, f"{self.prefix}layers.{number}.")

    def norm(self, name: str) -> LayerNorm:
        return LayerNorm(*(shoal.asarray(self[f"{name}.{part}"], f32) for part in ("weight", "bias")))

    def linear(self, *names: str) -> Linear:
        """Those projections as one, with their outputs side by side. That of the keys has no bias of its own."""
        weights = [self[f"{name}.weight"] for name in names]
        biases = [
            np.zeros_like(matrix[:, 0], f32) if name.endswith("k_proj") else self[f"{name}.bias"].astype(f32)
            for name, matrix in zip(names, weights, strict=True)
        ]
        return Linear.upload(np.concatenate(weights), np.concatenate(biases), self.precision)


def _by_head(rows: Array, parts: int, heads: int) -> Array:
    """A view of projections that lie side by side, with the axes `(part, head, position, feature)`."""
    return rows.reshape(len(rows), parts, heads, -1).transpose(1, 2, 0, 3)


class _Layer:
    """What the encoder's and the decoder's layers both have: self-attention, and a feed-forward network."""

    def __init__(self, loader: Loader, heads: int) -> None:
        self.heads = heads
        self.attention_norm = loader.norm("self_attn_layer_norm")
        self.query_key_value = loader.linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        self.output = loader.linear("self_attn.out_proj")
        self.feed_forward_norm = loader.norm("final_layer_norm")
        self.up, self.down = loader.linear("fc1"), loader.linear("fc2")


class EncoderLayer(_Layer):
    def run(self, stream: Array, operands: type[np.floating]) -> Array:
        normalized = self.attention_norm(stream).astype(operands, copy=False)
        normalized = self.attention_norm(stream).astype(operands, copy=False)
        projected = _by_head(self.query_key_value(normalized), 3, self.heads)
        attended = nn.attention(projected[0], projected[1], projected[2])
        stream = stream + self.output(attended.transpose(1, 0, 2).reshape(stream.shape))
        return stream + self.down(nn.gelu(self.up(self.feed_forward_norm(stream).astype(operands, copy=False))))


class DecoderLayer(_Layer):
    """It takes one token at a time. Its position is read on the device, so one recording serves every position."""

    def __init__(self, loader: Loader, config: Config) -> None:
        super().__init__(loader, config.decoder.heads)
        self.cross_norm = loader.norm("encoder_attn_layer_norm")
        self.cross_query = loader.linear("encoder_attn.q_proj")
        self.cross_key_value = loader.linear("encoder_attn.k_proj", "encoder_attn.v_proj")
        self.cross_output = loader.linear("encoder_attn.out_proj")
        # Each row has a position's keys and then its values.
        self.cache, self.cross_cache = (
            shoal.zeros((stack.positions, 2 * config.hidden), float_type(loader.precision))
            for stack in (config.decoder, config.encoder)
        )

    def listen(self, encoded: Array) -> None:
        """Caches the keys and values of the encoder's output."""
        self.cross_cache[...] = self.cross_key_value(encoded)

    def run(self, stream: Array, length: Array) -> None:
        """Updates the stream of the last of `length[0]` tokens."""
        query = self._query_and_keep(self.attention_norm(stream), length)
        _add_product(stream, self._attend(query, self.cache, length), self.output)
        query = self.cross_query(self.cross_norm(stream))
        _add_product(stream, self._attend(query, self.cross_cache, None), self.cross_output)
        _add_product(stream, nn.gelu(self.up(self.feed_forward_norm(stream))), self.down)

    def _query_and_keep(self, x: Array, length: Array) -> Array:
        """Makes the token's query, and caches its key and value."""
        hidden, bias, cache = len(x), self.query_key_value.bias, self.cache.ravel()
        query = shoal.empty(hidden, f32)

        def keep(i: int, j: int, a: float, b: float) -> None:
            pair = a + bias[j], b + bias[j + 1]
            if j < hidden:
                store(query, j, pair)
            else:
                store(cache, (length[0] - 1) * 2 * hidden + j - hidden, pair)

        nn.linear_pairs(x, self.query_key_value.weights, keep)
        return query

    def _attend(self, query: Array, cache: Array, length: Array | None) -> Array:
        cached = _by_head(cache, 2, self.heads)
        return nn.attention(query.reshape(self.heads, 1, -1), cached[0], cached[1], key_length=length).ravel()


def _add_product(stream: Array, x: Array, linear: Linear) -> None:
    """`stream += linear(x)`, in one launch."""
    bias = linear.bias

    def add(i: int, j: int, a: float, b: float) -> None:
        first, second = load(stream, j, 2)
        store(stream, j, (first + (a + bias[j]), second + (b + bias[j + 1])))

    nn.linear_pairs(x, linear.weights, add)
