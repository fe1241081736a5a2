"""The real libraries, on the CPU. They are too large to be development dependencies, so these run where installed."""

import numpy as np
import pytest
from support.tensors import equal, floats, saxpy, write_then_read

import shoal


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax", reason="needs JAX")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


def test_torch_tensors_are_read_and_written(torch, plain_device):
    y = torch.ones(5, 2)
    saxpy[5](torch.tensor(2.0), torch.arange(5.0), y[:, 1])
    equal(y, np.stack([np.ones(5), 2 * floats(5) + 1], axis=1))
    equal(shoal.sort(torch.tensor([3, 1, 2])), [1, 2, 3])
    equal(shoal.asarray(torch.tensor([True, False]).expand(2, 2)), [[True, False]] * 2)
    equal(torch.from_dlpack(shoal.arange(6).reshape(2, 3).T[::-1]).cpu(), [[2, 5], [1, 4], [0, 3]])


def test_torch_shares_memory_both_ways(torch, sim_device):
    a, t, seen = shoal.zeros(4), torch.zeros(4), shoal.zeros(4)
    write_then_read[4](torch.from_dlpack(a), a, seen)
    equal(seen, 7)
    shoal.from_dlpack(t, copy=False).fill(3)
    equal(t, 3)


def test_bfloat16_goes_both_ways(torch, plain_device):
    t = torch.linspace(-3, 3, 12).reshape(3, 4).bfloat16().T
    a = shoal.from_dlpack(t)
    assert a.dtype == shoal.bf16 and torch.equal(torch.from_dlpack(a * 3, device="cpu"), t * 3)


def test_what_torch_cannot_give_is_named(torch, sim_device):
    with pytest.raises(BufferError, match=r"x: .*detach"):
        saxpy[1](1.0, torch.ones(1, requires_grad=True), torch.ones(1))
    with pytest.raises(TypeError, match="no type for DLPack's type"):
        shoal.asarray(torch.ones(1).to(torch.float8_e5m2))
    with pytest.raises(TypeError, match="resolve_neg"):
        shoal.asarray(torch.tensor([1j]).conj().imag)


def test_jax_arrays_are_only_read(jax, sim_device):
    x, y = jax.numpy.arange(5.0), shoal.zeros(5)
    saxpy[5](2.0, x, y)
    equal(jax.dlpack.from_dlpack(y), 2 * floats(5))
    with pytest.raises(ValueError, match="read-only"):
        saxpy[5](2.0, y, x)
    shoal.from_dlpack(x).fill(0)
    equal(x, floats(5))


def test_the_operator_example(torch, capsys):
    import torch_operator

    torch_operator.main()
    assert capsys.readouterr().out == "gradcheck passed: True\n"


def test_a_function_with_several_results_and_constant_arguments(torch, sim_device):
    @shoal.torch.function
    def f(x, weights, *, power):
        x *= weights
        return {"total": (x**power).sum(), "order": shoal.argsort(x), "unused": x}

    x = torch.tensor([2.0, 1.0], requires_grad=True)
    results = f(x, torch.tensor([3.0, 1.0]), power=2)
    (results["total"] * 2).backward()
    assert (results["order"].tolist(), x.tolist(), x.grad.tolist()) == ([1, 0], [2, 1], [72, 4])


def replayed(array):
    with shoal.record() as step:
        array += 1
    return step.replay


@pytest.mark.parametrize("size", [4, 1 << 17])
def test_a_launch_moves_the_version_of_what_it_writes(torch, plain_device, size):
    weights, x, y = torch.ones(size, requires_grad=True), torch.ones(size), torch.ones(size)
    of_x, of_y = (weights * x).sum(), (weights * y).sum()
    saxpy[size](2.0, x, y.detach())
    of_x.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_y.backward()


@pytest.mark.parametrize(
    "prepare",
    [
        lambda a, t: lambda: saxpy[4](1.0, shoal.ones(4), a),
        lambda a, t: lambda: saxpy[4](1.0, shoal.ones(4), t),
        lambda a, t: lambda: shoal.cumsum(shoal.ones(4), out=a),
        lambda a, t: lambda: a.fill(0),
        lambda a, t: lambda: a.__setitem__(..., floats(4)),
        lambda a, t: lambda: a.__setitem__(..., shoal.ones(4)),
        lambda a, t: replayed(a),
    ],
)
def test_writing_through_a_shared_array_moves_the_version(torch, sim_device, prepare):
    t = torch.ones(4)
    a = shoal.from_dlpack(t, copy=False)
    write = prepare(a, t)
    for _ in range(3):
        before = t._version
        shoal.sum(a)
        assert t._version == before
        write()
        assert t._version > before


@pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`")
def test_torch_compile_breaks_its_graph_around_shoal(torch, plain_device):
    doubled, tuned = shoal.elementwise(lambda v: 2 * v), shoal.autotune(saxpy, group_size=[32])
    ones, count = shoal.ones(4), shoal.zeros(4)
    add_one = replayed(count)
    torch.compiler.reset()

    def step(x):
        y = x + 1
        saxpy[4](2.0, x, y)
        tuned[4](1.0, x, y)
        saxpy[4](1.0, ones, count)
        add_one()
        z = torch.from_numpy(doubled(shoal.sort(-y))) * float(shoal.sum(x))
        z = z + torch.from_dlpack(shoal.asarray(x) + shoal.from_dlpack(x)).cpu()
        return z + torch.from_numpy(shoal.cumsum(ones).numpy())

    compiled = torch.compile(step, backend="aot_eager")
    for start in range(3):
        x = torch.arange(4.0) + start
        equal(compiled(x), step(x))
    equal(count, 13)
