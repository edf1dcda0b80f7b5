"""The observed data of `McmcNB`, whose rows may come from several sites or lack reliable labels."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from scipy.special import entr

from bayes_nb.data.column_transforms import IDENTITY_TRANSFORM
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import SamplingDesign, TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.fit import Fit, Settings, TrainingState, count_rows, fit_model
from bayes_nb.fit.counting import TableSchema
from bayes_nb.mcmc import structure
from bayes_nb.model.dependence import DependentGroup, build_groups, find_patterns
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.model.sampled import Draws, compute_label_likelihood, find_site_indices, list_site_labels
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import divide_safely
from bayes_nb.priors import Auto, Laplace
from bayes_nb.schema.column_config import ColumnConfig
from bayes_nb.schema.observations import compute_observation_weights

_MAX_SAMPLED_PARAMETER_COUNT = 20_000
_MAX_TERM_COUNT = 5_000_000  # distinct unlabelled rows × classes × features
_EM_STEP_COUNT = 40
_EM_RESTART_COUNT = 5
_EFFECTIVE_ROWS_PER_SITE = 10  # the approximate information of one site about the population's parameters


@dataclass(frozen=True, eq=False)
class ObservedStatistics:
    """The weight of each class and the statistics of each factor, optionally with a first axis of sites."""

    class_counts: np.ndarray
    by_factor: dict[Factor, Any]

    @classmethod
    def from_model(cls, model: Model, factors: list[Factor]) -> ObservedStatistics:
        return cls(model.statistics.class_counts, {factor: factor.posterior.statistics for factor in factors})

    @classmethod
    def from_dataset(
        cls, data: Dataset, factors: list[Factor], sites: Encoding | None = None
    ) -> ObservedStatistics:
        shape = data.classes.shape
        strata = data.labels
        if sites is not None:
            shape = (len(list_site_labels(sites)), *shape)
            strata = np.ravel_multi_index((find_site_indices(sites, data.table), data.labels), shape)
        stratum_count = int(np.prod(shape))
        by_factor = {}
        for factor in factors:
            feature_count = factor.posterior.layout.size
            batches = (
                (factor.encode_dense(data.table[rows]), strata[rows], data.weights[rows])
                for rows in data.table.split_rows(feature_count)
            )
            statistics = factor.family.compute_statistics(batches, stratum_count, feature_count)
            by_factor[factor] = statistics.map(lambda values: values.reshape(*shape, -1))
        return cls(np.bincount(strata, data.weights, stratum_count).reshape(shape), by_factor)


@dataclass(frozen=True, eq=False)
class Study:
    """The statistics of the `labelled` rows, and the distinct `latent` rows, whose class is unknown.

    `data` holds all rows. There and in `latent`, a label equal to the number of classes is unknown. With a
    `label_error_prior`, every row is latent. `labelled_patterns` counts the patterns of each dependent group.

    The guides are approximate statistics of all rows, and affect only the sampler's parameterization.
    `effect_statistics` are those of the default `feature_effects`, where they differ from the fit's.
    """

    data: Dataset
    labelled: ObservedStatistics
    labelled_patterns: dict[DependentGroup, np.ndarray]
    latent: Dataset
    label_error_prior: np.ndarray | None
    guide: ObservedStatistics
    site_guide: ObservedStatistics | None
    site_encoding: Encoding | None
    effect_statistics: TableStatistics | None

    @property
    def empty_draws(self) -> Draws:
        """The description of the variables to sample, without their values."""
        names = tuple(tuple(column.name for column in group.columns) for group in self.labelled_patterns)
        return Draws(
            {}, self.site_encoding, self.effect_statistics, names, self.label_error_prior is not None
        )


def prepare_study(
    data: Dataset,
    has_labels: bool,
    unlabelled_table: Table | None,
    settings: Settings,
    pool_by: Any,
    dependent_features: Any,
    label_error: Any,
) -> tuple[Fit, Study]:
    """Return the closed-form fit that defines the parameters and their priors, and the data to observe.

    If `has_labels` is False, the labels in `data` are placeholders.
    """
    if label_error is not None and not has_labels:
        raise ValueError("label_error is a prior on wrong labels, but y is None.")
    all_labelled = has_labels and unlabelled_table is None and label_error is None
    if isinstance(settings.priors.alpha, Auto) and (pool_by is not None or not all_labelled):
        # Leave-one-out would evaluate a different model, possibly on very few labels.
        settings = replace(settings, priors=replace(settings.priors, alpha=Laplace()))
    if pool_by is not None:
        settings = replace(
            settings, column_config=_ignore_site_column(settings.column_config, data.table, pool_by)
        )
    data, labelled, initial_fit = _fit_all_rows(data, has_labels, unlabelled_table, settings, pool_by)
    if not all_labelled and any(factor.posterior.uses_class_counts for factor in initial_fit.density.factors):
        raise ValueError(
            f"alpha={settings.priors.alpha} follows each class's counts, which are unknown with unlabelled "
            "rows or label_error. State a number as alpha."
        )
    class_count = len(data.classes)
    error_prior = None if label_error is None else structure.parse_label_error(label_error, data.classes)
    dependent_columns = structure.parse_dependent_features(dependent_features, initial_fit)
    sites = None if pool_by is None else _encode_sites(data.table, pool_by)
    site_count = len(list_site_labels(sites))
    _validate_model_size(initial_fit.density, site_count, 0)
    row_indices = np.arange(len(data))
    is_latent = row_indices >= (len(labelled) if error_prior is None else 0)
    masked = replace(data, weights=data.weights * ~is_latent)
    data = replace(data, labels=np.where(row_indices < len(labelled), data.labels, class_count))
    if all_labelled:
        fit = initial_fit
        latent = data[:0]
        completed = data
    else:
        latent = data[row_indices[is_latent]]
        first_indices, inverse = find_distinct_rows(latent, initial_fit.density.compute_marginals(), sites)
        latent = replace(latent[first_indices], weights=np.bincount(inverse, latent.weights))
        _validate_model_size(initial_fit.density, 1, len(latent))
        fit, imputed = _run_expectation_maximization(initial_fit, masked, latent, error_prior)
        completed = masked + imputed
    factors = fit.density.compute_marginals()
    groups = build_groups(factors, dependent_columns)
    if groups and not labelled.class_counts.all():
        structure.require_identified(factors, groups, class_count)
    if sites is None:
        guide = ObservedStatistics.from_model(fit.density, factors)
        site_guide = None
    else:
        scale = min(1, _EFFECTIVE_ROWS_PER_SITE * site_count / data.weights.sum())
        guide = ObservedStatistics.from_dataset(
            replace(completed, weights=completed.weights * scale), factors
        )
        site_guide = ObservedStatistics.from_dataset(completed, factors, sites)
    is_conjugate = sites is None and all_labelled
    has_effects = not is_conjugate and (all_labelled or labelled.class_counts.all())
    return fit, Study(
        data=data,
        labelled=guide if is_conjugate else ObservedStatistics.from_dataset(masked, factors, sites),
        labelled_patterns={group: _count_patterns(masked, group, sites) for group in groups},
        latent=latent,
        label_error_prior=error_prior,
        guide=guide,
        site_guide=site_guide,
        site_encoding=sites,
        effect_statistics=_compute_effect_statistics(labelled, initial_fit, sites) if has_effects else None,
    )


def _count_patterns(data: Dataset, group: DependentGroup, sites: Encoding | None) -> np.ndarray:
    """Return the weight of each of the group's patterns, (sites, classes, patterns)."""
    rows = {column.factor: column.factor.encode_dense(data.table) for column in group.columns}
    counts = np.zeros(
        (len(list_site_labels(sites)), len(data.classes), prod(size + 1 for size in group.shape))
    )
    index = find_site_indices(sites, data.table), data.labels, find_patterns(group.columns, rows)
    np.add.at(counts, index, data.weights)
    return counts


