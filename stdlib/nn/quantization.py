"""Weights in 8 or 4 bits, with a scale for each block of a row."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.dsl.scalars import F32, U32
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device, DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.shapes import checked_length
from shoal.stdlib.core.views import View
from shoal.stdlib.nn.floats import float_element
from shoal.stdlib.nn.quantized_layout import BAND, QuantizedLayout, quantize_blocks

_PICKLE_VERSION = 1
MAX_PIECE_BYTES = 128 << 20
_PIECE_ROWS = 2 * BAND  # whole bands, and whole vectors of a product's columns


class Quantized(View):
    """A matrix made by `quantize`. It is a lazy view of `f32`, so kernels index it and `numpy()` dequantises it."""

    _is_aligned_with_sources = False
    _sources: tuple[Array]

    def __init__(self, words: Array, shape: tuple[int, ...], layout: QuantizedLayout) -> None:
        super().__init__((words,), shape, F32)
        self._format = layout

    @property
    def bits(self) -> int:
        return self._format.bits

    @property
    def block_size(self) -> int:
        return self._format.block_size

    @property
    def nbytes(self) -> int:
        return int(self._sources[0].nbytes)

    def to(self, device: DeviceLike) -> Quantized:
        """The same weights on that device."""
        return Quantized(self._sources[0].to(device), self.shape, self._format)

    def _at(self, *index: int) -> Any:
        return self._format.weight(self._sources[0], self.shape, assume(index[0], low=0), assume(index[1], low=0))

    def __repr__(self) -> str:
        return f"<Quantized of shape {self.shape}, {self.bits} bits in blocks of {self.block_size}, on {self.device}>"

    def __copy__(self) -> Quantized:
        return Quantized(self._sources[0], self.shape, self._format)

    def __reduce__(self) -> tuple[object, ...]:
        return restore_quantized, (_PICKLE_VERSION, self.shape, self.bits, self.block_size, self._sources[0])


def restore_quantized(version: int, *fields: Any) -> Quantized:
    """Pickles name this function, so it keeps its name, its module and its old formats."""
    if version != _PICKLE_VERSION:
        raise ValueError(
            f"these quantised weights have format {version}, and this release reads {_PICKLE_VERSION}: upgrade Shoal"
        )
    shape, bits, block_size, words = fields
    layout = _checked_layout(bits, block_size)
    if words.shape != (layout.words(shape),) or words._array_type.element is not U32:
        raise ValueError(f"the quantised weights are damaged: {words.nbytes} bytes don't make {shape} of {bits} bits")
    return Quantized(words, tuple(shape), layout)


def _checked_layout(bits: int, block_size: int) -> QuantizedLayout:
    if bits not in (4, 8):
        raise ValueError(f"bits must be 4 or 8, not {bits!r}")
    size = checked_length(block_size, "block_size")
    if size % 8 or not 8 <= size <= 16384:
        raise ValueError(f"block_size must be a multiple of 8, from 8 to 16384, not {size}")
    return QuantizedLayout(int(bits), size)


def rows_per_piece(row_bytes: int, device: Device) -> int:
    """How many rows of float weights to have on the device at a time, on their way to or from a quantised matrix."""
    room = min(MAX_PIECE_BYTES, device.limits.max_array_bytes)
    return max(1, room // max(1, row_bytes * _PIECE_ROWS)) * _PIECE_ROWS


@library_call
def quantize(w: ArrayLike, bits: int, block_size: int = 32) -> Quantized:
    """`w`, of shape `(out, in)`, rounded to integers of 8 or 4 bits times a scale for each `block_size` of a row."""
    layout = _checked_layout(bits, block_size)
    if isinstance(w, np.ndarray) and w.ndim == 2:
        # Host data goes up a piece at a time, so the device never needs room for the whole of it.
        step = rows_per_piece(w.shape[1] * w.itemsize, find_device())
        pieces: list[tuple[int, ArrayLike]] = [(row, w[row : row + step]) for row in range(0, len(w) or 1, step)]
    else:
        pieces = [(0, w)]
    words: Array | None = None
    for row, piece in pieces:
        call = LibraryCall({"w": piece})
        (source,) = call.inputs
        float_element(source, "w")
        if len(shape := w.shape if isinstance(w, np.ndarray) else source.shape) != 2:
            raise ValueError(f"w must have the shape (out, in), not {shape}")
        words = empty(layout.words(shape), U32, device=call.device) if words is None else words
        launch = quantize_blocks[layout.bands(source.shape) * layout.blocks(shape)]
        launch(source, words, layout, 1 << layout.bits - 1, row // BAND, shape[0])
        if call.on_host:
            call.device.synchronize()  # so that this call reports bad weights, and the piece's memory is free again
    assert words is not None
    return Quantized(words, shape, layout)
