"""`stop_gradient` and `custom_vjp`: cutting a gradient, and supplying one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from shoal.backends.adjoint.activity import refuse
from shoal.dsl.arguments import LazyArray
from shoal.dsl.builtins.derivatives import without_derivative
from shoal.dsl.builtins.registry import compiles
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.autodiff.callers import callers_line
from shoal.runtime.autodiff.tape import Tape, current_tape
from shoal.runtime.device.hooks import note_gradient_override
from shoal.stdlib.autodiff.trees import leaves_of, map_leaves, matching_leaves, with_leaves
from shoal.stdlib.autodiff.values import as_adjoint, has_floats, inside_form, is_data, new_array, outside_form
from shoal.stdlib.core.creation import empty

_T = TypeVar("_T")


def stop_gradient(x: _T) -> _T:
    """The same value, as a constant to any gradient that is being taken. It works on the host and in kernels."""
    note_gradient_override("stop_gradient")
    tape = current_tape()
    if tape is None:
        return x
    constant: _T = map_leaves(functools.partial(_constant, tape), x)
    return constant


compiles(stop_gradient)(without_derivative)


def _is_active(tape: Tape, leaf: object) -> bool:
    return isinstance(leaf, LazyArray) or (isinstance(leaf, Array) and tape.is_active(leaf))


def _constant(tape: Tape, leaf: Any) -> object:
    """A copy even of an array that isn't active, since it may become so."""
    if not isinstance(leaf, Array | LazyArray):
        return leaf
    with tape.paused():
        return outside_form(leaf, new_array(leaf, None))


class custom_vjp:
    """A function with a hand-written backward pass, which `defvjp` supplies, as in JAX.

    The arguments at `nondiff_argnums` may be anything. They get no gradient, and come first in the call of `backward`.
    """

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._constants = f, sorted(nondiff_argnums)
        self._name = getattr(f, "__name__", "the function")
        self._passes: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` returns the result and residuals. `backward(residuals, cotangent)` returns a tuple with a
        cotangent, or None, for each argument.
        """
        self._passes = forward, backward

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        note_gradient_override(f"the custom_vjp of {self._name}")
        tape = current_tape()
        if tape is None or not tape.is_differentiating:
            return self._f(*args, **named)
        bound = inspect.signature(self._f).bind(*args, **named)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(f"{self._name} has a custom_vjp, so it can't have keyword-only arguments")
        varying = tuple(arg for k, arg in enumerate(bound.args) if k not in self._constants)
        if not any(_is_active(tape, leaf) for leaf in leaves_of(varying)):
            return self._f(*bound.args)
        return self._record(tape, bound.args, varying)

    def _record(self, tape: Tape, args: tuple[Any, ...], varying: tuple[Any, ...]) -> Any:
        if self._passes is None:
            refuse(f"{self._name}, whose backward pass is missing", callers_line(), f"call {self._name}.defvjp")
        forward, backward = self._passes
        inputs = {k: new_array(leaf, None) for k, leaf in enumerate(leaves_of(varying)) if _is_active(tape, leaf)}
        stopped = map_leaves(lambda leaf: _constant(tape, leaf) if _is_active(tape, leaf) else leaf, varying)
        copies = [leaf for k, leaf in enumerate(leaves_of(stopped)) if k in inputs and isinstance(leaf, Array)]
        versions, remaining = [tape.place(copy).version for copy in copies], iter(stopped)
        pair = forward(*[arg if k in self._constants else next(remaining) for k, arg in enumerate(args)])
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"the forward pass of {self._name} has to return a pair: the result and the residuals")
        if any(tape.place(copy).version is not old for copy, old in zip(copies, versions, strict=True)):
            refuse(
                f"{self._name}, which has a custom_vjp and writes to an argument", callers_line(), "return a new array"
            )
        if any(isinstance(leaf, Array) and tape.is_active(leaf) for leaf in leaves_of(pair)):
            problem = f"{self._name}, which has a custom_vjp and uses a value with a gradient that isn't an argument"
            refuse(problem, callers_line(), "pass that value as an argument")

        result, residuals = pair
        device = next(iter(inputs.values())).device
        given = leaves_of(result)
        arrays = {k: new_array(leaf, device) for k, leaf in enumerate(given) if is_data(leaf)}
        outputs = {k: array for k, array in arrays.items() if has_floats(array)}
        saved = {k: leaf for k, leaf in enumerate(leaves_of(residuals)) if isinstance(leaf, Array)}
        # The pullback keeps no array, or the tape couldn't drop what it can recompute.
        shapes = map_leaves(_without_memory, (varying, result, residuals))
        constants, name = [args[k] for k in self._constants], self._name
        positions = list(inputs), list(outputs), list(saved)
        models = [(array._layout, array.device) for array in inputs.values()]

        def pullback(kept: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array | None]:
            cotangent = _filled(shapes[1], dict(zip(positions[1], adjoints, strict=True)), lambda _: None)
            restored = _filled(shapes[2], dict(zip(positions[2], kept, strict=True)), lambda leaf: leaf)
            returned = backward(*constants, restored, cotangent)
            found = matching_leaves(shapes[0], returned, f"what the backward pass of {name} returns")
            return [
                None if found[k] is None else as_adjoint(found[k], allocate(where, layout), f"a cotangent from {name}")
                for k, (layout, where) in zip(positions[0], models, strict=True)
            ]

        tape.add_rule(list(inputs.values()), list(outputs.values()), [leaf._plain for leaf in saved.values()], pullback)
        return with_leaves(
            result, [inside_form(leaf, outputs[k]) if k in outputs else leaf for k, leaf in enumerate(given)]
        )


def _without_memory(leaf: object) -> object:
    """An array of the same class that has no elements."""
    return inside_form(leaf, empty(0, device=leaf.device)) if isinstance(leaf, Array) else leaf


def _filled(tree: object, arrays: dict[int, Array], other: Callable[[object], object]) -> Any:
    leaves = enumerate(leaves_of(tree))
    return with_leaves(
        tree, [outside_form(leaf, arrays[k].copy()) if k in arrays else other(leaf) for k, leaf in leaves]
    )
