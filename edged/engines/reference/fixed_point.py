"""TFLite's fixed-point arithmetic, on int64 arrays or Python integers so that nothing overflows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edged.graph.form import Array

Integers = Any  # an int64 array, or one integer
ONE = 2**31 - 1  # the nearest to 1 that has 31 fractional bits


def round_away(values: Array) -> Array:
    """C's round(), which takes halves away from zero where NumPy's takes them to the even neighbour."""
    below_half = np.nextafter(values.dtype.type(0.5), values.dtype.type(0))
    return np.asarray(np.trunc(values + np.copysign(below_half, values)))


def multiply(a: Integers, b: Integers, bits: int = 31) -> Integers:
    """The product of two numbers with `bits` fractional bits; halves round up."""
    return (a * b + (1 << (bits - 1))) >> bits


def shift_right(values: Integers, places: Integers) -> Integers:
    """Division by a power of two; halves round away from zero."""
    return (values + ((1 << places) >> 1) - ((values < 0) & (places > 0))) >> places


@dataclass(frozen=True)
class Multiplier:
    """A real factor, or one for each channel, held as mantissa / 2³¹ × 2^exponent."""

    mantissa: Integers
    exponent: Integers

    @staticmethod
    def of(factor: ArrayLike) -> "Multiplier":
        fraction, exponent = np.frexp(np.asarray(factor, np.float64))
        mantissa = round_away(np.asarray(fraction * 2.0**31)).astype(np.int64)
        carry = mantissa == 2**31
        mantissa, exponent = mantissa >> carry, exponent.astype(np.int64) + carry
        visible = exponent >= -31
        return Multiplier(mantissa * visible, exponent * visible)

    def __call__(self, values: Integers) -> Integers:
        """Rounds twice, after the product and after the shift, as TFLite does."""
        product = multiply(values, self.mantissa << np.maximum(self.exponent, 0))
        return shift_right(product, np.maximum(-self.exponent, 0))


def _fixed(value: float, bits: int = 31) -> int:
    return round(value * 2.0**bits)


def exp_of_negative(values: Array) -> Array:
    """exp() from 26 fractional bits to 31, for values of at most 0.

    A Taylor series around -1/8 covers the last quarter; each higher bit contributes a constant factor.
    """
    quarter = 1 << 24
    fraction = (values & (quarter - 1)) - quarter
    x = (fraction << 5) + _fixed(1 / 8)
    square = multiply(x, x)
    higher = shift_right(multiply(square, square), 2) + multiply(square, x)
    series = x + shift_right(multiply(higher, _fixed(1 / 3)) + square, 1)
    centre = _fixed(np.exp(-1 / 8))
    result = centre + multiply(centre, series)
    for bit in range(7):
        scaled = multiply(result, _fixed(np.exp(-(2.0 ** (bit - 2)))))
        result = np.where((fraction - values) & (quarter << bit), scaled, result)
    return np.where(values == 0, ONE, result)


def reciprocal(values: Integers) -> Integers:
    """1 / x for x from 1 to 2, both with 31 fractional bits, by three of Newton's steps."""
    half = values >> 1
    estimate = _fixed(48 / 17, 29) + multiply(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        estimate = estimate + (multiply(estimate, (1 << 29) - multiply(half, estimate)) << 2)
    return np.minimum(estimate << 1, ONE)
