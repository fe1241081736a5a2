"""A Llama model that takes one token at a time. Its steps are recorded once, and then only replayed."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import shoal
from shoal import Array, f32, i32, kernel, local_id, nn, random, view

from .checkpoint import Config, ModelError, Tensors
from .layers import PRECISIONS, Activations, Layer, outer_precision, upload

_EMBEDDING_THREADS = 256
_BURST_SECONDS = 0.02  # a read-back leaves the device idle, so tokens wait up to about this long to share one


@kernel(group_size=_EMBEDDING_THREADS)
def take_token(
    token: Array[i32], embedding: Array, stream: Array[f32], length: Array[i32], history: Array[i32]
) -> None:
    for k in range(local_id(), len(stream), _EMBEDDING_THREADS):
        stream[k] = embedding[token[0], k]
    if local_id() == 0:
        history[length[0]] = token[0]
        length[0] += 1


class ContextFullError(Exception):
    """The key-value cache has no room for another token."""


class Llama:
    """The model and one sequence of up to `context` tokens, on the default device."""

    def __init__(
        self,
        config: Config,
        tensors: Tensors,
        precision: str = "f16",
        *,
        context: int = 2048,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> None:
        if precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, not {temperature}")
        if context < 1:
            raise ValueError(f"context must be at least 1, not {context}")
        if config.features > 512:
            raise ModelError(f"head_dim is {config.features}, and at most 512 is supported")
        self.config, self.context = config, min(context, config.positions)
        outer = outer_precision(precision)
        self._embedding = upload(tensors["model.embed_tokens.weight"], outer)
        self._head = self._embedding if config.is_tied else upload(tensors["lm_head.weight"], outer)
        self._gain = shoal.asarray(tensors["model.norm.weight"], f32)
        self._layers = [Layer(config, tensors, n, precision, self.context) for n in range(config.layers)]
        self._live = Activations.allocate(config, self.context)
        self._token, self._logits = shoal.zeros(1, i32), shoal.empty(config.vocabulary, f32)
        self._history = shoal.empty(self.context, i32)
        self._normalized = shoal.empty(config.hidden, f32)
        with shoal.record() as self._absorb:
            take_token.groups[1](self._token, self._embedding, self._live.stream, self._live.length, self._history)
            for layer in self._layers:
                layer.run(self._live)
        with shoal.record() as self._choose:
            nn.rms_norm(self._live.stream, weight=self._gain, eps=config.eps, out=self._normalized)
            nn.linear(self._normalized, self._head, out=self._logits)
            shoal.argmax(self._scores(f32(temperature), shoal.u32(seed % 2**32)), out=self._token)
        self.reset()

    @property
    def launches(self) -> int:
        """The number of kernel launches for each generated token."""
        return self._absorb.launches + self._choose.launches

    def _scores(self, temperature: Any, seed: Any) -> Any:
        """The Gumbel-max trick: the largest of the logits plus Gumbel noise is a sample from their softmax."""
        if not temperature:
            return self._logits
        length = self._live.length

        def perturbed(logit: float, token: int) -> float:
            chance = max(random.uniform(seed, (length[0], token)), 2.0**-25)
            return logit - temperature * math.log(-math.log(chance))

        return view.map((self._logits, view.iota(self.config.vocabulary)), perturbed)

    def reset(self) -> None:
        """Forgets the sequence."""
        self.tokens: list[int] = []
        self._rewind(0)

    def feed(self, tokens: Sequence[int]) -> None:
        """Appends tokens to the sequence, without waiting for the device."""
        if strange := [token for token in tokens if not 0 <= token < self.config.vocabulary]:
            raise ValueError(f"token {strange[0]} is outside the model's vocabulary of {self.config.vocabulary}")
        self._require_room(len(tokens))
        self._catch_up()
        for token in tokens:
            self._take(token)
            self.tokens.append(token)

    def logits(self) -> Any:
        """The logits of the token after the sequence."""
        self._prepare_to_choose()
        self._choose.replay()
        return self._logits.numpy()

    def generate(self, limit: int) -> Iterator[int]:
        """Appends up to `limit` tokens, and yields each. On a quick device they are made and read back in bursts."""
        self._prepare_to_choose()
        burst, end = 1, len(self.tokens) + limit
        while (first := len(self.tokens)) < end:
            self._require_room(1)
            begun, count = time.perf_counter(), min(burst, min(end, self.context) - first)
            self._absorbed += count
            for _ in range(count):
                self._choose.replay()
                self._absorb.replay()  # it reads the chosen token where `_choose` left it
            made = self._history[first : first + count].tolist()
            if time.perf_counter() - begun < _BURST_SECONDS / 2:
                burst *= 2
            for token in made:
                self.tokens.append(token)
                yield token

    def _take(self, token: int) -> None:
        self._token[...] = np.array([token], np.int32)
        self._absorbed += 1
        self._absorb.replay()

    def _rewind(self, length: int) -> None:
        self._absorbed = length
        self._live.length[...] = np.array([length], np.int32)

    def _catch_up(self) -> None:
        """Drops the rest of a burst that the caller didn't want."""
        if self._absorbed != len(self.tokens):
            self._rewind(max(len(self.tokens) - 1, 0))
            for token in self.tokens[-1:]:
                self._take(token)

    def _prepare_to_choose(self) -> None:
        if not self.tokens:
            raise ValueError("the model needs at least one token to go on from")
        self._catch_up()

    def _require_room(self, count: int) -> None:
        if len(self.tokens) + count > self.context:
            raise ContextFullError(f"{len(self.tokens) + count} tokens don't fit in the context of {self.context}")
