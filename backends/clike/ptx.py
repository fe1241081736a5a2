"""NVIDIA's instructions as inline PTX, for OpenCL C and CUDA C++ alike. Subgroup operations take all 32 lanes."""

from functools import cache, partial
from typing import NamedTuple

from shoal.backends.clike.forms import Table, call

_SHUFFLES = {"shuffle": ("idx", 31), "shuffle_up": ("up", 0), "shuffle_down": ("down", 31), "shuffle_xor": ("bfly", 31)}
_REGISTERS = {"int": "r", "uint": "r", "float": "f"}  # any other type has 64 bits, and is "l"
_VOTE = ".reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff;"

TABLE: Table = {
    **{name: call(f"shoal_{name}_$T({{}}, {{}})") for name in _SHUFFLES},
    **{name: call(f"shoal_{name}({{}})") for name in ("ballot", "ballot_equal", "subgroup_sum")},
    "subgroup_inclusive_sum": call("shoal_subgroup_inclusive_sum({})"),
    "byte_permute": call("shoal_byte_permute({}, {}, {})"),
    "dot4": call("shoal_dot4({}, {}, {})"),
    **{f"half_{name}": call(f"shoal_half_{name}({{}}, {{}})") for name in ("add", "sub", "mul")},
    "half_fma": call("shoal_half_fma({}, {}, {})"),
    **{f"pack_{name}": call(f"shoal_pack_{name}({{}}, {{}})") for name in ("f16", "bf16")},
    "native_exp2": call("shoal_native_exp2({})"),
    "hardware_lane": call("shoal_lane()"),
    "hardware_width": call("32"),
}


class Syntax(NamedTuple):
    """How the language round the assembly spells things. `{}` stands for a pointer, or for a vector's type."""

    inline: str  # what precedes a helper function
    assembly: str  # the keyword
    restrict: str
    int64: str  # the signed type; a "u" before it gives the unsigned one
    global_space: str  # the qualifier of a pointer into a buffer, with its trailing space
    shared_space: str
    global_address: str  # what a `.global` instruction takes for a pointer
    shared_address: str
    vector: str  # what makes a vector of the components that follow in parentheses


def _helper(
    syntax: Syntax, name: str, result: str, params: str, code: str, inputs: str, effect: str = ""
) -> dict[str, str]:
    """`effect` is "lanes" if it involves other threads, and "memory" if it accesses or orders that."""
    outputs = "" if result == "void" else f'"={_REGISTERS.get(result, "l")}"(result)'
    clobbers = ' : "memory"' if effect == "memory" else ""
    lines = [f'{syntax.assembly}{" volatile" if effect else ""}("{code}" : {outputs} : {inputs}{clobbers});']
    if outputs:
        lines = [f"{result} result;", *lines, "return result;"]
    body = "".join(f"    {line}\n" for line in lines)
    return {f"shoal_{name}": f"{syntax.inline} {result} shoal_{name}({params}) {{\n{body}}}"}


def _lane_steps(syntax: Syntax, name: str, step: str) -> dict[str, str]:
    lines = "".join(f'    {syntax.assembly} volatile("{{{step.format(1 << k)}}}" : "+r"(x));\n' for k in range(5))
    return {f"shoal_{name}": f"{syntax.inline} uint shoal_{name}(uint x) {{\n{lines}    return x;\n}}"}


def _half_arithmetic(syntax: Syntax, name: str, operands: str) -> dict[str, str]:
    """On the words' low halves. `.rn` also keeps the operations from being fused.

    `f16x2` would save extending the result, but NVIDIA's assembler leaves other values in its operands' upper halves.
    """
    listed = ", ".join(operands)
    narrowed = "".join(f" cvt.u16.u32 {operand}, %{k};" for k, operand in enumerate(operands, 1))
    code = f"{{.reg .b16 h, {listed};{narrowed} {name}.rn.f16 h, {listed}; cvt.u32.u16 %0, h;}}"
    params, inputs = (", ".join(map(form.format, operands)) for form in ("uint {}", '"r"({})'))
    return _helper(syntax, f"half_{name}", "uint", params, code, inputs)


