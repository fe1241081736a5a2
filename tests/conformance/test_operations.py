"""Every operation, on every type and device, against its NumPy reference."""

import os
from fractions import Fraction

import numpy as np
import pytest

import shoal
from shoal.dsl.ir.operations import OPERATIONS
from shoal.selftest import cases, harness
from shoal.selftest.edges import DTYPES, edges, literal, name_of, operands

THOROUGH = bool(os.environ.get("SHOAL_TEST_THOROUGH"))
every_type = pytest.mark.parametrize("dtype", DTYPES, ids=name_of)


def plain_cases(dtype, device):
    """tests/backends/numerics measures the math functions on each device; this has the simulator's lowered form."""
    wanted = THOROUGH or device.backend == "sim"
    declared = cases.declared_cases(dtype)
    chosen = [case for name, case in declared.items() if wanted or name not in cases.ELEMENTARY]
    return chosen + list(cases.conversion_cases(dtype, "f64" in device.features))


def test_every_declared_operation_is_covered():
    covered = {case.name for dtype in DTYPES for case in plain_cases(dtype, shoal.device("sim"))}
    assert covered >= {name for name, operation in OPERATIONS.items() if operation.reference} - cases.INTERNAL


@every_type
def test_operands_from_arrays(shoal_device, dtype):
    chosen = [*plain_cases(dtype, shoal_device), *cases.special_cases(dtype), *cases.constant_cases(dtype)]
    if dtype == np.float64 and "f64" not in shoal_device.features:
        with pytest.raises(shoal.UnsupportedError, match="f64"):
            harness.check(chosen[:4], operands(dtype))
    else:
        harness.check(chosen, operands(dtype, 1 << 16 if THOROUGH else 1024))


@every_type
def test_operands_as_literals(dtype):
    """The compiler folds these, whatever the device."""
    rng, special = np.random.default_rng(0), edges(dtype)
    count = 200 if THOROUGH else 24
    columns = [np.resize(rng.permutation(special), count), *rng.choice(special, (2, count))]
    texts = [[f"({literal(value)})" for value in column] for column in columns]
    with shoal.device("sim") as device:
        chosen = plain_cases(dtype, device)
        expressions = [case.template.format(*row) for case in chosen for row in zip(*texts, strict=True)]
        dtypes = [of for case in chosen for of in [case.expected(*columns).dtype] * count]
        results = harness.evaluate(expressions, dtypes, [special[:1]] * 3)
    faults = [
        harness.fault(case, np.concatenate(results[k * count : (k + 1) * count]), columns, flushes=False)
        for k, case in enumerate(chosen)
    ]
    assert not any(faults), "\n".join(filter(None, faults))


def test_every_half_converts_both_ways(shoal_device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        # Each tie between neighbours, and the f32 on either side of it.
        ties = (halves.astype(np.float32) + np.roll(halves, -1).astype(np.float32)) / 2
    below, above = np.nextafter(ties, np.float32(0)), np.nextafter(ties, ties * 2)
    got = harness.evaluate(
        ["f32(a)", "f16(b)"],
        [np.dtype("f4"), np.dtype("f2")],
        [np.tile(halves, 3), *[np.concatenate([below, ties, above])] * 2],
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got[0], np.tile(halves, 3).astype(np.float32))
        np.testing.assert_array_equal(got[1], np.concatenate([below, ties, above]).astype(np.float16))


def test_fma_rounds_once(shoal_device):
    """With the rounded product taken away, all that is left is what an unfused multiply would lose."""
    rng = np.random.default_rng(0)
    for dtype in [np.float32] + [np.float64] * ("f64" in shoal_device.features):
        a, b = rng.standard_normal((2, 500)).astype(dtype)
        (got,) = harness.evaluate(["fma(a, b, c)"], [a.dtype], [a, b, -(a * b)])
        exact = [
            Fraction(x) * Fraction(y) - Fraction(p)
            for x, y, p in zip(*(v.tolist() for v in (a, b, a * b)), strict=True)
        ]
        assert got.tolist() == [float(error) for error in exact]


def test_fast_math_changes_nothing_exact_on_ordinary_values(shoal_device):
    dtype = np.dtype("f4")
    declared = cases.declared_cases(dtype)
    chosen = [declared[name] for name in ("min", "max", "lt", "ne", "floordiv", "mod", "rint", "fma")]
    quarters = np.random.default_rng(0).integers(1, 1000, (3, 500)) * np.resize([0.25, -0.25, 0.25], 500)
    harness.check(
        [*chosen, *cases.conversion_cases(dtype, has_f64=False)], list(quarters.astype(dtype)), fast_math=True
    )


def test_a_wrong_result_is_noticed():
    declared = cases.declared_cases(np.dtype("f4"))
    a, b, c = operands(np.dtype("f4"))
    with np.errstate(all="ignore"):
        assert harness.fault(declared["min"], np.fmin(a, b), [a, b, c])
        assert harness.fault(declared["add"], np.nextafter(a + b, np.float32(0)), [a, b, c])
        assert harness.fault(declared["neg"], 0 - a, [a, b, c])
        assert not harness.fault(declared["neg"], -a, [a, b, c])
