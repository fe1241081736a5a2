"""The library's algorithms, beside their counterparts in CUB, Thrust and torch. Results stay on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Device, add, f32, i32, u32
from shoal.bench.cuda import compiled, with_torch
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, reals, register, words

_RUN, _SEGMENT, _TOP = 16, 1024, 1024  # the mean length of a run of keys and of a segment, and top_k's k


@shoal.struct
class AffineMap:
    scale: u32
    shift: u32


def compose(f: AffineMap, g: AffineMap) -> AffineMap:
    return AffineMap(f.scale * g.scale, f.shift * g.scale + g.shift)


def _blanks_like(*inputs: Any) -> Arrays:
    return [np.zeros(data.shape, data.dtype) for data in inputs]


def _lengths(*inputs: Any) -> list[int]:
    return [len(data) for data in inputs]


def _counted(*results: Any) -> Arrays:
    return [data[: results[-1].item()] for data in results[:-1]]


def _algorithm(
    name: str,
    inputs: Callable[[int], Arrays],
    outputs: Callable[..., Arrays],
    call: Callable[..., object],
    numpy: Callable[..., Arrays],
    *,
    finish: Callable[..., Arrays] = lambda *results: results,
    sizes: Callable[..., Any] = _lengths,
    **details: Any,
) -> None:
    """Registers a job. `call` takes the inputs and then the outputs, as the peer does."""

    def ours(device: Device, *given: Any) -> Contender:
        arrays = [shoal.asarray(data, device=device) for data in given]
        results = [shoal.empty(like.shape, like.dtype, device=device) for like in outputs(*given)]
        return Contender(
            lambda: call(*arrays, *results), device.synchronize, lambda: finish(*[array.numpy() for array in results])
        )

    details.setdefault("peer", lambda *given: compiled(name, given, outputs(*given), sizes(*given), finish))
    register(BenchmarkJob(name, inputs, ours, numpy, **details))


def _keys(n: int) -> Arrays:
    return [words(n)]


def _pairs(n: int) -> Arrays:
    return [words(n), words(n, 1)]


def _maps(n: int) -> Arrays:
    return [(words(2 * n) | 1).view(AffineMap)]


def _composed(maps: Any) -> Arrays:
    """The scan of affine maps in NumPy: odd scales are invertible modulo 2**32, so it is a product and a sum."""
    out = np.empty_like(maps)
    out["scale"] = inverse = scale = np.cumprod(maps["scale"], dtype=u32)
    for _ in range(4):
        inverse = inverse * (2 - scale * inverse)
    out["shift"] = scale * np.cumsum(maps["shift"] * inverse, dtype=u32)
    return [out]


def _runs(n: int) -> Arrays:
    return [np.cumsum(words(n) < 2**32 // _RUN, dtype=u32), words(n, 1)]


def _run_totals(keys: Any, values: Any) -> Arrays:
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    return [keys[starts], np.add.reduceat(values, starts, dtype=u32)]


def _segments(n: int) -> Arrays:
    cuts = np.sort(np.random.default_rng(2).integers(0, n, max(1, n // _SEGMENT) - 1))
    return [words(n), np.r_[0, cuts, n].astype(i32)]


def _segment_totals(x: Any, offsets: Any) -> Arrays:
    return [np.diff(np.r_[u32(0), np.cumsum(x, dtype=u32)][offsets])]


def _segments_sorted(x: Any, offsets: Any) -> Arrays:
    owners = np.repeat(np.arange(len(offsets) - 1, dtype=np.uint64), np.diff(offsets))
    return [np.sort(owners << 32 | x).astype(u32)]


def _rising(n: int, seed: int = 0) -> Any:
    """Sorted keys that span most of their range."""
    return np.cumsum(words(n, seed) >> max(1, n.bit_length() - 1), dtype=u32)


def _by_key(keys: Any, values: Any) -> Arrays:
    order = np.argsort(keys, kind="stable")
    return [keys[order], values[order]]


def _segment_sizes(x: Any, offsets: Any) -> Any:
    return len(x), len(offsets) - 1


def _stable_order(keys: Any) -> Contender:
    positions = np.arange(len(keys), dtype=i32)
    return compiled(
        "sort_by_key", [keys, positions], _blanks_like(keys, positions), keys.shape, lambda _, order: [order]
    )


_core = functools.partial(_algorithm, group="core")
_core(
    "reduce",
    _keys,
    lambda x: [np.zeros((), u32)],
    lambda x, out: shoal.reduce(x, add, out=out),
    lambda x: [x.sum(dtype=u32)],
    traffic=4,
)
_core(
    "inclusive_scan",
    _keys,
    _blanks_like,
    lambda x, out: shoal.inclusive_scan(x, add, out=out),
    lambda x: [np.cumsum(x, dtype=u32)],
    traffic=8,
)
_core("sort", _keys, _blanks_like, lambda x, out: shoal.sort(x, out=out), lambda x: [np.sort(x)], traffic=36)
_algorithm(
    "transform_reduce",
    lambda n: [reals(n)],
    lambda x: [np.zeros((), f32)],
    lambda x, out: shoal.transform_reduce(x, lambda v: v * v, add, out=out),
    lambda x: [(x * x).sum()],
    traffic=4,
    tolerance=1e-5,
)
_algorithm(
    "affine_scan",
    _maps,
    _blanks_like,
    lambda x, out: shoal.inclusive_scan(x, compose, out=out),
    _composed,
    traffic=16,
    max_element_bytes=8,
)
_algorithm(
    "copy_if",
    _keys,
    lambda x: [*_blanks_like(x), np.zeros((), i32)],
    lambda x, out, count: shoal.copy_if(x, lambda v: v & 1, out=out, count_out=count),
    lambda x: [x[x & 1 == 1]],
    finish=_counted,
    traffic=6,
)
_algorithm(
    "reduce_by_key",
    _runs,
    lambda keys, values: [*_blanks_like(keys, values), np.zeros((), i32)],
    lambda keys, values, *out: shoal.reduce_by_key(keys, values, add, out=out[:2], count_out=out[2]),
    _run_totals,
    finish=_counted,
    traffic=8 + 8 / _RUN,
)
_algorithm(
    "histogram",
    lambda n: [(words(n) >> 24).view(i32)],
    lambda x: [np.zeros(256, i32)],
    lambda x, out: shoal.histogram(x, 256, (0, 256), out=out),
    lambda x: [np.bincount(x, minlength=256)],
    traffic=4,
)
_algorithm(
    "segmented_reduce",
    _segments,
    lambda x, offsets: [np.zeros(len(offsets) - 1, u32)],
    lambda x, offsets, out: shoal.segmented_reduce(x, offsets, add, out=out),
    _segment_totals,
    sizes=_segment_sizes,
    traffic=4,
)
_algorithm(
    "sort_by_key",
    _pairs,
    _blanks_like,
    lambda keys, values, *out: shoal.sort_by_key(keys, values, out=out),
    _by_key,
    traffic=68,
)
_algorithm(
    "argsort",
    _keys,
    lambda x: [np.zeros(x.shape, i32)],
    lambda x, out: shoal.argsort(x, out=out),
    lambda x: [np.argsort(x, kind="stable")],
    peer=_stable_order,
)
_algorithm(
    "sort_u64",
    lambda n: [words(2 * n).view(np.uint64)],
    _blanks_like,
    lambda x, out: shoal.sort(x, out=out),
    lambda x: [np.sort(x)],
    traffic=136,
    max_element_bytes=8,
)
_algorithm(
    "merge_sort",
    _keys,
    _blanks_like,
    lambda x, out: shoal.sort(x, less=lambda a, b: a < b, out=out),
    lambda x: [np.sort(x, kind="stable")],
)
_algorithm(
    "merge",
    lambda n: [_rising(n // 2), _rising(n // 2, 1)],
    lambda a, b: [np.zeros(len(a) + len(b), u32)],
    lambda a, b, out: shoal.merge(a, b, out=out),
    lambda a, b: [np.sort(np.concatenate([a, b]), kind="stable")],
    traffic=8,
)
_algorithm(
    "segmented_sort",
    _segments,
    lambda x, offsets: _blanks_like(x),
    lambda x, offsets, out: shoal.segmented_sort(x, offsets, out=out),
    _segments_sorted,
    sizes=_segment_sizes,
)
_algorithm(
    "lower_bound",
    lambda n: [_rising(n), words(n // 16 + 1, 1)],
    lambda keys, values: [np.zeros(values.shape, i32)],
    lambda keys, values, out: shoal.lower_bound(keys, values, out=out),
    lambda keys, values: [np.searchsorted(keys, values)],
    peer_name="Thrust",
)
_algorithm(
    "top_k",
    lambda n: [words(n).view(i32)],
    lambda x: [np.zeros(min(_TOP, len(x)), i32)] * 2,
    lambda x, *out: shoal.top_k(x, len(out[0]), out=out),
    lambda x: [np.sort(np.partition(x, -min(_TOP, len(x)))[-_TOP:])[::-1]],
    finish=lambda values, indices: [values],  # torch orders ties arbitrarily
    peer=lambda x: with_torch(lambda torch, data: torch.topk(data, min(_TOP, len(x)))[:1], [x]),
    peer_name="torch",
)
