"""Loop versioning and store merging make the code that they should, and change no result and no error."""

from dataclasses import replace

import numpy as np
import pytest
from support.lowered import NATIVE

import shoal
from shoal import global_id, kernel, u8
from shoal.backends.build import build
from shoal.backends.lower.dispatch import GENERAL, PLANE
from shoal.backends.lower.queries import accesses, is_atomic, structure
from shoal.backends.optimize.launch_policy import POLICIES
from shoal.backends.optimize.loop_versioning import hoist_checks
from shoal.dsl.ir.nodes import For, If, Report
from shoal.dsl.ir.parser import parse_kernel


@pytest.fixture
def everywhere(monkeypatch):
    changes = {"large_launch": 64, "long_axis": 8, "plane_axes": (4, 8), "max_versioned": 400}
    for kind, own in POLICIES.items():
        monkeypatch.setitem(POLICIES, kind, replace(own, **changes))


def row_sums(starts, columns, x, out):
    i, total = global_id(), 0
    for k in range(starts[i], starts[i + 1]):
        total += x[columns[k], 1]
        if k > 0:
            total += columns[k - 1]
    out[i] = total


def sparse(last=6):
    return [np.int32(values) for values in ([0, 2, 2, last], [3, 1, 0, 2, 2, 1], np.arange(8).reshape(4, 2), [0] * 3)]


def test_only_the_checks_that_depend_on_data_or_a_branch_stay_in_the_loop(sim_device):
    original = parse_kernel(kernel(row_sums).source("ir", *sparse()))
    (versions,) = [each for each in hoist_checks(original, NATIVE).body if isinstance(each, If)]
    loops = [next(each for each in body if isinstance(each, For)) for body in (versions.then, versions.otherwise)]
    assert [sum(isinstance(each, Report) for each in structure(loop.body)) for loop in loops] == [2, 3]
    build(original, NATIVE, GENERAL)


def test_a_versioned_loop_gives_the_same_sums_and_the_same_error(plain_device, everywhere):
    arrays = sparse()
    kernel(row_sums)[3](*arrays)
    assert arrays[-1].tolist() == [7 + 3 + 3, 0, 1 + 5 + 5 + 3 + 1 + 0 + 2 + 2]
    with pytest.raises(shoal.BoundsError, match=r"columns\[k\]"):
        kernel(row_sums)[3](*sparse(last=7))


def invert(image, out):
    i, j = global_id(0), global_id(1)
    for c in range(3):
        out[i, j, c] = u8(255) - image[i, j, c]


def test_four_pixels_are_stored_as_three_words(sim_device):
    image = np.zeros((8, 8, 3), np.uint8)
    original = parse_kernel(kernel(invert).source("ir", image, image.copy()))
    lowered = build(original, replace(NATIVE, traits=NATIVE.traits - {"narrow_storage"}), PLANE).shader.kernel
    blocks = [accesses(each.then) for each in structure(lowered.body) if isinstance(each, If)]
    assert any([(access.element.size, is_atomic(access)) for access in found] == [(4, False)] * 3 for found in blocks)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("in_place", [False, True])
def test_merged_stores_touch_only_their_own_bytes(shoal_device, everywhere, channels, in_place):
    given = np.random.default_rng(0).integers(0, 256, (9, 23, channels), np.uint8)
    image = shoal.asarray(given)
    out = image if in_place else shoal.asarray(given)
    kernel(invert)[9, 21](image, out)
    given[:, :21, :3] ^= 255
    np.testing.assert_array_equal(out.numpy(), given)
