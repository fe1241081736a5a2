"""Splits unguarded buffer accesses into sizes that the hardware moves, and emulates those of 8, 16 and 64 bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower import words
from shoal.backends.lower.limits import refuse
from shoal.backends.lower.queries import accesses, is_atomic, width
from shoal.backends.lower.rewrite import Rewriter, like
from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.ir.nodes import Access, Atom, Const, Kernel, Memory, Var
from shoal.dsl.scalars import I32, U32
from shoal.dsl.target import Target


def split_wide_accesses(kernel: Kernel, target: Target) -> Kernel:
    found = [access for access in accesses(kernel.body) if access.memory.space == "buffer"]
    if all(access.element.size == 4 and width(access) in (1, 2, 4) for access in found):
        return kernel
    halved = {
        access.memory
        for access in found
        if not target.has("i64") or (target.has("typed_bindings") and access.element.size < 8)
    }
    narrowly_stored = {access.memory for access in found if access.kind == "store" and access.element.size < 4}
    return _AccessSplitter(target, halved, narrowly_stored).kernel(kernel)


def _is_power_of_two(number: int) -> bool:
    return number & number - 1 == 0


class _AccessSplitter(Rewriter):
    def __init__(self, target: Target, halved: set[Memory], narrowly_stored: set[Memory]) -> None:
        """The 64-bit elements of the `halved` buffers move as two words each."""
        super().__init__()
        self._target = target
        self._halved = halved
        self._narrowly_stored = narrowly_stored

    def access(self, access: Access) -> None:
        if access.memory.space != "buffer" or is_atomic(access):
            if access.element.size == 8 and access.memory in self._halved:
                problem = f"on this device, '{access.memory.name}' can't have both 64-bit atomics and smaller elements"
                refuse(problem, access.span)
            super().access(access)
            return
        count, size = width(access), access.element.size
        step = min(count, WIDEST_ACCESS // size) if _is_power_of_two(count) and count * size >= 4 else 1
        index, args = self.atom(access.index), self.atoms(access.args)
        for first in range(0, count, step):
            results = access.results[first : first + step]
            loaded, stored = tuple(map(like, results)), args[first : first + step]
            part = replace(access, results=loaded, args=stored, index=index, offset=access.offset + first * size)
            for result, value in zip(results, self._emit_part(part), strict=True):
                self.bind(result, self.builder.cast(value, result.type))

    def _emit_part(self, part: Access) -> Sequence[Atom]:
        size = part.element.size
        if size == 8 and part.memory in self._halved:
            return self._as_halves(part)
        if size < 4 and width(part) > 1:
            return self._as_packed(part)
        if size < 4 and not self._target.has("narrow_storage"):
            return self._within_word(part)
        self.builder.body.append(part)
        return part.results

    def _move_words(self, part: Access, stored: Sequence[Atom]) -> tuple[Var, ...]:
        loaded = tuple(Var(U32) for _ in range(len(part.results) * part.element.size // 4))
        self.builder.body.append(replace(part, results=loaded, args=tuple(stored), element=U32))
        return loaded

    def _as_halves(self, part: Access) -> list[Atom]:
        builder = self.builder
        loaded = self._move_words(part, [half for arg in part.args for half in words.halves(builder, arg)])
        return [words.join_halves(builder, loaded[k], loaded[k + 1], part.element) for k in range(0, len(loaded), 2)]

    def _as_packed(self, part: Access) -> list[Atom]:
        builder, element, each = self.builder, part.element, 4 // part.element.size
        stored = [words.packed(builder, part.args[k : k + each], element) for k in range(0, len(part.args), each)]
        loaded = self._move_words(part, stored)
        return [
            words.field(builder, word, Const(U32, k * element.bits), element) for word in loaded for k in range(each)
        ]

    def _within_word(self, part: Access) -> list[Atom]:
        """Other threads may be storing to the word's other bytes, so a store clears and sets its own atomically."""
        builder, element = self.builder, part.element
        index, stride, offset, shift = self._locate(part)

        def on_word(kind: str, *args: Atom) -> Atom:
            return builder.access(kind, part.memory, U32, index, *args, stride=stride, offset=offset)

        if part.kind == "load":
            word = on_word("atomic_load" if part.memory in self._narrowly_stored else "load")
            return [words.field(builder, word, shift, element)]
        mask = words.placed(builder, Const(U32, U32.highest), shift, element)
        on_word("atomic_and", builder.op("not", mask))
        on_word("atomic_or", words.placed(builder, part.args[0], shift, element))
        return []

    def _locate(self, part: Access) -> tuple[Atom, int, int, Atom]:
        """The index, stride and offset of the word that holds an element, and the element's first bit."""
        builder, index, stride, within = self.builder, part.index, part.stride, part.offset % 4
        if stride % 4 == 0:
            return index, stride, part.offset - within, Const(U32, 8 * within)
        if stride <= 2 and within < stride:
            word = builder.with_number("native_shr", index, 2 // stride)
        else:  # in two parts, since the address in bytes may need more than 32 bits
            rest = builder.with_number("mul", builder.with_number("and", index, 3), stride)
            fours = builder.with_number("mul", builder.with_number("native_shr", index, 2), stride)
            carry = builder.with_number("native_shr", builder.with_number("add", rest, within), 2)
            word = builder.op("add", fours, carry)
            if stride > 4 and self._target.limits.max_array_bytes > 4 * (I32.highest + 1):
                problem = f"this device can't address narrow fields of {stride}-byte elements"
                refuse(f"{problem}: pad them to a multiple of 4", part.span)
        byte = builder.with_number("add", builder.with_number("mul", builder.cast(index, U32), stride), within)
        return word, 4, part.offset - within, builder.with_number("mul", builder.with_number("and", byte, 3), 8)
