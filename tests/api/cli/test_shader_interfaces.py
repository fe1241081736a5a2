"""Hosts that know nothing but a shader and its JSON description get the kernel's results."""

import json

import numpy as np
import pytest

import shoal
from shoal.cli import main

KERNEL = """
from shoal import *

@kernel
def blend(weights: vec2, flip: bool, a: Array[f32], shift: i64, out: Array[f32]):
    i, j = global_id(0), global_id(1)
    v = weights.x * a[j, i] + weights.y + f32(shift >> 32)
    out[i, j] = -v if flip else v
"""
SCALARS = {"weights": [2.0, 0.5], "flip": [True], "shift": [3 << 32]}


def pack(interface, arrays, threads):
    block = np.zeros(interface["parameters"]["size"], np.uint8)
    for field in interface["parameters"]["fields"]:
        array = arrays.get(field.get("array"))
        value = {
            "argument": lambda f, a: SCALARS[f["argument"]][f.get("scalar", 0)],
            "shape": lambda f, a: a.shape[f["axis"]],
            "stride": lambda f, a: a.strides[f["axis"]] // f["unit"],
            "threads": lambda f, a: threads[f["axis"]],
        }.get(field["source"], lambda f, a: 0)(field, array)
        raw = np.frombuffer(getattr(shoal, field["type"])(value).tobytes(), np.uint8)
        block[field["offset"] : field["offset"] + len(raw)] = raw
    return block


def groups(interface, threads):
    axes = zip(interface["dispatch"]["axes"], threads, strict=True)
    counts = {axis["dimension"]: -(-size // axis["threads_per_group"]) for axis, size in axes}
    return [counts.get(dimension, 1) for dimension in "xyz"]


def contents(interface, arrays):
    return [
        bytes(buffer["size"]) if buffer["role"] == "reports" else arrays[buffer["arrays"][0]["name"]].tobytes()
        for buffer in interface["buffers"]
    ]


def run_opencl(source, interface, arrays, threads):
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue, data = cl.CommandQueue(context), contents(interface, arrays)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in data]
    kernel = cl.Kernel(cl.Program(context, source).build(cache_dir=False), interface["entry_point"])
    for buffer, about in zip(buffers, interface["buffers"], strict=True):
        kernel.set_arg(about["argument"], buffer)
    kernel.set_arg(interface["parameters"]["argument"], pack(interface, arrays, threads))
    local = interface["dispatch"]["group_size"]
    cl.enqueue_nd_range_kernel(queue, kernel, np.multiply(groups(interface, threads), local).tolist(), local)
    results = [bytearray(each) for each in data]
    for result, buffer in zip(results, buffers, strict=True):
        cl.enqueue_copy(queue, result, buffer)
    return results


def run_wgsl(source, interface, arrays, threads):
    import wgpu

    device, usage = wgpu.gpu.request_adapter_sync().request_device_sync(), wgpu.BufferUsage
    stage = {"module": device.create_shader_module(code=source), "entry_point": interface["entry_point"]}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    make = device.create_buffer_with_data
    buffers = [make(data=each, usage=usage.STORAGE | usage.COPY_SRC) for each in contents(interface, arrays)]
    uniform = make(data=pack(interface, arrays, threads), usage=usage.UNIFORM)
    places = list(zip([*interface["buffers"], interface["parameters"]], [*buffers, uniform], strict=True))
    encoder = device.create_command_encoder()
    step = encoder.begin_compute_pass()
    step.set_pipeline(pipeline)
    for group in (0, 1):
        entries = [{"binding": at["binding"], "resource": {"buffer": b}} for at, b in places if at["group"] == group]
        step.set_bind_group(
            group, device.create_bind_group(layout=pipeline.get_bind_group_layout(group), entries=entries)
        )
    step.dispatch_workgroups(*groups(interface, threads))
    step.end()
    device.queue.submit([encoder.finish()])
    return [device.queue.read_buffer(buffer) for buffer in buffers]


def compiled(folder, target):
    (folder / "blend.py").write_text(KERNEL)
    paths = [str(folder / name) for name in ("blend.py", "shader", "blend.json")]
    assert main(["compile", paths[0], "-t", target, "-o", paths[1], "--interface", paths[2]]) == 0
    return (folder / "shader").read_text(), json.loads((folder / "blend.json").read_text())


@pytest.mark.parametrize(
    ("shoal_device", "target", "host"),
    [("opencl", "opencl", run_opencl), ("webgpu", "wgsl", run_wgsl)],
    indirect=["shoal_device"],
)
def test_a_foreign_host(tmp_path, shoal_device, target, host):
    source, interface = compiled(tmp_path, target)
    assert (interface["format"], interface["version"]) == ("shoal.interface", 1)
    assert [buffer["access"] for buffer in interface["buffers"]] == ["read", "read_write", "read_write"]
    a = np.arange(70 * 20, dtype=np.float32).reshape(70, 20)
    arrays, about = {"a": a, "out": np.zeros((20, 70), np.float32)}, interface["reports"]

    _, out, reports = host(source, interface, arrays, (20, 70))
    assert np.array_equal(np.frombuffer(out, np.float32).reshape(20, 70), -(2 * a.T + 3.5))
    assert not np.frombuffer(reports, np.uint32)[about["failed_word"]]

    words = np.frombuffer(host(source, interface, arrays, (1, 71))[2], np.int32)
    message = about["messages"][words[about["message_word"]] - 1]
    text = message["template"].format(*(words[about["values_word"] + value["word"]] for value in message["values"]))
    assert words[about["failed_word"]] and message["kind"] == "bounds" and "(70, 20)" in text and "(0, 70)" in text


def test_vulkans_block_is_described_as_the_shader_declares_it(tmp_path):
    source, interface = compiled(tmp_path, "glsl")
    members = source.partition("uniform Params {")[2].partition("}")[0].split(";")[:-1]
    offsets, position = {}, 0
    for kind, name in map(str.split, members):
        offsets[name], position = position, position + (8 if kind == "uint64_t" else 4)
    block = interface["parameters"]
    assert (block["passing"], block["size"]) == ("push_constants", position)
    assert [buffer["address_offset"] for buffer in interface["buffers"]] == list(offsets.values())[:3]
    sizes = [field for field in block["fields"] if field["source"] in ("shape", "threads")]
    assert len(sizes) == 6 and all(offsets[field["name"]] == field["offset"] for field in sizes)
