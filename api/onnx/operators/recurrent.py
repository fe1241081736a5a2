"""`RNN`, `GRU` and `LSTM`. The inputs' products are one for all time steps, and the rest is a loop on the host."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shoal.onnx.operators import activations as functions
from shoal.onnx.operators.products import product
from shoal.onnx.operators.registry import chosen, operator
from shoal.onnx.tensors import Tensor

_Activation: TypeAlias = Callable[[Tensor], Tensor]
_State: TypeAlias = tuple[Tensor, ...]  # the hidden state comes first


def _affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


def _tanh(x: Tensor) -> Tensor:
    return np.tanh(x)


def _scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * _tanh(beta * x)


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "affine": _affine,
    "elu": functions.elu,
    "hardsigmoid": functions.hard_sigmoid,
    "leakyrelu": functions.leaky_relu,
    "relu": functions.relu,
    "scaledtanh": _scaled_tanh,
    "sigmoid": functions.sigmoid,
    "softplus": functions.softplus,
    "softsign": functions.softsign,
    "tanh": _tanh,
    "thresholdedrelu": functions.thresholded_relu,
}


@dataclass(frozen=True)
class _Direction:
    """What a cell needs for one direction of a layer."""

    index: int
    recurrence: Tensor  # with the axes (hidden, gate * hidden)
    bias: Tensor  # of the recurrence
    activations: Sequence[_Activation]
    clip: float | None

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else np.clip(x, -self.clip, self.clip))


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[_Activation]:
    """Each takes the next alpha and beta, if it has such a parameter."""
    remaining, found = {"alpha": list(alphas), "beta": list(betas)}, []
    for name in names:
        function = _ACTIVATIONS[chosen("an activation", name.lower(), *_ACTIVATIONS)]
        parameters = inspect.signature(function).parameters
        found.append(
            functools.partial(function, **{k: v.pop(0) for k, v in remaining.items() if v and k in parameters})
        )
    return [*found]


def _run_layer(
    cell: Callable[[_Direction, Tensor, _State], _State],
    default_activations: list[str],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """The hidden state at every step, and then each part of the last state."""
    x, weights, recurrences, biases, lengths = operands
    if layout:
        x, initial = x.swapaxes(0, 1), [None if part is None else part.swapaxes(0, 1) for part in initial]
    chosen("direction", direction, "forward", "reverse", "bidirectional")
    (steps, batch, _), (directions, gates, hidden), count = x.shape, recurrences.shape, len(default_activations)
    named = _activations(activations or default_activations * directions, activation_alpha, activation_beta)
    biases = np.zeros_like(x, shape=(directions, 2 * gates)) if biases is None else biases
    history, last_states = np.zeros_like(x, shape=(steps, directions, batch, hidden)), []
    for k in range(directions):
        own = _Direction(k, recurrences[k].T, biases[k, gates:], named[k * count : (k + 1) * count], clip)
        projected = product(x, weights[k].T) + biases[k, :gates]
        state = tuple(np.zeros_like(x, shape=(batch, hidden)) if part is None else part[k] for part in initial)
        for t in reversed(range(steps)) if k or direction == "reverse" else range(steps):
            new = cell(own, projected[t], state)
            if lengths is None:
                history[t, k], state = new[0], new
            else:
                is_live = lengths[:, None] > t
                history[t, k] = np.where(is_live, new[0], 0)
                state = tuple(np.where(is_live, *pair) for pair in zip(new, state, strict=True))
        last_states.append(state)
    ends = [np.stack(parts, layout) for parts in zip(*last_states, strict=True)]
    return history.transpose(2, 0, 1, 3) if layout else history, *ends


@operator("RNN", since=7, widens=True)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, projected: Tensor, state: _State) -> _State:
        return (own.activate(0, projected + product(state[0], own.recurrence) + own.bias),)

    return _run_layer(cell, ["Tanh"], (x, w, r, b, lengths), [hidden], **attributes)


@operator("GRU", since=7, widens=True)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, projected: Tensor, state: _State) -> _State:
        (previous,), gated = state, 2 * r.shape[2]
        gates = projected[:, :gated] + product(previous, own.recurrence[:, :gated]) + own.bias[:gated]
        update, reset = np.split(own.activate(0, gates), 2, 1)
        if linear_before_reset:
            recurrent = reset * (product(previous, own.recurrence[:, gated:]) + own.bias[gated:])
        else:
            recurrent = product(reset * previous, own.recurrence[:, gated:]) + own.bias[gated:]
        return ((1 - update) * own.activate(1, projected[:, gated:] + recurrent) + update * previous,)

    return _run_layer(cell, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [hidden], **attributes)


@operator("LSTM", since=7, widens=True)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, projected: Tensor, state: _State) -> _State:
        def gate(which: int, seen: Tensor) -> Tensor:
            peeped = 0 if peepholes is None else np.split(peepholes[own.index], 3)[which] * seen
            return own.activate(0, sums[which] + peeped)

        # The gates are in the order input, output, forget, and then the candidate.
        recurrent = np.split(product(state[0], own.recurrence), 4, 1)
        sums = [a + b + c for a, b, c in zip(np.split(projected, 4, 1), recurrent, np.split(own.bias, 4), strict=True)]
        admitted = gate(0, state[1])
        kept = 1 - admitted if input_forget else gate(2, state[1])
        remembered = kept * state[1] + admitted * own.activate(1, sums[3])
        return gate(1, remembered) * own.activations[2](remembered), remembered

    return _run_layer(cell, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, b, lengths), [hidden, memory], **attributes)
