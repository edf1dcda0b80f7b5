"""Another classifier's predictions of the evaluated rows."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from bayes_nb.data.dataset import find_class_indices
from bayes_nb.evaluation.cross_validation import CrossValidation
from bayes_nb.evaluation.metrics import Predictions


def read_probabilities(values: Any, shape: tuple[int, int], positive_index: int) -> np.ndarray:
    """Return `values` as probabilities of `shape`. For two classes, they may be one class's risks."""
    proba = np.asarray(values, dtype=float)
    if proba.shape == shape[:1] and shape[1] == 2:
        proba = np.column_stack([1 - proba, proba] if positive_index else [proba, 1 - proba])
    if proba.shape != shape:
        raise ValueError(f"The probabilities in other have shape {proba.shape}; expected {shape}.")
    if not ((proba >= 0).all() and np.allclose(proba.sum(axis=1), 1, atol=1e-3)):
        raise ValueError("The probabilities in other must lie between 0 and 1, and sum to 1 in each row.")
    return proba


def check_classifier(other: Any, X: Any, row_count: int) -> None:
    if not hasattr(other, "predict_proba"):
        raise TypeError(f"{type(other).__name__} has no predict_proba. Wrap it in CalibratedClassifierCV.")
    if X is None:
        raise ValueError("A pickled Evaluation holds no rows. Pass them again as X.")
    if (actual_count := X.shape[0] if hasattr(X, "shape") else len(X)) != row_count:
        raise ValueError(f"X has {actual_count:,} rows, but the evaluation was given {row_count:,}.")


def predict_rows(other: Any, X: Any, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the fitted classifier's probabilities of some `rows` of `X`, in the order of `classes`."""
    try:
        predicted = other.predict_proba(_safe_indexing(X, rows))
    except NotFittedError:
        raise NotFittedError(
            "In an external validation, other must already be fitted, on the model's training rows."
        ) from None
    proba = np.zeros((len(predicted), len(classes)))
    proba[:, find_class_indices(np.asarray(other.classes_), classes)] = predicted
    return proba


def cross_validate(other: Any, X: Any, classes: np.ndarray, validation: CrossValidation) -> Predictions:
    """Return the held-out predictions of clones of `other`, on the folds of `validation`."""
    sample = validation.sample
    indices = np.zeros(sample.rows.max() + 1, dtype=int)
    indices[sample.rows] = np.arange(len(sample.rows))
    # Regularized models read weights as frequencies, so sampling weights are scaled to a mean of 1.
    scale = (1 if sample.frequencies is None else sample.frequencies.mean()) / sample.weights.mean()

    def fit_and_predict(rows: np.ndarray, weights: np.ndarray, predicted_rows: np.ndarray) -> np.ndarray:
        options = {}
        if not np.allclose(weights * scale, 1):
            if (name := _find_parameter(other, "sample_weight")) is None:
                raise ValueError(
                    f"The rows are weighted, but {type(other).__name__}.fit has no sample_weight."
                )
            options[name] = weights * scale
        if sample.groups is not None and (name := _find_parameter(other, "groups")):
            options[name] = sample.groups[indices[rows]]
        model = clone(other).fit(_safe_indexing(X, rows), classes[sample.labels[indices[rows]]], **options)
        return predict_rows(model, X, predicted_rows, classes)

    return validation.predict(fit_and_predict, in_threads=False)


def _find_parameter(estimator: Any, name: str) -> str | None:
    """Return the keyword by which `estimator.fit` takes `name`; a pipeline passes it to its last step."""
    if not hasattr(estimator, "steps"):
        if has_fit_parameter(estimator, name):
            return name
        is_forwarded = name == "sample_weight" and hasattr(estimator, "estimator")  # as by GridSearchCV
        return _find_parameter(estimator.estimator, name) if is_forwarded else None
    step_name, step = estimator.steps[-1]
    keyword = _find_parameter(step, name)
    return keyword and f"{step_name}__{keyword}"
