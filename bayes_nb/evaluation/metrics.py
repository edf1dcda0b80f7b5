"""Discrimination, calibration, losses and net benefit of predicted probabilities."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_expit

from bayes_nb.evaluation.sampling import UNDEFINED, Estimate, Sample

_EPSILON = np.finfo(float).eps  # scikit-learn's log loss has the same lower limit on a probability
_MAX_LOG_ODDS = -np.log(_EPSILON)
_MAX_EXPONENT = 500
_MAX_NEWTON_STEP_COUNT = 100
_STEP_TOLERANCE = 1e-4  # Newton's method leaves an error of about its square
_SLOPE_GRID_SIZE = 10_000
_MIN_LOG_ODDS_RANGE = 1e-6  # below which the predictions are constant, and have no slope
_MIN_SCALE = 1e-3  # so that the rounding errors of a constant refit are not magnified
_LOG_ODDS_DECIMALS = 9  # so that rounding errors of the centres break no ties


@dataclass(frozen=True, eq=False)
class Predictions:
    """Out-of-sample probabilities of a `sample`, (classes, rows).

    In cross-validation, `refits` is the index of the refit that predicted each row. `refit_moments` holds the
    centre and the scale of each refit's log odds on common reference rows, (refits, 2, classes).
    """

    sample: Sample
    proba: np.ndarray
    refits: np.ndarray | None = None
    refit_moments: np.ndarray | None = None

    @classmethod
    def from_proba(cls, sample: Sample, proba: np.ndarray) -> Predictions:
        """Return the predictions of one fixed model, from `proba` of shape (rows, classes)."""
        return cls(sample, np.ascontiguousarray(proba.T))

    def __getitem__(self, indices: np.ndarray) -> Predictions:
        refits = None if self.refits is None else self.refits[indices]
        return replace(self, sample=self.sample[indices], proba=self.proba[:, indices], refits=refits)

    @cached_property
    def log_odds(self) -> np.ndarray:
        """The one-vs-rest log odds, with the median centre and scale of the refits that predicted these rows.

        A refit's mean prediction falls when its fold holds more events, and its predictions spread further
        when the fold contradicts the other rows. Both would bias a pooled AUC and slope downwards.
        """
        log_odds = compute_log_odds(self.proba)
        if self.refits is None or self.refit_moments is None:
            return log_odds
        centre, scale = np.median(self.refit_moments[np.unique(self.refits)], axis=0)
        centres, scales = self.refit_moments[self.refits].swapaxes(0, 1)
        aligned = centre + (log_odds.T - centres) * ((scale + _MIN_SCALE) / (scales + _MIN_SCALE))
        return np.ascontiguousarray(aligned.T).round(_LOG_ODDS_DECIMALS)

    def estimate_metrics(self, positive_index: int) -> dict[str, Estimate]:
        """Return the overall metrics. Two classes are evaluated by the risk of `positive_index`."""
        sample = self.sample
        is_correct = self.proba.argmax(axis=0) == sample.labels
        if len(self.proba) == 2:
            auc = self.estimate_auc(positive_index)
            calibration = self.estimate_calibration(positive_index)
        else:
            auc = self._estimate_macro_auc()
            calibration = _estimate_calibration(sample, compute_log_odds(self.proba.max(axis=0)), is_correct)
        return {
            "auc": auc,
            **self._estimate_losses(),
            "accuracy": sample.estimate_rate(is_correct),
        } | calibration

    def _estimate_losses(self) -> dict[str, Estimate]:
        proba = self.proba
        log_losses = -np.log(np.maximum(proba, _EPSILON))
        squared_errors = np.maximum(1 - 2 * proba + np.einsum("ki,ki->i", proba, proba), 0)
        if len(proba) == 2:
            squared_errors /= 2
        brier = self._estimate_loss(squared_errors)
        return {
            "log_loss": self._estimate_loss(log_losses),
            "brier": brier._replace(upper=min(brier.upper, 1 if len(proba) == 2 else 2)),
        }

    def _estimate_loss(self, class_losses: np.ndarray) -> Estimate:
        """Return the mean loss. An error's size is the size-biased mean loss, as observed or as predicted."""
        proportions = self.sample.proportions
        losses = class_losses[self.sample.labels, np.arange(len(proportions))]
        expected = self.proba * class_losses
        moments = [
            (proportions @ losses**2, proportions @ losses),
            (np.einsum("ki,ki->i", expected, class_losses) @ proportions, (expected @ proportions).sum()),
        ]
        error_size = max(second / first if first else class_losses.max() for second, first in moments)
        return self.sample.estimate_loss(losses, error_size)

    def sum_by_rank(self, class_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's rank by risk, and the weights of the events and the non-events at each rank."""
        ranks = np.unique(self.log_odds[class_index], return_inverse=True)[1]
        event_weights = self.sample.weights * (self.sample.labels == class_index)
        return (
            ranks,
            np.bincount(ranks, event_weights),
            np.bincount(ranks, self.sample.weights - event_weights),
        )

    def estimate_auc(self, class_index: int) -> Estimate:
        """Return the one-vs-rest AUC. The influence of a row is its placement value, as in DeLong's test."""
        is_event = self.sample.labels == class_index
        if is_event.all() or not is_event.any():
            return UNDEFINED
        ranks, events, others = self.sum_by_rank(class_index)
        totals = np.array([others.sum(), events.sum()])
        others_below = (others.cumsum() - others / 2) / totals[0]
        events_above = 1 - (events.cumsum() - events / 2) / totals[1]
        auc = float(events @ others_below / totals[1])
        weights = self.sample.weights / totals.take(is_event)
        placements = np.concatenate([events_above, others_below])[ranks + len(events) * is_event]
        return self.sample.estimate_proportion(auc, weights * (placements - auc), weights / 2)

    def _estimate_macro_auc(self) -> Estimate:
        """Return the mean AUC of the classes that occur."""
        class_indices = np.flatnonzero(np.bincount(self.sample.labels)).tolist()
        if len(class_indices) < 2:
            return UNDEFINED
        auc = 0.0
        influence = np.zeros(len(self.sample.labels))
        for estimate in map(self.estimate_auc, class_indices):
            auc += estimate.value / len(class_indices)
            influence += estimate.influence / len(class_indices)
        return self.sample.estimate_proportion(auc, influence, self.sample.proportions)

    def estimate_calibration(self, class_index: int) -> dict[str, Estimate]:
        return _estimate_calibration(
            self.sample, self.log_odds[class_index], self.sample.labels == class_index
        )

    def estimate_class_metrics(self, class_index: int, is_flagged: np.ndarray) -> dict[str, Estimate]:
        """Return the rates of the rule that assigns the rows of `is_flagged` to a class."""
        is_event = self.sample.labels == class_index
        return {
            "sensitivity": self.sample.estimate_rate(is_flagged, is_event),
            "specificity": self.sample.estimate_rate(~is_flagged, ~is_event),
            "ppv": self.sample.estimate_rate(is_event, is_flagged),
            "npv": self.sample.estimate_rate(~is_event, ~is_flagged),
        }

    def estimate_net_benefits(self, class_index: int, threshold: float) -> dict[str, Estimate]:
        """Return the net benefit of treating the rows at or above `threshold`, and of treating all."""
        is_event = self.sample.labels == class_index
        odds = threshold / (1 - threshold)
        rules = {"net_benefit": self.proba[class_index] >= threshold, "net_benefit_all": np.True_}
        return {
            name: _estimate_net_benefit(self.sample, is_flagged & is_event, is_flagged & ~is_event, odds)
            for name, is_flagged in rules.items()
        }


def compute_log_odds(proba: np.ndarray) -> np.ndarray:
    """Return finite log odds, in the same order as `proba`."""
    return np.log(np.maximum(proba, np.finfo(float).tiny) / np.maximum(1 - proba, _EPSILON / 4))


def _estimate_net_benefit(sample: Sample, is_true: np.ndarray, is_false: np.ndarray, odds: float) -> Estimate:
    """Combine the intervals of the rates of true and false positives, by Zou and Donner's method."""
    true = sample.estimate_rate(is_true)
    false = sample.estimate_rate(is_false)
    variances = [sample.compute_variance(rate.influence) for rate in (true, false)]
    covariance = (sample.compute_variance(true.influence + false.influence) - sum(variances)) / 2
    correlation = np.clip(covariance / np.sqrt(np.prod(variances)), -1, 1) if min(variances) > 1e-24 else 0
    true_margins = np.array([true.value - true.lower, true.upper - true.value])
    false_margins = odds * np.array([false.upper - false.value, false.value - false.lower])
    below, above = np.sqrt(
        true_margins**2 + false_margins**2 - 2 * correlation * true_margins * false_margins
    )
    value = true.value - odds * false.value
    return Estimate(value, value - below, value + above, true.influence - odds * false.influence)


def _estimate_calibration(sample: Sample, log_odds: np.ndarray, is_event: np.ndarray) -> dict[str, Estimate]:
    """Return the slope of a logistic regression on `log_odds`, and the intercept with that slope at 1."""
    slope = intercept = UNDEFINED
    if is_event.any() and not is_event.all():
        log_odds = log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        features = np.ones((2, len(log_odds)))
        features[1] = log_odds - sample.proportions @ log_odds
        intercept = _estimate_last_coefficient(sample, features[:1], log_odds, is_event)
        events = log_odds.compress(is_event)
        others = log_odds.compress(~is_event)
        if np.ptp(log_odds) < _MIN_LOG_ODDS_RANGE:
            slope = UNDEFINED
        elif events.min() >= others.max():
            bound = _bound_separated_slope(sample, log_odds - (events.min() + others.max()) / 2)
            slope = UNDEFINED._replace(value=np.inf, lower=bound, upper=np.inf)
        elif events.max() <= others.min():
            bound = _bound_separated_slope(sample, log_odds - (events.max() + others.min()) / 2)
            slope = UNDEFINED._replace(value=-np.inf, lower=-np.inf, upper=-bound)
        else:
            change = _estimate_last_coefficient(sample, features, log_odds, is_event)
            slope = Estimate(change.value + 1, change.lower + 1, change.upper + 1, change.influence)
    return {"calibration_slope": slope, "calibration_intercept": intercept}


def _bound_separated_slope(sample: Sample, margins: np.ndarray) -> float:
    """Return the smallest slope under which the observed separation, at a margin of 0, is not improbable."""
    slopes = np.append(0, np.geomspace(1e-3, 1e3, _SLOPE_GRID_SIZE))
    counts = sample.proportions * (margins != 0) / sample.compute_variance(sample.proportions)
    min_log_likelihood = np.log((1 - sample.prob) / 2)
    index = bisect_left(
        slopes, min_log_likelihood, key=lambda slope: counts @ log_expit(slope * np.abs(margins))
    )
    return float(slopes[max(index - 1, 0)])


def _estimate_last_coefficient(
    sample: Sample, features: np.ndarray, offsets: np.ndarray, is_event: np.ndarray
) -> Estimate:
    """Fit a logistic regression on `features`, (features, rows), by Newton's method with step halving.

    The variance is the larger of the sandwich and the model-based one, as the first is too small near
    separation.
    """
    outcomes = is_event.astype(float)
    weighted = features * sample.proportions
    coefficients = np.zeros(len(features))
    step = np.zeros(len(features))
    previous_decrement = np.inf
    for _ in range(_MAX_NEWTON_STEP_COUNT):
        exponents = np.einsum("j,ji->i", -(coefficients + step), features)
        exponents -= offsets
        risks = np.exp(np.minimum(exponents, _MAX_EXPONENT, out=exponents), out=exponents)
        np.reciprocal(np.add(risks, 1, out=risks), out=risks)
        residuals = outcomes - risks
        gradient = weighted @ residuals
        if gradient @ step < -previous_decrement / 2:  # the step went far past the maximum along its line
            step /= 2
            previous_decrement /= 2
            continue
        coefficients += step
        variances = risks * (1 - risks)
        inverse = np.linalg.pinv(np.einsum("ji,ki,i->jk", weighted, features, variances), rtol=1e-30)
        step = inverse @ gradient
        if np.abs(step).max() < _STEP_TOLERANCE:
            sensitivities = np.einsum("j,ji->i", inverse[-1], weighted)
            model_variance = sample.sum_unit_powers(sensitivities * np.sqrt(variances))
            return sample.estimate_normal(
                (coefficients + step)[-1], sensitivities * residuals, model_variance
            )
        step /= max(1, np.abs(step).max() / _MAX_LOG_ODDS)
        previous_decrement = gradient @ step
    return UNDEFINED
