"""The scoring function as JSON. docs/publishing.md defines each key.

The value of an input is in one of a few states. All that depends on the state alone is tabulated, by scoring
a table with a row for each state. Only the densities and the basis functions of a number remain formulas.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_nb.analysis.inputs import (
    UNSEEN_LEVEL,
    AdditivePredictor,
    InputColumn,
    build_value_table,
    get_additive_predictor,
    list_column_factors,
    list_input_columns,
)
from bayes_nb.calibration.basis import Block
from bayes_nb.calibration.encodings import HARMONICS, Harmonics
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.data.columns import normalize_value
from bayes_nb.data.statistics import SamplingDesign
from bayes_nb.data.table import Table
from bayes_nb.escaping import format_name_list
from bayes_nb.families.entries import Entries
from bayes_nb.files.atomic import FilePath, atomic_write
from bayes_nb.fit import Fit
from bayes_nb.model.factor import Factor
from bayes_nb.numerics.special import divide_safely

type JsonObject = dict[str, Any]

_DOCUMENTED_DENSITIES = ("gaussian", "poisson")
_MAX_INPUT_COUNT = 500
_MAX_CLASS_COUNT = 100
_MAX_LEVEL_COUNT = 10_000  # of all inputs together


@dataclass(frozen=True, eq=False)
class StateTable:
    """A `table` whose row i has each of the `columns` in its state i, and the `predictor` that scores it."""

    predictor: AdditivePredictor
    columns: list[InputColumn]
    state_counts: list[int]
    table: Table

    @classmethod
    def from_fit(cls, fit: Fit) -> StateTable:
        """Raise ValueError, with the reason, if the model cannot be exported."""
        predictor = get_additive_predictor(fit, "An export")
        if reason := _find_obstacle(fit, predictor):
            raise ValueError(f"This model cannot be exported: {reason}.")
        columns = list_input_columns(fit, predictor)
        values = []
        for column in columns:
            step = abs(column.threshold) + 0.5  # no sentinel value is a half
            below = 0.0 if column.type == "count" else column.threshold - step
            numbers = [below, column.threshold, column.threshold + step] if column.is_numeric else []
            values.append([*column.levels, None, UNSEEN_LEVEL, *numbers])
        return cls(predictor, columns, list(map(len, values)), build_value_table(fit, columns, values))

    def locate_columns(self, factor: Factor) -> Iterator[tuple[int, int]]:
        """Yield each column's position in `factor`, and its index in `columns`."""
        indices = np.searchsorted([column.index for column in self.columns], factor.encoding.columns)
        yield from enumerate(indices.tolist())

    def list_entries(self, factor: Factor) -> Entries:
        return Entries.from_dense(factor.encoding.encode_dense(self.table))

    def sum_level_terms(self, factors: list[Factor], terms: list[np.ndarray]) -> list[np.ndarray]:
        """Return each input's table of the `terms`, (states, a factor's columns, ...), of its levels."""
        totals = [np.zeros((count, *terms[0].shape[2:])) for count in self.state_counts]
        for factor, values in zip(factors, terms, strict=True):
            for position, index in self.locate_columns(factor) if factor.encoding.has_levels else ():
                totals[index] += values[: len(totals[index]), position]
        return totals

    def compute_log_likelihoods(self, factor: Factor) -> np.ndarray:
        """Return the factor's terms, (states, columns, classes)."""
        terms = factor.posterior.compute_terms(self.list_entries(factor))
        return terms.reshape(len(self.table), len(factor.encoding.columns), -1)


