"""Special functions, in the array shapes that the families need."""

import math

import numpy as np
from scipy.special import gammaln

from bayes_nb.numerics import simd
from bayes_nb.numerics.compiled import inline_kernel, kernel

CUMULANT_COUNT = 4  # cumulants: mean, variance, third and fourth
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_LOG_FACTORIALS = gammaln(np.arange(1, 257))


@kernel
def scalar_log_rising(a: float, x: float) -> float:
    if x == 0:
        return 0.0
    if a <= 0:
        return -np.inf
    if x <= 8 and x == int(x) and a < 1e30:
        product = a
        for step in range(1, int(x)):
            product *= a + step
        return math.log(product)
    # Stirling's series is faster than two log gammas, whose difference also loses precision.
    if a > 100:
        r = 1 / a
        s = 1 / (a + x)
        return (a - 0.5) * math.log1p(x * r) + x * (math.log(a + x) - 1) + (s - r) / 12 - (s**3 - r**3) / 360
    return math.lgamma(a + x) - math.lgamma(a)


@kernel
def _compute_log_rising_grid(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    out = np.empty(a.shape)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = scalar_log_rising(a[i, j], x[i, j]) if x[i, j] != 0 else 0.0
    return out


def log_rising(a: np.ndarray | float, x: np.ndarray | float) -> np.ndarray:
    """Return log Γ(a + x) - log Γ(a), with its limits at a = 0."""
    shape = np.broadcast(a, x).shape
    grid_shape = (math.prod(shape[:-1]), shape[-1] if shape else 1)
    a, x = (np.broadcast_to(np.asarray(values, dtype=float), shape).reshape(grid_shape) for values in (a, x))
    return _compute_log_rising_grid(a, x).reshape(shape)


@inline_kernel
def log_gamma(z: float) -> float:
    """Return log Γ(z) for 0 < z < 1e30, in SIMD. Stirling's series at z + 8 is accurate to 13 digits."""
    outer_product = z * (z + 7)
    r = 1 / (z + 8)
    q = r * r
    series = r * (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q * (1 / 1680 - q * (1 / 1188)))))
    rising_factorial = (
        outer_product * (outer_product + 6) * (outer_product + 10) * (outer_product + 12)
    )  # Γ(z + 8) / Γ(z)
    return (z + 7.5) * simd.log(z + 8) - (z + 8) + _HALF_LOG_TWO_PI + series - simd.log(rising_factorial)


def log_nonnegative(values: np.ndarray) -> np.ndarray:
    """Return the logarithm without a warning for zeros, which are valid without smoothing."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def divide_safely(
    numerator: np.ndarray | float, denominator: np.ndarray, default: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return `numerator / denominator` where the denominator is positive, and `default` elsewhere."""
    is_positive = denominator > 0
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), default)


@inline_kernel
def _compute_polygammas(a: float) -> tuple[float, float, float, float]:
    s1 = s2 = s3 = s4 = 0.0
    for step in range(8):  # the recurrence, until the asymptotic series is accurate to ten digits
        r = 1 / (a + step)
        q = r * r
        s1 = s1 + r
        s2 = s2 + q
        s3 = s3 + q * r
        s4 = s4 + q * q
    r = 1 / (a + 8)
    q = r * r
    polygammas = (
        simd.log(a + 8) - r / 2 - q * (1 / 12 - q * (1 / 120 - q * (1 / 252 - q * (1 / 240)))) - s1,
        r + q / 2 + q * r * (1 / 6 - q * (1 / 30 - q * (1 / 42 - q * (1 / 30)))) + s2,
        -q * (1 + r + q * (1 / 2 - q * (1 / 6 - q * (1 / 6 - q * 0.3)))) - 2 * s3,
        q * r * (2 + 3 * r + q * (2 - q * (1 - q * (4 / 3 - q * 3)))) + 6 * s4,
    )
    return polygammas if a > 0 else (0.0, 0.0, 0.0, 0.0)


@kernel
def write_polygammas(shapes: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write the four cumulants of log Gamma(shape) for each of the flat `shapes` consecutively to `out`."""
    for i in range(len(shapes)):
        out[4 * i], out[4 * i + 1], out[4 * i + 2], out[4 * i + 3] = _compute_polygammas(shapes[i])
    return out


def compute_log_gamma_cumulants(shape: np.ndarray) -> np.ndarray:
    """Return the cumulants of log Gamma(shape) on a new first axis, or zeros where `shape` is zero.

    They are the polygamma functions, which SciPy computes one order at a time, through the zeta function.
    """
    flat = np.array(shape, dtype=float).ravel()
    interleaved = write_polygammas(flat, np.empty(CUMULANT_COUNT * len(flat))).reshape(-1, CUMULANT_COUNT)
    return interleaved.T.copy().reshape(CUMULANT_COUNT, *shape.shape)


def compute_log_beta_cumulants(concentration: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return the cumulants of the logarithm of a probability with this `concentration` out of `total`."""
    return (compute_log_gamma_cumulants(concentration) - compute_log_gamma_cumulants(total)) * (
        concentration > 0
    )


def stack_powers(values: np.ndarray) -> np.ndarray:
    """Return values, values², ... on a new first axis: the factors of a scaled variable's cumulants."""
    squares = values * values
    return np.stack([values, squares, squares * values, squares * squares])


def differentiate_log1p(slope: np.ndarray) -> np.ndarray:
    """Return the derivatives of log(1 + slope t) at t = 0, on a new first axis."""
    return stack_powers(slope) * np.reshape([1, -1, 2, -6], (CUMULANT_COUNT,) + (1,) * slope.ndim)


def multiply_by_t(derivatives: np.ndarray) -> np.ndarray:
    """Return the derivatives of t f(t) at t = 0 from those of f, where f(0) = 0."""
    return np.stack([0 * derivatives[0], 2 * derivatives[0], 3 * derivatives[1], 4 * derivatives[2]])


def log_factorial(counts: np.ndarray) -> np.ndarray:
    """Return log x!, from a lookup table for small integers."""
    indices = np.minimum(counts, len(_LOG_FACTORIALS) - 1).astype(np.intp)
    logs = _LOG_FACTORIALS.take(indices)
    is_untabulated = indices != counts
    logs[is_untabulated] = gammaln(counts[is_untabulated] + 1)
    return logs
