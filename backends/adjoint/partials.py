"""The derivative of each operation on floats: its operands' shares of the adjoint of its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import F32, HALVES, Scalar

PIECEWISE_CONSTANT = frozenset({"floor", "ceil", "trunc", "rint", "floordiv"})


def adjoint_type(scalar: Scalar) -> Scalar:
    return F32 if scalar in HALVES else scalar


@dataclass(frozen=True, eq=False)
class Term:
    """An atom with Python's operators, so that the rules read as formulas."""

    builder: Builder
    atom: Atom

    def call(self, name: str, *others: Term | float) -> Term:
        return Term(self.builder, self.builder.op(name, self.atom, *[self._term(other).atom for other in others]))

    def _term(self, value: Term | float) -> Term:
        return value if isinstance(value, Term) else Term(self.builder, Const(self.atom.type, value))

    def where(self, condition: Term, other: Term | float = 0) -> Term:
        return condition.call("select", self, self._term(other))

    def __neg__(self) -> Term:
        return self.call("neg")

    def __add__(self, other: Term | float) -> Term:
        return self.call("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.call("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self._term(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.call("mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.call("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self._term(other) / self


# A rule takes the result's adjoint `g`, the result `y` and the operands, and gives each operand's share.
Rule: TypeAlias = Callable[..., Sequence[Term | None]]


def _extremum(beats: str) -> Rule:
    def rule(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
        """A tie gives half to each, as in JAX and PyTorch."""
        tied = (g * 0.5).where(a.call("eq", b))
        return g.where(a.call(beats, b), tied), g.where(b.call(beats, a), tied)

    return rule


def _power(g: Term, y: Term, x: Term, n: Term) -> Sequence[Term]:
    # Not y / x, which overflows or is 0 / 0 where the derivative is finite.
    by_base = (g * n * x.call("pow", n - 1)).where(n.call("ne", 0))
    return by_base, (g * y * x.call("log")).where(x.call("ne", 0))


def _divide(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    share = g * (1 / b)  # a vector's components share the reciprocal, and often the kernel has it already
    return share, -(share * y)


def _atan2(g: Term, angle: Term, y: Term, x: Term) -> Sequence[Term]:
    radius = y.call("hypot", x)
    share = g / radius
    return share * (x / radius), -(share * (y / radius))


def _gaussian(x: Term) -> Term:
    return (-(x * x)).call("exp") * (2 / math.sqrt(math.pi))


def _cosine_from_sine(x: Term) -> Term:
    return ((1 - x) * (x + 1)).call("sqrt")


# These only select and negate, so an adjoint of zero stays zero whatever the operands are.
LINEAR: dict[str, Rule] = {
    "copy": lambda g, y, x: (g,),
    "opaque": lambda g, y, x: (g,),
    "cast": lambda g, y, x: (g,),
    "surrogate": lambda g, y, value, surrogate: (None, g),
    "basis_vector": lambda g, y, x, is_arbitrary: (g, None),
    "neg": lambda g, y, x: (-g,),
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "select": lambda g, y, chosen, a, b: (None, g.where(chosen), g.where(chosen.call("not"))),
    "abs": lambda g, y, x: (g.where(x.call("gt", 0), (-g).where(x.call("lt", 0))),),
    "copysign": lambda g, y, x, sign: (g.where(y.call("eq", x), -g), None),
    "min": _extremum("lt"),
    "max": _extremum("gt"),
}
MASKING = frozenset({"select", "min", "max", "abs"})  # they give zero to an operand that didn't count
PRODUCTS: dict[str, Rule] = {
    "mul": lambda g, y, a, b: (g * b, g * a),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
}
RULES: dict[str, Rule] = {
    **LINEAR,
    **PRODUCTS,
    "div": _divide,
    "mod": lambda g, y, a, b: (g, -(g * ((a - y) / b).call("rint"))),
    "fmod": lambda g, y, a, b: (g, -(g * ((a - y) / b).call("rint"))),
    "pow": _power,
    "sqrt": lambda g, y, x: (g * 0.5 * (1 / y),),
    "cbrt": lambda g, y, x: (g / (y * y * 3),),
    "hypot": lambda g, y, a, b: [(g * (x / y)).where(y.call("ne", 0)) for x in (a, b)],
    "exp": lambda g, y, x: (g * y,),
    "exp2": lambda g, y, x: (g * y * math.log(2),),
    "expm1": lambda g, y, x: (g * x.call("exp"),),
    "log": lambda g, y, x: (g / x,),
    "log2": lambda g, y, x: (g / (x * math.log(2)),),
    "log10": lambda g, y, x: (g / (x * math.log(10)),),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "sin": lambda g, y, x: (g * x.call("cos"),),
    "cos": lambda g, y, x: (-(g * x.call("sin")),),
    "tan": lambda g, y, x: (g * (y * y + 1),),
    "asin": lambda g, y, x: (g / _cosine_from_sine(x),),
    "acos": lambda g, y, x: (-g / _cosine_from_sine(x),),
    "atan": lambda g, y, x: (g / (x * x + 1),),
    "atan2": _atan2,
    "sinh": lambda g, y, x: (g * x.call("cosh"),),
    "cosh": lambda g, y, x: (g * x.call("sinh"),),
    "tanh": lambda g, y, x: (g * ((1 - y) * (y + 1)),),
    "asinh": lambda g, y, x: (g / x.call("hypot", 1),),
    "acosh": lambda g, y, x: (g / ((x - 1).call("sqrt") * (x + 1).call("sqrt")),),
    "atanh": lambda g, y, x: (g / ((1 - x) * (x + 1)),),
    "erf": lambda g, y, x: (g * _gaussian(x),),
    "erfc": lambda g, y, x: (-(g * _gaussian(x)),),
    "native_exp2": lambda g, y, x: (g * y * math.log(2),),
    "native_log2": lambda g, y, x: (g / (x * math.log(2)),),
    "native_sin": lambda g, y, x: (g * x.call("native_cos"),),
    "native_cos": lambda g, y, x: (-(g * x.call("native_sin")),),
    "native_sqrt": lambda g, y, x: (g * 0.5 / y,),
    "native_rsqrt": lambda g, y, x: (g * y * y * y * -0.5,),
}
RULES |= {f"native_{name}": RULES[name] for name in ("min", "max", "abs", "neg", "fma")}
