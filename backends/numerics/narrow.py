"""Promotes values of 8 and 16 bits to 32: integers sign- or zero-extended, and floats as their bits in a u32."""

from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower.rewrite import Rewriter, like
from shoal.dsl.ir.nodes import Access, Atom, Breakpoint, Call, Const, Kernel, Memory, Op, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import uses_any, walk
from shoal.dsl.scalars import BF16, BOOL, F16, F32, F64, HALVES, I8, I16, I32, U8, U16, U32, U64, Scalar, unsigned
from shoal.dsl.target import Target

_PROMOTED = {I8: I32, I16: I32, U8: U32, U16: U32, F16: U32, BF16: U32}
# These only move their operand.
_MOVES = {"copy", "opaque", "select", "shuffle", "shuffle_up", "shuffle_down", "shuffle_xor", "subgroup_uniform"}
_OVERFLOWING = {"add", "sub", "mul", "neg", "abs", "pow", "floordiv", "not", "shl", "native_shl"}
_AGAINST_INFINITY = {"isnan": "gt", "isinf": "eq", "isfinite": "lt"}
_SIGN, _MAGNITUDE, _INFINITY = 0x8000, 0x7FFF, {F16: 0x7C00, BF16: 0x7F80}
_QUIET_BFLOAT = 0x40


def lower_narrow(kernel: Kernel, target: Target) -> Kernel:
    """Expects no narrow parameter. An access to a buffer keeps a narrow integer element, and extends or truncates."""
    return _Narrow(target).kernel(kernel) if any(map(_is_narrow, walk(kernel.body))) else kernel


def _is_narrow(statement: Statement) -> bool:
    if type(statement) is Access and (statement.element.size < 4 and statement.memory.space == "buffer"):
        return True
    if type(statement) is Call and any(map(_is_narrow, walk(statement.function.body))):
        return True
    return uses_any(statement, _PROMOTED.keys())


