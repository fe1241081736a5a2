"""The last step for accesses to buffers: gives each buffer one type where it needs one, or else shortens addresses."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower.queries import accesses, is_atomic, width
from shoal.backends.lower.rewrite import Rewriter, like
from shoal.dsl.ir.nodes import Access, Atom, Const, Kernel, Memory
from shoal.dsl.scalars import I32, U32, unsigned
from shoal.dsl.target import Target

_MAX_OFFSET = 1 << 22  # what load instructions have room for


def lower_bindings(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("typed_bindings"):
        return _OffsetFolder().kernel(kernel)
    by_memory: dict[Memory, list[Access]] = defaultdict(list)
    for access in accesses(kernel.body):
        by_memory[access.memory].append(access)
    typed = {buffer: _typed(buffer, by_memory[buffer], target) for buffer in kernel.buffers}
    return replace(_TypedBindings(typed).kernel(kernel), buffers=tuple(typed.values()))


def _typed(buffer: Memory, found: Sequence[Access], target: Target) -> Memory:
    elements = {access.element for access in found} or {U32}
    element = elements.pop() if len(elements) == 1 else unsigned(elements.pop())
    widest = max(map(width, found), default=1)
    stores = [width(access) for access in found if access.kind == "store"]
    if any(map(is_atomic, found)):
        widest = 1
    elif not target.has("component_stores"):
        # Storing a component may rewrite the whole vector, which is harmless only if no other thread stores to that.
        widest = min([widest, *(each for each in stores if each > 1 or not buffer.has_private_vectors)])
    return replace(buffer, element=element, width=widest)


class _TypedBindings(Rewriter):
    def __init__(self, typed: dict[Memory, Memory]) -> None:
        super().__init__()
        self._typed = typed

    def _aligned(self, access: Access, size: int) -> tuple[Atom, int, int]:
        """The same address, with a stride and an offset that are multiples of `size`."""
        builder, index, stride, offset = self.builder, self.atom(access.index), access.stride, access.offset
        unit = math.gcd(stride, offset, size)
        if unit == size:
            return index, stride, offset
        position = builder.with_number("mul", index, stride // unit)
        position = builder.with_number("add", position, offset % size // unit)
        index = builder.with_number("native_shr", position, (size // unit).bit_length() - 1)
        return index, size, offset - offset % size

    def access(self, access: Access) -> None:
        memory = self._typed.get(access.memory)
        if memory is None:
            super().access(access)
            return
        builder, element, count = self.builder, memory.element, width(access)
        assert element
        step = memory.width if count >= memory.width else 1
        index, stride, offset = self._aligned(access, step * element.size)
        if is_atomic(access):
            atomic = replace(self.translated(access), memory=memory, index=index, stride=stride, offset=offset)
            builder.body.append(atomic)
            return
        for first in range(0, count, step):
            results = access.results[first : first + step]
            loaded = tuple(like(result, element) for result in results)
            stored = self.atoms(access.args[first : first + step])
            args = tuple(builder.bitcast(builder.cast(arg, access.element), element) for arg in stored)
            address = index, stride, offset + first * element.size
            builder.body.append(Access(access.kind, loaded, args, memory, element, *address, span=access.span))
            for result, value in zip(results, loaded, strict=True):
                self.bind(result, builder.cast(builder.bitcast(value, access.element), result.type))


class _OffsetFolder(Rewriter):
    """Moves a constant from an index to the offset, so that neighbouring accesses share one 64-bit address.

    Adding a positive constant either is exact or wraps to a negative index, which no access may have.
    """

    def access(self, access: Access) -> None:
        if 0 <= access.offset < access.stride and not isinstance(access.index, Const):
            base, constant = self.builder.split_constant(access.index)
            shift = constant * access.stride
            if base.type is I32 and 0 < shift < _MAX_OFFSET and shift % (width(access) * access.element.size) == 0:
                access = replace(access, index=base, offset=access.offset + shift)
        self.builder.body.append(access)
