"""Kernel fusion: an elementwise function of arrays gives a deferred array, whose expression its readers inline.

An expression is flat. It refers to stored arrays only, never to the deferred ones that it was built from, so a
temporary that Python drops is never computed. `runtime/device/deferral.py` says when the others are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.scalars import BF16, F16, F32, F64, I32, Scalar, float_info
from shoal.dsl.types import TYPED_NUMBERS, ValueType
from shoal.dsl.types import leaves as scalar_leaves
from shoal.runtime.array.arrays import Array, _wrap, allocate
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.array.layout import Layout, contiguous
from shoal.runtime.device.api import Device
from shoal.runtime.device.deferral import MAX_DEFERRED, DeferredStorage, finish_reading
from shoal.runtime.device.hooks import HookStack, active_hooks, hook_stack
from shoal.runtime.device.memory_pool import Storage
from shoal.stdlib.core.broadcast_map import WEAK_TYPES, broadcast_shape, mapped_result_type
from shoal.stdlib.core.expressions import MAX_STEPS, Expression, Leaves, Numbers, inlined, max_leaves, store
from shoal.stdlib.core.formulas import Formula, FormulaBuilder, Term
from shoal.stdlib.core.shared_results import store_if_shared

ElementFunction: TypeAlias = Callable[..., object]
# Gives the function to apply to operands of these kinds, or None if a call on them can fail or warn.
Refinement: TypeAlias = Callable[[ElementFunction, Sequence[object]], ElementFunction | None]

_Bounds: TypeAlias = tuple[tuple[int, float, float], ...]  # a number's index, and the values that raise no error

_MAX_RECOMPUTED = 1 << 18  # elements of a result, up to which it inlines a deferred operand that it broadcasts
_MAX_PLANS = 4096
_FREE_OPERAND_BYTES = 4 << 20  # that an expression may keep alive without being counted
_MIN_HELD_BYTES, _HELD_BYTES_PER_ELEMENT = 64 << 20, 64  # see `_can_hold`


class TypedStep(NamedTuple):
    layout: Layout  # of the result
    storage_size: int
    bounds: _Bounds


@dataclass(frozen=True, slots=True)
class _Plan:
    """All that follows from a function and its operands' types, shapes and formulas."""

    formula: Formula
    layout: Layout
    storage_size: int
    bounds: _Bounds


class _Split(NamedTuple):
    """In place of a plan: this deferred operand has to be evaluated first."""

    operand: int


_plans: dict[tuple[object, ...], _Plan | _Split | None] = {}


def fuse(
    function: ElementFunction,
    operands: Sequence[Any],
    out: Array | None = None,
    element: ValueType | None = None,
    refine: Refinement | None = None,
) -> Array | None:
    """`function` at each position of arrays and numbers: deferred, or stored in `out`. It is cast to any `element`.

    The function must capture nothing, and never fail on the device. For operands that can't be fused, and for all that
    are in error, this does nothing and gives None.
    """
    device = None
    for operand in operands:
        if isinstance(operand, Array):
            storage = operand._storage
            device, pending = storage.device, storage.computation
            if pending and pending.inlinings:  # before any operand is inlined, as this may shorten the others
                store_if_shared(storage)
    if device is None:
        return None
    hooks = hook_stack.get()
    with device._context.lock:
        if out is not None and out._storage.has_readers:
            out._storage.mark_written()  # now, so that no operand is both inlined here and evaluated by the write
        key: tuple[object, ...] = (function, device, element, refine)
        inlines: tuple[Expression | None, ...] = ()  # for each array
        leaves: Leaves = ()
        numbers: Numbers = {}
        given: tuple[Any, ...] = ()  # the numbers among these operands, as opposed to those of inlined ones
        for operand in operands:
            if isinstance(operand, Array):
                storage, layout = operand._storage, operand._layout
                if storage.device is not device:
                    return None
                if (expression := storage.computation) is not None:
                    if type(expression) is not Expression and refine:  # a deferred view, which an operator can inline
                        return None
                    expression = inlined(operand, hooks)
                inlines += (expression,)
                if expression is None:
                    key += layout.element, layout.shape
                    leaves += ((storage, layout),)
                    continue
                key += expression.formula, layout.shape
                leaves += expression.leaves
                if own := expression.numbers:
                    count = len(numbers) + len(own)
                    numbers |= own
                    if len(numbers) < count:
                        key += (tuple(map([*numbers].index, own)),)
            elif (kind := type(operand)) in WEAK_TYPES or isinstance(operand, TYPED_NUMBERS):
                key += (kind,)
                numbers[object()] = operand
                given += (operand,)
            else:
                return None
        if len(leaves) > 1 and len(distinct := dict.fromkeys(leaves)) < len(leaves):
            key += tuple(map(leaves.index, leaves))
            leaves = tuple(distinct)
        try:
            plan = _plans[key]
        except KeyError:
            if len(_plans) >= _MAX_PLANS:
                _plans.clear()
            chosen = refine(function, operands) if refine else function
            plan = _plans[key] = chosen and _plan(chosen, operands, element, device, inlines, leaves, [*numbers])
        if not isinstance(plan, _Plan):
            if plan is None:
                return None
            operands[plan.operand]._storage.evaluate()
            for operand in operands:
                if isinstance(operand, Array) and type(pending := operand._storage.computation) is Expression:
                    pending.inlinings -= 1  # since the next attempt counts it again
            return fuse(function, operands, out, element, refine)
        if given and not fits(given, plan.bounds):
            return None
        layout = plan.layout
        expression = Expression(plan.formula, leaves, numbers, layout, hooks)
        if out is not None:
            return _store_in(out, expression)
        return _wrap(storage_for(expression, device, plan.storage_size), layout)


