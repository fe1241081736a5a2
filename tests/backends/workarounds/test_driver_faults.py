"""Programs that a driver's compiler has been seen to get wrong."""

import numpy as np

from shoal import barrier, bool_, f16, f32, f64, global_id, i32, kernel, local_id, opaque, shared


def clamped_by_branch(a, b):
    v = min(a, b)
    if v < 0:
        v = 0
    return v


def clamped_by_choice(a, b):
    v = a if a > b else b
    return v if v > 0 else 0


CLAMPS = (lambda a, b: max(min(a, 6), 0), lambda a, b: max(0, min(a, b)), clamped_by_branch, clamped_by_choice)
TESTS = (lambda v, a, b: v == 6, lambda v, a, b: v == b, lambda v, a, b: v != a)
CASES = tuple((clamp, test) for clamp in CLAMPS for test in TESTS)


@kernel
def try_each_clamp(pairs, out):
    i = global_id()
    for k, (clamp, test) in enumerate(CASES):
        a, b = pairs[k, i, 0], pairs[k, i, 1]
        v = clamp(a, b)
        if test(v, a, b):
            out[k, i, 0] = v + 1
        else:
            out[k, i, 1] = v + 2


def test_a_clamped_value_compared_with_its_bound(shoal_device):
    pairs = [(a, b) for a in range(-3, 9) for b in range(-3, 9)]
    out = np.zeros((len(CASES), len(pairs), 2), i32)
    try_each_clamp[len(pairs)](np.array([pairs] * len(CASES), i32), out)
    for (clamp, test), found in zip(CASES, out.tolist(), strict=True):
        values = [(clamp(a, b), a, b) for a, b in pairs]
        assert found == [[v + 1, 0] if test(v, a, b) else [0, v + 2] for v, a, b in values]


STEPS = ((0.1, 1.0), (0.1, 0.8), (0.3, 0.9), (0.01, 0.3), (0.7, 2.1), (0.05, 0.5))


def last_times(out, of):
    for k, (step, end) in enumerate(STEPS):
        t = of(0)
        while t < of(end):
            t += of(step)
            if out[k] < 0:
                break
        out[k] = t


def test_a_loop_that_steps_a_float_rounds_each_sum(shoal_device):
    for of in (f32, f64) if "f64" in shoal_device.features else (f32,):
        found, expected = np.zeros((2, len(STEPS)), of)
        kernel(last_times)[1](found, of)
        last_times(expected, np.dtype(of).type)
        assert found.tolist() == expected.tolist()


def raised_by_branch(a, b):
    if a < b:
        a = b
    return a


CHOICES = (
    *(lambda a, b: b if a < b else a, lambda a, b: a if a <= b else b, lambda a, b: a if a > b else b),
    *(lambda a, b: 0 if a <= 0 else a, lambda a, b: 1 if a > 1 else a, lambda a, b: a if a >= 0 else 0),
    *(lambda a, b: abs(a) if abs(a) > abs(b) else abs(b), lambda a, b: 0 if a < 0 else 1 if a > 1 else a),
    raised_by_branch,
)


def test_a_choice_between_compared_floats_keeps_nan(shoal_device):
    @kernel
    def choose(pairs, out):
        i = global_id()
        for k, choice in enumerate(CHOICES):
            out[k, i] = choice(pairs[k, i, 0], pairs[k, i, 1])

    pairs = [(a, b) for a in (np.nan, -2.0, 0.5, 3.0) for b in (np.nan, -2.0, 1.0)]
    for of in (f16, f32, f64) if "f64" in shoal_device.features else (f16, f32):
        out = np.zeros((len(CHOICES), len(pairs)), of)
        choose[len(pairs)](np.array([pairs] * len(CHOICES), of), out)
        np.testing.assert_array_equal(out, [[choice(*pair) for pair in pairs] for choice in CHOICES])


def test_booleans_in_shared_memory(shoal_device):
    @kernel
    def spread(x, out):
        flags, t = shared(bool_, 256), local_id()
        flags[t] = x[t] % 3 == 0
        barrier()
        if t % 16 == 0:
            for k in range(t + 1, t + 16):
                flags[k] = flags[k - 1] != flags[k]
        barrier()
        out[t] = 5 if not flags[255 - t] else 7

    x, out = np.random.default_rng(0).integers(0, 99, 256, i32), np.zeros(256, i32)
    spread[256](x, out)
    parities = np.logical_xor.accumulate(x.reshape(16, 16) % 3 == 0, axis=1).ravel()
    np.testing.assert_array_equal(out, np.where(parities[::-1], 7, 5))


def test_roundings_survive_any_number_of_opaques(shoal_device):
    @kernel
    def round_off(x, out):
        square = f16(x[0]) * f16(x[0])
        out[0], out[1], out[2] = square, opaque(square), opaque(opaque(x[1] + x[2])) - x[1]

    out = np.zeros(3, f32)
    round_off[1](np.array([51, 1e8, 1], f32), out)
    assert out.tolist() == [2600, 2600, 0]
