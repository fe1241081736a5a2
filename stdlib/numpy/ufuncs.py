"""The ufuncs of `shoal.numpy`: an object for each of NumPy's, with its keywords and methods."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.builtins.registry import compiles, find_builtin
from shoal.dsl.front.guards import Static
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.output_overlap import require_apart
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike
from shoal.stdlib.numpy import ufunc_methods
from shoal.stdlib.numpy.element_functions import ELEMENT_FUNCTIONS
from shoal.stdlib.numpy.functions import FUNCTIONS, Out, asarray, into, on_own_device
from shoal.stdlib.numpy.ndarray import ndarray, store, wrap, writable
from shoal.stdlib.numpy.promotion import as_dtype, device_of
from shoal.stdlib.numpy.searching import where as choose
from shoal.stdlib.numpy.ufunc_loops import evaluate, is_known


class ufunc:
    """One of NumPy's ufuncs, on the device. Kernels can call it too."""

    __module__ = "shoal.numpy"

    def __init__(self, original: np.ufunc) -> None:
        self._original = original
        self.__name__, self.__doc__ = original.__name__, f"As `numpy.{original.__name__}`, on the device."
        self.nin, self.nout, self.nargs, self.identity = original.nin, original.nout, original.nargs, original.identity

    def __call__(
        self,
        /,
        *operands: Any,
        out: Any = None,
        where: ArrayLike = True,
        dtype: DTypeLike | None = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
    ) -> Any:
        if not self.nin <= len(operands) <= (self.nargs if out is None else self.nin):
            raise TypeError(f"{self.__name__} takes {self.nin} operands and then out, not {len(operands)} arguments")
        outs = operands[self.nin :] if out is None else out if isinstance(out, tuple) else (out,)
        if len(outs) > 1:
            require_apart(outs)
        device = device_of((*operands, *outs)) if outs or dtype is not None else None
        targets = [writable(each) for each in outs if isinstance(each, Array)]
        direct = targets[0] if targets and self.nout == 1 and where is True else None
        wanted = None if dtype is None else as_dtype(dtype, device)
        found = evaluate(self._original, operands[: self.nin], wanted, casting, direct)
        results = [wrap(each, True) for each in (found if self.nout > 1 else (found,))]
        for k, given in enumerate(outs):
            if given is not None:
                if where is not True and np.can_cast(results[k].dtype, given.dtype, casting):  # type: ignore[arg-type]
                    results[k] = choose(where, results[k].astype(given.dtype, copy=False), given)
                store(given, results[k], self.__name__, casting)
                results[k] = given
        return tuple(results) if self.nout > 1 else results[0]

    def reduce(
        self,
        array: ArrayLike,
        axis: Axes = 0,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        initial: object = None,
        where: ArrayLike = True,
    ) -> ndarray:
        dtype = out.dtype if dtype is None and out is not None else dtype
        result = ufunc_methods.reduce(self._binary("reduce"), array, axis, dtype, keepdims, initial, where)
        return into(out, result, "unsafe")

    def accumulate(self, array: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: Out = None) -> ndarray:
        dtype = out.dtype if dtype is None and out is not None else dtype
        return into(out, ufunc_methods.accumulate(self._binary("accumulate"), array, axis, dtype), "unsafe")

    def reduceat(
        self, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: Out = None
    ) -> ndarray:
        return into(out, ufunc_methods.reduceat(self._binary("reduceat"), array, indices, axis, dtype), "unsafe")

    @on_own_device
    def outer(self, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Any:
        self._binary("outer")
        left, right = asarray(a), asarray(b)
        return self(left.reshape(left.shape + (1,) * right.ndim), right, **options)

    def at(self, a: Array, indices: object, b: ArrayLike | None = None, /) -> None:
        if self.nout != 1 or (b is None) != (self.nin == 1):
            raise ValueError(f"{self.__name__}.at takes an array, indices and {self.nin - 1} more, for one result")
        ufunc_methods.at(self._original, a, indices, b)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<ufunc '{self.__name__}'>"

    def _binary(self, method: str) -> np.ufunc:
        if self.nin != 2 or (self.nout != 1 and method != "outer"):
            raise ValueError(f"{method} is for ufuncs of two operands and one result, which {self.__name__} is not")
        return self._original


def _register(function: ufunc) -> ufunc:
    """Lets kernels call it, and NumPy's own where the kernel language has none."""
    original = function._original
    if builtin := find_builtin(original):
        compiles(function)(builtin.compile)
    elif original in ELEMENT_FUNCTIONS:
        compiles(function)(lambda context, *args: context.call(Static(ELEMENT_FUNCTIONS[original]), *args))
    return function


_BY_NAME = {name: x for name, x in vars(np).items() if isinstance(x, np.ufunc) and not x.signature and is_known(x)}
UFUNCS = {original: _register(ufunc(original)) for original in _BY_NAME.values()}
FUNCTIONS.update({name: UFUNCS[original] for name, original in _BY_NAME.items()})
