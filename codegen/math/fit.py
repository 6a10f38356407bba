"""Fits the coefficients of the transcendental functions, and writes the two headers that hold them.

Run it from the project's root with mpmath installed, then format the headers. It prints each fit's relative error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

mp.dps = 90
POINTS, ROUNDS = 128, 16
Function = Callable[[mpf], mpf]


@dataclass
class Fit:
    """`weight` turns an error in `function` into a relative error of the result. Lists are for f32, then f64."""

    name: str
    meaning: str
    function: Function
    weight: Function
    ranges: list[tuple[float, float]]
    degrees: list[int]
    denominators: list[int] | None = None  # the degrees, for a rational function


def horner(terms: list[mpf], x: mpf) -> mpf:
    return mp.polyval(terms[::-1], x)


def solve(fit: Fit, which: int) -> tuple[list[mpf], list[mpf], mpf]:
    """Lawson's method: least squares, reweighted by the last errors, approaches the least maximum error."""
    low, high = fit.ranges[which]
    above, below = fit.degrees[which] + 1, fit.denominators[which] if fit.denominators else 0
    xs = [low + (high - low) * (1 - mp.cospi(mpf(2 * i + 1) / (2 * POINTS))) / 2 for i in range(POINTS)]
    ys, weights = [fit.function(x) for x in xs], [abs(fit.weight(x)) for x in xs]
    columns = [[x**k for x in xs] for k in range(above)]
    columns += [[-y * x ** (k + 1) for x, y in zip(xs, ys, strict=True)] for k in range(below)]
    emphasis, denominator, tries = [mpf(1)] * POINTS, [mpf(1)], []
    for attempt in range(ROUNDS):
        scales = [e * (w / horner(denominator, x)) ** 2 for e, w, x in zip(emphasis, weights, xs, strict=True)]
        rows = [[s * c for s, c in zip(scales, column, strict=True)] for column in columns]
        normal = [[mp.fdot(row, column) for column in columns] for row in rows]
        terms = list(mp.lu_solve(normal, [mp.fdot(row, ys) for row in rows]))
        numerator, denominator = terms[:above], [mpf(1), *terms[above:]]
        fitted = [horner(numerator, x) / horner(denominator, x) for x in xs]
        errors = [w * abs(f - y) for w, f, y in zip(weights, fitted, ys, strict=True)]
        tries.append((numerator, denominator, max(errors)))
        if attempt > 1:  # the denominator settles first
            emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    return min(tries, key=lambda result: result[2])


def table(name: str, rows: list[list[mpf]]) -> str:
    text = ", ".join("{" + ", ".join(repr(float(term)) for term in row) + "}" for row in rows)
    return f"static const double {name}_terms[][{max(map(len, rows))}] = {{{text}}};\n"


def declare(fit: Fit) -> str:
    numerators, denominators, errors = zip(*(solve(fit, which) for which in range(len(fit.degrees))), strict=True)
    print(fit.name, *(mp.nstr(error, 2) for error in errors))
    text = f"/* {fit.meaning} */\n" + table(fit.name, list(numerators))
    return text + (table(f"{fit.name}_denominator", list(denominators)) if fit.denominators else "")


def pieces(value: mpf, bits: int, count: int) -> list[mpf]:
    """Terms that add up to `value`. All but the last are short, so that small multiples of them are exact."""
    if count == 1:
        return [value]
    fraction, exponent = mp.frexp(value)
    head = mp.ldexp(mp.floor(mp.ldexp(fraction, bits)), exponent - bits)
    return [head, *pieces(value - head, bits, count - 1)]


