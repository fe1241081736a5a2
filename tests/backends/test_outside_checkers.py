"""Outside tools accept what we generate, and how we call Vulkan. Each is also shown to be able to refuse."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import checkers, workload
from support.drivers import emit, missing, open_driver
from support.ir_control_flow import random_program
from support.ir_programs import cooperation_program, operations_program
from support.targets import BROWSER, NVIDIA_GLSL, NVIDIA_OPENCL, PLAIN_OPENCL

from shoal.backends.sim.driver import SimDriver
from shoal.runtime.device.api import simulator

TESTS = Path(__file__).parents[1]
OCLGRIND_ICDS = ("/usr/lib/oclgrind/liboclgrind-rt-icd.so", "/usr/local/lib/liboclgrind-rt-icd.so")


def sources_for(target):
    """Handwritten IR, and the workload as the simulator runs it for that target."""
    kernels = operations_program(target, with_constants=True)[0], cooperation_program(target)[0], random_program(5, 2)
    sources = [emit(kernel, target, target.language != "wgsl") for kernel in kernels]
    compile_shader = SimDriver.compile

    def keep(driver, shader, cache):
        sources.append(shader.source)
        return compile_shader(driver, shader, cache)

    with pytest.MonkeyPatch.context() as patch, simulator(target, sanitize=False):
        patch.setattr(SimDriver, "compile", keep)
        for job in (workload.kernels, workload.scans, workload.sorts):
            job()
    assert len(sources) >= len(kernels) + 6
    return sources


def assert_accepted(check, sources):
    for source in sources:
        assert not (complaints := check(source)), f"{complaints}\n{source}"


def test_spirv_val():
    checkers.tool("glslangValidator", "glslang", "glslc")
    sources = sources_for(NVIDIA_GLSL)
    assert_accepted(checkers.check_glsl, sources)
    # glslang lets this through: in Vulkan a barrier can't span the device.
    wide = sources[1].replace("controlBarrier(gl_ScopeWorkgroup", "controlBarrier(gl_ScopeDevice")
    assert "Execution Scope" in checkers.check_glsl(wide)


def test_clang_and_ptxas():
    sources = sources_for(NVIDIA_OPENCL)
    assert_accepted(checkers.check_opencl, [emit(cooperation_program(PLAIN_OPENCL)[0], PLAIN_OPENCL, True)])
    check = checkers.check_ptx if checkers.find_tool("ptxas") else checkers.check_opencl
    assert_accepted(check, sources)
    assert "%9" in check(sources[1].replace("%0, %1,", "%0, %9,")) or check is checkers.check_opencl
    assert "undeclared" in check(sources[1].replace("get_local_id", "local_id")).replace("implicit", "undeclared")


def test_chromium():
    with checkers.chromium_checker() as check:
        sources = sources_for(BROWSER)
        assert_accepted(check, sources)
        assert "uniform" in check(sources[1].replace("workgroupBarrier();", "if i > 0 { workgroupBarrier(); }"))


def output_of(*arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (TESTS, TESTS / "backends"))), **environment}
    run = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout + run.stderr


VULKAN_CALLS = """
import os, test_drivers as calls
from clike import test_emitted_programs as programs
from shoal.backends.vulkan import transfers
from support.drivers import open_driver

driver = open_driver("vulkan")
for inline_params in (True, False):
    calls.test_commands_take_effect_in_order(driver, inline_params)
    calls.test_replay(driver, inline_params)
    programs.test_accesses_functions_and_parameters(driver, inline_params)
for size in (4, 4100, 1 << 20):
    calls.test_bytes_come_back_as_they_went(driver, size)
calls.test_several_parts_in_one_read(driver, (4, 4096))
calls.test_timed_dispatches_keep_their_place(driver)
calls.test_every_group_of_three_axes_runs(driver)
calls.test_buffers_may_be_freed_while_launches_need_them(driver)
programs.test_cooperation(driver)
programs.test_one_buffer_under_many_types("vulkan")

os.write(1, b"without barriers:")
transfers._encode = lambda command, commands, *arguments: command(commands, *arguments)
buffer = driver.allocate(16)
driver.clear(buffer, 0, 16)
driver.clear(buffer, 0, 16)
driver.synchronize()
"""


def test_vulkan_validation_layers():
    open_driver("vulkan")
    from shoal.backends.vulkan import native

    layer = "VK_LAYER_KHRONOS_validation"
    layers = native.listed(native.lib.vkEnumerateInstanceLayerProperties, "VkLayerProperties")
    if layer not in [native.text(found.layerName) for found in layers]:
        missing("Vulkan's validation layers aren't installed: run `make drivers`")
    hazards = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
    output = output_of("-u", "-c", VULKAN_CALLS, VK_INSTANCE_LAYERS=layer, VK_LAYER_ENABLES=hazards)
    proper, faulty = output.split("without barriers:")
    assert not proper and "SYNC-HAZARD" in faulty


def test_oclgrind(tmp_path):
    icd = next(filter(os.path.exists, OCLGRIND_ICDS), None) or missing("Oclgrind isn't installed: run `make drivers`")
    (tmp_path / "oclgrind.icd").write_text(icd)
    checks = {"OCL_ICD_VENDORS": str(tmp_path), "OCLGRIND_DATA_RACES": "1", "OCLGRIND_CHECK_API": "1"}
    jobs = ["kernels", "scans", *(["sorts"] if os.environ.get("SHOAL_CHECK_SHADERS") else [])]  # a sort takes a minute
    output = output_of("-m", "support.workload", "opencl:oclgrind", *jobs, "race", **checks)
    proper, faulty = output.split(workload.RACE_NOTICE)
    assert not proper and "data race" in faulty
