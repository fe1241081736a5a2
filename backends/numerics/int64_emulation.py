"""64-bit integer emulation: each value becomes a low and a high 32-bit word.

It serves devices that have no 64-bit integers, and drivers that miscompile them. The latter keep their own type only
where a whole value is needed, in memory and in conversions to and from floats, so they have no arithmetic to get wrong.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.lower.words import halves, join_halves
from shoal.backends.numerics.arithmetic import Arithmetic
from shoal.backends.numerics.lowering import lowered_polyfill
from shoal.backends.numerics.polyfills import words
from shoal.dsl.ir.nodes import (
    Access,
    Atom,
    Break,
    Breakpoint,
    Call,
    Const,
    For,
    Function,
    If,
    Kernel,
    Loop,
    Memory,
    Op,
    Statement,
    Var,
)
from shoal.dsl.ir.walk import uses_any, walk
from shoal.dsl.scalars import BOOL, I32, I64, U32, U64, Scalar
from shoal.dsl.target import Target

Atoms: TypeAlias = tuple[Atom, ...]

_HIGH_WORDS = {I64: I32, U64: U32}
_POLYFILLS: dict[str, Callable[..., Any]] = {
    "add": words.add,
    "sub": words.sub,
    "mul": words.mul,
    "lt": words.less,
    "native_shl": words.shift_left,
    "native_shr": words.shift_right,
}


def emulate_int64(kernel: Kernel, target: Target) -> Kernel:
    """Follows `lower_arithmetic`. Expects no 64-bit parameter and, without "i64", no 64-bit access to a buffer."""
    if target.has_i64_arithmetic or not any(map(_is_long, walk(kernel.body))):
        return kernel
    return _WordSplitter(target).kernel(kernel)


def _is_long(statement: Statement) -> bool:
    if type(statement) is Call and _has_longs(statement.function):
        return True
    return uses_any(statement, _HIGH_WORDS.keys())


@functools.lru_cache(512)
def _has_longs(function: Function) -> bool:
    return any(map(_is_long, walk(function.body)))


@functools.lru_cache(512)
def _split_function(function: Function, target: Target) -> Function:
    splitter = _WordSplitter(target)
    return splitter.function(
        replace(function, params=splitter.split(function.params), results=splitter.split(function.results))
    )


class _WordSplitter(Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self._words: dict[Atom, Atoms] = {}
        self._memories: dict[Memory, tuple[Memory, Memory]] = {}

    def split(self, old: Sequence[Atom]) -> tuple[Any, ...]:
        """The atoms with each long one replaced by the two that stand for it in the statements being read."""
        for atom in old:
            if atom.type in _HIGH_WORDS and atom not in self._words:
                high = _HIGH_WORDS[atom.type]
                if isinstance(atom, Const):
                    self._words[atom] = Const(U32, atom.value), Const(high, atom.value >> 32)
                else:
                    names = [atom.name and f"{atom.name}_{half}" for half in ("low", "high")]
                    self._words[atom] = Var(U32, names[0], atom.mutable), Var(high, names[1], atom.mutable)
        return tuple(word for atom in old for word in self._words.get(atom, (atom,)))

    def op(self, op: Op) -> None:
        if not _is_long(op):
            return super().op(op)
        (result,) = op.results
        if op.name in ("cast", "bitcast") and (result.type.is_float or op.args[0].type.is_float):
            return self._bind_whole(result, self.builder.op(op.name, self._whole(op.args[0]), to=result.type))
        args = [self.atoms(self.split([arg])) for arg in op.args]
        if op.name in ("cast", "bitcast"):
            values = self._converted(args[0], result.type)
        else:
            values = self._operation(op.name, *args)
        if len(values) == 2 and result.low >> 32 == result.high >> 32:
            values = values[0], Const(values[1].type, result.low >> 32)
        for word, value in zip(self.split(op.results), values, strict=True):
            self.bind(word, value)

    def _whole(self, old: Atom) -> Atom:
        """The value in the driver's own type."""
        parts = self.atoms(self.split([old]))
        return join_halves(self.builder, parts[0], parts[1], old.type) if len(parts) == 2 else parts[0]

    def _bind_whole(self, old: Var, value: Atom) -> None:
        parts = halves(self.builder, value) if old.type in _HIGH_WORDS else (value,)
        for word, part in zip(self.split([old]), parts, strict=True):
            self.bind(word, self.builder.cast(part, word.type))

    def _converted(self, value: Atoms, to: Scalar) -> Atoms:
        builder = self.builder
        if to is BOOL:
            return (builder.cast(builder.op("or", value[0], builder.cast(value[1], U32)), BOOL),)
        if to not in _HIGH_WORDS:
            return (builder.cast(value[0], to),)
        high = value[1] if len(value) == 2 else self._extension(value[0])
        return builder.cast(value[0], U32), builder.cast(high, _HIGH_WORDS[to])

    def _extension(self, word: Atom) -> Atom:
        return self.builder.with_number("native_shr", word, 31) if word.low < 0 else Const(word.type, 0)

    def _operation(self, name: str, *args: Atoms) -> Atoms:
        builder, first = self.builder, args[0]
        if name in ("native_shl", "native_shr") and args[1][0] == Const(U32, 32):  # how words are joined and parted
            if name == "native_shl":
                return Const(U32, 0), builder.cast(first[0], first[1].type)
            return builder.cast(first[1], U32), self._extension(first[1])
        if name in _POLYFILLS:
            atoms = [word for arg in args for word in arg]
            signature = tuple(atom.type for atom in atoms)
            return self.inline(lowered_polyfill(Arithmetic, _POLYFILLS[name], signature, self.target, False), atoms)
        match name:
            case "copy":
                return first
            case "neg":
                return self._operation("sub", tuple(Const(word.type, 0) for word in first), first)
            case "gt":
                return self._operation("lt", args[1], first)
            case "le" | "ge":
                return (builder.op("not", *self._operation("gt" if name == "le" else "lt", *args)),)
            case "min" | "max":
                return self._operation("select", self._operation("lt" if name == "min" else "gt", *args), *args)
        # The rest work on each word alone.
        low, high = (builder.op(name, *[arg[side] for arg in args]) for side in (0, -1))
        return (builder.op("and" if name == "eq" else "or", low, high),) if name in ("eq", "ne") else (low, high)

    def access(self, access: Access) -> None:
        if not _is_long(access):
            return super().access(access)
        memory = access.memory
        if self.target.has("i64") and memory.space != "local":
            return self._whole_access(access)
        assert memory.space != "buffer" and access.kind in ("load", "store"), "this access has to be lowered first"
        if memory not in self._memories:
            self._memories[memory] = (
                replace(memory, name=f"{memory.name}_low", element=U32),
                replace(memory, name=f"{memory.name}_high", element=_HIGH_WORDS[access.element]),
            )
        results, args = self.split(access.results), self.split(access.args)
        for k, half in enumerate(self._memories[memory]):
            assert half.element
            super().access(replace(access, memory=half, element=half.element, results=results[k::2], args=args[k::2]))

    def _whole_access(self, access: Access) -> None:
        """Memory that other threads see keeps its 64-bit elements, for atomics and for one transaction each."""
        args = tuple(map(self._whole, access.args))
        results = tuple(Var(result.type, result.name) for result in access.results)
        index, guard = self.atom(access.index), self.atom(access.guard)
        self.builder.body.append(replace(access, results=results, args=args, index=index, guard=guard))
        for old, new in zip(access.results, results, strict=True):
            self._bind_whole(old, new)

    def call(self, call: Call) -> None:
        if _is_long(call):
            call = Call(
                _split_function(call.function, self.target), self.split(call.results), self.split(call.args), call.span
            )
        super().call(call)

    def counted(self, loop: For) -> None:
        of, span = loop.counter.type, loop.span
        if of not in _HIGH_WORDS:
            return super().counted(loop)
        upcoming, is_done, after = Var(of, mutable=True), Var(BOOL), Var(of)
        step: list[Statement] = [
            Op("ge", (is_done,), (upcoming, loop.stop), span),
            If(is_done, [Break(span)], [], span),
            Op("copy", (loop.counter,), (upcoming,), span),
            Op("add", (after,), (upcoming, Const(of, 1)), span),
            Op("copy", (upcoming,), (after,), span),
        ]
        self.statements([Op("copy", (upcoming,), (loop.start,), span), Loop(step + loop.body, span)])

    def breakpoint(self, stop: Breakpoint) -> None:
        if not _is_long(stop):
            super().breakpoint(stop)
