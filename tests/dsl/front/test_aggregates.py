"""Vectors, matrices, structs, and the arrays that hold them."""

import numpy as np
import pytest

import shoal
from shoal import (
    Array,
    bitcast,
    bool_,
    cross,
    dot,
    f16,
    f32,
    global_id,
    i16,
    i32,
    i64,
    kernel,
    length,
    load,
    local,
    mat,
    mat2,
    normalize,
    store,
    u8,
    u32,
    vec,
    vec2,
    vec3,
    vec4,
)


@shoal.struct
class Body:
    position: vec3
    velocity: vec3
    force: vec3
    steps: u32 = 7

    def advance(self, dt):
        if dt < 0:
            return False
        self.position += self.velocity * dt
        self.steps += 1
        return True

    @property
    def speed(self):
        return length(self.velocity)

    @staticmethod
    def resting(where):
        return Body(position=where)

    def __add__(self, other):
        return Body(self.position + other.position, steps=self.steps + other.steps)


@shoal.struct
class Mixed:
    flag: bool_
    body: Body
    small: i16
    half: f16
    big: i64


def random(*shape):
    return np.random.default_rng(1).integers(-9, 9, shape).astype(f32)


def test_vectors_and_matrices(shoal_device):
    @kernel
    def geometry(a: Array[vec3], b: Array[vec3], m: Array[mat(2, 3)], k, out):
        i = global_id()
        u, v = a[i], b[i]
        out[i, 0] = vec4(cross(u, v), dot(u, v))
        out[i, 1] = vec4(m[i] @ u, (m[i] @ m[i].T)[1])
        u.zx = vec2(1, u[k[i]])
        u[k[i]] += 0.5
        out[i, 2] = vec4(u, m[i][1, k[i]])
        out[i, 3] = vec4(np.where(v > 0, v, -2 * v).zyx, length(normalize(abs(v) + 1)))
        a[i][k[i]] = 100

    a, b, m, k = random(5, 3), random(3, 5).T, random(5, 2, 3), np.array([0, 1, 2, 1, 0], i32)
    rows, before, out = np.arange(5), a.copy(), shoal.zeros((5, 4), vec4)
    geometry[5](a, b, m, k, out)
    u = before.copy()
    u[:, 2], u[:, 0] = 1, before[rows, k]
    u[rows, k] += 0.5
    expected = [
        np.c_[np.cross(before, b), (before * b).sum(1)],
        np.c_[np.einsum("nij,nj->ni", m, before), (m @ m.transpose(0, 2, 1))[:, 1]],
        np.c_[u, m[rows, 1, k]],
        np.c_[np.where(b > 0, b, -2 * b)[:, ::-1], np.ones(5)],
    ]
    np.testing.assert_allclose(out.numpy(), np.stack(expected, 1), rtol=1e-6)
    before[rows, k] = 100
    np.testing.assert_array_equal(a, before)


def test_structs_are_copied_and_methods_write_back(shoal_device):
    @kernel
    def step(items: Array[Mixed], extra: Body, dt: f32, out):
        i = global_id()
        copy = items[i].body
        copy.position.x = -1
        items[i].flag = items[i].body.advance(dt - i)
        items[i].small += 1
        items[i].half *= 2
        items[i].big <<= 33
        total = Body.resting(vec3(1)) + extra
        for _ in range(i):
            total.advance(0)
        out[i] = vec4(copy.speed, copy.position.x, total.position.y, total.steps)

    items = np.zeros(3, Mixed)
    items["body"]["velocity"], items["small"], items["half"], items["big"] = (3, 0, 4), -3, 1.5, 5
    out = shoal.zeros(3, vec4)
    step[3](items, Body(position=(0, 2, 0), steps=1), 1.5, out)
    assert items["body"]["position"].tolist() == [[4.5, 0, 6], [1.5, 0, 2], [0, 0, 0]]
    assert items["body"]["steps"].tolist() == [1, 1, 0]
    assert items[["flag", "small", "half", "big"]].tolist() == [(i < 2, -2, 3.0, 5 << 33) for i in range(3)]
    assert out.numpy().tolist() == [[5, -1, 3, 8 + i] for i in range(3)]


def test_layouts_are_numpys():
    assert np.dtype(Body).itemsize == 40
    assert np.dtype(Mixed) == np.dtype(
        [("flag", "?"), ("body", np.dtype(Body)), ("small", "i2"), ("half", "f2"), ("big", "i8")], align=True
    )
    assert np.dtype(vec(3, u8)) == np.dtype(("u1", 3))
    assert mat2(1, 2, 3, 4) @ vec2(1, 1) == vec2(3, 7)
    assert cross(vec3(1, 0, 0), vec3(0, 1, 0)) == vec3(0, 0, 1)


@pytest.mark.parametrize(("dtype", "count"), [(f32, 4), (u8, 16), (i64, 2), (f16, 6), (bool_, 4)])
def test_wide_loads_and_stores_at_every_alignment(shoal_device, dtype, count):
    @kernel
    def mirror(x, out):
        i = global_id()
        store(out, i * (count + 1), load(x, i, count)[::-1])

    data = (np.arange(40) % 7).astype(dtype)
    out = shoal.zeros(17 * (count + 1), dtype)
    mirror[17](shoal.asarray(data), out)
    expected = [[*data[i : i + count][::-1], 0] for i in range(17)]
    np.testing.assert_array_equal(out.numpy().reshape(17, -1), np.array(expected, dtype))


def test_views_flat_indices_and_local_arrays(shoal_device):
    @kernel
    def gather(x, out):
        i = global_id()
        counts = local(i32, (2, 100))
        row = x[0]
        for k in range(len(x)):
            if x[k, i] > row[i]:
                row = x[k]
            counts[k % 2, i] += k
        out[i, 0], out[i, 1], out[i, 2] = row[-1], x.flat[u32(i * 5)], x.T[i64(i), u8(1)]
        out[i, 3] = counts[1][i] + counts[0, 99] + x.size + bitcast(vec(4, u8)(1, 0, 0, 0), i32)

    x, out = random(4, 6).T, np.zeros((4, 4), f32)
    gather[4](x, out)
    expected = [(x[x[:, i].argmax(), -1], x.flat[i * 5], x[1, i], 9 + 24 + 1) for i in range(4)]
    np.testing.assert_array_equal(out, expected)


def test_a_run_time_index_into_a_vector_is_checked(shoal_device):
    @kernel
    def pick(k, out):
        out[0] = vec3(1, 2, 3)[k]

    with pytest.raises(shoal.BoundsError, match="index 3 is out of bounds for a vec3"):
        pick[1](3, np.zeros(1, f32))
