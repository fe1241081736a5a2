# Written by scripts/write_public_stub.py, from the tables in __init__.py.
# ruff: noqa
# fmt: off
from shoal import (
    atomic, intrinsics, numpy as numpy, group, matrix, nn, random as random, subgroup, view, dask as dask, onnx as onnx,
    testing as testing, torch as torch,
)
from shoal.dsl.diagnostics import (BoundsError, CompileError, DeviceError, RaceError, ShoalError, UnsupportedError)
from shoal.dsl.front.from_text import (from_source)
from shoal.dsl.language import (
    barrier, bit_reverse, bitcast, byte_permute, clz, cross, ctz, dot, dot4, fma, global_id, global_size, group_count,
    group_id, group_size, length, load, local, local_id, mulhi, normalize, opaque, popcount, shared, store, unroll,
)
from shoal.dsl.structs import (struct as struct)
from shoal.dsl.types import (Const, bf16, bool_, c64, c128, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64)
from shoal.dsl.vectors import (mat, mat2, mat3, mat4, vec, vec2, vec3, vec4)
from shoal.runtime.array.arrays import (Array)
from shoal.runtime.device.api import (Device, device, devices)
from shoal.runtime.device.profiling import (Profile, profile as profile)
from shoal.runtime.graph.recording import (Recording, record)
from shoal.runtime.jit.autotuner import (autotune)
from shoal.runtime.jit.kernels import (Kernel, kernel)
from shoal.stdlib.core.creation import (
    arange, asarray, empty, empty_like, from_dlpack, full, full_like, ones, ones_like, zeros, zeros_like,
)
from shoal.stdlib.algorithms.elementwise.ufuncs import (elementwise)
from shoal.stdlib.algorithms.histogram.api import (bincount, histogram)
from shoal.stdlib.algorithms.indexing.gather_api import (adjacent_difference, concatenate, gather, reverse, take)
from shoal.stdlib.algorithms.indexing.repeat_api import (repeat)
from shoal.stdlib.algorithms.indexing.scatter_api import (scatter)
from shoal.stdlib.algorithms.indexing.where_api import (where)
from shoal.stdlib.algorithms.matmul.api import (matmul)
from shoal.stdlib.algorithms.merge.api import (merge, merge_by_key)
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
from shoal.stdlib.algorithms.scan.by_key import (reduce_by_key, run_length_encode, unique_by_key, unique_consecutive)
from shoal.stdlib.algorithms.scan.select import (copy_if, copy_where, flatnonzero, partition_if, remove_if)
from shoal.stdlib.algorithms.search.binary_search import (is_sorted, lower_bound, searchsorted, upper_bound)
from shoal.stdlib.algorithms.search.top_k_api import (top_k)
from shoal.stdlib.algorithms.search.unique_api import (unique)
from shoal.stdlib.algorithms.sort.api import (argsort, segmented_sort, sort, sort_by_key)
from shoal.stdlib.algorithms.transform.api import (transform)
from shoal.stdlib.autodiff.api import (grad, value_and_grad, vjp)
from shoal.stdlib.autodiff.custom import (custom_vjp, stop_gradient)
from shoal.stdlib.core.named_operators import (add, and_, maximum, minimum, mul, or_, sub, xor)
from shoal.stdlib.hash_grid import (HashGrid)
from shoal.checking.api import (compare)
from shoal.checking.report import (Report)

__version__: str
__all__ = [
    "BoundsError", "CompileError", "DeviceError", "RaceError", "ShoalError", "UnsupportedError", "from_source",
    "barrier", "bit_reverse", "bitcast", "byte_permute", "clz", "cross", "ctz", "dot", "dot4", "fma", "global_id",
    "global_size", "group_count", "group_id", "group_size", "length", "load", "local", "local_id", "mulhi", "normalize",
    "opaque", "popcount", "shared", "store", "unroll", "Const", "bf16", "bool_", "c64", "c128", "f16", "f32", "f64",
    "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "mat", "mat2", "mat3", "mat4", "vec", "vec2", "vec3", "vec4",
    "Array", "Device", "device", "devices", "Profile", "Recording", "record", "autotune", "Kernel", "kernel", "arange",
    "asarray", "empty", "empty_like", "from_dlpack", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like",
    "elementwise", "bincount", "histogram", "adjacent_difference", "concatenate", "gather", "reverse", "take", "repeat",
    "scatter", "where", "matmul", "merge", "merge_by_key", "set_difference", "set_intersection",
    "set_symmetric_difference", "set_union", "count_if", "find_if", "inner_product", "mismatch", "reduce",
    "segmented_reduce", "transform_reduce", "argmax", "argmin", "array_equal", "mean", "prod", "cumsum",
    "exclusive_scan", "exclusive_scan_by_key", "inclusive_scan", "inclusive_scan_by_key", "reduce_by_key",
    "run_length_encode", "unique_by_key", "unique_consecutive", "copy_if", "copy_where", "flatnonzero", "partition_if",
    "remove_if", "is_sorted", "lower_bound", "searchsorted", "upper_bound", "top_k", "unique", "argsort",
    "segmented_sort", "sort", "sort_by_key", "transform", "grad", "value_and_grad", "vjp", "custom_vjp",
    "stop_gradient", "add", "and_", "maximum", "minimum", "mul", "or_", "sub", "xor", "HashGrid", "compare", "Report",
    "atomic", "intrinsics", "group", "matrix", "nn", "subgroup", "view",
]
