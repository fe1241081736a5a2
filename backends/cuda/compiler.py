"""CUDA C++ to machine code, through NVRTC. It needs no GPU and no driver."""

import sys
from functools import cache, partial
from typing import Any

from cuda.bindings import nvrtc

from shoal.backends.cuda.line_info import with_line_directives
from shoal.backends.interface import BlobCache, Shader
from shoal.backends.workarounds.detection import wants_build_logs
from shoal.dsl.diagnostics import DeviceError

_OPTIONS = (
    "--minimal",  # declarations of textures and the like only take time
    "--no-cache",  # Shoal has its own
    "--generate-line-info",  # which leaves the code as it is
)
_FAST_MATH = ("--prec-div=false", "--prec-sqrt=false")


def _call(function: Any, *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status:
        raise DeviceError(f"NVRTC failed in {function.__name__}: {status.name}")
    return results[0] if len(results) == 1 else results


@cache
def version() -> tuple[int, int]:
    try:
        major, minor = _call(nvrtc.nvrtcVersion)
    except RuntimeError:
        raise DeviceError("NVRTC isn't installed") from None
    return major, minor


def architectures() -> list[int]:
    """The compute capabilities that it compiles for, such as 90 for 9.0."""
    version()
    return list(_call(nvrtc.nvrtcGetSupportedArchs))


def options_for(architecture: int) -> list[str]:
    name = "sm_90a" if architecture == 90 else f"sm_{architecture}"  # plain sm_90 lacks `wgmma`
    return [f"--gpu-architecture={name}", *_OPTIONS]


def compile_shader(shader: Shader, architecture: int, blobs: BlobCache) -> bytes:
    """The shader's cubin, from the cache if it is there."""
    options = [*options_for(architecture), *(_FAST_MATH if shader.kernel.fast_math else ())]
    source = partial(with_line_directives, shader.source, shader.source_files)
    if wants_build_logs():
        cubin, log = compile_source(shader.name, source(), [*options, "--ptxas-options=--verbose"])
        print(f"Build log of {shader.name}:\n{log or '(empty)'}", file=sys.stderr)
        return cubin
    key = f"cuda cubin 2\n{version()}\n{options}\n{shader.source_files}\n{shader.source}"
    if not (kept := blobs.get(key)):
        kept = compile_source(shader.name, source(), [*options, "--disable-warnings"])[0]
        blobs.put(key, kept)
    return kept


def compile_source(name: str, source: str, options: list[str]) -> tuple[bytes, str]:
    """The cubin, and the compiler's log."""
    program = _call(nvrtc.nvrtcCreateProgram, source.encode(errors="replace"), b"generated.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0").decode(errors="replace").strip()
        if status:
            raise DeviceError(f"NVRTC failed to compile {name}: {status.name}\n{text}")
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: object, get_size: object, get: object) -> bytes:
    content = bytearray(_call(get_size, program))
    _call(get, program, content)
    return bytes(content)
