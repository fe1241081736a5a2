"""Weak numbers at run time: Python numbers passed as arguments, choices between literals, and arithmetic on those.

Each is an ordinary `i32` or `f32` atom, marked weak. The steps that computed it are recorded, so that `widening` can
replay them in 64 bits if it later meets a 64-bit type. Otherwise the mark has no effect on the kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import conversions
from shoal.dsl.front.context import Context, StepKind, WeakStep
from shoal.dsl.front.conversions import complex_parts, convert, convert_number, strong
from shoal.dsl.front.guards import Static
from shoal.dsl.front.values import (
    COMPUTED,
    Composite,
    Typed,
    Value,
    as_atom,
    is_atom,
    is_numeric,
    is_weak,
    is_weak_atom,
    type_of,
)
from shoal.dsl.ir.nodes import Atom, Const, Op, Var
from shoal.dsl.scalars import BOOL, F32, F64, I32, I64, Scalar
from shoal.dsl.types import Aggregate, ValueType

WIDE = {I32: I64, F32: F64}
MODULAR = frozenset({"add", "sub", "mul", "and", "or", "xor", "neg", "not"})


def _is_float(value: Value) -> bool:
    return value.type.is_float if is_atom(value) else is_weak(value) and isinstance(value.unguarded, float)


def governing(values: Sequence[Value]) -> Sequence[Value]:
    """The operands that must be weak for the result to be: the floats if there are any, as they set the precision."""
    return [value for value in values if _is_float(value)] or values


def _stays_weak(context: Context, of: Scalar, values: Sequence[Value]) -> bool:
    if of not in WIDE or not context.weak.is_tracked:
        return False
    return all(is_weak(value) or is_weak_atom(value) for value in governing(values))


def _narrow(context: Context, value: Value, of: Scalar) -> Atom:
    """The number in 32 bits. If it overflows, a placeholder, which is an error only if still used after widening."""
    try:
        return convert_number(context, value, of)
    except CompileError as error:
        if not is_weak(value) or (of.is_int and _is_float(value)):
            raise
        placeholder = context.builder.assume(Const(of, 0), 0, 0)
        is_positive = value.is_guarded and value.unguarded > 0
        placeholder.low, placeholder.high, placeholder.zeros = 0 if is_positive else of.lowest, of.highest, 0
        placeholder.weak = value
        context.weak.overflows[placeholder] = CompileError(error.message, context.builder.span, error.hint)
        return placeholder


def _record(context: Context, step: WeakStep) -> Var:
    """Notes how the latest statement's result is computed."""
    statement = context.builder.body[-1]
    assert isinstance(statement, Op)
    context.weak.steps[statement] = step
    (result,) = statement.results
    if result.type is not BOOL:
        result.weak = COMPUTED
    return result


def _tracked(context: Context, step: WeakStep, narrow: Callable[[], Atom]) -> Atom:
    """Emits the 32-bit operation and records the step. A folded or reused result gets a variable of its own."""
    builder = context.builder
    start = len(builder.body)
    result = narrow()
    last = builder.body[-1] if len(builder.body) > start else None
    if not (isinstance(last, Op) and last.results == (result,)):
        is_repeated = result.type is I32 and result.weak is COMPUTED and result not in step.operands
        if is_repeated or context.frame.file.trusted:  # the library relies on folding, and on shared results
            return result
        if result.type is BOOL:  # whatever is known of it now may not hold in 64 bits
            builder.assign(Var(BOOL), result)
        else:
            builder.assume(result, result.low, result.high)
    return _record(context, step)


def _weak_constant(narrow: Const, number: Static) -> Const:
    marked = Const(narrow.type, narrow.value)
    marked.weak = number
    return marked


def compute(
    context: Context,
    of: Scalar,
    values: Sequence[Value],
    function: Callable[..., Atom],
    kind: StepKind = "arithmetic",
    extra_input: Atom | None = None,
) -> Atom:
    """Applies `function`, which must also accept 64-bit atoms, to the values converted to type `of`.

    The result is weak if the operands are. `extra_input` is an atom that `function` reads besides its arguments.
    """
    if not _stays_weak(context, of, values):
        return strong(context, function(*[convert_number(context, value, of) for value in values]))
    atoms = [_narrow(context, value, of) for value in values]
    step = WeakStep(of, tuple(values), function, kind)
    if any(isinstance(atom, Var) for atom in (*atoms, extra_input)):
        return _tracked(context, step, lambda: function(*atoms))
    if not isinstance(narrow := function(*atoms), Const):  # a function with a loop isn't folded
        return _tracked(context, step, lambda: narrow)
    exact = function(*[convert_number(context, value, WIDE[of], explicit=True) for value in values])
    assert isinstance(exact, Const)
    return _weak_constant(narrow, Static(float(exact.value) if exact.type.is_float else exact.value))


