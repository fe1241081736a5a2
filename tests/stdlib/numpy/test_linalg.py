"""`shoal.numpy.linalg` against NumPy's. Factors that aren't unique are checked by the equations that define them."""

import numpy as np
import pytest

import shoal
import shoal.numpy as xp
from shoal.stdlib.algorithms.linalg.workspace import LINALG
from shoal.testing import check_gradients

both_kinds = pytest.mark.parametrize("dtype", [np.float32, np.complex128])


def noise(shape, dtype=np.float32, seed=0):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def adjoint(a):
    return a.conj().mT


def well_conditioned(shape, dtype=np.float32):
    return noise(shape, dtype) + 3 * np.sqrt(shape[-1], dtype=dtype) * np.eye(shape[-1], dtype=dtype)[::-1]


def assert_close(found, expected):
    """Within a few dozen roundings of the largest element."""
    found, expected = np.asarray(found), np.asarray(expected)
    slack = 40 * np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, slack * np.abs(expected[np.isfinite(expected)]).max(initial=0))


def on_device(name, *args, **named):
    """The results as a list of NumPy arrays, after checking their types and shapes against NumPy's; and NumPy's."""
    found = getattr(xp.linalg, name)(*[xp.asarray(x) if type(x) is np.ndarray else x for x in args], **named)
    expected = getattr(np.linalg, name)(*args, **named)
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    found, expected = (list(x) if isinstance(x, tuple) else [x] for x in (found, expected))
    assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in map(np.asarray, expected)]
    return [x.numpy() for x in found], expected


def check(name, *args, **named):
    for found, expected in zip(*on_device(name, *args, **named), strict=True):
        assert_close(found, expected)


def check_orthonormal(q):
    assert_close(adjoint(q) @ q, np.broadcast_to(np.eye(q.shape[-1]), (*q.shape[:-2], q.shape[-1], q.shape[-1])))


def check_eigh(a):
    (w, v), expected = on_device("eigh", a)
    assert_close(w, expected[0])
    assert_close(v * w[..., None, :] @ adjoint(v), a)
    check_orthonormal(v)


def check_svd(a, full_matrices=True):
    (u, s, vh), expected = on_device("svd", a, full_matrices)
    assert_close(s, expected[1])
    assert_close(u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :], a)
    check_orthonormal(u)
    check_orthonormal(adjoint(vh))


def check_eig(a):
    (w, v), expected = on_device("eig", a)
    assert_close(np.sort(w), np.sort(expected[0]))
    assert_close(a @ v, v * w[..., None, :])
    assert_close(np.linalg.norm(v, axis=-2), np.ones(w.shape))


@both_kinds
@pytest.mark.parametrize("shape", [(2, 1, 3, 3), (0, 0), (0, 3, 3)])
def test_square_matrices(sim_device, shape, dtype):
    a = well_conditioned(shape, dtype)
    for name in ("inv", "det", "slogdet"):
        check(name, a)
    check("solve", a, noise(shape[-1:], dtype))
    check("solve", a, noise((shape[-1], 2)))
    check("matrix_power", a, -3)
    for upper, triangle in ((False, np.tril), (True, np.triu)):
        check("cholesky", triangle(a @ adjoint(a)), upper=upper)
        check("eigvalsh", a, "U" if upper else "L")
    check_eigh(a + adjoint(a))
    check_eig(noise(shape, dtype))


@both_kinds
@pytest.mark.parametrize("shape", [(2, 5, 4), (1, 3), (3, 0)])
def test_rectangular_matrices(sim_device, shape, dtype):
    a = noise(shape, dtype)
    for mode in ("reduced", "complete", "r", "raw"):
        check("qr", a, mode)
    check_svd(a)
    check("pinv", a)
    check("matrix_rank", a)
    if a.ndim == 2:
        check("lstsq", a, noise(shape[:1], dtype, seed=1))


@pytest.mark.parametrize(("like", "dtype"), [("gpu", np.float32), ("emulated", np.complex64)])
def test_blocks_panels_and_their_edges(sim_device, like, dtype):
    a = well_conditioned((40, 40), dtype)
    with LINALG.override(like, block=36, min_matmul_depth=36):
        check("solve", a, noise((40, 3), dtype))
        check("cholesky", a @ adjoint(a))
        check("qr", noise((36, 34), dtype))


def test_a_tall_panel_finds_a_repeated_row(sim_device):
    a = noise((11, 11))
    with LINALG.override("gpu", group_sizes=(4,)):
        check("inv", well_conditioned((11, 11)))
        a[9] = a[2]
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            xp.linalg.inv(a)


def test_factorisations_on_every_driver(plain_device):
    a = well_conditioned((2, 5, 5))
    check("det", a)
    check("cholesky", a @ a.mT)