def _fit_all_rows(
    data: Dataset, has_labels: bool, unlabelled_table: Table | None, settings: Settings, pool_by: Any
) -> tuple[Dataset, Dataset, Fit]:
    """Return all rows after the column transforms, the labelled ones, and a fit that has all their levels.

    The labelled rows come first. Their groups are the declared ones, or else those of a repeating identifier
    other than `pool_by`.
    """
    plan = settings.column_config
    class_count = len(data.classes)
    data, skipped = plan.select_data_rows(data)
    declared_groups = data.groups
    labelled_count = len(data) if has_labels else 0
    if unlabelled_table is not None:
        row_count = len(unlabelled_table)
        data += Dataset(unlabelled_table, data.classes, np.zeros(row_count, np.intp), np.ones(row_count))
    # For schema inference the unlabelled rows form a class, and declared groups disable inferred ones.
    schema_data = replace(
        data,
        classes=np.arange(class_count + 1),
        labels=np.where(np.arange(len(data)) < labelled_count, data.labels, class_count),
        groups=None
        if declared_groups is None
        else np.pad(declared_groups, (0, len(data) - len(declared_groups))),
    )
    readings = plan.infer_transforms(schema_data)
    readings = replace(readings, table_notes=skipped) if skipped else readings
    kinds = plan.infer_types(readings.transform_dataset(schema_data), readings)
    fit = fit_model(count_rows(data, settings, 0, TableSchema(kinds, readings))).sort_vocabulary()
    data = readings.transform_dataset(data)
    labelled = data[:labelled_count]
    if declared_groups is not None:
        labelled = replace(labelled, groups=declared_groups[:labelled_count])
    elif readings.group_column is not None and data.table.get_column_name(readings.group_column) == pool_by:
        labelled = replace(labelled, groups=None)  # effects are stratified by site instead
    return data, labelled, fit


