"""WGSL's words."""

from shoal.backends.clike.forms import LISTED, PRODUCT, SHADING, SUM, TIGHT, Form, Table, call
from shoal.backends.clike.names import Reserved
from shoal.dsl.scalars import BOOL, F32, F64, I32, I64, U32, U64

TYPES = {BOOL: "bool", I32: "i32", U32: "u32", I64: "i64", U64: "u64", F32: "f32", F64: "f64"}
SUFFIXES = {I32: "", U32: "u", I64: "li", U64: "lu", F32: "f", F64: "lf"}
FROM_BITS = {F32: "shoal_f32_from_bits", F64: "shoal_f64_from_bits"}

TABLE: Table = SHADING | {
    "select": call("select({2}, {1}, {0})"),
    # Neither operand is skipped, so naga makes no branch.
    "and b": SHADING["and"],
    "or b": SHADING["or"],
    "neg u32": Form("0u - {}", SUM, (TIGHT | PRODUCT,)),
    "neg u64": Form("0lu - {}", SUM, (TIGHT | PRODUCT,)),
    **{f"bitcast_to_{kind}": call("bitcast<$R>({})") for kind in "iuf"},
    "popcount u32": call("i32(countOneBits({}))"),
    "clz u32": call("i32(countLeadingZeros({}))"),
    "ctz u32": call("i32(countTrailingZeros({}))"),
    "mulhi u32": call("shoal_mulhi({}, {})"),
    "dot4": Form("dot4I8Packed({}, {}) + {}", SUM, (LISTED, LISTED, TIGHT)),
    "native_rint": call("round({})"),
    "native_rsqrt": call("inverseSqrt({})"),
    "half_to_float": call("unpack2x16float({}).x"),
    "upper_half_to_float": call("unpack2x16float({}).y"),
    "float_to_half": call("pack2x16float(vec2({}, 0.0f))"),
    "local_index": call("i32(local_index)"),
    "hardware_lane": call("i32(hardware_lane)"),
    "hardware_width": call("i32(hardware_width)"),
    **{f"dispatch_id_{axis}": call(f"i32(dispatch_id.{axis})") for axis in "xyz"},
    "shuffle": call("subgroupShuffle({}, u32({}))"),
    "shuffle_up": call("subgroupShuffleUp({}, u32({}))"),
    "shuffle_down": call("subgroupShuffleDown({}, u32({}))"),
    "shuffle_xor": call("subgroupShuffleXor({}, u32({}))"),
    "ballot": call("subgroupBallot({}).x"),
    "ballot_equal": call("shoal_ballot_equal({})"),
}
# The word of a ballot that has the caller's bit. The check of the subgroups' width brings in `hardware_lane`.
WIDER_SUBGROUPS: Table = {"ballot": call("subgroupBallot({})[hardware_lane >> 5u]")}
# Subgroup operations may stand under a condition that holds for a whole subgroup, which WGSL's analysis can't see.
ENABLE_SUBGROUPS = ["enable subgroups;", "diagnostic(off, subgroup_uniformity);"]
# For a browser with `shader-f16`.
HALF_TYPE: Table = {
    "half_to_float": call("shoal_widen({}).x"),
    "upper_half_to_float": call("shoal_widen({}).y"),
    "float_to_half": call("shoal_narrow({})"),
}

HELPERS = {
    "shoal_widen": "fn shoal_widen(bits: u32) -> vec2<f32> { return vec2<f32>(bitcast<vec2<f16>>(bits)); }",
    "shoal_narrow": "fn shoal_narrow(x: f32) -> u32 { return bitcast<u32>(vec2<f16>(f16(x), 0.0h)); }",
    "shoal_mulhi": "fn shoal_mulhi(a: u32, b: u32) -> u32 { return u32((u64(a) * u64(b)) >> 32u); }",
    # Browsers refuse a constant expression that isn't finite, and a call isn't one.
    "shoal_f32_from_bits": "fn shoal_f32_from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }",
    "shoal_f64_from_bits": "fn shoal_f64_from_bits(bits: u64) -> f64 { return bitcast<f64>(bits); }",
    "shoal_round_even": """fn shoal_round_even(x: f64) -> f64 {
    let near = round(x);
    return select(near, 2.0lf * round(0.5lf * x), abs(x - near) == 0.5lf);
}""",
    "shoal_ballot_equal": (
        "fn shoal_ballot_equal(vote: bool) -> u32 { return subgroupBallot(vote).x ^ select(~0u, 0u, vote); }"
    ),
}

# The entry point's parameters, by the operation that reads each.
BUILTINS = {
    "local_index": "@builtin(local_invocation_index) local_index: u32",
    "dispatch_id": "@builtin(workgroup_id) dispatch_id: vec3<u32>",
    "hardware_lane": "@builtin(subgroup_invocation_id) hardware_lane: u32",
    "hardware_width": "@builtin(subgroup_size) hardware_width: u32",
}

RESERVED = Reserved(
    """
    alias break case const const_assert continue continuing default diagnostic discard else enable false fn for if let
    loop override requires return struct switch true var while
    NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become binding_array cast
    catch class co_await co_return co_yield coherent column_major common compile compile_fragment concept const_cast
    consteval constexpr constinit crate debugger decltype delete demote demote_to_helper do dynamic_cast enum explicit
    export extends extern external fallthrough filter final finally friend from fxgroup get goto groupshared highp impl
    implements import inline instanceof interface layout lowp macro macro_rules match mediump meta mod module move mut
    mutable namespace new nil noexcept noinline nointerpolation non_coherent noncoherent noperspective null nullptr of
    operator package packoffset partition pass patch pixelfragment precise precision premerge priv protected pub public
    readonly ref regardless register reinterpret_cast require resource restrict self set shared sizeof smooth snorm
    static static_assert static_cast std subroutine super target template this thread_local throw trait try type
    typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual volatile wgsl where with
    writeonly yield
    array atomic bool ptr function private workgroup uniform storage immediate push_constant handle read write
    read_write sampler sampler_comparison acceleration_structure ray_query
    abs bitcast ceil cos countLeadingZeros countOneBits countTrailingZeros dot4I8Packed exp2 floor fma inverseSqrt log2
    max min pack2x16float round select sin sqrt storageBarrier trunc unpack2x16float
    main main_kernel params Params local_index dispatch_id hardware_lane hardware_width
    """,
    r"[fiu](16|32|64)|(vec\d|mat\dx\d)[fhiu]?|texture_.*|(atomic|subgroup|workgroup)[A-Z].*",
)
