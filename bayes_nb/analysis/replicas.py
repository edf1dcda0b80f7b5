"""Observed rows and replicates drawn from the model, in the groups that ArviZ's predictive checks read."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayes_nb.analysis.simulation import draw_rows
from bayes_nb.data.dataset import Dataset
from bayes_nb.fit import Fit
from bayes_nb.mcmc.posterior import MAX_SAMPLED_VALUE_COUNT
from bayes_nb.model.dependence import DenseRows
from bayes_nb.model.factor import POOLED_LABEL, Factor, build_coordinate, make_unique
from bayes_nb.model.sampled import SampledModel, WeightedBatch
from bayes_nb.model.stated import NamedFeatures
from bayes_nb.numerics.rows import SparseRows

MAX_ROW_COUNT = 1000
_MAX_FEATURE_COUNT = 50
_MAX_WORD_COUNT = 12
_DIMENSION_NAMES = ["chain", "draw", "sample", "row", "class"]
_MAX_PRIOR_DISTANCE = 4  # from the observed values, in multiples of their range
_OBSERVED = "observed_data"
_POSTERIOR = "posterior_predictive"
_PRIOR = "prior_predictive"


def build_predictive_check(
    fit: Fit,
    factors: list[Factor],
    data: Dataset,
    proba: np.ndarray,
    draws: int,
    rng: np.random.Generator,
    row_labels: np.ndarray | None = None,
) -> Any:
    """Return the DataTree of a predictive check. `proba` holds the predictions for the rows of `data`.

    Each feature is a variable, because ArviZ pools the values of one variable. With MCMC draws, a label equal
    to the number of classes is unknown. `row_labels` are the rows' coordinates, by default their indices.
    """
    import xarray as xr

    rows = np.sort(rng.permutation(len(data))[:MAX_ROW_COUNT])
    data = data[rows]
    factors = [factor.select_most_frequent(_get_max_feature_count(factor)) for factor in factors]
    values_per_row = 1 + sum(factor.posterior.layout.size for factor in factors)
    if draws > (max_draws := MAX_SAMPLED_VALUE_COUNT // (len(data) * values_per_row)):
        raise ValueError(f"draws={draws:,} is past the limit of {max_draws:,} here.")

    labels = (rng.random((1, draws, len(data), 1)) > proba[rows].cumsum(axis=1)[:, :-1]).sum(axis=-1)
    label_attrs = {"levels": _serialize_levels(data.classes)}
    is_labelled = (data.labels < len(data.classes)).all()
    variables = [("label", label_attrs, {_OBSERVED: data.labels, _POSTERIOR: labels})] if is_labelled else []
    if isinstance(model := fit.density, SampledModel):
        values_by_factor = _draw_sampled_groups(model, factors, data, draws, rng)
    else:
        values_by_factor = [_draw_groups(fit, factor, data, draws, rng) for factor in factors]
    for factor, factor_values in zip(factors, values_by_factor, strict=True):
        # Replicates from a prior that the user stated are all kept, however extreme.
        is_stated = NamedFeatures(factor.encoding, fit.statistics).find_stated(fit.settings.priors)
        if any(type(prior) is factor.family.prior_type for prior in fit.settings.priors.feature_priors):
            is_stated[:] = True
        stated_features = set((factor.parent or factor).features[is_stated].tolist())
        for index, name, attrs in _list_variables(factor):
            is_vague = not factor.family.discrete and factor.features[index] not in stated_features
            column = {group: values[..., index] for group, values in factor_values.items()}
            variables.append((name, attrs, _prepare_variable(column, factor, is_vague)))

    # A slash would be read as a path, and a variable that is named like a dimension is lost.
    names = [name.replace("/", "∕") or " " for name, _, _ in variables]
    names = make_unique([*_DIMENSION_NAMES, *names], " #")[len(_DIMENSION_NAMES) :]
    groups: dict[str, dict[str, Any]] = {}
    for name, (_, attrs, column) in zip(names, variables, strict=True):
        for group, values in column.items():
            groups.setdefault(group, {})[name] = (("chain", "draw", "row")[-values.ndim :], values, attrs)
    coords: dict[str, Any] = {"row": rows if row_labels is None else row_labels[rows]}
    if is_labelled:
        coords["class"] = "row", np.asarray(build_coordinate(data.classes))[data.labels]
    sample_coords = {"chain": [0], "draw": np.arange(draws)}
    datasets = {
        group: xr.Dataset(data_vars, coords if group == _OBSERVED else coords | sample_coords)
        for group, data_vars in groups.items()
    }
    return xr.DataTree.from_dict(datasets)


def _get_max_feature_count(factor: Factor) -> int:
    """Allow few words unless they were selected by name, as ArviZ draws at most 40 panels."""
    return _MAX_WORD_COUNT if factor.encoding.is_text and factor.index_map is None else _MAX_FEATURE_COUNT


def _serialize_levels(levels: np.ndarray) -> str:
    """Return `levels` as JSON, which a netCDF attribute can hold."""
    return json.dumps(list(map(str, levels)), ensure_ascii=False)


def _list_variables(factor: Factor) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Yield the index, name and attributes of each column of the factor's rows that becomes a variable."""
    if factor.family.has_length:
        for index, label in enumerate(factor.labels):
            if not label.endswith(POOLED_LABEL):
                yield index, label, {"feature": label}
        return
    layout = factor.posterior.layout
    encoding = factor.encoding
    levels = factor.levels
    for index, features in enumerate(np.split(np.arange(layout.size), layout.starts[1:])):
        name = str(factor.features[features[0]])
        attrs = {"feature": name} | (
            {} if levels is None else {"levels": _serialize_levels(levels[features])}
        )
        if encoding.takes_logarithms:
            yield index, f"log({name})", attrs
        elif not encoding.is_auxiliary and encoding.is_primary:
            yield index, name, attrs
        elif len(features) > 1:
            yield index, f"{encoding.name}({name})", attrs


