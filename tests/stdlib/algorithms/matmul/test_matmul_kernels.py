"""Each kernel of `matmul`, on every device, and in the shapes that GPUs get, on the simulator's models of them."""

import itertools

import numpy as np
import pytest
from support.checkers import check_ptx, find_tool
from support.products import MODELS, THOROUGH, check_product, exact_product, kept_shaders, model, placed, small_integers

import shoal
from shoal import bf16, f16, f32, i8, i32
from shoal.runtime.device.api import simulator
from shoal.stdlib.algorithms.matmul import dispatch
from shoal.stdlib.algorithms.matmul.policies import CPU, MMA
from shoal.stdlib.collectives.mma import warpgroup_mma

ORIENTATIONS = list(itertools.product(["rows", "columns"], repeat=2))


def kernels_of(*product, **options):
    with shoal.profile() as profile:
        check_product(*product, **options)
    return {name for name in profile.kernels if name.startswith(("gemm", "reduce_split_k"))}


def test_a_ragged_product_with_an_epilogue(shoal_device):
    a, b, bias = small_integers((2, 45, 37), f16), small_integers((2, 37, 40), f16, 1), small_integers(40, f32, 2)
    found = shoal.matmul(placed(a), placed(b), epilogue=lambda v, j: max(v + bias[j], 0))
    np.testing.assert_array_equal(found.numpy(), np.maximum(exact_product(a, b, f32) + bias, 0), strict=True)


def test_aligned_operands_and_thin_ones(plain_device):
    check_product((36, 44), (44, 40), f32)
    check_product((9, 256), (256,), f16)
    check_product((256,), (256, 24), i8, result=i32)


def test_a_sum_longer_than_a_driver_lets_a_loop_be(plain_device):
    ones = shoal.ones(1 << 20 if plain_device.backend != "sim" else 1 << 14, i32)
    assert ones @ ones == len(ones)


def test_a_long_sum_keeps_its_digits(plain_device):
    k = 1 << 20 if plain_device.backend != "sim" else 1 << 10
    a, b = np.random.default_rng(0).random(k, np.float32), np.random.default_rng(1).random((k, 20), np.float32)
    np.testing.assert_allclose(shoal.matmul(a, b), a.astype(np.float64) @ b, rtol=5e-6)


@pytest.mark.parametrize("name", ["ptx", "cooperative"])
@pytest.mark.parametrize("dtype", [f16, i8])
@pytest.mark.parametrize("layouts", ORIENTATIONS if THOROUGH else ORIENTATIONS[::3], ids="-".join)
def test_fragments_lie_as_the_hardware_wants(name, dtype, layouts):
    with model(name):
        check_product((144, 272), (272, 80), dtype, layouts, result=f32 if dtype is f16 else i32)


@pytest.mark.parametrize("name", ["ptx", "cooperative"])
def test_tensor_cores_on_unaligned_operands(name, monkeypatch):
    with model(name):
        check_product((33, 75), (75, 19), f16, ("odd", "reversed"))
        monkeypatch.setattr(dispatch, "_MIN_FMAS_TO_PAD", 1)
        check_product((2, 40, 75), (2, 75, 24), f16, ("odd", "rows"))
        check_product((48, 75), (75, 19), i8, ("columns", "odd"))


@pytest.mark.parametrize(("name", "layouts"), [("ptx", ORIENTATIONS[0]), ("browser", ORIENTATIONS[3])])
def test_register_tiles(name, layouts):
    with model(name):
        assert kernels_of((132, 52), (52, 72), f32, layouts) == {"gemm_tiled"}


@pytest.mark.parametrize("layouts", [*ORIENTATIONS[::3], ("reversed", "odd")], ids="-".join)
def test_tiles_in_a_cache(layouts):
    with model("cpu"), CPU.override(cache_block=(4, 16, 4)):
        assert kernels_of((5, 6), (6, 18), f32, layouts) == {"gemm_cpu"}


