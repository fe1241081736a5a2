"""GLSL to SPIR-V, by whichever compiler is installed."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from shoal.backends.interface import BlobCache
from shoal.dsl.diagnostics import DeviceError

_COMPILERS = {
    "glslang": ("--target-env", "vulkan1.2"),
    "glslangValidator": ("--target-env", "vulkan1.2"),
    "glslc": ("--target-env=vulkan1.2",),
}
_SPIRV_MAGIC = (0x07230203).to_bytes(4, sys.byteorder)
_SPIRV_HEADER_BYTES = 20


def find_compiler() -> list[str]:
    """The compiler's command line, short of the files."""
    folders = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    if sdk := os.environ.get("VULKAN_SDK"):
        folders.append(os.path.join(sdk, "bin"))
    for name, options in _COMPILERS.items():
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return [os.path.abspath(path), *options]
    raise DeviceError(
        "Vulkan needs a GLSL compiler, and none of glslang, glslangValidator and glslc is on PATH. Install one (Debian "
        "and Ubuntu: apt install glslang-tools; macOS: brew install glslang; conda: conda install -c conda-forge "
        "glslang; Windows: the Vulkan SDK)."
    )


def _is_spirv(blob: bytes) -> bool:
    return blob.startswith(_SPIRV_MAGIC) and len(blob) > _SPIRV_HEADER_BYTES and len(blob) % 4 == 0


def compile_glsl(source: str, cache: BlobCache) -> bytes:
    """A compute shader's SPIR-V, for Vulkan 1.2."""
    command = find_compiler()
    try:
        binary = os.stat(command[0])  # stands for the version, which would take a process to ask
        key = f"spirv 1\n{command}\n{binary.st_size} {binary.st_mtime_ns}\n{source}"
        spirv = cache.get(key)
        if not spirv or not _is_spirv(spirv):
            spirv = _run(command, source)
            cache.put(key, spirv)
    except OSError as error:
        raise DeviceError(f"can't run {command[0]}: {error}") from None
    return spirv


def compiles(source: str) -> bool:
    """Whether the installed compiler accepts a shader."""
    try:
        _run(find_compiler(), source)
    except (DeviceError, OSError):
        return False
    return True


def _run(command: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="shoal-") as folder:
        Path(folder, "kernel.comp").write_bytes(source.encode(errors="replace"))
        output = Path(folder, "kernel.spv")
        run = subprocess.run(
            [*command, "-o", output.name, "kernel.comp"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        spirv = output.read_bytes() if run.returncode == 0 and output.exists() else b""
    if not _is_spirv(spirv):
        log = run.stdout.decode(errors="replace").strip()
        raise DeviceError(f"{command[0]} made no SPIR-V (exit status {run.returncode}):\n{log}")
    return spirv
