"""Each driver against `backends/interface.py`."""

import gc
import signal
import threading
import time
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from support.drivers import BACKENDS, Blobs, download, kernel_of, open_driver, pack, shader_of, upload

from shoal.backends.interface import Clear, Copy, Dispatch
from shoal.backends.sim.driver import SimDriver
from shoal.backends.support import staging, timer_pool
from shoal.backends.support.waiting import wait_until
from shoal.backends.webgpu.probe import width_from
from shoal.dsl.diagnostics import DeviceError

STEP = """
param %term: u32
buffer $source: u32
buffer $result: u32
%across: i32 = xor %i, 64
%0: u32 = load u32 $source[%across * 4]
%1: u32 = mul %0, 3:u32
%2: u32 = add %1, %term
store u32 $result[%i * 4], %2
"""
START = np.arange(128, dtype=np.uint32)
TWO_GROUPS = (2, 1, 1)


@pytest.fixture(params=[*BACKENDS, "sim"])
def driver(request):
    return SimDriver() if request.param == "sim" else open_driver(request.param)


@pytest.fixture(params=BACKENDS)
def real_driver(request):
    return open_driver(request.param)


@cache
def step_program(driver, inline_params=True):
    """Each group reads what the other wrote in the launch before, so a missing barrier shows."""
    return driver.compile(shader_of(kernel_of(STEP), driver.target, inline_params), Blobs())


def step(values, term):
    return np.roll(values, 64) * np.uint32(3) + np.uint32(term)


