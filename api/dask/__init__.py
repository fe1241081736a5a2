"""Shoal's algorithms over Dask arrays, a chunk at a time, on whichever device each worker has.

`algorithms` builds task graphs over a `chunk_grid`, `tasks` is what workers run, and `workers` gives them devices.
`chunks` lets a Dask array keep its chunks on the device.
"""

import sys

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("shoal.dask needs Dask: pip install 'shoal[dask]'") from error

from shoal._public_paths import publish_all
from shoal.dask import chunks  # noqa: F401
from shoal.dask.algorithms import exclusive_scan, inclusive_scan, reduce, transform
from shoal.dask.workers import assign_devices, by_source

__all__ = ["assign_devices", "by_source", "exclusive_scan", "inclusive_scan", "reduce", "transform"]

publish_all(sys.modules[__name__], __name__)
