"""NVRTC, which needs no GPU, compiles a sample of every kind of kernel."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support import checkers, workload
from support.drivers import Blobs, kernel_of, missing, shader_of
from support.ir_control_flow import random_program
from support.ir_programs import cooperation_program, operations_program
from support.targets import NVIDIA_CUDA

import shoal
from shoal import barrier, f32, global_id, kernel, local_id, shared
from shoal.backends.cuda.emitter import dynamic_shared_bytes
from shoal.backends.cuda.line_info import with_line_directives
from shoal.backends.cuda.spellings import RESERVED
from shoal.backends.cuda.targets import target_for
from shoal.backends.sim.driver import SimDriver
from shoal.backends.sim.program import SimProgram
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.nodes import Access, Op, Var
from shoal.dsl.scalars import I32
from shoal.runtime.device.api import simulator


@pytest.fixture(scope="module")
def compiler():
    try:
        from shoal.backends.cuda import compiler

        compiler.version()
    except (ImportError, DeviceError) as error:
        missing(f"the extra `cuda` isn't installed: {error}")
    return compiler


def shaders_of(job, target=NVIDIA_CUDA):
    """What the job builds for the target. Nothing runs, so it can't check its results."""
    shaders, compile_shader = [], SimDriver.compile

    def keep(driver, shader, cache):
        shaders.append(shader)
        return compile_shader(driver, shader, cache)

    with pytest.MonkeyPatch.context() as patch, simulator(target, sanitize=False):
        patch.setattr(SimDriver, "compile", keep)
        patch.setattr(SimProgram, "launch", lambda *_: None)
        job()
    assert shaders
    return shaders


def users_kernels():
    x, n = shoal.zeros(64), shoal.zeros(128, np.int32)
    workload.mixed_types[64](x, shoal.zeros(64, np.int8), shoal.zeros(64, np.int64), shoal.zeros(64))
    workload.cooperate[128](n, n.copy(), x, shoal.zeros(4, np.uint32))
    kernel(lambda x: print(x[global_id()] / 3), fast_math=True)[1](x)


def library():
    keys = shoal.empty(1 << 16, np.uint32)
    shoal.inclusive_scan(keys.astype(np.float64))
    shoal.sort(keys)


def tensor_cores():
    halves = shoal.empty((256, 256), np.float16)
    shoal.matmul(halves, halves)


@pytest.mark.parametrize("job", [users_kernels, library, tensor_cores])
def test_real_kernels(compiler, job):
    shaders = shaders_of(job)
    assert all(compiler.compile_shader(shader, 90, Blobs()).startswith(b"\x7fELF") for shader in shaders)
    assert any("mma.sync" in shader.source for shader in shaders) == (job is tensor_cores)


@pytest.mark.parametrize(
    ("target", "architecture"), [(target_for((7, 5), 8 << 30, 64 << 10, 40), 75), (NVIDIA_CUDA.portable(), 120)]
)
def test_other_gpus_and_the_portable_form(compiler, target, architecture):
    for shader in (*shaders_of(users_kernels, target), shader_of(cooperation_program(target)[0], target)):
        assert compiler.compile_shader(shader, architecture, Blobs())


def test_every_operation_and_form_of_control(compiler):
    kernels = operations_program(NVIDIA_CUDA, True)[0], cooperation_program(NVIDIA_CUDA)[0], random_program(5, 2)
    assert all(compiler.compile_shader(shader_of(each, NVIDIA_CUDA), 90, Blobs()) for each in kernels)


@pytest.mark.parametrize("name", ["exp", "class", "*/ \\\n#error", "2d"])
def test_any_name_compiles(compiler, name):
    named = kernel_of("param %p: i32\nbuffer $out: i32")
    named.name, index = name, named.axes[0].thread
    total = index
    for hint in [*sorted(RESERVED.words), "make_uint4", "cudaStreamLegacy", "NULL", "dim3", "size_t", "ulonglong"]:
        named.body.append(Op("max", (following := Var(I32, hint),), (total, named.params[-1])))
        total = following
    named.body.append(Access("store", (), (total,), named.buffers[0], I32, index, 4))
    assert compiler.compile_shader(shader_of(named, NVIDIA_CUDA), 90, Blobs())


def test_a_refusal_has_the_log_and_a_cubin_is_kept(compiler):
    shader, blobs = shader_of(kernel_of(""), NVIDIA_CUDA), Blobs()
    with pytest.raises(DeviceError, match="nonsense"):
        compiler.compile_shader(replace(shader, source=shader.source + "nonsense"), 90, blobs)
    compiler.compile_shader(shader, 90, blobs)
    (key,) = blobs
    assert compiler.compile_shader(shader, 90, Blobs({key: b"kept"})) == b"kept"


@kernel(group_size=256)
def reverse(x, length: shoal.Const[int]):
    flags, tile = shared(shoal.i32, 3), shared(f32, length)
    flags[local_id() % 3] = 1
    tile[length - 1 - local_id()] = x[global_id()]
    barrier()
    x[global_id()] = tile[length - 256 + local_id()] + flags[0]


@pytest.mark.parametrize(("length", "dynamic"), [(12_000, 0), (50_000, 200_012)])
def test_shared_memory_past_48_kib_is_dynamic(compiler, length, dynamic):
    (shader,) = shaders_of(lambda: reverse[256](shoal.empty(256), length))
    assert dynamic_shared_bytes(shader.source) == dynamic
    assert compiler.compile_shader(shader, 90, Blobs())


def test_machine_code_has_the_kernels_name_and_pythons_lines(compiler):
    (shader,) = shaders_of(lambda: reverse[256](shoal.empty(256), 256))
    cubin = compiler.compile_shader(shader, 90, Blobs())
    assert b"\0reverse_kernel\0" in cubin and b"test_cuda_compilation.py" in cubin
    barrier_line = reverse._function.__code__.co_firstlineno + 5
    located = with_line_directives(shader.source, shader.source_files)
    assert re.search(rf'#line {barrier_line} "{re.escape(__file__)}"\n *__syncthreads', located)


def test_a_files_name_stays_text(compiler):
    shader = shader_of(kernel_of("buffer $x: i32\nstore i32 $x[0], 1"), NVIDIA_CUDA)
    name = 'é"??-.py'
    source = shader.source.replace("    x[0]", f"    // {name}:3: x[0] = 1\n    x[0]")
    assert source != shader.source
    assert compiler.compile_shader(replace(shader, source=source, source_files=(f"C:\\a\n\\/{name}",)), 90, Blobs())


def test_source_needs_no_driver_and_nvcc_takes_it(tmp_path):
    source = reverse.source("cuda", np.zeros(256, np.float32), 256)
    assert 'extern "C" __global__ __launch_bounds__(256)\nvoid reverse_kernel(' in source
    if nvcc := checkers.find_tool("nvcc"):
        (tmp_path / "kernel.cu").write_text(source)
        subprocess.run([nvcc, "-ptx", "kernel.cu"], cwd=tmp_path, check=True, capture_output=True)
