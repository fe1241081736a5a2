"""A Llama, Mistral or Qwen2 model. It reads a prompt in batches, and replays one recording for each token after it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import shoal
from shoal import Array, f32, i32, kernel, local_id, nn, random, u32, view
from shoal.stdlib.core.hints import ArrayLike

from ..pretrained.bursts import NOT_FINITE, replay_in_bursts
from ..pretrained.files import ModelError
from ..pretrained.tensors import Tensors
from ..pretrained.weights import check_precision, operand_type, outer_precision, upload
from .checkpoint import Config
from .layers import Layer
from .passes import DecodePass, PromptPass

Progress = Callable[[int, int], None]  # takes the tokens that have been read, and how many there are to read

_EMBEDDING_THREADS = 256
_BATCH, _TENSOR_CORE_BATCH = 256, 2048


@kernel(group_size=_EMBEDDING_THREADS)
def take_token(
    token: Array[i32], logits: Array[f32], embedding: Array, stream: Array, length: Array[i32], history: Array[i32]
) -> None:
    """Appends the token to the history, and starts the residual stream from its embedding."""
    for k in range(local_id(), stream.shape[1], _EMBEDDING_THREADS):
        stream[0, k] = embedding[token[0], k]
    if local_id() == 0:
        history[length[0]] = token[0] if math.isfinite(logits[token[0]]) else NOT_FINITE
        length[0] += 1


class ContextFullError(Exception):
    """The key-value cache has no room for another token."""


class Llama:
    """The model and one sequence of up to `context` tokens, on the default device.

    The cache holds every token but the last, which the decode step takes to give the logits of the next.
    """

    def __init__(
        self,
        config: Config,
        tensors: Tensors,
        precision: str = "f16",
        *,
        context: int = 2048,
        temperature: float = 0.0,
        seed: int = 0,
        batch: int | None = None,
    ) -> None:
        check_precision(precision)
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, not {temperature}")
        if context < 1:
            raise ValueError(f"context must be at least 1, not {context}")
        if batch is not None and batch < 1:
            raise ValueError(f"batch must be at least 1, not {batch}")
        if config.features > 512:
            raise ModelError(f"head_dim is {config.features}, and at most 512 is supported")
        self.config, self.context, self.device = config, min(context, config.positions), shoal.device()
        self.batch = batch or (_TENSOR_CORE_BATCH if "matrix" in self.device.features else _BATCH)
        self.tokens: list[int] = []
        self._cached = 0  # how many of them have their keys and values in the cache
        self._operands = operand_type(precision)
        self._load(tensors, precision)
        self._live = DecodePass(config)
        self._token, self._logits = shoal.zeros(1, i32), shoal.zeros(config.vocabulary, f32)
        self._history = shoal.empty(self.context + 1, i32)
        self._start_from(0, 0)
        with shoal.record() as self._step:
            for layer in self._layers:
                layer.run(self._live)
            normalized = nn.rms_norm(self._live.stream[0], weight=self._gain, eps=config.eps)
            nn.linear(normalized, self._head, out=self._logits)
            shoal.argmax(self._scores(f32(temperature), u32(seed % 2**32)), out=self._token)
            self._take_token()

    @property
    def launches(self) -> int:
        """The number of kernel launches for each generated token."""
        return self._step.launches

    def reset(self) -> None:
        """Forgets the sequence."""
        self.rewind(0)

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        del self.tokens[length:]
        self._cached = min(self._cached, max(len(self.tokens) - 1, 0))

    def feed(self, tokens: Sequence[int], progress: Progress | None = None) -> None:
        """Appends tokens to the sequence. It waits for the device only to report progress, after each batch."""
        if strange := [token for token in tokens if not 0 <= token < self.config.vocabulary]:
            raise ValueError(f"token {strange[0]} is outside the model's vocabulary of {self.config.vocabulary}")
        self._require_room(len(tokens))
        self.tokens += tokens
        self._fill_cache(progress)

    def logits(self) -> np.ndarray:
        """The logits of the token after the sequence."""
        self._prepare_step()
        self._step.replay()
        return self._logits.numpy()

    def generate(self, limit: int) -> Iterator[int]:
        """Appends up to `limit` tokens, and yields each."""
        self._prepare_step()
        first = len(self.tokens)
        for token in replay_in_bursts(self._step, self._history, first, min(first + limit, self.context)):
            self._cached = len(self.tokens)
            self.tokens.append(token)
            yield token
        self._require_room(first + limit - len(self.tokens))

    def _load(self, tensors: Tensors, precision: str) -> None:
        config, outer = self.config, outer_precision(precision)
        self._embedding = upload(tensors["model.embed_tokens.weight"], outer)
        self._head = self._embedding if config.is_tied else upload(tensors["lm_head.weight"], outer)
        self._gain = shoal.asarray(tensors["model.norm.weight"], f32)
        rotations = shoal.asarray(config.rotary.table(self.context))
        self._layers: list[Layer] = []
        for number in range(config.layers):
            self._layers.append(Layer(config, tensors, number, precision, rotations))
            self.device.synchronize()  # or uploads would pile up in the driver's memory

    def _scores(self, temperature: np.float32, seed: np.uint32) -> ArrayLike:
        """The Gumbel-max trick: the largest of the logits plus Gumbel noise is a sample from their softmax."""
        if not temperature:
            return self._logits
        length = self._live.length

        def perturbed(logit: float, token: int) -> float:
            chance = max(random.uniform(seed, (length[0], token)), 2.0**-25)
            return logit - temperature * math.log(-math.log(chance))

        return view.map((self._logits, view.iota(self.config.vocabulary)), perturbed)

    def _fill_cache(self, progress: Progress | None = None) -> None:
        first, end = self._cached, len(self.tokens) - 1
        for start in range(first, end, self.batch):
            stop = min(start + self.batch, end)
            with self.device:
                stream = nn.embedding(shoal.asarray(self.tokens[start:stop], i32), self._embedding)
                live = PromptPass(self.config, stream.astype(f32, copy=False), start, self._operands)
                for layer in self._layers[:-1]:
                    layer.run(live)
                self._layers[-1].fill_cache(live)  # its outputs would only give logits that nobody wants
            self._cached = stop
            if progress:
                self.device.synchronize()
                progress(stop - first, end - first)

    def _prepare_step(self) -> None:
        if not self.tokens:
            raise ValueError("the model needs at least one token to go on from")
        self._fill_cache()
        self._start_from(self.tokens[-1], self._cached)

    def _start_from(self, token: int, position: int) -> None:
        self._token[...], self._live.length[...] = np.array([[token], [position]], np.int32)
        self._take_token()

    def _take_token(self) -> None:
        live = self._live
        take_token.groups[1](self._token, self._logits, self._embedding, live.stream, live.length, self._history)

    def _require_room(self, count: int) -> None:
        if len(self.tokens) + count > self.context:
            raise ContextFullError(f"{len(self.tokens) + count} tokens don't fit in the context of {self.context}")
