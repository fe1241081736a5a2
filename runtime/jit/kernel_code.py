"""The code of one specialisation: its IR, and the builds that are made from it or loaded from the disk cache."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Hashable
from dataclasses import replace

from shoal.backends.build_result import Build
from shoal.backends.optimize.launch_policy import policy_for
from shoal.dsl.front.fingerprints import NoStableNameError, fingerprint
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.target import Target
from shoal.runtime.device.disk_cache import KERNELS
from shoal.runtime.jit import ir_codec
from shoal.runtime.jit.cache_keys import key_prefix


class KernelCode:
    """`header` is the kernel with all but its body, which a launch doesn't need."""

    def __init__(self, header: Kernel, target: Target, encoded: tuple[str, str] | None) -> None:
        """`encoded` is the text of the header and of the body, if the code is kept on disk."""
        self.header, self._target, self.encoded = header, target, encoded
        self._kernel: Kernel | None = None

    @classmethod
    def compiled(cls, kernel: Kernel, target: Target) -> KernelCode:
        code = cls(replace(kernel, body=[]), target, None)
        code._kernel = kernel
        if key_prefix(target):
            try:
                code.encoded = ir_codec.encode(code.header), ir_codec.encode(kernel.body, code._interface)
            except (NoStableNameError, RecursionError):
                return code
        return code

    @classmethod
    def loaded(cls, header: str, body: str, target: Target) -> KernelCode:
        return cls(ir_codec.decode(header), target, (header, body))

    def kernel(self) -> Kernel:
        if self._kernel is None:
            assert self.encoded
            self._kernel = replace(self.header, body=ir_codec.decode(self.encoded[1], self._interface))
        return self._kernel

    def build(self, grid_class: Hashable, group_size: tuple[int, ...] | None, plain: bool = False) -> Build:
        """A build from the disk cache has no body in its `shader.kernel`."""
        key = self._key(grid_class, group_size, plain)
        if key and (blob := KERNELS.get(key)):
            stored: Build = ir_codec.decode(blob.decode(), self._interface)
            return stored
        from shoal.backends import build  # here, as it loads every pass

        built = build.build(self.kernel(), self._target, grid_class, group_size, plain=plain)
        if key:
            shader = replace(built.shader, kernel=replace(built.shader.kernel, body=[]))
            KERNELS.put(key, ir_codec.encode(replace(built, shader=shader), self._interface).encode())
        return built

    def _key(self, *choices: object) -> str | None:
        """A build is keyed by the IR itself, so it outlives an edit that leaves the IR as it was."""
        if not (self.encoded and (prefix := key_prefix(self._target))):
            return None
        return f"{prefix} build {self._digest} {fingerprint(policy_for(self._target), *choices)}"

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256("\n".join(self.encoded or ()).encode()).hexdigest()

    @functools.cached_property
    def _interface(self) -> list[object]:
        """What the header, the body and the builds have in common."""
        header = self.header
        return [*header.params, *header.buffers, *(var for axis in header.axes for var in (axis.thread, axis.group))]
