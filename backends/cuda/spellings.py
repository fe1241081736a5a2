"""CUDA C++'s words, as NVRTC has them without any header."""

from shoal.backends.clike.forms import COMMON, TERNARY, UNARY, Table, call, prefix
from shoal.backends.clike.names import Reserved
from shoal.backends.clike.ptx import Syntax
from shoal.dsl.scalars import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

# One word each, and with a count after it, the name of CUDA's vector.
TYPES = {
    BOOL: "bool",
    I32: "int",
    U32: "uint",
    I64: "longlong",
    U64: "ulonglong",
    F32: "float",
    F64: "double",
    I8: "schar",
    U8: "uchar",
    I16: "short",
    U16: "ushort",
}
TYPEDEFS = """\
typedef signed char schar;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef long long longlong;
typedef unsigned long long ulonglong;"""
SUFFIXES = {I32: "", U32: "u", I64: "LL", U64: "ULL", F32: "f", F64: ""}
FROM_BITS = {F32: "__uint_as_float", F64: "__longlong_as_double"}
INLINE = "static __device__ __forceinline__"
SYNTAX = Syntax(
    inline=INLINE,
    assembly="asm",
    restrict="__restrict__",
    int64="longlong",
    global_space="",
    shared_space="",
    global_address="(ulonglong)__cvta_generic_to_global((const void*){})",
    shared_address="(ulonglong)__cvta_generic_to_shared((const void*){})",
    vector="make_{}",
)

TABLE: Table = COMMON | {
    "select": TERNARY,
    "cast": prefix("($R)"),
    "native_to_int": prefix("($R)"),
    **{f"bitcast_to_{to} {kind}": prefix("($R)") for to in "iu" for kind in "iu"},
    **{f"bitcast_to_{to} f32": call("__float_as_$R({})") for to in "iu"},
    **{f"bitcast_to_{to} f64": call("($R)__double_as_longlong({})", UNARY) for to in "iu"},
    **{f"bitcast_to_f {kind}32": call("__$T_as_float({})") for kind in "iu"},
    **{f"bitcast_to_f {kind}64": call("__longlong_as_double({})") for kind in "iu"},
    "popcount u32": call("__popc({})"),
    "clz u32": call("__clz({})"),
    "ctz u32": call("__clz(__brev({}))"),
    "mulhi u32": call("__umulhi({}, {})"),
    "native_abs": call("fabs({})"),
    "native_min": call("fmin({}, {})"),
    "native_max": call("fmax({}, {})"),
    "native_rint": call("rint({})"),
    "native_exp2": call("exp2({})"),
    "native_rsqrt": call("rsqrt({})"),
    **{f"native_{name} f32": call(f"__{name}f({{}})") for name in ("log2", "sin", "cos")},
    "half_to_float": call("shoal_half_to_float({})"),
    "upper_half_to_float": call("shoal_upper_half_to_float({})"),
    "float_to_half": call("shoal_float_to_half({})"),
    "local_index": call("(int)threadIdx.x", UNARY),
    **{f"dispatch_id_{axis}": call(f"(int)blockIdx.{axis}", UNARY) for axis in "xyz"},
}

RESERVED = Reserved(
    """
    alignas alignof and and_eq asm auto bitand bitor break case catch class compl concept const const_cast consteval
    constexpr constinit continue co_await co_return co_yield decltype default delete do dynamic_cast else enum explicit
    export extern false for friend goto if inline mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires return signed sizeof static static_assert static_cast
    struct switch template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual
    void volatile wchar_t while xor xor_eq
    assert linux offsetof unix va_arg va_copy va_end va_list va_start
    blockDim blockIdx gridDim threadIdx warpSize local_index
    ceil exp2 fabs floor fma fmax fmin max min rint rsqrt sqrt trunc
    main params Params
    """,
    r"[A-Z][A-Z0-9_]+[A-Z0-9]|(cuda|atomic|CU)[A-Za-z].*|make_.*|char\d+_t"
    r"|(bool|float|double|[su]?char|u?(short|int|long|longlong))\d*",
)
