"""Loads, stores and atomics: their addresses, their bounds, and the moving of data."""

from __future__ import annotations

import numpy as np

from shoal.backends.interface import BUFFER_ALIGNMENT
from shoal.backends.sim.atomics import apply_atomic
from shoal.backends.sim.batch import Batch, Frame, LaneMask, Step
from shoal.dsl.diagnostics import BoundsError
from shoal.dsl.ir.nodes import Access
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.scalars import BOOL, U8


def access_step(access: Access, targets: list[int], args: list[int], index: int, guard: int, is_read: bool) -> Step:
    """`is_read` says whether anything uses the results."""
    memory, kind = access.memory, access.kind
    dtype = (U8 if access.element is BOOL else access.element).dtype  # any nonzero byte is true
    width = max(len(targets), len(args)) if kind in ("load", "store") else 1
    locate = _Addresses(access, width).locate
    outputs = [(target, result.type.dtype) for target, result in zip(targets, access.results, strict=True)]
    loads, stores = kind in ("load", "atomic_load"), kind in ("store", "atomic_store")
    is_checked = memory.space != "local"
    needs_contents = not stores and (is_read or kind != "atomic_exchange")

    def step(frame: Frame) -> None:
        batch = frame[0]
        lanes = batch.active.where(frame[guard])
        if lanes is None:
            for target, result_dtype in outputs:
                frame[target] = result_dtype.type(0)
            return
        view = batch.storage[memory].view(dtype)
        elements = locate(batch, lanes, lanes.pick(frame[index]), len(view))
        if is_checked and batch.sanitizer:
            batch.sanitizer.check(access, lanes, elements, width, needs_contents)

        if loads:
            found = [view[elements + k] if k else view[elements] for k in range(width)]
        else:
            values = [lanes.pick(frame[arg]).astype(dtype, copy=False) for arg in args]
            if stores:
                for k, value in enumerate(values):
                    view[elements + k if k else elements] = value[-1] if value.ndim > elements.ndim else value
                return
            found = [apply_atomic(kind, view, elements, values, lanes.count, is_read)]
            if not is_read:
                return
        for (target, result_dtype), value in zip(outputs, found, strict=True):
            if access.element is BOOL:
                value = value != 0
            if value.ndim or lanes is not batch.active:
                value = lanes.spread(value)
            frame[target] = value if value.dtype is result_dtype else value.astype(result_dtype)

    return step


class _Addresses:
    """Turns an access's indices into positions in its storage, counted in elements."""

    def __init__(self, access: Access, width: int) -> None:
        self._access = access
        self._width = width
        self._size = size = access.element.size
        self._alignment = size if width & width - 1 else min(size * width, BUFFER_ALIGNMENT)
        self._is_aligned = access.stride % self._alignment == 0 and access.offset % self._alignment == 0
        self._scale, self._shift = access.stride // size, access.offset // size
        self.locate = {"buffer": self._in_buffer, "shared": self._in_shared, "local": self._in_local}[
            access.memory.space
        ]

    def _in_buffer(self, batch: Batch, lanes: LaneMask, index: Values, length: int) -> Values:
        access = self._access
        elements = index.astype(np.int64)
        if self._is_aligned:
            if self._scale != 1:
                elements = elements * self._scale
            if self._shift:
                elements = elements + self._shift
        else:
            addresses = elements * access.stride + access.offset
            if np.count_nonzero(misaligned := addresses & self._alignment - 1):
                position = int((misaligned != 0).argmax())
                problem = f"byte {addresses.flat[position]}, which isn't a multiple of {self._alignment}"
                raise self._error(batch, lanes, position, problem)
            elements = addresses // self._size
        position_outside = _first_outside(elements, length - self._width + 1)
        if position_outside is not None:
            size = len(batch.storage[access.memory].data)
            problem = f"byte {elements.flat[position_outside] * self._size}, outside its {size} bytes"
            raise self._error(batch, lanes, position_outside, problem)
        return elements

    def _in_shared(self, batch: Batch, lanes: LaneMask, index: Values, length: int) -> Values:
        elements = self._in_array(batch, lanes, index)
        if len(batch.groups) == 1:
            return elements
        return lanes.pick(batch.group_index) * self._access.memory.length + elements

    def _in_local(self, batch: Batch, lanes: LaneMask, index: Values, length: int) -> Values:
        return self._in_array(batch, lanes, index) * batch.size + lanes.indices

    def _in_array(self, batch: Batch, lanes: LaneMask, index: Values) -> Values:
        elements, length = index.astype(np.int64), self._access.memory.length
        if self._width > 1:
            elements = elements * self._width
        position = _first_outside(elements, length)
        if position is not None:
            raise self._error(batch, lanes, position, f"index {elements.flat[position]}, outside its {length} elements")
        return elements

    def _error(self, batch: Batch, lanes: LaneMask, position: int, problem: str) -> BoundsError:
        access = self._access
        what = access.element.name if self._width == 1 else f"{self._width} x {access.element.name}"
        return BoundsError(
            f"{access.kind} of {what} in {access.memory.space} '{access.memory.name}' at {problem},"
            f" by {batch.describe(lanes.indices[position])}\n{access.span.blamed().show()}"
        )


def _first_outside(elements: Values, limit: int) -> int | None:
    if not elements.ndim:
        return None if 0 <= elements < limit else 0
    unsigned = elements.view(np.uint64)
    if unsigned.item(unsigned.argmax()) < limit:
        return None
    return int(((elements < 0) | (elements >= limit)).argmax())
