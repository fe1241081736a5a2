"""Second opinions on generated shaders, from tools that share nothing with the drivers under test.

Each checker gives its complaints, which are empty for a good shader.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.drivers import Blobs, missing

from shoal.backends.vulkan.glslang import compile_glsl
from shoal.dsl.diagnostics import DeviceError

_CHROMIUM_FLAGS = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
_OPEN_DEVICE = "async () => { window.device = await (await navigator.gpu.requestAdapter()).requestDevice(); }"
_COMPILE = """async code => {
    const {messages} = await device.createShaderModule({code}).getCompilationInfo();
    return messages.filter(m => m.type == "error").map(m => `line ${m.lineNum}: ${m.message}`).join("\\n");
}"""


def find_tool(*names):
    return next(filter(None, map(shutil.which, names)), None)


def tool(*names):
    return find_tool(*names) or missing(f"{names[0]} isn't installed: run `make drivers`")


def find_clang():
    return find_tool("clang", *(f"clang-{version}" for version in range(25, 13, -1)))


def _complaints(command, stdin):
    run = subprocess.run(command, input=stdin, capture_output=True, timeout=300)
    return (run.stdout + run.stderr).decode(errors="replace") or f"status {run.returncode}" if run.returncode else ""


def check_glsl(source):
    try:
        spirv = compile_glsl(source, Blobs())
    except DeviceError as error:
        return str(error)
    return _complaints([tool("spirv-val"), "--target-env", "vulkan1.2", "-"], spirv)


def _clang(*options):
    clang = find_clang() or missing("clang isn't installed: run `make drivers`")
    language = ["-x", "cl", "-cl-std=CL1.2", "-Xclang", "-finclude-default-header", "-Xclang", "-cl-ext=+all"]
    return [clang, "-target", "nvptx64-nvidia-nvcl", "-march=sm_80", *language, *options, "-"]


def check_opencl(source):
    """Clang as a strict OpenCL C 1.2 compiler that understands inline PTX."""
    strictness = [
        "-Werror=implicit-function-declaration",
        "-Werror=incompatible-pointer-types",
        "-Werror=uninitialized",
    ]
    version = ["-cl-std=CL2.0", "-target", "spir64"] if "cl_khr_subgroups" in source else []  # which needs it
    return _complaints(_clang("-fsyntax-only", *strictness, *version), source.encode())


def check_ptx(source):
    """Assembles inline PTX. Only the CUDA toolkit has `ptxas`, so callers look for it first."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ptx")
        if complaints := _complaints(_clang("-O1", "-S", "-o", str(path)), source.encode()):
            return complaints
        # NVIDIA's own compiler declares a recent version, and uses CUDA's texture mode.
        code = re.sub(r"\.version .*", ".version 7.0", path.read_text()).replace(", texmode_independent", "")
        # OpenCL's builtins are the driver's, so get empty bodies.
        path.write_text(re.sub(r"(?:\.extern )?(\.func [^;{]*_Z[^;{]*);", r"\1{ ret; }", code))
        return _complaints([find_tool("ptxas"), "-arch=sm_80", "-o", os.devnull, str(path)], b"")


@contextmanager
def chromium_checker():
    """Gives a checker of WGSL. WebGPU needs a secure context, which a local file is."""
    if not importlib.util.find_spec("playwright"):
        missing("playwright isn't installed: pip install playwright")
    from playwright.sync_api import sync_playwright

    executable = tool("chromium", "chromium-browser", "google-chrome")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        blank = Path(folder, "blank.html")
        blank.write_text("<!doctype html>")
        browser = playwright.chromium.launch(executable_path=executable, args=_CHROMIUM_FLAGS)
        try:
            page = browser.new_page()
            page.goto(blank.as_uri())
            page.evaluate(_OPEN_DEVICE)
            yield lambda source: page.evaluate(_COMPILE, source)
        finally:
            browser.close()
