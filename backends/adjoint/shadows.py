"""Spells the reverse sweep's atomic updates of shadows in the cheapest form that is free of races."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from shoal.backends.lower.rewrite import Rewriter, zero_of
from shoal.dsl.front.memory import from_words, to_words
from shoal.dsl.ir.nodes import Access, Atom, Const, Kernel, Loop, Memory, Var
from shoal.dsl.ir.walk import memories
from shoal.dsl.scalars import F32, F64, HALVES, I32, U32
from shoal.dsl.target import Target


def relax_atomics(
    kernel: Kernel, shadows: Collection[Memory], private: Collection[Memory], dropped: Collection[Memory]
) -> Kernel:
    """No two threads reach one element of a `private` shadow. Nothing reads a `dropped` one after this launch."""
    return _Relaxer(shadows, private, dropped).kernel(kernel)


def spill_shared(kernel: Kernel, target: Target) -> tuple[Kernel, dict[Memory, int]]:
    """Moves shared shadows of `f64` to buffers, if only those have 64-bit atomics. Gives their bytes per group."""
    arrays = [memory for memory in memories(kernel.body, "shared") if memory.element is F64]
    if not arrays or target.has("shared_atomic_i64"):
        return kernel, {}
    spiller = _Spiller(kernel, {array: Memory("buffer", array.name) for array in arrays})
    rewritten = replace(spiller.kernel(kernel), buffers=(*kernel.buffers, *spiller.buffers.values()))
    return rewritten, {buffer: array.length * F64.size for array, buffer in spiller.buffers.items()}


class _Spiller(Rewriter):
    def __init__(self, kernel: Kernel, buffers: dict[Memory, Memory]) -> None:
        super().__init__(kernel.group_size)
        self.buffers, builder = buffers, self.builder
        self._group: Atom = Const(I32, 0)
        for axis in kernel.axes:
            before = builder.op("mul", self._group, builder.with_number("floordiv", axis.size, axis.group_size))
            self._group = builder.op("add", before, axis.group)

    def access(self, access: Access) -> None:
        if buffer := self.buffers.get(access.memory):
            start = self.builder.with_number("mul", self._group, access.memory.length)
            index = self.builder.op("add", start, self.atom(access.index))
            access = replace(access, memory=buffer, index=index, stride=F64.size)
        super().access(access)


class _Relaxer(Rewriter):
    def __init__(self, shadows: Collection[Memory], private: Collection[Memory], dropped: Collection[Memory]) -> None:
        super().__init__()
        self._shadows, self._private, self._dropped = shadows, private, dropped

    def access(self, access: Access) -> None:
        memory = access.memory
        if memory not in self._shadows or access.kind == "store":
            super().access(access)
            return
        place = replace(self.translated(access), results=(), args=())
        args, is_private = self.atoms(access.args), memory in self._private or memory.space == "local"
        if access.element in HALVES and not is_private:
            value = self._on_half(place, *args)
        elif access.kind == "atomic_add":
            value = self._emit(place, "load") if is_private else self._emit(place, "atomic_add", *args)
            if is_private:
                self._emit(place, "store", self.builder.op("add", value, args[0]))
        elif access.kind == "load":
            value = self._emit(place, "load")
        elif is_private or memory.space == "shared" or access.element is not F32:
            value = self._emit(place, "load")
            if not (is_private and memory in self._dropped):
                self._emit(place, "store", *args)
        else:  # if several threads stored one value here, only one of them gets the adjoint
            value = self._emit(place, "atomic_exchange", *args)
        self.bind(access.results[0], value)

    def _emit(self, place: Access, kind: str, *args: Atom) -> Atom:
        results = () if kind == "store" else (Var(place.element),)
        self.builder.body.append(replace(place, kind=kind, results=results, args=args))
        return results[0] if results else zero_of(place.element)

    def _on_half(self, place: Access, *args: Atom) -> Atom:
        """A 16-bit float has no atomics, so this works on the word that holds it."""
        builder = self.builder
        half = builder.with_number("add", builder.with_number("mul", place.index, place.stride // 2), place.offset // 2)
        shift = builder.cast(builder.with_number("mul", builder.with_number("and", half, 1), 16), U32)
        others = builder.op("not", builder.op("shl", Const(U32, 0xFFFF), shift))
        word = replace(place, element=U32, index=builder.cast(builder.with_number("shr", half, 1), I32))
        word.stride, word.offset = 4, 0
        bits = self._emit(word, "atomic_and", others) if place.kind == "atomic_exchange" else None
        bits = bits or self._emit(word, "atomic_load")
        if place.kind == "atomic_add":
            seen = builder.variable(bits)
            with builder.when(place.guard):
                with builder.block() as body:
                    expected = builder.snapshot(seen)
                    total = builder.op(
                        "add", from_words(builder, [builder.op("shr", expected, shift)], place.element), args[0]
                    )
                    own = builder.op("shl", to_words(builder, total)[0], shift)
                    found = self._emit(
                        word, "atomic_cas", expected, builder.op("or", builder.op("and", expected, others), own)
                    )
                    builder.assign(seen, found)
                    builder.break_if(builder.op("eq", found, expected))
                builder.body.append(Loop(body, place.span))
        return from_words(builder, [builder.op("shr", bits, shift)], place.element)
