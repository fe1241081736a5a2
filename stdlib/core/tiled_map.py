"""The elementwise kernel for transposed operands, which it stages through shared memory as a tiled transpose does.

A group reads a square tile of such an operand along the operand's own rows, and the threads then take their elements
from the tile's columns. So loads and stores are all coalesced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shoal.dsl.language import barrier, group_id, group_size, local_id, shared, unroll
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import strided
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.policies import Policies


@dataclass(frozen=True, eq=False)
class TransposePolicy:
    tile: int = 32  # elements along a side
    rows: int = 4  # of threads in a group, each as wide as the tile
    min_size: int = 1 << 18  # elements; fewer are in the cache, however they are read


_NEVER = TransposePolicy(min_size=1 << 31)  # where shared memory is no faster than any other
TRANSPOSE = Policies("transpose", gpu=TransposePolicy(), cpu=_NEVER, emulated=_NEVER)


def _staged(source: Array, batch: int, top: int, left: int) -> Array:
    """The tile of a source that is given transposed. Past its edges, the last row and column repeat."""
    side, rows = group_size(2), group_size(1)
    tile: Array = shared(source.dtype, (side, side + 1))  # padded, so that a column lies in different banks
    lane = min(top + local_id(2), source.shape[2] - 1)
    for step in unroll(0, side, rows):
        row = local_id(1) + step
        tile[row, local_id(2)] = source[batch, min(left + row, source.shape[1] - 1), lane]
    return tile


def _read(source: Any, tile: Array | None, position: tuple[int, int, int], row: int) -> object:
    if isinstance(source, tuple):
        return source[0].value
    if tile is not None:
        return tile[local_id(2), row]
    return source[position if source.ndim else ()]


@kernel
def map_tiles(function: Callable[..., Any], out: Array, transposed: Const[int], *inputs: Any) -> None:
    """Arrays have the axes (batch, rows, columns). `transposed` has a bit for each input with the last two swapped."""
    side, count = group_size(2), len(inputs)
    batch, top, left = group_id(0), group_id(1) * side, group_id(2) * side
    tiles = [_staged(inputs[k], batch, top, left) if transposed >> k & 1 else None for k in range(count)]
    barrier()
    for step in unroll(0, side, group_size(1)):
        row = local_id(1) + step
        i, j = top + row, left + local_id(2)
        if i < out.shape[1] and j < out.shape[2]:
            out[batch, i, j] = function(*[_read(inputs[k], tiles[k], (batch, i, j), row) for k in range(count)])


def map_by_tiles(function: Callable[..., object], out: Array, inputs: Sequence[object], checked: bool) -> bool:
    """Launches `map_tiles` if it pays. The arrays have one shape, or none, in the order of `out`'s memory."""
    device, shape = out.device, out.shape
    policy = TRANSPOSE.pick(device._target)
    side = policy.tile
    if out.size < policy.min_size or not 2 <= len(shape) <= 3 or 2 * shape[-1] < side:
        return False
    fastest = {k: _fastest_axis(x) for k, x in enumerate(inputs) if isinstance(x, Array) and x.ndim}
    across = next((axis for axis in fastest.values() if axis is not None and 2 * shape[axis] >= side), None)
    room, chosen = device.limits.max_shared_bytes, set()
    for k, x in enumerate(inputs):
        is_transposed = across is not None and isinstance(x, Array) and fastest.get(k) == across
        if is_transposed and (room := room - side * (side + 1) * max(4, x.itemsize)) >= 0:  # type: ignore[attr-defined]
            chosen.add(k)
    if across is None or not chosen:
        return False
    last = len(shape) - 1
    batch = 1 - across if last == 2 else None
    operands = [
        _reordered(x, (batch, last, across) if k in chosen else (batch, across, last)) if k in fastest else x
        for k, x in enumerate(inputs)
    ]
    target = _reordered(out, (batch, across, last))
    launch = map_tiles.options(group_size=(1, policy.rows, side), checked=checked)
    groups = (target.shape[0], ceil_div(shape[across], side), ceil_div(shape[last], side))
    launch.groups[groups](function, target, sum(1 << k for k in chosen), *operands)
    return True


def _fastest_axis(array: Array) -> int | None:
    """The axis along which the elements are closest, if that is not the last, and the last is not broadcast."""
    distances = [abs(stride) for stride in array.strides]
    closer = [axis for axis, distance in enumerate(distances) if 0 < distance < distances[-1]]
    return min(closer, key=distances.__getitem__, default=None)


def _reordered(array: Any, axes: tuple[int | None, ...]) -> Array:
    """The array with these axes, where None is a new one."""
    layout = array._layout
    shape = tuple([1 if axis is None else layout.shape[axis] for axis in axes])
    strides = tuple([0 if axis is None else layout.strides[axis] for axis in axes])
    reordered: Array = array._with(strided(layout.element, shape, strides, layout.offset))
    return reordered
