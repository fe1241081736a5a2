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


def test_what_torch_cannot_give_is_named(torch, sim_device):
    with pytest.raises(BufferError, match=r"x: .*detach"):
        saxpy[1](1.0, torch.ones(1, requires_grad=True), torch.ones(1))
    with pytest.raises(TypeError, match="bfloat16"):
        shoal.asarray(torch.ones(1, dtype=torch.bfloat16))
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
    x, a = torch.randn(4, 3, requires_grad=True), torch.full((3,), 1.5, requires_grad=True)
    torch.library.opcheck(torch_operator.snake, (x, a))
