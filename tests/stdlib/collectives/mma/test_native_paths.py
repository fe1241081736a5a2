"""The hardware's own matrices and `f16`, which the usual test drivers lack."""

import numpy as np
import pytest
from support.checkers import check_glsl, check_ptx, find_tool
from support.halves import check_half_arithmetic, half_arithmetic
from support.processes import run_python
from support.products import model

from shoal import Const, barrier, f16, intrinsics, kernel, local_id, u32

ON_TENSOR_CORES = """
    from support.products import check_product
    from support.tiles import check_tiles, tiled_product
    import shoal
    from shoal import f16, f32, i8, i32

    device = shoal.device()
    assert "matrix" in device.features and "matrix" not in shoal.device("vulkan+portable").features
    x = shoal.zeros((16, 16), f16)
    assert "coopMatMulAdd" in tiled_product.source("glsl", x, x, x.astype(f32), 0.0, 0, device=device)
    check_tiles(f16)
    check_product((40, 104), (104, 48), f16, ("columns", "rows"), f32)
    check_product((40, 104), (104, 48), i8, ("rows", "columns"), i32)
    print("right")
"""

WITH_AN_OLD_COMPILER = """
    import shoal
    from shoal.backends.vulkan import tile_shapes

    tile_shapes._PROBE = tile_shapes._PROBE.replace("GL_KHR_cooperative_matrix", "GL_unknown_to_this_compiler")
    print("matrix" in shoal.device().features)
"""


def test_cooperative_matrices(recent_mesa, tmp_path):
    assert run_python(tmp_path, ON_TENSOR_CORES, **recent_mesa) == "right\n"


def test_the_feature_needs_a_compiler_that_knows_it(recent_mesa, tmp_path):
    assert run_python(tmp_path, WITH_AN_OLD_COMPILER, **recent_mesa) == "False\n"


def test_half_arithmetic(plain_device):
    check_half_arithmetic()


@pytest.mark.parametrize(("name", "language"), [("ptx", "opencl"), ("cooperative", "glsl")])
def test_half_arithmetic_is_the_hardwares_own(name, language):
    with model(name) as device:
        check_half_arithmetic()
        source = half_arithmetic.source(language, np.zeros(2, f16), np.zeros((5, 1), f16), device=device)
    assert all(f"shoal_half_{operation}(" in source for operation in ("add", "sub", "mul", "fma"))
    if language == "glsl":
        assert not check_glsl(source)
    elif find_tool("ptxas"):
        assert not check_ptx(source)


@kernel(group_size=32)
def through_shared_memory(x, out, waits: Const[bool]):
    vectors, t = intrinsics.shared_vectors("vectors", u32, 32, 4), local_id()
    intrinsics.copy_async(vectors, t, x, 4 * t)
    intrinsics.commit_copies()
    intrinsics.wait_for_copies(0 if waits else 1)
    barrier()
    out[t] = intrinsics.read_vector(vectors, 31 - t)[0]


def test_a_copy_lands_only_when_it_is_waited_for():
    x, out = np.arange(128, dtype=u32), np.zeros(32, u32)
    with model("cuda"):
        through_shared_memory.groups[1](x, out, True)
        np.testing.assert_array_equal(out, x[::4][::-1])
        through_shared_memory.groups[1](x, out, False)
        assert not np.isin(out, x).any()
