"""The commonest ufuncs of `scipy.special`, which reach an `ndarray` as NumPy's own do."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable

import numpy as np

from shoal.dsl.intrinsics import type_of
from shoal.stdlib.core.operations import ON_THE_HOST
from shoal.stdlib.numpy.functions import Out, asarray, into, mapped, on_own_device, promoted_operands
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import PYTHON_NUMBERS, inexact_type, result_type


def _expit(x: float) -> float:
    return 1 / (1 + math.exp(-x))


def _log_expit(x: float) -> float:
    return (x if x < 0 else 0) - math.log1p(math.exp(-abs(x)))


def _logit(p: float) -> float:
    """Near a half, the ratio would lose the digits that its logarithm needs."""
    return 2 * math.atanh(2 * p - 1) if 0.25 < p < 0.75 else math.log(p / (1 - p))


def _ndtr(x: float) -> float:
    return math.erfc(x * -math.sqrt(0.5)) / 2


def _xlogy(x: float, y: float) -> object:
    return type_of(y)(0) if x == 0 and not math.isnan(y) else x * math.log(y)


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "erf": math.erf,
    "erfc": math.erfc,
    "gamma": math.gamma,
    "gammaln": math.lgamma,
    "expit": _expit,
    "log_expit": _log_expit,
    "logit": _logit,
    "ndtr": _ndtr,
    "xlogy": _xlogy,
}


@on_own_device
def _call(function: Callable[..., object], *operands: object, out: Out = None) -> ndarray:
    """Kernel code at each position. Integers become the default float, and 16-bit floats `f32`."""
    given = [x if type(x) in PYTHON_NUMBERS else asarray(x) for x in operands]
    if (real := inexact_type(*given)).kind == "c":
        raise TypeError(f"on a device, SciPy's special functions take real numbers, not {real}: {ON_THE_HOST}")
    return into(out, mapped(function, *promoted_operands(*given, result_type(real, np.float32).type(0))[:-1]))


def special_function(ufunc: np.ufunc) -> Callable[..., object] | None:
    """One of SciPy's ufuncs as a function of arrays on a device, if there is such a function."""
    name = ufunc.__name__
    is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    return functools.partial(_call, _FUNCTIONS[name]) if is_scipys and name in _FUNCTIONS else None
