"""Work-arounds follow named quirks, which a target gets however it was made."""

import base64
import pickle

import pytest
from support.lowered import kernel_from
from support.targets import NVIDIA_GLSL, NVIDIA_OPENCL, PLAIN_OPENCL

from shoal.backends.build import build
from shoal.backends.lower.dispatch import GENERAL
from shoal.backends.workarounds.detection import BROWSER_QUIRKS, WGSL_QUIRKS, with_implied_quirks
from shoal.dsl.target import Target

RELEASED_TARGET = base64.b64decode(  # NVIDIA under WGSL, as release 2ecb020 pickled it
    "gASVcAEAAAAAAACMEHNob2FsLmRzbC50YXJnZXSUjAZUYXJnZXSUk5QpgZR9lCiMCGxhbmd1YWdllIwEd2dzbJSMBGtpbmSUjANncHWUjAZ2ZW5k"
    "b3KUjAZudmlkaWGUjAhmZWF0dXJlc5QokZSMBnRyYWl0c5QojA50eXBlZF9iaW5kaW5nc5SMCHdlYWtfY2FzlJGUjAZsaW1pdHOUaACMBkxpbWl0"
    "c5STlCmBlH2UKIwPbWF4X2FycmF5X2J5dGVzlEoAAAAIjAttYXhfYnVmZmVyc5RLB4wObWF4X2dyb3VwX3NpemWUTQABjBBtYXhfc2hhcmVkX2J5"
    "dGVzlE0AQIwMbWF4X2Rpc3BhdGNolE3//03//03//4eUdWKMDXN1Ymdyb3VwX3NpemWUSwGMDWNvbXB1dGVfdW5pdHOUSwCMEmlubGluZV9wYXJh"
    "bV9ieXRlc5RLAIwLaXNfcG9ydGFibGWUiYwLdGlsZV9zaGFwZXOUKXViLg=="
)
CLAMP = """
    buffer $out
    %low: i32 = min %i, %ni
    %shifted: i32 = sub %low, 5:i32
    %clamped: i32 = max %shifted, 0:i32
    store i32 $out[%i * 4], %clamped
"""


EVERY_NVIDIA_API = {"miscompiles_clamps", "crashes_on_boolean_cycles", "miscounts_float_loops"}
EVERY_NVIDIA_API |= {"merges_conversions", "miscompiles_masks"}
NVIDIA_SHADERS = {"choices_as_extremes", "small_local_memory"}


@pytest.mark.parametrize(
    ("target", "added"),
    [
        (NVIDIA_OPENCL, EVERY_NVIDIA_API),
        (
            NVIDIA_GLSL,
            EVERY_NVIDIA_API | NVIDIA_SHADERS | {"miscompiles_infinity", "skips_narrowing"},
        ),
        (Target("opencl", "cpu"), {"miscompiles_infinity", "skips_narrowing"}),
        (
            PLAIN_OPENCL,
            {"miscompiles_infinity", "skips_narrowing", "miscompiles_sign_extension", "incoherent_volatile"},
        ),
    ],
)
def test_quirks_follow_from_the_vendor_and_kind(target, added):
    assert with_implied_quirks(target).traits - target.traits == added | {"miscompiles_shared_bool"}


def test_a_released_target_still_gets_its_vendors_work_arounds():
    unnamed = Target("wgsl", traits=WGSL_QUIRKS)
    released, named, neither = (
        build(kernel_from(CLAMP), target, GENERAL).shader.source
        for target in (pickle.loads(RELEASED_TARGET), Target("wgsl", traits=BROWSER_QUIRKS), unnamed)
    )
    assert released == named != neither
