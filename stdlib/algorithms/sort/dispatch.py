"""Chooses how to sort: by radix or by merging, and whether values travel with the keys or are gathered afterwards."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.radix_sort.dispatch import max_columns, radix_sort
from shoal.stdlib.algorithms.sort_common.columns import can_bind, gather_into, positions, source_columns, stored
from shoal.stdlib.algorithms.sort_common.policies import RADIX
from shoal.stdlib.collectives.tile_load import registers_for
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.operands import LibraryCall, Output, columns_of
from shoal.stdlib.core.ordering import IndirectOrder, Order, has_complex
from shoal.stdlib.core.views import Input, Map, Take, Zip, element_of

_MAX_KEY_WORDS = 8  # wider keys stay where they are, and their indices are sorted
_MAX_VALUE_BYTES = 8  # wider values are cheaper to gather once than to move in every pass
_MAX_ROW_BYTES = 16


@dataclass(slots=True)
class SortDispatch:
    """One sort of each row of `length` keys, or else of each segment of `offsets`."""

    call: LibraryCall
    order: Order
    key_type: ValueType
    length: int
    offsets: Input | None = None

    def run(
        self, keys: Input, keys_out: Output | None, values: Input | None = None, values_out: Output | None = None
    ) -> None:
        """`keys_out` is None if only the values are wanted. An output is its own source, or apart from all sources."""
        order = self.order
        if order.key is not None:  # computed once, and the elements become values
            computed = Map(keys, order.key, self.key_type)
            plain = SortDispatch(
                self.call, Order(None, order.less, order.descending), self.key_type, self.length, self.offsets
            )
            if keys_out is None:
                plain.run(computed, None, values, values_out)
            elif values is None:
                plain.run(computed, None, keys, keys_out)
            else:
                plain._by_gathering(computed, None, [(keys, keys_out), (values, values_out)])
            return
        policy = RADIX.pick(self.call.device._target)
        shortest = policy.shortest if self.length == keys.shape[0] else policy.shortest_row
        is_radix = order.less is None and self.offsets is None and self.length >= shortest
        is_radix = is_radix and not has_complex(self.key_type)
        if values is not None and not _moves_with_keys(values, is_radix):
            self._by_gathering(keys, keys_out, [(values, values_out)])
        elif is_radix:
            self._by_radix(keys, keys_out, values, values_out)
        else:
            self._by_merging(keys, keys_out, values, values_out)

    def _by_gathering(self, keys: Input, keys_out: Output | None, moves: list[tuple[Input, Output | None]]) -> None:
        """Sorts indices along with the keys, and then gathers each source of `moves` into its output."""
        indices = self._indices(keys)
        self.run(keys, keys_out, positions(keys.shape[0]), indices)
        for source, output in moves:
            if output is not None:
                gather_into(self.call, output, source, indices)

    def _by_radix(self, keys: Input, keys_out: Output | None, values: Input | None, values_out: Output | None) -> None:
        """With more columns than a pass can move, sorts indices by one key column at a time, the last first."""
        call, n = self.call, keys.shape[0]
        key_columns = source_columns(call, keys)
        sources = key_columns if values is None else key_columns + source_columns(call, values)
        if len(sources) <= 2 or (
            len(sources) <= max_columns(call.device) and sum(element_of(s).size for s in sources) <= _MAX_ROW_BYTES
        ):
            targets = columns_of(call.allocate((n,), self.key_type) if keys_out is None else keys_out)
            self._sort_rows(
                sources, targets if values_out is None else targets + columns_of(values_out), len(key_columns)
            )
            return
        indices = self._indices(keys)
        for number, column in enumerate(reversed(key_columns)):
            scratch = empty(n, element_of(column), device=call.device)
            self._sort_rows(
                [Take(column, indices), indices] if number else [column, positions(n)], [scratch, indices], 1
            )
        self._gather(indices, keys, keys_out, values, values_out)

    def _sort_rows(self, sources: list[Input], targets: list[Array], key_count: int) -> None:
        if self.length == sources[0].shape[0]:
            radix_sort(sources, targets, key_count, self.order.descending)
            return
        arrays: list[Any] = [stored(self.call, source) for source in sources]
        for start in range(0, len(targets[0]), self.length):
            row = slice(start, start + self.length)
            radix_sort([a[row] for a in arrays], [t[row] for t in targets], key_count, self.order.descending)

    def _by_merging(
        self, keys: Input, keys_out: Output | None, values: Input | None, values_out: Output | None
    ) -> None:
        from shoal.stdlib.algorithms.merge.merge_sort import merge_sort  # which a first radix sort need not wait for

        call, n = self.call, keys.shape[0]
        if registers_for(self.key_type) <= _MAX_KEY_WORDS:
            outputs = (call.allocate((n,), self.key_type) if keys_out is None else keys_out, values_out)
            written = sum(len(columns_of(output)) for output in outputs if output is not None)
            can_start = can_bind(call.device, (keys, values, self.offsets), self.order, written + 1)
            if can_start and can_bind(call.device, (), self.order, 2 * written + 1):
                merge_sort(call, (keys, values), outputs, self.order, self.length, self.offsets)
                return
        indices, order = self._indices(keys), IndirectOrder(stored(call, keys), self.order)
        merge_sort(call, (positions(n), None), (indices, None), order, self.length, self.offsets)
        self._gather(indices, keys, keys_out, values, values_out)

    def _indices(self, keys: Input) -> Array:
        return empty(keys.shape, I32, device=self.call.device)

    def _gather(
        self, indices: Array, keys: Input, keys_out: Output | None, values: Input | None, values_out: Output | None
    ) -> None:
        if keys_out is not None:
            gather_into(self.call, keys_out, keys, indices)
        if values is not None and values_out is not None:
            gather_into(self.call, values_out, values, indices)


def _moves_with_keys(values: Input, is_radix: bool) -> bool:
    """Whether the values are small and flat enough to be moved in every pass."""
    element = element_of(values)
    if len(values.shape) != 1:
        return False
    if isinstance(element, Scalar):
        return True
    has_only_scalars = type(values) is Zip and all(isinstance(item, Scalar) for item in element.items)
    return element.size <= _MAX_VALUE_BYTES and (has_only_scalars or not is_radix)
