"""The bytes behind a buffer, or behind a batch's shared or local arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.ir.numpy_semantics import Values

# Fresh memory holds this byte rather than zero, so that relying on it shows even with the sanitizer off.
_JUNK = 0xCD
_MAX_JUNK = 16 << 20  # past this, pages stay untouched until they are used

# By element size: how an element whose every byte has been written looks in `SimBuffer.written`.
_ALL_WRITTEN = {size: np.ones(size, np.uint8).view(f"u{size}")[0] for size in (1, 2, 4, 8)}


class SimBuffer:
    """`written` has a 1 for each byte that has been written. It is None if all have, or if nobody is asking."""

    __slots__ = ("_views", "data", "written")

    def __init__(self, size: int, *, tracked: bool, zeroed: bool = False) -> None:
        self.data: Values = np.zeros(size, np.uint8)
        if not zeroed:
            self.data[:_MAX_JUNK] = _JUNK
        self.written: Values | None = np.zeros(size, np.uint8) if tracked else None
        self._views: dict[np.dtype[Any], Values] = {}

    def view(self, dtype: np.dtype[Any]) -> Values:
        view = self._views.get(dtype)
        if view is None:
            view = self._views[dtype] = _whole_elements(self.data, dtype)
        return view

    def forget_writes(self) -> None:
        self.written = np.zeros(len(self.data), np.uint8)

    def mark_range(self, offset: int, size: int) -> None:
        if size == len(self.data):
            self.written = None
        elif self.written is not None:
            self.written[offset : offset + size] = 1

    def mark_elements(self, elements: Values, size: int) -> None:
        if self.written is not None:
            ones = _ALL_WRITTEN[size]
            _whole_elements(self.written, ones.dtype)[elements] = ones

    def first_unwritten(self, elements: Values, size: int, wholly: bool) -> int | None:
        """The position in `elements` of the first that has a byte never written, or if `wholly` only such bytes."""
        if self.written is None:
            return None
        ones = _ALL_WRITTEN[size]
        states = _whole_elements(self.written, ones.dtype)[elements]
        lowest = states.argmin()
        if wholly:
            return None if states[lowest] else int(lowest)
        return None if states[lowest] == ones else int((states != ones).argmax())

    def copy_from(self, source: SimBuffer, source_offset: int, offset: int, size: int) -> None:
        origin, target = slice(source_offset, source_offset + size), slice(offset, offset + size)
        self.data[target] = source.data[origin]
        if source.written is None:
            self.mark_range(offset, size)
            return
        if self.written is None:
            self.written = np.ones(len(self.data), np.uint8)
        self.written[target] = source.written[origin]


def _whole_elements(data: Values, dtype: np.dtype[Any]) -> Values:
    spare = len(data) % dtype.itemsize
    return (data[:-spare] if spare else data).view(dtype)