@pytest.mark.parametrize("name", ["ptx", "browser", "cpu"])
def test_thin_operands(name):
    with model(name):
        depth = {"ptx": 4096, "browser": 256, "cpu": 8}[name]
        check_product((9, depth), (depth,), f16)
        check_product((3, depth // 8 + 2), (depth // 8 + 2, 24), f16)
        check_product((7, depth // 8 + 3), (depth // 8 + 3, 3), f32, ("odd", "rows"))
        check_product((50, 3, 3), (50, 3, 3), f32)


def test_a_small_result_splits_its_long_sums():
    with model("ptx"):
        assert kernels_of((32, 1000), (1000, 32), f16, result=f32) == {"gemm_tiled", "reduce_split_k"}
        assert kernels_of((5001,), (5001, 8), f32) == {"gemm_skinny", "reduce_split_k"}


def test_the_ptx_assembles(monkeypatch):
    if not find_tool("ptxas"):
        pytest.skip("only the CUDA toolkit has ptxas")
    shaders = kept_shaders(monkeypatch)
    with simulator(MODELS["ptx"]):
        check_product((32, 64), (64, 32), f16)
        check_product((32, 64), (64, 32), i8)
    sources = [shader.source for shader in shaders]
    text = "".join(sources)
    assert all(word in text for word in ("m16n8k16", "m16n8k32", "x4.trans"))
    assert [check_ptx(source) for source in sources] == ["", ""]


LARGE = {
    "aligned": [((1552, 336), (336, 1680), layouts) for layouts in ORIENTATIONS[::3]],
    "ragged": [((1501, 333), (333, 1603), ORIENTATIONS[0]), ((40, 9008), (9008, 48), ORIENTATIONS[1])],
    "thin": [((3, 4096), (4096, 2000), ORIENTATIONS[0]), ((999, 8192), (8192,), ORIENTATIONS[0])],
}


@pytest.mark.parametrize("dtype", [f32, f16, i8])
@pytest.mark.parametrize("kind", LARGE)
def test_large_products(plain_device, dtype, kind):
    if plain_device._target.kind != "gpu":
        pytest.skip("only a GPU gets these kernels")
    for a, b, layouts in LARGE[kind]:
        check_product(a, b, dtype, layouts, i32 if dtype is i8 else f32)


@pytest.mark.parametrize(
    ("dtype", "layouts", "stages"),
    [(f16, ("rows", "rows"), 3), (f16, ("columns", "columns"), 2), (i8, ("rows", "columns"), 4)],
)
def test_asynchronous_stages(dtype, layouts, stages):
    with model("cuda"), MMA.override(async_stages=stages, tile_k=16):
        for k in 16, 176, 528:
            check_product((80, k), (k, 48), dtype, layouts, f32 if dtype is f16 else i32)


@pytest.mark.parametrize(("layouts", "n"), list(zip(ORIENTATIONS, (264, 136, 72, 136), strict=True)))
def test_warpgroups(layouts, n, monkeypatch):
    shaders = kept_shaders(monkeypatch)
    with model("cuda"):
        check_product((136, 328 if n == 72 else 72), (328 if n == 72 else 72, n), f16, layouts, f32)
    assert f"m64n{128 if n == 72 else 256}k16" in shaders[0].source


@pytest.mark.parametrize(("dtype", "layouts"), [*itertools.product([f16], ORIENTATIONS), (bf16, ORIENTATIONS[0])])
def test_warpgroups_on_hardware(plain_device, dtype, layouts):
    if not plain_device._target.has("warpgroup_mma"):
        pytest.skip("only Hopper has wgmma, and only under CUDA")
    check_product((2064, 456), (456, 2312), dtype, layouts, f32)


def test_a_stage_that_is_written_too_soon_is_a_race(monkeypatch):
    monkeypatch.setattr(warpgroup_mma, "_PENDING_STEPS", 2)
    with model("cuda"), pytest.raises(shoal.RaceError, match="_tiles"):
        check_product((128, 448), (448, 128), f16)