def _prepare_variable(column: dict[str, np.ndarray], factor: Factor, is_vague: bool) -> dict[str, np.ndarray]:
    """Return one column's values in each group, with the dtype and missing values of the observed ones."""
    observed = column[_OBSERVED]
    is_missing = np.isnan(observed)
    if _PRIOR in column and is_vague and not is_missing.all():
        column[_PRIOR] = _replace_extreme_replicates(column[_PRIOR][0], observed[~is_missing])[None]
    # ArviZ detects discrete data by dtype, and an integer dtype cannot represent a missing value.
    is_integer = factor.family.discrete and not is_missing.any() and not (observed % 1).any()
    return {
        group: values.astype(int) if is_integer else np.where(is_missing, np.nan, values)
        for group, values in column.items()
    }


def _replace_extreme_replicates(replicates: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the `replicates`, (draws, rows), that stay near `observed`, repeated in place of the others.

    A measurement's default prior sometimes draws values thousands of ranges away, which leaves a plot blank.
    """
    margin = _MAX_PRIOR_DISTANCE * np.ptp(observed)
    clipped = np.nan_to_num(replicates, nan=np.inf).clip(observed.min() - margin, observed.max() + margin)
    is_inside = (clipped == replicates).all(axis=1)
    return np.resize(replicates[is_inside], replicates.shape) if is_inside.any() else clipped


def _draw_groups(
    fit: Fit, factor: Factor, data: Dataset, draws: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the factor's values by group, with levels as codes. A replicate keeps its label and length."""
    posterior = factor.posterior
    observed = posterior.decode_values(factor.encode_dense(data.table))
    lengths = np.zeros(len(data), dtype=int)
    if factor.family.has_length:
        lengths = observed.sum(axis=1).round().astype(int)

    def draw_replicate(prior: bool) -> np.ndarray:
        rows = draw_rows(fit, factor, data.labels, lengths, fit.draw_alphas(rng, 1, prior), prior, rng)
        return (
            rows.to_dense(observed.shape[1])
            if isinstance(rows, SparseRows)
            else posterior.decode_values(rows)
        )

    groups = {_OBSERVED: observed}
    for group in [_POSTERIOR, _PRIOR] if posterior.is_proper else [_POSTERIOR]:
        groups[group] = np.array([[draw_replicate(group == _PRIOR) for _ in range(draws)]])
    return groups


# Replicates from MCMC draws


def expand_weights(weights: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return indices that repeat each row by its weight, or a systematic sample of `max_count` of them."""
    order = rng.permutation(len(weights))
    bounds = np.cumsum(weights[order])
    count = int(np.clip(round(bounds[-1]), 1, max_count))
    points = (np.arange(count) + rng.random()) * bounds[-1] / count
    return np.sort(order[np.searchsorted(bounds[:-1], points, side="right")])


def draw_replicates(
    model: SampledModel, data: Dataset, draws: int, rng: np.random.Generator
) -> Iterator[tuple[WeightedBatch, DenseRows]]:
    """Yield batches of rows with their encoded replicates, (draws, rows, columns), one per posterior draw.

    A replicate keeps the row's site, label, length and missing values. Its class is drawn given the label.
    """
    draw_indices = np.arange(draws) * len(model.get_class_prior_draws()) // draws
    variables = {name: model.draws.stack_chains(name)[None, draw_indices] for name in model.draws.variables}
    thinned = model.replace_variables(variables)
    class_count = len(model.classes)
    width = sum(factor.posterior.layout.size for factor in model.sampled_factors)
    for batch in thinned.split_batches(data.table, draws * width):
        parameters = batch.parameters
        label_terms = thinned.label_log_likelihood[:, data.labels[batch.indices]]
        log_weights = parameters.log_class_prior[:, None] + label_terms
        classes = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=2)
        strata = (classes + class_count * np.arange(draws)[:, None]).ravel()  # each draw's classes in turn
        replicates = {}
        for factor, observed in batch.rows.items():
            stacked = {
                key: values.reshape(1, draws * class_count, -1)
                for key, values in parameters.by_factor[factor].items()
            }
            lengths = (
                np.tile(observed.sum(axis=1).round().astype(int), draws)
                if factor.family.has_length
                else strata * 0
            )
            rows = factor.posterior.simulate_rows(stacked, strata, lengths, rng)
            replicates[factor] = rows.to_dense(observed.shape[1]) if isinstance(rows, SparseRows) else rows
        for group in thinned.dependent_groups:
            joint = group.compute_joint(parameters.by_factor, variables["log_odds_ratio"][0], np)
            bounds = joint.reshape(draws * class_count, -1).cumsum(axis=1)[strata, :-1]
            cells = (rng.random((len(strata), 1)) > bounds).sum(axis=1)
            for column, codes in zip(group.columns, np.unravel_index(cells, group.shape), strict=True):
                shift = codes - column.get_values(replicates)  # an encoded level is its index plus a constant
                replicates[column.factor][:, column.index] += shift.astype(int)
        for factor, observed in batch.rows.items():
            is_missing = np.isnan(factor.posterior.decode_values(observed))
            replicates[factor] = np.where(
                is_missing, observed, replicates[factor].reshape(draws, *observed.shape)
            )
        yield batch, replicates


def _draw_sampled_groups(
    model: SampledModel, factors: list[Factor], data: Dataset, draws: int, rng: np.random.Generator
) -> list[dict[str, np.ndarray]]:
    """Return `_draw_groups` for each of `factors`, which are marginals of the model's, drawn jointly."""
    observed = [factor.posterior.decode_values(factor.encode_dense(data.table)) for factor in factors]
    groups = [{_OBSERVED: values, _POSTERIOR: np.empty((1, draws, *values.shape))} for values in observed]
    sources = {factor.name: factor for factor in model.sampled_factors}
    for batch, replicates in draw_replicates(model, data, draws, rng):
        for factor, group in zip(factors, groups, strict=True):
            source = sources[factor.name]
            index_map = (
                np.arange(factor.posterior.layout.size) if factor.index_map is None else factor.index_map
            )
            if source.index_map is not None:
                index_map = index_map[source.index_map >= 0]
            rows = source.posterior.to_marginal_rows(np.concatenate(replicates[source]), index_map)
            values = factor.posterior.decode_values(rows)
            group[_POSTERIOR][0][:, batch.indices] = values.reshape(draws, len(batch.indices), -1)
    return groups