def _find_obstacle(fit: Fit, predictor: AdditivePredictor) -> str | None:
    """Return the reason that prevents an export, or None."""
    statistics = fit.statistics
    factors = list_column_factors(predictor)
    scored = {index for factor in factors for index in factor.encoding.columns.tolist()}
    if documents := sorted(set(range(statistics.width)) - scored - set(statistics.ignored_columns)):
        names = format_name_list(repr(statistics.get_column_name(index) or index) for index in documents)
        return f"it scores a document (text or a matrix of counts): {names}. Fit a NaiveBayes without it"
    if not factors or len(statistics.classes) < 2:
        return "it has one class or no input column, so its prediction is constant"
    level_count = sum(factor.encoding.layout.size for factor in factors if factor.encoding.has_levels)
    for count, limit, noun in [
        (len(scored), _MAX_INPUT_COUNT, "columns"),
        (len(statistics.classes), _MAX_CLASS_COUNT, "classes"),
        (level_count, _MAX_LEVEL_COUNT, "levels"),
    ]:
        if count > limit:
            return f"it has {count:,} {noun}, and the limit is {limit:,}"
    for factor in factors:
        if not factor.encoding.has_levels and factor.family.name not in _DOCUMENTED_DENSITIES:
            return f"the equation has no formula for the family {factor.family.name!r}"
        if not factor.posterior.is_proper:
            return "its prior is improper, so its scores can be infinite. Use alpha > 0"
    if not isinstance(predictor, LogitPredictor) and predictor.alternatives:
        return "it averages over draws of a hierarchical alpha. Fix alpha, or use calibrate=True"
    # With an earlier study's counts, the parameters summarize its rows too.
    summarized = predictor.model.statistics if isinstance(predictor, LogitPredictor) else statistics
    squared_weights = (summarized.design or SamplingDesign()).sum_squared_weights(summarized)
    is_single = np.isclose(divide_safely(summarized.class_counts**2, squared_weights), 1)
    if is_single.any():
        label = statistics.classes[is_single].tolist()[0]
        return f"class {label!r} has one row, which its parameters would disclose. Call anonymize first"
    return None


def build_equation(fit: Fit, states: StateTable) -> JsonObject:
    """Return the scoring function, with arrays in place of JSON's lists."""
    predictor = states.predictor
    factors = list_column_factors(predictor)
    inputs = [
        {
            "name": column.name,
            "type": column.type,
            "levels": column.levels,
            "threshold": column.threshold,
            "range": column.display_range,
            "edges": column.edges,
            "limits": column.limits,
            "log_scale": column.magnitude_range is not None,
        }
        for column in states.columns
    ]
    calibration = None
    if isinstance(predictor, LogitPredictor):
        assert isinstance(fit.predictor, LogitPredictor)
        terms = [scores.compute_terms(states.table) for scores in predictor.columns]
        calibration = _describe_calibration(states, predictor, inputs)
        calibration["max_missing_count"] = fit.predictor.basis.max_missing_count
    else:
        terms = list(map(states.compute_log_likelihoods, factors))
    _set_input_field(inputs, "scores", states.sum_level_terms(factors, terms))
    _set_input_field(inputs, "density", _describe_densities(states, factors))
    return {
        "format": "bayes-nb equation",
        "version": 1,
        "classes": fit.statistics.classes,
        "class_order": fit.statistics.class_order,
        "class_prior": np.exp(predictor.log_class_prior),
        "inputs": inputs,
        "calibration": calibration,
    }


def _set_input_field(inputs: list[JsonObject], key: str, values: list[Any]) -> None:
    for entry, value in zip(inputs, values, strict=True):
        entry[key] = value


def _describe_densities(states: StateTable, factors: list[Factor], posteriors: Any = None) -> list[Any]:
    """Return each input's posterior parameters, or None. `posteriors` replace those of the `factors`."""
    densities: list[Any] = [None] * len(states.columns)
    for factor, posterior in zip(factors, posteriors or [f.posterior for f in factors], strict=True):
        for position, index in () if factor.encoding.has_levels else states.locate_columns(factor):
            if posterior.is_informative[position]:
                parameters = vars(posterior.hyperparameters).items()
                densities[index] = {"family": factor.family.name, "plug_in": posterior.plug_in} | {
                    name: values[:, position] for name, values in parameters if name != "is_used"
                }
    return densities


