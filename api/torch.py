"""Shoal's functions as differentiable PyTorch operations. This module needs PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shoal.runtime.array.arrays import Array
from shoal.stdlib.autodiff.api import vjp
from shoal.stdlib.autodiff.trees import leaves_of, map_leaves, with_leaves
from shoal.stdlib.autodiff.values import new_array

__all__ = ["function"]


def function(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as an operation on tensors, whose backward pass is derived from its kernels.

    `f` gets an `Array` for each tensor, which is a copy that it may write to. The arrays and numbers that it returns
    become tensors, on the device of the first tensor that it was given.
    """

    @functools.wraps(f)
    def operation(*args: Any, **named: Any) -> Any:
        tensors = [leaf for leaf in leaves_of((args, named)) if isinstance(leaf, torch.Tensor)]
        call = _Call(f, (args, named), tensors)
        outputs = _Operation.apply(call, *tensors)
        return with_leaves(call.structure, outputs)

    untraced: Callable[..., Any] = torch.compiler.disable(operation)
    return untraced


class _Call:
    """One call's arguments, and afterwards the shape of its result and its pullback."""

    def __init__(self, f: Callable[..., Any], arguments: object, tensors: list[torch.Tensor]) -> None:
        self._f = f
        self._arguments = map_leaves(lambda leaf: _TENSOR if isinstance(leaf, torch.Tensor) else leaf, arguments)
        self.places = [tensor.device for tensor in tensors]
        self.varied = [k for k, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled()]
        self.structure: Any = None

    def run(self, tensors: tuple[torch.Tensor, ...]) -> list[object]:
        arrays = [_array(tensor) for tensor in tensors]

        def of_varied(*varied: Array) -> Any:
            given = iter((dict(enumerate(arrays)) | dict(zip(self.varied, varied, strict=True))).values())
            args, named = map_leaves(lambda leaf: next(given) if leaf is _TENSOR else leaf, self._arguments)
            return self._f(*args, **named)

        if self.varied:
            self.device = arrays[self.varied[0]].device
            result, self.pullback = vjp(of_varied, *[arrays[k] for k in self.varied])
        else:
            result = of_varied()
        self.structure = map_leaves(lambda _: _TENSOR, result)
        return leaves_of(result)


_TENSOR = object()  # the place of one in a tree


class _Operation(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        place = call.places[0] if tensors else torch.device("cpu")
        outputs = tuple(_tensor(leaf, place) for leaf in call.run(tensors))
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[y for y in outputs if not (y.is_floating_point() or y.is_complex())])
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Call = ctx.call
        with call.device:  # PyTorch runs this on a thread of its own, which may have another default
            given = [None if cotangent is None else _array(cotangent) for cotangent in cotangents]
            found = dict(zip(call.varied, call.pullback(with_leaves(call.structure, given)), strict=True))
        return None, *[_tensor(found[k], place) if k in found else None for k, place in enumerate(call.places)]


def _array(tensor: torch.Tensor) -> Array:
    return new_array(tensor.detach().resolve_conj().resolve_neg(), None)


def _tensor(value: object, place: torch.device) -> torch.Tensor:
    """A tensor with memory of its own."""
    if not isinstance(value, Array):
        return torch.from_numpy(np.array(value)).to(place)
    if place.type == "cpu":
        return torch.from_numpy(value.numpy())
    return torch.from_dlpack(value._plain.copy()).to(place)