def constants() -> list[str]:
    words = 39
    with mp.workprec(32 * words + 64):
        bits = int(mp.ldexp(2 / mp.pi, 32 * words - 64))
    pairs = ", ".join(f"{bits >> 32 * (words - 2 - i) & (2**64 - 1):#018x}" for i in range(words - 1))
    return [
        "/* These add up to log(2) and to pi / 2. All but the last are short. A third row is for FMAs in f32. */\n"
        + table("ln2", [pieces(mp.ln2, 15, 2), pieces(mp.ln2, 40, 2)])
        + table("half_pi", [pieces(mp.pi / 2, 33, 2), pieces(mp.pi / 2, 33, 4), pieces(mp.pi / 2, 24, 3)]),
        "/* Entry i has the 64 bits of 2 / pi from place 32 * i - 64 after the point. */\n"
        f"static const uint64_t two_over_pi[] = {{{pairs}}};\n",
    ]


def of_root(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def log_tail(z: mpf) -> mpf:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def erf_exponent(a: mpf) -> mpf:
    return mp.log(mp.erfc(a)) / a


def scaled_erfc(a: mpf) -> mpf:
    return mp.erfc(a) * mp.exp(a * a)


def erf_inv_ratio(w: mpf) -> mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


REDUCED, OCTANT, MANTISSA = [(-0.3467, 0.3467)] * 2, [(0.0, 0.617)] * 2, [(0.0, 0.02944)] * 2
MATH = [
    Fit("exp", "exp(r) = 1 + r * P(r)", lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r), REDUCED, [4, 10]),
    Fit(
        "expm1",
        "expm1(r) = r + r^2 * P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        REDUCED,
        [4, 9],
    ),
    Fit(
        "erf",
        "erf(a) = -expm1(a * P(a))",
        erf_exponent,
        lambda a: a * mp.erfc(a) / mp.erf(a),
        [(0, 4.2), (0, 6.2)],
        [7, 22],
    ),
    Fit("log", "log((1 + s) / (1 - s)) = 2s + s^3 * P(s^2)", log_tail, lambda z: z / 2, MANTISSA, [2, 6]),
    Fit(
        "long_log",
        "For f64 alone, and past its precision: the same is 2s + 2/3 * s^3 + s^5 * P(s^2)",
        lambda z: (log_tail(z) - mpf(2) / 3) / z,
        lambda z: z * z / 2,
        MANTISSA,
        [6],
    ),
    Fit("sin", "sin(r) = r + r^3 * P(r^2)", of_root(lambda r: (mp.sin(r) - r) / r**3), abs, OCTANT, [2, 5]),
    Fit("cos", "cos(r) = 1 + r^2 * P(r^2)", of_root(lambda r: (mp.cos(r) - 1) / r**2), abs, OCTANT, [3, 6]),
    Fit("atan", "atan(t) = t + t^3 * P(t^2)", of_root(lambda t: (mp.atan(t) - t) / t**3), abs, [(0, 1)] * 2, [7, 19]),
]
SPECIAL = [
    Fit(
        "erfc",
        "erfc(a) = exp(-a^2) * P(a) / Q(a)",
        scaled_erfc,
        lambda a: (1 + 9 * mp.exp(-200 * a)) / scaled_erfc(a),  # more at 0, where it must round to 1
        [(0, 10.1), (0, 27.3)],
        [4, 9],
        [5, 10],
    ),
    Fit(
        "erf_inv",
        "erf_inv(x) = x * P(w) / Q(w), where w = -log(1 - x^2)",
        erf_inv_ratio,
        lambda w: 1 / erf_inv_ratio(w),
        [(0, 16), (0, 36.1)],
        [5, 16],
        [5, 16],
    ),
]


def write(folder: str, parts: list[str]) -> None:
    guard = f"ATRI_{Path(folder).name.upper()}_COEFFICIENTS_H"
    opening = (
        "/* Written by codegen/math/fit.py. A table has a row for f32 and one for f64, lowest power first. */\n"
        f"#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n"
    )
    Path(folder, "coefficients.h").write_text("\n".join([opening, *parts, "#endif\n"]), encoding="utf-8")


if __name__ == "__main__":
    write("lower", [declare(fit) for fit in SPECIAL])
    write("codegen/math", [declare(fit) for fit in MATH] + constants())
