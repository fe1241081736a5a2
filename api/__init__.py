"""Shoal: write a GPU kernel once in plain Python, and run it on any GPU.

Most names are imported on first use, which keeps `import shoal` quick.
"""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

from shoal import _public_paths, _released_paths, stdlib  # noqa: F401
from shoal.dsl.diagnostics import BoundsError, CompileError, DeviceError, RaceError, ShoalError, UnsupportedError
from shoal.dsl.structs import struct as struct
from shoal.dsl.types import Const, bool_, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from shoal.dsl.vectors import mat, mat2, mat3, mat4, vec, vec2, vec3, vec4

# fmt: off
# isort: off
if TYPE_CHECKING:
    from shoal import dask as dask, testing as testing
    from shoal.checking.api import compare
    from shoal.checking.report import Report
    from shoal.dsl.front.from_text import from_source
    from shoal.dsl.language import (
        atomic, barrier, bitcast, byte_permute, clz, cross, ctz, dot, dot4, fma, global_id, global_size, group_count,
        group_id, group_size, length, load, local, local_id, mulhi, normalize, opaque, popcount, shared, store, unroll,
    )
    from shoal.runtime.array.arrays import Array
    from shoal.runtime.device.api import Device, device, devices
    from shoal.runtime.graph.profiling import Profile, profile as profile
    from shoal.runtime.graph.recording import Recording, record
    from shoal.runtime.jit.autotuner import autotune
    from shoal.runtime.jit.kernels import Kernel, kernel
    from shoal.stdlib import group, matrix, nn, random as random, subgroup, view
    from shoal.stdlib.algorithms.elementwise.creation import (
        arange, asarray, empty, empty_like, from_dlpack, full, full_like, ones, ones_like, zeros, zeros_like,
    )
    from shoal.stdlib.algorithms.elementwise.ufuncs import elementwise
    from shoal.stdlib.algorithms.histogram.api import bincount, histogram
    from shoal.stdlib.algorithms.indexing.gather_api import adjacent_difference, concatenate, gather, reverse, take
    from shoal.stdlib.algorithms.indexing.repeat_api import repeat
    from shoal.stdlib.algorithms.indexing.scatter_api import scatter
    from shoal.stdlib.algorithms.indexing.where_api import where
    from shoal.stdlib.algorithms.matmul.api import matmul
    from shoal.stdlib.algorithms.merge.api import merge, merge_by_key
    from shoal.stdlib.algorithms.merge.set_operations import (
        set_difference, set_intersection, set_symmetric_difference, set_union,
    )
    from shoal.stdlib.algorithms.reduce.api import (
        count_if, find_if, inner_product, mismatch, reduce, segmented_reduce, transform_reduce,
    )
    from shoal.stdlib.algorithms.reduce.numpy_api import (
        all as all, any as any, argmax, argmin, array_equal, max as max, mean, min as min, prod, sum as sum,
    )
    from shoal.stdlib.algorithms.scan.api import (
        cumsum, exclusive_scan, exclusive_scan_by_key, inclusive_scan, inclusive_scan_by_key,
    )
    from shoal.stdlib.algorithms.scan.by_key import reduce_by_key, run_length_encode, unique_by_key, unique_consecutive
    from shoal.stdlib.algorithms.scan.select import copy_if, copy_where, flatnonzero, partition_if, remove_if
    from shoal.stdlib.algorithms.search.binary_search import is_sorted, lower_bound, searchsorted, upper_bound
    from shoal.stdlib.algorithms.search.top_k_api import top_k
    from shoal.stdlib.algorithms.search.unique_api import unique
    from shoal.stdlib.algorithms.sort.api import argsort, segmented_sort, sort, sort_by_key
    from shoal.stdlib.algorithms.transform.api import transform
    from shoal.stdlib.core.named_operators import add, and_, maximum, minimum, mul, or_, sub, xor

# Names that Python has too, such as `sum`, `struct` and `profile`, stay out, so that `import *` shadows nothing.
__all__ = [  # noqa: RUF022
    "BoundsError", "CompileError", "DeviceError", "RaceError", "ShoalError", "UnsupportedError",
    "Const", "bool_", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64",
    "vec", "vec2", "vec3", "vec4", "mat", "mat2", "mat3", "mat4",
    "Device", "device", "devices",
    "Array", "asarray", "from_dlpack", "arange", "empty", "zeros", "ones", "full",
    "empty_like", "zeros_like", "ones_like", "full_like", "elementwise",
    "Kernel", "kernel", "from_source", "Recording", "record", "Profile", "autotune", "compare", "Report",
    "global_id", "local_id", "group_id", "global_size", "group_count", "group_size",
    "shared", "local", "barrier", "unroll", "load", "store", "atomic",
    "bitcast", "opaque", "fma", "popcount", "clz", "ctz", "mulhi", "byte_permute", "dot4",
    "dot", "cross", "length", "normalize",
    "group", "matrix", "nn", "subgroup", "view", "add", "sub", "mul", "minimum", "maximum", "and_", "or_", "xor",
    "transform", "reduce", "transform_reduce", "segmented_reduce", "count_if", "find_if", "mismatch", "inner_product",
    "prod", "mean", "argmin", "argmax", "array_equal", "inclusive_scan", "exclusive_scan", "inclusive_scan_by_key",
    "exclusive_scan_by_key", "cumsum", "copy_if", "copy_where", "remove_if", "partition_if", "flatnonzero",
    "reduce_by_key", "unique_consecutive", "unique_by_key", "run_length_encode", "gather", "reverse",
    "adjacent_difference", "concatenate", "take", "where", "repeat", "scatter", "bincount", "histogram", "matmul",
    "sort", "argsort", "sort_by_key", "segmented_sort", "top_k", "merge", "merge_by_key", "is_sorted", "lower_bound",
    "upper_bound", "set_union", "set_intersection", "set_difference", "set_symmetric_difference", "unique",
    "searchsorted",
]
# isort: on
# fmt: on

_SUBMODULES = ("atomic", "dask", "testing", *stdlib._NAMESPACES)
_MODULES = {
    "checking.api": "compare",
    "checking.report": "Report",
    "dsl.front.from_text": "from_source",
    "dsl.language": (
        "global_id local_id group_id global_size group_count group_size shared local barrier unroll load store bitcast "
        "opaque fma popcount clz ctz mulhi byte_permute dot4 dot cross length normalize atomic"
    ),
    "runtime.array.arrays": "Array",
    "stdlib.algorithms.elementwise.creation": (
        "asarray from_dlpack empty zeros ones full arange empty_like zeros_like ones_like full_like"
    ),
    "runtime.device.api": "Device device devices",
    "runtime.jit.kernels": "Kernel kernel",
    "runtime.graph.profiling": "Profile profile",
    "runtime.graph.recording": "Recording record",
    "runtime.jit.autotuner": "autotune",
    "stdlib.algorithms.elementwise.ufuncs": "elementwise",
    "stdlib": " ".join(stdlib.NAMES),
}
_HOMES = {name: home for home, names in _MODULES.items() for name in names.split()}
_public_paths.publish_loaded(dict.fromkeys((*__all__, "struct"), ""))


def _find(name: str) -> Any:
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("shoal")
    if name in _SUBMODULES:
        return _importlib.import_module(f"shoal.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    globals()[name] = found = getattr(_importlib.import_module(f"shoal.{_HOMES[name]}"), name)
    _public_paths.publish_loaded(_HOMES)
    return found


if TYPE_CHECKING:
    __version__: str
else:  # hidden, so that type checkers report a misspelt name
    __getattr__ = _find


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES, "struct"})
