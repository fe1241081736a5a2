"""The derivatives of users' kernels, against central differences, on every device."""

import math

import numpy as np
import pytest

import shoal
from shoal import (
    Array,
    atomic,
    barrier,
    f16,
    f32,
    global_id,
    group,
    i32,
    kernel,
    local,
    local_id,
    shared,
    subgroup,
    vec3,
)
from shoal.backends.adjoint import interchange, stencils, summing_loops
from shoal.runtime.autodiff import launches
from shoal.testing import check_gradients


def uniform(*shape, seed=0):
    return shoal.asarray(np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(f32))


def mapped(k):
    """The function that launches `k(x, out)` with a thread for each element."""

    def f(x):
        out = shoal.zeros_like(x)
        k[x.shape](x, out)
        return out

    return f


@kernel
def branches(x, out):
    i = global_id()
    v = x[i] - 1
    root = math.sqrt(v) if v > 0 else 0.0  # the side that isn't taken is NaN
    if i % 2 == 0:
        root = root * x[(i + 1) % len(x)]
    elif i == 3:
        return
    out[i] = math.sin(root) + x[0]


@kernel
def nested_loops(x, out):
    i = global_id()
    total = x[i]
    for j in range(i % 4 + 1):
        term, k = x[j], 0
        while True:
            term = math.sin(term) * total + 0.3
            k += 1
            if k > (i + j) % 3:
                break
        if j == 1:
            continue
        total = total * 0.5 + term
        if i + j == 9:
            break
    out[i] = total * total


@kernel
def overwrites(x, out):
    i = global_id()
    for _ in range(3):
        x[i] = math.cos(x[i]) * x[i]
        out[i] += x[i] * x[i]


@kernel
def local_array(x, out):
    i = global_id()
    history = local(f32, 4)
    for k in range(i % 5 + 2):
        history[k % 4] = history[(k + 3) % 4] * x[k] + x[i]
    out[i] = history[i % 4] * history[1]


@kernel(group_size=8)
def shared_rounds(x, out):
    i, t = global_id(), local_id()
    tile = shared(f32, 8)
    tile[t] = x[i]
    rounds = 0
    while rounds < len(x) // 8:
        barrier()
        mixed = tile[(t + 1) % 8] * math.sin(tile[0])
        barrier()
        tile[t] = mixed
        rounds += 1
    out[i] = tile[t]


