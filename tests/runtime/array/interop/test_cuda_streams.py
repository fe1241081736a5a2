"""The `cuda` device on PyTorch's, CuPy's and JAX's memory and streams. It needs an NVIDIA GPU."""

import gc
import os
import threading
import weakref

import numpy as np
import pytest
from support.tensors import equal, floats, saxpy, write_then_read

import shoal
from shoal import barrier, f32, global_id, kernel, local_id, shared

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
torch = pytest.importorskip("torch", reason="needs PyTorch, built for CUDA")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

N = 5000
_BUSY_CYCLES = 600_000_000


@pytest.fixture(autouse=True)
def cuda(monkeypatch):
    """The device, which no `with` or variable makes the default."""
    monkeypatch.delenv("SHOAL_DEVICE", raising=False)
    yield shoal.device("cuda")
    shoal.device("cuda").synchronize()


@pytest.fixture(params=["default", "side"])
def stream(request):
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side" else torch.cuda.default_stream()):
        yield torch.cuda.current_stream()


def ramp(n=N):
    return torch.arange(n, dtype=torch.float32, device="cuda")


def warm_then_busy(work):
    """Runs the work once to compile it, and again behind a long kernel, which it must not wait for."""
    work()
    torch.cuda.synchronize()
    torch.cuda._sleep(_BUSY_CYCLES)
    (busy := torch.cuda.Event()).record()
    result = work()
    assert not busy.query()
    return result


def test_a_launch_is_in_place_in_order_and_does_not_wait(stream):
    def work():
        x, y = ramp() + 1, torch.ones(N, 2, device="cuda")
        saxpy[N](2.0, x, y[:, 1])
        assert (x._version, y._version) == (0, 1)
        return y * 2

    equal(warm_then_busy(work).cpu(), np.stack([np.full(N, 2), 4 * floats(N) + 6], axis=1))


def test_a_library_call_is_too(stream, cuda):
    def work():
        keys, out = (N - ramp()).int(), torch.zeros(2 * N, dtype=torch.int32, device="cuda")[::2]
        assert shoal.inclusive_scan(keys, out=out) is out
        ordered = shoal.sort(keys)
        assert ordered.device is cuda
        return out + 0, torch.from_dlpack(ordered * 2) + 0

    sums, doubled = warm_then_busy(work)
    equal(sums.cpu(), np.arange(N, 0, -1).cumsum())
    equal(doubled.cpu(), 2 * np.arange(1, N + 1))


def test_arrays_follow_the_work_of_any_stream(stream, cuda):
    def work():
        total = shoal.zeros(N, device=cuda)
        saxpy[N](2.0, ramp(), total)
        return total + shoal.asarray(ramp()) + shoal.from_dlpack(ramp() * 3, copy=False)

    equal(warm_then_busy(work), 6 * floats(N))


def test_overlapping_tensors_are_one_memory_and_none_is_kept(cuda):
    t, seen = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")
    for _ in range(2):
        write_then_read[32](t[1:33], t[1:], seen)
    assert seen[:32].eq(7).all()
    write_then_read[64](t.zero_(), shoal.from_dlpack(t), seen.zero_())
    assert seen.eq(7).all()
    shoal.sort(t)
    cuda.synchronize()
    reference = weakref.ref(t)
    del t
    assert reference() is None


def test_a_tensors_memory_outlives_our_work_on_it(cuda):
    side = torch.cuda.Stream()
    for _ in range(2):
        with torch.cuda.stream(side):
            a = shoal.from_dlpack(ramp())
        torch.cuda._sleep(_BUSY_CYCLES)  # on the default stream, which our next command is behind
        copied = a + 0
        del a
        with torch.cuda.stream(side):
            _others = [torch.zeros(N, device="cuda") for _ in range(4)]
        equal(copied, floats(N))


def test_an_arrays_memory_outlives_their_work_on_it(cuda):
    with cuda:
        t = torch.from_dlpack(shoal.ones(N))
        t.clone()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(_BUSY_CYCLES)
            copied = t.clone()
        del t
        gc.collect()
        torch.from_dlpack(shoal.zeros(1))
        _others = [shoal.zeros(N) for _ in range(4)]
    torch.cuda.synchronize()
    assert copied.eq(1).all()


