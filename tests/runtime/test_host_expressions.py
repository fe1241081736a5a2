"""Random expressions on Arrays and on NumPy's: each agrees, raises, or differs as the manual's table lists.

`as_documented` is that table, from docs/reference/arrays.md. It converts a step's operands, and NumPy then has to give
Shoal's type and values.
SHOAL_HOST_EXPRESSIONS sets the number of expressions, for a long run.
"""

import collections
import operator
import os
import random
import re
import warnings

import numpy as np

import shoal

DTYPES = [
    np.dtype(name)
    for name in [
        "?",
        "?",
        "i1",
        "u1",
        "i2",
        "u2",
        "i4",
        "i4",
        "u4",
        "i8",
        "i8",
        "u8",
        "f2",
        "f4",
        "f4",
        "f8",
        "f8",
        "f8",
    ]
]
INTS = [0, 1, 2, 3, -1, -7, 100, 255, 1000, 2**24 + 1, 2**31, -(2**40) - 1, 2**53 + 1, 2**63 + 1]
FLOATS = [0.0, 0.1, -2.5, 3.0, 1 / 3, 12.3456789012345, 1e9 + 0.5, 1e50, np.inf, np.nan]
SHAPES = [(3,), (3,), (2, 3), (2, 1)]
REFUSALS = (TypeError, ValueError, OverflowError, shoal.CompileError)


def concatenate(a, b):
    return np.concatenate([a, b], axis=None)


def where(a, b):
    return np.where([True, False, True], a, b)


COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, np.array_equal]
LOGIC = [np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.isnan, np.isfinite]
COUNTING = [operator.add, operator.sub, operator.floordiv, operator.mod, operator.pow, operator.neg, np.square]
SHIFTS = [operator.lshift, operator.rshift]
REAL = [operator.truediv, np.hypot, np.arctan2, np.copysign, np.sqrt, np.tanh, np.rint, np.radians]
KEEPING = [operator.mul, operator.and_, operator.or_, operator.xor, operator.invert, abs, np.floor, np.clip]
EXTREMES = [np.minimum, np.maximum, np.fmin, np.fmax]
JOINING = [concatenate, where]
REDUCING = [np.sum, np.max, np.any, np.cumsum]
FUNCTIONS = COMPARISONS + LOGIC + COUNTING + SHIFTS + REAL + KEEPING + EXTREMES + JOINING + REDUCING
ARITY = dict.fromkeys([operator.neg, operator.invert, abs, *REDUCING], 1) | {np.clip: 3}


def random_array(rng):
    dtype, shape = rng.choice(DTYPES), rng.choice(SHAPES)
    if dtype.kind in "iu":
        pool = [number for number in INTS if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max]
    else:
        pool = FLOATS if dtype.kind == "f" else [False, True]
    return shoal.asarray(np.array(rng.choices(pool, k=int(np.prod(shape))), dtype).reshape(shape))


def random_operand(rng):
    pool, kind = rng.choice([INTS, INTS[:6], FLOATS, FLOATS, [False, True]]), rng.random()
    if kind < 0.5:
        return random_array(rng) if kind < 0.4 else random_array(rng).numpy()
    return rng.choice(pool) if kind < 0.75 else rng.choice([list, tuple])(rng.choices(pool, k=3))


def dtypes_of(operands):
    return [operand.dtype for operand in operands if isinstance(operand, np.ndarray)]


def cast(operands, kinds, dtype):
    return [x.astype(dtype) if isinstance(x, np.ndarray) and x.dtype.kind in kinds else x for x in operands]


def list_as_documented(items, met, function):
    is_exact = function in COMPARISONS or function is operator.truediv
    wide = [dtype.kind for dtype in met if dtype.itemsize == 8]
    first = np.ravel(np.array(items, object))[0]
    if isinstance(first, bool):
        return np.array(items)
    if isinstance(first, float):
        return np.array(items, "f8" if "f" in wide or (wide and is_exact) else "f4")
    names = ["i8", "u8"] if "i" in wide else ["u8", "i8"] if "u" in wide else ["i4", "i8", "u8"]
    low, high = np.min(np.array(items, object)), np.max(np.array(items, object))
    return np.array(items, next((n for n in names if np.iinfo(n).min <= low and high <= np.iinfo(n).max), "f8"))


