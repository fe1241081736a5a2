"""What fusion saves, when deferred work is queued, and what bounds it."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
import shoal.numpy
from shoal import CompileError, f16, f32, global_id, i32, u8, view
from shoal.pytest_plugin import as_default
from shoal.runtime.device.api import simulator
from shoal.runtime.device.deferral import MAX_DEFERRED
from shoal.runtime.device.hooks import CommandHook, only_hooks
from shoal.stdlib.core import expressions
from shoal.stdlib.core.tiled_map import TRANSPOSE

X, Y = np.arange(24, dtype=f32).reshape(4, 6), np.arange(24, dtype=f32).reshape(4, 6) % 5


@shoal.kernel
def clear(x):
    x.flat[global_id()] = 0


@pytest.mark.parametrize(
    "line",
    [
        lambda x, y: 2 * x + y * y - 1,
        lambda x, y: np.where(x > y, np.clip(x, 2, 9), 0.5).astype(i32),
        lambda x, y: (x * 2)[1:, ::2].T + (y - x[:1, :1]).reshape(8, 3)[:3],
        lambda x, y: x - abs(y[0]) * x[:, :1],
        lambda x, y: np.cumsum(x.ravel() - 1),
        lambda x, y: ((x - y[0]) ** 2).sum(axis=1),
    ],
)
def test_a_line_is_one_kernel_and_stores_only_its_result(sim_device, line):
    x, y = shoal.asarray(X), shoal.asarray(Y)
    with shoal.profile() as seen:
        result = line(x, y)
    np.testing.assert_array_equal(result.numpy(), line(X, Y), strict=True)
    assert seen.launches == 1
    assert seen.bytes_allocated < result.nbytes + X.nbytes


def pendulum(q, p, w):
    p = p - 0.01 * np.sin(q)
    return q + 0.01 * p, p, w


def lorenz(x, y, z):
    return x + 0.01 * (y - x), y + 0.001 * (x * (28 - z) - y), z + 0.001 * (x * y - 8 / 3 * z)


def adam(w, m, v):
    g = np.tanh(w) + 0.1 * w
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return w - 0.01 * m / (np.sqrt(v) + 1e-8), m, v


@pytest.mark.parametrize("step", [pendulum, lorenz, adam])
def test_a_loop_needs_few_kernels_and_repeats_little(sim_device, monkeypatch, step):
    def run():
        formulas.clear()
        state = [shoal.asarray(X[k]) for k in range(3)]
        for _ in range(30):
            state = step(*state)
        return [x.tolist() for x in state], sum(len(formula.steps) for formula in formulas)

    formulas, launch = [], expressions._map
    monkeypatch.setattr(expressions, "_map", lambda formula, *rest: (formulas.append(formula), launch(formula, *rest)))
    with only_hooks(CommandHook()):  # which defers nothing
        wanted, steps = run()
    with shoal.profile():  # under which no launch is replayed unseen
        found, fused_steps = run()
    assert found == wanted
    assert len(set(formulas)) <= 10 and len(formulas) < steps / 4 and fused_steps < 2.5 * steps


def test_a_reader_of_a_stored_result_keeps_its_value_when_that_is_overwritten(sim_device):
    x = shoal.asarray(X)
    long = (((x + 1) * 2 + 3) * 4 + 5) * 6 + 7
    first, second = long * 2, long * 3
    assert long._storage in first._storage.computation.storages()
    long[...] = 0
    assert (first.tolist(), second.tolist()) == ((96 * X + 314).tolist(), (144 * X + 471).tolist())


def test_a_line_has_one_adjoint(sim_device):
    x, y = shoal.asarray(X), shoal.asarray(Y)
    with shoal.profile() as seen:
        _, pullback = shoal.vjp(lambda x: 2 * x + y * x * x - 1, x)
        (gradient,) = pullback(shoal.ones_like(x))
    assert gradient.tolist() == (2 + 2 * X * Y).tolist()
    assert sum(timing.launches for name, timing in seen.kernels.items() if "adjoint" in name) == 1


def test_assignments_and_updates_take_the_expression(sim_device):
    x, y, out = shoal.asarray(X), shoal.asarray(Y), shoal.zeros((4, 6))
    with shoal.profile() as seen:
        out[1:] = x[:-1] * 2 + 1
        out += y * y
    assert (seen.launches, seen.bytes_allocated) == (2, 0)
    assert out.tolist() == (np.vstack([0 * X[:1], X[:-1] * 2 + 1]) + Y * Y).tolist()


def test_each_step_keeps_its_type_and_rounding(shoal_device):
    x, small = shoal.asarray([1.0, 3.0, 1 + 2**-12], f32), shoal.asarray([200, 7, 0], u8)
    assert ((x + 1e8) - 1e8).tolist() == [0, 0, 0]
    assert (x * x - x * x.copy()).tolist() == [0, 0, 0]
    assert (x.astype(f16).astype(f32) + (small + 100) // 2).tolist() == [23, 56, 51]


def test_errors_are_raised_at_their_line(sim_device):
    x, k = shoal.asarray(X) + 1, shoal.arange(6).astype(u8) + 1
    for _ in range(2):
        for error, line in [
            (ValueError, lambda: x + x.T),
            (TypeError, lambda: x & 1),
            (OverflowError, lambda: k + 256),
            (CompileError, lambda: x * 1e39),
            (ValueError, lambda: k**-1),
        ]:
            with pytest.raises(error):
                line()
        assert (k + 255).tolist() == [0, 1, 2, 3, 4, 5]
        assert ((x * 1e30)[0, 0], (k**5)[1]) == (f32(1e30), 32)


@pytest.mark.parametrize("queue", [shoal.asarray, clear[1], lambda a: a.device.synchronize()])
def test_what_queues_the_work(sim_device, queue):
    x = shoal.asarray(X)
    with shoal.profile() as seen:
        result = x + 1
        x * 3  # which nobody can reach
        assert seen.launches == 0
        queue(result)
        launches = seen.launches
    assert launches == seen.launches > 0


def test_work_belongs_to_the_block_and_the_thread_that_named_it(sim_device):
    x, made = shoal.ones(4), []
    before = x + 1
    with shoal.record() as step:
        other = threading.Thread(target=lambda: made.append(x + 2))
        other.start()
        other.join()
        x += made[0] * 0 + 1
        inside = x * 10
    late = x + 0
    step.replay()
    assert [a[0] for a in (before, made[0], late, x, inside)] == [2, 3, 2, 3, 30]


def test_shared_memory_is_read_before_its_owner_can_change_it(plain_device):
    host = np.ones(1 << 16, f32)
    shared, own = shoal.from_dlpack(host), shoal.asarray(host)
    results = [shared * 2, own * 2]
    host += 1
    exported = np.from_dlpack(own)
    results.append(own * 2)
    exported += 1
    assert all((result.numpy() == 2).all() for result in results)


@pytest.mark.parametrize(
    "line",
    [
        lambda a: a.copy(),
        lambda a: a[::2].astype(f32),
        lambda a: np.where([True] * 4, a, 0),
        lambda a: view.map(a, lambda v: v * 2) + 1,
        lambda a: shoal.empty(4).fill(a),
        lambda a: a[:, None] @ a[None],
        lambda a: shoal.numpy.asarray(a) @ a,
    ],
)
def test_lines_that_are_never_deferred_wait_for_shared_memory_too(sim_device, monkeypatch, line):
    own, shared, waits = shoal.ones(4), shoal.ones(4), []
    np.from_dlpack(shared)
    monkeypatch.setattr(sim_device._context, "wait", lambda: waits.append(1))
    line(own)
    assert not waits
    line(shared)
    assert waits


def test_a_function_that_writes_to_an_operand_of_its_input_reads_the_old_values(sim_device):
    for _ in range(4):
        x = shoal.arange(8)
        pairs = x[::-1] * 2, view.iota(8)
        result = shoal.transform(pairs, lambda v, i: v + shoal.atomic.add(x, i, 100))  # noqa: B023
        assert (result.tolist(), x[0]) == ([14 - k for k in range(8)], 100)


def test_an_in_place_operator_rebinds_a_view(sim_device):
    total = view.iota(3)
    total += shoal.ones(3)
    assert total.tolist() == [1, 2, 3]


def test_the_setting_turns_it_off(monkeypatch):
    monkeypatch.setenv("SHOAL_FUSE", "0")
    x = shoal.ones(4, device=simulator())
    with shoal.profile() as seen:
        result = 2 * x + 1
    assert (seen.launches, result[0]) == (2, 3)
    monkeypatch.undo()
    with shoal.profile() as seen:
        result = 2 * x + 1
    assert seen.launches == 1


def test_a_failed_evaluation_loses_nothing(sim_device, monkeypatch):
    x = shoal.ones(4)
    result = x + 1

    def interrupted(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(expressions, "store", interrupted)
        with pytest.raises(KeyboardInterrupt):
            clear[4](x)
    clear[4](x)
    assert (result[0], x[0]) == (2, 0)


def test_long_chains_and_many_operands_are_cut(on_portable_sim):
    total, first = shoal.zeros(3, i32), shoal.ones(3, i32)
    gone = weakref.ref(first._storage)
    total = total + first
    del first
    for k in range(20):
        total = total + shoal.full(3, k)
    assert gone() is None
    for _ in range(1000):
        total = -total
    assert shoal.sum(total) == 3 * 191


def test_a_call_whose_expressions_together_need_too_many_bindings(on_portable_sim):
    a, b, c, d, e, f, g, h = (shoal.full(4, k) for k in range(1, 9))
    combine = shoal.elementwise(lambda p, q, r: p * q + r)
    shift = shoal.elementwise(lambda v: v + d[0] + e[0] + f[0] + g[0])
    for _ in range(3):  # the third call is a replay
        assert combine(a + b + c, d + e + f, g + h).tolist() == [105] * 4
        assert shift(a + b + c).tolist() == [28] * 4


def test_deferred_arrays_keep_little_alive():
    device = simulator(sanitize=False)
    few = [shoal.empty(8, device=device) + 1 for _ in range(3 * MAX_DEFERRED)]
    assert len(device._context.deferred) <= MAX_DEFERRED
    slices = [shoal.empty(4 << 20, device=device)[:4] + 1 for _ in range(12)]
    gc.collect()
    device._context.pool.collect()
    assert device._context.pool.used_bytes < 100 << 20
    assert len(few + slices) == 108


def test_threads_that_race_see_whole_states(sim_device):
    """Whenever a line runs, `pair` is two equal numbers; a deferred read that came late would see others."""
    pair, errors = shoal.zeros(2, i32), []

    def read():
        for _ in range(40):
            doubled = pair * 2
            errors.extend((doubled + 1 - doubled.copy()).numpy() - 1)
            errors.append(int(shoal.sum(doubled - 0)) - 2 * int(doubled[0]))

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    while any(reader.is_alive() for reader in readers):
        pair += 1
    assert len(errors) == 240 and not any(errors)


def test_views_have_operators_and_reshape(sim_device):
    x, scale = shoal.asarray(X), 2
    with shoal.profile() as seen:
        total = shoal.reduce((view.iota(24).reshape(4, -1) * 2 + 1) * view.reverse(x) - np.sqrt(view.constant(4.0, 6)))
    assert total == ((2 * X + 1) * X[::-1] - 2).sum()
    assert seen.launches == 1 and seen.bytes_allocated < X.nbytes
    backwards, scaled = view.reverse(x) + 0, -view.map(x, lambda v: v * scale)
    x[...], scale = 0, 3
    assert backwards.tolist() == X[::-1].tolist() and scaled.tolist() == (-2 * X).tolist()
    assert view.iota(6).reshape(2, 3).reshape(3, 2).numpy().tolist() == [[0, 1], [2, 3], [4, 5]]
    assert (view.iota(2, 0.1) == shoal.asarray([0.1, 1.1], np.float64)).all() and view.iota(5).sum() == 10
    with pytest.raises(ValueError, match="can't reshape"):
        view.iota(5).reshape(2, -1)
    with pytest.raises(OverflowError):
        view.iota(5) + 2**40


@pytest.mark.parametrize("spec", ["sim", "vulkan"])
def test_transposed_operands_go_through_tiles(spec, request):
    data = np.random.default_rng(0).integers(0, 99, (5, 21, 11)).astype(u8)
    for _ in as_default(spec, request.config):
        a, b = shoal.asarray(data), shoal.asarray(data.transpose(0, 2, 1).copy(), f32)
        with TRANSPOSE.override("gpu", tile=8, rows=2, min_size=1), shoal.profile() as seen:
            found = a[0].T.copy(), a.T.copy(), a.transpose(0, 2, 1) * b[0, 0, 1, ...] + b - 1
        assert seen.kernels.keys() == {"map_tiles"}
        swapped = data.transpose(0, 2, 1)
        for result, wanted in zip(found, (data[0].T, data.T, swapped * (f32(swapped[0, 0, 1]) + 1) - 1), strict=True):
            np.testing.assert_array_equal(result.numpy(), wanted, strict=True)


def on_another_thread(function, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, x).result()


@pytest.mark.parametrize(
    "escape",
    [
        lambda y: y.numpy(),
        np.from_dlpack,
        lambda y: on_another_thread(lambda y: y + 1, y),
        lambda y: on_another_thread(lambda y: y.numpy(), y),
    ],
)
def test_a_deferred_array_cannot_escape_the_tape(sim_device, escape):
    with pytest.raises(shoal.UnsupportedError, match=r"leaves the device|another thread"):
        shoal.grad(lambda x: (escape(x * 2), x.sum())[1])(shoal.ones(4))


def test_a_deferred_array_has_the_gradient_of_its_own_line(sim_device):
    def loss(x):
        before_pause = x * 3
        constant = shoal.stop_gradient(before_pause)
        before_upload = x * x
        x[:] = np.zeros(2, f32)
        return (before_pause * constant + before_upload + x).sum()

    assert shoal.grad(loss)(shoal.asarray([1.0, 2.0])).tolist() == [11, 22]