@kernel(group_size=16)
def collectives(x, out):
    v = x[global_id()]
    others = subgroup.shuffle(v, subgroup.lane() // 2) * subgroup.shuffle_xor(v, 1)
    out[global_id()] = group.inclusive_scan(v, shoal.mul) * others / group.reduce(v * v)


@kernel
def scattered(x, out):
    i = global_id()
    for k in range(3):
        atomic.add(out, (i * k) % 5, x[i] * x[k])


@kernel
def all_pairs(x, out):
    i = global_id()
    total = 0.0
    for j in range(len(x)):
        if j != i:
            d = x[j] - x[i]
            total += d / (d * d + 1) ** 1.5
    out[i] = total


@pytest.mark.parametrize(
    "k", [branches, nested_loops, overwrites, local_array, shared_rounds, collectives, scattered, all_pairs], ids=repr
)
def test_control_flow_and_memory(shoal_device, k):
    check_gradients(mapped(k), uniform(32))


UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc"
BINARY = [math.atan2, math.hypot, math.pow, math.fmod, math.copysign, min, max, np.remainder, np.divide]


def test_every_function(sim_device):
    unary = (*(getattr(math, name) for name in UNARY.split()), abs, lambda v: math.acosh(v + 1), math.floor)
    binary = tuple(BINARY)

    @kernel
    def each(x, y, out):
        for k in shoal.unroll(len(unary)):
            out[k] = unary[k](x[k])
        for k in shoal.unroll(len(binary)):
            out[len(unary) + k] = binary[k](x[len(unary) + k], y[k] - 0.4)

    def f(x, y):
        out = shoal.zeros_like(x)
        each[1](x, y, out)
        return out

    rng = np.random.default_rng(1)
    x, y = rng.uniform(0.2, 0.8, len(unary) + len(binary)), rng.uniform(0.1, 0.3, len(binary))
    check_gradients(f, x, y, rtol=1e-7)


def test_remainder_at_zero(sim_device):
    @kernel
    def wrapped(x, out):
        out[0] = math.remainder(x[0], 3)

    assert shoal.grad(mapped(wrapped))(shoal.zeros(1))[0] == 1


def test_a_stencil_has_the_transposed_stencil(shoal_device):
    @kernel
    def smooth(u, v):
        i, j = global_id(0), global_id(1)
        if 0 < i < u.shape[0] - 1 and j > 0:
            v[i, j] = u[i, j] + 2 * u[i - 1, j] + 3 * u[i + 1, j - 1]

    g = np.arange(30, dtype=f32).reshape(5, 6)
    expected = np.zeros_like(g)
    for (di, dj), weight in {(0, 0): 1, (-1, 0): 2, (1, -1): 3}.items():
        expected[1 + di : 4 + di, 1 + dj : 6 + dj] += weight * g[1:4, 1:]
    np.testing.assert_array_equal(shoal.vjp(mapped(smooth), uniform(5, 6))[1](g)[0].numpy(), expected)


@shoal.struct
class Particle:
    position: vec3
    kind: i32


def test_structs_that_move_as_words(shoal_device):
    @kernel
    def push(particles: Array[Particle], moved: Array[Particle]):
        i = global_id()
        p = particles[i]
        moved[i] = p if i == 0 else Particle(p.position * shoal.length(particles[0].position) * p.kind, p.kind)

    def f(particles):
        moved = shoal.empty_like(particles)
        push[len(particles)](particles, moved)
        return moved[::-1].copy()["position"]

    particles = shoal.zeros(4, Particle)
    particles["position"][...], particles["kind"][...] = uniform(4, 3), np.arange(4, dtype=i32)
    check_gradients(f, particles)


def test_halves(shoal_device):
    @kernel
    def pairs(x, out):
        i = global_id()
        a, b = shoal.load(x, i // 2 * 2, 2)
        out[i] = a * b + x[0]

    x = np.arange(1, 7, dtype=f16)
    gradient = shoal.vjp(mapped(pairs), x)[1](np.ones(6, f16))[0]
    assert gradient.dtype == f16
    assert gradient.tolist() == [10, 2, 8, 6, 12, 10]


def test_slots_that_atomics_hand_out(shoal_device):
    @kernel
    def append(x, out, count):
        if x[global_id()] > 1:
            out[atomic.add(count, 0, 1)] = x[global_id()] ** 2

    x = uniform(300)

    def f(x):
        out = shoal.zeros(300)
        append[300](x, out, shoal.zeros(1, i32))
        return out

    out, pullback = shoal.vjp(f, x)
    host = x.numpy()
    np.testing.assert_allclose(pullback(out)[0].numpy(), np.where(host > 1, 2 * host**3, 0), rtol=1e-5)


def test_more_arrays_than_bindings(shoal_device):
    @kernel
    def many(a, b, c, d, e, g, out):
        i = global_id()
        for _ in range(2):
            out[i] = out[i] * a[i] + b[0] * c[i] + d[i] * e[i] * g[i]

    def f(*arrays):
        out = shoal.ones(20)
        many[20](*arrays, out)
        return out

    check_gradients(f, *[uniform(20, seed=seed) for seed in range(6)])


def test_a_deep_stack_grows_and_runs_in_batches(plain_device, monkeypatch):
    monkeypatch.setattr(launches, "MAX_STACK_BYTES", 8 << 10)

    @kernel
    def compound(x, out):
        i = global_id()
        value, k = 1.0, 0
        while k < 10 * i:
            value, k = value * x[i], k + 1
        out[i] = value

    gradient = shoal.vjp(mapped(compound), np.full(24, 1.01, f32))[1](np.ones(24, f32))[0]
    powers = 10 * np.arange(24)
    np.testing.assert_allclose(gradient, powers * 1.01 ** (powers - 1.0), rtol=1e-4)


@kernel
def pairs_by_component(x, out):
    i, total = global_id(), 0.0
    for j in range(2, len(x) - 1, 2):
        for c in range(2):
            total += math.sin(x[j + c] * x[i])
    out[i] = 2 * total


@kernel
def carried(x, out):
    total = 0.0
    for j in range(len(x)):
        total = total * 0.9 + x[j]
    out[global_id()] = total


def broadcast(x):
    return x.reshape(20, 2) * x[:2] / x[3]


@pytest.mark.parametrize(
    ("f", "moves"),
    [(mapped(all_pairs), True), (mapped(pairs_by_component), True), (broadcast, True), (mapped(carried), False)],
)
def test_what_a_whole_axis_reads_is_summed_by_a_transposed_kernel(plain_device, monkeypatch, f, moves):
    monkeypatch.setattr(interchange, "MIN_READERS", 20)
    monkeypatch.setattr(interchange, "_SHARE", range(3, 8))
    launches.adjoint_of.cache_clear()
    with shoal.profile() as profile:
        check_gradients(f, uniform(40))
    assert any(name.endswith("_transposed") for name in profile.kernels) == moves


@kernel
def pairs_amid_other_terms(x, out):
    i = global_id()
    own, total = math.sin(x[i]), 0.0
    if i % 3:
        own = own * x[i]
    for j in range(1, len(x)):
        if j != i:
            total += math.cos(own * x[j])
    out[i] = total + own * own + x[i]


@pytest.mark.parametrize(
    ("k", "splits"), [(all_pairs, True), (pairs_amid_other_terms, True), (carried, False)], ids=repr
)
def test_a_long_sum_is_split_among_threads(sim_device, monkeypatch, k, splits):
    monkeypatch.setattr(interchange, "MIN_READERS", 1)
    monkeypatch.setattr(summing_loops, "MIN_TRIPS", 4)
    launches.adjoint_of.cache_clear()
    with shoal.profile() as profile:
        check_gradients(mapped(k), uniform(19))
    assert any(name.endswith("_split") for name in profile.kernels) == splits


def test_the_gradient_of_a_scalar_that_a_million_threads_read(plain_device):
    count = 1 << (14 if plain_device.backend == "sim" else 20)
    x = shoal.full(count, 0.1)
    np.testing.assert_allclose(shoal.grad(lambda a: (x * a).sum())(2.0), count * 0.1, rtol=1e-5)


def test_the_gradients_of_a_row_that_many_threads_read(plain_device):
    x, y = (np.random.default_rng(seed).integers(0, 9, (20_000, 3)).astype(np.float32) for seed in range(2))
    a, b, rows = shoal.asarray(x), shoal.asarray(y), (shoal.ones(3), shoal.ones(3))
    with shoal.profile() as profile:
        found = shoal.grad(lambda rows: (a * rows[0] + b * rows[1]).sum())(rows)
    assert [each.tolist() for each in found] == [x.sum(0).tolist(), y.sum(0).tolist()]
    assert any(name.endswith("_totals") for name in profile.kernels)


def test_derivatives_chosen_in_a_kernel(sim_device):
    @kernel
    def chosen(x, out):
        v = x[global_id()]
        out[global_id()] = shoal.stop_gradient(v) * v + shoal.intrinsics.surrogate(np.floor(v), 3 * v)

    out, pullback = shoal.vjp(mapped(chosen), np.array([2.5], f32))
    assert (out[0], pullback(np.ones(1, f32))[0][0]) == (8.25, 5.5)


@kernel
def guarded_stencil(u, out):
    i, j = global_id(0), global_id(1)
    if 0 < i < u.shape[0] - 1 and j > 1:
        out[i, j] = u[i, j] * u[i - 1, j] + 3 * u[i + 1, j - 2]


@kernel
def periodic_and_clamped_stencil(u, out):
    i, j = global_id(0), global_id(1)
    rows, columns = u.shape
    out[i, j] += u[(i + 1) % rows, j] + 2 * u[i, max(j - 1, 0)] + 3 * u[i, min(j + 1, columns - 1)]


@kernel
def stencil_in_half_the_grid(u, out):
    i, j = global_id(0), global_id(1)
    out[i, j] = u[i, j] + 2 * u[i if j > 2 else 0, abs(j - 1)]


@pytest.mark.parametrize("k", [guarded_stencil, periodic_and_clamped_stencil, stencil_in_half_the_grid], ids=repr)
def test_a_stencil_is_gathered(plain_device, monkeypatch, k):
    monkeypatch.setattr(stencils, "MIN_THREADS", 0)
    launches.adjoint_of.cache_clear()
    with shoal.profile() as profile:
        check_gradients(mapped(k), uniform(7, 9))
    assert any(name.endswith("_gathered") for name in profile.kernels)
