"""Runs one kernel over a grid, a batch of groups at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from shoal.backends.interface import Groups, Shader
from shoal.backends.lower import queries
from shoal.backends.sim.batch import Batch
from shoal.backends.sim.routine import Routine
from shoal.backends.sim.sanitizer import Sanitizer, summarize_accesses
from shoal.backends.sim.storage import SimBuffer
from shoal.backends.sim.threads import ThreadNames, id_function
from shoal.dsl.diagnostics import ShoalError
from shoal.dsl.ir.nodes import Access, Function, Memory
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.ir.walk import param_offsets
from shoal.dsl.scalars import BOOL
from shoal.dsl.target import Target

_BATCH_LANES = 1 << 14  # enough to hide NumPy's cost for each call, and few enough to stay in cache
_BATCH_BYTES = 16 << 20  # of shared and local arrays
# Work that is quadratic in the batch: tiles that all look back at once, and lanes that all retry one compare-and-swap.
_LOOK_BACK_GROUPS = 32
_CAS_LANES = 1 << 10
_SHUFFLED_GROUPS = 3


class SimProgram:
    """`keep` is told of an error that ends a launch."""

    def __init__(
        self,
        shader: Shader,
        target: Target,
        keep: Callable[[ShoalError], None],
        sanitize: bool,
        shuffler: np.random.Generator | None,
    ) -> None:
        self._kernel = kernel = shader.kernel
        self._group_size = shader.group_size
        self._keep = keep
        self._shuffler = shuffler
        self._routine = Routine(Function(kernel.name, kernel.params, (), kernel.body), {})
        self._offsets = param_offsets(kernel.params)[:-1]
        accesses = queries.accesses(kernel.body)
        self._usages = summarize_accesses(accesses, packs_bytes=not target.has("narrow_storage")) if sanitize else None
        self._written = {access.memory for access in accesses if queries.writes(access)}
        self._array_bytes = {
            memory: memory.length * memory.element.size * (self._group_size if memory.space == "local" else 1)
            for memory in (access.memory for access in accesses)
            if memory.space != "buffer" and memory.element
        }
        self._batch_groups = self._choose_batch_groups(accesses)

    def launch(self, groups: Groups, buffers: Sequence[SimBuffer], params: bytes) -> None:
        bound = dict(zip(self._kernel.buffers, buffers, strict=True))
        try:
            with np.errstate(all="ignore"):
                self._run(groups, bound, self._unpack(params))
        except ShoalError as error:
            self._keep(error.with_traceback(None))
            for memory, storage in bound.items():
                if memory in self._written:  # what it didn't get to write is no second error
                    storage.written = None

    def _run(self, grid: Groups, buffers: dict[Memory, SimBuffer], args: list[Values]) -> None:
        def new_batch(groups: Values) -> Batch:
            return Batch(grid, groups, self._group_size, self._kernel.subgroup_size, names)

        def global_ids(groups: Values) -> list[Values]:
            batch = new_batch(groups)
            return [batch.per_lane(ids) for ids in self._id_routine(batch, args)] if self._id_routine else []

        names = ThreadNames(global_ids, shows_groups=self._kernel.cooperative)
        sanitizer = None
        for groups in self._schedule(math.prod(grid)):
            batch = new_batch(groups)
            batch.storage.update(buffers)
            for memory, size in self._array_bytes.items():
                is_local = memory.space == "local"
                tracked = self._usages is not None and not is_local
                batch.storage[memory] = SimBuffer(size * len(groups), tracked=tracked, zeroed=is_local)
            if self._usages is not None:
                sanitizer = sanitizer or Sanitizer(
                    self._usages, batch, dict(zip(self._kernel.params, args, strict=True))
                )
                batch.sanitizer = sanitizer
                sanitizer.start_batch(batch)
            try:
                self._routine(batch, args)
            finally:
                batch.sanitizer = None  # a cycle would keep the shadow memory until the next collection

    def _schedule(self, count: int) -> Iterator[Values]:
        order = None if self._shuffler is None else self._shuffler.permutation(count)
        for start in range(0, count, self._batch_groups):
            stop = min(start + self._batch_groups, count)
            yield np.arange(start, stop) if order is None else order[start:stop]

    def _choose_batch_groups(self, accesses: Sequence[Access]) -> int:
        limits = [_BATCH_LANES // self._group_size, _BATCH_BYTES // max(1, sum(self._array_bytes.values()))]
        if self._shuffler is not None:
            limits.append(_SHUFFLED_GROUPS)
        if any(access.kind == "atomic_cas" for access in accesses):
            limits.append(_CAS_LANES // self._group_size)
        if self._kernel.cooperative and any(access.kind == "atomic_load" for access in accesses):
            limits.append(_LOOK_BACK_GROUPS)
        return max(1, min(limits))

    def _unpack(self, params: bytes) -> list[Values]:
        return [
            np.bool_(params[offset]) if param.type is BOOL else np.frombuffer(params, param.type.dtype, 1, offset)[0]
            for param, offset in zip(self._kernel.params, self._offsets, strict=True)
        ]

    @cached_property
    def _id_routine(self) -> Routine | None:
        function = id_function(self._kernel)
        return Routine(function, {}) if function else None
