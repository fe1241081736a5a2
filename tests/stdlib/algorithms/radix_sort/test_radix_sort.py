"""The radix sorts: every form, key type and way of carrying values."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st
from support.orders import (
    PATTERNS,
    SCALARS,
    THOROUGH,
    around,
    assert_same,
    for_all,
    make,
    ordering,
    radix_tile,
    skip_unless_supported,
    stalled_tiles,
    taken,
)

import shoal
from shoal.backends.optimize.launch_policy import POLICIES
from shoal.backends.sim.driver import DEFAULT_TARGET
from shoal.dsl.front import entry
from shoal.runtime.device.api import simulator
from shoal.runtime.jit.build_queue import build_later, finish_builds
from shoal.stdlib.algorithms.radix_sort import dispatch, onesweep_look_back
from shoal.stdlib.algorithms.sort_common.policies import RADIX, with_long_tiles

SMALL_TILES = {"shortest": 1, "items": 3, "pair_items": 3, "wide_items": 3, "wide_pair_items": 3}


def check_pairs(keys, values, descending=False):
    order = ordering(keys, descending)
    assert_same(shoal.sort_by_key(keys, values, descending=descending), (taken(keys, order), taken(values, order)))


def test_keys(shoal_device):
    with RADIX.override(shortest=1):

        @for_all(
            8, n=around(radix_tile(shoal_device), (1, 2, 3)), dtype=st.sampled_from(["u4", "i4"]), down=st.booleans()
        )
        def check(n, dtype, down, pattern, seed):
            x = make(dtype, n, pattern, seed)
            assert_same(shoal.sort(x, descending=down), x[ordering(x, down)])


def test_float_keys_with_values_are_stable_and_keep_their_bits(shoal_device):
    with RADIX.override(shortest=1):
        check_pairs(make("f4", 3000, "special"), np.arange(3000, dtype="i4"))

        @for_all(6, n=around(radix_tile(shoal_device, 4, True), (1, 2)), down=st.booleans())
        def check(n, down, pattern, seed):
            check_pairs(make("f4", n, pattern, seed), make("f4", n, "random", seed + 1), down)


def test_wide_keys_with_narrow_values(shoal_device):
    n = 2 * radix_tile(shoal_device, 8, True) + 3
    check_pairs(make("i8", n, "few") ^ make("i8", n, "some bytes", 1), make("u1", n), descending=True)


@pytest.mark.parametrize("dtype", SCALARS)
def test_every_key_type(reference_device, dtype):
    skip_unless_supported(reference_device, dtype)
    with RADIX.override(**SMALL_TILES):
        for seed, pattern in enumerate(["random", "special", "some bytes"]):
            x = make(dtype, 1700, pattern, seed)
            assert_same(shoal.sort(x, descending=seed == 1), x[ordering(x, seed == 1)])


@pytest.mark.parametrize("form", ["onesweep", "spans", "chunks"])
def test_every_choice_of_varying_digits_in_place(form):
    with shoal.device("sim"), RADIX.override(form=form, **SMALL_TILES):
        for varying in range(16):
            mask = sum(255 << 8 * digit for digit in range(4) if varying >> digit & 1)
            x = make("u4", 20 if form == "chunks" else 900, seed=varying) & np.uint32(mask) ^ np.uint32(0x12345678)
            array = shoal.asarray(x)
            assert shoal.sort(array, out=array) is array
            assert_same(array, np.sort(x))


def test_digits_that_do_not_vary_cost_nothing(monkeypatch):
    """Passes that do nothing leave the spare copy as the first pass wrote it."""
    from shoal.stdlib.algorithms.radix_sort import dispatch

    spares = []
    monkeypatch.setattr(
        dispatch, "empty", lambda *args, **named: spares.append(shoal.empty(*args, **named)) or spares[-1]
    )
    x = make("u8", 2000) & np.uint64(0xFF00_00FF_0000)
    with shoal.device("sim"):
        assert_same(shoal.sort(x), np.sort(x))
        assert_same(spares[0], x[np.argsort(x >> np.uint64(16) & np.uint64(255), kind="stable")])


@pytest.mark.parametrize("width", [1, 4, 8, 32])
def test_subgroup_widths(width):
    with simulator(subgroup_size=width, shuffle_seed=width), RADIX.override(**SMALL_TILES):
        for pattern in ("random", "few"):
            check_pairs(make("i2", 1600, pattern), np.arange(1600, dtype="i4"))


def test_tiles_that_pass_through_shared_memory_in_rounds():
    with simulator(), RADIX.override(rounds=3, shared_bytes=12 << 10, **SMALL_TILES | {"items": 6, "pair_items": 6}):
        for n in (3072, 2000, 3500):
            x = make("f4", n, "random" if n > 2000 else "special")
            assert_same(shoal.sort(x), x[ordering(x)])
            check_pairs(x, (np.arange(n, dtype="i4"), make("u1", n)))


def test_a_stand_in_serves_until_the_sorts_own_kernels_are_compiled(monkeypatch):
    monkeypatch.setitem(POLICIES, "sim", replace(POLICIES["sim"], builds_in_background=True))
    tiles, x = [], np.random.default_rng(0).standard_normal(3000, "f4")
    plan = dispatch._FORMS["onesweep"]
    monkeypatch.setitem(dispatch._FORMS, "onesweep", lambda *args: tiles.append(args[-1].items) or plan(*args))
    lengths = {"stand_in_items": 2, "stand_in_below": 1000, "short_items": 3, "short_tiles_below": 2000}
    with simulator(), RADIX.override(shortest=1, items=4, **lengths):
        build_later((may_go_on := threading.Event()).wait)
        for n in (3000, 1999, 1999, 1999):  # the later ones are a composite call's capture and replay
            assert_same(np.partition(shoal.asarray(x[:n]), 0), np.sort(x[:n]))
        may_go_on.set()
        finish_builds()
        monkeypatch.setattr(entry, "compile_kernel", None)  # the background has compiled all that is needed
        assert_same(shoal.sort(x), np.sort(x))
        for n in (1999, 999):
            assert_same(shoal.sort(x[:n]), np.sort(x[:n]))
    assert tiles == [2, 2, 2, 4, 3, 2]


@pytest.mark.parametrize("long_tiles_from", [1, 1 << 24])
def test_long_tiles(plain_device, long_tiles_from):
    if with_long_tiles(policy := RADIX.pick(plain_device._target), plain_device) is policy:
        pytest.skip("the device has no long tiles")
    with RADIX.override(long_tiles_from=long_tiles_from, short_items=0, stand_in_items=0):
        for n, pattern in [(9000, "few"), (1_000_003, "random")]:
            x = make("i4", n, pattern)
            assert_same(shoal.sort(x, descending=True), np.sort(x)[::-1])
            assert_same(shoal.argsort(x), np.argsort(x, kind="stable").astype("i4"))
            assert_same(shoal.sort(wide := make("i8", n, pattern)), np.sort(wide))


@pytest.mark.parametrize(("dtype", "has_values"), [("u4", False), ("f4", True)])
def test_the_tiles_of_a_gpu(dtype, has_values):
    with simulator(replace(DEFAULT_TARGET, kind="gpu")) as device:
        x = make(dtype, 2 * radix_tile(device, 4, has_values) + 77)
        if has_values:
            assert_same(shoal.argsort(x), ordering(x).astype("i4"))
        else:
            assert_same(shoal.sort(x), np.sort(x))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8"])
def test_spans_of_several_tiles_without_subgroups(dtype):
    with simulator(subgroup_size=1, shuffle_seed=1), RADIX.override(**SMALL_TILES):
        for pattern in ("special", "random"):
            x = make(dtype, 5 * 256 * 3 + 1, pattern)
            assert_same(shoal.sort(x), x[ordering(x)])
        check_pairs(x, (make("i2", len(x)), make("u8" if x.itemsize < 8 else "f4", len(x))), descending=True)


@pytest.mark.parametrize("stall_every", [1, 3])
def test_stalled_tiles_are_counted_again(shoal_device, stall_every):
    if shoal_device._target.subgroup_size < 4 or shoal_device._target.kind == "cpu":
        pytest.skip("only Onesweep looks back")
    with stalled_tiles(stall_every), RADIX.override(polls=1, unrolled=stall_every == 3, **SMALL_TILES):
        x = make("u2", 7 * radix_tile(shoal_device) + 5)
        assert_same(shoal.sort(x), np.sort(x))


def test_tiles_without_tickets_may_start_in_any_order():
    target = replace(DEFAULT_TARGET, traits=DEFAULT_TARGET.traits | {"ordered_groups"})
    with simulator(target, shuffle_seed=2), RADIX.override(**SMALL_TILES):
        check_pairs(make("u2", 6000), make("u4", 6000))


def test_prefixes_too_large_to_publish(monkeypatch):
    """Near 2**31 keys the last tiles publish only their own counts."""
    monkeypatch.setattr(onesweep_look_back, "PREFIX_LIMIT", 1000)
    with simulator(shuffle_seed=1), RADIX.override(polls=5, **SMALL_TILES):  # a policy of its own compiles afresh
        x = make("u2", 6000) & np.uint16(0x0101)
        assert_same(shoal.sort(x), np.sort(x))


@pytest.mark.skipif(not THOROUGH, reason="needs a GPU")
def test_the_most_keys(plain_device):
    if plain_device._target.kind != "gpu" or plain_device.limits.max_array_bytes < 2**31:
        pytest.skip("needs a GPU with arrays of 2 GiB")
    n, rare = 2**31 - 1, 100_003  # nearly all in one bin, so that its totals come close to n
    x = shoal.asarray(shoal.view.map(shoal.view.iota(n), lambda i: shoal.u8(7 if i % rare else i // rare)))
    others = np.sort(np.arange(n // rare + 1).astype("u1"))
    result, below = shoal.sort(x), int((others <= 7).sum())
    assert shoal.is_sorted(result)
    assert_same(result[:below], others[:below])
    assert_same(result[n - len(others) + below - 1 :], others[below - 1 :])


def test_many_tiles(shoal_device):
    is_simulated = shoal_device.backend == "sim"
    for pattern in PATTERNS[:1] if is_simulated else PATTERNS[:2]:
        x = make("u4", 100_000 if is_simulated else 600_000, pattern)
        assert_same(shoal.sort(x), np.sort(x))


@pytest.mark.parametrize("dtypes", [("u1", "f4"), ("i2", "?", "f4"), ("i8", "f2", "u1", "i8")])
def test_tuple_keys(reference_device, dtypes):
    keys = tuple(make(dtype, 1500, "special", seed) for seed, dtype in enumerate(dtypes))
    with RADIX.override(**SMALL_TILES):
        assert_same(shoal.sort(keys, descending=True), taken(keys, ordering(keys, True)))
        assert_same(shoal.argsort(keys), ordering(keys).astype("i4"))


def test_key_functions(reference_device):
    x, weights = make("i4", 1500), make("f4", 256, "special")
    with RADIX.override(**SMALL_TILES):
        assert_same(shoal.sort(x, key=lambda v: weights[v & 255]), x[ordering(weights[x & 255])])
        assert_same(shoal.sort(x, key=lambda v: (v & 3, v > 0), descending=True), x[ordering((x & 3, x > 0), True)])
        order = ordering(x % 10)
        assert_same(shoal.sort_by_key(x, -x, key=lambda v: v % 10), (x[order], -x[order]))


def test_values_of_any_shape(reference_device):
    keys = make("u1", 1500)
    records = np.zeros(1500, np.dtype([("a", "i1"), ("b", "f4"), ("c", "i8")], align=True))
    records["a"], records["c"] = make("i1", 1500), make("i8", 1500)
    with RADIX.override(**SMALL_TILES):
        check_pairs(keys, make("f4", 4500).reshape(1500, 3))
        check_pairs(keys, records)
        check_pairs(keys, (make("i2", 1500), make("f4", 1500)))
        check_pairs(keys, tuple(make("i4", 1500, seed=seed) for seed in range(9)))


def test_views_strides_and_aliasing(reference_device):
    x = make("i4", 3000)
    with RADIX.override(**SMALL_TILES):
        array = shoal.asarray(x)
        assert_same(shoal.sort(array[::-2]), np.sort(x[::-2]))
        assert_same(shoal.sort(array[1:]), np.sort(x[1:]))
        assert_same(shoal.sort(shoal.view.map(array, lambda v: shoal.u8(v))), np.sort(x.astype("u1")))
        assert_same(array, x)
        shoal.sort(array[:1500], out=array[1::2])
        assert_same(array[1::2], np.sort(x[:1500]))
        assert_same(array[::2], x[::2])

        keys, values = shoal.asarray(x.astype("u1")), shoal.asarray(x)
        shoal.sort_by_key(keys, values, out=(keys, values))
        assert_same((keys, values), taken((x.astype("u1"), x), ordering(x.astype("u1"))))
