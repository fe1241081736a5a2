"""Targets of devices that the tests may not have, for looking at the code that they would get."""

from dataclasses import replace

from shoal.backends.clike.tensor_cores import TILE_SHAPES
from shoal.backends.cuda.targets import target_for
from shoal.backends.workarounds.detection import APPLE_OPENCL_QUIRKS, METAL_MAX_GROUP_SIZE, WGSL_QUIRKS
from shoal.dsl.target import Limits, Target

_FEATURES = frozenset({"i64", "f64", "f16", "atomic_i64", "atomic_order", "subgroups", "int8_dot", "matrix"})
_TRAITS = frozenset(
    {"narrow_storage", "atomic_f32_add", "shared_atomic_f32_add", "shared_atomic_i64", "component_stores"}
    | {"fused_multiply_add", "ieee_comparisons", "exact_half_conversions", "half_arithmetic", "loose_uniformity"}
    | {"ordered_groups", "reliable_fma"}
)
_LIMITS = Limits(2 << 30, 63, 1024, 48 << 10, (2**31 - 1, 65535, 65535))

NVIDIA_GLSL = Target(
    "glsl",
    "gpu",
    "nvidia",
    _FEATURES,
    _TRAITS | {"miscompiles_i64", "slow_copies"},
    _LIMITS,
    32,
    132,
    256,
    tile_shapes=(("f16", 16, 16, 16), ("i8", 16, 16, 32)),
)
NVIDIA_OPENCL = Target(
    "opencl",
    "gpu",
    "nvidia",
    _FEATURES | {"atomic_seq_cst"},
    _TRAITS | {"ptx", "ptx_80", "strict_float_order"},
    _LIMITS,
    32,
    132,
    3584,
    tile_shapes=TILE_SHAPES,
)
NVIDIA_CUDA = target_for((9, 0), 80 << 30, 227 << 10, 132)
PLAIN_OPENCL = Target("opencl", features=frozenset({"i64", "f64", "atomic_i64"}), inline_param_bytes=128)
BROWSER = Target("wgsl", traits=frozenset({"typed_bindings", "weak_cas"})).portable()

_OPENCL_TRAITS = frozenset(
    {"narrow_storage", "component_stores", "loose_uniformity", "ieee_comparisons", "exact_half_conversions"}
    | {"fused_multiply_add", "exact_division"}
)
# An M1 under wgpu, and under Apple's OpenCL.
METAL = Target(
    "wgsl",
    "gpu",
    "apple",
    frozenset({"i64", "f16", "int8_dot", "subgroups"}),
    WGSL_QUIRKS | {"loose_uniformity", "fused_multiply_add", "unpinned_subgroups"},
    Limits(1 << 30, 30, METAL_MAX_GROUP_SIZE, 32 << 10),
    subgroup_size=32,
    inline_param_bytes=256,
    is_integrated=True,
)
APPLE_OPENCL = Target(
    "opencl",
    "gpu",
    "apple",
    frozenset({"i64", "f16"}),
    _OPENCL_TRAITS | APPLE_OPENCL_QUIRKS,
    Limits(1 << 30, 63, 256, 32 << 10, (2**24 - 1, 65535, 65535)),
    compute_units=8,
    inline_param_bytes=3584,
    is_integrated=True,
)
PLAIN_TIGER_LAKE = Target(
    "opencl",
    "gpu",
    "intel",
    frozenset({"i64", "f16", "atomic_i64"}),
    _OPENCL_TRAITS,
    Limits(1 << 30, 63, 512, 64 << 10, (2**23 - 1, 65535, 65535)),
    compute_units=96,
    inline_param_bytes=1536,
    is_integrated=True,
)
TIGER_LAKE = replace(
    PLAIN_TIGER_LAKE,
    features=PLAIN_TIGER_LAKE.features | {"subgroups"},
    traits=_OPENCL_TRAITS | {"required_subgroup_size"},
    subgroup_size=8,
)
