"""Results that users of similar tools have seen go wrong. Each is fed in through an array and as a literal."""

import math

import numpy as np

from shoal import barrier, f16, f32, global_id, i8, i16, i32, i64, kernel, local, local_id, opaque, shared, u8, u64
from shoal.selftest import harness

# An expression of a and b, their values, and the result.
INTEGER_ROWS = [
    ("{} // {}", -7, 2, -4),
    ("{} % {}", -1, 768, 767),
    ("{} % {}", 7, -2, -1),
    ("{} // {}", -(2**31), -1, -(2**31)),
    ("{} // {}", 5, 0, 0),
    ("{} % {}", 5, 0, 0),
    ("{} << {}", 1, 32, 0),
    ("{} >> {}", -8, -1, -1),
    ("min({}, -2147483648) + {}", 5, 0, -(2**31)),
    ("{} + {} + 2_000_000_000", 0, 2_000_000_000, 4_000_000_000 - 2**32),
    ("i32(0 < {} < {})", 0, 1, 0),
]
FLOAT_ROWS = [
    ("f32(round({})) + {}", 2.5, 0.0, 2.0),
    ("{} ** 2 + {}", -3.0, 0.0, 9.0),
    ("{} ** {}", -3.0, 2.0, 9.0),
    ("{} ** {}", -2.0, 3.0, -8.0),
    ("{} ** {}", 0.0, 0.0, 1.0),
    ("math.tanh({}) + {}", 50.0, 0.0, 1.0),
    ("{} // {}", 1.0, 0.1, 9.0),
    ("{} % {}", -7.5, 2.0, 0.5),
]


def check_rows(rows, dtype, name):
    a, b = (np.array([row[k] for row in rows], dtype) for k in (1, 2))
    from_arrays = [template.format("a", "b") for template, *_ in rows]
    folded = [template.format(f"{name}({x})", f"{name}({y})") for template, x, y, _ in rows]
    results = harness.evaluate(from_arrays + folded, [a.dtype] * 2 * len(rows), [a, b, b])
    assert [values[k % len(rows)] for k, values in enumerate(results)] == [row[3] for row in rows] * 2


def test_integer_rows(shoal_device):
    check_rows(INTEGER_ROWS, np.int32, "i32")


def test_float_rows(shoal_device):
    check_rows(FLOAT_ROWS, np.float32, "f32")


@kernel
def accumulate(x, small, out):
    best = -math.inf
    total, lost = f32(0), f32(0)
    for k in range(len(x)):
        best = max(best, -x[k])
        term = opaque(x[k] - lost)
        after = opaque(total + term)
        lost = opaque(opaque(after - total) - term)
        total = after
    halves = 0
    for _ in range(8):
        halves += 0.5
    count = 0
    for k in range(len(small)):
        count += small[k]
    out[0], out[1], out[2], out[3], out[4] = best, total, halves, count, round(2.5)


def test_accumulators(shoal_device):
    out = np.zeros(5, f32)
    accumulate[1](np.array([1e8] + [1] * 1000, f32), np.full(3, 200, u8), out)
    assert out.tolist() == [-1, 100_001_000, 4, 600, 2]


@kernel(group_size=8)
def through_group_memory(x, out):
    i, k = global_id(), local_id()
    longs, shorts, halves, own = shared(i64, 8), shared(i16, 8), shared(f16, 8), local(u64, 4)
    tiny = local(i8, 4)
    longs[k], shorts[k], halves[k] = x[i], i16(x[i]), f16(i8(x[i]))
    own[k % 4], tiny[k % 4] = u64(x[i]), i8(x[i])
    barrier()
    out[0, i], out[1, i], out[2, i] = longs[7 - k], shorts[7 - k], i32(halves[7 - k])
    out[3, i], out[4, i] = i64(own[i % 4] + own[(i + 1) % 4]), tiny[i % 4]
    total = i64(0)
    for n in range(x[i], x[i] + 3):
        total += n
    out[5, i] = total


def test_emulated_types_in_shared_and_local_arrays_and_loops(shoal_device):
    x = np.array([2**32 - 1, -1, -(2**32) - 2, 2**62 + 200, 0, 40_000, -(2**63), 2**31 - 2], i64)
    out = np.zeros((6, 8), i64)
    through_group_memory[8](x, out)
    np.testing.assert_array_equal(out, [x[::-1], x[::-1].astype(i16), x[::-1].astype(i8), x, x.astype(i8), 3 * x + 3])
