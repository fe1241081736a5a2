"""OpenCL C's words, as version 1.2 has them."""

from shoal.backends.clike.forms import COMMON, TERNARY, UNARY, Table, call, prefix
from shoal.backends.clike.names import Reserved
from shoal.backends.clike.ptx import Syntax
from shoal.dsl.scalars import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

TYPES = {
    BOOL: "bool",
    I32: "int",
    U32: "uint",
    I64: "long",
    U64: "ulong",
    F32: "float",
    F64: "double",
    I8: "char",
    U8: "uchar",
    I16: "short",
    U16: "ushort",
}
SUFFIXES = {I32: "", U32: "u", I64: "L", U64: "UL", F32: "f", F64: ""}
FROM_BITS = {F32: "as_float", F64: "as_double"}
INLINE = "static inline __attribute__((always_inline))"
SYNTAX = Syntax(
    inline=INLINE,
    assembly="__asm__",
    restrict="restrict",
    int64="long",
    global_space="global ",
    shared_space="local ",
    global_address="{}",
    shared_address="(ulong){}",  # a `local` pointer is an offset into shared memory
    vector="({})",
)

TABLE: Table = COMMON | {
    "select": TERNARY,
    "cast": prefix("($R)"),
    "native_to_int": prefix("($R)"),
    **{f"bitcast_to_{kind}": call("as_$R({})") for kind in "iuf"},
    **{f"bitcast_to_{to} {kind}": prefix("($R)") for to in "iu" for kind in "iu"},
    "popcount u32": call("as_int(popcount({}))"),
    "clz u32": call("as_int(clz({}))"),
    "ctz u32": call("shoal_ctz({})"),
    "mulhi u32": call("mul_hi({}, {})"),
    "native_abs": call("fabs({})"),
    "native_min": call("fmin({}, {})"),
    "native_max": call("fmax({}, {})"),
    "native_rint": call("rint({})"),
    **{f"native_{name}": call(f"native_{name}({{}})") for name in ("exp2", "log2", "sin", "cos", "rsqrt")},
    "half_to_float": call("shoal_half_to_float({})"),
    "upper_half_to_float": call("shoal_upper_half_to_float({})"),
    "float_to_half": call("shoal_float_to_half({})"),
    "local_index": call("(int)get_local_id(0)", UNARY),
    **{f"dispatch_id_{axis}": call(f"(int)get_group_id({k})", UNARY) for k, axis in enumerate("xyz")},
}
FAST_MATH: Table = {"div f32": call("native_divide({}, {})"), "native_sqrt f32": call("native_sqrt({})")}
UNFUSED: Table = {"native_fma f32": call("mad({}, {}, {})")}  # `fma` would be emulated, slowly

HELPERS = {
    "shoal_ctz": f"{INLINE} int shoal_ctz(uint x) {{ return popcount(~x & (x - 1u)); }}",
    "shoal_half_to_float": f"""{INLINE} float shoal_half_to_float(uint bits) {{
    shoal_any_ushort low = (ushort)bits;
    return vload_half(0, (const private half*)&low);
}}""",
    "shoal_upper_half_to_float": (
        f"{INLINE} float shoal_upper_half_to_float(uint bits) {{ return shoal_half_to_float(bits >> 16); }}"
    ),
    "shoal_float_to_half": f"""{INLINE} uint shoal_float_to_half(float x) {{
    shoal_any_ushort bits;
    vstore_half_rte(x, 0, (private half*)&bits);
    return bits;
}}""",
    # For memory that is also accessed as another type.
    **{
        f"shoal_any_{name}{count}": f"typedef {name}{count} __attribute__((may_alias)) shoal_any_{name}{count};"
        for name in TYPES.values()
        for count in ("", "2", "4")
    },
}

RESERVED = Reserved(
    """
    asm auto break case complex const constant continue default do else enum extern false for generic global goto
    i386 if imaginary inline kernel linux local pipe private read_only read_write register restrict return signed sizeof
    static struct switch true typedef typeof uniform union unix unsigned vec_step void volatile while write_only
    alignas alignof constexpr nullptr static_assert thread_local errno
    clk_event_t event_t intptr_t ndrange_t ptrdiff_t queue_t reserve_id_t sampler_t size_t uintptr_t
    barrier ceil clz fabs floor fma fmax fmin mad max mem_fence min mul_hi popcount printf rint sqrt trunc
    main main_kernel params Params
    """,
    r"[A-Z][A-Z0-9_]+[A-Z0-9]|(CLK?|M|cl|cles|pocl)_.*|image.*_t|(as|atom|atomic|get|memory|native|vload|vstore)_.*"
    r"|(bool|half|quad|float|double|u?(char|short|int|long|longlong))(\d+(x\d+)?)?",
)
