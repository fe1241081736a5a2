"""The conformance cases, worked out from the declarations of the operations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shoal.dsl.ir import numpy_semantics
from shoal.dsl.ir.operations import DERIVATIVE_HINTS, OPERATIONS
from shoal.selftest.edges import BOOL, DTYPES, DType, Values, bits_of, edges, literal, name_of

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_INFIX |= {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_INFIX |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ELEMENTARY = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc", "atan2", "hypot"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
}
_FROM_MATH = ELEMENTARY | {"fmod", "copysign", "isnan", "isinf", "isfinite"}
_FROM_NUMPY = {"floor", "ceil", "trunc", "rint", "sqrt"}
_OTHERS = {
    "copy": "{0}",
    "neg": "-{0}",
    "not": "~{0}",
    "select": "{1} if {0} else {2}",
    "dot4": "dot4({0}, {1}, i32({2}))",
}
# For lowering alone. Kernels reach them through the others.
INTERNAL = {name for name in OPERATIONS if name.startswith(("native_", "pack_")) or "half" in name} | DERIVATIVE_HINTS
# These move or test bits, so they hold for denormals and NaN payloads too.
_BITWISE = {"copy", "opaque", "select", "copysign", "isnan", "isinf", "isfinite"}
# In ulp. The graphics APIs promise no better for division and the square root.
_ERRORS = {"div": 3, "floordiv": 3, "sqrt": 3} | dict.fromkeys(ELEMENTARY | {"pow"}, 8)
_KEEP_ZERO_SIGN = {"neg", "abs", "floor", "ceil", "trunc", "rint"}


@dataclass(frozen=True)
class Case:
    """`template` has a field for each operand, and `reference` takes them as arrays."""

    name: str
    template: str
    reference: Callable[..., Values]
    arity: int = 1
    ulps: int = 0
    is_bitwise: bool = False
    keeps_zero_sign: bool = False
    midway: Callable[..., Values] | None = None  # a value on the way to the result, which may be flushed as any other

    def expected(self, *operands: Values) -> Values:
        with np.errstate(all="ignore"):
            return self.reference(*operands[: self.arity])

    def through(self, position: int, text: str, function: Callable[[Values], Values]) -> "Case":
        """The same with one operand replaced: `text` has a {} for the old one, and `function` does it in NumPy."""
        fields = [f"{{{k}}}" for k in range(3)]
        fields[position] = text.format(fields[position])

        def reference(*operands: Values) -> Values:
            return self.reference(*operands[:position], function(operands[position]), *operands[position + 1 :])

        return replace(self, template=self.template.format(*fields), reference=reference)

    def fixing(self, position: int, value: np.generic) -> "Case":
        return self.through(position, literal(value), lambda old: np.full_like(old, value))


def _template(name: str, arity: int) -> str:
    if name in _INFIX:
        return f"{{0}} {_INFIX[name]} {{1}}"
    prefix = "math." if name in _FROM_MATH else "np." if name in _FROM_NUMPY else ""
    return _OTHERS.get(name) or f"{prefix}{name}({', '.join(f'{{{k}}}' for k in range(arity))})"


def _reference(name: str) -> Callable[..., Values]:
    declared = OPERATIONS[name].reference
    assert declared
    if name in ("shl", "shr"):
        return lambda a, b: declared(a, np.where((b >= 0) & (b < 64), b, 64).astype(np.uint32))
    if name == "select":
        return lambda a, b, c: declared(a != 0, b, c)
    return (lambda a, b, c: declared(a, b, c.astype(np.int32))) if name == "dot4" else declared


def declared_cases(dtype: DType) -> dict[str, Case]:
    """Every operation that the language has for this type."""
    found = {}
    for name, operation in OPERATIONS.items():
        applies = dtype.kind in operation.kinds if operation.kinds else dtype == np.uint32
        if applies and operation.reference and name not in INTERNAL and not operation.signature.endswith("R"):
            arity, is_bitwise = operation.signature.index(">"), name in _BITWISE
            ulps = _ERRORS.get(name, 0) if dtype.kind == "f" else 0
            ulps = int(ulps > 0 or name == "fma") if dtype == np.float16 else ulps
            template, keeps_sign = _template(name, arity), name in _KEEP_ZERO_SIGN
            found[name] = Case(name, template, _reference(name), arity, ulps, is_bitwise, keeps_sign)
    if dtype.kind == "f":
        found["mod"] = replace(found["mod"], midway=np.fmod)
    elif dtype.kind == "i":  # a negative exponent is an error
        highest = np.iinfo(dtype).max
        found["pow"] = found["pow"].through(1, f"({{}} & {highest})", lambda b: b & highest)
    return found


def conversion_cases(dtype: DType, has_f64: bool) -> Iterator[Case]:
    for to in DTYPES:
        if to == dtype or (to == np.float64 and not has_f64):
            continue
        yield Case("cast", f"{name_of(to)}({{0}})", lambda a, to=to: numpy_semantics.cast(a, to), keeps_zero_sign=True)
        if (
            "f" in (to.kind, dtype.kind) and dtype.itemsize >= 4 and (to.itemsize >= 4 or to.kind == "f")
        ):  # a driver may cancel the two
            template = f"{name_of(dtype)}({name_of(to)}({{0}}))"
            there = partial(numpy_semantics.cast, dtype=to)
            yield Case("cast", template, lambda a, there=there: numpy_semantics.cast(there(a), dtype), midway=there)
        if to.itemsize == dtype.itemsize and BOOL not in (to, dtype):
            yield Case("bitcast", f"bitcast({{0}}, {name_of(to)})", lambda a, to=to: a.view(to), is_bitwise=True)
    if dtype.kind == "f":
        for spelling, whole in (("round", np.rint), ("math.floor", np.floor), ("math.ceil", np.ceil)):
            yield Case(
                spelling, spelling + "({0})", lambda a, whole=whole: numpy_semantics.cast(whole(a), np.dtype("i4"))
            )
    elif dtype.itemsize < 8 or has_f64:
        real = np.float64 if dtype.itemsize == 8 else np.float32
        yield Case("div", "{0} / {1}", lambda a, b: a.astype(real) / b.astype(real), 2, _ERRORS["div"])


def special_cases(dtype: DType) -> Iterator[Case]:
    """Operands that are constants or have known ranges, for which the compiler writes other code."""
    cases, value = declared_cases(dtype), dtype.type
    if dtype == BOOL:
        yield Case("add", "{0} + {1}", lambda a, b: a.astype(np.int32) + b, 2)
        yield Case("not", "not {0}", np.logical_not)
        return
    for name in ("eq", "ne", "lt", "le", "min"):
        yield replace(cases[name], template=cases[name].template.format("{0}", "{0}"), reference=_twice(cases[name]))
    if dtype.kind == "f":
        for name, constant in (("min", 1.0), ("max", 0.0), ("max", -np.inf), ("min", np.nan), ("lt", np.inf)):
            yield from (cases[name].fixing(position, value(constant)) for position in (0, 1))
        for name, constant in (("add", np.inf), ("sub", np.inf), ("mul", -np.inf), ("div", np.inf), ("add", np.nan)):
            yield cases[name].fixing(1, value(constant))
        yield cases["ne"].fixing(1, value(np.nan))
        yield Case("not lt", "not {0} < {1}", lambda a, b: ~(a < b), 2)
        yield Case("select lt", "{0} if {0} < {1} else {1}", _lesser, 2)
        return
    special, width = edges(dtype), 8 * dtype.itemsize
    for name in ("floordiv", "mod"):
        divisors = {0, 8, 7, int(special[0]), int(special[-1]), *((-1, -7) if dtype.kind == "i" else ())}
        yield from (cases[name].fixing(1, value(divisor)) for divisor in sorted(divisors))
        yield cases[name].fixing(0, special[0] if dtype.kind == "i" else special[-1])
        positive = cases[name].through(1, "(({} & 15) + 1)", lambda b: (b & 15) + 1)
        small = cases[name].through(1, "({} & 15)", lambda b: b & 15)
        yield from (positive, small, *(case.through(0, "({} & 127)", lambda a: a & 127) for case in (positive, small)))
    for name in ("shl", "shr"):
        yield from (cases[name].fixing(1, value(count)) for count in (1, width // 2, width - 1, width))
        yield cases[name].through(1, f"({{}} & {width - 1})", lambda b: b & width - 1)
    yield from (cases["pow"].fixing(1, value(exponent)) for exponent in (0, 3, 13))
    for name in ("add", "sub", "mul", "mulhi", "min", "lt"):
        yield cases[name].fixing(1, special[0] if dtype.kind == "i" else special[-1])
    if width == 64:
        yield from _widened_cases(cases, dtype)
    if dtype == np.uint32:
        for selector in (0x3210, 0x7654, 0x0123, 0x5410, 0x4321, 0x6420, 0x0000, 0x7777, 0xFFFFB9C8):
            yield cases["byte_permute"].fixing(2, value(selector))


def _widened_cases(cases: dict[str, Case], dtype: DType) -> Iterator[Case]:
    """An operand that came from 32 bits, with a constant. Drivers try to narrow these, and so does the compiler."""
    word = np.dtype(f"{dtype.kind}4")
    text = f"{name_of(dtype)}({name_of(word)}({{}}))"
    for name in ("eq", "lt", "le", "gt", "ge", "min", "max", "floordiv"):
        widened = cases[name].through(0, text, lambda a: a.astype(word).astype(dtype))
        yield from (widened.fixing(1, dtype.type(constant)) for constant in (255, -7 if dtype.kind == "i" else 7))


def _lesser(a: Values, b: Values) -> Values:
    return np.where(a < b, a, b)


def _twice(case: Case) -> Callable[..., Values]:
    return lambda a, _: case.reference(a, a)


def constant_cases(dtype: DType) -> list[Case]:
    """Each edge value as a constant of the shader's text."""
    copy = declared_cases(dtype)["copy"]
    special = edges(dtype)
    # Python's floats can't carry a signalling NaN.
    quiet = special if dtype.kind != "f" else special[bits_of(special) != bits_of(np.array([np.inf], dtype)) + 1]
    return [copy.fixing(0, value) for value in quiet]
