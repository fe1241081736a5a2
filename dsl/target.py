"""What a device can do. Compilation depends on nothing else about it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

FEATURES = frozenset(
    {"f64", "atomic_i64", "atomic_order", "atomic_seq_cst", "i64", "f16", "subgroups", "int8_dot", "matrix"}
)

# Capabilities that only the compiler and the library ask about. A portable target has none of them.
CAPABILITIES = frozenset(
    {
        "narrow_storage",  # loads and stores of 8 and 16 bits in buffers
        "atomic_f32_add",  # in buffers
        "shared_atomic_f32_add",
        "shared_atomic_i64",
        "fused_multiply_add",  # the native `fma` rounds once
        "reliable_fma",  # also in a chain of them and with constants, where no optimiser splits it; NaN passes through
        "strict_float_order",  # the compiler may fuse a product with a sum, but regroups nothing
        "ieee_comparisons",  # native comparisons of floats, and their negations, treat NaN as IEEE 754 says
        "exact_division",  # of f32, it is correctly rounded
        "exact_half_conversions",  # to and from f16, they round to even and keep NaN, infinity and denormals
        "half_arithmetic",  # sums, products and `fma` of f16 round to even, and keep NaN, infinity and denormals
        "component_stores",  # storing one component of a vector in a buffer leaves the others alone
        "ptx",  # inline PTX, for compute capability 7.0 or later
        "ptx_80",  # the same, for 8.0 or later
        "warpgroup_mma",  # PTX's `wgmma`, which only compute capability 9.0 has
        "required_subgroup_size",  # an OpenCL kernel can ask for its subgroups' width, by Intel's attribute
        "ordered_groups",  # groups are seen to start in the order of their ids. Only speed may rest on it.
        "loose_uniformity",  # the shader compiler makes no uniformity analysis of its own
    }
)

# A driver's faults and slow spots, which its portable target shares. `backends/workarounds/detection.py` sets them.
QUIRKS = frozenset(
    {
        "choices_as_extremes",  # a choice between two compared floats becomes a minimum or maximum, which drops a NaN
        "crashes_on_boolean_cycles",  # a `bool` that an unreachable loop carries overflows the compiler's stack
        "fences_as_barriers",  # a memory order or a fence counts as one of the group's barriers
        "fills_need_events",  # a fill that is queued without an event runs out of order, or not at all
        "fragile_optimizer",  # it has refused this kernel's usual form, so it gets nothing to optimise
        "group_wide_barriers",  # a subgroup's barrier counts as one of the group's; its lanes run in step anyway
        "incoherent_volatile",  # a volatile access may be served from a cache that isn't coherent
        "loop_budget",  # loops are silently cut short after 65,535 iterations in all
        "interprets_ir",  # the simulator stands in for this target, so a shader's text isn't enough to run it
        "merges_conversions",  # two conversions from 64 bits to 32 are taken for one if the low words are the same
        "miscompiles_clamps",  # signed minimums and maximums are fused wrongly
        "miscompiles_i64",  # the optimiser narrows 64-bit integer arithmetic and conversions to 32 bits wrongly
        "miscompiles_infinity",  # arithmetic on a constant infinity can give 0
        "miscompiles_masks",  # a choice between all ones and zero is compared with zero as if it were signed
        "miscompiles_min",  # an integer minimum with 1 may be wrong
        "miscompiles_shared_bool",  # arrays of `bool` in shared memory are read wrongly
        "miscompiles_sign_extension",  # a comparison of an i32 extended to 64 bits is narrowed wrongly
        "miscounts_float_loops",  # a loop that steps a float is counted by division, as if no sum were rounded
        "miscounts_loops",  # a loop whose counter starts at a constant may be unrolled to the wrong length
        "plain_atomic_accesses",  # an atomic load or store is compiled as a plain one, which may be cached or hoisted
        "reassociates",  # the GLSL compiler regroups and factors any float arithmetic that isn't `precise`
        "refuses_valid_shaders",  # now and then, its compiler fails on a shader that is within every limit
        "skips_narrowing",  # a float's rounding to a narrower type is cancelled against a conversion back
        "slow_accesses",  # compile time is quadratic in loads and stores
        "slow_conditional_barriers",  # compile time is exponential in barriers under conditions
        "slow_copies",  # its copy command reaches a fraction of a kernel's speed
        "slow_local_arrays",  # compile time is worse than quadratic in a local array's length
        "slow_long_shaders",  # a long unrolled loop takes far longer to compile than it saves
        "slow_parameters",  # compile time is quadratic in a kernel's parameters
        "small_local_memory",  # a local array of 16,000 bytes is refused, and wgpu then loses the device
        "unpinned_subgroups",  # width and lane order have to be probed, and checked again in each shader
        "typed_bindings",  # a buffer has one element type, and is atomic either throughout or nowhere
        "weak_cas",  # compare-and-exchange may fail spuriously
        "wider_subgroups",  # the hardware's may be wider than `subgroup_size`, and each then holds several of Shoal's
    }
)


@dataclass(frozen=True)
class Limits:
    """The defaults are WebGPU's, less the one buffer that Shoal keeps for errors and `print`."""

    max_array_bytes: int = 128 << 20
    max_buffers: int = 7
    max_group_size: int = 256
    max_shared_bytes: int = 16 << 10
    max_dispatch: tuple[int, int, int] = (65535, 65535, 65535)  # groups along x, y and z; larger launches are split


