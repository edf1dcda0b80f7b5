"""The calculator page: the equation, the parameters of its intervals, and the scripts that evaluate both."""

import base64
from collections.abc import Hashable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from bayes_nb.analysis.inputs import InputColumn, list_column_factors
from bayes_nb.calibration.constants import GENERATIVE_VARIANCE_SCALE
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.escaping import escape_text
from bayes_nb.export.equation import JsonObject, StateTable, build_equation, convert_to_json
from bayes_nb.families.categorical import UNSEEN
from bayes_nb.files.atomic import FilePath, atomic_write
from bayes_nb.fit import Fit
from bayes_nb.model import intervals
from bayes_nb.numerics import scores


def write_calculator(
    fit: Fit, path: FilePath, prob: float, title: str, labels: Mapping[Hashable, str]
) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    states = StateTable.from_fit(fit)
    statistics = fit.statistics
    if unknown_names := set(labels) - set(map(statistics.get_column_name, range(statistics.width))):
        raise ValueError(f"labels names columns that the model lacks: {sorted(unknown_names, key=str)}.")
    data = {
        "equation": build_equation(fit, states),
        "uncertainty": _describe_uncertainty(states) | _describe_draws(states, prob, fit.settings.seed),
        "prob": prob,
        "classNames": list(map(escape_text, statistics.classes.tolist())),
        "fields": [_describe_field(fit, column, labels) for column in states.columns],
    }
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    page = environment.get_template("calculator.html").render(
        data=convert_to_json(data), title=escape_text(title), version=version("bayes-nb")
    )
    with atomic_write(path) as file:
        file.write(page.encode())


def _describe_field(fit: Fit, column: InputColumn, labels: Mapping[Hashable, str]) -> JsonObject:
    """Return the text of an input's form field."""
    transform = fit.statistics.transforms[column.index]
    default_label = column.name if fit.statistics.names else f"Column {column.name}"
    return {
        "label": escape_text(labels.get(column.name, default_label)),
        "levelNames": list(map(escape_text, column.levels)),
        "unit": "UTC" if transform.zone else transform.notation.unit if transform.notation else "",
    }


def _describe_uncertainty(states: StateTable) -> JsonObject:
    """Return what `compute_distribution` needs beside the equation, with a table by state for each input."""
    predictor = states.predictor
    factors = list_column_factors(predictor)
    prior_cumulants = [predictor.compute_prior_cumulants(updated) for updated in (False, True)]
    if not isinstance(predictor, LogitPredictor):
        terms = []
        for factor in factors:
            entries = states.list_entries(factor)
            cumulants = np.array([factor.posterior.compute_cumulants(entries, u) for u in (False, True)])
            shape = (len(states.table), -1, *np.shape(prior_cumulants))
            terms.append(np.moveaxis(cumulants, 2, 0).reshape(shape))
        return {
            "priorCumulants": prior_cumulants,
            "cumulants": states.sum_level_terms(factors, terms),
            "skewStep": scores._SKEW_STEP,
            "skewedQuantiles": _pack_rows(scores._compute_skewed_quantiles()),
        }
    coefficients = predictor.coefficients
    variances = [column_scores.compute_variances(states.table) for column_scores in predictor.columns]
    is_unseen = [factor.encoding.encode_dense(states.table) == UNSEEN for factor in factors]
    return {
        "priorCumulants": prior_cumulants,
        "variances": states.sum_level_terms(factors, variances),
        "unseenCounts": states.sum_level_terms(factors, is_unseen),
        "generativeScale": GENERATIVE_VARIANCE_SCALE,
        "temperatureSd": coefficients.temperature_root.item(),
        "undetectedVariance": coefficients.undetected_variance,
        "unseenVariance": coefficients.unseen_variance,
        "priorSd": coefficients.prior_sd,
        "axes": _pack_rows(coefficients.axes.T),
        "reductions": coefficients.reductions,
    }


def _describe_draws(states: StateTable, prob: float, seed: int) -> JsonObject:
    """Return the random numbers of `predict_interval`, so that the page gives the same intervals."""
    class_count = len(states.predictor.classes)
    draws = intervals.DEFAULT_DRAW_COUNT
    thinning = 8 if draws * (1 - prob) / 2 >= 48 else 1
    is_thinned = 8 + class_count / thinning < 0.85 * class_count
    shapes = [(8, draws), (class_count, draws // thinning)] if is_thinned else [(class_count, draws)]
    tables = []
    for shape in shapes:
        noise = intervals._Noise.from_seed(states.predictor.label_noise, *shape, seed, prob)
        tables.append(
            {
                "normal": _pack_rows(noise.tables[0]),
                "quantile": _pack_rows(scores.create_noise(*shape, seed).quantile),
                "shared": _pack_rows(noise.shared),
                "rates": _pack_rows(noise.rates[None]),
                "rank": noise.rank,
            }
        )
    return {"noise": tables}


def _pack_rows(matrix: np.ndarray) -> list[Any]:
    """Return each row as little-endian float32 in base 64, which is a quarter of the size of JSON."""
    return [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in matrix]
