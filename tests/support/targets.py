"""Targets of devices that the tests may not have, for looking at the code that they would get."""

from shoal.backends.clike.tensor_cores import TILE_SHAPES
from shoal.backends.cuda.targets import target_for
from shoal.dsl.target import Limits, Target

_FEATURES = frozenset({"i64", "f64", "f16", "atomic_i64", "atomic_order", "subgroups", "int8_dot", "matrix"})
_TRAITS = frozenset(
    {"narrow_storage", "atomic_f32_add", "shared_atomic_f32_add", "shared_atomic_i64", "component_stores"}
    | {"fused_multiply_add", "ieee_comparisons", "exact_half_conversions", "half_arithmetic", "loose_uniformity"}
    | {"ordered_groups"}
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
    _TRAITS | {"ptx", "ptx_80"},
    _LIMITS,
    32,
    132,
    3584,
    tile_shapes=TILE_SHAPES,
)
NVIDIA_CUDA = target_for((9, 0), 80 << 30, 227 << 10, 132)
PLAIN_OPENCL = Target("opencl", features=frozenset({"i64", "f64", "atomic_i64"}), inline_param_bytes=128)
BROWSER = Target("wgsl", traits=frozenset({"typed_bindings", "weak_cas"})).portable()
