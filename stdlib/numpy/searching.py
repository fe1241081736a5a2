"""NumPy's routines that sort, search and count."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from shoal.stdlib.algorithms.indexing.where_api import where
from shoal.stdlib.algorithms.reduce.api import count_if
from shoal.stdlib.algorithms.reduce.numpy_api import argmax, argmin
from shoal.stdlib.algorithms.scan.select import flatnonzero
from shoal.stdlib.algorithms.search.binary_search import searchsorted
from shoal.stdlib.algorithms.search.unique_api import unique
from shoal.stdlib.algorithms.sort.api import argsort, sort
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.core.operations import ON_THE_HOST, OPERATIONS, Operation, implements
from shoal.stdlib.numpy.manipulation import stack


def _sort_with(
    function: Callable[..., object],
    /,
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: object = None,
    *,
    stable: bool | None = None,
    **options: object,
) -> object:
    """Every sort here is stable, so `kind` and `stable` change nothing. `options` are those of Shoal's own function."""
    if order is not None:
        raise TypeError(f"on an Array, a sort takes no order: give shoal.sort a key; or {ON_THE_HOST}")
    return function(a, axis=axis, **options)


OPERATIONS |= {
    np.sort: Operation(functools.partial(_sort_with, sort)),
    np.argsort: Operation(functools.partial(_sort_with, argsort)),
    np.unique: Operation(unique),
    np.searchsorted: Operation(searchsorted),
    np.argmin: Operation(argmin),
    np.argmax: Operation(argmax),
    np.where: Operation(where),
    np.flatnonzero: Operation(flatnonzero),
    np.nonzero: Operation(lambda a: where(a)),
    np.count_nonzero: Operation(lambda a, axis=None: count_if(a, bool, axis=axis)),
}


@implements(np.argwhere)
def _argwhere(a: ArrayLike) -> object:
    return stack(where(a), -1)
