"""The functions that kernels call, beyond Python's and NumPy's own."""

from shoal.dsl.builtins import atomic
from shoal.dsl.builtins.bits import bit_reverse, bitcast, byte_permute, clz, ctz, dot4, fma, mulhi, opaque, popcount
from shoal.dsl.builtins.geometry import cross, dot, length, normalize
from shoal.dsl.builtins.python import unroll
from shoal.dsl.builtins.storage import load, local, shared, store
from shoal.dsl.builtins.threads import barrier, global_id, global_size, group_count, group_id, group_size, local_id

__all__ = [
    "atomic",
    "barrier",
    "bit_reverse",
    "bitcast",
    "byte_permute",
    "clz",
    "cross",
    "ctz",
    "dot",
    "dot4",
    "fma",
    "global_id",
    "global_size",
    "group_count",
    "group_id",
    "group_size",
    "length",
    "load",
    "local",
    "local_id",
    "mulhi",
    "normalize",
    "opaque",
    "popcount",
    "shared",
    "store",
    "unroll",
]
