"""How generated code reads, and what it promises the compiler. None of this needs a driver."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.drivers import emit, kernel_of
from support.ir_programs import cooperation_program, operations_program
from support.targets import BROWSER, NVIDIA_GLSL, NVIDIA_OPENCL, PLAIN_OPENCL

from shoal.backends.clike.comments import comment
from shoal.backends.clike.names import Namer
from shoal.backends.opencl import spellings as opencl
from shoal.backends.vulkan import spellings as glsl
from shoal.backends.webgpu import spellings as wgsl
from shoal.dsl.diagnostics import CompileError, Span, UnsupportedError
from shoal.dsl.ir import walk

TARGETS = [NVIDIA_GLSL, NVIDIA_OPENCL, BROWSER]
every_language = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.language)


def text_of(body, target=NVIDIA_OPENCL, **options):
    return emit(kernel_of(f"buffer $x: u32\n%v: u32 = load u32 $x[%i * 4]\n{body}", **options), target, False)


def lines_of(body, target=NVIDIA_OPENCL):
    lines = [line[4:] for line in text_of(body, target).splitlines()]
    return lines[next(k for k, line in enumerate(lines) if " v = " in line) + 1 : -1]


def test_temporaries_fold_with_only_the_parentheses_needed():
    body = """%0: u32 = add %v, 1:u32
        %1: u32 = mul %0, %v
        %2: u32 = mul %v, 3:u32
        %3: u32 = sub %1, %2
        %4: u32 = and %3, 255:u32
        store u32 $x[%i * 8 + 4], %4"""
    assert lines_of(body) == ["x[i * 2L + 1L] = ((v + 1u) * v - v * 3u) & 255u;"]
    assert lines_of(body, BROWSER) == ["x[i * 2 + 1] = ((v + 1u) * v - v * 3u) & 255u;"]


def test_nothing_folds_across_an_assignment_or_a_store():
    body = """%m: mut u32 = copy %v
        %0: u32 = add %m, 1:u32
        %1: u32 = load u32 $x[0]
        %m = copy 0:u32
        store u32 $x[0], %0
        store u32 $x[0 + 4], %1"""
    assert lines_of(body) == [
        "uint m = v;",
        "uint _1 = m + 1u;",
        "uint _2 = x[0];",
        "m = 0u;",
        "x[0] = _1;",
        "x[1] = _2;",
    ]


@every_language
def test_a_long_chain_gives_short_lines(target):
    chain = "\n".join(f"%{k + 1}: u32 = {('add', 'xor')[k % 2]} %{k}, %v" for k in range(1200))
    lines = lines_of(f"%0: u32 = copy %v\n{chain}\nstore u32 $x[0], %1200", target)
    assert max(map(len, lines)) < 120 and len(lines) < 200


def test_loops_chains_and_declarations_read_as_written():
    body = """%n: mut u32 = copy %v
        loop {
          %0: bool_ = le %n, 1:u32
          if %0 {
            break
          }
          %1: bool_ = eq %n, 2:u32
          if %1 {
            %step: mut u32 = copy 1:u32
            %kept: mut u32 = copy %n
          } else {
            %2: bool_ = eq %n, 3:u32
            if %2 {
              %step = copy 2:u32
            } else {
              %step = copy %kept
            }
          }
          %3: u32 = sub %n, %step
          %n = copy %3
        }"""
    assert lines_of(body) == [
        "uint n = v;",
        "uint kept = 0u;",
        "while (n > 1u) {",
        "    uint step;",
        "    if (n == 2u) {",
        "        step = 1u;",
        "        kept = n;",
        "    } else if (n == 3u) {",
        "        step = 2u;",
        "    } else {",
        "        step = kept;",
        "    }",
        "    n = n - step;",
        "}",
    ]


def test_opencl_wraps_only_what_may_overflow():
    body = "%s: i32 = cast %v\n%0: i32 = mul %s, 3\n%a: i32 = add %0, -1\n%b: i32 = add %i, 256"
    assert lines_of(body)[1:] == ["int a = (int)((uint)s * 3u - 1u);", "int b = i + 256;"]


@every_language
def test_comments_cite_the_users_line_once_and_without_its_folder(target):
    kernel = kernel_of("buffer $x: u32\nstore u32 $x[0], 1:u32\nstore u32 $x[0], 2:u32")
    user = Span("/home/someone/work/demo.py", 7, line="    x[0] = f()  # why??/ \\")
    kernel.body[-2].span, kernel.body[-1].span = user, Span("/lib/shoal/f.py", 3, line="g", internal=True, caller=user)
    source = emit(kernel, target, False)
    assert re.findall(r"// \S+\.py.*", source) == ["// demo.py:7: x[0] = f()  # why? ?/"]


@given(st.text(st.sampled_from("\\?/* \t\n\r\0\x0b\x85\u2028\u202ea\ud800")))
def test_any_text_stays_a_comment(text):
    line = comment(text)
    assert line.startswith("//") and line.isprintable() and "??" not in line and not line.rstrip().endswith("\\")


@pytest.mark.parametrize("spellings", [glsl, opencl, wgsl], ids=["glsl", "opencl", "wgsl"])
@given(
    hints=st.lists(st.text(max_size=4) | st.sampled_from(["x", "x_2", "if", "if_", "if2_", "gl", "_1", "vec", "vec2"]))
)
def test_names_are_distinct_and_safe(spellings, hints):
    namer = Namer(spellings.RESERVED)
    names = [namer.fresh(hint) for hint in hints * 2]
    assert len(set(names)) == len(names)
    for name in names:
        assert re.fullmatch(r"_\d+|[A-Za-z]\w*", name, re.ASCII) and "__" not in name
        assert name not in spellings.RESERVED.words and not name.startswith(("gl_", "shoal_"))


def test_names_change_as_little_as_they_can():
    namer = Namer(glsl.RESERVED)
    hints = ["total", "total", "Δt", "café", "half", "gl_x", "__a", "M"]
    assert list(map(namer.fresh, hints)) == ["total", "total_2", "Delta_t", "cafe", "half_", "v_gl_x", "a", "M"]


@pytest.mark.parametrize(
    ("target", "spellings"), [(NVIDIA_GLSL, glsl), (NVIDIA_OPENCL, opencl), (PLAIN_OPENCL, opencl), (BROWSER, wgsl)]
)
def test_every_operation_is_spelled_and_no_user_can_shadow_a_spelling(target, spellings):
    for kernel in (operations_program(target, with_constants=False)[0], cooperation_program(target)[0]):
        body = re.split(r"\bmain(?:_kernel)?\([^{]*\{", emit(kernel, target, False))[1]
        called = set(re.findall(r"\b([A-Za-z]\w*)(?:<\w+>)?\(", body)) - {"__attribute__", "aligned"}
        assert {name for name in called if name not in spellings.RESERVED and not name.startswith("shoal_")} == set()


@every_language
@pytest.mark.parametrize("line", ["%r: i32 = mod %i, %size", "%r: u8 = cast %v", "store u32 $x[0], %v if false"])
def test_what_lowering_should_have_replaced_is_refused(target, line):
    if "u8" in line and target is not BROWSER:
        line = "%f: f32 = cast %v\n%r: i32 = cast %f"
    with pytest.raises(CompileError, match="lowering should have replaced"):
        text_of(line, target)


def test_a_kernel_for_other_subgroups_is_refused():
    with pytest.raises(UnsupportedError, match="subgroups of 8"):
        text_of("", heading="subgroup_size 8")


_ORDERS_BUFFERS = {"glsl": "StorageSemanticsBuffer", "opencl": "CLK_GLOBAL_MEM_FENCE", "wgsl": "storageBarrier"}
_LOAD, _STORE, _ADD = "%w{}: u32 = load u32 $y[0]", "store u32 $y[%i * 4], %v", "%w{}: u32 = atomic_add u32 $y[0], %v"


@every_language
@pytest.mark.parametrize(
    ("statements", "count"),
    [
        ([_LOAD, "barrier", _LOAD], 0),
        (["barrier", _LOAD, _STORE, _STORE, "barrier"], 0),
        ([_STORE, "barrier", _LOAD, "barrier"], 1),
        ([_LOAD, "barrier", "barrier", _STORE], 2),
        ([_STORE, "barrier", _STORE], 1),
        ([_ADD, "barrier", _LOAD], 1),
        ([_ADD, "barrier", _ADD], 1),
        (["for %k: i32 = 0 to 4 {{", "barrier", _LOAD, _STORE, "}}", "barrier"], 1),
        (["%c: bool_ = eq %group, 0", "if %c {{", _STORE, "}} else {{", "barrier", _STORE, "}}"], 0),
        (["%c: bool_ = eq %group, 0", "if %c {{", _STORE, "}} else {{", _STORE, "barrier", "}}", _LOAD], 1),
        (["%c: bool_ = eq %lid, 0", "if %c {{", _STORE, "}}", "barrier", "if %c {{", "}} else {{", _LOAD, "}}"], 1),
        (["for %k: i32 = 0 to 4 {{", "barrier", "}}", _LOAD, _STORE], 0),
    ],
)
def test_a_barrier_orders_buffers_only_between_accesses_that_may_conflict(target, statements, count):
    body = "\n".join(statement.format(k) for k, statement in enumerate(statements))
    kernel = kernel_of(f"buffer $x: u32\nbuffer $y: u32\n%v: u32 = load u32 $x[%i * 4]\n{body}")
    for statement in walk.walk(kernel.body):
        statement.span = Span("user.py", 1)
    source = emit(kernel, target, False)
    assert source.count(_ORDERS_BUFFERS[target.language]) == count
    if target.language == "opencl":
        assert "global const uint* restrict x" in source and ("restrict y" in source) == (count == 0)


def test_a_release_covers_what_the_group_wrote_before_a_barrier():
    body = "store u32 $x[%i * 4], %v\nbarrier\natomic_store u32 $flag[0], 1:u32 order release"
    kernel = kernel_of(f"buffer $x\nbuffer $flag\n%v: u32 = cast %i\n{body}")
    source = emit(kernel, NVIDIA_GLSL, True)
    assert "use_vulkan_memory_model" in source and "Coherent_uint(x" in source and "barrier();" not in source
    source = emit(kernel, NVIDIA_OPENCL, True)
    assert "st.release.gpu" in source and "CLK_GLOBAL_MEM_FENCE" in source and "restrict" not in source


def test_browsers_get_uniform_loads():
    kernel = kernel_of("shared $tile: u32[1]\n%t: u32 = load u32 $tile[0] uniform")
    assert "workgroupUniformLoad(&tile[0])" in emit(kernel, BROWSER, False)
    assert "workgroupUniformLoad" not in emit(kernel, replace(BROWSER, traits=frozenset({"loose_uniformity"})), False)


def test_ptx_votes_take_the_word_that_they_test():
    body = "%0: u32 = and %v, 8:u32\n%1: bool_ = ne %0, 0:u32\n%peers: u32 = ballot_equal %1\n%s: u32 = subgroup_sum %v"
    source = text_of(body, heading="subgroup_size 32")
    assert "shoal_ballot_equal(v & 8u)" in source and "@!p not.b32" in source and "redux.sync" in source
    older = replace(NVIDIA_OPENCL, traits=NVIDIA_OPENCL.traits - {"ptx_80"})
    assert "redux" not in text_of(body, older, heading="subgroup_size 32")