def joined_as_documented(operands):
    common, dtypes = np.result_type(*operands), dtypes_of(operands)
    if common == "f8" and common not in dtypes:
        return cast(operands, "biuf", "f4")
    return cast(operands, "b", "i4") if common == "i8" and common not in dtypes and "u4" not in dtypes else operands


def shifted_as_documented(left, right):
    if not isinstance(left, np.ndarray):
        left = list_as_documented(int(left), dtypes_of([right]) if type(left) is int else [], None)
    counts = [count if 0 <= count < 64 else 64 for count in np.ravel(right).tolist()]
    return left, np.array(counts, left.dtype).reshape(np.shape(right))


def as_documented(function, operands):
    met, is_data = dtypes_of(operands), function in (concatenate, np.array_equal)
    operands = [
        list_as_documented(x, met, function) if isinstance(x, list | tuple) or (is_data and np.isscalar(x)) else x
        for x in operands
    ]
    if function in LOGIC:
        return [float(x) if type(x) is int else x for x in operands]  # NumPy has no truth for an int beyond i64
    if function in REDUCING:
        return operands
    if function is np.clip and type(operands[1]) is float:  # the lower bound is applied first
        operands[:1] = cast(operands[:1], "biu", "f4")
    dtypes = dtypes_of(operands)
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    has_python_float = any(type(x) is float for x in operands)
    if function in JOINING:
        return joined_as_documented(operands)
    if floats:
        return cast(operands, "biu", np.result_type(*floats))
    if function in COMPARISONS:
        return [x.astype(object) if isinstance(x, np.ndarray) else x for x in operands]  # exact, as Python's are
    if function in REAL:
        return cast(operands, "biu", "f8" if any(dtype.itemsize == 8 for dtype in dtypes) else "f4")
    if has_python_float:
        return cast(operands, "biu", "f4")
    if function in SHIFTS:
        return shifted_as_documented(*cast(operands, "b", "i4"))
    is_all_masks = all(dtype.kind == "b" for dtype in dtypes) and not any(type(x) is int for x in operands)
    if any(dtype.itemsize >= 4 for dtype in dtypes) or (is_all_masks and function not in COUNTING):
        return operands
    return cast(operands, "b", "i4")


def check_step(function, operands):
    """The result on the device, or None where Shoal refuses."""
    hosted = [x.numpy() if isinstance(x, shoal.Array) else x for x in operands]
    step = f"{function.__name__}{tuple(hosted)}"
    try:
        result = function(*operands)
        actual = np.asarray(result)
    except REFUSALS as error:
        assert not re.search(r"\b_[a-z]|<lambda>", str(error)), step
        return None
    expected = np.asarray(function(*as_documented(function, hosted)))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), step
    if actual.dtype.kind == "f" and function in (*REAL[1:], operator.pow, np.sum, np.cumsum):
        limits = np.finfo(actual.dtype)
        np.testing.assert_allclose(actual, expected, 8 * limits.eps, limits.tiny, err_msg=step)
    else:
        np.testing.assert_array_equal(actual, expected, step)
    return result


def check_expression(seed, outcomes):
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore"):
        value = random_array(rng)
        for _ in range(3):
            function = rng.choice(FUNCTIONS)
            operands = [random_operand(rng) for _ in range(ARITY.get(function, getattr(function, "nin", 2)) - 1)]
            operands.insert(0 if function is np.clip else rng.randint(0, len(operands)), value)
            result = check_step(function, operands)
            outcomes["refused" if result is None else "agreed"] += 1
            value = result if isinstance(result, shoal.Array) and result.shape in SHAPES else random_array(rng)


def test_random_expressions_agree_with_numpy(sim_device):
    outcomes = collections.Counter()
    for seed in range(int(os.environ.get("SHOAL_HOST_EXPRESSIONS", "150"))):
        check_expression(seed, outcomes)
    assert outcomes["agreed"] > 3 * outcomes["refused"]