@both_kinds
def test_many_small_systems(sim_device, dtype):
    a = well_conditioned((9, 4, 4), dtype)
    with LINALG.override(min_register_batch=8):
        check("inv", a)
        a[5, 1] = a[5, 3]
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            xp.linalg.inv(a)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_deficient_ranks_and_repeated_eigenvalues_at_any_scale(sim_device, scale):
    low_rank = noise((5, 2)) @ noise((5, 2)).T
    for a in (np.zeros((4, 4)), np.ones((4, 4)), np.diag([1, -1, 1, 0]), low_rank):
        a = (a * scale).astype(np.float32)
        check_eigh(a)
        check_svd(a, full_matrices=False)
        check("matrix_rank", a)


def test_eigenvalues_of_awkward_matrices(sim_device):
    for a in (np.roll(np.eye(4), 1, 0), np.triu(np.ones((3, 3))), np.zeros((2, 2)), np.array([[1.0, 2], [3, 4]])):
        check_eig(a)


def test_determinants_at_the_ends_of_the_range(sim_device):
    for diagonal in ([1e30, 1e30, 1e-30, 1e-30], [1, 0, 2, 3], [1, -2, 2, 3]):
        a = np.diag(diagonal).astype(np.float32)
        check("det", a)
        assert float(xp.linalg.slogdet(a).sign) == np.linalg.slogdet(a).sign


def test_norms_and_condition_numbers(sim_device):
    a = well_conditioned((2, 3, 3), np.complex64)
    check("norm", a, keepdims=True)
    check("norm", np.arange(5))
    for order in (None, 0, 1, 3, -1, np.inf, -np.inf):
        check("norm", a, order, 1)
    check("vector_norm", a, axis=(0, 2), ord=1, keepdims=True)
    for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
        check("norm", a, order, (2, 0), True)
        check("cond", a, order)
    check("cond", np.ones((2, 2), np.float32), 1)


def test_products_and_tensors(sim_device):
    a, v = well_conditioned((4, 4)), noise((4,))
    check("multi_dot", [v, a, a[:, :2], a[:2]])
    check("matrix_power", np.array([[1, 1], [1, 0]]), 11)
    check("solve", a, noise((3, 4, 2)))
    check("tensorinv", a.reshape(2, 2, 4))
    check("tensorsolve", a.reshape(4, 2, 2), v)
    check("cross", a[:, :3], v[:3])
    check("outer", v, v)
    check("trace", a, offset=1)
    check("diagonal", a, offset=-1)
    assert set(np.linalg.__all__) <= set(xp.linalg.__all__)


def test_numpy_dispatches_plain_arrays(sim_device):
    a = shoal.asarray([[2, 1], [1, 2]])
    values, vectors = np.linalg.eigh(a)
    assert (type(vectors), values.dtype, values.tolist()) == (shoal.Array, np.float32, [1, 3])
    assert np.linalg.det(a) == np.float32(3)


def test_gradients_are_right_or_refused(sim_device):
    check_gradients(lambda a: np.linalg.inv(a).sum(), shoal.asarray(np.array([[1.0, 2], [1, 4]])))
    for function in (np.linalg.det, lambda a: np.linalg.qr(a).R.sum()):
        with pytest.raises(shoal.UnsupportedError):
            shoal.grad(function)(shoal.ones((2, 2)))


def test_a_replay_reports_a_singular_matrix(sim_device):
    a, b = shoal.asarray([[2.0, 0], [0, 4]]), shoal.ones(2)
    with shoal.record() as recording:
        x = np.linalg.solve(a, b)
    recording.replay()
    assert x.tolist() == [0.5, 0.25]
    a[...] = 0
    recording.replay()
    with pytest.raises(ValueError, match="Singular"):
        x.numpy()


@pytest.mark.parametrize(
    ("name", "a", "message"),
    [
        ("inv", [[1, 2], [2, 4]], "Singular"),
        ("cholesky", [[1, 2], [2, 1]], "not positive definite"),
        ("svd", [[1, np.nan], [2, 1]], "did not converge"),
        ("eig", [[1, np.inf], [2, 1]], "infs or NaNs"),
        ("det", [[1, 2]], "square"),
        ("qr", [1, 2], "two-dimensional"),
    ],
)
def test_errors_are_numpys(sim_device, name, a, message):
    for _ in range(3):  # the third call is a replay
        with pytest.raises(np.linalg.LinAlgError, match=message):
            getattr(xp.linalg, name)(a)


@pytest.mark.parametrize(
    ("name", "n", "value"), [("inv", 2, 0), ("inv", 20, 0), ("cholesky", 2, 0), ("svd", 2, np.nan), ("eig", 2, np.inf)]
)
def test_several_bad_matrices_raise_one_error(sim_device, name, n, value):
    count = 600 if n == 2 else 3  # enough for several groups
    with LINALG.override(min_register_batch=8), pytest.raises(np.linalg.LinAlgError):
        getattr(xp.linalg, name)(xp.full((count, n, n), value, np.float32))
