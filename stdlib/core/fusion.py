"""Kernel fusion: an elementwise function of arrays gives a deferred array, whose expression its readers inline.

An expression is flat. It refers to stored arrays only, never to the deferred ones that it was built from, so a
temporary that Python drops is never computed. `runtime/device/deferral.py` says when the others are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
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
from shoal.stdlib.core.expressions import MAX_STEPS, Expression, Leaf, Numbers, inlined, max_leaves, store
from shoal.stdlib.core.formulas import Formula, FormulaBuilder, Term
from shoal.stdlib.core.shared_results import store_if_shared

ElementFunction: TypeAlias = Callable[..., object]
# Gives the function to apply to operands of these kinds, or None if a call on them can fail or warn.
Refinement: TypeAlias = Callable[[ElementFunction, Sequence[object]], ElementFunction | None]

_Bounds: TypeAlias = tuple[tuple[float, float] | None, ...]  # for each number, the values that raise no error

_MAX_RECOMPUTED = 1 << 18  # elements of a result, up to which it inlines a deferred operand that it broadcasts
_MAX_PLANS = 4096
_FREE_OPERAND_BYTES = 4 << 20  # that an expression may keep alive without being counted
_MIN_HELD_BYTES, _HELD_BYTES_PER_ELEMENT = 64 << 20, 64  # see `_can_hold`


class TypedStep(NamedTuple):
    layout: Layout  # of the result
    storage_size: int
    bounds: _Bounds


class _Plan(NamedTuple):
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
    for operand in operands:
        if isinstance(operand, Array):
            device = operand._storage.device
            break
    else:
        return None
    hooks, context = hook_stack.get(), device._context
    with context.lock:
        parts: list[object] = [function, device, element, refine]
        leaves: list[Leaf] = []
        numbers: Numbers = {}
        given: tuple[Any, ...] = ()  # the numbers among these operands, as opposed to those of inlined ones
        inlines: list[tuple[Expression | None, int]] = []  # for each array, with its place in `parts`
        for operand in operands:  # before any is inlined, as this may shorten the others
            if isinstance(operand, Array) and operand._storage.computation and operand._storage.device is device:
                store_if_shared(operand._storage)
        if out is not None and out._storage.has_readers:
            out._storage.mark_written()  # now, so that no operand is both inlined here and evaluated by the write
        for operand in operands:
            if isinstance(operand, Array):
                storage, layout = operand._storage, operand._layout
                if storage.device is not device:
                    return None
                if (expression := storage.computation) is not None:
                    if type(expression) is not Expression and refine:  # a deferred view, which an operator can inline
                        return None
                    expression = inlined(operand, hooks)
                inlines.append((expression, len(parts) + 2))
                if expression:
                    parts += expression.formula, layout.shape
                    own, count = expression.leaves, len(numbers) + len(expression.numbers)
                    numbers |= expression.numbers
                    overlap = len(numbers) < count and tuple(map([*numbers].index, expression.numbers))
                else:
                    parts += layout.array_type, layout.shape
                    own, overlap = [(storage, layout)], False
                for leaf in own:
                    if leaf in leaves:
                        parts.append(leaves.index(leaf))
                    else:
                        parts.append(len(leaves))
                        leaves.append(leaf)
                if overlap:
                    parts.append(overlap)
            elif (kind := type(operand)) in WEAK_TYPES or isinstance(operand, TYPED_NUMBERS):
                parts.append(kind)
                numbers[object()] = operand
                given += (operand,)
            else:
                return None
        key = tuple(parts)
        try:
            plan = _plans[key]
        except KeyError:
            if len(_plans) >= _MAX_PLANS:
                _plans.clear()
            chosen = refine(function, operands) if refine else function
            plan = _plans[key] = chosen and _plan(chosen, operands, element, device, inlines, parts, [*numbers])
        if not isinstance(plan, _Plan):
            if plan is None:
                return None
            operands[plan.operand]._storage.evaluate()
            for operand in operands:
                if isinstance(operand, Array) and type(pending := operand._storage.computation) is Expression:
                    pending.inlinings -= 1  # since the next attempt counts it again
            return fuse(function, operands, out, element, refine)
        formula, layout, size, bounds = plan
        if given and not fits(given, bounds):
            return None
        if out is not None:
            return _store_in(out, Expression(formula, leaves, numbers, layout, hooks))
        if not may_defer(device, leaves, layout, hooks):
            result = allocate(device, layout)
            _store_now(formula, leaves, numbers, result)
            return result
        return _wrap(DeferredStorage(device, size, Expression(formula, leaves, numbers, layout, hooks)), layout)


def may_defer(device: Device, leaves: list[Leaf], layout: Layout, hooks: HookStack) -> bool:
    """Whether an expression may wait. If so, this makes room for it, and has writers of its leaves look out for it."""
    queue, held = device._context.deferred, 0
    if not queue.is_enabled:
        return False
    for hook in active_hooks() if hooks else ():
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
    _store_now(expression.formula, leaves, expression.numbers, out)
    return out


def _store_now(formula: Formula, leaves: list[Leaf], numbers: Numbers, out: Array) -> None:
    store(formula, leaves, [*numbers.values()], out._storage, out._layout)
    finish_reading([storage for storage, _ in leaves])


def _plan(
    function: ElementFunction,
    operands: Sequence[Any],
    element: ValueType | None,
    device: Device,
    inlines: list[tuple[Expression | None, int]],
    key: list[Any],
    numbers: list[object],
) -> _Plan | _Split | None:
    """Joins the operands' formulas and the function into one.

    `key` has the index of each operand's leaves, and `numbers` the keys of all their numbers, in order.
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
        expression, place = next(remaining)
        if expression:
            own_numbers = [*map(numbers.index, expression.numbers)]
            terms.append(builder.inline(expression.formula, key[place : place + len(expression.leaves)], own_numbers))
        else:
            terms.append(builder.array(key[place]))
    builder.step(function, terms, layout.element)
    formula = builder.finish()
    deferred = {k: expression for k, (expression, _) in zip(arrays, inlines, strict=True) if expression}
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
    return TypedStep(layout, size, tuple([_bounds(x, scalars) for x in operands if is_number(x)]))


def is_number(value: object) -> bool:
    """Whether this is a Python or NumPy number, as opposed to an array or a view."""
    return type(value) in WEAK_TYPES or isinstance(value, TYPED_NUMBERS)


def fits(numbers: Sequence[Any], bounds: _Bounds) -> bool:
    """Whether no number is out of range for its type. Infinity and NaN fit any float."""
    for k, limits in enumerate(bounds):
        if limits:
            number = numbers[k]
            if type(number) is complex:
                number = max(abs(number.real), abs(number.imag))
            if not limits[0] <= number <= limits[1] and number - number == 0:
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