def apply(context: Context, name: str, of: Scalar, *values: Value) -> Atom:
    """`compute` for one of the IR's operations."""
    kind: StepKind = "modular" if name in MODULAR else "arithmetic"
    return compute(context, of, values, lambda *atoms: context.builder.op(name, *atoms), kind)


def predicate(context: Context, atoms: Sequence[Atom], function: Callable[..., Atom]) -> Atom:
    """Applies a boolean `function` to the atoms. It is replayed in 64 bits if they are widened."""
    of = F32 if any(map(_is_float, atoms)) else I32
    if any(isinstance(atom, Var) for atom in atoms) and _stays_weak(context, of, atoms):
        return _tracked(context, WeakStep(of, tuple(atoms), function, "test"), lambda: function(*atoms))
    return function(*atoms)


def _identity(atom: Atom) -> Atom:
    return atom


def assign(context: Context, var: Var, value: Value, all_values: Sequence[Value] = ()) -> Atom:
    """Assigns a mutable variable. It is weak if `all_values` that it ever gets are, or without them, if `value` is."""
    if not _stays_weak(context, var.type, all_values or [value]):
        context.builder.assign(var, atom := convert_number(context, value, var.type))
        return atom
    context.builder.assign(var, atom := _narrow(context, value, var.type))
    _record(context, WeakStep(var.type, (value,), _identity, "choice", governing(all_values)))
    return atom


def copy(context: Context, atom: Atom) -> Var:
    """Copies the atom to a new variable, which is weak if the atom is."""
    copied = context.builder.assume(atom, atom.low, atom.high)
    return _record(context, WeakStep(atom.type, (atom,), _identity, "choice")) if atom.weak else copied


def select(context: Context, condition: Atom, chosen: Value, other: Value, of: Scalar) -> Atom:
    return compute(context, of, (chosen, other), partial(context.builder.op, "select", condition), "choice", condition)


def cast(context: Context, value: Value, to: Scalar) -> Atom | None:
    """Python's `float` or `int` of a Python number, which is one too. None if it is an ordinary cast."""
    if context.frame.file.trusted or not _stays_weak(context, to, [value]):
        return None
    if isinstance(value, Var):
        if value.type is F32 and to is I32:
            return compute(context, F32, [value], lambda x: context.builder.cast(x, I32 if x.type is F32 else I64))
        return as_atom(materialize(context, value, to))
    given = value.weak if isinstance(value, Const) else value
    assert isinstance(given, Static)
    number = context.guards.derive(conversions.cast_on_host, given, Static(WIDE[to]))
    if context.guards.derive(conversions.fits, number, Static(to)).value:
        return as_atom(materialize(context, number, to))
    narrow = convert(context, value, to, explicit=True)  # in 32 bits it wraps or saturates, as any cast does
    return _weak_constant(narrow, number) if isinstance(narrow, Const) else narrow


def _zero(of: ValueType) -> Value:
    if isinstance(of, Scalar):
        return Static(False if of is BOOL else 0)
    return tuple(map(_zero, of.items)) if of.kind == "tuple" else conversions.zero(of)


def typed_zero(context: Context, of: ValueType) -> Typed:
    """A zero of that type. Its `i32`s and `f32`s are weak, so the other side of a choice stays as weak as it was."""
    return materialize(context, _zero(of), of)


def materialize(context: Context, value: Value, of: ValueType | None = None) -> Typed:
    """Converts to type `of`, or to the value's default type. Unlike `convert`, it keeps `i32`s and `f32`s weak."""
    of = of or type_of(value)
    if isinstance(of, Aggregate):
        if of.kind == "complex" and is_numeric(value):
            return Composite(of, tuple(materialize(context, x, of.items[0]) for x in complex_parts(context, value)))
        if of.kind == "tuple" and isinstance(value, tuple) and len(value) == len(of.items):
            return tuple(materialize(context, part, item) for part, item in zip(value, of.items, strict=True))
    elif is_weak_atom(value) and value.type is of:
        return value
    elif is_weak(value) and _stays_weak(context, of, [value]):
        atom = _narrow(context, value, of)
        if isinstance(atom, Const):
            return _weak_constant(atom, value)
        atom.weak = value
        return atom
    elif is_weak_atom(value) and of is F32:
        return compute(context, of, [value], _identity)
    return convert(context, value, of)
