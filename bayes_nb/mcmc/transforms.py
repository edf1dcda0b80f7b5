"""Transforms under which a conjugate posterior is nearly standard normal.

PyMC's default transforms fail at both extremes. At alpha 0.01 a probability ranges over hundreds of orders
of magnitude and its density drops sharply at the upper end; after a million rows, a rare level is a thousand
times less certain than a common one. Each transform here adds some statistics, the guide, to its variable's
prior parameters, and standardizes by the result. The Jacobians are exact, so a wrong guide slows the sampler
but does not change the distribution.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import support_point
from pymc.logprob.transforms import Transform
from pytensor.tensor.random.basic import BetaRV

_NEWTON_STEP_COUNT = 8


class _StableBetaRV(BetaRV):
    """A separate type, since PyMC selects the log density by the type of the operator."""


class StableBeta(pm.Beta):
    """`pm.Beta`, with a log density and gradient that stay finite where a sigmoid rounds to one.

    Before differentiating, PyTensor rewrites log(1 - sigmoid(x)) as -softplus(x), but does not rewrite the
    log1p(-sigmoid(x)) of `pm.Beta`.
    """

    rv_op = _StableBetaRV()

    def logp(value: Any, alpha: Any, beta: Any) -> Any:
        log_density = (
            pt.switch(pt.eq(alpha, 1), 0, (alpha - 1) * pt.log(value))
            + pt.switch(pt.eq(beta, 1), 0, (beta - 1) * pt.log(1 - value))
            - pt.special.betaln(alpha, beta)
        )
        log_density = pt.switch((value >= 0) & (value <= 1), log_density, -np.inf)
        return check_parameters(log_density, alpha > 0, beta > 0, msg="alpha > 0, beta > 0")


class _LogitCurve:
    """A curve x(z) that is nearly the logit of a Beta(a, b) variable when z is nearly normal.

    Its tails have the slopes 1 / a and 1 / b. An infinite b gives the logarithm of a Gamma(a) variable.
    """

    def __init__(self, a: Any, b: Any, odds: Any) -> None:
        self.left_slope = 1 / a
        self.right_slope = 1 / b
        self.center = pt.log(odds)
        self.scale = pt.sqrt(1 / (a + 1) + 1 / (b + 1))

    def compute_value(self, z: Any) -> Any:
        linear = self.center + self.scale * z
        return linear - self.left_slope * pt.softplus(-z) + self.right_slope * pt.softplus(z)

    def compute_slope(self, z: Any) -> Any:
        return self.scale + self.left_slope * pt.sigmoid(-z) + self.right_slope * pt.sigmoid(z)

    def compute_inverse(self, x: Any) -> Any:
        z = pt.zeros_like(x)
        for _ in range(_NEWTON_STEP_COUNT):  # the curve is convex or concave, so Newton's method converges
            z -= (self.compute_value(z) - x) / self.compute_slope(z)
        return z


class GuidedTransform(Transform):
    """A transform for one `distribution`. Its methods receive PyMC's `inputs`, the parameters last."""

    name = "guided"
    ndim_supp = 0

    @property
    @abstractmethod
    def distribution(self) -> Any: ...

    @abstractmethod
    def _standardize_value(self, value: Any, *inputs: Any) -> Any: ...

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Return the inverse of `backward`, except at the prior's support point, which maps to zero.

        PyMC starts its chains at that point, which can lie thousands of standard errors from the posterior.
        An explicit initial value would disable `pm.do`.
        """
        variable = self.distribution.rv_op.make_node(*inputs).default_output()
        is_initial = pt.eq(value, support_point(variable))
        if self.ndim_supp:
            is_initial = is_initial.all(axis=-1, keepdims=True)
        return pt.where(is_initial, 0, self._standardize_value(value, *inputs))


@dataclass(eq=False)
class BetaTransform(GuidedTransform):
    successes: np.ndarray
    failures: np.ndarray

    distribution = StableBeta

    def _make_curve(self, inputs: tuple[Any, ...]) -> _LogitCurve:
        a = inputs[-2] + self.successes
        b = inputs[-1] + self.failures
        return _LogitCurve(a, b, a / b)

    def _standardize_value(self, value: Any, *inputs: Any) -> Any:
        return self._make_curve(inputs).compute_inverse(pt.log(value) - pt.log1p(-value))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.sigmoid(self._make_curve(inputs).compute_value(value))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        curve = self._make_curve(inputs)
        logit = curve.compute_value(value)
        return pt.log(curve.compute_slope(value)) - pt.softplus(logit) - pt.softplus(-logit)


@dataclass(eq=False)
class DirichletTransform(GuidedTransform):
    """Stick breaking: each level against the sum of the later levels is an independent Beta variable."""

    counts: np.ndarray

    distribution = pm.Dirichlet
    ndim_supp = 1

    def _make_curve(self, inputs: tuple[Any, ...]) -> _LogitCurve:
        a, b = _pair_with_suffix_sums(inputs[-1] + self.counts)
        return _LogitCurve(a, b, a / b)

    def _compute_log_probabilities(self, value: Any, inputs: tuple[Any, ...]) -> Any:
        logit = self._make_curve(inputs).compute_value(value)
        zero = np.zeros((*self.counts.shape[:-1], 1))
        log_fraction = -pt.softplus(-logit)
        log_remainder = -pt.softplus(logit).cumsum(axis=-1)
        return pt.concatenate([log_fraction, zero], axis=-1) + pt.concatenate([zero, log_remainder], axis=-1)

    def _standardize_value(self, value: Any, *inputs: Any) -> Any:
        probabilities, suffix_sums = _pair_with_suffix_sums(value)
        return self._make_curve(inputs).compute_inverse(pt.log(probabilities / suffix_sums))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(self._compute_log_probabilities(value, inputs))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        log_slopes = pt.log(self._make_curve(inputs).compute_slope(value))
        return log_slopes.sum(axis=-1) + self._compute_log_probabilities(value, inputs).sum(axis=-1)


def _pair_with_suffix_sums(values: Any) -> tuple[Any, Any]:
    """Return all but the last of `values`, and for each of them the sum of the later values."""
    return values[..., :-1], values[..., :0:-1].cumsum(axis=-1)[..., ::-1]


@dataclass(eq=False)
class GammaTransform(GuidedTransform):
    """`shape` and `rate` are the data's increments to the prior's. `power` is -1 for an inverse Gamma."""

    shape: np.ndarray
    rate: np.ndarray
    power: int

    @property
    def distribution(self) -> Any:
        return pm.Gamma if self.power == 1 else pm.InverseGamma

    def _make_curve(self, inputs: tuple[Any, ...]) -> _LogitCurve:
        shape = inputs[-2] + self.shape
        rate = inputs[-1] ** -self.power + self.rate  # PyMC's last input is a scale
        return _LogitCurve(shape, np.inf, shape / rate)

    def _standardize_value(self, value: Any, *inputs: Any) -> Any:
        return self._make_curve(inputs).compute_inverse(self.power * pt.log(value))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(self.power * self._make_curve(inputs).compute_value(value))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        curve = self._make_curve(inputs)
        return pt.log(curve.compute_slope(value)) + self.power * curve.compute_value(value)


@dataclass(eq=False)
class NormalTransform(GuidedTransform):
    """The precision of the data's `mean` is `precision`, plus `relative_precision` times the prior's."""

    mean: np.ndarray
    precision: np.ndarray | float
    relative_precision: np.ndarray | float

    distribution = pm.Normal

    def _compute_center_and_scale(self, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
        mean, sd = inputs[-2:]
        prior_weight = 1 / (1 + self.relative_precision + self.precision * sd**2)
        return self.mean + prior_weight * (mean - self.mean), sd * pt.sqrt(prior_weight)

    def _standardize_value(self, value: Any, *inputs: Any) -> Any:
        center, scale = self._compute_center_and_scale(inputs)
        return (value - center) / scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        center, scale = self._compute_center_and_scale(inputs)
        return center + scale * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self._compute_center_and_scale(inputs)[1]) + pt.zeros_like(value)