def _compute_effect_statistics(data: Dataset, fit: Fit, sites: Encoding | None) -> TableStatistics:
    """Return the statistics of the labelled rows, weighted so that all classes have equal site proportions.

    These are overlap weights, which for two classes are those of Mantel and Haenszel. They cannot balance a
    site that lacks a class, so it gets little weight, and its rows count as one group.
    """
    unit_weights = compute_observation_weights(data, fit.statistics, fit.settings.repeat_rule)
    if sites is not None:
        site_indices = find_site_indices(sites, data.table)
        counts = np.zeros((sites.layout.size, len(data.classes)))
        np.add.at(counts, (site_indices, data.labels), data.weights)
        observed_counts = counts[:, data.class_counts > 0]
        overlap = 1 / (1 / np.where(observed_counts > 0, observed_counts, unit_weights.min() / 2)).sum(axis=1)
        balance = overlap[site_indices] / counts[site_indices, data.labels]
        balance *= divide_safely(data.class_counts, overlap @ (counts > 0))[data.labels]
        data = replace(data, weights=data.weights * balance)
        unit_weights = unit_weights * balance
        if (lacks_class := ~observed_counts.all(axis=1)[site_indices]).any():
            groups = data.groups
            if groups is None:
                groups = create_generator(0).integers(2**32, size=len(data), dtype=np.uint64)
            data = replace(data, groups=np.where(lacks_class, site_indices.astype(np.uint64), groups))
    statistics = fit.statistics.recompute_statistics(data)
    design = SamplingDesign.from_dataset(data, statistics, unit_weights).update_tails(
        statistics, data, unit_weights
    )
    return replace(statistics, design=design.drop_row_data(statistics))


def _ignore_site_column(plan: ColumnConfig, table: Table, pool_by: Any) -> ColumnConfig:
    names = [table.get_column_name(index) for index in range(table.width)]
    if not isinstance(pool_by, Hashable) or pool_by not in names:
        raise ValueError(f"pool_by must name one column, but is {pool_by!r}. The table has {names[:50]}.")
    families = dict.fromkeys(names, plan.families) if isinstance(plan.families, str) else plan.families
    return replace(plan, families={**families, pool_by: "ignore"})


def _encode_sites(table: Table, pool_by: Hashable) -> Encoding:
    kinds = tuple(
        "categorical" if table.get_column_name(index) == pool_by else "ignore" for index in range(table.width)
    )
    (sites,) = ColumnConfig({}).fit_encodings(table, kinds, IDENTITY_TRANSFORM)
    if len(missing := np.flatnonzero(find_site_indices(sites, table) == sites.layout.size)):
        raise ValueError(f"{pool_by!r} is missing in {len(missing)} row(s), first in row {missing[0]}.")
    if sites.layout.size < 2:
        raise ValueError(f"{pool_by!r} has only one site, but pool_by needs at least two.")
    return sites


