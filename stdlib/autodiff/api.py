"""`grad`, `value_and_grad` and `vjp`, which are as in JAX."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from shoal.backends.adjoint.activity import refuse
from shoal.dsl.arguments import LazyArray
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import TYPED_FLOATS
from shoal.runtime.array.arrays import Array, view_of
from shoal.runtime.autodiff.backward import BackwardPass
from shoal.runtime.autodiff.callers import callers_line
from shoal.runtime.autodiff.scalars import DeviceScalar
from shoal.runtime.autodiff.sources import adjoint_sources
from shoal.runtime.autodiff.tape import Tape, current_tape
from shoal.runtime.jit.specializations import devices_in
from shoal.stdlib.autodiff.rules.table import RULES
from shoal.stdlib.autodiff.trees import leaves_of, map_leaves, matching_leaves, with_leaves
from shoal.stdlib.autodiff.values import (
    as_adjoint,
    has_floats,
    inside_form,
    is_data,
    new_array,
    outside_form,
)
from shoal.stdlib.core.creation import asarray


class _Trace:
    """One run of a function on a tape, on copies of the arguments at `positions`."""

    _aux: object

    def __init__(
        self, f: Callable[..., Any], args: Sequence[Any], named: dict[str, Any], positions: Sequence[int], has_aux: bool
    ) -> None:
        if current_tape():
            refuse("a gradient: second derivatives are not supported", callers_line(), "use differences of gradients")
        self._given = tuple(args[position] for position in positions)
        device = next(devices_in(leaves_of([args, named])), None)
        copies = []
        for position, tree in zip(positions, self._given, strict=True):
            for leaf in leaves_of(tree):
                copy = new_array(leaf, device) if is_data(leaf) else None
                if copy is None or not has_floats(copy):
                    kind = type(leaf).__name__ if copy is None else copy._layout.element
                    raise TypeError(f"argument {position} is differentiated, so it has to hold floats, not {kind}")
                copies.append(copy)
        self._tape = tape = Tape(RULES)
        with tape.recording():
            self._inputs = [(tape.watch(copy).version.cell, copy._layout) for copy in copies]
            inside = with_leaves(self._given, map(inside_form, leaves_of(self._given), copies))
            replaced = dict(zip(positions, inside, strict=True))
            del copies, inside
            result = f(*[replaced.pop(k, arg) for k, arg in enumerate(args)], **named)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(f"with has_aux, the function has to return a pair, not {type(result).__name__}")
            self.result, self._aux = result if has_aux else (result, None)
            self.result = map_leaves(_stored, self.result)
            self._outputs = [self._output(leaf) for leaf in leaves_of(self.result)]
        self._is_on_host = device is None

    def _output(self, leaf: object) -> tuple[Any, Array] | None:
        """The cell to seed and a model of the seed, if the leaf is active."""
        if not is_data(leaf):
            raise TypeError(f"a differentiated function returns arrays or numbers, not {type(leaf).__name__}")
        if not isinstance(leaf, Array) or not self._tape.is_active(leaf):
            return None
        array = leaf._plain if leaf._is_contiguous else leaf._plain.copy()
        return self._tape.place(array).version.cell, array

    def values(self) -> Any:
        return map_leaves(self._outside, self.result)

    def aux(self) -> Any:
        return map_leaves(self._outside, self._aux)

    def _outside(self, leaf: object) -> object:
        if isinstance(leaf, DeviceScalar):
            return leaf._plain[()]
        return leaf.numpy() if self._is_on_host and type(leaf) is Array else leaf

    def keep_for_later(self) -> None:
        self._tape.detach_from_arrays()
        self._tape.close()

    def pull_back(self, cotangents: Sequence[object], is_last: bool) -> Any:
        if current_tape():
            refuse("a pullback: second derivatives are not supported", callers_line(), "use differences of gradients")
        tape = self._tape
        tape.close()
        backward = BackwardPass(tape.steps if is_last else list(tape.steps), tape.segments)
        for output, cotangent in zip(self._outputs, cotangents, strict=True):
            if output and cotangent is not None:
                cell, model = output
                backward.add(cell, model._layout, as_adjoint(cotangent, model, "a cotangent"), is_spare=True)
        backward.run()
        gradients = [view_of(backward.shadow(cell), layout) for cell, layout in self._inputs]
        return with_leaves(self._given, map(outside_form, leaves_of(self._given), gradients))


def _stored(leaf: object) -> object:
    return asarray(leaf) if isinstance(leaf, LazyArray) else leaf


def vjp(f: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*args)`, and a function from a cotangent of that result to a tuple with one for each argument.

    With `has_aux`, `f` returns a pair, and the second of it comes last here, undifferentiated.
    """
    trace = _Trace(f, args, {}, range(len(args)), has_aux)
    trace.keep_for_later()

    def pullback(cotangent: object) -> tuple[Any, ...]:
        found: tuple[Any, ...] = trace.pull_back(matching_leaves(trace.result, cotangent, "the cotangent"), False)
        return found

    return (trace.values(), pullback, trace.aux()) if has_aux else (trace.values(), pullback)


class Gradient:
    """What `grad` and `value_and_grad` return. Call it with the function's arguments."""

    def __init__(self, f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, with_value: bool) -> None:
        if not callable(f):
            raise TypeError(f"a gradient is taken of a function, not of {type(f).__name__}")
        try:
            self._is_single = not isinstance(argnums, Sequence)
            self._argnums = tuple(map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums]))
        except TypeError:
            raise TypeError(f"argnums is an integer or a tuple of them, not {argnums!r}") from None
        functools.update_wrapper(self, f, updated=())
        self._f, self._has_aux, self._with_value = f, has_aux, with_value

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in self._argnums):
            raise TypeError(f"argnums names {self._argnums}, but there are {len(args)} positional arguments")
        positions = [number % len(args) for number in self._argnums]
        if len(set(positions)) < len(positions):
            raise ValueError(f"argnums names an argument twice: {self._argnums}")
        trace = _Trace(self._f, args, named, positions, self._has_aux)
        _require_scalar(trace.result)
        gradients = trace.pull_back([1.0], is_last=True)
        gradient = gradients[0] if self._is_single else gradients
        if self._with_value:
            return ((trace.values(), trace.aux()) if self._has_aux else trace.values()), gradient
        return (gradient, trace.aux()) if self._has_aux else gradient

    def source(self, target: str, /, *args: Any, **named: Any) -> str:
        """Takes the gradient, and gives the code of the adjoint kernels that it ran, as `Kernel.source` would."""
        return adjoint_sources(target, lambda: self(*args, **named))


def _require_scalar(result: Any) -> None:
    if isinstance(result, Array):
        element = result._layout.element
        if result.size == 1 and isinstance(element, Scalar) and element.is_float:
            return
        found = f"an array of {element} with shape {result.shape}"
    elif isinstance(result, (float, *TYPED_FLOATS)):
        return
    else:
        found = type(result).__name__
    raise TypeError(f"grad needs a function that returns one real float, not {found}: sum it, or use vjp")


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Gradient:
    """The gradient of a function that returns one float, with respect to the arguments at `argnums`.

    `f` may launch kernels, use operators, call the library and write in place. It gets copies of those arguments.
    With `has_aux` it returns a pair, and the second of it is returned beside the gradient.
    """
    return Gradient(f, argnums, has_aux, with_value=False)


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Gradient:
    """As `grad`, but the function that it returns gives a pair: what `f` returns, and the gradient."""
    return Gradient(f, argnums, has_aux, with_value=True)
