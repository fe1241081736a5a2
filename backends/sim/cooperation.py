"""Operations that depend on where a thread is, or on other threads."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from shoal.backends.sim.batch import Batch, Frame, Step
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.nodes import ORDERS, Op
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.ir.operations import OPERATIONS


def cooperation_step(op: Op, targets: list[int], args: list[int]) -> Step:
    function, scope = _FUNCTIONS[op.name], OPERATIONS[op.name].scope
    checks_promise = op.name == "subgroup_uniform"

    def step(frame: Frame) -> None:
        batch = frame[0]
        if scope and batch.active.mask is not None:
            require_whole(batch, op, scope)
        value = function(batch, *[frame[arg] for arg in args])
        if checks_promise and batch.sanitizer:
            require_uniform(batch, op, value)
        if targets:
            frame[targets[0]] = value

    return step


def require_whole(batch: Batch, op: Op, scope: str) -> None:
    active = batch.active
    width = batch.group_size if scope == "group" else batch.subgroup_size
    if active.mask is None or active.whole % width == 0:
        return
    rows = active.mask.reshape(-1, width)
    differs = rows != rows[:, :1]
    if np.count_nonzero(differs):
        lane = int(differs.argmax())
        first = lane - lane % width
        present, absent = (lane, first) if active.mask[lane] else (first, lane)
        raise DeviceError(
            f"only some threads of a {scope} reach a {op.name}: {batch.describe(present)} does,"
            f" but {batch.describe(absent)} doesn't\n{op.span.blamed().show()}"
        )
    active.whole = width


def require_uniform(batch: Batch, op: Op, value: Values) -> None:
    if value.ndim:
        bits = value.view(f"u{value.dtype.itemsize}")
        if differing := batch.active.where(bits != bits[batch.subgroup_start]):
            lane = differing.indices[0]
            raise DeviceError(
                f"a value that has to be the same throughout a subgroup differs between"
                f" {batch.describe(batch.subgroup_start[lane])} and {batch.describe(lane)}\n{op.span.blamed().show()}"
            )


def _barrier(batch: Batch) -> None:
    if batch.sanitizer:
        batch.sanitizer.clock.group_barrier(batch.active)


def _subgroup_barrier(batch: Batch) -> None:
    if batch.sanitizer:
        batch.sanitizer.clock.subgroup_barrier(batch.active)


def _fence(batch: Batch, order: Values) -> None:
    if batch.sanitizer and ORDERS[order] != "relaxed":
        batch.sanitizer.clock.order_everything()


def _shuffle(batch: Batch, value: Values, source: Values) -> Values:
    """A source outside the subgroup wraps round, so that code which counts on getting its own value shows."""
    if not value.ndim:
        return value
    width = batch.subgroup_size
    if not source.ndim:
        return value[int(source) % width :: width].repeat(width)
    return value[batch.subgroup_start + (source & np.int32(width - 1))]


def _ballot(batch: Batch, vote: Values) -> Values:
    width = batch.subgroup_size
    if not vote.ndim:
        return np.uint32((1 << width) - 1 if vote else 0)
    if width < 8:
        return _sum(batch, (vote << batch.subgroup_lane).view(np.uint32))
    words = np.packbits(vote, bitorder="little").view(f"<u{width // 8}")
    return words.astype(np.uint32).repeat(width)


def _ballot_equal(batch: Batch, vote: Values) -> Values:
    return _ballot(batch, vote) ^ (vote.astype(np.uint32) - np.uint32(1))


def _sum(batch: Batch, value: Values) -> Values:
    rows = batch.per_lane(value).reshape(-1, batch.subgroup_size)
    return rows.sum(axis=1, dtype=np.uint32).repeat(batch.subgroup_size)


def _inclusive_sum(batch: Batch, value: Values) -> Values:
    return batch.per_lane(value).reshape(-1, batch.subgroup_size).cumsum(axis=1, dtype=np.uint32).ravel()


_FUNCTIONS: dict[str, Callable[..., Values]] = {
    "local_index": lambda batch: batch.local_index,
    "hardware_lane": lambda batch: batch.subgroup_lane,
    "hardware_width": lambda batch: np.int32(batch.subgroup_size),
    "dispatch_id": lambda batch, axis: batch.dispatch_id(int(axis)),
    "barrier": _barrier,
    "subgroup_barrier": _subgroup_barrier,
    "fence": _fence,
    "shuffle": _shuffle,
    "shuffle_up": lambda batch, value, distance: _shuffle(batch, value, batch.subgroup_lane - distance),
    "shuffle_down": lambda batch, value, distance: _shuffle(batch, value, batch.subgroup_lane + distance),
    "shuffle_xor": lambda batch, value, bits: _shuffle(batch, value, batch.subgroup_lane ^ bits),
    "ballot": _ballot,
    "ballot_equal": _ballot_equal,
    "subgroup_sum": _sum,
    "subgroup_inclusive_sum": _inclusive_sum,
    "subgroup_uniform": lambda batch, value: value,
}
