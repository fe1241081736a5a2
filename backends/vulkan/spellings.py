"""GLSL's words."""

from shoal.backends.clike.forms import ANYTHING, LISTED, PRIMARY, SHADING, SUM, TERNARY, TIGHT, Form, Table, call
from shoal.backends.clike.names import Reserved
from shoal.dsl.scalars import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

TYPES = {
    BOOL: "bool",
    I32: "int",
    U32: "uint",
    I64: "int64_t",
    U64: "uint64_t",
    F32: "float",
    F64: "double",
    I8: "int8_t",
    U8: "uint8_t",
    I16: "int16_t",
    U16: "uint16_t",
}
VECTORS = {I32: "ivec", U32: "uvec", I64: "i64vec", U64: "u64vec", F32: "vec", F64: "dvec"}
SUFFIXES = {I32: "", U32: "u", I64: "l", U64: "ul", F32: "", F64: "lf"}
FROM_BITS = {F32: "uintBitsToFloat", F64: "uint64BitsToDouble"}

FLOAT_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}

TABLE: Table = SHADING | {
    "select": TERNARY,
    "mix": call("mix({2}, {1}, {0})"),
    **{f"exact_{name}": call(f"shoal_{name}_$T({{}}, {{}})") for name in FLOAT_OPERATORS},
    "bitcast_to_i": call("$R({})"),
    "bitcast_to_u": call("$R({})"),
    "bitcast_to_i f32": call("floatBitsToInt({})"),
    "bitcast_to_u f32": call("floatBitsToUint({})"),
    "bitcast_to_i f64": call("doubleBitsToInt64({})"),
    "bitcast_to_u f64": call("doubleBitsToUint64({})"),
    "bitcast_to_f f": call("$R({})"),
    "bitcast_to_f i32": call("intBitsToFloat({})"),
    "bitcast_to_f u32": call("uintBitsToFloat({})"),
    "bitcast_to_f i64": call("int64BitsToDouble({})"),
    "bitcast_to_f u64": call("uint64BitsToDouble({})"),
    "popcount u32": call("bitCount({})"),
    "clz u32": call("31 - findMSB({})", SUM),
    "ctz u32": call("int(min(uint(findLSB({})), 32u))"),
    "mulhi u32": call("shoal_mulhi({}, {})"),
    "dot4": Form("shoal_dot4({}, {}, 0) + {}", SUM, (LISTED, LISTED, TIGHT)),
    "native_rint": call("roundEven({})"),
    "native_rsqrt": call("inversesqrt({})"),
    "half_to_float": call("unpackHalf2x16({}).x"),
    "upper_half_to_float": call("unpackHalf2x16({}).y"),
    **{f"half_{name}": call(f"shoal_half_{name}({{}}, {{}})") for name in ("add", "sub", "mul")},
    "half_fma": call("shoal_half_fma({}, {}, {})"),
    "float_to_half": call("packHalf2x16(vec2({}, 0.0))"),
    "local_index": call("int(gl_LocalInvocationID.x)"),
    "hardware_lane": call("int(gl_SubgroupInvocationID)"),
    "hardware_width": call("int(gl_SubgroupSize)"),
    **{f"dispatch_id_{axis}": call(f"int(gl_WorkGroupID.{axis})") for axis in "xyz"},
    "shuffle": call("subgroupShuffle({}, uint({}))"),
    "shuffle_up": call("subgroupShuffleUp({}, uint({}))"),
    "shuffle_down": call("subgroupShuffleDown({}, uint({}))"),
    "shuffle_xor": call("subgroupShuffleXor({}, uint({}))"),
    "ballot": call("subgroupBallot({}).x"),
    "ballot_equal": Form("shoal_ballot_equal({})", PRIMARY, (ANYTHING,)),
}
# The word of a ballot that has the caller's bit.
WIDER_SUBGROUPS: Table = {"ballot": call("subgroupBallot({})[gl_SubgroupInvocationID >> 5]")}

