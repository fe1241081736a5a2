"""A recording of any length, by Whisper's sequential long-form method: a window starts where the last segment ended."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator

import numpy as np

from .checkpoint import FRAMES_PER_POSITION, SpecialTokens
from .model import Whisper
from .search import DETECT
from .spectrogram import Spectrogram


def opening(special: SpecialTokens, language: str | None = None, task: str = "transcribe") -> list[int]:
    """The prompt's tokens for that language and task. With no language, the model detects it."""
    if not special.languages:
        if language not in (None, "en") or task != "transcribe":
            raise ValueError("this model only transcribes English")
        return [special.start]
    if language is not None and language not in special.languages:
        raise ValueError(f"the language {language!r} isn't one of {', '.join(sorted(special.languages))}")
    if task not in special.tasks:
        raise ValueError(f"this model has no task {task!r}")
    chosen = special.language if language is None else special.languages[language]
    return [special.start, DETECT if chosen is None else chosen, special.tasks[task]]


def transcribe(model: Whisper, samples: np.ndarray, prompt: list[int]) -> Iterator[int]:
    """Yields the tokens of mono samples at 16 kHz, each as soon as it is certain. The prompt comes from `opening`."""
    config, special = model.config, model.special
    with model.device:
        spectrogram = Spectrogram(samples, config.mel_bins, config.frames)
    if spectrogram.frames <= config.frames:  # timestamps are needed only to find where the next window starts
        prompt = [*prompt, special.no_timestamps]
    first = 0
    while first < spectrogram.frames:
        with model.device:
            model.listen(spectrogram.window(first))
        tokens = model.generate(prompt)
        prompt = list(itertools.islice(tokens, len(prompt)))  # so the language is detected once
        positions = yield from whole_segments(tokens, special.no_timestamps + 1)
        first += positions * FRAMES_PER_POSITION or config.frames


def whole_segments(tokens: Iterator[int], first_timestamp: int) -> Generator[int, None, int]:
    """Yields a window's tokens, less those of a last segment that the window's end cut off.

    Two timestamps in a row close one segment and open the next. Returns the position at which the segment that was cut
    off starts, or 0 if the whole window is done. The first segment is never held back, as it is kept even if unclosed.
    """
    held: list[int] = []
    boundary: int | None = None
    previous, is_closed = 0, False
    for token in tokens:
        held.append(token)
        if is_boundary := min(previous, token) >= first_timestamp:
            boundary = previous - first_timestamp
        if is_boundary or boundary is None:
            yield from held
            held = []
        previous, is_closed = token, previous < first_timestamp <= token
    if boundary is None or is_closed:
        yield from held
        return 0
    return boundary
