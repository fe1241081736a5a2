"""The transpose of a stencil: a gather in place of a scatter.

In `v[i] = u[i - 1] + u[i + 1]` each thread loads its neighbours' elements, so in reverse it would add to each,
atomically. Such additions move to a kernel in which a thread computes again the terms that its neighbours have for one
element, and makes one addition.

Which neighbour has which term is a guess, from the addresses in the middle of the grid. Each term is still computed by
exactly one thread, and one that turns out to have another address is added there. So any guess is right, and clamped
and periodic edges need no rules.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from shoal.backends.adjoint.affine import AffineAnalysis
from shoal.backends.adjoint.slices import Slicer, SliceRewriter
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Axis, If, Op, Var
from shoal.dsl.ir.walk import memories, walk

MIN_THREADS = 1 << 14  # from which a second kernel pays
_MAX_REACH = 4  # threads along an axis
_LOAD_COST, _ATOMIC_COST = 4, 24  # in operations on floats

Shift: TypeAlias = tuple[int, ...]


class Tap(NamedTuple):
    """An addition whose address is the one that `anchor` has in the thread that lies `shift` further on."""

    addition: Access
    anchor: Access
    shift: Shift


Stencil: TypeAlias = tuple[Tap, ...]


class _Address(NamedTuple):
    """An index in the middle of the grid, and its steps from there along each axis."""

    start: int
    slopes: tuple[int, ...]


def find_stencil(
    slicer: Slicer, additions: Sequence[Access], shape: Sequence[int], params: Mapping[Var, int]
) -> Stencil:
    """Those of the additions that are worth gathering in this launch."""
    additions = [each for each in additions if not slicer.loops_around(each) and slicer.is_hoistable(each.index)]
    if math.prod(shape) < MIN_THREADS or len(additions) < 2:
        return ()
    addresses = _addresses(slicer, additions, shape, params)
    anchored: dict[Access, list[Tap]] = {}
    for addition, address in addresses.items():
        if not slicer.is_separable(addition):
            continue
        for anchor, taps in anchored.items():
            if _field(anchor) == _field(addition) and (shift := _shift(addresses[anchor], address, shape)):
                taps.append(Tap(addition, anchor, shift))
                break
        else:
            anchored[addition] = [Tap(addition, addition, (0,) * len(shape))]
    shared = [taps for taps in anchored.values() if len(taps) > 1]
    stencil = tuple(tap for taps in shared for tap in taps)
    return stencil if _cost(slicer, stencil) <= _ATOMIC_COST * (len(stencil) - len(shared)) else ()


def _field(access: Access) -> tuple[object, ...]:
    return access.memory, access.element, access.stride, access.offset


def _addresses(
    slicer: Slicer, additions: Sequence[Access], shape: Sequence[int], params: Mapping[Var, int]
) -> dict[Access, _Address]:
    axes, indices = slicer.kernel.axes, []
    for stepped in (None, *axes):
        analysis = AffineAnalysis(slicer.kernel, slicer.definitions, shape, params)
        for axis, size in zip(axes, shape, strict=True):
            position = size // 2 + (axis is stepped)
            analysis.assume(axis.thread, position, position)
        indices.append([analysis.of(addition.index).low for addition in additions])
    return {
        addition: _Address(start, tuple(index - start for index in further))
        for addition, start, *further in zip(additions, *indices, strict=True)
    }


def _shift(anchor: _Address, address: _Address, shape: Sequence[int]) -> Shift | None:
    rest, shift = address.start - anchor.start, [0] * len(shape)
    for axis, slope in sorted(enumerate(anchor.slopes), key=lambda pair: -abs(pair[1])):
        if slope and abs(steps := round(rest / slope)) <= min(_MAX_REACH, shape[axis] - 1):
            shift[axis], rest = steps, rest - steps * slope
    return tuple(shift) if address.slopes == anchor.slopes and not rest else None


def _by_shift(stencil: Stencil) -> dict[Shift, list[Access]]:
    groups: dict[Shift, list[Access]] = defaultdict(list)
    for tap in stencil:
        groups[tap.shift].append(tap.addition)
    return groups


def _cost(slicer: Slicer, stencil: Stencil) -> int:
    """Of computing the terms a shift at a time, beyond that of computing them together."""

    def cost_of(additions: Sequence[Access]) -> int:
        statements = list(walk(slicer.slice_of(additions)))
        loads = sum(isinstance(each, Access) for each in statements) - len(additions)
        return _LOAD_COST * loads + sum(isinstance(each, Op) and each.results[0].type.is_float for each in statements)

    return sum(map(cost_of, _by_shift(stencil).values())) - cost_of([tap.addition for tap in stencil])


class Gathered(SliceRewriter):
    """The kernel for a stencil. It has the grid of the reverse sweep, and neighbours wrap around its edges."""

    def __init__(self, slicer: Slicer, stencil: Stencil) -> None:
        super().__init__(slicer)
        kernel, builder = slicer.kernel, self.builder
        self._axes, self._anchors = kernel.axes, {tap.addition: tap.anchor for tap in stencil}
        self._slices = {shift: slicer.slice_of(additions) for shift, additions in _by_shift(stencil).items()}
        known: dict[Atom, Atom] = {}
        self._indices = {anchor: self.hoisted(anchor.index, known) for anchor in dict.fromkeys(self._anchors.values())}
        self._sums = {anchor: self.new_sum(anchor) for anchor in self._indices}

        is_inside: Atom = TRUE
        for axis, steps in zip(kernel.axes, zip(*self._slices, strict=True), strict=True):
            is_inside = builder.op("and", is_inside, builder.with_number("ge", axis.thread, max(steps)))
            end = builder.with_number("add", axis.size, min(steps))
            is_inside = builder.op("and", is_inside, builder.op("lt", axis.thread, end))
        with builder.block() as inside:
            self._gather(wraps=False)
        with builder.block() as at_edges:
            self._gather(wraps=True)
        builder.body.append(If(is_inside, inside, at_edges, kernel.span))

        for anchor, total in self._sums.items():
            self.flush(total, anchor, self._indices[anchor])
        buffers = tuple(memories(builder.body, "buffer"))
        self.result = replace(kernel, name=f"{kernel.name}_gathered", buffers=buffers, body=builder.body)

    def _gather(self, wraps: bool) -> None:
        for shift, body in self._slices.items():
            pairs = zip(self._axes, shift, strict=True)
            with self.renaming({axis.thread: self._neighbour(axis, -step, wraps) for axis, step in pairs}):
                self.statements(body)

    def _neighbour(self, axis: Axis, step: int, wraps: bool) -> Atom:
        builder = self.builder
        position = builder.with_number("add", axis.thread, step)
        if wraps and step:
            wrapped = builder.op("sub" if step > 0 else "add", position, axis.size)
            is_past = builder.op("ge", position, axis.size) if step > 0 else builder.with_number("lt", position, 0)
            position = builder.op("select", is_past, wrapped, position)
        return position

    def access(self, access: Access) -> None:
        if not (anchor := self._anchors.get(access)):
            super().access(access)
            return
        builder, index = self.builder, self.atom(access.index)
        is_expected = TRUE if access is anchor else builder.op("eq", index, self._indices[anchor])
        self.add_term(self._sums[anchor], access, is_expected)
        if is_expected != TRUE:
            guard = builder.op("and", builder.op("not", is_expected), self.atom(access.guard))
            stray = replace(access, results=(Var(access.element),), args=self.atoms(access.args))
            builder.body.append(replace(stray, index=index, guard=guard))
