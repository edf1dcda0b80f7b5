"""Functions for the inner loops of kernels, written so that those loops compile to vector instructions.

A call of the C library's `exp` or `log` is scalar, and about ten times as slow.
"""

import math
from typing import Any

import numba
import numpy as np

from bayes_nb.numerics.compiled import inline_kernel

_LOG_TWO = math.log(2)
_LOG_TWO_HEAD = 0.693359375  # has few enough digits that its multiples are exact
_MIN_EXPONENT = np.float32(-80)
_ROUNDING_OFFSET = np.float32(1.5 * 2**23)  # adding it rounds to an integer, stored in the low bits
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)


@inline_kernel
def exp(x: np.float32) -> np.float32:
    """Return exp(x) in single precision, for x <= 0. It is zero below -80, and for NaN."""
    rounded = x * np.float32(1 / _LOG_TWO) + _ROUNDING_OFFSET
    exponent = rounded - _ROUNDING_OFFSET
    remainder = x - exponent * np.float32(_LOG_TWO_HEAD) - exponent * np.float32(_LOG_TWO - _LOG_TWO_HEAD)
    series = _EXP_SERIES[0]
    for coefficient in _EXP_SERIES[1:]:
        series = series * remainder + coefficient
    bits = np.int32(np.float32(series).view(np.int32) + (np.float32(rounded).view(np.int32) << 23))
    return bits.view(np.float32) if x > _MIN_EXPONENT else np.float32(0)


@inline_kernel
def log(x: float) -> float:
    """Return log(x) for finite x >= 1e-300. With x = 2ⁿ m, it is n log 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    reduced = (mantissa - 1) / (mantissa + 1)
    series = _ATANH_SERIES[0]
    for coefficient in _ATANH_SERIES[1:]:
        series = series * (reduced * reduced) + coefficient
    return np.int32(exponent) * _LOG_TWO + reduced * series


@inline_kernel
def log1p(x: float) -> float:
    """Return log(1 + x) for finite x >= 0, corrected for the rounding of that sum."""
    return log(1 + x) + (x - ((1 + x) - 1)) / (1 + x)


@numba.njit(forceinline=True, fastmath={"reassoc"})
def add_reassociated(total: Any, term: Any) -> Any:
    """Return total + term. A running sum is vectorized only if its terms may be reassociated like this."""
    return total + term


@inline_kernel
def compute_inner_product(matrix: np.ndarray, first: int, second: int) -> np.float32:
    """Return the inner product of two rows of `matrix`, in single precision."""
    total = np.float32(0)
    for e in range(matrix.shape[1]):
        total = add_reassociated(total, matrix[np.uint64(first), e] * matrix[np.uint64(second), e])
    return total


@inline_kernel
def select_order_statistics(values: np.ndarray, rank: int) -> tuple[np.float32, np.float32]:
    """Return the values with `rank` others below, and with `rank` others above. `values` is overwritten.

    They are found by bisection on their single-precision bits: ten counting passes are faster than a sort.
    """
    keys = values.view(np.int32)
    count = len(values)
    min_key = max_key = _to_ordered_bits(keys[0])
    for d in range(count):
        key = keys[d] = _to_ordered_bits(keys[d])
        min_key = min(min_key, key)
        max_key = max(max_key, key)
    ranks = rank, count - 1 - rank
    lower = upper = (np.int64(min_key), np.int64(max_key), 0, count)
    while not (_is_at_boundary(lower, ranks[0]) & _is_at_boundary(upper, ranks[1])):
        midpoints = np.int32((lower[0] + lower[1]) >> 1), np.int32((upper[0] + upper[1]) >> 1)
        lower_count = upper_count = np.int32(0)
        for d in range(count):
            lower_count = np.int32(lower_count + (keys[d] <= midpoints[0]))
            upper_count = np.int32(upper_count + (keys[d] <= midpoints[1]))
        lower = _bisect_bracket(lower, midpoints[0], lower_count, ranks[0])
        upper = _bisect_bracket(upper, midpoints[1], upper_count, ranks[1])
    return _select_from_bracket(keys, lower, ranks[0]), _select_from_bracket(keys, upper, ranks[1])


# Minimum and maximum key; number of keys below the minimum, and up to the maximum.
type Bracket = tuple[int, int, int, int]


@inline_kernel
def _bisect_bracket(bracket: Bracket, midpoint: int, midpoint_count: int, rank: int) -> Bracket:
    low, high, low_count, high_count = bracket
    is_above = midpoint_count <= rank
    return (
        midpoint + 1 if is_above else low,
        high if is_above else midpoint,
        midpoint_count if is_above else low_count,
        high_count if is_above else midpoint_count,
    )


@inline_kernel
def _is_at_boundary(bracket: Bracket, rank: int) -> bool:
    """Return True if the key of this `rank` is the first or the last in `bracket`."""
    low, high, low_count, high_count = bracket
    return (low_count == rank) | (high_count == rank + 1) | (low == high)


@inline_kernel
def _select_from_bracket(keys: np.ndarray, bracket: Bracket, rank: int) -> np.float32:
    """Return the value of this `rank`, which is at a boundary of `bracket`.

    Distances are unsigned and wrap around, so those of keys outside the bracket are large.
    """
    low, high, low_count, _ = bracket
    flip = np.int32(0 if low_count == rank else -1)  # all bits, which reverses the order
    boundary = np.int32((low if low_count == rank else high) ^ flip)
    distance = np.uint32(0xFFFFFFFF)
    for d in range(len(keys)):
        distance = min(distance, np.uint32((keys[d] ^ flip) - boundary))
    return np.int32(_to_ordered_bits(np.int32((boundary + distance) ^ flip))).view(np.float32)


@inline_kernel
def _to_ordered_bits(bits: np.int32) -> np.int32:
    """Convert a float's bits to an integer of the same order. The conversion is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
