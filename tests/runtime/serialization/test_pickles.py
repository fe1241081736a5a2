import base64
import math
import pickle

import numpy as np
import pytest
from support.launches import bump, compilations
from support.processes import run_python

import shoal
from shoal import Array, Const, asarray, f32, global_id, i32, kernel, u8, vec2
from shoal.runtime.serialization.formats import restore_array

# Written by format 1. Every later release has to read these.
FROZEN_ARRAY = (
    "gASVpAAAAAAAAACMFnNob2FsLnJ1bnRpbWUucGlja2xpbmeUjA1yZXN0b3JlX2FycmF5lJOUKEsBjANzaW2UKIwGc3RydWN0lIwCdTiUjAZzaGFw"
    "ZWSUSwKFlIwDZjMylIeUhpSMA3RhZ5SMBXBvaW50lIaUjAhfX21haW5fX5SMBkZyb3plbpR0lEsChZRDGAH40XUAAABAAABAQAQAAAAAAKBAAADA"
    "QJR0lFKULg=="
)
FROZEN_KERNEL = (
    "gASVdQEAAAAAAACMFnNob2FsLnJ1bnRpbWUucGlja2xpbmeUjA5yZXN0b3JlX2tlcm5lbJSTlChLAYwWc2hvYWwucnVudGltZS5zaGlwcGluZ5SM"
    "EHJlc3RvcmVfZnVuY3Rpb26Uk5QoSwGMNmRlZiBhZHZhbmNlKHg6IEFycmF5W2kzMl0pOgogICAgeFtnbG9iYWxfaWQoKV0gKz0gU1RFUJQojAVB"
    "cnJheZSMBFNURVCUjAlnbG9iYWxfaWSUjANpMzKUdJSMCF9fbWFpbl9flIwHYWR2YW5jZZR0lFKUaAOMEnJlc3RvcmVfcmVmZXJlbmNlc5STlGgP"
    "KH2UKGgHjAVzaG9hbJRoB5OUaAhLA2gJaACMDnJlc3RvcmVfZ2xvYmFslJOUaBNoCYaUUpRoCowFbnVtcHmUjAVpbnQzMpSTlHVOTn2UjAF4lIwF"
    "dHlwZXOUjAxHZW5lcmljQWxpYXOUk5RoFGgbhZSGlFKUc3SUhlIwKU6IiXSUUpQu"
)


@shoal.struct
class Sample:
    tag: u8
    point: vec2


@shoal.elementwise
def double(x):
    return 2 * x


def copied(value):
    return pickle.loads(pickle.dumps(value))


def test_arrays_keep_their_device_and_values(shoal_device):
    array = shoal.arange(6, dtype=shoal.i16).reshape(2, 3)[:, ::-1]
    with shoal.device("sim"):
        restored = copied(array)
    assert (restored.device, restored.dtype, restored.tolist()) == (shoal_device, shoal.i16, [[2, 1, 0], [5, 4, 3]])


def test_arrays_keep_their_element_type(sim_device):
    for array in (asarray(1.5), shoal.zeros((0, 2)), asarray([Sample(1, vec2(2, 3))]), shoal.ones(2, (u8, shoal.mat2))):
        restored = copied(array)
        assert (restored._layout, restored.numpy().tobytes()) == (array._layout, array.numpy().tobytes())


def test_the_first_format_is_still_read(sim_device):
    array = pickle.loads(base64.b64decode(FROZEN_ARRAY))
    assert [(item.tag, item.point) for item in array] == [(1, vec2(2, 3)), (4, vec2(5, 6))]
    x = np.arange(2, dtype=i32)
    pickle.loads(base64.b64decode(FROZEN_KERNEL))[2](x)
    assert x.tolist() == [3, 4]


def test_an_array_from_a_missing_device_goes_to_the_default(sim_device):
    assert restore_array(1, "sim:9", "u8", (2,), b"ab").device is sim_device


def test_newer_or_damaged_pickles_are_refused(sim_device):
    with pytest.raises(ValueError, match="upgrade Shoal"):
        restore_array(2, "anything")
    with pytest.raises(ValueError, match="damaged"):
        restore_array(1, "sim", "u8", (3,), b"ab")


def test_importable_kernels_go_by_reference(sim_device):
    assert copied(bump) is bump
    assert copied(bump.options(group_size=8))._cache is bump.options(group_size=8)._cache
    assert b"global_id" not in pickle.dumps(bump)
    x = shoal.zeros(2, i32)
    copied(bump[1])(x)
    assert copied(double)(x).tolist() == [2, 0]


def test_other_kernels_go_by_source_with_what_they_capture(sim_device, tmp_path):
    table, Pair = asarray([10.0, 20.0]), shoal.vec(2, i32)
    scale = lambda value, by=2: value * by  # noqa: E731

    def helper(value):
        return math.floor(scale(value)) + Pair(1, 2).y

    @kernel(group_size=2)
    def shipped(out: Array[Pair], offset: f32 = 0.5, repeat: Const[int] = 2):
        total: i32 = 0
        for _ in shoal.unroll(repeat):
            total += helper(table[global_id()] + offset)
        out[global_id()].x = total

    (tmp_path / "kernel.pickle").write_bytes(pickle.dumps(shipped))
    program = """
        import pickle, sys
        import numpy as np
        for _ in range(3):
            out = np.zeros((2, 2), np.int32)
            shipped = pickle.loads(open(sys.argv[1], "rb").read())
            shipped.groups[1](out)
        print(out[:, 0], shipped._cache.compilations)
    """
    assert run_python(tmp_path, program, tmp_path / "kernel.pickle") == "[46 86] 1\n"
    assert compilations(shipped) == 0


def test_kernels_from_text_and_lambdas(sim_device):
    made = shoal.from_source("from shoal import *\n@kernel\ndef seven(x):\n    x[global_id()] = 7")
    x = np.zeros(1, i32)
    copied(copied(made))[1](x)
    assert copied(shoal.elementwise(lambda value: value + 1))(x) == 8


def test_local_classes_go_by_source_and_match_their_twins(sim_device, tmp_path):
    gain = 3

    @shoal.struct
    class Body:
        mass: f32
        at: vec2

        def moment(self):
            return gain * self.mass * self.at.y

    @kernel
    def weigh(bodies: Array[Body], extra: Body, out):
        out[global_id()] = bodies[global_id()].moment() + extra.moment()

    bodies = asarray([Body(2, vec2(0, 5))])
    (tmp_path / "weigh.pickle").write_bytes(pickle.dumps((bodies, weigh)))
    program = """
        import pickle, sys
        import numpy as np, shoal
        @shoal.struct
        class Body:
            mass: shoal.f32
            at: shoal.vec2
        bodies, weigh = pickle.loads(open(sys.argv[1], "rb").read())
        weigh[1](bodies, Body(1, shoal.vec2(1)), out := np.zeros(1, np.float32))
        print(out)
    """
    assert run_python(tmp_path, program, tmp_path / "weigh.pickle", SHOAL_DEVICE="sim") == "[33.]\n"
    copied(weigh)
    gain = 1
    weigh[1](bodies, Body(), out := np.zeros(1, f32))
    assert out == 10


def test_a_captured_array_keeps_its_identity(sim_device):
    table = shoal.zeros(1, i32)

    @kernel
    def mark():
        table[0] = 7

    restored, its_table = copied((mark, table))
    restored[1]()
    assert (its_table[0], table[0]) == (7, 0)
