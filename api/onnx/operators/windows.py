"""The attributes that convolutions and pooling share, as the library takes them."""

from __future__ import annotations

from collections.abc import Sequence

from shoal.onnx.operators.registry import chosen
from shoal.stdlib.core.hints import Shape
from shoal.stdlib.nn.windows import margins_of, per_axis


def window_geometry(
    sizes: Shape,
    taps: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str = "NOTSET",
) -> tuple[Shape, list[Shape], Shape]:
    """For each spatial axis: the stride, the padding before and after, and the dilation."""
    steps, spacings = per_axis(strides or 1, "strides", len(sizes)), per_axis(dilations or 1, "dilations", len(sizes))
    return steps, _margins(sizes, taps, steps, spacings, pads, auto_pad), spacings


def _margins(
    sizes: Shape, taps: Sequence[int], strides: Shape, dilations: Shape, pads: Sequence[int] | None, auto_pad: str
) -> list[Shape]:
    if chosen("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER").startswith("SAME"):
        same = margins_of("same", sizes, tuple(taps), strides, dilations)
        return same if auto_pad == "SAME_UPPER" else [pair[::-1] for pair in same]
    if not pads or auto_pad == "VALID":
        return [(0, 0)] * len(sizes)
    if len(pads) != 2 * len(sizes):
        raise ValueError(f"pads is {pads}, but needs two widths for each of {len(sizes)} spatial axes")
    return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))