def _describe_calibration(
    states: StateTable, predictor: LogitPredictor, inputs: list[JsonObject]
) -> JsonObject:
    """Return the calibration's parameters, and add those of each column to `inputs`."""
    basis = predictor.basis
    factors = list_column_factors(predictor)
    is_missing = basis.find_missing(states.table)
    values = basis.compute_values(states.table, is_missing)
    is_absent = basis.find_absent(values, states.table.width)
    pooled = _describe_densities(states, factors, [scores.pooled for scores in predictor.columns])
    for index, (entry, column) in enumerate(zip(inputs, states.columns, strict=True)):
        count = states.state_counts[index]
        # A skipped number is blank in `states`, but it is not a missing value.
        entry["is_missing"] = is_missing[:count, index] & (np.arange(count) != len(column.levels) + 1)
        entry["is_absent"] = is_absent[:count, column.index]
        entry["pooled_density"] = pooled[index]
        entry["inclusion"] = 0.0
    for scores in predictor.columns:
        for position, index in (
            () if scores.factor.encoding.has_levels else states.locate_columns(scores.factor)
        ):
            inputs[index]["inclusion"] = scores.inclusion[position]
    subclasses = None
    if predictor.subclasses is not None:
        components, log_proportions = predictor.subclasses._components
        terms = [
            states.compute_log_likelihoods(component) * scores.inclusion[:, None]
            for component, scores in zip(components, predictor.columns, strict=True)
        ]
        _set_input_field(inputs, "subclass_scores", states.sum_level_terms(components, terms))
        _set_input_field(inputs, "subclass_density", _describe_densities(states, components))
        subclasses = {
            "parents": predictor.subclasses.parents,
            "proportions": np.exp(log_proportions),
            "variances": predictor.subclasses.variances[[column.index for column in states.columns]],
            "total_variance": max(predictor.subclasses.variances.sum(), 1e-300),
        }
    limit = predictor.columns[0].prior.max_log_ratio
    return {
        "training_prior": predictor.training_prior,
        "noise_rate": predictor.noise_rate,
        "temperature": predictor.coefficients.temperature,
        "log_ratio_limits": [-limit, limit + math.log(len(predictor.classes))],
        "offsets": predictor.coefficients.values[0],
        "features": list(_describe_features(states, predictor, values)),
        "products": basis.pairs,
        "coefficients": predictor.coefficients.values[1:],
        "subclasses": subclasses,
    }


def _describe_features(states: StateTable, predictor: LogitPredictor, values: np.ndarray) -> Iterator[Any]:
    """Yield each basis function: a table by state, or a piecewise linear function of a number or its sine."""
    basis = predictor.basis
    tables = basis.compute_features(values, basis.find_known(values))[:, 1:]
    indices = {column.index: index for index, column in enumerate(states.columns)}
    waves: list[JsonObject] = []  # for each value of the sources
    for source in basis.sources:
        if isinstance(source, Harmonics):
            pairs = [(source.period / harmonic, phase) for phase in (0, np.pi / 2) for harmonic in HARMONICS]
            waves += [{"period": period, "phase": phase} for period, phase in pairs] * len(source.columns)
        else:
            waves += [{}] * len(source.columns)
    for feature, block in enumerate(basis.blocks):
        index = indices[basis.columns[feature, 0]]
        entry = {"input": index, "is_indicator": block == Block.MISSING}
        if block in (Block.LEVEL, Block.MISSING) or not states.columns[index].is_numeric:
            table = tables[: states.state_counts[index], feature].copy()
            if block == Block.MISSING:
                table[len(states.columns[index].levels) + 1] = -basis.centres[feature]
            yield entry | {"table": table}
            continue
        low, high, slope = basis.segments[basis.bounds[feature] : basis.bounds[feature + 1]].T
        knots = np.union1d(low, high)
        heights = (knots[:, None].clip(low, high) - low) @ slope - basis.centres[feature]
        yield entry | {"knots": knots, "heights": heights} | waves[basis.value_indices[feature]]


def convert_to_json(value: Any) -> Any:
    """Return `value` in JSON's types. A label of any other type, such as a date, becomes its text."""
    if isinstance(value, dict):
        return {key: convert_to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.tolist()
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(convert_to_json, value))
    value = value if isinstance(value, float) else normalize_value(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def write_equation(fit: Fit, path: FilePath) -> None:
    equation = convert_to_json(build_equation(fit, StateTable.from_fit(fit)))
    text = json.dumps(equation, allow_nan=False, indent=1)
    with atomic_write(path) as file:  # each list of numbers or booleans goes on one line
        file.write(re.sub(r"\n *(?=[-\d\]]|true|false)", " ", text).encode() + b"\n")
