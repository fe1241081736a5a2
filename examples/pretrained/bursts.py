"""Generating tokens by replaying a recorded step, which leaves each in an array on the device."""

from __future__ import annotations

import time
from collections.abc import Iterator

from shoal import Array, Recording

from .files import ModelError

NOT_FINITE = -1  # what a step writes in place of a token whose logit is NaN or infinite
_BURST_SECONDS = 0.02  # a read-back leaves the device idle, so tokens wait up to about this long to share one


def replay_in_bursts(step: Recording, history: Array, first: int, end: int) -> Iterator[int]:
    """Yields `history[first:end]`, replaying the step once for each. On a quick device it runs ahead of the caller."""
    burst = 1
    while first < end:
        begun, count = time.perf_counter(), min(burst, end - first)
        step.replay(count)
        tokens = history[first : first + count].tolist()
        if time.perf_counter() - begun < _BURST_SECONDS / 2:
            burst *= 2
        for token in tokens:
            if token == NOT_FINITE:
                raise ModelError("the logits aren't finite: the weights are damaged, or need the range of bf16 or f32")
            yield token
        first += count
