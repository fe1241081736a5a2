"""Writes backends/numerics/elementary/tables.py, and prints the error of each polynomial. Needs mpmath.

    python scripts/derive_coefficients.py

Each polynomial is a minimax fit, by Remez exchange on a grid, of the lowest degree whose weighted error is within
`TOLERANCE`. Coefficients are rounded one at a time, lowest first, and the rest make up for it by least squares.
"""

import itertools
import struct
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

Number = Any
TOLERANCE = 0.25  # in units of 2 ** -precision, which is from half an ulp to one
GRID = 400
OUTPUT = Path(__file__).parent.parent / "backends/numerics/elementary/tables.py"


class Fit(NamedTuple):
    low: Number
    high: Number
    function: Callable[[Number], Number]
    weight: Callable[[Number], Number]  # turns the polynomial's error into the relative error of the result


def odd_series(function: Callable[[Number], Number], limit: Number, emphasis: float = 1) -> Fit:
    """P such that function(x) = x + x ** 3 * P(x ** 2)."""
    return Fit(
        0,
        limit**2,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: emphasis * z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def fits(precision: int) -> dict[str, Fit]:
    # Rounding can leave a reduced argument a little outside its interval.
    half_octave, octant, root = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.002, mp.sqrt
    log_limit = (root(2) - 1) / (root(2) + 1) * 1.001
    erf_limit, erfc_limit, largest_log = (4, 10.5, 89) if precision == 24 else (6, 27.5, 710)

    def scaled_erfc(t: Number) -> Number:
        x = 3 * (t + 0.5) / (0.5 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    return {
        "exp": Fit(-half_octave, half_octave, lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r))),
        "exp2": Fit(-0.5, 0.5, lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r),
        "log1p": Fit(
            root(0.5) - 1.0001, root(2) - 0.9999, lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f))
        ),
        "sinh": odd_series(mp.sinh, mp.mpf(1)),
        "atanh": odd_series(mp.atanh, log_limit),
        "atanh_tail": Fit(
            0,
            log_limit**2,
            lambda z: (mp.atanh(root(z)) / root(z) - 1 - z / 3) / z**2,
            lambda z: largest_log * z**2,
        ),
        "sin": odd_series(mp.sin, octant),
        "cos": Fit(0, octant**2, lambda z: (mp.cos(root(z)) - 1 + z / 2) / z**2, lambda z: z**2 / mp.cos(root(z))),
        "tan": odd_series(mp.tan, octant, emphasis=0.8),
        "asin": odd_series(mp.asin, mp.mpf(0.5), emphasis=2),
        "atan": odd_series(mp.atan, mp.mpf(1)),
        "cbrt": Fit(1, 2, mp.cbrt, lambda m: mp.mpf(2) ** (precision // 3 - precision - 2) / mp.cbrt(m)),
        "erf": Fit(0, 1, lambda z: mp.erf(root(z)) / root(z) - 1, lambda z: root(z) / mp.erf(root(z)) / 2),
        "erf_tail": Fit(
            0,
            erf_limit - 1,
            lambda t: mp.log(mp.erfc(t + 1), 2),
            lambda t: max(mp.erfc(t + 1), mp.mpf(2) ** (2 - precision)),
        ),
        "erfc": Fit(
            -0.5, erfc_limit / (erfc_limit + 3) - 0.5, lambda t: scaled_erfc(t) - 1, lambda t: 0.5 / scaled_erfc(t)
        ),
    }


def remez(samples: list[tuple[Number, Number, Number]], size: int) -> list[Number]:
    """The `size` coefficients that minimise the largest weighted error over samples of (x, value, weight)."""
    count = size + 1
    chosen = [int((k + 0.7) * len(samples) / (count + 0.3)) for k in range(count)]
    for _ in range(20):
        rows = [
            [*(samples[at][0] ** power for power in range(size)), (-1) ** k / samples[at][2]]
            for k, at in enumerate(chosen)
        ]
        *solution, _ = mp.lu_solve(mp.matrix(rows), mp.matrix([samples[at][1] for at in chosen]))
        errors = [(value - mp.polyval(solution[::-1], x)) * weight for x, value, weight in samples]
        sizes = [abs(error) for error in errors]
        runs = itertools.groupby(range(len(errors)), [error > 0 for error in errors].__getitem__)
        peaks = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(peaks) > count:
            peaks.pop(0 if sizes[peaks[0]] < sizes[peaks[-1]] else -1)
        if peaks == chosen or len(peaks) < count:
            break
        chosen = peaks
    return solution


def rounded(value: Number, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def polynomial(fit: Fit, precision: int) -> tuple[list[float], float]:
    """Coefficients from the constant term up, and their error in units of 2 ** -precision."""
    points = [fit.low + (fit.high - fit.low) * mp.sin(mp.pi * (k + 0.5) / GRID / 2) ** 2 for k in range(GRID)]
    samples = [(x, fit.function(x), fit.weight(x)) for x in points]

    def error(coefficients: list[Number]) -> float:
        worst = max(abs(value - mp.polyval(coefficients[::-1], x)) * weight for x, value, weight in samples)
        return float(worst * 2**precision)

    exact = next(found for size in itertools.count(1) if error(found := remez(samples, size)) < TOLERANCE)
    moments = [mp.fsum(weight**2 * x**power for x, _, weight in samples) for power in range(2 * len(exact))]
    coefficients = []
    for power in range(len(exact)):
        coefficients.append(rounded(exact[power], precision))
        if higher := range(power + 1, len(exact)):
            gram = mp.matrix([[moments[row + column] for column in higher] for row in higher])
            shares = mp.lu_solve(gram, mp.matrix([moments[row + power] for row in higher]))
            for row, share in zip(higher, shares, strict=True):
                exact[row] += share * (exact[power] - coefficients[-1])
    return coefficients, error(coefficients)


def pieces(value: Number, *sizes: int) -> list[float]:
    """A Cody-Waite split: floats with these numbers of significant bits, whose sum is `value`."""
    result: list[float] = []
    for size in sizes:
        result.append(rounded(value - mp.fsum(result), size))
    return result


def tables(width: int, precision: int) -> dict[str, list[str]]:
    exponent_bits, half = width - precision, precision // 2
    # They leave 12 or 20 bits for the count of turns. f32's second stops at 2^-23, so that taking it away is exact.
    short_pieces = (12, 6, 12, 12) if width == 32 else (33, 33, 33)
    floats = {
        "ln2": pieces(mp.ln2, precision - exponent_bits, precision),
        "log2_e": pieces(1 / mp.ln2, half, precision),
        "log10_e": pieces(1 / mp.ln10, half, precision),
        "log10_2": pieces(mp.log10(2), precision - exponent_bits, precision),
        "half_pi": pieces(mp.pi / 2, precision, precision),
        "half_pi_pieces": pieces(mp.pi / 2, *short_pieces, precision),
        "half_pi_fused": pieces(mp.pi / 2, precision, precision, precision),
    }
    for name, fit in fits(precision).items():
        floats[name], error = polynomial(fit, precision)
        print(f"f{width} {name:10} {len(floats[name]):2} terms, error {error:.3f}")
    result = {name: [spelled(value, width) for value in values] for name, values in floats.items()}
    words = (2 ** (exponent_bits - 1) - precision - 2 + width) // width + 4
    with mp.workprec(width * (words + 2)):
        digits = [int(2 / mp.pi * 2 ** (width * k)) % 2**width for k in range(words)]
    return {**result, "two_over_pi": [f"0x{word:0{width // 4}X}" for word in digits]}


def spelled(value: float, width: int) -> str:
    """The shortest decimal that rounds to `value` in a float of that width."""
    code = "f" if width == 32 else "d"
    shorter = (float(f"{value:.{digits}e}") for digits in range(17))
    return repr(next(text for text in shorter if struct.pack(code, text) == struct.pack(code, value)))


def main() -> None:
    mp.mp.prec = 300
    lines = [
        '"""Written by scripts/derive_coefficients.py. `formats.FloatFormat` says what each table is."""',
        "",
        "from typing import Any",
        "",
        "# fmt: off",
    ]
    for width, precision in (32, 24), (64, 53):
        lines.append(f"F{width}_TABLES: dict[str, Any] = {{")
        for name, values in tables(width, precision).items():
            entry = f'"{name}": ({", ".join(values)}),'
            lines += textwrap.wrap(
                entry, 120, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
            )
        lines.append("}")
    OUTPUT.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
