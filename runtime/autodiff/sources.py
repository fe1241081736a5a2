"""The generated code of a gradient's kernels, for reading."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from shoal.backends.build import build, grid_class
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.ir.printer import print_kernel
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, LaunchRequest, attach
from shoal.runtime.jit.generated_source import target_for


class _Collector(CommandHook):
    def __init__(self) -> None:
        self.launches: dict[Kernel, tuple[Device, LaunchRequest]] = {}

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        if (launch := issued.launch) and not launch.arrays:  # so it was generated
            self.launches.setdefault(launch.kernel, (device, launch._replace(storages={})))


def adjoint_sources(language: str, run: Callable[[], object]) -> str:
    """For another language than the device's, it is the form for any driver that has the device's features."""
    offline, collector = target_for(language, None), _Collector()
    scope = attach(collector)
    try:
        run()
    finally:
        scope.end()
    texts = []
    for kernel, (device, launch) in collector.launches.items():
        target = own = device._target
        if own.language != offline.language:
            target = replace(offline, features=own.features, limits=own.limits, subgroup_size=own.subgroup_size)
        if language == "ir":
            texts.append(print_kernel(kernel))
        else:
            texts.append(build(kernel, target, grid_class(launch.shape, target), launch.group_size).shader.source)
    return "\n".join(texts)
