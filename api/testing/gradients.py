"""`check_gradients`: reverse-mode gradients against central differences."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shoal.dsl.scalars import kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.jit.specializations import devices_in
from shoal.stdlib.autodiff.api import vjp
from shoal.stdlib.autodiff.trees import leaves_of, map_leaves, with_leaves
from shoal.stdlib.autodiff.values import has_floats, is_data, new_array, outside_form
from shoal.stdlib.core.creation import asarray

_MAX_SINGLE = 16  # an argument with more floats than this is checked along random directions
_DIRECTIONS = 6
# By the floats' size in bytes. A large step is swamped by curvature or a kink, and a small one by rounding.
_STEPS = {2: (1e-1, 3e-2), 4: (1e-2, 2e-3, 4e-4), 8: (1e-5, 1e-6, 1e-7)}
_RTOL = {2: 1e-1, 4: 1e-2, 8: 1e-5}


def _float_views(data: HostArray) -> Iterator[HostArray]:
    if data.dtype.names:
        for name in data.dtype.names:
            yield from _float_views(data[name])
    elif kind_of(data.dtype) in "fc":
        yield from (data.real, data.imag) if data.dtype.kind == "c" else (data,)


def _floats(data: HostArray) -> HostArray:
    return np.concatenate([np.zeros(0), *(view.ravel() for view in _float_views(data))], dtype=np.float64)


def _with_floats(data: HostArray, floats: HostArray) -> HostArray:
    changed, start = data.copy(), 0
    for view in _float_views(changed):
        view[...] = floats[start : start + view.size].reshape(view.shape)
        start += view.size
    return changed


def check_gradients(
    f: Callable[..., Any],
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    eps: float | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
    seed: int = 0,
) -> None:
    """Raises `AssertionError` unless the gradient of `f` at `args` agrees with central differences.

    By default it checks every argument that holds floats, but for Python's own numbers beside arrays. `f` may return
    any arrays and numbers, and may write to its arguments, of which it gets copies. `eps` is the step, relative to the
    argument's size; without it, a few steps are tried. `rtol` is relative to the gradient's root mean square.
    """
    device, rng = next(devices_in(leaves_of(args)), None), np.random.default_rng(seed)

    def stored(leaf: Any) -> Array:
        return new_array(leaf, device)

    def is_varied(arg: object) -> bool:
        found = leaves_of(arg)
        return bool(found) and all(is_data(leaf) and has_floats(stored(leaf)) for leaf in found)

    if argnums is None:
        candidates = [k for k, arg in enumerate(args) if is_varied(arg)]
        positions = [k for k in candidates if type(args[k]) is not float] or candidates
    else:
        positions = [operator.index(k) % len(args) for k in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not positions:
        raise TypeError("check_gradients needs an argument that holds floats")

    def copied(leaf: Any) -> Any:
        return leaf.copy() if isinstance(leaf, Array | np.ndarray) else leaf

    def call(*varied: Any) -> Any:
        given = dict(zip(positions, varied, strict=True))
        return f(*[given[k] if k in given else map_leaves(copied, arg) for k, arg in enumerate(args)])

    tree = tuple(args[k] for k in positions)
    names = [f"argument {k}" for k in positions for _ in leaves_of(args[k])]
    arrays = [stored(leaf) for leaf in leaves_of(tree)]
    points = [array.numpy() for array in arrays]
    result, pullback = vjp(call, *tree)
    outputs = [stored(leaf).numpy() for leaf in leaves_of(result)]
    cotangents = [_with_floats(y, rng.uniform(0.5, 1.5, _floats(y).size) * _signs(rng, y)) for y in outputs]
    weights = np.concatenate([_floats(cotangent) for cotangent in cotangents])
    gradients = [_floats(stored(leaf).numpy()) for leaf in leaves_of(pullback(with_leaves(result, cotangents)))]
    size = min(view.itemsize for data in (*points, *outputs) for view in _float_views(data))
    rounding = np.finfo(f"f{size}").eps * np.linalg.norm(weights * np.concatenate([*map(_floats, outputs)]))

    def evaluate(changed: int, point: HostArray) -> HostArray:
        inputs = []
        for k, (leaf, array) in enumerate(zip(leaves_of(tree), arrays, strict=True)):
            own = asarray(point if k == changed else points[k], array._layout.element, device=array.device).copy()
            inputs.append(own if isinstance(leaf, np.ndarray) else outside_form(leaf, own))
        return np.concatenate([_floats(stored(leaf).numpy()) for leaf in leaves_of(call(*with_leaves(tree, inputs)))])

    for k, (point, gradient) in enumerate(zip(points, gradients, strict=True)):
        x = _floats(point)
        if not x.size:
            continue
        scale, typical = float(np.sqrt(np.mean(x * x))) or 1.0, float(np.sqrt(np.mean(gradient**2)))
        is_small = x.size <= _MAX_SINGLE
        for number, direction in enumerate(np.eye(x.size) if is_small else rng.uniform(-1, 1, (_DIRECTIONS, x.size))):
            for step in [eps * scale] if eps else [relative * scale for relative in _STEPS[size]]:
                above, below = (_with_floats(point, x + sign * step * direction) for sign in (1, -1))
                measured = weights @ (evaluate(k, above) - evaluate(k, below)) / (2 * step)
                claimed = gradient @ (_floats(above) - _floats(below)) / (2 * step)
                reference = max(abs(claimed), typical * float(np.linalg.norm(direction)))
                if (
                    abs(measured - claimed)
                    <= atol + (_RTOL[size] if rtol is None else rtol) * reference + rounding / step
                ):
                    break
            else:
                where = f"for its float number {number}" if is_small else "along a random direction"
                raise AssertionError(
                    f"the gradient for {names[k]} is wrong {where}: it gives {claimed:.6g}, but central differences "
                    f"give {measured:.6g}"
                )


def _signs(rng: np.random.Generator, output: HostArray) -> HostArray:
    """Random, unless there is one output, so that the numbers in a message are near the function's own."""
    count = _floats(output).size
    return np.ones(1) if count == 1 else rng.choice([-1.0, 1.0], count)
