"""NumPy's linear algebra on the vectors and matrices of a kernel."""

import math

import numpy as np
import pytest

from shoal import Array, CompileError, f32, f64, global_id, i32, kernel, mat, mat3, vec, vec3


def on_device(function, *operands):
    """`function` of each matrix of the batch, in a kernel. NumPy's result for the first says what to expect."""
    first = function(*(operand[0] for operand in operands))
    shapes = [np.shape(part) for part in (first if isinstance(first, tuple) else (first,))]
    dtype, count = operands[0].dtype, len(operands[0])
    outputs = tuple(np.zeros(count, (dtype, shape)) for shape in shapes)
    types = tuple((vec, mat)[operand.ndim - 2](*operand.shape[1:], dtype) for operand in operands)

    @kernel
    def apply(inputs, outputs):
        i = global_id()
        results = function(*[read(x, i, of) for x, of in zip(inputs, types, strict=True)])
        for out, result in zip(outputs, results if isinstance(results, tuple) else (results,), strict=True):
            write(out[i] if out.ndim > 1 else out[i:], result if out.ndim > 1 else (result,))

    apply[count](operands, outputs)
    return outputs


def read(x, i, of):
    return of(*[x[i].flat[k] for k in range(math.prod(of().shape))])


def write(out, result):
    for r, row in enumerate(result):
        if out.ndim == 1:
            out[r] = row
        else:
            write_row(out[r], row)


def write_row(out, row):
    for c, number in enumerate(row):
        out[c] = number


def awkward(rows, columns, dtype):
    """Random matrices, then singular ones, ones with repeated values, and ones whose squares leave the type's range."""
    rng = np.random.default_rng(rows * columns)
    random, eye = rng.normal(size=(4, rows, columns)), np.eye(rows, columns)
    rotation = np.linalg.qr(rng.normal(size=(rows, rows)))[0]
    rank_one = np.outer(random[0, :, 0], random[0, 0])
    extreme = float(np.finfo(dtype).max) ** 0.8
    special = [0 * eye, eye, -eye[::-1], rotation @ eye, rank_one, 1 + 0 * eye, eye + 1e-6 * rank_one]
    return np.array([*random, *special, random[0] * extreme, random[1] / extreme], dtype)


def assert_close(actual, expected, like):
    """Within rounding error of the largest entry of each matrix of `like`."""
    scale = np.abs(like).reshape(len(like), -1).max(axis=1).astype(f64)
    error = np.abs(actual.astype(f64) - expected).reshape(len(like), -1).max(axis=1)
    assert (error <= 16 * max(like.shape[1:]) * np.finfo(actual.dtype).eps * scale).all(), error


def assert_orthonormal(columns):
    gram = columns.mT @ columns
    assert_close(gram, np.eye(gram.shape[-1]), np.ones_like(gram))


def check_svd(rows, columns, dtype):
    a = awkward(rows, columns, dtype)
    u, s, vh = on_device(lambda m: np.linalg.svd(m), a)
    assert_close(s, np.linalg.svd(a.astype(f64), compute_uv=False), a)
    assert_close((u[:, :, : s.shape[1]] * s[:, None]) @ vh[:, : s.shape[1]], a, a)
    assert_orthonormal(u)
    assert_orthonormal(vh)


def check_eigh(size, dtype):
    a = awkward(size, size, dtype)
    w, v = on_device(lambda m: np.linalg.eigh(m), a)
    assert_close(w, np.linalg.eigvalsh(a.astype(f64)), a)
    assert_close((v * w[:, None]) @ v.mT, np.tril(a) + np.tril(a, -1).mT, a)
    assert_orthonormal(v)


def check_qr(rows, columns, dtype):
    a = awkward(rows, columns, dtype)
    q, r = on_device(lambda m: np.linalg.qr(m), a)
    assert_close(q @ r, a, a)
    assert_orthonormal(q)
    assert not np.tril(r, -1).any()
    np.testing.assert_allclose(r[:6], np.linalg.qr(a[:6]).R, atol=1e-4)


