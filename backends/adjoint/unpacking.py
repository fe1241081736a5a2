"""Undoes the front end's packing of floats into 32-bit words, which has no derivative.

Wide accesses move structs of mixed types and narrow floats as words, and shuffles move `f16` and `f64` likewise. Each
word's bytes are traced back through shifts and casts to the values that they came from.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from shoal.backends.lower.queries import width
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.front.memory import from_words, to_words
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Access, Atom, Const, Memory, Op, Var
from shoal.dsl.scalars import BOOL, U8, U32, Scalar
from shoal.dsl.types import ValueType, leaves

SHUFFLES = ("shuffle", "shuffle_up", "shuffle_down", "shuffle_xor")

_Byte: TypeAlias = tuple[Atom, int] | None  # which byte of which value; None is zero


def shuffled(builder: Builder, name: str, value: Atom, operand: Atom) -> Atom:
    """A shuffle of any type, by way of the words that hardware moves."""
    if value.type.bits == 32:
        return builder.op(name, value, operand)
    return from_words(builder, [builder.op(name, word, operand) for word in to_words(builder, value)], value.type)


def _moves_as_words(element: ValueType) -> bool:
    scalars = {scalar for scalar, _ in leaves(element)}
    return len(scalars) > 1 or any(scalar is U32 or scalar.size < 4 for scalar in scalars)


def packed_types(memory: Memory) -> list[ValueType]:
    """The element types that an access to words of this buffer may be for, if any of those holds floats."""
    types = list(dict.fromkeys(array.element for array in memory.arrays if _moves_as_words(array.element)))
    return types if any(scalar.is_float for element in types for scalar, _ in leaves(element)) else []


class Unpacker(Rewriter):
    """It needs every operand to be immutable, so that `Builder.definitions` is whole."""

    def __init__(self, group_size: int) -> None:
        super().__init__(group_size)
        self._shuffles: dict[tuple[str, Atom, Atom], Atom] = {}  # of an f64 whose second word is still to come

    def access(self, access: Access) -> None:
        is_words = access.element is U32 and access.kind in ("load", "store") and access.memory.space == "buffer"
        types = packed_types(access.memory) if is_words else []
        if len(types) != 1:
            super().access(access)
            return
        size, own = types[0].size, leaves(types[0])
        first, length = access.offset % size, 4 * width(access)
        fields = [
            (U8 if scalar is BOOL else scalar, start + offset - first)
            for start in range(0, first + length, size)
            for scalar, offset in own
            if 0 <= start + offset - first < length
        ]
        place = replace(access, results=(), args=(), index=self.atom(access.index), guard=self.atom(access.guard))
        if access.kind == "load":
            for result, word in zip(access.results, self._load(place, fields, width(access)), strict=True):
                self.bind(result, word)
        else:
            self._store(place, fields, self.atoms(access.args))

    def _load(self, place: Access, fields: Sequence[tuple[Scalar, int]], count: int) -> list[Atom]:
        builder = self.builder
        words: list[Atom] = [Const(U32, 0)] * count
        for scalar, offset in fields:
            value = Var(scalar)
            builder.body.append(replace(place, results=(value,), element=scalar, offset=place.offset + offset))
            for k, bits in enumerate(to_words(builder, value), offset // 4):
                words[k] = builder.op("or", words[k], builder.with_number("shl", bits, offset % 4 * 8))
        return words

    def _store(self, place: Access, fields: Sequence[tuple[Scalar, int]], words: Sequence[Atom]) -> None:
        builder = self.builder
        for scalar, offset in fields:
            own = words[offset // 4 : offset // 4 + 2]
            found = [byte for word in own for byte in self._bytes(word)][offset % 4 :][: scalar.size]
            value = self._whole(found, scalar) or from_words(
                builder, [builder.with_number("shr", own[0], offset % 4 * 8), *own[1:]], scalar
            )
            builder.body.append(replace(place, args=(value,), element=scalar, offset=place.offset + offset))

    def rebuild(self, op: Op, args: Sequence[Atom]) -> None:
        value = None
        if op.name in SHUFFLES and args[0].type is U32:
            value = self._shuffled_word(op.name, args[0], args[1])
        elif op.name in ("cast", "bitcast") and args[0].type.kind == "u":
            scalar = op.results[0].type
            if op.name == "bitcast" or (scalar.is_int and scalar.size <= args[0].type.size):
                value = self._whole(self._bytes(args[0])[: scalar.size], scalar)
        if value is None:
            super().rebuild(op, args)
        else:
            self.bind(op.results[0], value)

    def _shuffled_word(self, name: str, word: Atom, operand: Atom) -> Atom | None:
        found = self._bytes(word)
        if found[0] is None or not (source := found[0][0]).type.is_float or found[0][1] % 4:
            return None
        first = found[0][1]
        if found != [(source, k) if k < source.type.size else None for k in range(first, first + 4)]:
            return None
        key = name, source, operand
        moved = (self._shuffles.pop(key, None) if first else None) or self.builder.op(name, source, operand)
        if not first and source.type.size > 4:
            self._shuffles[key] = moved
        return to_words(self.builder, moved)[first // 4]

    def _whole(self, found: Sequence[_Byte], scalar: Scalar) -> Atom | None:
        """The value that has just these bytes, if there is one."""
        if all(byte is None or isinstance(byte[0], Const) for byte in found):
            data = bytes(0 if byte is None else _bytes_of_constant(byte[0])[byte[1]] for byte in found)
            return Const(scalar, np.frombuffer(data, scalar.dtype)[0])
        source = found[0] and found[0][0]
        if source and source.type.is_float and not scalar.is_float:
            return None
        is_whole = source and source.type is not BOOL and found == [(source, k) for k in range(source.type.size)]
        return self.builder.bitcast(source, scalar) if source and is_whole else None

    def _bytes(self, value: Atom, depth: int = 24) -> list[_Byte]:
        size, op = value.type.size, self.builder.definitions.get(value)
        own: list[_Byte] = [(value, k) for k in range(size)]
        if isinstance(value, Const):
            return [byte if bits else None for byte, bits in zip(own, _bytes_of_constant(value), strict=True)]
        if op is None or not value.type.is_int or not depth:
            return own
        source, padding = op.args[0] if op.args else value, [None] * size
        trace = functools.partial(self._bytes, depth=depth - 1)
        if op.name == "bitcast" or (op.name == "cast" and source.type.is_int and source.type.size >= size):
            return trace(source)[:size]
        if op.name == "cast" and source.type.kind in "ub":
            return [*trace(source), *padding][:size]
        if op.name in ("shl", "shr") and value.type.kind == "u" and isinstance(count := op.args[1], Const):
            step, rest = divmod(count.value, 8)
            moved = [*padding[:step], *trace(source)] if op.name == "shl" else [*trace(source)[step:], *padding]
            return own if rest else moved[:size]
        if op.name == "or":
            pairs = list(zip(trace(source), trace(op.args[1]), strict=True))
            return own if any(a and b for a, b in pairs) else [a or b for a, b in pairs]
        return own


def _bytes_of_constant(constant: Atom) -> bytes:
    assert isinstance(constant, Const)
    data: bytes = constant.type.dtype.type(constant.value).tobytes()
    return data
