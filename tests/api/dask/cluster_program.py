"""Run by test_dask_cluster.py."""

import itertools
import os
import signal
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import shoal
import shoal.dask
from shoal import Array, global_id, kernel, u32

DEVICES = ["opencl+portable", "opencl"]
STEP = 3


@shoal.struct
class Affine:
    scale: u32
    shift: u32

    def then(self, other):
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)

    @property
    def at_step(self):
        return self.scale * STEP + self.shift


@dataclass(frozen=True)
class Settings:
    offset: int


@kernel
def evaluate(maps: Array[Affine], settings, out):
    out[global_id()] = maps[global_id()].at_step + settings.offset


def evaluated(maps):
    out = np.zeros(len(maps), u32)
    evaluate[len(maps)](maps, Settings(100), out)
    return str(shoal.device()), shoal.reduce(out, lambda a, b: a + b)


def check_kernels_on_each_worker(client):
    global STEP
    for STEP, (address, name) in enumerate(client.run(lambda dask_worker: dask_worker.name).items()):
        maps = np.array([(1, 2), (10, 20)], np.dtype(Affine))
        found = client.submit(shoal.dask.by_source(evaluated), maps, workers=[address], pure=False).result()
        assert found == (DEVICES[name], 11 * STEP + 222), found


def check_a_chunk_above_the_limit(client):
    """On the portable device, which can't hold it."""
    n = 40_000_000
    assert 4 * n > shoal.device("sim+portable").limits.max_array_bytes
    scan = shoal.dask.inclusive_scan(da.ones(n, dtype=u32, chunks=-1))
    assert client.compute(shoal.dask.reduce(scan), workers=[0]).result() == n * (n + 1) // 2 % 2**32


def check_chunks_on_the_device(client):
    data = np.arange(24, dtype=np.float32).reshape(6, 4)
    x = da.from_array(data, (3, 4))
    halves = [client.persist(x.blocks[k].map_blocks(shoal.numpy.asarray), workers=[k]) for k in range(2)]
    found = (halves[0].T @ halves[1] + halves[1].mean(axis=0)).compute()
    assert type(found) is shoal.numpy.ndarray
    assert found.tolist() == (data[:3].T @ data[3:] + data[3:].mean(axis=0)).tolist()


def check_errors_come_back():
    table = np.zeros(2, u32)
    try:
        shoal.dask.transform(da.arange(3, dtype=u32), lambda k: table[k]).compute()
    except shoal.BoundsError as error:
        assert "table" in str(error)
    else:
        raise AssertionError("no BoundsError")


def check_losing_a_worker(client, folder):
    """The second half of the input waits until the worker that holds some of the first half's results is dead."""
    scale, shift = np.random.default_rng(0).integers(0, 2**32, (2, 8000), u32) | u32(1)
    gate = folder / "open"

    def gated(block, block_id):
        deadline = time.monotonic() + 120
        while block_id[0] >= 4 and not gate.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        return block

    columns = da.from_array(scale, 1000).map_blocks(gated, meta=scale), da.from_array(shift, 1000)
    maps = shoal.dask.transform(columns, lambda a, b: Affine(a, b))
    scan, total = client.persist([shoal.dask.inclusive_scan(maps, Affine.then), shoal.dask.reduce(maps, Affine.then)])
    first = min(client.futures_of(scan), key=lambda future: future.key)
    first.result(timeout=120)
    (holder,) = client.who_has([first])[first.key]
    assert not client.futures_of(total)[0].done()
    os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
    while holder in client.scheduler_info()["workers"]:
        time.sleep(0.02)
    gate.touch()
    pairs = zip(scale.tolist(), shift.tolist(), strict=True)
    wanted = list(itertools.accumulate(pairs, lambda f, g: (f[0] * g[0] % 2**32, (f[1] * g[0] + g[1]) % 2**32)))
    assert scan.compute().tolist() == wanted
    assert total.compute().tolist() == wanted[-1]


with (
    tempfile.TemporaryDirectory() as scratch,
    LocalCluster(
        n_workers=2,
        threads_per_worker=8,  # so that waiting at the gate holds up nothing else
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        local_directory=scratch,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster,
    Client(cluster) as connected,
):
    shoal.dask.assign_devices(connected, DEVICES)
    check_kernels_on_each_worker(connected)
    check_a_chunk_above_the_limit(connected)
    check_chunks_on_the_device(connected)
    check_errors_come_back()
    check_losing_a_worker(connected, Path(scratch))
    connected.wait_for_workers(2, timeout=120)
    assert sorted(connected.run(lambda: str(shoal.device())).values()) == sorted(DEVICES)
print("all agree")
