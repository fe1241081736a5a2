"""An array with margins, as a lazy view."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.dsl.types import u32
from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.views import View, element_of


def _edge(i: int, length: int) -> int:
    return min(max(i, 0), length - 1)


def _wrap(i: int, length: int) -> int:
    return i if 0 <= i < length else i % length


def _reflect(i: int, length: int) -> int:
    phase = _wrap(i, max(2 * length - 2, 1))
    return phase if phase < length else 2 * length - 2 - phase


def _symmetric(i: int, length: int) -> int:
    phase = _wrap(i, 2 * length)
    return phase if phase < length else 2 * length - 1 - phase


FOLDS = {"edge": _edge, "wrap": _wrap, "reflect": _reflect, "symmetric": _symmetric}


class Padded(View):
    """The source with margins. `fold` brings an index into its axis; with a `fill`, the margins hold that instead."""

    _is_aligned_with_sources = False

    def __init__(self, source: Array, widths: Sequence[Sequence[int]], fold: Callable[..., int], fill: object) -> None:
        shape = tuple(before + size + after for size, (before, after) in zip(source.shape, widths, strict=True))
        super().__init__((source,), shape, element_of(source))
        self._before: Any = tuple(np.int32(before) for before, _ in widths)
        self._fold, self._fill = fold, fill

    def _at(self, *index: int) -> Any:
        source, axes = self._sources[0], range(len(index))
        given = tuple(index[k] - self._before[k] for k in axes)
        if all(tuple(u32(given[k]) < u32(source.shape[k]) for k in axes)):
            return source[given]
        if self._fill is None:
            return source[tuple(self._fold(given[k], assume(source.shape[k], low=1)) for k in axes)]
        return self._fill
