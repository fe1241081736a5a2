import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import layers
from support.layers import assert_close
from support.products import kept_shaders, model
from support.samples import generators

import shoal
from shoal import bf16, f16, nn
from shoal.stdlib.nn.attention_dispatch import ATTENTION


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def check(query, key, value, attn_mask=None, **options):
    wanted = layers.attention(query, key, value, attn_mask, **options)
    assert_close(nn.attention(query, key, value, attn_mask, **options), wanted, query.dtype, scale=4)


@settings(max_examples=6)
@given(generators, st.integers(9, 40), st.integers(1, 40))
def test_causal_masked_and_grouped_on_every_device(shoal_device, rng, queries, keys):
    key, value = normal(rng, 2, 2, keys, 8), normal(rng, 2, 2, keys, 4)
    mask = np.where(rng.random((2, 1, queries, keys)) < 0.3, -np.inf, normal(rng, keys))
    check(normal(rng, 2, 4, queries, 8), key, value, mask, is_causal=True)


def test_a_replayed_step_follows_its_cache_on_every_device(shoal_device):
    rng = np.random.default_rng(0)
    query, (key, value) = normal(rng, 2, 1, 8), normal(rng, 2, 1, 4200, 8, dtype=np.float16)
    key[:, 2050:] = value[:, 2050:] = np.nan
    arrays, length = [shoal.asarray(data) for data in (query, key, value)], shoal.zeros(1, shoal.i32)
    with shoal.record() as step:
        out = nn.attention(*arrays, key_length=length)
    assert step.launches == 2  # the keys are split
    assert not out.numpy().any()
    for live in 1, 70, 2050:
        length[0] = live
        step.replay()
        assert_close(out, layers.attention(query, key[:, :live], value[:, :live]))


@pytest.mark.parametrize("queries", [2, 37])
@pytest.mark.parametrize(
    ("spec", "like"), [("sim", "gpu"), ("sim+subgroups=4", "gpu"), ("sim+portable", "plain_gpu"), ("sim", "cpu")]
)
@settings(max_examples=3)
@given(generators, st.integers(1, 300), st.sampled_from([(64, 64), (6, 3), (16, 40)]), st.booleans())
def test_the_shapes_of_every_class_of_device(spec, like, queries, rng, keys, features, is_causal):
    query, key, value = normal(rng, 2, 2, queries, features[0]), *(normal(rng, 2, 1, keys, n) for n in features)
    decode = (1 if like == "cpu" else 64, *ATTENTION.records[like].decode[1:])
    with shoal.device(spec), ATTENTION.override(like=like, max_unsplit_keys=100, decode=decode, cpu_block=(0, 0)):
        check(query, key, value, rng.random(keys) < 0.8, is_causal=is_causal, key_length=rng.integers(0, keys + 1, 2))


@pytest.mark.parametrize(("spec", "like"), [("sim", "gpu"), ("sim+portable", "plain_gpu")])
def test_wide_heads_fit_a_whole_group(spec, like):
    rng = np.random.default_rng(0)
    with shoal.device(spec), ATTENTION.override(like=like):
        check(normal(rng, 1, 128), normal(rng, 140, 128), normal(rng, 140, 128))


@pytest.mark.parametrize(("name", "dtype"), [("ptx", f16), ("ptx", bf16), ("cooperative", f16), ("browser", f16)])
def test_prompts_by_tiles(name, dtype):
    rng = np.random.default_rng(0)
    query, (key, value) = normal(rng, 2, 2, 150, 24, dtype=dtype), normal(rng, 2, 2, 1, 200, 24, dtype=dtype)
    lengths = np.array([170, 100])
    key[0, :, 170:] = value[1, :, 100:] = np.nan
    with model(name), shoal.profile() as profile:
        found = nn.attention(query, key, value, is_causal=True, key_length=lengths)
    assert set(profile.kernels) == {"flash_attention"} and found.dtype == dtype
    wanted = layers.attention(
        *[np.nan_to_num(x.astype(np.float32)) for x in (query, key, value)], None, True, None, lengths
    )
    # Tensor cores take the weights rounded to the values' type.
    eps = 2.0 ** (-7 if dtype is bf16 else -10)
    np.testing.assert_allclose(found.astype(np.float32), wanted, eps, 1e-6 if name == "browser" else eps)


@pytest.mark.parametrize(("features", "dtype"), [(64, np.float16), (128, bf16)])
def test_a_prompt_by_warpgroups(features, dtype, monkeypatch):
    rng, shaders = np.random.default_rng(0), kept_shaders(monkeypatch)
    query, key, value = normal(rng, 3, 1, 1, 270, features, dtype=dtype)
    with model("cuda"):
        found = nn.attention(query, key, value, is_causal=True)
    assert any("wgmma" in shader.source for shader in shaders)
    wanted = layers.attention(*[x.astype(np.float32) for x in (query, key, value)], None, True)
    eps = 2.0 ** (-7 if dtype is bf16 else -10)
    np.testing.assert_allclose(found.astype(np.float32), wanted, eps, eps)


@pytest.mark.parametrize("name", ["browser", "cpu"])
def test_large_scores_and_the_lowest_mask_in_a_prompt(name):
    query, key, value = normal(np.random.default_rng(0), 3, 20, 4)
    mask = np.zeros((20, 20), np.float32)
    mask[0], mask[1] = np.finfo(np.float32).min, -np.inf
    with model(name), ATTENTION.override(**{"cpu_block": (8, 8)} if name == "cpu" else {}):
        plain, masked = (nn.attention(query, key, value, each, scale=1e12) for each in (None, mask))
    best = value[(query @ key.T).argmax(-1)]
    np.testing.assert_array_equal(plain, best)
    assert_close(masked, layers.wide([value.mean(0), np.zeros(4), *best[2:]]))


