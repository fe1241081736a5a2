"""Arguments that probe the math functions, their values in higher precision, and errors in ulp."""

import itertools
import math
from fractions import Fraction

import numpy as np

LONG = np.longdouble
HAS_LONG_DOUBLE = np.finfo(LONG).nmant >= 63
_SQRT_PI = np.sqrt(4 * np.arctan(LONG(1)))


def _gaussian(x):
    high = x.astype(np.float32).astype(LONG)  # its square is exact
    return np.exp(-high * high) * np.exp((high - x) * (high + x))


def _erf_series(x):
    total = np.ones_like(x)
    for n in range(40, 0, -1):
        total = 1 + total * 2 * x * x / (2 * n + 1)
    return 2 * x * total * _gaussian(x) / _SQRT_PI


def _erfc_fraction(x):
    x = np.clip(x, 1, 40)
    tail = x
    for n in range(400, 0, -1):
        tail = x + n / (2 * tail)
    return _gaussian(x) / tail / _SQRT_PI


def _erf(x):
    return np.where(abs(x) < 1, _erf_series(x), np.copysign(1 - _erfc_fraction(abs(x)), x))


def _erfc(x):
    return np.where(abs(x) < 1, 1 - _erf_series(x), np.where(x < 0, 2 - _erfc_fraction(-x), _erfc_fraction(x)))


_UNARY = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
UNARY = {name: getattr(np, name) for name in _UNARY.split()} | {"erf": math.erf, "erfc": math.erfc}
BINARY = {"atan2": np.arctan2, "hypot": np.hypot, "pow": np.power, "fmod": np.fmod}
FUNCTIONS = UNARY | BINARY


def true_values(name, x, y):
    function = {"erf": _erf, "erfc": _erfc}.get(name, FUNCTIONS[name])
    with np.errstate(all="ignore"):
        # Adding zero would lose the sign of -0.0; multiplying by one only quiets signalling NaNs.
        return function(*[v.astype(LONG) * 1 for v in ((x, y) if name in BINARY else (x,))])


def errors_in_ulp(found, true):
    """Infinite for a wrong NaN or sign. A result that is denormal, or a rounding away from it, may be flushed."""
    info = np.finfo(found.dtype)
    with np.errstate(all="ignore"):
        beyond = LONG(2) ** info.maxexp  # an infinity counts as the next float after the last
        given, wanted = np.clip(found.astype(LONG), -beyond, beyond), np.clip(true, -beyond, beyond)
        exponent = np.clip(np.frexp(np.maximum(abs(wanted), info.tiny))[1], None, info.maxexp)
        errors = (abs(given - wanted) / np.ldexp(LONG(1), exponent - info.nmant - 1)).astype(np.float64)
        if found.dtype != np.float16:
            errors[(found == 0) & (abs(true) < LONG(info.tiny) * (1 + 2 * LONG(info.eps)))] = 0
        is_exact = np.isinf(true) | (true == 0)
        errors[(np.signbit(found) != np.signbit(true)) | np.isnan(found) | (is_exact & (found != true))] = np.inf
    return np.where(np.isnan(true), np.where(np.isnan(found), 0, np.inf), errors)


def _specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 0.5, 1, 2, 2.5, 3, info.max, np.inf, np.nan]
    sizes += [1 - info.epsneg, 1 + info.eps, 2 / info.eps - 1, 2 / info.eps]
    return np.array(sizes + [-size for size in sizes], dtype)


def _near_quarter_turns(dtype):
    """At each exponent, the float closest to a multiple of π/2, from the continued fraction of their ratio."""
    info, scale = np.finfo(dtype), 1 << 1400

    def arccot(n):
        return sum((-1) ** k * (scale // n ** (2 * k + 1)) // (2 * k + 1) for k in range(310))

    half_pi = Fraction(8 * arccot(5) - 2 * arccot(239), scale)
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        ratio = Fraction(2) ** exponent / half_pi % 1
        yield math.ldexp(ratio.limit_denominator(2 ** (info.nmant + 1) - 1).denominator, exponent)


def arguments(dtype, count, seed=0):
    """For each function, `count` values of x and of y. The first thousand or two are special; the rest are random."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    specials, share = _specials(dtype), count // 8
    largest_log = math.log(info.max)

    def any_bits():
        return rng.integers(0, 256, share * info.bits // 8, np.uint8).view(dtype)

    def spread(low, high):
        return rng.choice([-1, 1], share) * 2 ** rng.uniform(low, high, share)

    def general():
        widths = (1.2, 7, 28, 1.55 * largest_log)
        near_one = rng.choice([-1, 1], share) * (1 + spread(-info.nmant, 0))
        return [any_bits(), spread(-30, 24), near_one, spread(-3, 2), *(rng.uniform(-w, w, share) for w in widths)]

    def mixed(fixed, parts, order):
        return np.concatenate([fixed, np.concatenate([part.astype(dtype) for part in parts])[order]])[:count]

    steps = 1 + np.arange(-3, 4) * float(info.eps)
    edges = [0.5, 0.55, 1, 4, 6, 40, 6400, 1.6e6, 2.0**56, math.sqrt(2), largest_log, largest_log + math.log(2)]
    found = {}
    with np.errstate(all="ignore"):
        fixed = np.concatenate([specials, np.outer([*edges, info.maxexp], [*steps, *-steps]).ravel().astype(dtype)])
        turns = np.array([*_near_quarter_turns(dtype), *np.arange(1, 200) * math.pi / 2], dtype)
        pairs = np.array(list(itertools.product(specials, specials)), dtype)
        for name in FUNCTIONS:
            order, xs, ys = rng.permutation(8 * share), general(), general()
            first, second = (pairs[:, 0], pairs[:, 1]) if name in BINARY else (fixed, fixed)
            if name in ("sin", "cos", "tan"):
                first = second = np.concatenate([fixed, turns])
            if name == "pow":  # mostly results in range, whatever the base
                xs = [x.astype(dtype) for x in xs]
                ys = [rng.uniform(-1.05, 1.05, share) * largest_log / np.log(abs(x)) for x in xs[:6]] + ys[6:]
                xs = [x if k in (2, 5) else abs(x) for k, x in enumerate(xs)]
                ys[2], ys[5] = np.rint(ys[2]), np.rint(ys[5])
            found[name] = mixed(first, xs, order), mixed(second, ys, order)
    return found
