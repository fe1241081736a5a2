"""The two ways in which tokens pass through the layers: one at a time to decode, and in batches to read a prompt."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

import shoal
from shoal import Array, f32, global_id, i32, kernel, load, nn, view

from ..pretrained.weights import Linear
from .checkpoint import Config

# Kernel code that takes the outputs `j` and `j + 1` of a product for token `i`, as in `nn.linear_pairs`.
PairConsumer = Callable[[int, int, float, float], None]


class Pass(ABC):
    """The activations that the layers share, with a row for each token, and the products and attention on them."""

    def __init__(self, config: Config, stream: Array, length: Array, operands: type[np.floating]) -> None:
        self.config, self.rows = config, len(stream)
        self.stream = stream  # the residual stream
        self.length = length  # the tokens so far, with these
        self.queries = shoal.empty((self.rows, config.heads, config.features), operands)
        self.gated = shoal.empty((self.rows, config.intermediate), operands)

    @abstractmethod
    def project(self, x: Array, linear: Linear, consume: PairConsumer, gain: Array | None = None) -> None:
        """Gives `linear(x)` to `consume`. With a `gain`, `x` first goes through an RMS norm."""

    @abstractmethod
    def attend(self, keys: Array, values: Array, window: int | None) -> Array:
        """What the queries draw from the cache, with a row for each token."""


class DecodePass(Pass):
    """One token. Its position is read on the device, so that one recording serves every position."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, shoal.zeros((1, config.hidden), f32), shoal.zeros(1, i32), f32)
        self._attended = shoal.empty((config.heads, 1, config.features), f32)
        self._window_masks: dict[int, Array] = {}  # the first layer to need one makes it for all

    def project(self, x: Array, linear: Linear, consume: PairConsumer, gain: Array | None = None) -> None:
        bias = linear.bias

        def with_bias(i: int, j: int, a: float, b: float) -> None:
            consume(i, j, a + bias[j], b + bias[j + 1])

        consumer = consume if bias is None else with_bias
        nn.linear_pairs(x, linear.weights, consumer, rms_weight=gain, eps=self.config.eps)

    def attend(self, keys: Array, values: Array, window: int | None) -> Array:
        length, context = self.length, keys.shape[1]
        if window is not None and window < context and window not in self._window_masks:
            self._window_masks[window] = shoal.asarray(view.map(view.iota(context), lambda k: k >= length[0] - window))
        queries = self.queries.reshape(self._attended.shape)
        nn.attention(queries, keys, values, self._window_masks.get(window), key_length=length, out=self._attended)
        return self._attended.reshape(1, -1)


@kernel
def consume_pairs(product: Array, columns: int, consume: PairConsumer) -> None:
    at = 2 * global_id()
    a, b = load(product, at, 2)
    consume(at // columns, at % columns, f32(a), f32(b))


class PromptPass(Pass):
    """A batch of tokens from position `start` on. Each weight is read once for them all, by a matrix product."""

    def __init__(self, config: Config, stream: Array, start: int, operands: type[np.floating]) -> None:
        self._start, self._end, self._operands = start, start + len(stream), operands
        super().__init__(config, stream, shoal.asarray([self._end], i32), operands)

    def project(self, x: Array, linear: Linear, consume: PairConsumer, gain: Array | None = None) -> None:
        if gain is not None:
            x = nn.rms_norm(x, weight=gain, eps=self.config.eps).astype(self._operands, copy=False)
        product = linear(x)
        consume_pairs[product.size // 2](product.ravel(), product.shape[1], consume)

    def attend(self, keys: Array, values: Array, window: int | None) -> Array:
        first, mask = 0, None
        if window is not None and window < self._end:
            first = max(0, self._start + 1 - window)
            mask = shoal.arange(first, self._end) > shoal.arange(self._start - window, self._end - window)[:, None]
        queries, seen = self.queries.transpose(1, 0, 2), slice(first, self._end)
        attended = nn.attention(
            queries, keys[:, seen], values[:, seen], mask, is_causal=True, key_length=self._end - first
        )
        return attended.transpose(1, 0, 2).reshape(self.rows, -1)
