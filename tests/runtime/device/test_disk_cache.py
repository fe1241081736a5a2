import errno
import os
import stat
import sys

import pytest
from support.processes import finish, run_python, start_python

from shoal.runtime.device import disk_cache
from shoal.runtime.device.disk_cache import DiskCache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path / "cache"))
    return DiskCache("section", max_bytes=1 << 20)


def test_blobs_come_back_under_their_own_keys(cache):
    cache.put("../a\0\udc80", b"one")
    cache.put("b", b"")
    assert [cache.get(key) for key in ("../a\0\udc80", "b", "c")] == [b"one", b"", None]


@pytest.mark.skipif(sys.platform == "win32", reason="there the profile's access list keeps it private")
def test_the_cache_is_private(cache):
    cache.put("a", b"one")
    paths = [cache.folder.parent, cache.folder, *cache.folder.iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]
    cache.folder.chmod(0o777)
    cache.put("b", b"two")
    assert (cache.get("a"), len(cache.entries())) == (None, 1)


def test_any_damage_reads_as_missing(cache):
    cache.put("a", b"some bytes")
    (path,) = cache.folder.iterdir()
    whole = path.read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in range(len(whole))]
    for damaged in [*flipped, *(whole[:k] for k in range(len(whole))), whole + b"\0"]:
        path.write_bytes(damaged)
        assert cache.get("a") is None
    cache._path("b").write_bytes(whole)
    assert cache.get("b") is None
    cache.put("a", b"again")
    assert cache.get("a") == b"again"


def test_a_folder_that_cannot_be_made_is_no_error(cache):
    cache.folder.parent.write_text("a file in the way")
    cache.put("a", b"one")
    assert cache.get("a") is None


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_keeps_what_it_had(cache, monkeypatch, code):
    def refuse(*args):
        raise OSError(code, os.strerror(code))

    cache.put("a", b"one")
    monkeypatch.setattr(disk_cache.os, "replace", refuse)
    monkeypatch.setattr(disk_cache.os, "utime", refuse)
    cache.put("a", b"two")
    assert (cache.get("a"), len(cache.entries())) == (b"one", 1)


def test_the_size_is_bounded_and_the_least_used_goes_first(cache):
    cache.put("favourite", b"kept")
    stranger = cache.folder / "notes.txt"
    stranger.write_text("not ours")
    for k in range(60):
        cache.put(str(k), bytes(50_000))
        os.utime(cache._path(str(k)), (k, k))
        assert sum(size for _, size, _ in cache.entries()) <= 1 << 20
    assert (cache.get("favourite"), cache.get("0"), cache.get("59")) == (b"kept", None, bytes(50_000))
    cache.clear()
    assert list(cache.folder.iterdir()) == [stranger]


def test_eight_processes_share_it(cache, tmp_path):
    program = """
        from shoal.runtime.device.disk_cache import DiskCache
        cache, hits = DiskCache("section", 200_000), 0
        for turn in range(100):
            key = turn % 10
            cache.put(str(key), bytes([key]) * 30_000)
            blob = cache.get(str(key))
            assert blob in (None, bytes([key]) * 30_000)
            hits += blob is not None
        print(hits)
    """
    assert all(int(finish(process)) > 0 for process in [start_python(tmp_path, program) for _ in range(8)])


SHADER_USER = """
    import sys
    import numpy as np
    import shoal
    from shoal.runtime.device.disk_cache import SHADERS
    SCALE, made, put = int(sys.argv[2]), [], SHADERS.put
    SHADERS.put = lambda key, blob: made.append(put(key, blob))

    @shoal.kernel
    def scale(x):
        x[shoal.global_id()] *= SCALE

    with shoal.device(sys.argv[1]):
        x = np.ones(2, np.int32)
        scale[2](x)
    print(x[1], bool(made))
"""


PRINTS_A_SHADER = """
    import numpy as np
    import shoal

    @shoal.kernel
    def walk(x):
        left, right, up, down = 0, 1, 2, 3
        while x[left] > 0:
            if x[right] > 0:
                left, right, up, down = x[up], x[down], x[left], x[right]
            x[up] = down

    print(walk.source("glsl", np.zeros(4, np.int32)))
"""


def test_every_process_generates_the_same_text(tmp_path):
    """The text is the cache's key, so it can't depend on the order of a set of names."""
    assert len({run_python(tmp_path, PRINTS_A_SHADER, PYTHONHASHSEED=seed) for seed in range(3)}) == 1


def test_a_second_process_compiles_no_shader_unless_it_changed(plain_device, cache, tmp_path):
    if plain_device.backend != "vulkan":
        pytest.skip("the other drivers keep their own compiled code, or have none")
    assert run_python(tmp_path, SHADER_USER, plain_device, 3) == "3 True\n"
    assert run_python(tmp_path, SHADER_USER, plain_device, 3) == "3 False\n"
    for _, _, path in disk_cache.SHADERS.entries():
        path.write_bytes(path.read_bytes()[:-9])
    assert run_python(tmp_path, SHADER_USER, plain_device, 3) == "3 True\n"
    assert run_python(tmp_path, SHADER_USER, plain_device, 5) == "5 True\n"
