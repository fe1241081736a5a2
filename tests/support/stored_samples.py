"""One of each kind of public object that pickles, with a way to use it.

`tests/runtime/serialization/version_1/` holds what release 2ecb020 pickled for each, so
the names in this module stay as they are.
"""

import importlib
import math

import numpy as np

import shoal
from shoal import Array, Const, asarray, f32, global_id, i32, kernel, u8, vec2, view

NAMESPACES = ("atomic", "dask", "group", "matrix", "nn", "random", "subgroup", "testing", "view")


def public_object(path):
    """What a dotted path under `shoal` names, such as "nn.softmax"."""
    first, *rest = path.split(".")
    found = importlib.import_module(f"shoal.{first}") if first in NAMESPACES else getattr(shoal, first)
    for name in rest:
        found = getattr(found, name)
    return found


@shoal.struct
class Particle:
    tag: u8
    at: vec2


def triple(x):
    return 3 * x


@shoal.elementwise
def halve(x):
    return x / 2


@kernel
def count_up(out):
    out[global_id()] = global_id()


class Stepper:
    step = 5

    @kernel
    def fill(self, out):
        out[global_id()] = self.step * global_id()


def _by_source():
    """Kernels and functions that no other process could import."""
    table, gain, lazy = asarray([10, 20, 30, 40], i32), 2, view.iota(4, 7)
    reduce_group, scan_lanes, add, larger = shoal.group.reduce, shoal.subgroup.inclusive_scan, shoal.add, shoal.maximum
    atomic_add, bits, popcount, subgroup = shoal.atomic.add, shoal.random.bits, shoal.popcount, shoal.subgroup

    @shoal.struct
    class Body:
        mass: f32
        at: vec2

        def moment(self):
            return gain * self.mass * self.at.y

    @kernel
    def captures(out: Array[i32], times: Const[int] = 2):
        out[global_id()] = times * gain * table[global_id()] + lazy[global_id()] + triple(math.floor(1.5))

    @kernel(group_size=4)
    def library(out):
        i = global_id()
        out[i] = reduce_group(i, add) + scan_lanes(i, larger) + subgroup.lane() + shoal.group.broadcast(i, 3)

    @kernel(checked=False, fast_math=True)
    def builtins(out):
        atomic_add(out, global_id(), i32(popcount(bits(1, global_id()))) + i32(shoal.length(vec2(3, 4))))

    @kernel
    def structs(out):
        out[global_id()] = i32(Body(2, vec2(0, global_id())).moment()) + shoal.vec(2, i32)(1, 2).y

    return {"captures": captures, "library": library, "builtins": builtins, "structs": structs}


def _error(body, device="sim"):
    text = f"from shoal import *\n@kernel\ndef wrong(out):\n    {body}"
    try:
        with shoal.device(device):
            _launched(shoal.from_source(text)[4])
    except (shoal.ShoalError, ValueError) as error:
        return error
    raise AssertionError(f"{body} raised nothing")


def _launched(launch):
    out = np.zeros(4, i32)
    launch(out)
    return out.tolist()


def _elements(x):
    data = asarray(x).numpy()
    unpadded = np.zeros(data.shape, data.dtype)  # a struct's padding may hold anything
    for name in data.dtype.names or ():
        unpadded[name] = data[name]
    return [data.shape, str(data.dtype), unpadded.tobytes().hex() if data.dtype.names else data.tolist()]


def _error_facts(error):
    public = [name for name in shoal.__all__ if name.endswith("Error") and isinstance(error, getattr(shoal, name))]
    return [sorted(public), isinstance(error, ValueError), str(error), getattr(error, "lineno", None)]


USES = {
    "array": _elements,
    "view": lambda x: [_elements(x), _elements(view.reverse(x)), len(x)],
    "quantized": lambda w: [w.bits, w.block_size, _elements(w), shoal.nn.linear(np.ones(8, f32), w).tolist()],
    "kernel": lambda k: _launched(k[4]),
    "sizes": lambda sizes: _launched(sizes[1]),
    "launch": _launched,
    "elementwise": lambda f: f(np.arange(3, dtype=f32)).tolist(),
    "function": lambda f: f(4),
    "device": lambda device: [str(device), device is shoal.device(str(device))],
    "limits": lambda limits: [limits.max_buffers, limits.max_group_size, limits.max_shared_bytes, limits.max_dispatch],
    "error": _error_facts,
    "report": lambda report: [report.ok, report.to_dict(), str(report)],
    "row": lambda row: [row.device, row.status, row.compared, row.mismatches, str(row.first_mismatch)],
    "profile": lambda p: [p.launches, p.bytes_allocated, list(p.kernels), p.seconds],
    "event": lambda event: [event.kernel, str(event.device), event.start, event.seconds],
    "kernel_time": lambda time: [time.launches, time.seconds],
    "value": lambda value: _elements([value]),
    "type": lambda dtype: _elements(shoal.zeros(1, dtype)),
    "annotation": lambda annotation: annotation in (Array[f32], Const[int]),
}