@cache
def helpers(syntax: Syntax) -> dict[str, str]:
    helper, lane_steps = partial(_helper, syntax), partial(_lane_steps, syntax)
    found = {
        **helper("lane", "int", "void", "mov.u32 %0, %%laneid;", ""),
        **helper("ballot", "uint", "uint vote", f"{{{_VOTE}}}", '"r"(vote)', "lanes"),
        **helper("ballot_equal", "uint", "uint vote", f"{{{_VOTE} @!p not.b32 %0, %0;}}", '"r"(vote)', "lanes"),
        **helper("subgroup_barrier", "void", "void", "bar.warp.sync 0xffffffff;", "", "memory"),
        **lane_steps("subgroup_sum", ".reg .u32 t; shfl.sync.bfly.b32 t, %0, {}, 31, 0xffffffff; add.u32 %0, %0, t;"),
        **lane_steps(
            "subgroup_inclusive_sum",
            ".reg .pred p; .reg .u32 t; shfl.sync.up.b32 t|p, %0, {}, 0, 0xffffffff; @p add.u32 %0, %0, t;",
        ),
        # The top bit of each of the selector's nibbles would ask for the byte's sign.
        **helper(
            "byte_permute",
            "uint",
            "uint low, uint high, uint selector",
            "prmt.b32 %0, %1, %2, %3;",
            '"r"(low), "r"(high), "r"(selector & 0x7777u)',
        ),
        # Keeping denormal results would take three more instructions.
        **helper("native_exp2", "float", "float x", "ex2.approx.ftz.f32 %0, %1;", '"f"(x)'),
        **helper("dot4", "int", "uint a, uint b, int c", "dp4a.s32.s32 %0, %1, %2, %3;", '"r"(a), "r"(b), "r"(c)'),
        **helper(
            "float_to_half", "uint", "float x", "{.reg .b16 h; cvt.rn.f16.f32 h, %1; cvt.u32.u16 %0, h;}", '"f"(x)'
        ),
    }
    for name, part in (("half_to_float", "low"), ("upper_half_to_float", "high")):
        code = f"{{.reg .b16 low, high; mov.b32 {{low, high}}, %1; cvt.f32.f16 %0, {part};}}"
        found |= helper(name, "float", "uint bits", code, '"r"(bits)')
    for name, operands in (("add", "ab"), ("sub", "ab"), ("mul", "ab"), ("fma", "abc")):
        found |= _half_arithmetic(syntax, name, operands)
    for name, (mode, clamp) in _SHUFFLES.items():
        for kind in ("int", "uint", "float"):
            code = f"shfl.sync.{mode}.b32 %0, %1, %2, {clamp}, 0xffffffff;"
            inputs = f'"{_REGISTERS[kind]}"(x), "r"(lane)'
            found |= helper(f"{name}_{kind}", kind, f"{kind} x, int lane", code, inputs, "lanes")
    for space, window, scope, qualifier, address in (
        ("global", "global", "gpu", syntax.global_space, syntax.global_address),
        ("local", "shared", "cta", syntax.shared_space, syntax.shared_address),
    ):
        for strength in ("acq_rel", "sc"):
            found |= helper(f"fence_{strength}_{space}", "void", "void", f"fence.{strength}.{scope};", "", "memory")
        params, code = f"volatile {qualifier}float* p, float x", f"atom.{window}.add.f32 %0, [%1], %2;"
        found |= helper(f"add_{space}_float", "float", params, code, f'"l"({address.format("p")}), "f"(x)', "memory")
    operand = f'"l"({syntax.global_address.format("p")})'
    for kind, register in (_REGISTERS | {syntax.int64: "l", f"u{syntax.int64}": "l"}).items():
        pointer, bits = f"volatile {syntax.global_space}{kind}* p", {"r": "u32", "l": "u64", "f": "f32"}[register]
        for order in ("relaxed", "acquire"):
            code = f"ld.{order}.gpu.global.{bits} %0, [%1];"
            found |= helper(f"load_{order}_{kind}", kind, pointer, code, operand, "memory")
        for order in ("relaxed", "release"):
            code, inputs = f"st.{order}.gpu.global.{bits} [%0], %1;", f'{operand}, "{register}"(x)'
            found |= helper(f"store_{order}_{kind}", "void", f"{pointer}, {kind} x", code, inputs, "memory")
    return found


def helpers_80(syntax: Syntax) -> dict[str, str]:
    """What compute capability 8.0 does better."""
    code = "redux.sync.add.u32 %0, %1, 0xffffffff;"
    found = _helper(syntax, "subgroup_sum", "uint", "uint x", code, '"r"(x)', "lanes")
    for name in ("f16", "bf16"):
        code = f"cvt.rn.{name}x2.f32 %0, %2, %1;"  # its first source goes to the upper half
        found |= _helper(syntax, f"pack_{name}", "uint", "float low, float high", code, '"f"(low), "f"(high)')
    return found
