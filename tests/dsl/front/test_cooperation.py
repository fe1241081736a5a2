"""Shared memory, barriers, atomics and shuffles."""

import numpy as np
import pytest

import shoal
from shoal import (
    atomic,
    barrier,
    f16,
    f32,
    global_id,
    global_size,
    group_count,
    group_id,
    group_size,
    i32,
    i64,
    kernel,
    local_id,
    shared,
    subgroup,
    u8,
    u32,
    vec2,
)


def test_a_tiled_transpose(shoal_device):
    @kernel(group_size=(4, 8))
    def transpose(x, out, ids):
        tile = shared(x.dtype, (4, 9))
        i, j, row, column = global_id(0), global_id(1), local_id(0), local_id(1)
        if i < x.shape[0] and j < x.shape[1]:
            tile[row, column] = x[i, j]
        barrier()
        column, row = divmod(row * group_size(1) + column, 4)
        i, j = group_id(0) * 4 + row, group_id(1) * 8 + column
        if i < x.shape[0] and j < x.shape[1]:
            out[j, i] = tile[row, column]
        if i == 0 and j == 0:
            ids[0], ids[1], ids[2] = group_count(0), group_count(-1), global_size(1)

    x = np.arange(10 * 13, dtype=u8).reshape(10, 13)
    out, ids = np.zeros((13, 10), u8), np.zeros(3, i32)
    transpose.cover[x.shape](x, out, ids)
    np.testing.assert_array_equal(out, x.T)
    assert ids.tolist() == [3, 2, 16]


def test_uniform_exits_and_loops_around_barriers(shoal_device):
    @kernel(group_size=16)
    def rotate(rounds, out):
        ring, t = shared(i32, 16), local_id()
        if rounds[group_id()] < 0:
            return
        value = t
        for k in range(100):
            if k == rounds[group_id()]:
                break
            ring[t] = value
            barrier()
            value = ring[(t + 1) % 16]
            barrier()
        out[group_id(), t] = value

    rounds, out = np.array([3, -1, 0, 17], i32), np.zeros((4, 16), i32)
    rotate.groups[4](rounds, out)
    np.testing.assert_array_equal(out, (np.arange(16) + rounds[:, None]) % 16 * (rounds[:, None] >= 0))


def test_atomics(shoal_device):
    @kernel(group_size=32)
    def contend(whole, real, pairs, tickets):
        i, mine = global_id(), shared(f32, 1)
        if local_id() == 0:
            mine[0] = 0
        barrier()
        atomic.add(mine, 0, 0.5)
        tickets[i] = atomic.add(whole, (0, 0), 1)
        atomic.sub(whole, (0, 1), i)
        atomic.min(whole, (0, 2), -i)
        atomic.or_(whole, (1, 0), 1 << i % 8)
        atomic.xor(whole, (1, 1), i + 1)
        if atomic.cas(whole, (1, 2), 0, 9) == 0:
            atomic.add(whole, (1, -1), 1)
        atomic.max(real, 0, f32(i) - 100)
        atomic.add(pairs, i % 2, vec2(1, i))
        barrier()
        if local_id() == 0:
            atomic.add(real, 1, mine[0])

    whole, real, tickets = np.zeros((2, 4), i32), np.array([-np.inf, 0], f32), np.zeros(64, i32)
    pairs = shoal.zeros(2, vec2)
    contend[64](whole, real, pairs, tickets)
    assert whole.tolist() == [[64, -2016, -63, 0], [255, 64, 9, 1]]
    assert real.tolist() == [-37, 32]
    assert pairs.numpy().tolist() == [[32, 992], [32, 1024]]
    assert sorted(tickets) == list(range(64))


@kernel
def wide_atomics(x):
    atomic.add(x, 0, i64(1) << 33)
    atomic.max(x, 1, i64(global_id()) << 32)


@kernel
def ordered(x, order: shoal.Const[str]):
    atomic.fence(order)
    atomic.add(x, 0, 1, order=order)


@pytest.mark.parametrize(
    ("feature", "launch", "expected"),
    [
        ("atomic_i64", lambda x: wide_atomics[8](x.view(i64)), [0, 16, 0, 7]),
        ("atomic_order", lambda x: ordered[8](x, "acq_rel"), [8, 0, 0, 0]),
        ("atomic_seq_cst", lambda x: ordered[8](x, "seq_cst"), [8, 0, 0, 0]),
    ],
)
def test_optional_features_work_or_are_named(shoal_device, feature, launch, expected):
    x = np.zeros(4, i32)
    if feature in shoal_device.features:
        launch(x)
        assert x.tolist() == expected
    else:
        with pytest.raises(shoal.UnsupportedError, match="atomic_"):
            launch(x)


@pytest.mark.parametrize("step", ["shared", "add", "load and store", "fence"])
def test_memory_orders_in_uneven_loops_leave_barriers_alone(plain_device, step):
    if "atomic_order" not in plain_device.features:
        pytest.skip("the device has no memory orders")

    @kernel(group_size=256)
    def uneven(trips, counts, out):
        t, tile = local_id(), shared(i32, 256)
        tile[t] = 0
        for _ in range(trips[t]):
            if step == "shared":
                tile[t] += 1
            elif step == "add":
                atomic.add(counts, t, 1, order="acq_rel")
            elif step == "load and store":
                atomic.store(counts, t, atomic.load(counts, t, order="acquire") + 1, order="release")
            else:
                atomic.fence("acq_rel")
                counts[t] += 1
        atomic.add(counts, t, tile[t], order="release")
        barrier()
        tile[t] = t
        barrier()
        out[t] = tile[255 - t]

    trips, counts, out = 9 * (np.arange(256) < 8).astype(i32), np.zeros(256, f32), np.zeros(256, i32)
    uneven[256](trips, counts, out)
    assert out.tolist() == list(range(256))[::-1]
    assert counts.tolist() == trips.tolist()


def test_shuffles_and_votes(shoal_device):
    @kernel(group_size=64)
    def exchange(delta, out, width):
        t = local_id()
        value = (i64(t) << 32, u8(t), f16(t), t % 2 == 0)
        moved = (
            subgroup.shuffle(value, subgroup.lane() * 2 - 1),
            subgroup.shuffle_up(value, 1),
            subgroup.shuffle_down(value, delta),
            subgroup.shuffle_xor(value, 5),
            subgroup.broadcast(value, 0),
        )
        for k, (big, small, half, even) in enumerate(moved):
            assert big >> 32 == small == half and even == (small % 2 == 0)
            out[t, k] = small
        out[t, 5] = subgroup.ballot(t % 3 == 0)
        out[t, 6] = subgroup.any(t == 9) + 2 * subgroup.all(t != 9)
        out[t, 7] = subgroup.id() * subgroup.size() + subgroup.lane()
        if t == 0:
            width[0] = subgroup.size()

    out, width = np.zeros((64, 8), u32), np.zeros(1, i32)
    exchange[64](3, out, width)
    size, t = width[0], np.arange(64)
    lane, base = t % size, t // size * size
    sources = [lane * 2 - 1, lane - 1, lane + 3, lane ^ 5, 0 * lane]
    expected = [np.where((source >= 0) & (source < size), base + source, t) for source in sources]
    expected.append([sum(((start + k) % 3 == 0) * 2**k for k in range(int(size))) for start in base.tolist()])
    expected += [np.where(base == 9 // size * size, 1, 2), t]
    np.testing.assert_array_equal(out, np.transpose(expected))
