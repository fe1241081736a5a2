"""Threads, fork, Ctrl-C and exit."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.launches import bump, compilations
from support.processes import run_python, start_python

import shoal
from shoal import global_id, i32, kernel

needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")

PRELUDE = """
    import os, signal, sys, threading
    import shoal

    @shoal.kernel
    def churn(x, rounds):
        i = shoal.global_id()
        for _ in range(rounds):
            x[i] = x[i] * 1664525 + 1013904223

    device = shoal.device(sys.argv[1])
    x = shoal.zeros(1 << 14, shoal.u32, device=device)
    churn[len(x)](x, 1)
    assert x[0] == 1013904223
"""


def test_eight_threads_launch_as_if_serial(plain_device):
    total = shoal.zeros(300, i32)

    def work(number):
        own = shoal.zeros(10, i32, device=plain_device)
        for turn in range(1, 21):
            bump[300](total)
            bump[10](own, number)
            assert own[9] == turn * number

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert set(total.tolist()) == {160}


def test_eight_threads_compile_once(sim_device):
    @kernel
    def fresh(x):
        x[global_id()] += 1

    x = shoal.zeros(4, i32)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: fresh[4](x), range(8)))
    assert (x.tolist(), compilations(fresh)) == ([8] * 4, 1)


@needs_fork
def test_fork_interrupt_and_exit_with_work_in_flight(plain_device, tmp_path):
    program = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads

    if not (child := os.fork()):
        signal.alarm(60)
        uses = [x.numpy, x.copy, device.synchronize, lambda: churn[1](x, 1), lambda: shoal.device(sys.argv[1])]
        for use in uses:
            try:
                use()
            except shoal.DeviceError as error:
                assert "spawn" in str(error)
            else:
                sys.exit(f"{use} was allowed")
        assert device not in shoal.devices()
        del x, uses
        sys.exit(0)
    print("child", os.waitpid(child, 0)[1])

    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        for _ in range(100_000):
            churn[len(x)](x, 300)
            device.synchronize()
    except KeyboardInterrupt:
        print("interrupted")
    x[...] = 0
    churn[len(x)](x, 1)
    print(x[-1])

    def keep_launching():
        while True:
            churn[64](x, 1)

    for _ in range(20):
        churn[len(x)](x, 20)
    threading.Thread(target=keep_launching, daemon=True).start()
    """
    assert run_python(tmp_path, PRELUDE + program, plain_device) == "child 0\ninterrupted\n1013904223\n"


@needs_fork
def test_a_child_forked_before_first_use_has_devices(plain_device, tmp_path):
    program = """
        import os, sys
        import shoal
        shoal.Array, shoal.kernel
        if not os.fork():
            print(shoal.arange(3, device=sys.argv[1]))
        else:
            sys.exit(os.wait()[1] != 0)
    """
    assert run_python(tmp_path, program, plain_device) == "[0 1 2]\n"


@pytest.mark.usefixtures("sim_device")
def test_exit_shows_what_nobody_read_back(tmp_path):
    program = """
        import shoal

        @shoal.kernel
        def last_words(x):
            print("goodbye")
            x[5] = 0

        last_words[1](shoal.zeros(2))
    """
    process = start_python(tmp_path, program, SHOAL_DEVICE="sim")
    out, err = process.communicate(timeout=120)
    assert (process.returncode, out) == (0, "goodbye\n")
    assert err.startswith("Shoal: a kernel on sim failed unnoticed. BoundsError")
