"""Result templates: what a captured call returned, as a function that makes the same from a replay of its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.types import TYPED_NUMBERS
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.array.dtypes import to_host_value
from shoal.runtime.array.layout import Layout
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.command_graph import Capture, ReadBack
from shoal.stdlib.core.call_signatures import Signature, aggregate_type_of
from shoal.stdlib.core.expressions import Expression
from shoal.stdlib.core.fusion import storage_for

# Makes part of a result, from the call's signature, the template's storages in its replay, and the bytes read back.
Maker: TypeAlias = Callable[[Signature, list[Storage], list[memoryview]], Any]


class ResultTemplate:
    """`arguments` are the arrays that the call was given, in the order of its signature's."""

    def __init__(self, returned: object, arguments: Sequence[object], capture: Capture) -> None:
        self._arguments, self._constants = arguments, capture.constants
        self._rebound = {*capture.parameters, *capture.allocations}
        self._read_backs: Iterator[tuple[int, ReadBack]] = enumerate(capture.read_backs)
        self.deferred: set[Storage] = set()  # in the result
        self.storages: list[Storage] = []  # that the result has, or that its deferred arrays read
        self.is_complete = True  # all of the result follows from a replay
        self.make = self._maker(returned)
        self.is_complete &= next(self._read_backs, None) is None

    def _maker(self, value: object) -> Maker:
        if value is None:
            return lambda *given: None
        if isinstance(value, tuple | list):
            makers, rebuild = [*map(self._maker, value)], getattr(type(value), "_make", type(value))
            return lambda *given: rebuild([make(*given) for make in makers])
        if isinstance(value, Array):
            return self._array_maker(value)
        k, read_back = next(self._read_backs, (0, None))
        if isinstance(value, TYPED_NUMBERS) and read_back and read_back.size == value.nbytes:
            dtype = value.dtype
            return lambda signature, storages, read: np.frombuffer(read[k], dtype)[0]
        if (element := aggregate_type_of(value)) and read_back and read_back.size == element.size:
            return lambda signature, storages, read: to_host_value(np.frombuffer(read[k], np.uint8), element)
        self.is_complete = False
        return lambda *given: None

    def _array_maker(self, array: Array) -> Maker:
        if places := [k for k, argument in enumerate(self._arguments) if argument is array]:
            return lambda signature, storages, read: signature.arrays[places[0]][0]
        if array._plain is not array:
            make_plain, rewrap = self._array_maker(array._plain), array._rewrap
            return lambda *given: rewrap(make_plain(*given))
        storage, layout = array._storage, array._layout
        if type(storage.computation) is Expression and storage not in self.deferred:
            self.deferred.add(storage)
            return self._deferred_maker(storage.computation, storage.size, layout)
        self.is_complete &= storage not in self._constants  # which the caller could change
        k = self._place_of(storage)
        return lambda signature, storages, read: _wrap(storages[k], layout)

    def _deferred_maker(self, expression: Expression, size: int, view: Layout) -> Maker:
        formula, numbers, layout = expression.formula, expression.numbers, expression.layout
        places = [(self._place_of(storage), own) for storage, own in expression.leaves]

        def make(signature: Signature, storages: list[Storage], read: list[memoryview]) -> Array:
            leaves = tuple([(storages[k], own) for k, own in places])
            return _wrap(storage_for(Expression(formula, leaves, numbers, layout, ()), signature.device, size), view)

        return make

    def _place_of(self, storage: Storage) -> int:
        self.is_complete &= storage in self._rebound or storage in self._constants
        self.storages.append(storage)
        return len(self.storages) - 1
