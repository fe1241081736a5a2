"""`If`, `Loop` and `Scan`. The host decides, so a condition that is computed on the device is read back."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from shoal.onnx.operators.registry import Known, Subgraph, operator
from shoal.onnx.tensors import Data, Tensor, on_host, together
from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.creation import asarray


def _computed(results: list[Data]) -> list[Data]:
    """An iteration's results, no longer deferred, so that every iteration runs the same kernels."""
    for result in results:
        if isinstance(result, Array):
            asarray(result)
    return results


def _stacked(body: Subgraph, steps: Sequence[Sequence[Data]], output: int) -> Tensor:
    return np.stack(together([cast(Tensor, step[output]) for step in steps])) if steps else body.empty_stack(output)


@operator("If")
def branch(condition: Known, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Data, ...]:
    return tuple(then_branch() if condition.item() else else_branch())


@operator("Loop")
def loop(
    limit: Known | None = None, condition: Known | None = None, *initial: Data, body: Subgraph, outputs: int
) -> tuple[Data, ...]:
    """The body takes the iteration, the condition and the state. It gives those last two, and then what is stacked."""
    state, steps, kept = list(initial), [], 1 + len(initial)
    goes_on = np.array(True) if condition is None else condition
    for iteration in itertools.count() if limit is None else range(limit.item()):
        if not goes_on.item():
            break
        results = _computed(body(np.array(iteration, np.int64), goes_on, *state))
        goes_on, state = on_host(cast(Tensor, results[0])), results[1:kept]
        steps.append([None] * kept + results[kept:])
    return *state, *(_stacked(body, steps, output) for output in range(kept, 1 + outputs))


@operator("Scan", since=9)
def scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    outputs: int,
) -> tuple[Data, ...]:
    kept, steps = len(operands) - num_scan_inputs, []
    state: Sequence[Data] = operands[:kept]
    inputs = [np.moveaxis(x, axis, 0) for x, axis in zip(operands[kept:], _or_zeros(scan_input_axes), strict=False)]
    inputs = [x[::-1] if flips else x for x, flips in zip(inputs, _or_zeros(scan_input_directions), strict=False)]
    if len(lengths := {len(x) for x in inputs}) != 1:
        raise ValueError(f"the inputs of a Scan have different lengths: {sorted(lengths)}")
    for position in range(lengths.pop()):
        results = _computed(body(*state, *(x[position, ...] for x in inputs)))
        state = results[:kept]
        steps.append([None] * kept + results[kept:])
    placing = zip(range(kept, outputs), _or_zeros(scan_output_axes), _or_zeros(scan_output_directions), strict=False)
    return *state, *(
        np.moveaxis(_stacked(body, steps[:: -1 if flips else 1], k), 0, axis) for k, axis, flips in placing
    )


def _or_zeros(given: list[int] | None) -> Iterable[int]:
    return given or itertools.repeat(0)
