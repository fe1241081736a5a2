"""What a GPU can do under CUDA, which follows from its compute capability and three sizes."""

from shoal.backends.clike.tensor_cores import TILE_SHAPES
from shoal.backends.interface import BUFFER_ALIGNMENT
from shoal.backends.workarounds.detection import MAX_BUFFERS
from shoal.dsl.target import FEATURES, Limits, Target

MAX_ARGUMENT_BYTES = 32764  # of all a kernel's arguments together

_EVERY_GPU = {
    *("i64", "f64", "f16", "subgroups", "int8_dot", "atomic_i64", "atomic_order", "atomic_seq_cst"),
    *("narrow_storage", "component_stores", "atomic_f32_add", "shared_atomic_f32_add", "shared_atomic_i64"),
    *("fused_multiply_add", "ieee_comparisons", "exact_division", "exact_half_conversions", "half_arithmetic"),
    *("ptx", "ordered_groups", "loose_uniformity", "reliable_fma", "strict_float_order"),
}
_SINCE_AMPERE = {"ptx_80", "matrix"}


def target_for(capability: tuple[int, int], memory_bytes: int, shared_bytes: int, multiprocessors: int) -> Target:
    names = _EVERY_GPU | (_SINCE_AMPERE if capability >= (8, 0) else set())
    if capability == (9, 0):
        names.add("warpgroup_mma")
    return Target(
        language="cuda",
        vendor="nvidia",
        features=FEATURES & names,
        traits=frozenset(names - FEATURES),
        limits=Limits(
            max_array_bytes=memory_bytes & -BUFFER_ALIGNMENT,
            max_buffers=MAX_BUFFERS,
            max_group_size=1024,
            max_shared_bytes=shared_bytes,
            max_dispatch=(2**31 - 1, 65535, 65535),
        ),
        subgroup_size=32,
        compute_units=multiprocessors,
        inline_param_bytes=MAX_ARGUMENT_BYTES,
        tile_shapes=TILE_SHAPES if "matrix" in names else (),
    )


# Turing, the oldest that CUDA 13 supports. Source that is generated for it runs on every later GPU.
OLDEST_GPU = target_for((7, 5), memory_bytes=2 << 30, shared_bytes=48 << 10, multiprocessors=40)
