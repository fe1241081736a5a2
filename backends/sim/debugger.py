"""`breakpoint()` in a kernel: the debugger opens in a Python frame that stands for the kernel's line."""

from __future__ import annotations

import ast
import os
import sys
from typing import Any

import numpy as np

from shoal.backends.sim.batch import Batch, Frame, LaneMask, Step
from shoal.backends.sim.element_names import contents
from shoal.dsl.diagnostics import DeviceError, Span
from shoal.dsl.ir.nodes import Breakpoint
from shoal.dsl.ir.placements import Placement

_THREAD_VARIABLE = "SHOAL_BREAK_THREAD"


def breakpoint_step(statement: Breakpoint, args: list[int]) -> Step:
    def step(frame: Frame) -> None:
        if os.environ.get("PYTHONBREAKPOINT") == "0":
            return
        batch: Batch = frame[0]
        choice = os.environ.get(_THREAD_VARIABLE, "").strip()
        lanes = _chosen(batch, choice) if choice else batch.active
        if lanes is None:
            return
        picked = lanes.indices[0] if choice else lanes.indices
        values = [batch.per_lane(frame[arg])[picked] for arg in args]
        variables = {}
        for name, build in statement.variables.items():
            value = build(values)
            if not isinstance(value, Placement) or (value := contents(value, batch, picked)) is not None:
                variables[name] = value
        _stop(statement.span, variables)

    return step


def _chosen(batch: Batch, choice: str) -> LaneMask | None:
    ids = batch.names.global_ids(batch.groups) or [
        batch.groups[batch.group_index] * batch.group_size + batch.local_index
    ]
    try:
        matches = [axis == int(wanted) for axis, wanted in zip(ids, choice.split(","), strict=True)]
    except ValueError:
        example = ",".join("0" * len(ids))
        message = (
            f"{_THREAD_VARIABLE} is {choice!r}, but it needs an integer for each axis of the launch, as in {example}"
        )
        raise DeviceError(message) from None
    return batch.active.where(np.logical_and.reduce(matches))


def _stop(span: Span, variables: dict[str, Any]) -> None:
    # Before Python 3.13 pdb stops at the next line to start. The loop's jump back makes that this one.
    tree = ast.parse("for {}[0] in (0,): __hook__()")
    ast.increment_lineno(tree, max(span.lineno, 1) - 1)
    code = compile(tree, span.filename, "exec").replace(co_name=span.function or "<kernel>")
    exec(code, {"__hook__": sys.breakpointhook, "__name__": "__kernel__", **variables})
