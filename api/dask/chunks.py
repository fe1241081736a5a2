"""Tells Dask that `shoal.numpy.ndarray` is a type of chunk. Most of the rest reaches it through NumPy's dispatch."""

import numpy as np
from dask.array import register_chunk_type
from dask.array.dispatch import percentile_lookup, to_numpy_dispatch
from dask.sizeof import sizeof

from shoal.runtime.array.arrays import Array
from shoal.stdlib.numpy.ndarray import ndarray

register_chunk_type(ndarray)
sizeof.register(Array, lambda array: array.nbytes)  # by which the scheduler avoids moving large chunks
percentile_lookup.register(ndarray, percentile_lookup.dispatch(np.ndarray))
to_numpy_dispatch.register(ndarray, lambda array, **options: array.numpy())
