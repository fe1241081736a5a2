"""The range of a buffer's bytes that one launch can reach, as its indices and their bounds checks show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from shoal.backends.adjoint.affine import AffineAnalysis, definitions_in
from shoal.backends.lower.queries import accesses, width, writes
from shoal.dsl.ir.nodes import Access, Atom, Const, Kernel, Memory, Op, Var


class Footprints:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._definitions, self._accesses = kernel, definitions_in(kernel), accesses(kernel.body)

    def of(self, memory: Memory, is_write: bool, shape: Sequence[int], params: Mapping[Var, int]) -> range:
        """The bytes that it may write, or else those that it may read."""
        launch = AffineAnalysis(self._kernel, self._definitions, shape, params)
        ends: list[int] = []
        for access in self._accesses:
            if access.memory is memory and (writes(access) if is_write else access.kind != "store"):
                ends += self._ends(access, launch, AffineAnalysis(self._kernel, self._definitions, shape, params))
        return range(min(ends, default=0), max(ends, default=0))

    def _ends(self, access: Access, launch: AffineAnalysis, guarded: AffineAnalysis) -> tuple[int, int]:
        for index, size in self._checks(access.guard):
            low, high = launch.bounds(launch.of(index))
            low, high = max(low, 0), min(high, launch.bounds(launch.of(size))[1] - 1)
            guarded.assume(index, low, high)
            # An address adds the constant of `i + 1` last, so it is `i` that it mentions.
            if (op := self._operation(index, "add")) and isinstance(constant := op.args[1], Const):
                guarded.assume(op.args[0], low - constant.value, high - constant.value)
        low, high = (end * access.stride + access.offset for end in guarded.bounds(guarded.of(access.index)))
        return low, high + width(access) * access.element.size

    def _checks(self, guard: Atom) -> Iterator[tuple[Atom, Atom]]:
        """Each `0 <= index < size` that the guard implies, which the front end writes as one unsigned comparison."""
        if both := self._operation(guard, "and"):
            for part in both.args:
                yield from self._checks(part)
        elif (less := self._operation(guard, "lt")) and less.args[0].type.kind == "u":
            index, size = (self._operation(side, "cast") for side in less.args)
            if index and size and index.args[0].type.size == index.results[0].type.size and size.args[0].low >= 0:
                yield index.args[0], size.args[0]

    def _operation(self, atom: Atom, name: str) -> Op | None:
        op = self._definitions.get(atom)
        return op if isinstance(op, Op) and op.name == name and not any(arg.mutable for arg in op.args) else None
