"""Fits subgroup operations to the hardware: folded away for one lane, or confined to a part of a wider subgroup."""

from dataclasses import replace

from shoal.backends.lower.limits import refuse
from shoal.backends.lower.queries import SUBGROUP_OPERATIONS, operation_names
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Atom, Const, Kernel, Op
from shoal.dsl.scalars import I32, U32
from shoal.dsl.target import Target

_CONSTANTS = {"ballot_equal": Const(U32, 1), "hardware_lane": Const(I32, 0), "hardware_width": Const(I32, 1)}
_OPERATIONS = SUBGROUP_OPERATIONS.union(_CONSTANTS)


def lower_subgroups(kernel: Kernel, target: Target) -> Kernel:
    """Afterwards `subgroup_size` is above 1 only if the kernel relies on it."""
    if not operation_names(kernel.body) & _OPERATIONS:
        return replace(kernel, subgroup_size=1)
    if kernel.subgroup_size == 1:
        return _SingleLane().kernel(kernel)
    if kernel.subgroup_size != target.subgroup_size:
        sizes = f"{kernel.subgroup_size} threads, and this device's have {target.subgroup_size}"
        refuse(f"the kernel '{kernel.name}' was compiled for subgroups of {sizes}", kernel.span)
    return _Partitioned(kernel.subgroup_size).kernel(kernel) if target.has("wider_subgroups") else kernel


class _SingleLane(Rewriter):
    def op(self, op: Op) -> None:
        if op.name not in _OPERATIONS:
            super().op(op)
        elif op.results:
            (result,) = op.results
            self.bind(result, _CONSTANTS.get(op.name) or self.builder.cast(self.atom(op.args[0]), result.type))


class _Partitioned(Rewriter):
    """Makes each aligned run of `width` lanes a subgroup, like the `width` argument of CUDA's shuffles.

    Relative shuffles stay as they are, since a source outside the subgroup gives an arbitrary value anyway. Afterwards
    `ballot` means the 32 bits of the hardware's ballot that include the caller's.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width
        self._distances = [1 << step for step in range(width.bit_length() - 1)]

    def op(self, op: Op) -> None:
        rewrite = {
            "shuffle": self._shuffle,
            "ballot": self._ballot,
            "ballot_equal": self._ballot_equal,
            "subgroup_sum": self._sum,
            "subgroup_inclusive_sum": self._inclusive_sum,
        }.get(op.name)
        if rewrite:
            self.bind(op.results[0], rewrite(*self.atoms(op.args)))
        else:
            super().op(op)

    def _lane_bits(self, mask: int) -> Atom:
        return self.builder.with_number("and", self.builder.op("hardware_lane"), mask)

    def _shuffle(self, *args: Atom) -> Atom:
        value, lane = args
        return self.builder.op("shuffle", value, self.builder.op("or", self._lane_bits(-self._width), lane))

    def _ballot(self, *args: Atom) -> Atom:
        builder = self.builder
        word = builder.op("ballot", *args)
        if self._width == U32.bits:
            return word
        first = builder.cast(self._lane_bits(U32.bits - self._width), U32)
        return builder.with_number("and", builder.op("shr", word, first), (1 << self._width) - 1)

    def _ballot_equal(self, *args: Atom) -> Atom:
        votes = self._ballot(*args)
        return self.builder.op("select", *args, votes, self.builder.op("not", votes))

    def _sum(self, *args: Atom) -> Atom:
        """Butterfly all-reduce."""
        builder, (total,) = self.builder, args
        for distance in self._distances:
            total = builder.op("add", total, builder.op("shuffle_xor", total, Const(I32, distance)))
        return total

    def _inclusive_sum(self, *args: Atom) -> Atom:
        """Kogge-Stone scan."""
        builder, (total,), lane = self.builder, args, self._lane_bits(self._width - 1)
        for distance in self._distances:
            longer = builder.op("add", total, builder.op("shuffle_up", total, Const(I32, distance)))
            total = builder.op("select", builder.with_number("ge", lane, distance), longer, total)
        return total
