"""The base of the arithmetic pass: applies a rule to each operation, and inlines or calls polyfills."""

import functools
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeAlias, cast

from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.lower.words import halves, join_halves
from shoal.dsl.ir.nodes import Atom, Call, Const, For, Function, Loop, Op, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import U32, Scalar
from shoal.dsl.target import Target

# Takes the lowering, the operands and, where the signature leaves it open, the result's type. None keeps the operation.
Rule: TypeAlias = Callable[..., Atom | None]

_ATOMS = (Var, Const)
_MAX_INLINED = 20  # statements


class Lowering(Rewriter):
    """Replaces each operation that has a rule, in `for_integers` or `for_floats` by its first operand."""

    rewrites_callees = True
    for_integers: Mapping[str, Rule] = {}
    for_floats: Mapping[str, Rule] = {}

    def __init__(self, target: Target, fast_math: bool) -> None:
        super().__init__()
        self.target = target
        self.fast_math = fast_math

    def do(self, name: str, *args: Atom | float, to: Scalar | None = None) -> Atom:
        """An operation, lowered in its turn. A Python number takes the type of the operand before it."""
        atoms: list[Atom] = []
        for arg in args:
            if isinstance(arg, _ATOMS):
                atoms.append(arg)
            else:
                atoms.append(Const(U32 if name.endswith(("shl", "shr")) else atoms[-1].type, arg))
        return self._by_rule(name, atoms, to) or self.builder.op(name, *atoms, to=to)

    def cast(self, value: Atom, to: Scalar) -> Atom:
        return value if value.type is to else self.do("cast", value, to=to)

    def narrowed(self, name: str, value: Atom, to: Scalar) -> Atom | None:
        """A rule's result for a conversion from 64 bits to 32 that the driver is to do.

        NVIDIA's assembler (CUDA 13.0) takes two of them for one if their operands share a low word. So that word is
        made to depend on the high one, through a zero that the driver can't see.
        """
        if not self.target.has("merges_conversions"):
            return None
        builder = self.builder
        low, high = halves(builder, value)
        tied = builder.op("xor", low, builder.op("and", high, builder.op("opaque", Const(U32, 0))))
        return builder.op(name, join_halves(builder, tied, high, value.type), to=to)

    def _by_rule(self, name: str, args: list[Atom], to: Scalar | None) -> Atom | None:
        rule = (self.for_floats if args[0].type.is_float else self.for_integers).get(name)
        if rule is None or not any(type(arg) is Var for arg in args):
            return None
        return rule(self, *args, to) if to else rule(self, *args)

    def op(self, op: Op) -> None:
        name, args = op.name, op.args
        if not args or name not in (self.for_floats if args[0].type.is_float else self.for_integers):
            return super().op(op)
        (result,) = op.results
        atoms = list(self.atoms(args))
        value = self._by_rule(name, atoms, result.type if OPERATIONS[name].signature.endswith("R") else None)
        if value is None and any(type(atom) is Var for atom in atoms):
            return super().op(op)
        if value is None:
            return self.rebuild(op, atoms)
        # As a copy, the result keeps the value range that the front end knew.
        self.rebuild(Op("copy", op.results, (value,), op.span), (value,))

    def polyfill(self, source: Callable[..., Any], *args: object, fast_math: bool = False) -> Atom:
        """Calls a function in the kernel language. Arguments other than atoms are compile-time."""
        atoms = tuple(arg for arg in args if isinstance(arg, _ATOMS))
        signature = tuple(arg.type if isinstance(arg, _ATOMS) else arg for arg in args)
        function, is_short = _compiled(source, signature, self.target)
        if is_short:
            outer, self.fast_math = self.fast_math, fast_math
            (value,) = self.inline(function, atoms)
            self.fast_math = outer
            return value
        result = Var(function.results[0].type)
        kind: Any = type(self)  # mypy can't tell that a class is hashable
        lowered = lowered_polyfill(kind, source, signature, self.target, fast_math)
        self.builder.body.append(Call(lowered, (result,), atoms, self.builder.span))
        return result


@functools.cache
def _compiled(source: Callable[..., Any], signature: tuple[object, ...], target: Target) -> tuple[Function, bool]:
    from shoal.dsl.front.entry import compile_function

    function = compile_function(cast(FunctionType, source), signature, target)
    statements = list(walk(function.body))
    return function, len(statements) <= _MAX_INLINED and not any(isinstance(s, Loop | For) for s in statements)


@functools.cache
def lowered_polyfill(
    by: type[Lowering], source: Callable[..., Any], signature: tuple[object, ...], target: Target, fast_math: bool
) -> Function:
    return by(target, fast_math).function(_compiled(source, signature, target)[0])
