"""Short checks of what drivers most often get wrong. `runtime/device/vetting.py` says what a failure leads to."""

import numpy as np

import shoal
from shoal import Array, Device, atomic, barrier, f32, global_id, group_size, i32, i64, kernel, local_id, shared, u32
from shoal import subgroup as lanes
from shoal.selftest.checks import Check, expect

_GROUPS = 5
_ROUNDS = 3
_BINS = 7


@kernel
def rotate_groups(x: Array[i32]) -> None:
    """Each round passes every value on to the thread a third of the group away."""
    tile = shared(i32, group_size())
    value = x[global_id()]
    for _ in range(_ROUNDS):
        tile[local_id()] = value
        barrier()
        value = tile[(local_id() + group_size() // 3) % group_size()] + 1
        barrier()
    x[global_id()] = value


@kernel(group_size=64)
def tally(counts: Array[i32], greatest: Array[i32], sums: Array[f32]) -> None:
    i, own = global_id(), shared(i32, _BINS)
    if local_id() < _BINS:
        own[local_id()] = 0
    barrier()
    atomic.add(own, i % _BINS, 1)
    atomic.max(greatest, i % _BINS, i)
    atomic.add(sums, i % _BINS, 0.5)
    barrier()
    if local_id() < _BINS:
        atomic.add(counts, local_id(), own[local_id()])


@kernel
def tally_longs(sums: Array[i64]) -> None:
    atomic.add(sums, global_id() % _BINS, i64(global_id()) << 31)


@kernel(group_size=64)
def exchange_lanes(x: Array[u32], out: Array[u32]) -> None:
    i = global_id()
    out[0, i] = lanes.shuffle(x[i], lanes.size() - 1 - lanes.lane())
    out[1, i] = lanes.shuffle_xor(x[i], 1)
    out[2, i] = lanes.ballot(x[i] % 3 == 0)
    out[3, i] = lanes.reduce(x[i])
    out[4, i] = lanes.inclusive_scan(x[i])


def _fills(device: Device) -> None:
    """Fills, uploads and copies take effect in order, on the bytes that they name."""
    for size in (5, 70_000):
        data = np.arange(1, size + 1, dtype=np.int32)
        x = shoal.asarray(data)
        copy = x.copy()
        with device._context.lock:
            device._context.driver.clear(x._storage.buffer_to_write, data.itemsize, data[2:].nbytes)
        expect("a copy", copy.numpy(), data)
        data[1:-1] = 0
        expect("a fill", x.numpy(), data)


def _rotate(threads: int) -> None:
    data = np.arange(_GROUPS * threads, dtype=np.int32).reshape(_GROUPS, threads)
    x = shoal.asarray(data.ravel())
    rotate_groups.options(group_size=threads).groups[_GROUPS](x)
    rotated = np.roll(data, -_ROUNDS * (threads // 3), axis=1) + _ROUNDS
    expect(f"an exchange among {threads} threads", x.numpy(), rotated.ravel())


def _largest_group(device: Device) -> None:
    _rotate(min(device.limits.max_group_size, device.limits.max_shared_bytes // 4, 1024))


def _atomics(device: Device) -> None:
    threads = np.arange(64 * _BINS * _GROUPS).reshape(-1, _BINS)
    counts, greatest, sums = np.zeros(_BINS, np.int32), np.zeros(_BINS, np.int32), np.zeros(_BINS, np.float32)
    tally[threads.size](counts, greatest, sums)
    expect("an atomic count", counts, np.full(_BINS, len(threads)))
    expect("an atomic maximum", greatest, threads[-1])
    expect("an atomic sum of floats", sums, np.full(_BINS, len(threads) / 2))


def _long_atomics(device: Device) -> None:
    if "atomic_i64" in device.features:
        threads, sums = np.arange(100 * _BINS, dtype=np.int64), np.zeros(_BINS, np.int64)
        tally_longs[len(threads)](sums)
        expect("an atomic sum of i64", sums, (threads << 31).reshape(-1, _BINS).sum(axis=0))


def _subgroups(device: Device) -> None:
    if (width := device._target.subgroup_size) == 1:
        return
    x = np.random.default_rng(0).integers(0, 1000, (64 * _GROUPS // width, width), np.uint32)
    out, lane = np.zeros((5, x.size), np.uint32), np.arange(width)
    exchange_lanes[x.size](x.ravel(), out)
    expected = {
        "a shuffle": x[:, ::-1],
        "a butterfly shuffle": x[:, lane ^ 1],
        "a ballot": ((x % 3 == 0).astype(np.int64) << lane).sum(axis=1).repeat(width),
        "a subgroup's sum": x.sum(axis=1).repeat(width),
        "a subgroup's scan": x.cumsum(axis=1),
    }
    for found, (what, right) in zip(out, expected.items(), strict=True):
        expect(what, found, right.ravel())


def _scan(device: Device) -> None:
    """Long enough for groups to look back at one another."""
    x = np.random.default_rng(0).integers(-9, 10, 5_003 if device.backend == "sim" else 200_003, np.int32)
    expect("a scan", shoal.inclusive_scan(x), np.cumsum(x))


DRIVER_CHECKS: dict[str, Check] = {
    "fills": _fills,
    "barriers": lambda device: _rotate(64),
    "atomics": _atomics,
    "64-bit atomics": _long_atomics,
    "largest group": _largest_group,
    "subgroups": _subgroups,
    "scan": _scan,
}
