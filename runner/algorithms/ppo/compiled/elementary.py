"""exp, log and tanh in plain arithmetic, since a loop that calls the C library's cannot vectorise.

They are right to about 4e-7, and a NaN stays a NaN.
"""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

# Of `fastmath` only fused multiply-adds, since the whole of it assumes that there is no NaN.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_CALLED_ONLY_BY_KERNELS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # compiles sooner
jit = numba.njit(**OPTIONS, **_CALLED_ONLY_BY_KERNELS)
inlined = numba.njit(**OPTIONS, **_CALLED_ONLY_BY_KERNELS, forceinline=True)

# Numba takes a bare 1.0 for a float64, which would halve the width of every vector.
f32: Any = np.float32
ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
LN2, LOG2_E = f32(math.log(2)), f32(1 / math.log(2))
MOST_EXPONENT = f32(80)
MANTISSA_BITS = np.int32(23)
ROUNDER = f32(1.5 * 2**23 + 127)  # adding it leaves a number's biased exponent in the lowest bits
ROOT_HALF_BITS = f32(math.sqrt(0.5)).view(np.int32)
EXP_SERIES = tuple(f32(1 / math.factorial(n)) for n in range(6, -1, -1))
ATANH_SERIES = tuple(f32(2 / n) for n in (9, 7, 5, 3, 1))
TANH_ABOVE = tuple(map(f32, (1.54063215e-8, 2.20081584e-5, 3.57808981e-3, 0.134498649, 1)))
TANH_BELOW = tuple(map(f32, (8.59009708e-7, 3.42216599e-4, 2.61888175e-2, 0.467831934, 1)))
TANH_LEVELS_OFF = f32(7.9)


@intrinsic
def use_widest_vectors(typing_context: Any) -> Any:
    """For the function that calls it. LLVM leaves AVX-512 unused, which BLAS uses anyway."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite lacks it

    return numba.void(), generate


@inlined
def clamp(x: float, low: float, high: float) -> float:
    x = low if x < low else x
    return high if x > high else x


@inlined
def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """The highest power's coefficient comes first."""
    total = coefficients[0]
    for n in range(1, len(coefficients)):
        total = total * x + coefficients[n]
    return total


@inlined
def exp(x: float) -> float:
    """As 2^n exp(r), with r small. Past MOST_EXPONENT either way, it is the value there."""
    x = clamp(x, -MOST_EXPONENT, MOST_EXPONENT)
    rounded = f32(x * LOG2_E + ROUNDER)
    power_of_two = np.int32(rounded.view(np.int32) << MANTISSA_BITS).view(np.float32)
    return polynomial(EXP_SERIES, x - (rounded - ROUNDER) * LN2) * power_of_two


@inlined
def log(x: float) -> float:
    """Of x > 0, as n log 2 + log m, with m near 1."""
    bits = f32(x).view(np.int32)
    n = np.int32(bits - ROOT_HALF_BITS) >> MANTISSA_BITS
    m = np.int32(bits - (n << MANTISSA_BITS)).view(np.float32)
    s = (m - ONE) / (m + ONE)
    return s * polynomial(ATANH_SERIES, s * s) + f32(np.int32(n)) * LN2 + (x - x)


@inlined
def log1p(x: float) -> float:
    rounded = ONE + x
    return log(rounded) + (x - (rounded - ONE)) / rounded


@inlined
def tanh(x: float) -> float:
    """As a ratio of polynomials, fitted for the least error up to where tanh rounds to 1."""
    x = clamp(x, -TANH_LEVELS_OFF, TANH_LEVELS_OFF)
    return x * polynomial(TANH_ABOVE, x * x) / polynomial(TANH_BELOW, x * x)


@numba.njit(**{**OPTIONS, "fastmath": {"contract", "reassoc"}}, **_CALLED_ONLY_BY_KERNELS)
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Of two vectors. The sum is taken in any order, but always in the same."""
    total = ZERO
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
