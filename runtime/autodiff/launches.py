"""The reverse of one launch: filling its stack, if it has one, and running its adjoint kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

from shoal.backends.adjoint.derivative import Derivative, LaunchFacts, depends_on_thread_order, prints
from shoal.backends.adjoint.footprints import Footprints
from shoal.backends.adjoint.interchange import PARTIAL_SUMS, Interchange
from shoal.backends.build import Build
from shoal.backends.interface import Dispatch
from shoal.backends.lower.limits import refuse
from shoal.dsl.ir.nodes import Kernel, Memory, Var
from shoal.dsl.ir.walk import param_offsets
from shoal.dsl.scalars import U32
from shoal.runtime.array.arrays import view_of
from shoal.runtime.array.layout import contiguous
from shoal.runtime.array.transfers import WORD, clear, copy_words
from shoal.runtime.autodiff.generated import GeneratedKernel, packed
from shoal.runtime.autodiff.steps import Adjoints, Cell, Version, copy_of
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import IssuedCommand
from shoal.runtime.device.memory_pool import Storage

MAX_STACK_BYTES = 256 << 20  # for one batch
_FIRST_CAPACITY = 64  # words for each thread
_MAX_FACTS = 256


@functools.lru_cache(4096)
def is_repeatable(kernel: Kernel) -> bool:
    """Whether a second run would give the same results, and go unnoticed."""
    return not depends_on_thread_order(kernel) and not prints(kernel)


@functools.lru_cache(1024)
def adjoint_of(
    kernel: Kernel, inputs: frozenset[Memory], device: Device, group_size: tuple[int, ...] | None
) -> AdjointKernels:
    return AdjointKernels(kernel, Derivative(kernel, inputs, device._target), device, group_size)


_footprints = functools.lru_cache(256)(Footprints)


def footprint(issued: IssuedCommand, memory: Memory, is_write: bool) -> range:
    """The bytes of a buffer that a launch may write, or else read."""
    assert issued.launch and issued.build and isinstance(issued.command, Dispatch)
    kernel, shape = issued.launch.kernel, issued.launch.shape
    integers = _integers(_params(kernel, shape, issued.build, issued.command.params))
    return _footprint(kernel, memory, is_write, shape, tuple(integers.items()))


@functools.lru_cache(4096)
def _footprint(
    kernel: Kernel, memory: Memory, is_write: bool, shape: tuple[int, ...], integers: tuple[tuple[Var, int], ...]
) -> range:
    """The analysis can take milliseconds, and each call of a gradient makes the same launches."""
    return _footprints(kernel).of(memory, is_write, shape, dict(integers))


def _params(kernel: Kernel, shape: Sequence[int], build: Build, block: bytes) -> dict[Var, bytes]:
    """Each parameter of a launch, as it is packed."""
    params = {var: block[start:end] for var, start, end in _fields(build)}
    return params | {axis.size: packed(size) for axis, size in zip(kernel.axes, shape, strict=True)}


def _integers(params: Mapping[Var, bytes]) -> dict[Var, int]:
    return {var: var.type.wrap(int.from_bytes(data, "little")) for var, data in params.items() if var.type.is_int}


class AdjointKernels:
    """A derivative's kernels on one device."""

    def __init__(
        self, kernel: Kernel, derivative: Derivative, device: Device, group_size: tuple[int, ...] | None
    ) -> None:
        self.kernel, self.derivative, self.device = kernel, derivative, device
        self.capacity = _FIRST_CAPACITY  # of the stack, going by the last launch
        self.generated = functools.cache(lambda ir, group=group_size: GeneratedKernel(ir, device, group))
        self._facts: dict[tuple[object, ...], LaunchFacts] = {}

    def facts(self, shape: tuple[int, ...], params: Mapping[Var, bytes]) -> LaunchFacts:
        key = (shape, *[data for var, data in params.items() if var.type.is_int])
        if (facts := self._facts.get(key)) is None:
            if len(self._facts) > _MAX_FACTS:
                self._facts.clear()
            facts = self._facts[key] = self.derivative.facts(shape, _integers(params))
        return facts


