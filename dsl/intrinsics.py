"""Low-level building blocks for kernels, public as `shoal.intrinsics`. Shoal's own library is written with them."""

from shoal.dsl.builtins.alignment import assume_aligned, assume_private_vectors, is_aligned, load_words, unit_axis
from shoal.dsl.builtins.assumptions import assume, require, subgroup_uniform, uniform_load
from shoal.dsl.builtins.derivatives import surrogate
from shoal.dsl.builtins.lanes import ballot_equal, subgroup_inclusive_sum, subgroup_sum
from shoal.dsl.builtins.metaprogramming import (
    compile_error,
    convert,
    cursor,
    from_scalars,
    recursive,
    require_kernel,
    scalars_of,
    static,
    target,
    type_of,
    zero_of,
)
from shoal.dsl.builtins.native import operation
from shoal.dsl.builtins.threads import group_threads, local_index
from shoal.dsl.builtins.tiles import (
    commit_copies,
    copy_async,
    load_fragments,
    move_tile,
    new_tile,
    on_tile,
    read_vector,
    scratch,
    shared_vectors,
    wait_for_copies,
    write_vector,
)
from shoal.dsl.builtins.warpgroups import begin_products, describe_tile, publish_shared, wait_for_products

__all__ = [
    "assume",
    "assume_aligned",
    "assume_private_vectors",
    "ballot_equal",
    "begin_products",
    "commit_copies",
    "compile_error",
    "convert",
    "copy_async",
    "cursor",
    "describe_tile",
    "from_scalars",
    "group_threads",
    "is_aligned",
    "load_fragments",
    "load_words",
    "local_index",
    "move_tile",
    "new_tile",
    "on_tile",
    "operation",
    "publish_shared",
    "read_vector",
    "recursive",
    "require",
    "require_kernel",
    "scalars_of",
    "scratch",
    "shared_vectors",
    "static",
    "subgroup_inclusive_sum",
    "subgroup_sum",
    "subgroup_uniform",
    "surrogate",
    "target",
    "type_of",
    "uniform_load",
    "unit_axis",
    "wait_for_copies",
    "wait_for_products",
    "write_vector",
    "zero_of",
]