def check_elimination(size, dtype):
    rng = np.random.default_rng(size)
    a = (rng.normal(size=(5, size, size)) / size + np.eye(size)[::-1]).astype(dtype)
    a[0] = np.eye(size)[::-1]
    b = rng.normal(size=(5, size)).astype(dtype)

    def everything(m, v):
        return np.linalg.det(m), np.linalg.inv(m), np.linalg.solve(m, v), np.linalg.cholesky(m @ m.T)

    expected = zip(*map(everything, a.astype(f64), b.astype(f64)), strict=True)
    for actual, wanted in zip(on_device(everything, a, b), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=500 * np.finfo(dtype).eps)


def test_decompositions_on_every_backend(plain_device):
    check_svd(3, 3, f32)
    check_eigh(5, f32)


@pytest.mark.parametrize(("rows", "columns", "dtype"), [(2, 2, f32), (2, 3, f64), (7, 5, f32)])
def test_other_shapes(sim_device, rows, columns, dtype):
    check_svd(rows, columns, dtype)
    check_qr(rows, columns, dtype)
    check_eigh(rows, dtype)
    check_elimination(rows + 2, dtype)


def test_the_largest_size(sim_device):
    a = np.random.default_rng(0).normal(size=(1, 16, 16)).astype(f32)
    u, s, vh = on_device(lambda m: np.linalg.svd(m), a)
    assert_close((u * s[:, None]) @ vh, a, a)


def test_the_determinant_of_a_singular_matrix_is_zero(sim_device):
    a = np.array([np.ones((5, 5)), np.zeros((5, 5)), np.diag([1, 0, 2, 3, 4])], f32)
    assert not on_device(lambda m: np.linalg.det(m), a)[0].any()


def test_norms_and_the_rest_are_numpys(sim_device):
    def everything(m, v):
        of_vector = [np.linalg.norm(v, order) for order in (None, 0, 1, 2, 3, np.inf, -np.inf)]
        of_matrix = [np.linalg.norm(m, order) for order in ("fro", "nuc", 1, -1, 2, np.inf)]
        made = np.eye(2, 3, 1), np.diag(v), np.diag(v, -1), np.diag(m), np.outer(v, m[:, 1]), m[::-1, 1:]
        named = np.linalg.svd(m).S, np.linalg.qr(m).R, np.linalg.eigh(m @ m.T, "U").eigenvalues
        return *of_vector, *of_matrix, *made, *named, np.trace(m), np.linalg.norm(m, 1, axis=0)

    m, v = np.array([[[1, -2, 3], [4, 0, 6]]], f32), np.array([[3, 0, -4]], f32)
    for actual, expected in zip(on_device(everything, m, v), everything(m[0], v[0]), strict=True):
        np.testing.assert_allclose(actual[0], expected, rtol=1e-5)


def test_a_column_can_be_chosen_and_assigned_at_run_time(plain_device):
    @kernel
    def double(m: Array[mat3], column: i32):
        m[0][:, column] = 2 * m[0][:, column] + (0, 0, 1)

    m = np.arange(9, dtype=f32).reshape(1, 3, 3)
    double[1](m, 1)
    assert m[0].tolist() == [[0, 2, 2], [3, 8, 5], [6, 15, 8]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: np.linalg.inv(mat(2, 3)()), "inv takes a square matrix"),
        (lambda: np.linalg.det(vec3()), "det takes a matrix"),
        (lambda: np.linalg.solve(mat3(), vec(2)()), "don't match for solve"),
        (lambda: np.eye(17), "sizes from 2 to 16"),
        (lambda: np.linalg.qr(mat3(), "raw"), "qr's mode is one of"),
        (lambda: mat3()[:1], "size below 2"),
        (lambda: vec3() + (1, 2), "shapes of vec3 and a tuple of 2 differ"),  # noqa: RUF005
    ],
)
def test_mistakes_are_named(sim_device, function, message):
    @kernel
    def call():
        function()

    with pytest.raises(CompileError, match=message):
        call[1]()
