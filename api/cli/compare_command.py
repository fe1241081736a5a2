"""`shoal compare`: differential testing of a file's kernels across devices."""

from __future__ import annotations

import argparse
import contextlib
from functools import partial
from types import ModuleType
from typing import Any

from shoal.checking.api import compare_call
from shoal.checking.report import Report
from shoal.cli import sample_arguments, user_file
from shoal.cli.command_result import FAILED, Result, UsageError
from shoal.runtime.jit.kernels import Kernel

SUMMARY = "check that the devices agree on a file's kernels"
DESCRIPTION = (
    "With FILE, runs it as a script and compares on every device the first launch of each of its kernels, and the "
    "first library call or operator on each line; arguments for the script go after '--'. With FILE:NAME, or if the "
    "script launches nothing, compares that kernel or function, or each of the kernels, on random arguments."
)

_DEFAULT_THREADS = (4096,)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("location", metavar="FILE[:NAME]")
    parser.add_argument("--devices", metavar="SPECS", help="such as vulkan,webgpu+portable (default: all)")
    parser.add_argument("--rtol", type=float, help="relative tolerance for floats")
    parser.add_argument("--atol", type=float, help="absolute tolerance for floats")
    parser.add_argument("--launches", type=int, default=1, metavar="N", help="how many of each kernel's to compare")
    parser.add_argument("--reference", metavar="NAME", help="a NumPy function in the file (default: the simulator)")
    parser.add_argument(
        "--threads",
        type=sample_arguments.shape_option,
        metavar="SIZES",
        help="and the random arrays' shape (default: 4096)",
    )
    sample_arguments.add_option(parser)


def run(options: argparse.Namespace) -> Result:
    path, name = user_file.split_location(options.location)
    if not name and (options.arg or options.reference):
        raise UsageError(f"--arg and --reference are for one kernel or function: name it, as in {path}:NAME")
    if options.launches < 1 or not all(0 <= (value or 0) < float("inf") for value in (options.rtol, options.atol)):
        raise UsageError("--launches is at least 1, and --rtol and --atol are finite and not negative")
    devices = options.devices and [spec.strip() for spec in options.devices.split(",")]
    settings = {"devices": devices, "rtol": options.rtol, "atol": options.atol}
    reports: list[Report] = []
    problem = ""
    if name:
        with user_file.loaded(path, args=options.script_args) as module:
            reports.append(_on_random_arguments(user_file.find(module, name), module, options, settings))
    else:
        from shoal.cli.interception import Interceptor  # which loads the whole library

        interceptor = Interceptor(partial(compare_call, **settings), options.launches)
        reports = interceptor.reports
        try:
            with contextlib.ExitStack() as stack:
                with interceptor.installed():
                    module = stack.enter_context(user_file.loaded(path, True, options.script_args))
                for kernel in () if interceptor.has_seen_a_kernel else user_file.kernels_in(module).values():
                    reports.append(_on_random_arguments(kernel, module, options, settings))
        except user_file.ScriptError as error:
            problem = str(error)
    if not reports and not problem:
        problem = (
            f"nothing was compared, as {path} has no kernel and calls no algorithm; name a function, as in {path}:NAME"
        )
    status = FAILED if problem or not all(report.ok for report in reports) else 0
    data = {"reports": [report.to_dict() for report in reports], "problem": problem or None}
    return Result("comparisons", data, "\n\n".join(map(str, reports)), status, problem and f"shoal compare: {problem}")


def _on_random_arguments(target: Any, module: ModuleType, options: argparse.Namespace, settings: Any) -> Report:
    if not callable(target):
        raise UsageError(f"{options.location} is a {type(target).__name__}, not a kernel or a function")
    threads = options.threads or _DEFAULT_THREADS
    args, named = sample_arguments.SampleArguments(target, options.arg, module).make(threads)
    reference = options.reference and user_file.find(module, options.reference)
    launch = target[threads] if isinstance(target, Kernel) else target
    return compare_call(launch, tuple(args), named, reference=reference, **settings)
