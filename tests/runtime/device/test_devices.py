import asyncio
import builtins
import pickle
import sys
import threading

import pytest
from support.processes import run_python

import shoal
from shoal import DeviceError, device, devices
from shoal.dsl.target import Limits
from shoal.runtime.device.api import simulator


def test_specs_that_name_one_device_give_one_object(plain_device):
    backend, word = plain_device.backend, plain_device.name.split()[0]
    for spec in (backend, f"{backend}:0", f"{backend}:{word.upper()}", plain_device, str(plain_device)):
        assert device(spec) is plain_device
    assert device(f"{backend}:0+portable") is device(f"{backend}+portable") is not plain_device
    assert pickle.loads(pickle.dumps(plain_device)) is plain_device
    assert plain_device in devices()


def test_portable_has_no_features_and_the_default_limits(plain_device):
    portable = device(f"{plain_device}+portable")
    assert (portable.backend, portable.name) == (plain_device.backend, plain_device.name)
    assert (portable.features, portable.limits) == (frozenset(), Limits())


def test_the_simulators_subgroup_width_can_be_chosen():
    narrow = device("sim+subgroups=4")
    assert (narrow._target.subgroup_size, str(narrow)) == (4, "sim+subgroups=4")
    assert pickle.loads(pickle.dumps(narrow)) is narrow
    assert device("sim+subgroups=32") is device("sim")


def test_devices_come_best_first():
    kinds = [found._target.kind for found in devices()]
    assert kinds == sorted(kinds, key=["gpu", "cpu", "software", "sim"].index)
    assert devices()[-1] is device("sim")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("metal", "one of vulkan, opencl, webgpu, cuda, sim"),
        ("sim:7", "there is sim:0"),
        ("sim:nvidia", "NumPy simulator"),
        ("sim+subgroups=3", "1, 2, 4"),
        ("vulkan+subgroups=4", "only sim"),
    ],
)
def test_a_bad_spec_says_what_there_is(spec, message):
    with pytest.raises(DeviceError, match=message):
        device(spec)


def test_a_device_is_not_a_number():
    with pytest.raises(TypeError, match="not int"):
        device(0)


def test_the_default_is_the_innermost_with_then_the_environment(monkeypatch):
    monkeypatch.setenv("SHOAL_DEVICE", "sim+portable")
    with device("sim") as outer:
        with simulator() as inner:
            assert shoal.zeros(1).device is inner
        assert device() is outer
    assert device() is device("sim+portable")


def test_each_thread_and_task_has_its_own_default():
    own, seen, meeting = [simulator(), simulator()], {}, threading.Barrier(2)

    def in_thread(k):
        with own[k]:
            meeting.wait(10)
            seen[k] = device()
            meeting.wait(10)

    threads = [threading.Thread(target=in_thread, args=(k,)) for k in (0, 1)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert [seen[0], seen[1]] == own

    async def in_task(k):
        with own[k]:
            await asyncio.sleep(0)
            return device()

    async def both():
        return await asyncio.gather(in_task(0), in_task(1))

    assert asyncio.run(both()) == own


def test_importing_loads_no_driver_and_opening_one_loads_no_other(plain_device, tmp_path):
    program = """
        import sys
        import shoal
        def loaded():
            names = ("vulkan", "opencl", "webgpu", "cuda")
            return [name for name in names if f"shoal.backends.{name}.native" in sys.modules]
        shoal.Array, shoal.kernel, shoal.asarray
        print(loaded() + sorted({"vulkan", "pyopencl", "wgpu", "cffi", "lark"} & sys.modules.keys()))
        shoal.device(sys.argv[1])
        print(loaded())
    """
    own = [] if plain_device.backend == "sim" else [plain_device.backend]
    assert run_python(tmp_path, program, plain_device) == f"[]\n{own}\n"


def test_with_no_driver_the_default_is_sim_and_warns_once(tmp_path):
    program = """
        import warnings
        import shoal
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert shoal.devices() == [shoal.device()] == [shoal.zeros(1).device] == [shoal.device("sim")]
        (warning,) = caught
        for backend in ("vulkan", "opencl", "webgpu"):
            try:
                shoal.device(backend)
            except shoal.DeviceError as error:
                assert "install" in str(error).lower() and str(error) in str(warning.message), error
                print(backend)
    """
    nothing = tmp_path / "nothing"
    nothing.mkdir()
    hidden = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES", "OCL_ICD_VENDORS"), nothing)
    out = run_python(tmp_path, program, SHOAL_DEVICE=None, OCL_ICD_FILENAMES=None, CUDA_VISIBLE_DEVICES="", **hidden)
    assert out.split() == ["vulkan", "opencl", "webgpu"]


def test_broken_drivers_are_explained_and_passed_over(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise RuntimeError('torn library')")
    (tmp_path / "wgpu.py").write_text("raise OSError('wrong architecture')")
    program = """
        import dataclasses
        import shoal
        from shoal.backends.interface import Adapter
        from shoal.backends.registry import BACKENDS
        from shoal.runtime.device.api import missing_backends
        cracked = Adapter("Cracked GPU", "gpu", True, lambda: 1 / 0)
        BACKENDS["vulkan"] = dataclasses.replace(BACKENDS["vulkan"], adapters=lambda: [cracked])
        assert shoal.devices() == [shoal.device("sim")]
        print(missing_backends())
    """
    out = run_python(tmp_path, program, CUDA_VISIBLE_DEVICES="")
    for reason in ("torn library", "wrong architecture", "can't open Cracked GPU: ZeroDivisionError"):
        assert reason in out


def test_vulkan_without_glslang_says_what_to_install(plain_device, tmp_path):
    if plain_device.backend != "vulkan":
        pytest.skip("only Vulkan runs glslang")
    program = """
        import shutil
        import shoal
        shutil.which = lambda *args, **named: None
        try:
            shoal.device("vulkan")
        except shoal.DeviceError as error:
            print(error)
    """
    assert "apt install glslang-tools" in run_python(tmp_path, program)


def test_every_public_name_loads_and_none_shadows_python():
    for name in dir(shoal):
        assert getattr(shoal, name) is not None
    assert not set(shoal.__all__) & {*dir(builtins), *sys.stdlib_module_names}
    assert set(shoal.dsl.language.__all__) <= set(shoal.__all__) <= set(dir(shoal))
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = shoal.nothing