def _run_expectation_maximization(
    initial_fit: Fit, labelled: Dataset, unlabelled: Dataset, error_prior: np.ndarray | None
) -> tuple[Fit, Dataset]:
    """Return a fit, and each unlabelled row once for each class, weighted by its responsibility.

    The chains start at this fit and seldom leave its mode, so it is the best of several runs. The first run
    anneals the weight of the unlabelled rows. The others initialize each class with a random row. With an
    `error_prior`, the rows have uncertain labels, and the only run starts from those.
    """
    settings = initial_fit.settings
    class_count = len(labelled.classes)
    labelled_statistics = initial_fit.statistics.recompute_statistics(labelled)
    repeated = unlabelled[np.repeat(np.arange(len(unlabelled)), class_count)]
    repeated = replace(repeated, labels=np.tile(np.arange(class_count), len(unlabelled)))

    error_rates = np.zeros(class_count) if error_prior is None else error_prior[0] / error_prior.sum(axis=0)
    label_likelihood = compute_label_likelihood(error_rates, class_count)[unlabelled.labels]

    def impute_labels(responsibilities: np.ndarray) -> Dataset:
        return replace(repeated, weights=repeated.weights * responsibilities.ravel())

    def update_fit(responsibilities: np.ndarray) -> Fit:
        statistics = labelled_statistics + labelled_statistics.recompute_statistics(
            impute_labels(responsibilities)
        )
        return Fit(
            settings, initial_fit.column_types, statistics, hyperparameters=initial_fit.hyperparameters
        )

    def compute_lower_bound(responsibilities: np.ndarray) -> float:
        model = update_fit(responsibilities).density
        entropy = unlabelled.weights @ entr(responsibilities).sum(axis=1)
        return (
            float(np.nan_to_num(model.compute_label_log_marginal()))
            + model.compute_feature_log_marginal()
            + entropy
        )

    def run_steps(responsibilities: np.ndarray, weights: Iterable[float]) -> np.ndarray:
        for weight in weights:
            model = update_fit(responsibilities * weight).density
            responsibilities = softmax(model.compute_scores(unlabelled.table) + np.log(label_likelihood))
        for pair in combinations(range(class_count), 2) if error_prior is None else ():
            switched = responsibilities[:, make_transposition(class_count, *pair)]
            responsibilities = max(responsibilities, switched, key=compute_lower_bound)
        return responsibilities

    rng = np.random.default_rng(settings.seed)
    total_weight = unlabelled.weights.sum()
    uniform = np.full((len(unlabelled), class_count), 1 / class_count)
    if error_prior is None:
        solutions = [run_steps(uniform, np.minimum(np.geomspace(1 / total_weight, 30, _EM_STEP_COUNT), 1))]
    else:
        is_known = unlabelled.labels[:, None] < class_count
        solutions = [run_steps(label_likelihood * is_known, np.ones(_EM_STEP_COUNT))]
    for _ in range(_EM_RESTART_COUNT if error_prior is None else 0):
        start = uniform / total_weight
        rows = rng.choice(len(unlabelled), class_count, p=unlabelled.weights / total_weight)
        start[rows, np.arange(class_count)] = 1 / unlabelled.weights[rows]
        solutions.append(run_steps(start, np.ones(_EM_STEP_COUNT // 2)))
    best = max(solutions, key=compute_lower_bound)
    return fit_model(
        TrainingState(settings, initial_fit.column_types, update_fit(best).statistics)
    ), impute_labels(best)


def make_transposition(class_count: int, first_class: int, second_class: int) -> np.ndarray:
    """Return the permutation of the class indices that exchanges two of them."""
    order = np.arange(class_count)
    order[[first_class, second_class]] = second_class, first_class
    return order


def find_distinct_rows(
    data: Dataset, factors: list[Factor], sites: Encoding | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that differ in label or encoding, and each row's index among those."""
    import pandas as pd

    def hash_rows(chunk: Dataset) -> np.ndarray:
        encoded = (factor.encode_dense(chunk.table) for factor in factors)
        values = np.column_stack([find_site_indices(sites, chunk.table), chunk.labels, *encoded])
        return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()

    chunks = data.table.split_rows(sum(factor.posterior.layout.size for factor in factors))
    hashes = np.concatenate([hash_rows(data[rows]) for rows in chunks])
    return np.unique(hashes, return_index=True, return_inverse=True)[1:]


def _validate_model_size(model: Model, site_count: int, unlabelled_count: int) -> None:
    size = len(model.classes) * sum(factor.posterior.layout.size for factor in model.factors)
    if size * site_count > _MAX_SAMPLED_PARAMETER_COUNT:
        raise ValueError(
            f"The model has {size * site_count:,} parameters, which exceeds the limit of "
            f"{_MAX_SAMPLED_PARAMETER_COUNT:,}. Use fewer columns, words or sites, or the closed form."
        )
    if size * unlabelled_count > _MAX_TERM_COUNT:
        raise ValueError(
            f"{unlabelled_count:,} distinct unlabelled rows exceed the limit of {_MAX_TERM_COUNT // size:,} "
            "for this model; with label_error, all rows count. Use a sample, or round the measurements."
        )
