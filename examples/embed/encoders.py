"""Sentence encoders: a network, and mean pooling. They never wait for the host, and so can be exported."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import shoal
from shoal import Array, f32, global_id, i32, kernel, nn

# Takes token ids and a mask of those that aren't padding, and gives a vector for each token.
Network = Callable[[Array, Array], Array]


def onnx_network(path: Path) -> Network:
    """A file with the inputs and first output that Hugging Face's exporter gives a text encoder."""
    model = shoal.onnx.load(path)

    def network(ids: Array, mask: Array) -> Array:
        inputs = {"input_ids": ids, "attention_mask": mask.astype(i32), "token_type_ids": shoal.zeros_like(ids)}
        first, *_ = model(**{name: inputs[name] for name in inputs.keys() & model.inputs.keys()}).values()
        return first

    return network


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
    """The network is on the default device."""

    def __init__(self, network: Network) -> None:
        self.device, self._network = shoal.device(), network

    def __call__(self, ids: Array, lengths: Array) -> Array:
        """A unit vector for each row of `ids`, of which the first `lengths` are tokens and the rest padding."""
        with self.device:
            mask = shoal.empty(ids.shape, bool)
            mark_tokens[ids.shape](lengths, mask)
            x = self._network(ids, mask)
            sentences, _, features = x.shape
            totals = shoal.empty((sentences, features))
            add_tokens[totals.shape](x, lengths, totals)
            to_unit_length = shoal.full(features, 1 / math.sqrt(features), f32)
            vectors: Array = nn.rms_norm(totals, features, to_unit_length, eps=1e-12)
        return vectors