@pytest.mark.parametrize("size", [4, 4096, 4100, staging.SMALL_BYTES + 4, 50 << 20])
def test_bytes_come_back_as_they_went(driver, size):
    data = np.arange(size // 4, dtype=np.uint32) * np.uint32(2654435761)
    buffer, sent, back = driver.allocate(size + 32 - size % 16), data.copy(), np.empty_like(data)
    driver.write(buffer, 8, sent.data)
    sent[:] = 0
    driver.read(buffer, 8, back.data)
    driver.free(buffer)
    assert np.array_equal(back, data)


@pytest.mark.parametrize("sizes", [(4, 16), (4, 4096), (12, 100_000, 4)])
def test_several_parts_in_one_read(driver, sizes):
    arrays = [np.arange(size // 4 + 1, dtype=np.uint32) + size for size in sizes]
    results = [np.empty(size // 4, np.uint32) for size in sizes]
    driver.read_all([(upload(driver, array), 4, result.data) for array, result in zip(arrays, results, strict=True)])
    assert [result.tolist() for result in results] == [array[1:].tolist() for array in arrays]


@pytest.mark.parametrize("inline_params", [True, False])
def test_commands_take_effect_in_order(driver, inline_params):
    program, rng = step_program(driver, inline_params), np.random.default_rng(0)
    models = [START.copy() for _ in range(3)]
    buffers = [upload(driver, model) for model in models]
    for turn in range(1500):
        a, b, _ = rng.permutation(3)
        choice, at = rng.integers(60), int(rng.integers(100))
        if choice == 0:
            driver.copy(buffers[a], 4, buffers[b], 4 * at, 80)
            models[b][at : at + 20] = models[a][1:21]
        elif choice == 1:
            driver.clear(buffers[a], 4 * at, 12)
            models[a][at : at + 3] = 0
        elif choice == 2:
            models[a][at : at + 2] = turn
            driver.write(buffers[a], 4 * at, models[a][at : at + 2].data)
        elif turn % 500 == 3:
            assert np.array_equal(download(driver, buffers[a], START), models[a])
        else:
            program.launch(TWO_GROUPS, (buffers[a], buffers[b]), pack(np.uint32(turn)))
            models[b] = step(models[a], turn)
    for buffer, model in zip(buffers, models, strict=True):
        assert np.array_equal(download(driver, buffer, START), model)
        driver.free(buffer)


@pytest.mark.parametrize("inline_params", [True, False])
def test_replay(driver, inline_params):
    program, a, b = step_program(driver, inline_params), upload(driver, START), upload(driver, START)
    commands = [Dispatch(program, TWO_GROUPS, [a, b], pack(np.uint32(7))), Clear(b, 8, 4), Copy(b, 0, a, 0, 512)]
    recording, model = driver.record(commands), START
    assert np.array_equal(download(driver, a, START), START)
    for times in (0, 1, 2, 90):
        recording.replay(times)
        program.launch(TWO_GROUPS, [a, b], pack(np.uint32(times)))
        for _ in range(times):
            model = step(model, 7)
            model[2] = 0
    recording.release()
    assert np.array_equal(download(driver, b, START), step(model, 90))


def test_replay_of_many_dispatches_in_a_row(driver):
    programs, buffers = [step_program(driver) for _ in range(2)], [upload(driver, START) for _ in range(2)]
    turns = [(programs[k % 3 // 2], TWO_GROUPS, buffers[:: (-1) ** k], pack(np.uint32(k))) for k in range(20)]
    recording, model = driver.record([Dispatch(*turn) for turn in turns]), START
    for _ in range(2):
        recording.replay(4)
        programs[0].launch(*turns[0][1:])  # whatever was bound before the replay no longer is
        programs[0].launch(*turns[1][1:])
        for k in [*range(20)] * 4 + [0, 1]:
            model = step(model, k)
    recording.release()
    assert np.array_equal(download(driver, buffers[0], START), model)


def test_timed_dispatches_keep_their_place(driver):
    program, buffers, model, timers = step_program(driver), [upload(driver, START) for _ in range(2)], START, []
    for turn in range(timer_pool.TIMERS + 6):
        dispatch = Dispatch(program, TWO_GROUPS, buffers, pack(np.uint32(turn)))
        if turn % 400 == 1:
            program.launch(*dispatch[1:])
        else:
            timers.append(driver.timed(dispatch))
        buffers, model = buffers[::-1], step(model, turn)
    driver.synchronize()
    intervals = [timer() for timer in timers]
    assert all(start <= end for start, end in intervals) and intervals[0][0] < intervals[-1][1]
    assert np.array_equal(download(driver, buffers[0], START), model)


def test_synchronize_outlasts_the_work(real_driver):
    """No measure of speed: the device's own clock says how long the work took, and the wait can't have been shorter."""
    program, groups = step_program(real_driver), 1 << 15
    buffers = [upload(real_driver, np.zeros(groups * 64, np.uint32)) for _ in range(2)]
    dispatch = Dispatch(program, (groups, 1, 1), buffers, pack(np.uint32(1)))
    for _ in range(3):
        began = time.perf_counter_ns()
        timers = [real_driver.timed(dispatch) for _ in range(8)]
        real_driver.synchronize()
        waited = time.perf_counter_ns() - began
        assert waited > timers[-1]()[1] - timers[0]()[0] > 0


def test_every_group_of_three_axes_runs(driver):
    kernel = kernel_of(
        """buffer $out: i32
        %y: i32 = dispatch_id 1
        %z: i32 = dispatch_id 2
        %0: i32 = mul %z, 3
        %1: i32 = add %0, %y
        %2: i32 = mul %1, 2
        %at: i32 = add %2, %i
        store i32 $out[%at * 4], %at""",
        group_size=1,
    )
    out = upload(driver, np.full(24, -1, np.int32))
    driver.compile(shader_of(kernel, driver.target), Blobs()).launch((2, 3, 4), [out], pack())
    gc.collect()  # the program is gone, and its launch still queued
    driver.compile(shader_of(kernel_of(""), driver.target), Blobs()).launch((1, 1, 1), [], pack())
    assert download(driver, out, np.empty(24, np.int32)).tolist() == list(range(24))


def test_buffers_may_be_freed_while_launches_need_them(driver):
    program, model, current = step_program(driver), START, upload(driver, START)
    for turn in range(200):
        following = driver.allocate((512, 4096, 3 << 20)[turn % 3 if turn < 30 else 0])
        program.launch(TWO_GROUPS, [current, following], pack(np.uint32(turn)))
        driver.free(current)
        current, model = following, step(model, turn)
    assert np.array_equal(download(driver, current, START), model)


def assert_usable(driver):
    a, b = upload(driver, START), driver.allocate(512)
    step_program(driver).launch(TWO_GROUPS, [a, b], pack(np.uint32(1)))
    assert np.array_equal(download(driver, b, START), step(START, 1))


def test_too_much_memory_is_a_memory_error(real_driver):
    with pytest.raises(MemoryError):
        real_driver.allocate(1 << 44)
    assert_usable(real_driver)


def test_a_bad_shader_is_a_device_error(real_driver):
    shader = shader_of(kernel_of(STEP), real_driver.target)
    with pytest.raises(DeviceError, match="nonsense"):
        real_driver.compile(replace(shader, source=shader.source.replace("3u", "nonsense")), Blobs())
    assert_usable(real_driver)


def test_a_damaged_cache_entry_is_compiled_anew():
    driver, blobs = open_driver("vulkan"), Blobs()
    shader = shader_of(kernel_of(STEP), driver.target)
    driver.compile(shader, blobs)
    ((key, spirv),) = blobs.items()
    blobs[key] = b"damaged"
    driver.compile(shader, blobs)
    assert blobs == {key: spirv}


def test_ctrl_c_interrupts_a_wait():
    polls = iter(range(20_000))
    timer = threading.Timer(0.01, signal.raise_signal, (signal.SIGINT,))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            wait_until(lambda: next(polls, None) is None, 0.0)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("size", [512, 1 << 20])
def test_an_interrupted_read_leaves_the_driver_usable(real_driver, monkeypatch, size):
    def interrupt(*_):
        raise KeyboardInterrupt

    buffer, into = real_driver.allocate(size), np.ones(size, np.uint8)
    real_driver.clear(buffer, 0, size)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(real_driver).__module__.replace("device", "stream.wait_until"), interrupt)
        real_driver.read(buffer, 0, into.data)
    real_driver.read(buffer, 0, into.data)
    assert not into.any()
    assert_usable(real_driver)


def test_the_probe_accepts_only_full_runs_of_consecutive_threads():
    threads = np.arange(128)
    assert width_from(np.stack([np.full(128, 8), threads % 8, threads & -8], 1)) == 8
    assert width_from(np.stack([np.full(128, 64), threads % 64, threads & -64], 1)) == 64
    assert width_from(np.stack([np.full(128, 8), threads // 16, threads % 16], 1)) == 1
    assert width_from(np.stack([np.full(128, 32), threads % 16, threads & -16], 1)) == 1


def test_the_structures_that_only_real_gpus_need_exist():
    open_driver("vulkan")
    from shoal.backends.vulkan import native, physical

    names = [*physical._FEATURE_STRUCTS.values(), "ShaderSMBuiltinsPropertiesNV", "ShaderCoreProperties2AMD"]
    fields = {field for name in names for field in dir(native.struct(f"PhysicalDevice{name}"))}
    assert {"shaderSMCount", "activeComputeUnitCount", "cooperativeMatrix", "shaderSharedFloat32AtomicAdd"} <= fields


def test_nvidia_gets_a_queue_without_graphics():
    open_driver("vulkan")
    from shoal.backends.vulkan.physical import best_family

    families = [SimpleNamespace(queueFlags=flags, timestampValidBits=64) for flags in (15, 12, 14, 44)]
    assert [best_family(families, [0, 2], vendor) for vendor in ("nvidia", "amd")] == [2, 0]
    assert best_family(families[:2], [0], "nvidia") == 0
