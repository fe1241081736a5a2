"""The operators of object detectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import require
from shoal.dsl.language import global_id
from shoal.dsl.types import Const
from shoal.onnx.operators.registry import Known, chosen, operator
from shoal.onnx.tensors import Tensor, as_array
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.hints import Number


def _overlap(corners: Array, i: int, j: int) -> Any:
    """Kernel code: the intersection over union of two boxes, each its lower and then its upper corner."""
    height = max(0, min(corners[i, 2], corners[j, 2]) - max(corners[i, 0], corners[j, 0]))
    width = max(0, min(corners[i, 3], corners[j, 3]) - max(corners[i, 1], corners[j, 1]))
    first, second = [(corners[k, 2] - corners[k, 0]) * (corners[k, 3] - corners[k, 1]) for k in (i, j)]
    return height * width / (first + second - height * width) if height * width > 0 else 0


@kernel
def suppress_boxes(corners: Array, scores: Array, order: Array, max_overlap: float, floor: float, kept: Array) -> None:
    """Greedy non-maximum suppression. A thread takes one class of one image, and lists the boxes that it keeps."""
    image, label, count = global_id(0), global_id(1), 0
    for rank in range(order.shape[2]):
        box = order[image, label, rank]
        if count == kept.shape[2] or not scores[image, label, box] > floor:
            break
        earlier = 0
        while earlier < count and _overlap(corners[image], box, kept[image, label, earlier]) <= max_overlap:
            earlier += 1
        if earlier == count:
            kept[image, label, count] = box
            count += 1


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Known | None = None,
    max_overlap: Known | None = None,
    score_floor: Known | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} don't suit scores of shape {scores.shape}")
    room = 0 if limit is None else min(limit.item(), scores.shape[2])
    if room <= 0 or not scores.size:
        return np.empty((0, 3), np.int64)
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
    order = np.argsort(-scores, -1, stable=True).astype(np.int32)
    kept = np.full_like(order, -1, shape=(*scores.shape[:2], room))
    bounds = (
        0.0 if max_overlap is None else max_overlap.item(),
        -math.inf if score_floor is None else score_floor.item(),
    )
    suppress_boxes[scores.shape[:2]](*map(as_array, (corners, scores, order)), *bounds, as_array(kept))
    images, labels, ranks = np.nonzero(kept >= 0)
    return np.stack([images, labels, kept[images, labels, ranks]], 1)


def _bilinear_terms(plane: Array, y: Number, x: Number) -> tuple[Any, ...]:
    """Kernel code: the four weighted neighbours of a point, which are 0 if that is over an element outside."""
    height, width = plane.shape
    weight = plane.dtype(-1 <= y <= height and -1 <= x <= width)
    y, x = (min(max(y, 0), height - 1), min(max(x, 0), width - 1)) if weight else (plane.dtype(0), plane.dtype(0))
    rows = (int(y), 1 - (y - int(y))), (min(int(y) + 1, height - 1), y - int(y))
    columns = (int(x), 1 - (x - int(x))), (min(int(x) + 1, width - 1), x - int(x))
    return tuple(plane[i, j] * down * across * weight for i, down in rows for j, across in columns)


@kernel
def align_regions(x: Array, regions: Array, images: Array, ratio: int, takes_max: Const[bool], out: Array) -> None:
    """A region is its top, left, height and width. A thread samples one bin of one channel on a regular grid."""
    region, channel, place = global_id(0), global_id(1), global_id(2)
    row, column, image = place // out.shape[3], place % out.shape[3], images[region]
    require(0 <= image < len(x), "bounds", f"batch_indices holds {image}, but there are {len(x)} images")
    plane = x[int(image) if 0 <= image < len(x) else 0, channel]
    height, width = regions[region, 2] / out.shape[2], regions[region, 3] / out.shape[3]
    down, across = (ratio, ratio) if ratio > 0 else (math.ceil(height), math.ceil(width))
    result = out.dtype(-math.inf if takes_max and min(down, across) > 0 else 0)
    for i in range(down):
        for j in range(across):
            top = regions[region, 0] + row * height + (i + 0.5) * height / down
            left = regions[region, 1] + column * width + (j + 0.5) * width / across
            terms = _bilinear_terms(plane, top, left)
            result = max(result, *terms) if takes_max else result + sum(terms)
    out[region, channel, row, column] = result if takes_max else result / max(down * across, 1)


@operator("RoiAlign", since=16, widens=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    if x.ndim != 4 or rois.shape != (images.size, 4) or (rois.size and not x.size):
        raise ValueError(f"regions of shape {rois.shape} don't suit {images.size} indices into the shape {x.shape}")
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = rois * spatial_scale - 0.5 * is_centred
    starts, sizes = corners[:, 1::-1], (corners[:, 2:] - corners[:, :2])[:, ::-1]
    regions = np.concatenate([starts, sizes if is_centred else np.maximum(sizes, 1)], 1)
    out = np.empty_like(x, shape=(len(rois), x.shape[1], output_height, output_width))
    takes_max, grid = chosen("mode", mode, "avg", "max") == "max", (*out.shape[:2], output_height * output_width)
    align_regions[grid](*map(as_array, (x, regions, images.reshape(-1))), sampling_ratio, takes_max, as_array(out))
    return out


@operator("RoiAlign", widens=True)
def roi_align_to_corners(x: Tensor, rois: Tensor, images: Tensor, **attributes: Any) -> Tensor:
    return roi_align(x, rois, images, coordinate_transformation_mode="output_half_pixel", **attributes)
