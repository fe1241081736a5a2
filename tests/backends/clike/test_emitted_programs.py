"""What the emitters write, run on their drivers."""

import os
from dataclasses import replace

import numpy as np
import pytest
from support.drivers import BACKENDS, assert_as_simulated, emit, kernel_of, open_driver, run
from support.ir_control_flow import random_program
from support.ir_programs import (
    APPROXIMATE,
    THREADS,
    bits_of,
    cooperation_program,
    operations_program,
    scalars_on,
    store_bits,
)

from shoal.backends.cuda import spellings as cuda
from shoal.backends.opencl import spellings as opencl
from shoal.backends.sim.driver import DEFAULT_TARGET, SimDriver
from shoal.backends.vulkan import spellings as glsl
from shoal.backends.webgpu import spellings as wgsl
from shoal.dsl.ir.nodes import Access, Const, Op, Var
from shoal.dsl.ir.printer import print_kernel
from shoal.dsl.scalars import I32

THOROUGH = os.environ.get("SHOAL_TEST_THOROUGH") == "1"


@pytest.fixture(params=BACKENDS)
def driver(request):
    return open_driver(request.param)


@pytest.mark.parametrize("with_constants", [False, True])
def test_every_operation_that_lowering_leaves(driver, with_constants):
    kernel, inputs, cases = operations_program(driver.target, with_constants)
    _, out = run(driver, kernel, inputs, np.zeros((len(cases), THREADS, 2), np.uint32))
    for (name, label, wanted), row in zip(cases, out, strict=True):
        got = row.view(np.uint64).ravel().astype(f"u{wanted.itemsize}").view(wanted.dtype)
        if name in APPROXIMATE:
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-3 * (name != "div"), err_msg=label)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=label)


def test_constants_keep_their_bits(driver):
    constants = []
    for scalar in scalars_on(driver.target):
        if scalar.is_int:
            constants += [Const(scalar, value) for value in (scalar.lowest, scalar.lowest + 1, scalar.highest, -1)]
        elif scalar.is_float:
            info = np.finfo(scalar.dtype)
            edges = (0.0, 0.1, 7.038531e-26, 1e22, info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan)
            constants += [Const(scalar, sign * value) for value in edges for sign in (1, -1)]
    lines = ["buffer $out: u32", "%always: bool_ = ge %size, 0"]
    for row, constant in enumerate(constants):
        text = (
            f"{int(bits_of(np.array([constant.value], constant.type.dtype)).view(np.uint64)[0, 0]):#x}:{constant.type}"
        )
        lines += [f"%{5 * row}: {constant.type} = select %always, {text}, 0x1:{constant.type}"]
        lines += store_bits(5 * row, constant.type, row)
    (out,) = run(driver, kernel_of("\n".join(lines)), np.zeros((len(constants), THREADS, 2), np.uint32))
    for constant, row in zip(constants, out, strict=True):
        assert row[0].tolist() == bits_of(np.array([constant.value], constant.type.dtype))[0].tolist(), constant


@pytest.mark.parametrize("seed", range(8 if THOROUGH else 2))
def test_random_control_flow(driver, seed):
    assert_as_simulated(driver, random_program(seed), np.arange(THREADS, dtype=np.int32) * 7919)


def test_cooperation(driver):
    kernel, arrays = cooperation_program(driver.target)
    simulator = SimDriver(replace(DEFAULT_TARGET, subgroup_size=driver.target.subgroup_size))
    expected = run(simulator, kernel, *arrays, groups=2)
    for buffer, got, wanted in zip(kernel.buffers, run(driver, kernel, *arrays, groups=2), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, err_msg=buffer.name)


