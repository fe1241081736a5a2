"""BERT written with `shoal.nn`: for a checkpoint with no ONNX file, and for weights that are quantised as they load."""

from __future__ import annotations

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


class Bert:
    """`tensors` are NumPy arrays under their names in the checkpoint. They go to the default device."""

    def __init__(self, config: Mapping[str, Any], tensors: Mapping[str, Any], precision: str) -> None:
        if precision not in PRECISIONS:
            raise ValueError(f"the precision is one of {PRECISIONS}, not {precision!r}")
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

    def __call__(self, ids: Array, mask: Array) -> Array:
        shape = (*ids.shape, self._positions.shape[1])
        x = shoal.empty(shape)
        look_up[shape](ids, self._words, self._positions[: shape[1]], x)
        x = self._first_norm(x.reshape(-1, shape[2]))
        for layer in self._layers:
            x = layer["mixed_norm"](x + layer["mix"](self._attend(layer["project"](x), mask)))
            x = layer["last_norm"](x + layer["narrow"](nn.gelu(layer["widen"](x))))
        return x.reshape(shape)

    def _attend(self, projected: Array, mask: Array) -> Array:
        sentences, tokens = mask.shape
        query, key, value = projected.reshape(sentences, tokens, 3, self._heads, -1).transpose(2, 0, 3, 1, 4)
        heads: Array = nn.attention(query, key, value, mask.reshape(sentences, 1, 1, tokens))
        return heads.transpose(0, 2, 1, 3).reshape(sentences * tokens, -1)