def storage_for(expression: Expression, device: Device, size: int) -> Storage:
    """A new storage that has the expression's value: deferred, if that is allowed. The caller holds the lock."""
    if may_defer(device, expression.leaves, expression.layout, expression.hooks):
        return DeferredStorage(device, size, expression)
    return _store_now(expression, allocate(device, expression.layout))._storage


def may_defer(device: Device, leaves: Leaves, layout: Layout, hooks: HookStack) -> bool:
    """Whether an expression may wait. If so, this makes room for it, and has writers of its leaves look out for it."""
    queue, held = device._context.deferred, 0
    if not queue.is_enabled:
        return False
    if hooks:
        for hook in active_hooks():
            if not hook.allows_deferral:
                return False
            hook.deferring(device, itertools.starmap(_wrap, leaves))
    for storage, _ in leaves:
        if storage.is_shared:
            return False
        storage.has_readers = True
        held += storage.size
    if len(queue) >= MAX_DEFERRED:
        for oldest in queue.storages()[: MAX_DEFERRED // 4]:
            oldest.evaluate()
    return held <= _FREE_OPERAND_BYTES or _can_hold(device, {storage for storage, _ in leaves}, layout)


def _can_hold(device: Device, operands: set[Storage], layout: Layout) -> bool:
    """Bounds the memory that deferred arrays keep alive, in proportion to the newest, by evaluating older ones."""
    budget = max(_MIN_HELD_BYTES, _HELD_BYTES_PER_ELEMENT * layout.size)
    if sum([storage.size for storage in operands]) > budget:
        return False
    for other in reversed(device._context.deferred.storages()):
        if other.computation and (further := set(other.computation.storages()) - operands):
            operands |= further
            budget -= sum([storage.size for storage in further])
            if budget < 0:
                other.evaluate()
    return True


def _store_in(out: Array, expression: Expression) -> Array | None:
    """Stores the expression in `out`, and gives that. None if it has another type or device."""
    storage, layout, leaves = out._storage, out._layout, expression.leaves
    if layout.element is not expression.layout.element or storage.device is not leaves[0][0].device:
        return None
    pending = storage.computation
    if isinstance(pending, Expression) and pending.layout == layout == expression.layout:
        # All of a deferred array is replaced, so it can stay deferred.
        hooks = expression.hooks
        if pending.hooks == hooks and may_defer(storage.device, leaves, layout, hooks) and storage.computation:
            storage.computation = expression
            return out
    return _store_now(expression, out)


def _store_now(expression: Expression, out: Array) -> Array:
    store(expression.formula, expression.leaves, [*expression.numbers.values()], out._storage, out._layout)
    finish_reading(expression.storages())
    return out


def _plan(
    function: ElementFunction,
    operands: Sequence[Any],
    element: ValueType | None,
    device: Device,
    inlines: Sequence[Expression | None],
    leaves: Leaves,
    numbers: list[object],
) -> _Plan | _Split | None:
    """Joins the operands' formulas and the function into one.

    `inlines` has the expression for each array that has one. `leaves` and the keys `numbers` are those of the result.
    """
    if (step := typed_step(function, operands, element, device)) is None:
        return None
    layout, arrays = step.layout, [k for k, operand in enumerate(operands) if isinstance(operand, Array)]
    builder, remaining = FormulaBuilder(), iter(inlines)
    terms: list[Term] = []
    for operand in operands:
        if not isinstance(operand, Array):
            terms.append(builder.number())
            continue
        if expression := next(remaining):
            places = [*map(leaves.index, expression.leaves)], [*map(numbers.index, expression.numbers)]
            terms.append(builder.inline(expression.formula, *places))
        else:
            terms.append(builder.array(leaves.index((operand._storage, operand._layout))))
    builder.step(function, terms, layout.element)
    formula = builder.finish()
    deferred = {k: expression for k, expression in zip(arrays, inlines, strict=True) if expression}
    for k, expression in deferred.items():
        if expression.layout.size < layout.size > _MAX_RECOMPUTED:
            return _Split(k)
    if len(formula.steps) > MAX_STEPS or formula.arrays > max_leaves(device):
        return _Split(max(deferred, key=lambda k: len(deferred[k].formula.steps))) if deferred else None
    return _Plan(formula, *step)


def typed_step(
    function: ElementFunction, operands: Sequence[Any], element: ValueType | None, device: Device
) -> TypedStep | None:
    """The result of a function of arrays, views and numbers. None if it has an error, or types that can't be fused."""
    data = [operand for operand in operands if not is_number(operand)]
    typed = [x._layout.element if isinstance(x, Array) else element_type(x.dtype) for x in data]
    typed += [element_type(x.dtype) for x in operands if isinstance(x, TYPED_NUMBERS)]
    if not all(map(_is_fusable, typed)):
        return None
    try:
        element = element or mapped_result_type(function, operands, device)
        layout = contiguous(element, broadcast_shape([tuple(x.shape) for x in data]))
        size = device._storage_size(layout.size * element.size)
    except (CompileError, TypeError, ValueError, MemoryError):
        return None
    scalars = {scalar for each in (*typed, element) for scalar, _ in scalar_leaves(each)}
    if not _is_fusable(element) or (F64 in scalars and "f64" not in device.features):
        return None
    numbers = enumerate(filter(is_number, operands))
    return TypedStep(layout, size, tuple([(k, *bounds) for k, x in numbers if (bounds := _bounds(x, scalars))]))


def is_number(value: object) -> bool:
    """Whether this is a Python or NumPy number, as opposed to an array or a view."""
    return type(value) in WEAK_TYPES or isinstance(value, TYPED_NUMBERS)


def fits(numbers: Sequence[Any], bounds: _Bounds) -> bool:
    """Whether no number is out of range for its type. Infinity and NaN fit any float."""
    for k, lowest, highest in bounds:
        number = numbers[k]
        if type(number) is complex:
            number = max(abs(number.real), abs(number.imag))
        if not lowest <= number <= highest and number - number == 0:
            return False
    return True


def _is_fusable(element: ValueType) -> bool:
    """A struct's operators are the user's methods, which may capture anything. A tuple is several results."""
    return isinstance(element, Scalar) or element.kind not in ("struct", "tuple")


def _bounds(number: object, scalars: set[Scalar]) -> tuple[float, float] | None:
    """The values of a Python number that fit whichever of these types it takes. None stands for all."""
    if type(number) not in (int, float, complex):
        return None
    floats = [scalar for scalar in scalars if scalar.is_float]
    if type(number) is int and not floats:
        ints = [scalar for scalar in scalars if scalar.is_int] or [I32]
        return max(scalar.lowest for scalar in ints), min(scalar.highest for scalar in ints)
    limit = F16 if F16 in floats else BF16 if BF16 in floats else F64 if floats == [F64] else F32
    highest = min(float(float_info(limit.dtype).max), I32.highest if type(number) is int else math.inf)
    return -highest, highest