@pytest.mark.parametrize("is_warm", [True, False])
def test_torch_captures_launches_and_library_calls(cuda, is_warm):
    x, y, graph = ramp(), torch.zeros(N, device="cuda"), torch.cuda.CUDAGraph()
    scale = 3.0 + is_warm

    @kernel
    def scaled(x, y):
        y[global_id()] += x[global_id()] * scale

    def step():
        scaled[N](x + 1, y)
        return torch.from_dlpack(shoal.sort(y, descending=True) * 2) + 1

    if is_warm:
        step()
    with torch.cuda.graph(graph):
        result = step()
    y.zero_()
    others = [shoal.zeros(N, device=cuda) for _ in range(6)]
    for _ in range(2):
        graph.replay()
    equal(result.cpu(), 4 * scale * (floats(N)[::-1] + 1) + 1)
    assert not any(other.numpy().any() for other in others)


def test_a_capture_refuses_a_read_back_and_a_replays_error_is_raised(cuda):
    x, graph = ramp(8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        saxpy[9](1.0, x, torch.zeros(9, device="cuda"))
        with pytest.raises(ValueError, match="can't be captured"):
            shoal.reduce(x)
    cuda.synchronize()
    graph.replay()
    with pytest.raises(shoal.BoundsError):
        cuda.synchronize()


def test_another_thread_does_not_wait_for_this_ones_errors():
    x, y = ramp(), torch.zeros(N, device="cuda")

    def work():
        saxpy[N](1.0, x, y)
        thread = threading.Thread(target=saxpy[N], args=(1.0, x, y))
        thread.start()
        thread.join()

    warm_then_busy(work)
    equal(y.cpu(), 4 * floats(N))


def test_a_recording_and_a_profile_take_tensors():
    x, y = ramp(), torch.zeros(N, device="cuda")
    with shoal.record() as step, shoal.profile() as profile:
        saxpy[N](1.0, x, y)
    step.replay(4)
    equal(y.cpu(), 5 * floats(N))
    assert profile.bytes_allocated == 0 and profile.kernels["saxpy"].seconds > 0


def test_a_chosen_device_wins():
    with shoal.device("sim") as sim:
        assert shoal.sort(ramp(8)).device is sim


def test_torch_compile_breaks_its_graph_there():
    def step(x):
        y = x * 2
        saxpy[N](1.0, x, y)
        return y + 1

    equal(torch.compile(step, backend="eager")(ramp()).cpu(), 3 * floats(N) + 1)


def test_cupy_on_its_own_stream_and_beside_torch():
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.asarray(floats(N)), cupy.zeros(N, np.float32)
        for _ in range(2):
            saxpy[N](1.0, x[::-1], y)
        torch.cuda._sleep(_BUSY_CYCLES)
        saxpy[N](2.0, ramp(), y)
        equal(y.get(), 2 * N - 2)
        equal(cupy.from_dlpack(shoal.sort(x[::-1])).get(), floats(N))
        assert cupy.from_dlpack(shoal.from_dlpack(y[3:], copy=False)).data.ptr == y.data.ptr + 12
    equal(shoal.asarray(x), floats(N))


def test_jax_is_read_in_place(cuda):
    jax = pytest.importorskip("jax", reason="needs JAX")
    x, y = jax.device_put(floats(N)) + 1, shoal.zeros(N, device=cuda)
    with shoal.profile() as profile:
        saxpy[N](2.0, x, y)
    assert profile.bytes_allocated == 0
    equal(jax.dlpack.from_dlpack(y), 2 * floats(N) + 2)
    assert shoal.sort(x).device is cuda
    with pytest.raises(ValueError, match="writes to y, but that array is read-only"):
        saxpy[N](2.0, y, x)
    with pytest.raises(ValueError, match="out is read-only"):
        shoal.sort(y, out=x)


def test_arrays_past_4_gib(cuda):
    n = (5 << 30) // 4
    if torch.cuda.mem_get_info()[0] < 16 * n:
        pytest.skip("needs 20 GiB")
    t = torch.ones(n, device="cuda")
    t[-1] = 5
    y = shoal.zeros(n, device=cuda)
    saxpy[n](2.0, t, y)
    saxpy[3](1.0, t[-3:], y[-3:])
    equal(y[-4:], [2, 3, 3, 15])
    assert (y.max(), y.argmax()) == (15, n - 1)
    assert shoal.inclusive_scan(y.view(np.int32), shoal.maximum)[n - 1] == np.float32(15).view(np.int32)
    assert y.copy()[n - 1] == y[::-2][0] == 15
    del y
    cuda.trim()


def test_all_of_the_shared_memory(cuda):
    length = cuda.limits.max_shared_bytes // 4
    assert length > 12 << 10

    @kernel(group_size=256)
    def reverse(x):
        tile = shared(f32, length)
        for k in range(local_id(), length, 256):
            tile[k] = x[k]
        barrier()
        for k in range(local_id(), length, 256):
            x[k] = tile[length - 1 - k]

    x = ramp(length)
    reverse[256](x)
    equal(x.cpu(), floats(length)[::-1])
