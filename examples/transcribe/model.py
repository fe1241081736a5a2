"""Whisper: an encoder that hears a window of audio, and a decoder that replays one recording for each token."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

import shoal
from shoal import Array, f32, global_id, i32, kernel, nn

from ..pretrained.bursts import replay_in_bursts
from ..pretrained.tensors import Tensors
from ..pretrained.weights import check_precision, operand_type, outer_precision, upload
from .checkpoint import FRAMES_PER_POSITION, Config, SpecialTokens
from .layers import DecoderLayer, EncoderLayer, Loader
from .search import GreedySearch


class Encoder:
    def __init__(self, config: Config, loader: Loader) -> None:
        self._operands = operand_type(loader.precision)
        self._convolutions = [
            [shoal.asarray(loader[f"{name}.{part}"], self._operands) for part in ("weight", "bias")]
            for name in ("conv1", "conv2")
        ]
        self._positions = shoal.asarray(loader["embed_positions.weight"], f32)
        self._layers = [EncoderLayer(loader.layer(n), config.encoder.heads) for n in range(config.encoder.layers)]
        self._norm = loader.norm("layer_norm")

    def __call__(self, window: Array) -> Array:
        """From the axes `(mel bin, frame)` to `(position, feature)`."""
        x = window[None].astype(self._operands, copy=False)
        for (filters, bias), stride in zip(self._convolutions, (1, FRAMES_PER_POSITION), strict=True):
            x = nn.gelu(nn.conv1d(x, filters, bias, stride, padding=1))
        stream = x[0].T + self._positions
        for layer in self._layers:
            stream = layer.run(stream, self._operands)
        return self._norm(stream).astype(self._operands, copy=False)


@kernel
def embed_last_token(
    history: Array[i32], length: Array[i32], embedding: Array, positions: Array, stream: Array[f32]
) -> None:
    k, position = global_id(), length[0] - 1
    token = max(history[position], 0)  # a burst runs on after a token that wasn't finite
    stream[k] = f32(embedding[token, k]) + positions[position, k]


class Whisper:
    """The model, on the default device."""

    def __init__(self, config: Config, special: SpecialTokens, tensors: Tensors, precision: str = "f32") -> None:
        check_precision(precision)
        self.config, self.special, self.device = config, special, shoal.device()
        self._encoder = Encoder(config, Loader(tensors, precision, "model.encoder."))
        loader, outer = Loader(tensors, precision, "model.decoder."), outer_precision(precision)
        embedding = upload(loader["embed_tokens.weight"], outer)
        head = embedding if config.is_tied else upload(tensors["proj_out.weight"], outer)
        positions, norm = shoal.asarray(loader["embed_positions.weight"], f32), loader.norm("layer_norm")
        self._layers = [DecoderLayer(loader.layer(n), config) for n in range(config.decoder.layers)]
        self._search = search = GreedySearch(config, special)
        self._logits, stream = shoal.empty(config.vocabulary, f32), shoal.empty(config.hidden, f32)
        with shoal.record() as self._step:
            embed_last_token[len(stream)](search.history, search.length, embedding, positions, stream)
            for layer in self._layers:
                layer.run(stream, search.length)
            search.choose(nn.linear(norm(stream), head, out=self._logits))

    def listen(self, window: Array) -> None:
        """Encodes a window of the spectrogram, for `generate` to attend to."""
        encoded = self._encoder(window)
        for layer in self._layers:
            layer.listen(encoded)

    def generate(self, prompt: Sequence[int], limit: int | None = None) -> Iterator[int]:
        """Yields the prompt, with any `DETECT` filled in, and then up to `limit` greedy tokens, without the end token.

        They include timestamps unless the prompt ends with the token that forbids them.
        """
        end = self.config.decoder.positions
        if not 0 < len(prompt) < end:
            raise ValueError(f"the prompt has {len(prompt)} tokens, but needs from 1 to {end - 1}")
        end = end if limit is None else min(end, len(prompt) + limit)
        self._search.start(prompt, prompt[-1] != self.special.no_timestamps)
        yield prompt[0]
        for token in replay_in_bursts(self._step, self._search.history, 1, end):
            if token == self.special.end:
                return
            yield token

    def logits(self) -> np.ndarray:
        """Those of the latest step."""
        return self._logits.numpy()
