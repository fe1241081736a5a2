"""The transform of one axis of an array, and the launches of its passes."""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import complex_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import MAX_ELEMENTS
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import only_hooks
from shoal.stdlib.algorithms.fft import kernels
from shoal.stdlib.algorithms.fft.butterflies import exact_roots
from shoal.stdlib.algorithms.fft.kernels import Extension, Scaling
from shoal.stdlib.algorithms.fft.planning import FFT, convolution_length, is_smooth, plan_passes
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import asarray, empty, zeros
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.shapes import around

# "r2c" keeps the first half of the Hermitian result, and "c2r" takes such a half.
Kind: TypeAlias = Literal["c2c", "r2c", "c2r"]


class Transform(NamedTuple):
    n: int
    part: Scalar  # `f32` or `f64`
    is_inverse: bool = False  # which sets only the exponent's sign
    scale: float = 1.0
    kind: Kind = "c2c"

    def scaling(self, is_first: bool = True, is_last: bool = True) -> Scaling:
        """The `Scaling` of one of its passes: the first conjugates an inverse's input, and the last scales."""
        sign, real = -1.0 if self.is_inverse else 1.0, self.part.dtype.type
        factors = (self.scale, self.scale * sign) if is_last else (1.0, 1.0)
        return Scaling(real(sign if is_first else 1.0), *map(real, factors))

    def extension(self, source: Array) -> Extension:
        return "hermitian" if self.kind == "c2r" else "zeros" if source.shape[1] < self.n else "whole"


@cached_call
def fourier_transform(x: Array, axis: int, n: int, part: Scalar, is_inverse: bool, scale: float, kind: Kind) -> Array:
    """The DFT along an axis, which is cropped or padded with zeros to fit. `x` may hold numbers of any type."""
    outer, length, inner = around(x.shape, axis)
    kept, element = n // 2 + 1 if kind == "r2c" else n, part if kind == "c2r" else complex_type(part)
    out = empty((*x.shape[:axis], kept, *x.shape[axis + 1 :]), element, device=x.device)
    if x.size:
        _run(
            x.reshape(outer, length, inner),
            out.reshape(outer, kept, inner),
            Transform(n, part, is_inverse, scale, kind),
        )
    else:
        out.fill(0)
    return out


def _run(source: Array, out: Array, transform: Transform) -> None:
    """A batch whose scratch arrays would be too large for the device is done in halves."""
    outer, _, inner = source.shape
    longest = transform.n if is_smooth(transform.n) else convolution_length(transform.n)
    room = min(MAX_ELEMENTS, source.device.limits.max_array_bytes // (2 * transform.part.size))
    if outer * longest * inner > room and outer * inner > 1:
        middle = (outer if outer > 1 else inner) // 2
        for half in (slice(middle), slice(middle, None)):
            key = half if outer > 1 else (..., half)
            _run(source[key], out[key], transform)
    elif longest == transform.n:
        _stockham(source, out, transform)
    else:
        _bluestein(source, out, transform, longest)


def _scratch(like: Array, length: int, part: Scalar) -> Array:
    return empty((like.shape[0], length, like.shape[2]), complex_type(part), device=like.device)


def _stockham(source: Array, out: Array, transform: Transform) -> Array:
    n, part, device = transform.n, transform.part, source.device
    outer, _, inner = source.shape
    passes = plan_passes(n, inner > 1, part.size, device.limits, FFT.pick(device._target))
    done = 1
    for config in passes:
        is_first, is_last = done == 1, done * config.length == n
        target = out if is_last else _scratch(out, n, part)
        groups = ceil_div(outer * inner * n // config.length, config.transforms)
        kernels.stockham_pass.options(group_size=config.threads * config.transforms).groups[groups](
            source,
            target,
            _twiddles(config.radices, part, device),
            n,
            done,
            part.dtype.type(1 / (done * config.length)),
            transform.scaling(is_first, is_last),
            transform.extension(source) if is_first else "whole",
            target.shape[1] < n,
            config,
        )
        source, done = target, done * config.length
    return out


@functools.lru_cache(64)
def _twiddles(radices: tuple[int, ...], part: Scalar, device: Device) -> Array:
    """The twiddle factors of a pass's later stages, laid out so that neighbouring threads read neighbours."""
    table = np.ones(radices[0], complex_type(part).dtype)
    for radix in radices[1:]:
        done = len(table)
        roots = exact_roots(np.outer(range(1, radix), range(done)), done * radix)
        table = np.concatenate([table, roots.ravel().astype(table.dtype)])
    with only_hooks():  # the table is a constant, and so no part of a recording
        return asarray(table, device=device)


def _bluestein(source: Array, out: Array, transform: Transform, length: int) -> None:
    """Bluestein's algorithm: the DFT as a convolution with a chirp, done by FFTs of a smooth `length`."""
    n, part, device = transform.n, transform.part, source.device
    scaling = transform.scaling()
    forward, inverse = Transform(length, part), Transform(length, part, True, 1 / length)
    chirp, wrapped = (
        empty(n, complex_type(part), device=device),
        zeros((1, length, 1), complex_type(part), device=device),
    )
    kernels.bluestein_chirp[n](chirp, wrapped, part.dtype.type(1 / (2 * n)))
    response = _stockham(wrapped, _scratch(wrapped, length, part), forward)
    modulated = _scratch(source, n, part)
    kernels.bluestein_modulate[modulated.shape](source, chirp, modulated, scaling, transform.extension(source))
    spectrum = _stockham(modulated, _scratch(source, length, part), forward)
    kernels.bluestein_filter[spectrum.shape](spectrum, response)
    convolved = _stockham(spectrum, modulated, inverse)
    kernels.bluestein_demodulate[out.shape](convolved, chirp, out, scaling)