class LaunchAdjoint:
    """The reverse of one launch. `versions` are those of its buffers when it began."""

    def __init__(
        self,
        kernels: AdjointKernels,
        shape: tuple[int, ...],
        build: Build,
        block: bytes,
        versions: dict[Memory, Version],
    ) -> None:
        self._kernels, self._shape, self._build, self._block = kernels, shape, build, block
        derivative = kernels.derivative
        self.needs = {memory: versions[memory] for memory in derivative.needed}
        self._cells: dict[Memory, Cell] = {memory: versions[memory].cell for memory in derivative.shadows}
        self._stack: Storage | None = None

    def __call__(self, adjoints: Adjoints) -> None:
        derivative, params, shape = self._kernels.derivative, self._params(), self._shape
        storages = {memory: adjoints.contents(version) for memory, version in self.needs.items()}
        storages |= {derivative.shadows[memory]: adjoints.shadow(cell) for memory, cell in self._cells.items()}
        facts, stack = self._kernels.facts(shape, params), derivative.stack
        if stack is None:
            self._run(facts, shape, storages, params)
        elif self._stack:
            self._run(facts, shape, storages | {stack.memory: self._stack}, params | self._batch(0, 0))
        else:
            first = 0
            while first < shape[0]:
                batch, filled = self._fill(first, facts, storages, params, {})
                self._run(facts, batch, storages | {stack.memory: filled}, params | self._batch(first, 0))
                first += batch[0]

    def run_in_place(self, storages: Mapping[Memory, Storage], before: Mapping[Memory, Storage]) -> None:
        """Does the launch again from what its written buffers held `before`, filling the stack as it goes."""
        params = self._params()
        batch, self._stack = self._fill(0, self._kernels.facts(self._shape, params), storages, params, before)
        if batch != self._shape:
            self._refuse_depth()

    def _run(
        self, facts: LaunchFacts, shape: tuple[int, ...], storages: dict[Memory, Storage], params: dict[Var, bytes]
    ) -> None:
        kernels = self._kernels
        for move, (threads, *values) in facts.moves.items():
            if isinstance(move, Interchange) and move.stage == "first":
                storages = storages | {PARTIAL_SUMS: kernels.device._allocate(threads * move.partial_bytes)}
            moved, own = kernels.derivative.moved(move)
            added = dict(zip(own, map(packed, values), strict=True))
            kernels.generated(moved, None).launch((threads,), storages, params | added)
        if facts.stencil:
            kernels.generated(kernels.derivative.gathered(facts.stencil)).launch(shape, storages, params)
        sweep = kernels.derivative.sweep(facts.private, tuple(facts.moves), facts.stencil)
        groups = math.prod(shape) // sweep.kernel.group_size
        scratch = {memory: kernels.device._allocate(size * groups) for memory, size in sweep.scratch.items()}
        kernels.generated(sweep.kernel).launch(shape, storages | scratch, params)

    def _fill(
        self,
        first: int,
        facts: LaunchFacts,
        storages: Mapping[Memory, Storage],
        params: dict[Var, bytes],
        before: Mapping[Memory, Storage],
    ) -> tuple[tuple[int, ...], Storage]:
        """Runs the forward sweep on as many threads as fit, from `first` on. Gives their shape and their stack.

        Unless the loops have small enough bounds, this reads back how deep the stack had to be, and may try again.
        """
        kernels, shape = self._kernels, self._shape
        derivative, device = kernels.derivative, kernels.device
        assert derivative.stack
        room = min(device.limits.max_array_bytes, MAX_STACK_BYTES) // WORD - 1
        room = device.limits.max_array_bytes // WORD - 1 if derivative.replaces_launch else room
        step, row = kernels.kernel.axes[0].group_size if kernels.kernel.cooperative else 1, math.prod(shape[1:])
        bound = facts.max_depth
        is_bounded = bound is not None and (bound + 1) * math.prod(shape) <= room // 4
        capacity = bound if bound is not None and is_bounded else kernels.capacity
        while True:
            count = min(shape[0] - first, min(room, 2**31 - 1) // ((capacity + 1) * row) // step * step)
            if not count:
                kernels.capacity = _FIRST_CAPACITY
                self._refuse_depth()
            batch, stack = (count, *shape[1:]), device._allocate(WORD * (1 + (capacity + 1) * count * row))
            clear(stack, 0, WORD)
            for memory, saved in before.items():
                copy_words(saved, 0, storages[memory], 0, saved.size & -WORD)
            twins = {twin: copy_of(storages[memory]) for memory, twin in derivative.twins.items()}
            bound_storages = {**storages, **twins, derivative.stack.memory: stack}
            kernels.generated(derivative.forward).launch(batch, bound_storages, params | self._batch(first, capacity))
            if is_bounded or not (needed := int(view_of(stack, contiguous(U32, (1,))).numpy()[0])):
                return batch, stack
            capacity = kernels.capacity = needed + needed // 8
            del stack, twins, bound_storages

    def _batch(self, first: int, capacity: int) -> dict[Var, bytes]:
        stack = self._kernels.derivative.stack
        assert stack
        return {stack.offset: packed(first), stack.capacity: packed(capacity)}

    def _params(self) -> dict[Var, bytes]:
        return _params(self._kernels.kernel, self._shape, self._build, self._block)

    def _refuse_depth(self) -> None:
        kernel = self._kernels.kernel
        refuse(
            f"can't differentiate '{kernel.name}': the values that its loops have to store don't fit in one buffer."
            " Split its longest loop into several launches",
            kernel.span,
        )


@functools.lru_cache(1024)
def _fields(build: Build) -> Sequence[tuple[Var, int, int]]:
    offsets = param_offsets(build.params)
    return list(zip(build.params, offsets, offsets[1:], strict=False))
