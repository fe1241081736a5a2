"""Greedy search under Whisper's rules for which token may come next. It all stays on the device, to be recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import shoal
from shoal import Array, f32, i32, kernel, view

from ..pretrained.bursts import NOT_FINITE
from .checkpoint import Config, SpecialTokens

DETECT = -2  # in a prompt, in place of a language: the model is to choose one

# Flags for each token.
_SUPPRESSED, _SUPPRESSED_FIRST, _LANGUAGE = 1, 2, 4


class GreedySearch:
    """Chooses each token after a prompt, and appends it to `history`."""

    def __init__(self, config: Config, special: SpecialTokens) -> None:
        flags = np.zeros(config.vocabulary, np.int32)
        flags[list(special.suppressed)] |= _SUPPRESSED
        flags[list(special.suppressed_first)] |= _SUPPRESSED_FIRST
        flags[list(special.languages.values())] |= _LANGUAGE
        self._flags = shoal.asarray(flags)
        self._end, self._first_timestamp = special.end, special.no_timestamps + 1
        self._first_timestamps = special.first_timestamps
        self.history = shoal.zeros(config.decoder.positions + 1, i32)
        self._state = shoal.asarray([1, 1, 0, 0], i32)  # in one array, since a portable device binds only 7 to a launch
        self.length = self._state[0:1]  # of the history
        self._prompt_length = self._state[1:2]
        self._has_timestamps = self._state[2:3]
        self._latest_timestamp = self._state[3:4]  # 0 until there is one
        self._best, self._best_timestamp = shoal.zeros(1, i32), shoal.zeros(1, i32)
        self._timestamp_odds = shoal.zeros(1, f32)

    def start(self, prompt: Sequence[int], has_timestamps: bool) -> None:
        """Leaves the history at the prompt's first token. Each `choose` takes the next, until the prompt runs out."""
        self.history[: len(prompt)] = np.array(prompt, np.int32)
        self._state[...] = np.array([1, len(prompt), has_timestamps, 0], np.int32)

    def choose(self, logits: Array) -> None:
        scores, best = shoal.empty(len(logits), f32), self._best
        mask_logits[len(scores)](self, logits, scores)
        shoal.argmax(scores, out=best)
        if len(timestamps := scores[self._first_timestamp :]):
            shoal.argmax(timestamps, out=self._best_timestamp)
            shoal.sum(view.map(timestamps, lambda score: math.exp(score - scores[best[0]])), out=self._timestamp_odds)
        append_token[1](self, scores)

    def is_allowed(self, token: int) -> bool:
        """In a kernel: whether that token may come next."""
        flags, made = self._flags[token], self.length[0] - self._prompt_length[0]
        if made < 0:
            return flags & _LANGUAGE != 0  # the only choice that a prompt leaves
        if flags & _SUPPRESSED != 0 or (made == 0 and flags & _SUPPRESSED_FIRST != 0):
            return False
        return self._has_timestamps[0] == 0 or self._keeps_segments_whole(token, made)

    def _keeps_segments_whole(self, token: int, made: int) -> bool:
        """A segment is text between two timestamps, and time never runs backwards."""
        first, length, latest = self._first_timestamp, self.length[0], self._latest_timestamp[0]
        if made == 0:
            return first <= token < first + self._first_timestamps
        is_text_due = self.history[length - 1] >= first and (made == 1 or self.history[length - 2] >= first)
        is_closed = self.history[length - 1] >= first and not is_text_due
        if token >= first:
            return not is_text_due and (token >= latest if is_closed else token > latest)
        return token != first - 1 and not (is_closed and token < self._end)

    def append(self, scores: Array[f32]) -> None:
        """In a kernel: extends the history by the prompt's next token, or else by the best."""
        length, token = self.length[0], self._best[0]
        if length >= self._prompt_length[0] or self.history[length] == DETECT:
            if self._has_timestamps[0] != 0 and self._timestamp_odds[0] > 1:  # together they beat the best text
                token = self._first_timestamp + self._best_timestamp[0]
            if token >= self._first_timestamp:
                self._latest_timestamp[0] = token
            self.history[length] = token if math.isfinite(scores[token]) else NOT_FINITE
        self.length[0] = length + 1


@kernel
def mask_logits(search: GreedySearch, logits: Array[f32], scores: Array[f32]) -> None:
    token = shoal.global_id()
    scores[token] = logits[token] if search.is_allowed(token) else -math.inf


@kernel
def append_token(search: GreedySearch, scores: Array[f32]) -> None:
    search.append(scores)