FUNCTIONS = """
function &half(%v: i32) {
  %0: i32 = native_shr %v, 1:u32
  return %0
}
function &half.1(%a: i32, %below: bool_, %above: bool_) {
  if %below {
    %3: i32 = call &half(%a)
    %r: mut i32 = copy %3
  } else {
    %r = copy 4
  }
  %0: bool_ = lt %a, %r
  %1: bool_ = gt %a, 9
  %2: bool_ = and %1, %above
  return %0, %2, %r
}
function &one() {
  return 1
}
"""


@pytest.mark.parametrize("inline_params", [True, False])
def test_accesses_functions_and_parameters(driver, inline_params):
    kernel = kernel_of(
        """
        param %scale: f32
        param %shift: i32
        buffer $quads: f32 width 4
        buffer $unused
        buffer $pairs: f32 width 2
        buffer $out: i32
        local $stack: i32[4]
        shared $flags: bool_[64]
        %a: f32, %0: f32, %1: f32, %2: f32 = load f32 $quads[%i * 16]
        %next: i32 = add %i, %shift
        %b: f32 = load f32 $quads[%next * 4 + -8]
        %c: f32 = load f32 $quads[%i * 16 + 12]
        %d: f32 = load f32 $quads[0 + 20]
        %3: i32 = mul %i, 2
        %4: f32 = mul %0, %scale
        %5: f32 = add %b, %c
        %6: f32 = sub %5, %d
        store f32 $pairs[%3 * 4], %4, %6
        for %k: i32 = 0 to 4 {
          store i32 $stack[%k], %k
        }
        %7: bool_ = lt %i, 20
        %8: bool_ = gt %i, 10
        %p: bool_, %9: bool_, %10: i32 = call &half.1(%i, %7, %8)
        store bool_ $flags[%lid], %9
        %flag: bool_ = load bool_ $flags[%lid]
        %11: i32 = and %i, 3
        %12: i32 = load i32 $stack[%11]
        %13: i32 = call &one()
        %14: i32 = select %flag, %12, %13
        store i32 $out[%i * 12], %14
        store i32 $out[%i * 12 + 4], %10
        store i32 $out[%i * 12 + 8], %k
        %never: bool_ = lt %shift, 0
        if %never {
          %15: u32 = cast %i
          %16: u32 = native_div %15, 0:u32
          %17: u32 = native_shl %16, 40:u32
          %18: i32 = cast %17
          store i32 $stack[9], %18
          store i32 $out[-1 * 4], %18
        }
        loop {
          if %p {
            break
            store i32 $out[0], 1
          } else {
            break
          }
          store i32 $out[0], 2
        }
        """,
        functions=FUNCTIONS,
    )
    arrays = np.arange(256, dtype=np.float32), np.zeros(4), np.zeros(128, np.float32), np.zeros(192, np.int32)
    assert_as_simulated(driver, kernel, *arrays, params=(np.float32(0.5), np.int32(3)), inline_params=inline_params)


@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "webgpu"])
def test_one_buffer_under_many_types(backend):
    driver = open_driver(backend)
    lines = ["buffer $bytes", "%v: i32 = mul %i, -123456789", "store i32 $bytes[%i * 64], %v, %i, %v, 5"]
    lines += ["%a: u64, %b: u64 = load u64 $bytes[%i * 64]", "store u64 $bytes[%i * 64 + 16], %b, %a"]
    lines += ["%old: i32 = atomic_add i32 $bytes[%i * 64 + 16], %v", "store f32 $bytes[%i * 64 + 4], 1.5"]
    lines += ["%bits: u32 = load u32 $bytes[%i * 64 + 4]", "store u32 $bytes[%i * 64 + 60], %bits"]
    if driver.target.has("narrow_storage"):
        for k, (element, value) in enumerate((("i8", "i32"), ("u8", "u32"), ("i16", "i32"), ("u16", "u32"))):
            lines += [f"%n{k}: {value} = load {element} $bytes[%i * 64 + 2]"]
            lines += [f"store {value} $bytes[%i * 64 + {32 + 4 * k}], %n{k}"]
            lines += [f"store {element} $bytes[%i * 64 + {48 + 2 * k}], %v"]
    assert_as_simulated(driver, kernel_of("\n".join(lines)), np.zeros(16 * THREADS, np.uint32))


