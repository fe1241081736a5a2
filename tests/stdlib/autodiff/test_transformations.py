"""`grad` and its relatives: arguments and results, custom rules, refusals, and the memory of a long tape."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from shoal import UnsupportedError, atomic, bitcast, f32, global_id, grad, i32, kernel, u32, value_and_grad, vjp
from shoal.runtime.autodiff import excerpts
from shoal.testing import check_gradients

pytestmark = pytest.mark.usefixtures("sim_device")
X = np.array([1, 2, 3], f32)


def test_gradients_come_in_the_form_of_the_arguments():
    def f(arrays, scale, power):
        return (arrays["host"] ** power * arrays["device"]).sum() * scale

    value, (arrays, scale) = value_and_grad(f, (0, 1))({"host": X, "device": shoal.asarray(X)}, 2.0, power=2)
    assert (type(value), value, type(scale), scale) == (f32, 72, f32, 36)
    assert (type(arrays["host"]), arrays["host"].tolist()) == (np.ndarray, [4, 16, 36])
    assert (type(arrays["device"]), arrays["device"].tolist()) == (shoal.Array, [2, 8, 18])


def test_the_function_writes_to_a_copy_and_aliases_are_apart():
    def f(a, b):
        a *= b
        return a.sum(), a[0]

    x = shoal.asarray(X)
    gradient, first = grad(f, has_aux=True)(x, x)
    assert (gradient.tolist(), first, x.tolist()) == ([1, 2, 3], 1, [1, 2, 3])


def test_a_constant_has_a_gradient_of_zero():
    assert grad(lambda x: shoal.ones(3).sum() + (x > 1).sum())(X).tolist() == [0, 0, 0]


def test_a_reduction_is_a_number_to_kernels_and_to_augmented_assignment():
    @kernel
    def scale(x, by: f32, plus):
        i = global_id()
        x[i] = x[i] * by if i else plus

    def f(x, a):
        total = before = x.sum()
        total += a
        scale[3](x, total * 2, before)
        return shoal.transform(x, lambda v: v * a if v > 7 else v / a).sum()

    scale[3](shoal.ones(3), 2.0, 1.0)  # so that there is a launcher that takes any number
    value, (by_x, by_a) = value_and_grad(f, (0, 1))(X, 2.0)
    assert (value, by_x.tolist(), by_a) == (163, [20.5, 52.5, 52.5], 98.5)


def test_a_pullback_can_be_called_again_after_the_arrays_have_changed():
    weights = shoal.asarray(X)
    out, pullback = vjp(lambda x: np.exp(x * weights), shoal.zeros(3))
    weights[...], out[...] = 0, 5
    assert [pullback(g)[0].tolist() for g in (X, np.ones(3))] == [[1, 4, 9], [1, 2, 3]]
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        pullback(X[:2])


def test_showing_and_rounding_lose_no_gradient():
    def f(x):
        assert (str(x), f"{x[0]:.1f}") == ("[1. 2. 3.]", "1.0")
        return x.sum() * math.ceil(x.max() / 2) * int(x[1]) * round(x[0] + 0.2)

    assert grad(f)(X).tolist() == [4, 4, 4]


def test_stop_gradient():
    assert grad(lambda x: (x * shoal.stop_gradient(x)).sum() * float(shoal.stop_gradient(x[1])))(X).tolist() == [
        2,
        4,
        6,
    ]


@shoal.custom_vjp
def clipped(x, limit):
    return x


clipped.defvjp(lambda x, limit: (x, limit), lambda limit, g: (np.clip(g, -limit, limit), None))


def test_custom_vjp():
    assert grad(lambda x: (clipped(x, 3.0) ** 2).sum() + x[0])(X).tolist() == [3, 3, 3]
    assert grad(lambda a: clipped(a, 3.0) * 7)(1.0) == 3
    assert clipped(X, 1.0) is X


def test_the_checker_finds_a_small_error():
    wrong = shoal.custom_vjp(lambda x: np.sin(x))
    wrong.defvjp(lambda x: (np.sin(x), x), lambda x, g: (g * np.cos(x) * 1.05,))
    for size in 3, 100:
        with pytest.raises(AssertionError, match="gradient for argument 0 is wrong"):
            check_gradients(wrong, shoal.asarray(np.linspace(0, 1, size, dtype=f32)))


@kernel
def flips_bits(x):
    x[global_id()] = bitcast(bitcast(x[global_id()], u32) ^ 1, f32)


@kernel
def takes_the_greatest(x):
    atomic.max(x, 0, x[1] * 2)


@kernel
def uses_the_old_sum(x):
    x[1] = atomic.add(x, 0, x[2])


@kernel
def doubles(x, out):
    out[global_id()] = x[global_id()] * 2


def squared(x):
    return x * x


def captures_its_input(x):
    f = shoal.custom_vjp(lambda y: y * x)
    f.defvjp(lambda y: (y * x, None), lambda _, g: (g,))
    return f(x)


@pytest.mark.parametrize(
    ("action", "reason", "line"),
    [
        (lambda x: float(x.sum()), "leaves the device", "float(x.sum())"),
        (lambda x: math.exp(x[0]), "leaves the device", "math.exp"),
        (lambda x: np.asarray(x[::2]), "leaves the device", "np.asarray"),
        (lambda x: np.from_dlpack(x), "leaves the device", "from_dlpack"),
        (lambda x: doubles[3](x, np.zeros(3, f32)), "NumPy array", "doubles[3]"),
        (lambda x: x.view(i32) + 1, "bits of f32 as i32", "x.view"),
        (lambda x: flips_bits[3](x), "bits of another", "bitcast"),
        (lambda x: takes_the_greatest[1](x), "atomic.max", "atomic.max(x"),
        (lambda x: uses_the_old_sum[1](x), "result of atomic.add", "x[1] = "),
        (lambda x: grad(shoal.sum)(x), "second derivatives", "grad(shoal.sum)"),
        (lambda x: ThreadPoolExecutor().submit(squared, x).result(), "another thread", "x * x"),
        (lambda x: shoal.vec2(0, -x[1]), "on the host here", "vec2(0"),
        (lambda x: shoal.reduce(x, init=x[0]), "on the host here", "init=x[0]"),
        (lambda x: shoal.nn.attention(x[None], x[None], x[None], scale=x[0]), "on the host here", "scale=x[0]"),
        (captures_its_input, "isn't an argument", "return f(x)"),
    ],
)
def test_what_has_no_derivative_is_refused_with_its_line(action, reason, line):
    with pytest.raises(UnsupportedError, match=reason) as caught:
        grad(lambda x: (action(x), x.sum())[1])(X)
    assert __file__ in str(caught.value)
    assert line in str(caught.value)
    assert grad(shoal.sum)(X).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(shoal.sum)(np.arange(3)), "has to hold floats"),
        (lambda: grad(lambda x: x)(X), "one real float"),
        (lambda: grad(lambda x: None)(X), "one real float"),
        (lambda: grad(shoal.sum, 1)(X), "argnums"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@kernel
def swing(angle, speed, dt):
    i = global_id()
    speed[i] -= dt * math.sin(angle[i])
    angle[i] += dt * speed[i]


@pytest.mark.parametrize("in_place", [True, False])
def test_a_long_simulation_is_checkpointed(in_place):
    steps, dt, pool, peak = 600, 0.01, shoal.device()._context.pool, 0
    size = 1024

    @shoal.custom_vjp
    def probe(x):
        return x

    def measure(_, g):
        nonlocal peak
        pool.collect()
        peak = max(peak, pool.used_bytes)
        return (g,)

    probe.defvjp(lambda x: (x, None), measure)

    def f(angle):
        speed = shoal.zeros(size)
        for step in range(steps):
            if not in_place:
                angle, speed = angle.copy(), speed.copy()
            swing[size](angle, speed, dt)
            angle = probe(angle) if step % 50 == 40 else angle
        return angle.sum()

    angle, speed, d_angle, d_speed = 1.0, 0.0, 1.0, 0.0
    for _ in range(steps):
        speed, d_speed = speed - dt * math.sin(angle), d_speed - dt * math.cos(angle) * d_angle
        angle, d_angle = angle + dt * speed, d_angle + dt * d_speed
    pool.collect()
    before = pool.used_bytes
    np.testing.assert_allclose(grad(f)(np.ones(size, f32)), d_angle, rtol=1e-3)
    assert 0 < peak - before < 150 * size * 4


@pytest.mark.parametrize(("rows", "copies"), [(41, 0), (16, 20)])
def test_a_trajectory_in_one_array_is_copied_only_if_its_rows_are_reused(monkeypatch, rows, copies):
    monkeypatch.setattr(excerpts, "MIN_BYTES", 0)

    @kernel
    def advance(u, now, then):
        i = global_id()
        u[then, i] = u[now, i] + 0.1 * math.sin(u[now, i - 1] * u[now, i + 1]) if 0 < i < u.shape[1] - 1 else 0

    def f(start):
        u = shoal.zeros((rows, 32), start.dtype)
        u[0] = start
        for step in range(40):
            advance[32](u, step % rows, (step + 1) % rows)
        return u[40 % rows].sum()

    start = shoal.asarray(np.linspace(0, 1, 32))
    with shoal.profile() as profile:
        grad(f)(start)
    assert copies <= profile.bytes_allocated // (rows * 32 * 8) - 2 < 2 * copies + 1
    check_gradients(f, start)


def test_components_of_a_single_element_carry_their_gradient():
    x = shoal.asarray(np.ones((2, 3), f32), shoal.vec3)
    assert grad(lambda x: x.sum().x * 2 + x[1][2])(x).tolist() == [[2, 0, 0], [2, 0, 1]]


def test_gradients_record_profile_and_show_their_source():
    x = shoal.asarray(X)

    def f(x):
        out = shoal.empty(3)
        doubles[3](x, out)
        return (out * x).sum()

    with shoal.record() as step:
        gradient = grad(f)(x)
    x *= 10
    step.replay()
    assert gradient.tolist() == [40, 80, 120]
    with shoal.profile() as profile:
        grad(f)(x)
    assert "doubles_adjoint" in str(profile)
    assert "out_adjoint" in grad(f).source("wgsl", x)


def test_a_replayed_recording_is_differentiated():
    state = shoal.zeros(3)
    with shoal.record() as step:
        state *= state

    def f(x):
        state[...] = x
        step.replay(2)
        return state.sum()

    assert grad(f)(X).tolist() == [4, 32, 108]


def test_a_recording_that_is_made_on_the_tape_holds_none_of_its_copies():
    def f(angle):
        speed = shoal.zeros_like(angle)
        with shoal.record() as step:
            swing[3](angle, speed, 0.5)
        step.replay(3)
        return angle

    check_gradients(f, X)


@pytest.mark.parametrize("override", [shoal.stop_gradient, lambda x: clipped(x, 1.0)])
def test_a_replay_that_would_ignore_a_chosen_gradient_is_refused(override):
    state = shoal.zeros(3)
    with shoal.record() as step:
        state *= override(state)

    def f(x):
        state[...] = x
        step.replay()
        return state.sum()

    with pytest.raises(UnsupportedError, match=r"(?s)a recording that holds.*step.replay"):
        grad(f)(X)
