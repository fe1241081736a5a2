"""Builds the atomics that the hardware lacks from those that it has, and types the memories that they use."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower.queries import accesses, is_atomic, width
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Access, Atom, Kernel, Loop, Memory, Var
from shoal.dsl.scalars import F32, Scalar, unsigned
from shoal.dsl.target import Target

_MIN_AND_MAX = ("atomic_min", "atomic_max")


def lower_atomics(kernel: Kernel, target: Target) -> Kernel:
    """Takes unguarded accesses. With typed bindings, a buffer's accesses have to be of one size already."""
    by_memory: dict[Memory, list[Access]] = defaultdict(list)
    for access in accesses(kernel.body):
        by_memory[access.memory].append(access)
    is_typed = target.has("typed_bindings")
    elements = {
        memory: _element(memory, found, target)
        for memory, found in by_memory.items()
        if any(is_atomic(access) and (is_typed or access.element.is_float) for access in found)
    }
    return _Atomics(target, elements).kernel(kernel) if elements else kernel


def _adds_floats(memory: Memory, target: Target) -> bool:
    return target.has("shared_atomic_f32_add" if memory.space == "shared" else "atomic_f32_add")


def _element(memory: Memory, found: Sequence[Access], target: Target) -> Scalar:
    """The type that the memory has, where it can have only one."""
    atomics = [access for access in found if is_atomic(access)]
    only_adds = all(access.kind == "atomic_add" and access.element is F32 for access in atomics)
    if only_adds and _adds_floats(memory, target) and all(access.element is F32 for access in found):
        return F32
    integers = [access for access in atomics if access.element.is_int]
    deciding = [access for access in integers if access.kind in _MIN_AND_MAX] or integers
    return deciding[0].element if deciding else unsigned(atomics[0].element)


class _Atomics(Rewriter):
    def __init__(self, target: Target, elements: dict[Memory, Scalar]) -> None:
        super().__init__()
        self._target = target
        self._is_typed = target.has("typed_bindings")
        self._elements = elements
        self._retyped = {
            memory: replace(memory, element=elements[memory]) for memory in elements if memory.space == "shared"
        }

    def _stored_as(self, access: Access) -> Scalar:
        if self._is_typed or access.memory.space == "shared":
            return self._elements[access.memory]
        is_native = access.kind == "atomic_add" and access.element is F32 and _adds_floats(access.memory, self._target)
        is_emulated = is_atomic(access) and access.element.is_float and not is_native
        return unsigned(access.element) if is_emulated else access.element

    def access(self, access: Access) -> None:
        if access.memory not in self._elements:
            super().access(access)
            return
        builder, stored = self.builder, self._stored_as(access)
        memory, args = self._retyped.get(access.memory, access.memory), self.atoms(access.args)
        place = replace(access, memory=memory, element=stored, index=self.atom(access.index))
        is_arithmetic = access.kind in _MIN_AND_MAX or (access.kind == "atomic_add" and access.element.is_float)
        if is_arithmetic and stored is not access.element:
            values = [self._cas_loop(place, args[0])]
        elif is_atomic(access) or not self._is_typed:
            values = self._emit(place, access.kind, len(access.results), args)
        else:
            values, place.uniform = [], False
            for k in range(width(access)):
                part = replace(place, offset=place.offset + k * stored.size)
                values += self._emit(part, f"atomic_{access.kind}", 0 if args else 1, args[k : k + 1])
        for result, value in zip(access.results, values, strict=True):
            self.bind(result, builder.cast(builder.bitcast(value, access.element), result.type))

    def _emit(self, place: Access, kind: str, results: int, args: Sequence[Atom]) -> list[Atom]:
        builder, element = self.builder, place.element
        loaded = tuple(Var(element) for _ in range(results))
        bits = tuple(builder.bitcast(arg, element) if arg.type.size == element.size else arg for arg in args)
        builder.body.append(replace(place, kind=kind, results=loaded, args=bits))
        return list(loaded)

    def _cas_loop(self, place: Access, value: Atom) -> Atom:
        """Compares and swaps until no other thread gets in between. One of those that compete always succeeds."""
        builder = self.builder
        old = builder.variable(self._emit(replace(place, order="relaxed"), "atomic_load", 1, ())[0], "old")
        with builder.block() as body:
            expected = builder.snapshot(old)
            new = builder.op(place.kind.removeprefix("atomic_"), builder.bitcast(expected, value.type), value)
            new = builder.bitcast(new, place.element)
            if place.order == "relaxed":
                builder.break_if(builder.op("eq", new, expected))
            (found,) = self._emit(place, "atomic_cas", 1, (expected, new))
            builder.assign(old, found)
            builder.break_if(builder.op("eq", found, expected))
        builder.body.append(Loop(body, place.span))
        return builder.snapshot(old)