@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "webgpu"])
def test_floats_are_not_reassociated(backend):
    kernel = kernel_of(
        """
        param %big: f32
        buffer $x
        %v: f32 = load f32 $x[%i * 16]
        %0: f32 = add %big, %v
        %1: f32 = sub %0, %big
        %2: f32 = mul %v, 3.0
        %3: f32 = add %2, %big
        %4: f32 = sub %3, %big
        %5: f32 = mul %big, 1e30
        %6: f32 = mul %5, 1e-30
        store f32 $x[%i * 16], %1, %4, %6, %v
        """
    )
    (x,) = run(open_driver(backend), kernel, np.ones((THREADS, 4), np.float32), params=[np.float32(1e9)])
    assert x[0].tolist() == [0, 0, np.inf, 1]


def test_products_are_fused_by_hand_for_a_driver_that_reassociates(monkeypatch):
    driver = open_driver("vulkan")
    traits = driver.target.traits | {"reassociates", "fused_multiply_add"}
    monkeypatch.setattr(driver, "target", replace(driver.target, traits=traits))
    lines = ["buffer $x", "%a: f32, %b: f32, %c: f32, %d: f32 = load f32 $x[%i * 16]"]
    for k, text in enumerate(("add %0, %c", "add %d, %1", "sub %2, %c", "sub %d, %3")):
        lines += [f"%{k}: f32 = mul %a, %b", f"%r{k}: f32 = {text}"]
    kernel = kernel_of("\n".join([*lines, "store f32 $x[%i * 16], %r0, %r1, %r2, %r3"]))
    assert emit(kernel, driver.target).count("fma(") == 4
    assert_as_simulated(driver, kernel, np.arange(4 * THREADS, dtype=np.float32))


AWKWARD_NAMES = """
gl_x gl gl __a _ a__b Δt Δt 変数 é _1 1 shoal_ctz shoal shoal float4 float4 vec3 mat2x2 dmat3 u8vec2 int8_t sampler2D
image1D texture_2d f32 vec4f M_PI NAN INFINITY FLT_MAX CLK_LOCAL_MEM_FENCE cl_khr_fp64 GL_core_profile VULKAN size_t
get_local_id as_int atomic_add atomicAdd subgroupAdd Out_int length dot step exp select x x x_2 uintBitsToFloat
rayPayloadEXT workgroupBarrier any all hitObjectNV pervertexEXT char short long half2 uchar16
make_uint4 cudaStreamLegacy CUDART_VERSION NULL dim3 longlong2
"""


def test_any_name_works(driver):
    reserved = opencl.RESERVED.words | cuda.RESERVED.words | glsl.RESERVED.words | wgsl.RESERVED.words
    names = [*sorted(reserved), *AWKWARD_NAMES.split()]
    kernel = kernel_of("param %p: i32\nbuffer $out: i32\nshared $tile: i32[64]\nstore i32 $tile[%lid], %p")
    kernel.params[-1].name, kernel.buffers[0].name, kernel.body[-1].memory.name = "storage", "main", "half"
    kernel.name = "*/ \\\n#error"
    index = total = kernel.axes[0].thread
    for name in names:
        following = Var(I32, name)
        kernel.body.append(Op("add", (following,), (total, kernel.params[-1])))
        total = following
    largest = Var(I32)
    kernel.body += [Op("max", (largest,), (total, index)), Op("barrier", (), ())]
    kernel.body.append(Access("store", (), (largest,), kernel.buffers[0], I32, index, 4))
    (out,) = run(driver, kernel, np.zeros(THREADS, np.int32), params=[np.int32(2)])
    assert out.tolist() == [i + 2 * len(names) for i in range(THREADS)], print_kernel(kernel)
