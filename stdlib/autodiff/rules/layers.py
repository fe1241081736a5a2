"""Layers of `shoal.nn` whose kernels' own derivatives would be slow or wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shoal.dsl.diagnostics import UnsupportedError
from shoal.runtime.array.arrays import Array
from shoal.runtime.autodiff.tape import Tape
from shoal.stdlib.algorithms.indexing.where_api import where
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.autodiff.rules.common import Function, as_inputs, delivered, may_be_active
from shoal.stdlib.core.hints import ArrayLike, OutLike, Shape
from shoal.stdlib.nn.convolution_dispatch import convolve, convolve_transposed, weight_gradient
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
    """The gather's own derivative, but for the row `padding_idx`."""
    if scale_grad_by_freq and may_be_active(tape, weight):
        raise UnsupportedError("embedding has no gradient with scale_grad_by_freq=True")
    if padding_idx is None or not may_be_active(tape, weight):
        return function(input, weight, padding_idx, max_norm, out=out)
    indices, table = as_inputs(input=input, weight=weight)
    rows = function(indices, table, padding_idx, max_norm)
    with tape.paused():
        constant = rows.copy()
    return delivered(where(indices[..., None] == padding_idx % len(table), constant, rows), out)
