"""`check_operator`: a random search for counterexamples to associativity, commutativity and the identity."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shoal.checking.mismatches import DEFAULT_RTOL, Differences, Tolerance
from shoal.dsl.language import global_id
from shoal.dsl.scalars import kind_of
from shoal.dsl.types import ValueType, leaves
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import HostArray, element_type, to_host_array, to_host_value
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.creation import asarray, empty_like, full
from shoal.stdlib.core.hints import ArrayLike, DTypeLike
from shoal.stdlib.core.operator_traits import Operator, canonical
from shoal.testing import samples

_TRIALS = 2000  # for each kind of sample
_SMALL_BOUNDS = (2, 16)


@kernel
def _combine(op: Operator, left: Array, right: Array, out: Array) -> None:
    i = global_id()
    out[i] = op(left[i], right[i])


def check_operator(
    op: Operator,
    dtype: DTypeLike,
    *,
    values: ArrayLike | None = None,
    identity: object = None,
    commutative: bool = False,
    rtol: float | None = None,
    device: DeviceLike = None,
) -> None:
    """Raises `AssertionError` with a counterexample, if it finds one, to `op(op(a, b), c) == op(a, op(b, c))`.

    The operator runs in a kernel, on the default device. Its operands are small numbers and then, for integers, any; or
    they are taken from `values`. Floats may differ by `rtol`, relative to the result or to 1. `identity` and
    `commutative` ask for those laws too.
    """
    __tracebackhide__ = True
    element, chosen, function = element_type(dtype), find_device(device), canonical(op)
    name = getattr(op, "__name__", "op").replace("<lambda>", "op")
    if rtol is None:
        rtol = max(DEFAULT_RTOL.get(scalar.dtype.name, 0.0) for scalar, _ in leaves(element))

    def combined(left: Array, right: Array) -> Array:
        out = empty_like(left)
        _combine[len(out)](function, left, right, out)
        return out

    def require(law: str, sides: dict[str, Array], **operands: Array) -> None:
        __tracebackhide__ = True
        found = Differences(Tolerance(rtol, rtol))
        found.add("", *(side.numpy() for side in sides.values()))
        if found.first:
            at = found.first.index[0]
            lines = [f"  {label} = {_shown(array, at, element)}" for label, array in (operands | sides).items()]
            raise AssertionError("\n".join([f"{name} {law} on {element}:", *lines]))

    for triple in _triples(element, values):
        a, b, c = (asarray(operand, element, device=chosen) for operand in triple)
        first, second = f"{name}({name}(a, b), c)", f"{name}(a, {name}(b, c))"
        sides = {first: combined(combined(a, b), c), second: combined(a, combined(b, c))}
        require("is not associative", sides, a=a, b=b, c=c)
        if commutative:
            require("is not commutative", {f"{name}(a, b)": combined(a, b), f"{name}(b, a)": combined(b, a)}, a=a, b=b)
        if identity is not None:
            e = full(len(a), identity, element, device=chosen)
            require("doesn't have the identity e", {"a": a, f"{name}(e, a)": combined(e, a)}, e=e)
            require("doesn't have the identity e", {"a": a, f"{name}(a, e)": combined(a, e)}, e=e)


def _triples(element: ValueType, values: ArrayLike | None) -> Iterator[list[HostArray]]:
    """The simplest first, so that a counterexample is easy to follow."""
    rng = np.random.default_rng(0)
    if values is not None:
        pool = to_host_array(values, element)[0]
        if pool.ndim != 1 + len(element.dtype.shape) or not len(pool):
            raise ValueError(f"values is a sequence of at least one {element}")
        yield [pool[rng.integers(len(pool), size=4 * _TRIALS)] for _ in range(3)]
        return

    def draw(dtype: np.dtype[Any], count: int) -> HostArray:
        low, high = samples.whole_range(dtype)
        if kind_of(dtype) == "f":  # eighths add and multiply exactly, so rounding raises no false alarm
            return rng.integers(-(bound or 32), bound or 32, count, endpoint=True) / (1 if bound == 2 else 8)
        if bound:
            return samples.uniform(rng, dtype, count, max(low, -bound), min(high, bound))
        anything = samples.uniform(rng, dtype, count, low, high)
        return np.where(rng.random(count) < 0.25, rng.choice(samples.edge_values(dtype), count), anything)

    for bound in (*_SMALL_BOUNDS, 0):  # noqa: B007
        yield [samples.build(element, (_TRIALS,), draw) for _ in range(3)]


def _shown(array: Array, position: int, element: ValueType) -> str:
    def text(value: object) -> str:
        return f"({', '.join(map(text, value))})" if isinstance(value, tuple) else str(value)

    return text(to_host_value(array[position : position + 1].numpy(), element))
