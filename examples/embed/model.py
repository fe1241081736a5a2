"""A BERT encoder with mean pooling. It never waits for the host, so it can be recorded and exported."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import shoal
from shoal import Array, f32, global_id, i32, kernel, nn

PRECISIONS = ("f32", "int8")

Function = Callable[[Array], Array]


@kernel
def look_up(ids: Array[i32], words: Any, positions: Array[f32], out: Array[f32]) -> None:
    sentence, token, feature = global_id(0), global_id(1), global_id(2)
    out[sentence, token, feature] = words[ids[sentence, token], feature] + positions[token, feature]


@kernel
def mark_tokens(lengths: Array[i32], mask: Array[bool]) -> None:
    mask[global_id(0), global_id(1)] = global_id(1) < lengths[global_id(0)]


@kernel
def add_tokens(x: Array[f32], lengths: Array[i32], out: Array[f32]) -> None:
    sentence, feature = global_id(0), global_id(1)
    total = 0.0
    for token in range(lengths[sentence]):
        total += x[sentence, token, feature]
    out[sentence, feature] = total


class Encoder:
    """`tensors` are NumPy arrays under their names in the checkpoint. They go to the default device."""

    def __init__(self, config: Mapping[str, Any], tensors: Mapping[str, Any], precision: str) -> None:
        if precision not in PRECISIONS:
            raise ValueError(f"the precision is one of {PRECISIONS}, not {precision!r}")
        self.device = shoal.device()
        self._heads: int = config["num_attention_heads"]

        def joined(part: str, names: tuple[str, ...]) -> Array:
            return shoal.asarray(np.concatenate([tensors[f"{name}.{part}"] for name in names]), f32)

        def matrix(*names: str) -> Any:
            weight = joined("weight", names)
            return nn.quantize(weight, 8) if precision == "int8" else weight

        def linear(*names: str) -> Function:
            weight, bias = matrix(*names), joined("bias", names)
            return lambda x: nn.linear(x, weight, bias)

        def norm(*names: str) -> Function:
            weight, bias = joined("weight", names), joined("bias", names)
            return lambda x: nn.layer_norm(x, len(weight), weight, bias, config["layer_norm_eps"])

        self._words = matrix("embeddings.word_embeddings")
        first_segment = tensors["embeddings.token_type_embeddings.weight"][0]
        self._positions = shoal.asarray(tensors["embeddings.position_embeddings.weight"] + first_segment, f32)
        self._first_norm = norm("embeddings.LayerNorm")
        self._layers = [
            {
                "project": linear(*(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))),
                "mix": linear(f"{layer}.attention.output.dense"),
                "mixed_norm": norm(f"{layer}.attention.output.LayerNorm"),
                "widen": linear(f"{layer}.intermediate.dense"),
                "narrow": linear(f"{layer}.output.dense"),
                "last_norm": norm(f"{layer}.output.LayerNorm"),
            }
            for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"]))
        ]

    def __call__(self, ids: Array, lengths: Array) -> Array:
        """A unit vector for each row of `ids`, of which the first `lengths` are tokens and the rest padding."""
        (sentences, tokens), features = ids.shape, self._positions.shape[1]
        with self.device:
            x, mask = shoal.empty((sentences, tokens, features)), shoal.empty(ids.shape, bool)
            look_up[x.shape](ids, self._words, self._positions[:tokens], x)
            mark_tokens[ids.shape](lengths, mask)
            x = self._first_norm(x.reshape(-1, features))
            for layer in self._layers:
                x = layer["mixed_norm"](x + layer["mix"](self._attend(layer["project"](x), mask)))
                x = layer["last_norm"](x + layer["narrow"](nn.gelu(layer["widen"](x))))
            totals = shoal.empty((sentences, features))
            add_tokens[totals.shape](x.reshape(sentences, tokens, features), lengths, totals)
            to_unit_length = shoal.full(features, 1 / math.sqrt(features), f32)
            vectors: Array = nn.rms_norm(totals, features, to_unit_length, eps=1e-12)
        return vectors

    def _attend(self, projected: Array, mask: Array) -> Array:
        sentences, tokens = mask.shape
        query, key, value = projected.reshape(sentences, tokens, 3, self._heads, -1).transpose(2, 0, 3, 1, 4)
        heads: Array = nn.attention(query, key, value, mask.reshape(sentences, 1, 1, tokens))
        return heads.transpose(0, 2, 1, 3).reshape(sentences * tokens, -1)