@dataclass(frozen=True)
class Target:
    """A device as the compiler sees it. Passes ask `has` for a feature, capability or quirk, never for the vendor."""

    language: str  # a `Backend.language`: "wgsl", "opencl", "glsl", or "ir" for the simulator
    kind: str = "gpu"  # or "cpu" (OpenCL on one), "software" (an emulated GPU), "sim"
    vendor: str = ""  # "nvidia", "amd", "intel", "apple", "arm", "qualcomm", or empty
    features: frozenset[str] = frozenset()
    traits: frozenset[str] = frozenset()  # from CAPABILITIES and QUIRKS
    limits: Limits = field(default_factory=Limits)
    subgroup_size: int = 1
    compute_units: int = 0  # 0 where the API doesn't say
    inline_param_bytes: int = 0  # the most that go with a launch as push constants, rather than in a buffer
    is_portable: bool = False
    tile_shapes: tuple[tuple[str, int, int, int], ...] = ()  # with "matrix": an operand type's name, and M, N and K
    stack_bytes: int = 0  # of the host thread that runs a whole group, if one does
    is_integrated: bool = False  # a GPU that shares the host's memory

    def __post_init__(self) -> None:
        if unknown := (self.features - FEATURES) | (self.traits - CAPABILITIES - QUIRKS):
            raise ValueError(f"unknown features or traits: {sorted(unknown)}")

    def has(self, name: str) -> bool:
        return name in self.features or name in self.traits

    @property
    def has_i64_arithmetic(self) -> bool:
        """Whether the driver computes on 64-bit integers. Otherwise Shoal emulates them with 32-bit words."""
        return "i64" in self.features and "miscompiles_i64" not in self.traits

    def portable(self) -> Target:
        """This target, held to what every browser guarantees."""
        floor, own = Limits(), self.limits
        limits = replace(
            floor,
            max_array_bytes=min(floor.max_array_bytes, own.max_array_bytes),
            max_group_size=min(floor.max_group_size, own.max_group_size),
            max_shared_bytes=min(floor.max_shared_bytes, own.max_shared_bytes),
        )
        return replace(
            self,
            features=frozenset(),
            traits=self.traits & QUIRKS - {"unpinned_subgroups", "wider_subgroups"},
            limits=limits,
            subgroup_size=1,
            inline_param_bytes=0 if self.language == "wgsl" else min(128, self.inline_param_bytes),
            is_portable=True,
            tile_shapes=(),
        )
