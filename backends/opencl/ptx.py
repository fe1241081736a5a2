"""What NVIDIA's OpenCL has no builtins for, as inline PTX. Subgroup operations take all 32 lanes."""

from shoal.backends.clike.forms import Table, call
from shoal.backends.opencl.spellings import INLINE

_SHUFFLES = {"shuffle": ("idx", 31), "shuffle_up": ("up", 0), "shuffle_down": ("down", 31), "shuffle_xor": ("bfly", 31)}
_REGISTERS = {"int": "r", "uint": "r", "long": "l", "ulong": "l", "float": "f"}
_VOTE = ".reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff;"

TABLE: Table = {
    **{name: call(f"shoal_{name}_$T({{}}, {{}})") for name in _SHUFFLES},
    **{name: call(f"shoal_{name}({{}})") for name in ("ballot", "ballot_equal", "subgroup_sum")},
    "subgroup_inclusive_sum": call("shoal_subgroup_inclusive_sum({})"),
    "byte_permute": call("shoal_byte_permute({}, {}, {})"),
    "dot4": call("shoal_dot4({}, {}, {})"),
    **{f"half_{name}": call(f"shoal_half_{name}({{}}, {{}})") for name in ("add", "sub", "mul")},
    "half_fma": call("shoal_half_fma({}, {}, {})"),
    "hardware_lane": call("shoal_lane()"),
    "hardware_width": call("32"),
}


def _helper(name: str, result: str, params: str, code: str, inputs: str, effect: str = "") -> dict[str, str]:
    """`effect` is "lanes" if it involves other threads, and "memory" if it accesses or orders that."""
    outputs = "" if result == "void" else f'"={_REGISTERS[result]}"(result)'
    clobbers = ' : "memory"' if effect == "memory" else ""
    lines = [f'__asm__{" volatile" if effect else ""}("{code}" : {outputs} : {inputs}{clobbers});']
    if outputs:
        lines = [f"{result} result;", *lines, "return result;"]
    body = "".join(f"    {line}\n" for line in lines)
    return {f"shoal_{name}": f"{INLINE} {result} shoal_{name}({params}) {{\n{body}}}"}


def _lane_steps(name: str, step: str) -> dict[str, str]:
    lines = "".join(f'    __asm__ volatile("{{{step.format(1 << k)}}}" : "+r"(x));\n' for k in range(5))
    return {f"shoal_{name}": f"{INLINE} uint shoal_{name}(uint x) {{\n{lines}    return x;\n}}"}


def _helpers() -> dict[str, str]:
    helpers = {
        **_helper("lane", "int", "void", "mov.u32 %0, %%laneid;", ""),
        **_helper("ballot", "uint", "uint vote", f"{{{_VOTE}}}", '"r"(vote)', "lanes"),
        **_helper("ballot_equal", "uint", "uint vote", f"{{{_VOTE} @!p not.b32 %0, %0;}}", '"r"(vote)', "lanes"),
        **_helper("subgroup_barrier", "void", "void", "bar.warp.sync 0xffffffff;", "", "memory"),
        **_lane_steps("subgroup_sum", ".reg .u32 t; shfl.sync.bfly.b32 t, %0, {}, 31, 0xffffffff; add.u32 %0, %0, t;"),
        **_lane_steps(
            "subgroup_inclusive_sum",
            ".reg .pred p; .reg .u32 t; shfl.sync.up.b32 t|p, %0, {}, 0, 0xffffffff; @p add.u32 %0, %0, t;",
        ),
        # The top bit of each of the selector's nibbles would ask for the byte's sign.
        **_helper(
            "byte_permute",
            "uint",
            "uint low, uint high, uint selector",
            "prmt.b32 %0, %1, %2, %3;",
            '"r"(low), "r"(high), "r"(selector & 0x7777u)',
        ),
        **_helper("dot4", "int", "uint a, uint b, int c", "dp4a.s32.s32 %0, %1, %2, %3;", '"r"(a), "r"(b), "r"(c)'),
        **_helper(
            "half_fma", "uint", "uint a, uint b, uint c", "fma.rn.f16x2 %0, %1, %2, %3;", '"r"(a), "r"(b), "r"(c)'
        ),
        **_helper(
            "float_to_half", "uint", "float x", "{.reg .b16 h; cvt.rn.f16.f32 h, %1; cvt.u32.u16 %0, h;}", '"f"(x)'
        ),
    }
    for name, part in (("half_to_float", "low"), ("upper_half_to_float", "high")):
        code = f"{{.reg .b16 low, high; mov.b32 {{low, high}}, %1; cvt.f32.f16 %0, {part};}}"
        helpers |= _helper(name, "float", "uint bits", code, '"r"(bits)')
    for name in ("add", "sub", "mul"):  # `.rn` also keeps them from being fused
        helpers |= _helper(f"half_{name}", "uint", "uint a, uint b", f"{name}.rn.f16x2 %0, %1, %2;", '"r"(a), "r"(b)')
    for name, (mode, clamp) in _SHUFFLES.items():
        for kind in ("int", "uint", "float"):
            code = f"shfl.sync.{mode}.b32 %0, %1, %2, {clamp}, 0xffffffff;"
            inputs = f'"{_REGISTERS[kind]}"(x), "r"(lane)'
            helpers |= _helper(f"{name}_{kind}", kind, f"{kind} x, int lane", code, inputs, "lanes")
    for space, window, scope in (("global", "global", "gpu"), ("local", "shared", "cta")):
        for strength in ("acq_rel", "sc"):
            helpers |= _helper(f"fence_{strength}_{space}", "void", "void", f"fence.{strength}.{scope};", "", "memory")
        params, code = f"volatile {space} float* p, float x", f"atom.{window}.add.f32 %0, [%1], %2;"
        helpers |= _helper(f"add_{space}_float", "float", params, code, '"l"((ulong)p), "f"(x)', "memory")
    for kind, register in _REGISTERS.items():
        pointer, bits = f"volatile global {kind}* p", {"r": "u32", "l": "u64", "f": "f32"}[register]
        for order in ("relaxed", "acquire"):
            code = f"ld.{order}.gpu.global.{bits} %0, [%1];"
            helpers |= _helper(f"load_{order}_{kind}", kind, pointer, code, '"l"(p)', "memory")
        for order in ("relaxed", "release"):
            code, inputs = f"st.{order}.gpu.global.{bits} [%0], %1;", f'"l"(p), "{register}"(x)'
            helpers |= _helper(f"store_{order}_{kind}", "void", f"{pointer}, {kind} x", code, inputs, "memory")
    return helpers


HELPERS = _helpers()
HELPERS_80 = _helper("subgroup_sum", "uint", "uint x", "redux.sync.add.u32 %0, %1, 0xffffffff;", '"r"(x)', "lanes")
