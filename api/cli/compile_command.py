"""`shoal compile`: ahead-of-time compilation of one kernel."""

from __future__ import annotations

import argparse
import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal.backends.registry import BACKENDS
from shoal.cli import sample_arguments, user_file
from shoal.cli.command_result import Result, UsageError
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.target import Target
from shoal.runtime.jit.grids import group_shape
from shoal.runtime.jit.kernels import Kernel
from shoal.runtime.jit.specializations import KernelCache

if TYPE_CHECKING:
    from shoal.dsl.front.entry import Compiled

SUMMARY = "write a kernel's generated code"
DESCRIPTION = (
    "Writes a kernel as WGSL, OpenCL C, CUDA C++, GLSL, SPIR-V or Shoal's IR. Argument types come from its annotations "
    "and from --arg. The code is the portable form, which needs no driver, unless --device is given."
)

_SUFFIXES = {suffix: each.language for each in BACKENDS.values() for suffix in each.suffixes} | {".spv": "spirv"}
_GROUP_SIZES = {1: (256,), 2: (8, 32), 3: (2, 4, 32)}  # fixed, so that a host needn't choose a shape at each launch
_SAMPLE_SIZE = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("location", metavar="FILE:KERNEL", help="the name may be left out if the file has one kernel")
    targets = tuple(dict.fromkeys(_SUFFIXES.values()))
    parser.add_argument("-t", "--target", choices=targets, help="default: by the output's suffix, else wgsl")
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help="default: standard output")
    parser.add_argument(
        "--interface", type=Path, metavar="PATH", help="also write how to bind and dispatch it, as JSON"
    )
    sample_arguments.add_option(parser)
    parser.add_argument("--axes", type=int, choices=(1, 2, 3), help="of the launch (default: the fewest that compile)")
    parser.add_argument(
        "--group-size", type=sample_arguments.shape_option, metavar="SIZES", help="such as 128 or 16,16"
    )
    parser.add_argument("--unchecked", action="store_true", help="leave out index checks and assertions")
    parser.add_argument("--device", metavar="SPEC", help="use the features of this device")


def run(options: argparse.Namespace) -> Result:
    from shoal.backends.build import build
    from shoal.backends.lower.dispatch import GENERAL
    from shoal.cli.shader_interface import describe
    from shoal.dsl.ir.printer import print_kernel
    from shoal.runtime.jit.generated_source import target_for

    language = options.target or (options.output and _SUFFIXES.get(options.output.suffix)) or "wgsl"
    path, name = user_file.split_location(options.location)
    _check_outputs(options, language, path)
    target = target_for("glsl" if language == "spirv" else language, options.device)
    with user_file.loaded(path) as module:
        kernel = _chosen_kernel(user_file.find(module, name), name, options)
        compiled = _compile(kernel, sample_arguments.SampleArguments(kernel, options.arg, module), target, options.axes)
    interface = None
    if language == "ir":
        source = print_kernel(compiled.kernel)
    else:
        rank = len(compiled.kernel.axes)
        group = group_shape(kernel._cache.settings.group_size, rank) or _GROUP_SIZES[rank]
        built = build(compiled.kernel, target, GENERAL, group)
        source, interface = built.shader.source, describe(compiled, built, target, language)
    content = _spirv(source) if language == "spirv" else source.encode()
    data: dict[str, Any] = {"kernel": kernel.__name__, "target": language, "interface": interface}
    if options.output:
        options.output.write_bytes(content)
        data["output"] = str(options.output)
    else:
        data |= {"spirv_base64": base64.b64encode(content).decode()} if language == "spirv" else {"source": source}
    if options.interface:
        options.interface.write_text(json.dumps(interface, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    return Result("compile", data, "" if options.output else source)


def _check_outputs(options: argparse.Namespace, language: str, source: Path) -> None:
    if language == "spirv" and not (options.output or options.json):
        raise UsageError("SPIR-V is binary: give a file for it, as in --output kernel.spv")
    if language == "ir" and options.interface:
        raise UsageError("IR has no bindings yet: --interface goes with wgsl, opencl, cuda, glsl or spirv")
    paths = [path.resolve() for path in (source, options.output, options.interface) if path]
    if len(set(paths)) < len(paths):
        raise UsageError("the kernel's file, --output and --interface have to be different files")


def _chosen_kernel(kernel: object, name: str, options: argparse.Namespace) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise UsageError(f"{name} is a {type(kernel).__name__}, not a kernel: decorate it with @kernel")
    if sizes := options.group_size:
        kernel = kernel.options(group_size=sizes if len(sizes) > 1 else sizes[0])
    return kernel.options(checked=False) if options.unchecked else kernel


def _compile(kernel: Kernel, given: sample_arguments.SampleArguments, target: Target, axes: int | None) -> Compiled:
    """Annotations give no ranks, so this takes the lowest with which the kernel compiles."""
    from shoal.dsl.front.context import LaunchShapeError

    settings, errors = kernel._cache.settings, list[CompileError]()
    function: Any = kernel._function
    ranks = [axes] if axes else [len(settings.group_size)] if isinstance(settings.group_size, tuple) else [1, 2, 3]
    for array_rank in (1, 2, 3) if given.has_open_ranks else (1,):
        args, named = given.make((_SAMPLE_SIZE,) * array_rank)
        bound = kernel._bind(tuple(args), named)
        for rank in ranks:
            try:
                return KernelCache(function.__code__, settings).compile(function, bound, target, rank, False)
            except LaunchShapeError:
                if rank == ranks[-1] and not errors:
                    raise
            except CompileError as error:
                errors.append(error)
                break
    if len({str(error) for error in errors}) > 1:
        errors[0].add_note("If its arrays have different ranks, give them, as in --arg 'm=f32[:,:]' --arg 'v=f32[:]'.")
    raise errors[0]


def _spirv(glsl: str) -> bytes:
    from shoal.backends.vulkan.glslang import compile_glsl
    from shoal.runtime.device.disk_cache import SHADERS

    return compile_glsl(glsl, SHADERS)