class _Narrow(Rewriter):
    rewrites_callees = True

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._converts_halves = target.has("exact_half_conversions")
        fused = ("fma",) if target.has("fused_multiply_add") else ()
        self._native = ("add", "sub", "mul", *fused) if target.has("half_arithmetic") else ()
        self._promotions: dict[Var, Var] = {}
        self._memories: dict[Memory, Memory] = {}

    def _promoted(self, old: Var) -> Var:
        """The 32-bit variable that stands for `old` in the statements being read."""
        if old.type in _PROMOTED and old not in self._promotions:
            new = self._promotions[old] = like(old, _PROMOTED[old.type], old.mutable)
            if old.type in HALVES:
                new.high = U16.highest
        return self._promotions.get(old, old)

    def atom(self, old: Atom) -> Atom:
        if isinstance(old, Var):
            return super().atom(self._promoted(old))
        if old.type not in _PROMOTED:
            return old
        return Const(_PROMOTED[old.type], old.value.view(U16.dtype) if old.type in HALVES else old.value)

    def define(self, old: Var) -> Var:
        return super().define(self._promoted(old))

    def bind(self, old: Var, value: Atom) -> None:
        super().bind(self._promoted(old), value)

    def op(self, op: Op) -> None:
        if not _is_narrow(op):
            return super().op(op)
        name, (result,), args = op.name, op.results, self.atoms(op.args)
        source = op.args[0].type
        if name in _MOVES:
            return self.rebuild(replace(op, results=(self._promoted(result),)), args)
        if name == "bitcast":
            value = self._wrapped(args[0], U16 if result.type in HALVES else result.type)
        elif name in ("cast", "native_to_int"):
            value = self._converted(args[0], source, result.type)
        elif source in HALVES:
            value = self._on_halves(name, args, source)
        else:
            value = self._on_integers(name, args, source)
        self.bind(result, value)

    def _wrapped(self, value: Atom, to: Scalar) -> Atom:
        builder = self.builder
        value = builder.cast(value, _PROMOTED[to])
        if to.lowest <= value.low and value.high <= to.highest:
            return value
        if not to.is_signed:
            return builder.with_number("and", value, to.highest)
        return builder.with_number("shr", builder.with_number("shl", value, 32 - to.bits), 32 - to.bits)

    def _converted(self, value: Atom, source: Scalar, to: Scalar) -> Atom:
        builder = self.builder
        if source is to:
            return value
        if source in HALVES:
            value = self._widened(value, source)
        if to in HALVES:
            # An integer that f32 would round is far past the range of f16. To bf16, ml_dtypes rounds it twice too.
            return self._rounded(builder.cast(self._with_sticky_bit(value) if source is F64 else value, F32), to)
        if to not in _PROMOTED:
            return builder.cast(value, to)
        if not source.is_float:
            return self._wrapped(value, to)
        whole = builder.with_number("max", builder.cast(value, _PROMOTED[to]), to.lowest)
        return builder.with_number("min", whole, to.highest)

    def _rounded(self, value: Atom, to: Scalar) -> Atom:
        """The bits of the 16-bit float nearest to an f32. A bf16 is the upper half of one, rounded to even."""
        builder = self.builder
        if to is F16:
            return builder.op("float_to_half", value)
        bits = builder.bitcast(value, U32)
        upper = builder.with_number("shr", bits, 16)
        bias = builder.with_number("add", builder.with_number("and", upper, 1), 0x7FFF)
        nearest = builder.with_number("shr", builder.op("add", bits, bias), 16)
        is_nan = builder.with_number("gt", builder.with_number("and", bits, I32.highest), _INFINITY[BF16] << 16)
        return builder.op("select", is_nan, builder.with_number("or", upper, _QUIET_BFLOAT), nearest)

    def _widened(self, half: Atom, of: Scalar) -> Atom:
        """Either half of a word is converted where it lies, with no mask or shift."""
        if of is BF16:
            return self.builder.bitcast(self.builder.with_number("shl", half, 16), F32)
        if (source := self.builder.definitions.get(half)) and source.args:
            if (source.name, source.args[-1]) == ("and", Const(U32, U16.highest)):
                return self.builder.op("half_to_float", source.args[0])
            if self._converts_halves and (source.name, source.args[-1]) == ("shr", Const(U32, 16)):
                return self.builder.op("upper_half_to_float", source.args[0])
        return self.builder.op("half_to_float", half)

    def _with_sticky_bit(self, value: Atom) -> Atom:
        """An f64 cut to the digits of f32, the last one set if any was lost, so that it is rounded only once."""
        builder, cut = self.builder, (1 << 29) - 1
        bits = builder.bitcast(value, U64)
        sticky = builder.with_number("add", builder.with_number("and", bits, cut), cut)
        return builder.bitcast(builder.with_number("and", builder.op("or", bits, sticky), ~cut), F64)

    def _on_halves(self, name: str, args: Sequence[Atom], of: Scalar) -> Atom:
        builder = self.builder
        if name == "neg":
            return builder.with_number("xor", args[0], _SIGN)
        if name in ("abs", "copysign", *_AGAINST_INFINITY):
            size = builder.with_number("and", args[0], _MAGNITUDE)
            if name == "copysign":
                return builder.op("or", size, builder.with_number("and", args[1], _SIGN))
            return size if name == "abs" else builder.with_number(_AGAINST_INFINITY[name], size, _INFINITY[of])
        if name in self._native and of is F16:
            return builder.op(f"half_{name}", *args)
        # A product of two halves is exact in f32, so it needn't be fused.
        value = builder.op("native_fma" if name == "fma" else name, *[self._widened(arg, of) for arg in args])
        return value if OPERATIONS[name].signature.endswith("b") else self._rounded(value, of)

    def _on_integers(self, name: str, args: Sequence[Atom], of: Scalar) -> Atom:
        builder = self.builder
        if name == "mulhi":
            return builder.with_number("shr", builder.op("mul", *args), of.bits)
        if name == "ctz":
            return builder.op(name, builder.with_number("or", args[0], 1 << of.bits))
        if name in ("popcount", "clz"):
            count = builder.op(name, self._wrapped(args[0], unsigned(of)))
            return builder.with_number("sub", count, 32 - of.bits) if name == "clz" else count
        value = builder.op(name, *args)
        return self._wrapped(value, of) if name in _OVERFLOWING else value

    def access(self, access: Access) -> None:
        element, memory, builder = access.element, access.memory, self.builder
        is_buffer = memory.space == "buffer"
        if element not in _PROMOTED and not (element is BOOL and is_buffer):
            return super().access(access)
        if not is_buffer and memory not in self._memories:
            self._memories[memory] = replace(memory, element=_PROMOTED[element])
        held = U8 if element is BOOL else element
        stored = (U16 if held in HALVES else held) if is_buffer else _PROMOTED[held]
        loaded = tuple(Var(held, result.name) for result in access.results)
        new = self.translated(replace(access, results=loaded))
        # Storing in a buffer truncates anyway.
        args = tuple(
            arg if is_buffer and old.type.is_int and old.type.size <= 4 else self._converted(arg, old.type, held)
            for old, arg in zip(access.args, new.args, strict=True)
        )
        builder.body.append(replace(new, args=args, memory=self._memories.get(memory, memory), element=stored))
        for result, value in zip(access.results, new.results, strict=True):
            self.bind(result, self._converted(value, held, result.type))

    def breakpoint(self, stop: Breakpoint) -> None:
        """Its variables no longer have their types."""