def use(name, sample):
    """Plain data that shows the sample at work. The first word of its name is its kind."""
    return USES[name.split()[0]](sample)


def samples():
    x, weights = asarray([3, 1, 2], i32), np.arange(16, dtype=f32).reshape(2, 8)
    particles, by_source = asarray([Particle(1, vec2(2, 3))]), _by_source()
    with shoal.profile() as profile:
        count_up[4](shoal.zeros(4, i32))
    events, ones = profile.events, np.ones(3, f32)
    agreed = shoal.compare(shoal.cumsum, ones, devices=["sim+portable"])
    differed = shoal.compare(shoal.cumsum, ones, devices=["sim"], reference=np.negative)
    tuned = shoal.autotune(count_up, group_size=[4])
    scalars = [getattr(shoal, name) for name in ("bool_", "i8", "u16", "i64", "f16", "f32", "f64")]
    return {
        **{f"array of {np.dtype(dtype)}": x.astype(dtype) for dtype in scalars},
        "array with strides": shoal.arange(6).reshape(2, 3).T[::-1],
        "array with no axes": asarray(1.5),
        "array with no elements": shoal.zeros((0, 2)),
        "array of matrices": shoal.ones(2, shoal.mat2),
        "array of tuples": shoal.ones(2, (u8, f32)),
        "array of structs": particles,
        "view iota": view.iota(3, 1.0, 0.5),
        "view constant": view.constant(7, 3),
        "view constant vector": view.constant(vec2(1, 2), 2),
        "view constant struct": view.constant(Particle(1, vec2(2, 3)), 2),
        "view constant tuple": view.constant((1, 2.0), 2),
        "view map": view.map(x, triple),
        "view map elementwise": view.map(x, halve),
        "view map of a tuple": view.map((x, view.iota(3)), shoal.mul),
        "view take": view.take(x, [2, 0]),
        "view reverse": view.reverse(x),
        "view nested": view.take(view.reverse(view.map(x, triple)), view.iota(2)),
        "quantized to 8 bits": shoal.nn.quantize(weights, 8, 8),
        "quantized to 4 bits": shoal.nn.quantize(weights, 4, 8),
        "view of quantized": view.reverse(shoal.nn.quantize(weights, 8, 8)),
        "kernel by name": count_up,
        "kernel with options": count_up.options(group_size=2, checked=False),
        "kernel method": Stepper().fill,
        "kernel from text": shoal.from_source("from shoal import *\n@kernel\ndef seven(x):\n    x[global_id()] = 7"),
        **{f"kernel by source with {name}": made for name, made in by_source.items()},
        "kernel autotuned": tuned,
        "launch of threads": count_up[3],
        "launch of groups": by_source["library"].groups[1],
        "launch that covers": by_source["library"].cover[3],
        "sizes in groups": by_source["library"].groups,
        "sizes in groups autotuned": tuned.groups,
        "elementwise by name": halve,
        "elementwise by source": shoal.elementwise(lambda value: shoal.fma(value, value, 1)),
        "function for dask": shoal.dask.by_source(lambda value: value + 1),
        "device plain": shoal.device("sim"),
        "device portable": shoal.device("sim+portable"),
        "limits": shoal.device("sim").limits,
        "error in compiling": _error("out[0] = nowhere"),
        "error of bounds": _error("out[global_id() + 1] = 1"),
        "error of a race": _error("out[0] = global_id()"),
        "error unsupported": _error("out[0] = f64(out[1]) > 1", "sim+portable"),
        "error of a ragged launch": _error("barrier()"),
        "error of a device": shoal.DeviceError("lost"),
        "report that agrees": agreed,
        "report that differs": differed,
        "row": differed.rows[0],
        "profile": profile,
        "event": events[0],
        "kernel_time": profile.kernels["count_up"],
        "value vector": shoal.vec3(1, 2, 3),
        "value vector of integers": shoal.vec(2, i32)(1, 2),
        "value matrix": shoal.mat2(1, 2, 3, 4),
        "value struct": particles[0],
        "value record": asarray(np.ones(1, [("a", i32), ("b", f32)]))[0],
        "type struct": Particle,
        "type of an array": particles.dtype,
        "annotation array": Array[f32],
        "annotation constant": Const[int],
    }
