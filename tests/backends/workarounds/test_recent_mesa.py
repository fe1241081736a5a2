"""The faults that a recent lavapipe has and the distribution's lacks, and which versions get each work-around."""

import pytest
from support.processes import run_python

from shoal.backends.workarounds.detection import mesa_quirks

PROGRAM = """
    import numpy as np
    import shoal
    from shoal import f32, f64, i32, local_id, subgroup
    from support.orders import stalled_tiles

    @shoal.kernel(group_size=16)
    def uneven(out):
        t, tile = local_id(), shoal.shared(i32, 16)
        tile[t] = 0
        for _ in range(subgroup.id() % 2 * len(out) // 4):
            tile[t] += 1
            subgroup.barrier()
        tile[t] = t
        shoal.barrier()
        out[t] = tile[15 - t]

    out = np.zeros(16, i32)
    uneven[16](out)
    print(out.tolist() == list(range(16))[::-1])

    x = np.random.default_rng(0).integers(0, 2**32, 30_000, np.uint32)
    with stalled_tiles(7):
        print(np.array_equal(shoal.sort(x), np.sort(x)))
    for inexact in np.array([0.1]), np.array([2**30 + 1], i32):
        print(shoal.transform(inexact, lambda v: f64(f32(v)))[0] == f32(inexact[0]))
"""


@pytest.mark.parametrize("backend", ["vulkan", "webgpu"])
def test_uneven_subgroup_barriers_and_narrowed_doubles(recent_mesa, tmp_path, backend):
    assert run_python(tmp_path, PROGRAM, **recent_mesa | {"SHOAL_DEVICE": backend}).split() == ["True"] * 4


# As the fuzzer left it: tidier forms don't show the fault.
MINIMUM = """
def program(m, v1, v2, v3):
    for v4 in range(3):
        v5, = (note(m, min((i8(v2) * i32(v1)), i32(2147483647))),)
        if (((u8(1) > 0.0) or (u64(31) < v4)) and ((1 // v2) & 1 == 0)):
            pass
        elif math.isnan(abs(f16(v2))):
            pass
        else:
            v5 = min((v5 & 2147483647), v4)
        note_integer(m, v5)
    return ((u32(1) - v2) + u8(2))
"""


def test_a_minimum_with_one(recent_mesa, tmp_path):
    program = "import sys; from conformance.fuzzing.running import *; text = sys.argv[1]\n"
    program += "print(Pack.of([text]).fault_on('vulkan'))"
    assert run_python(tmp_path, program, MINIMUM, **recent_mesa) == "None\n"


OLD_LAVAPIPE = {"loop_budget", "miscounts_loops", "fences_as_barriers", "slow_accesses", "slow_long_shaders"}


@pytest.mark.parametrize(
    ("name", "driver", "faults"),
    [
        ("llvmpipe (LLVM 15)", "Mesa 22.3.6", OLD_LAVAPIPE),
        ("llvmpipe LLVM 19", "Mesa 24.2", OLD_LAVAPIPE | {"group_wide_barriers", "miscompiles_min"}),
        ("llvmpipe", "", OLD_LAVAPIPE | {"group_wide_barriers"}),
        ("llvmpipe (LLVM 23)", "Mesa 26.2.0", {"group_wide_barriers", "miscompiles_min", "slow_long_shaders"}),
        ("AMD Radeon", "radv Mesa 23.0.1", {"miscounts_loops"}),
        ("AMD Radeon", "radv Mesa 26.2.0", set()),
        ("NVIDIA H100", "580.65", set()),
    ],
)
def test_faults_by_version(name, driver, faults):
    assert mesa_quirks(name, driver) == faults
