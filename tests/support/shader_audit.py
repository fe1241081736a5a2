"""A pytest plugin that puts every shader that a run generates before the outside checkers: `make check-shaders`.

With SHOAL_CHECK_SHADERS set to a folder, the run leaves its shaders there. Running this module then checks them.
"""

import hashlib
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SUFFIXES = {"vulkan": "comp", "opencl": "cl", "webgpu": "wgsl"}


def pytest_configure(config):
    if folder := os.environ.get("SHOAL_CHECK_SHADERS"):
        os.makedirs(folder, exist_ok=True)
        for backend, suffix in _SUFFIXES.items():
            emitter = importlib.import_module(f"shoal.backends.{backend}.emitter")
            emitter.emit = _keeping(emitter.emit, Path(folder).absolute(), suffix)


def _keeping(emit, folder, suffix):
    def emit_and_keep(kernel, target, inline_params):
        source = emit(kernel, target, inline_params)
        # Browsers have none of wgpu's extensions, and naga has checked the others.
        if suffix != "wgsl" or (target.is_portable and not inline_params):
            encoded = source.encode(errors="replace")
            (folder / f"{hashlib.sha256(encoded).hexdigest()[:16]}.{suffix}").write_bytes(encoded)
        return source

    return emit_and_keep


def audit(folder):
    """The complaints about each shader in the folder."""
    from support import checkers

    def check(path):
        source = path.read_text("utf-8")
        if path.suffix == ".comp":
            return checkers.check_glsl(source)
        has_ptx = "__asm__" in source and checkers.find_tool("ptxas")
        return (checkers.check_ptx if has_ptx else checkers.check_opencl)(source)

    paths = sorted([*folder.glob("*.comp"), *folder.glob("*.cl")])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = dict(zip(paths, pool.map(check, paths), strict=True))
    if paths := sorted(folder.glob("*.wgsl")):
        with checkers.chromium_checker() as check_wgsl:
            found |= {path: check_wgsl(path.read_text("utf-8")) for path in paths}
    return found


if __name__ == "__main__":
    verdicts = audit(Path(os.environ["SHOAL_CHECK_SHADERS"]))
    refused = {path: complaints for path, complaints in verdicts.items() if complaints}
    for path, complaints in refused.items():
        print(f"{path}:\n{complaints}\n")
    print(f"{len(verdicts)} shaders checked, {len(refused)} refused")
    sys.exit(1 if refused or not verdicts else 0)
