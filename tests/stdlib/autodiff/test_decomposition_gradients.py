"""The derivatives of `svd` and `eigh`, where values repeat too, as they do in a body at rest."""

import numpy as np
import pytest

import shoal
from shoal import UnsupportedError, f32, f64, global_id, kernel, mat
from shoal.testing import check_gradients

RANDOM = np.random.default_rng(0).normal(size=(5, 5))
ROTATION = np.linalg.qr(RANDOM[:3, :3]).Q
REPEATED = [np.eye(3), ROTATION @ np.diag([2, 1, 1]) @ ROTATION.T, np.eye(3) + 1e-7 * RANDOM[:3, :3]]


def in_a_kernel(function):
    @kernel
    def apply(a, out):
        out[global_id()] = function(a[global_id()])

    def f(a):
        out = shoal.zeros_like(a)
        apply[len(a)](a, out)
        return out

    return f


def stack(matrices, dtype=f64):
    return shoal.asarray(np.array(matrices, dtype), mat(*matrices[0].shape, dtype))


def hencky_strain(m):
    u, s, vh = np.linalg.svd(m, full_matrices=False)
    return u @ np.diag(np.log(s)) @ vh


def exponential(m):
    w, v = np.linalg.eigh(m)
    return v @ np.diag(np.exp(w)) @ v.T


def scaled_by_values(m):
    return m * np.linalg.svdvals(m)[0] * np.linalg.eigvalsh(m @ m.T)[-1]


def eigenvectors(m):
    return np.linalg.eigh(m).eigenvectors


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (5, 3)])
def test_distinct_values(sim_device, shape):
    a = stack([RANDOM[: shape[0], : shape[1]]])
    check_gradients(in_a_kernel(lambda m: hencky_strain(m) + scaled_by_values(m)), a)


@pytest.mark.parametrize("function", [hencky_strain, exponential])
def test_repeated_values(sim_device, function):
    check_gradients(in_a_kernel(function), stack(REPEATED))


def test_repeated_values_in_single_precision(plain_device):
    cotangent = RANDOM[2:, 2:]
    _, pullback = shoal.vjp(in_a_kernel(hencky_strain), stack([np.eye(3), REPEATED[2]], f32))
    expected = (cotangent + cotangent.T) / 2
    np.testing.assert_allclose(pullback(stack([cotangent] * 2, f32))[0].numpy(), [expected] * 2, atol=3e-3)


def test_values_alone_are_not_moved_apart(sim_device):
    f = in_a_kernel(lambda m: np.diag((np.linalg.svd(m).S - 1) ** 2))
    assert not shoal.vjp(f, stack([np.eye(2)]))[1](stack([np.eye(2)]))[0].numpy().any()


def test_a_zero_matrix(sim_device):
    check_gradients(in_a_kernel(exponential), stack([np.zeros((2, 2))]))


def test_stored_vectors_are_refused_only_where_they_are_arbitrary(sim_device):
    f = in_a_kernel(eigenvectors)
    check_gradients(f, stack([RANDOM[:3, :3]]))
    _, pullback = shoal.vjp(f, stack([REPEATED[1]]))
    assert pullback(stack([np.ones((3, 3)) * [0, 0, 1]]))[0].numpy().any()
    with pytest.raises(UnsupportedError, match=r"(?s)repeated value.*np.linalg.eigh\(m\)"):
        pullback(stack([np.ones((3, 3))]))[0].numpy()


def scaled_vectors(m):
    u, s, _ = np.linalg.svd(m)
    return u @ np.diag(np.sqrt(s))


def projector(m):
    v = np.linalg.eigh(m).eigenvectors[:, 0]
    return np.outer(v, v)


def mixed_vectors(m):
    return m @ np.linalg.svd(m).Vh + 1


@pytest.mark.parametrize("function", [scaled_vectors, projector, mixed_vectors])
def test_whatever_is_stored_of_an_arbitrary_basis_is_refused(sim_device, function):
    f = in_a_kernel(function)
    assert shoal.vjp(f, stack([RANDOM[:2, :2]]))[1](stack([RANDOM[3:, 3:]]))[0].numpy().any()
    with pytest.raises(UnsupportedError, match="repeated value"):
        shoal.vjp(f, stack([np.eye(2)]))[1](stack([RANDOM[3:, 3:]]))[0].numpy()


def test_a_rotation_is_the_same_in_any_basis(sim_device):
    def rotation(m):
        r, _, vh = np.linalg.svd(m)
        if m[0, 0] > 0:
            r[:, 1] *= np.linalg.det(r) * np.linalg.det(vh)
        r = r @ vh
        if m[1, 1] > 0:
            r = 2 * r
        return r

    check_gradients(in_a_kernel(rotation), stack([np.eye(2)]))


def test_on_the_host_arbitrary_vectors_are_refused(sim_device):
    with pytest.raises(UnsupportedError, match=r"(?s)repeated value.*np.linalg.eigh\(m\)"):
        shoal.grad(lambda m: eigenvectors(m).sum())(np.eye(3))