def test_a_cpus_blocks_span_heads_and_end_raggedly():
    rng = np.random.default_rng(0)
    query, key, value = normal(rng, 2, 2, 5, 3), normal(rng, 2, 1, 19, 3), normal(rng, 2, 1, 19, 5)
    with model("cpu"), ATTENTION.override(cpu_block=(8, 8)):
        check(query, key, value, rng.random((2, 5, 19)) < 0.8, is_causal=True, key_length=np.array([18, 3]))


def test_grouped_heads_decode_together():
    rng = np.random.default_rng(0)
    with model("ptx"), ATTENTION.override(max_unsplit_keys=100):
        check(normal(rng, 6, 2, 16), *normal(rng, 2, 2, 1100, 16), rng.random((6, 1, 1100)) < 0.8)


def test_repeated_calls_take_their_own_arrays(sim_device):
    rng = np.random.default_rng(0)
    for live in 9, 5, 7, 3:
        data = normal(rng, 3, 2, 9, 4)
        found = nn.attention(*map(shoal.asarray, data), is_causal=True, key_length=shoal.asarray([live]))
        assert_close(found, layers.attention(*data, is_causal=True, key_length=live), scale=4)


def test_queries_follow_a_cache_of_known_length(sim_device):
    rng = np.random.default_rng(0)
    query, key, value = normal(rng, 3, 9, 4)
    whole = layers.attention(query[:7], key[:7], value[:7], is_causal=True)
    assert_close(nn.attention(query[4:7], key, value, is_causal=True, key_length=7), whole[4:])


def test_large_scores_and_rows_that_see_nothing(sim_device):
    rng = np.random.default_rng(0)
    query, key, value = normal(rng, 3, 4, 4)
    np.testing.assert_array_equal(nn.attention(query, key, value, scale=1e6), value[(query @ key.T).argmax(-1)])
    assert not nn.attention(query, key, value, np.zeros(4, bool)).any()
    lowest = np.full(4, np.finfo(np.float32).min)  # torch's usual mask, under which all keys tie
    assert_close(nn.attention(query, key, value, lowest), layers.wide([value.mean(0)] * 4))


def test_views_broadcasting_and_types(sim_device):
    rng = np.random.default_rng(0)
    joined = shoal.asarray(normal(rng, 2, 5, 3, 2, 4))  # batch, position, which, head, feature
    query, key, value = (joined[:, :, k].transpose(0, 2, 1, 3) for k in range(3))
    with shoal.profile() as profile:
        out = nn.attention(query, key, value)
    assert (profile.launches, profile.bytes_allocated < 2 * out.nbytes) == (1, True)
    assert_close(out, layers.attention(query, key, value))
    check(query[:, :, ::-1], key[0], value.transpose(0, 1, 3, 2).copy().transpose(0, 1, 3, 2))
    check(normal(rng, 2, 3, 1, 2, 4), normal(rng, 3, 1, 5, 4), normal(rng, 2, 1, 1, 5, 1), rng.random((2, 1)) < 2)
    check(*normal(rng, 3, 2, 4, dtype=np.float64))
    check(*normal(rng, 3, 2, 8, dtype=np.float16))
    check(normal(rng, 0, 4), normal(rng, 3, 4), normal(rng, 3, 2))
    check(normal(rng, 3, 4), normal(rng, 0, 4), normal(rng, 0, 2))


def test_the_scores_are_never_stored(sim_device):
    x = shoal.ones((300, 4))
    with shoal.profile() as profile:
        nn.attention(x, x, x)
    assert profile.bytes_allocated < 300 * 300


Q, K = np.ones((4, 3, 8), np.float32), np.ones((2, 5, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.attention(Q[0, 0], K, K), ValueError, "each needs the axes"),
        (lambda: nn.attention(Q[..., :4], K, K), ValueError, "the same features"),
        (lambda: nn.attention(Q[:3], K, K), ValueError, "heads don't divide"),
        (lambda: nn.attention(Q, K, K, enable_gqa=False), ValueError, "don't broadcast"),
        (lambda: nn.attention(*np.ones((3, 1, 513), np.float32)), ValueError, "1 to 512 features"),
        (lambda: nn.attention(Q, K, K.astype(np.int32)), TypeError, "value must hold floats"),
        (lambda: nn.attention(Q, K, K, np.ones(5, np.int32)), TypeError, "booleans or floats"),
        (lambda: nn.attention(Q, K, K, np.ones(3, bool)), ValueError, r"the scores' \(4, 3, 5\)"),
        (lambda: nn.attention(Q, K, K, key_length=6), ValueError, "key_length is 6, but there is room for 5"),
        (lambda: nn.attention(Q, K, K, key_length=[6]), ValueError, "key_length is 6, but there is room for 5"),
        (lambda: nn.attention(Q, K, K, key_length=np.int64([2**32 + 1])), ValueError, "key_length is 4294967297"),
        (lambda: nn.attention(Q, K, K, key_length=[1, 2]), ValueError, "one element or the batch's shape"),
        (lambda: nn.attention(Q, K, K, key_length=2.0), TypeError, "key_length must hold integers"),
    ],
)
def test_mistakes(sim_device, call, error, message):
    with pytest.raises(error, match=message):
        call()
