"""The labels of a calibration's parameters, and the normal distribution with the moments of their draws."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.calibration.basis import Block
from bayes_nb.calibration.parameters import LogitCalibration
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.data.encoding import format_pair_name
from bayes_nb.model.factor import build_coordinate, format_columns, make_unique
from bayes_nb.numerics.special import divide_safely
from bayes_nb.text import Vocabulary

VARIABLE_DIMS = {"temperature": ("score",), "offset": ("class",), "coefficient": ("basis_function", "class")}
_MIN_VARIANCE = 1e-9  # along an axis of the whitened draws; below it they are constant


def list_term_labels(predictor: LogitPredictor) -> list[str]:
    """Return the column and the block of each basis function, and then of each token."""
    statistics = predictor.model.statistics
    get_name = statistics.get_column_name
    labels = []
    for (j, k), block in zip(predictor.basis.columns.tolist(), predictor.basis.all_blocks, strict=True):
        name = format_columns(statistics, np.array([j])) if j == k else format_pair_name(get_name, j, k)
        labels.append(f"{name}: {Block(block).name.lower()}")
    for document in predictor.documents:
        name = format_columns(statistics, document.scores.encoding.columns)
        labels += [f"{name}: token"] * len(document.parameters.tokens)
    return labels


def build_coords(predictor: LogitPredictor) -> dict[str, list[Any]]:
    """Return the coordinates of `VARIABLE_DIMS`. Indicators are named by their level or token."""
    statistics = predictor.model.statistics
    basis = predictor.basis
    labels = list_term_labels(predictor)
    sources = {j: source for source in basis.sources if source.has_levels for j in source.columns.tolist()}
    for index in np.flatnonzero(basis.blocks == Block.LEVEL):
        levels: Any = sources[basis.columns[index, 0]].get_feature_levels()
        labels[index] += f" {levels[int(basis.segments[basis.bounds[index], 0])]}"
    scores = ["columns"]
    tokens: list[Any] = []
    for document in predictor.documents:
        columns = document.scores.encoding.columns
        scores += [f"{format_columns(statistics, columns)}: {part.name}" for part in document.scores.parts]
        selected = document.parameters.tokens
        if isinstance(selected, Vocabulary):
            tokens.extend(selected.tokens)
        else:
            tokens.extend(map(statistics.get_column_name, columns[selected].tolist()))
    labels[len(basis) :] = map("{} {}".format, labels[len(basis) :], tokens, strict=True)
    return {
        "class": build_coordinate(predictor.classes),
        "score": make_unique(scores, " #"),
        "basis_function": make_unique(labels, " #"),
    }


def match_calibration(
    calibration: LogitCalibration, variables: dict[str, np.ndarray], max_axis_count: int | None = None
) -> LogitCalibration:
    """Return `calibration` with the means and covariances of `variables`, each (draws, ...).

    The covariance keeps at most `max_axis_count` axes, since all of them would span the observed rows.
    """
    temperatures = variables["temperature"]
    if (temperatures < 0).any():
        raise ValueError("The draws of temperature are out of range: a temperature cannot be negative.")
    values = np.concatenate([variables["offset"][:, None], variables["coefficient"]], axis=1)
    values -= values.mean(axis=2, keepdims=True)
    # A coefficient's prior has no variance, so a long tail is clipped. Normal draws are clipped at 3.3 sd.
    lower, median, upper = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
    margin = 2 * np.minimum(median - lower, upper - median)
    values.clip(median - margin, median + margin, out=values)
    means = values.mean(axis=0)
    values -= means
    draw_count, _, class_count = values.shape
    # Independent errors have the same contrasts as errors that sum to zero, if they are larger by this much.
    values *= np.sqrt(class_count / (class_count - 1))
    start = 1 + len(calibration.basis)
    coefficients = replace(
        calibration.coefficients,
        temperature=float(temperatures[:, 0].mean()),
        values=means[:start],
        **_summarize_covariance(temperatures - temperatures.mean(axis=0), values[:, :start], max_axis_count),
    )
    documents = []
    remaining = temperatures.mean(axis=0)[1:]
    for document in calibration.documents:
        indices = slice(start, start := start + len(document.tokens))
        fitted, remaining = np.split(remaining, [len(document.temperatures)])
        variances = np.square(values[:, indices]).mean(axis=(0, 2)) + 1e-300
        documents.append(
            replace(document, temperatures=fitted, coefficients=means[indices], variances=variances)
        )
    return replace(calibration, coefficients=coefficients, documents=tuple(documents), draw_count=draw_count)


def _summarize_covariance(
    temperatures: np.ndarray, values: np.ndarray, max_axis_count: int | None
) -> dict[str, Any]:
    """Return the covariance fields of `Coefficients`, from centred draws.

    As in the Laplace approximation, the temperatures and the coefficients are each conditioned on the other.
    Their marginal variances are far larger, because they compensate for each other.
    """
    draw_count, feature_count, class_count = values.shape
    slopes = np.tensordot(np.linalg.pinv(temperatures), values, 1)
    residuals = values - np.tensordot(temperatures, slopes, 1)
    sd = np.sqrt(np.square(residuals).mean(axis=(0, 2)))
    inverse_sd = divide_safely(1, sd * (sd > 1e-12))[:, None]
    whitened = (residuals * inverse_sd).swapaxes(1, 2).reshape(-1, feature_count)
    axes = np.linalg.eigh(whitened.T @ whitened)[1]
    variances = np.square(whitened @ axes).reshape(draw_count, class_count, -1).mean(axis=0).T
    projections = axes.T @ (slopes * inverse_sd)
    weighted = projections * divide_safely(1, variances * (variances > _MIN_VARIANCE))
    # The slopes were enlarged with the errors, which the precision must not count.
    precision = np.tensordot(weighted, projections, ((1, 2), (1, 2))) * (class_count - 1) / class_count
    marginal_root = np.linalg.qr(temperatures / np.sqrt(draw_count), mode="r").T
    marginal_root = np.pad(marginal_root, [(0, 0), (0, len(marginal_root) - marginal_root.shape[1])])
    eigenvalues, vectors = np.linalg.eigh(marginal_root.T @ precision @ marginal_root)
    scale = max(variances.max(), 1.0)
    varying = np.flatnonzero(variances.max(axis=1) > _MIN_VARIANCE)  # in ascending order of variance
    if len(kept := varying[:max_axis_count]) < len(varying):
        scale = variances[varying[len(kept) :]].mean()
        axes = axes[:, kept]
        variances = np.minimum(variances[kept], scale)
    return {
        "prior_sd": sd * np.sqrt(scale),
        "axes": axes.astype(np.float32),
        "reductions": 1 - variances / scale,
        "temperature_root": marginal_root @ vectors / np.sqrt(1 + np.maximum(eigenvalues, 0)),
    }