HELPERS = {
    "shoal_mulhi": "uint shoal_mulhi(uint a, uint b) { uint high, low; umulExtended(a, b, high, low); return high; }",
    "shoal_ballot_equal": "uint shoal_ballot_equal(bool vote) { return subgroupBallot(vote).x ^ (vote ? 0u : ~0u); }",
    "shoal_round_even": """double shoal_round_even(double x) {
    double near = roundEven(x);
    return mix(near, 2.0lf * roundEven(0.5lf * x), abs(x - near) == 0.5lf);
}""",
    # OpSDot on packed bytes. Only recent compilers have a name for it.
    "shoal_dot4": (
        'spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)\n'
        "int shoal_dot4(uint a, uint b, spirv_literal int packing);"
    ),
    **{
        f"shoal_half_{name}": f"""uint shoal_half_{name}(uint a, uint b) {{
    precise f16vec2 exact = unpackFloat2x16(a) {FLOAT_OPERATORS[name]} unpackFloat2x16(b);
    return packFloat2x16(exact);
}}"""
        for name in ("add", "sub", "mul")
    },
    "shoal_half_fma": """uint shoal_half_fma(uint a, uint b, uint c) {
    precise f16vec2 exact = fma(unpackFloat2x16(a), unpackFloat2x16(b), unpackFloat2x16(c));
    return packFloat2x16(exact);
}""",
    # In a function of its own, `precise` doesn't spread to the operands and keep their products from being fused.
    **{
        f"shoal_{name}_{kind}": (
            f"{kind} shoal_{name}_{kind}({kind} a, {kind} b) {{ precise {kind} exact = a {sign} b; return exact; }}"
        )
        for name, sign in FLOAT_OPERATORS.items()
        for kind in ("float", "double")
    },
}

# The extension that each operation needs.
EXTENSIONS = {
    "dot4": "GL_EXT_spirv_intrinsics",
    **{f"half_{name}": "GL_EXT_shader_explicit_arithmetic_types_float16" for name in ("add", "sub", "mul", "fma")},
    **dict.fromkeys(("hardware_lane", "hardware_width"), "GL_KHR_shader_subgroup_basic"),
    **dict.fromkeys(("shuffle", "shuffle_xor"), "GL_KHR_shader_subgroup_shuffle"),
    **dict.fromkeys(("shuffle_up", "shuffle_down"), "GL_KHR_shader_subgroup_shuffle_relative"),
    **dict.fromkeys(("ballot", "ballot_equal"), "GL_KHR_shader_subgroup_ballot"),
    **dict.fromkeys(("subgroup_sum", "subgroup_inclusive_sum"), "GL_KHR_shader_subgroup_arithmetic"),
}

RESERVED = Reserved(
    """
    active asm attribute bool break buffer case cast centroid class coherent common const continue default demote
    devicecoherent discard do double else enum extern external false filter fixed flat float for function goto half
    highp if in inline inout input int interface invariant layout long lowp mediump namespace noinline nonprivate
    nontemporal noperspective out output packed partition patch precise precision public queuefamilycoherent readonly
    resource restrict return sample shadercallcoherent shared short sizeof smooth static struct subroutine superp
    switch template terminateInvocation this true typedef uint uniform union unsigned using varying vector void volatile
    while workgroupcoherent writeonly atomic_uint ignoreIntersectionEXT
    abs barrier bitCount ceil controlBarrier cos exp2 findLSB findMSB floor fma inversesqrt log2 max memoryBarrier min
    mix packHalf2x16 roundEven sin sqrt trunc umulExtended unpackHalf2x16 packFloat2x16 unpackFloat2x16
    coopMatLoad coopMatMulAdd coopMatStore
    main launch Launch Params length
    """,
    r"[A-Z][A-Z0-9_]+[A-Z0-9]|GL_.*|(u?int|b?float).*_t|.*(EXT|KHR|NV|AMD|ARM|QCOM|INTEL)|.*Bits(To).*|([a-z]+\d*)?(vec|mat)\d(x\d)?"
    r"|(i|u|f16|i64|u64)?(sampler|image|texture|subpassInput)([A-Z1-3].*)?|[fiu]?coop(mat|vec).*"
    r"|(atomic|subgroup)([A-Z].*|coherent)|spirv(_.*)?|(In|Out|Coherent)_.*",
)
