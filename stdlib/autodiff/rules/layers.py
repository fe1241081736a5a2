"""Layers of `shoal.nn` whose kernels' own derivatives would be slow or wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shoal.dsl.diagnostics import UnsupportedError
from shoal.runtime.array.arrays import Array
from shoal.runtime.autodiff.tape import Tape
from shoal.stdlib.algorithms.histogram.api import bincount
from shoal.stdlib.algorithms.indexing.where_api import where
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.autodiff.rules.common import Function, as_inputs, delivered, may_be_active
from shoal.stdlib.core.creation import ones
from shoal.stdlib.core.hints import ArrayLike, OutLike, Shape
from shoal.stdlib.nn.convolution_dispatch import convolve, convolve_transposed, weight_gradient
from shoal.stdlib.nn.floats import compute_type, float_element
from shoal.stdlib.nn.windows import Window


def convolution(
    tape: Tape,
    function: Function,
    x: Array,
    weight: Array,
    bias: Array | None,
    windows: Sequence[Window],
    groups: int,
    *transposed_sizes: Shape,
) -> Array:
    """For `convolve` and `convolve_transposed`, each of which is the other's adjoint."""
    inputs = as_inputs(x=x, weight=weight) if bias is None else as_inputs(x=x, weight=weight, bias=bias)
    with tape.paused():
        result: Array = function(x, weight, bias, windows, groups, *transposed_sizes)
    wanted, dtypes, sizes = [*map(tape.is_active, inputs)], [array.dtype for array in inputs], x.shape[2:]

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array | None]:
        (g,) = adjoints
        shares: list[Callable[[], Array]] = [
            lambda: (
                convolve(g, saved[0], None, windows, groups)
                if transposed_sizes
                else convolve_transposed(g, saved[0], None, windows, groups, sizes)
            ),
            lambda: (
                weight_gradient(g, saved[-1], windows, groups)
                if transposed_sizes
                else weight_gradient(saved[-1], g, windows, groups)
            ),
            lambda: numpy_api.sum(g, (0, *range(2, g.ndim))),
        ]
        return [shares[k]().astype(dtype, copy=False) if wanted[k] else None for k, dtype in enumerate(dtypes)]

    if any(wanted):
        tape.add_rule(inputs, [result], [inputs[1]] * wanted[0] + [inputs[0]] * wanted[1], pullback)
    return result


def embedding(
    tape: Tape,
    function: Function,
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    out: OutLike | None = None,
) -> Any:
    """The gather's own derivative, with each row's share divided by its index's frequency, or dropped for padding."""
    is_active = may_be_active(tape, weight)
    if is_active and max_norm is not None:
        raise UnsupportedError("embedding has no gradient with max_norm, which changes weight in place")
    if not is_active or (padding_idx is None and not scale_grad_by_freq):
        return function(input, weight, padding_idx, max_norm, norm_type, out=out)
    indices, table = as_inputs(input=input, weight=weight)
    rows = function(indices, table, padding_idx)
    with tape.paused():
        result, chosen = rows.copy(), indices.reshape(-1)
        counts = bincount(chosen, minlength=len(table)) if scale_grad_by_freq else ones(len(table), device=table.device)
        if padding_idx is not None:
            counts[padding_idx] = 0
        divisors = counts[chosen].astype(compute_type(float_element(table, "weight"))).reshape(*indices.shape, 1)

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array]:
        return [where(saved[0] > 0, adjoints[0] / saved[0], 0).astype(adjoints[0].dtype, copy=False)]

    tape.add_rule([rows], [result], [divisors], pullback)
    return delivered(result, out)
