"""A model whose posterior is represented by draws instead of conjugate updates.

    p(class | row) = mean p(class, row | θ) / mean p(row | θ), over the draws θ

A row is informative about θ, so its interval uses importance weights p(row | θ). If their effective sample
size is small, the result is noisy and a warning is issued.
"""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.families.pymc_interface import Variables
from bayes_nb.families.uncertainty import Parameters
from bayes_nb.model.dependence import DenseRows, DependentGroup, build_groups, find_patterns
from bayes_nb.model.factor import Factor, build_coordinate, make_unique
from bayes_nb.model.model import Model
from bayes_nb.model.predictor import DrawReducer, ScoreReducer
from bayes_nb.model.terms import PRIOR, Label, build_label
from bayes_nb.numerics import scores
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import CUMULANT_COUNT, compute_log_gamma_cumulants, log_nonnegative

if TYPE_CHECKING:
    import pandas as pd

REMAINDER = Label("(averaging over draws)")
_TERM_DRAW_COUNT = 2048
NEW_SITE = "(new site)"
MIN_EFFECTIVE_DRAW_COUNT = 100
_MAX_BATCH_VALUE_COUNT = 1 << 21
_MIN_LOG_PROBABILITY = -750.0  # replaces -inf after underflow, because 0 * -inf is NaN


@dataclass(frozen=True, eq=False)
class Draws:
    """Arrays (chains, draws, ...) by variable name. With `sites`, each also has a "site_" version.

    If the fitted statistics pool sites or use imputed labels, effects are computed from `labelled`.
    `dependent_columns` adds the variable "log_odds_ratio", and `has_label_error` the variable "label_error".
    """

    variables: dict[str, np.ndarray]
    sites: Encoding | None = None
    labelled: TableStatistics | None = None
    dependent_columns: tuple[tuple[Hashable, ...], ...] = ()
    has_label_error: bool = False

    def stack_chains(self, name: str) -> np.ndarray:
        """Return a variable with its chains concatenated, (draws, ...)."""
        values = self.variables[name]
        return values.reshape(-1, *values.shape[2:])


def list_site_labels(sites: Encoding | None) -> list[str]:
    """Return the known sites and then `NEW_SITE`, a draw from their population and the default site."""
    levels = None if sites is None else sites.get_feature_levels()
    return make_unique([*([] if levels is None else levels), NEW_SITE], " #")


def find_site_indices(sites: Encoding | None, table: Table) -> np.ndarray:
    """Return each row's index in `list_site_labels`."""
    if sites is None:
        return np.zeros(len(table), dtype=np.intp)
    indices = sites.encode_indices(table)[:, 0]
    return np.where(indices < 0, sites.layout.size, indices)


def build_dims_and_coords(
    model: Model, sites: Encoding | None
) -> tuple[dict[str, tuple[str, ...]], dict[str, list[Any]]]:
    """Return the dimensions of each stored variable after chain and draw, and their coordinates."""
    dims: dict[str, tuple[str, ...]] = {"class_share": ("class",)}
    scale_dims: dict[str, tuple[str, ...]] = (
        {"class_share_spread": ()} if model.has_random_class_prior else {}
    )
    coords = {"class": build_coordinate(model.classes), "site": list_site_labels(sites)}
    for factor in model.compute_marginals():
        coords.update([factor.axis, factor.column_axis])
        for name in factor.variable_names.values():
            dims[name] = "class", factor.axis[0]
            scale_dims[f"{name}_spread"] = () if factor.family.has_length else (factor.column_axis[0],)
    if sites is not None:
        dims |= {f"site_{name}": ("site", *names) for name, names in dims.items()} | scale_dims
    if isinstance(model, SampledModel):
        if model.dependent_groups:
            dims["log_odds_ratio"] = "class", "dependence"
            coords["dependence"] = list_dependence_labels(model.dependent_groups)
        if model.draws.has_label_error:
            dims["label_error"] = ("class",)
    return dims, coords


def list_dependence_labels(groups: list[DependentGroup]) -> list[str]:
    """Return a label for each log odds ratio."""
    return make_unique((group.name for group in groups for _ in range(group.parameter_count)), " #")


def compute_label_likelihood(error_rates: Any, class_count: int) -> Any:
    """Return p(label | class), (..., labels, classes), from NumPy or PyTensor `error_rates`, (..., classes).

    A wrong label is any other class with equal probability. A last row of ones is for an unknown label.
    """
    is_correct = np.eye(class_count + 1, class_count)
    is_known = (np.arange(class_count + 1) < class_count)[:, None]
    slope = is_known * (1 - is_correct) / max(class_count - 1, 1) - is_correct
    return error_rates[..., None, :] * slope + (is_correct + ~is_known)


@dataclass(frozen=True, eq=False)
class SiteParameters:
    """The draws of one site's parameters, with the `compute_log_ratios` of each dependent group."""

    log_class_prior: np.ndarray
    by_factor: dict[Factor, Parameters]
    log_ratios: dict[DependentGroup, np.ndarray]

    def compute_dependence_terms(self, rows: DenseRows) -> Iterator[tuple[DependentGroup, np.ndarray]]:
        """Yield each group with what its dependence adds to the log joint, (draws, rows, classes)."""
        for group, table in self.log_ratios.items():
            yield group, table[..., find_patterns(group.columns, rows)].swapaxes(1, 2)

    def compute_log_joint(self, rows: DenseRows) -> np.ndarray:
        """Return log p(class, row | θ), (draws, rows, classes). Without factors, there is one row."""
        joint = self.log_class_prior[:, None].copy()
        with np.errstate(over="ignore"):
            for factor, parameters in self.by_factor.items():
                joint = joint + factor.posterior.compute_log_likelihood(parameters, rows[factor])
        for _, terms in self.compute_dependence_terms(rows):
            joint += terms
        return np.maximum(joint, -1e300, where=np.isfinite(self.log_class_prior)[:, None], out=joint)


@dataclass(frozen=True, eq=False)
class WeightedBatch:
    """A batch of one site's rows under every draw: their indices in the table, and the site's parameters."""

    indices: np.ndarray
    table: Table
    site: int
    parameters: SiteParameters

    @property
    def log_class_prior(self) -> np.ndarray:
        return self.parameters.log_class_prior

    @cached_property
    def rows(self) -> DenseRows:
        return {factor: factor.encode_dense(self.table) for factor in self.parameters.by_factor}

    @cached_property
    def log_joint(self) -> np.ndarray:
        """log p(class, row | θ), (draws, rows, classes)."""
        joint = self.parameters.compute_log_joint(self.rows)
        return joint if self.rows else np.repeat(joint, len(self.table), axis=1)

    @cached_property
    def weights(self) -> np.ndarray:
        """p(θ | row) over the draws, (rows, draws)."""
        return softmax(np.ascontiguousarray(logsumexp(self.log_joint, axis=2).T))

    def resample_draws(self, values: np.ndarray, draws: int, seed: int) -> np.ndarray:
        """Resample `values`, (all draws, rows, ...), systematically by `weights` to (rows, ..., `draws`)."""
        points = (np.arange(draws) + np.random.default_rng(seed).random()) / draws
        indices = np.array([np.searchsorted(np.cumsum(weights)[:-1], points) for weights in self.weights])
        return np.moveaxis(values[indices, np.arange(len(indices))[:, None]], 1, -1)


@dataclass(frozen=True, eq=False)
class SampledModel(Model):
    """A model that scores rows with `draws`. Its factors only encode the rows and name the features."""

    draws: Draws = field(kw_only=True)

    @classmethod
    def from_model(cls, model: Model, draws: Draws) -> SampledModel:
        exact = model.exact
        return cls(
            **{attribute.name: getattr(exact, attribute.name) for attribute in fields(exact)}, draws=draws
        )

    def replace_variables(self, variables: dict[str, np.ndarray]) -> SampledModel:
        """Return a copy with other draws. It shares `sampled_factors`, which are keys by identity."""
        other = replace(self, draws=replace(self.draws, variables=variables))
        vars(other)["sampled_factors"] = self.sampled_factors
        return other

    @cached_property
    def sampled_factors(self) -> list[Factor]:
        return self.compute_marginals()

    @cached_property
    def dependent_groups(self) -> list[DependentGroup]:
        return build_groups(self.sampled_factors, self.draws.dependent_columns)

    @cached_property
    def label_log_likelihood(self) -> np.ndarray:
        """The logarithm of `compute_label_likelihood`, (draws, labels, classes)."""
        rates = np.zeros(self.get_class_prior_draws().shape)
        if self.draws.has_label_error:
            rates = self.draws.stack_chains("label_error")
        return log_nonnegative(compute_label_likelihood(rates, len(self.classes)))

    @cached_property
    def log_class_prior(self) -> np.ndarray:
        return log_nonnegative(self.get_class_prior_draws().mean(axis=0))

    def get_class_prior_draws(self, site: int | None = None) -> np.ndarray:
        """Return the class proportions of the population or of one `site`, (draws, classes)."""
        drawn = self._get_variable("class_share", site)
        return (
            drawn if self.fixed_class_prior is None else np.broadcast_to(self.fixed_class_prior, drawn.shape)
        )

    def get_variables(self, factor: Factor, site: int | None = None) -> Variables:
        """Return a factor's parameters in the population or one `site`, each (draws, classes, features)."""
        return {key: self._get_variable(name, site) for key, name in factor.variable_names.items()}

    def get_site_parameters(self, site: int) -> SiteParameters:
        by_factor = {
            factor: convert_to_parameters(factor, self.get_variables(factor, site))
            for factor in self.sampled_factors
        }
        log_ratios = {
            group: group.compute_log_ratios(by_factor, self.draws.stack_chains("log_odds_ratio"), np)
            for group in self.dependent_groups
        }
        return SiteParameters(log_nonnegative(self.get_class_prior_draws(site)), by_factor, log_ratios)

    def _get_variable(self, name: str, site: int | None) -> np.ndarray:
        if site is None or self.draws.sites is None:
            return self.draws.stack_chains(name)
        return self.draws.stack_chains(f"site_{name}")[:, site]

    def compute_scores(self, table: Table) -> np.ndarray:
        out = np.empty((len(table), len(self.classes)))
        for rows in self.iterate_batches(table):
            out[rows.indices] = logsumexp(rows.log_joint, axis=0) - np.log(len(rows.log_joint))
        return out

    def map_scores(self, table: Table, reducer: ScoreReducer) -> np.ndarray:
        return reducer(self.compute_scores(table))

    def compute_likelihood_ratios(self, table: Table) -> np.ndarray:
        """Return the probabilities with each site's class prior replaced by a uniform one."""
        ratios = np.empty((len(table), len(self.classes)))
        for rows in self.iterate_batches(table):
            ratios[rows.indices] = softmax(logsumexp(rows.log_joint - rows.log_class_prior[:, None], axis=0))
        return ratios

    def draw_scores(self, table: Table, draws: int, seed: int, reducer: DrawReducer) -> np.ndarray:
        """Apply `reducer` to each batch's drawn scores, (rows, classes, draws), and its row indices."""
        indices = []
        results = []
        for rows in self.iterate_batches(table, draws):
            drawn = self._add_unseen_noise(rows.table, rows.resample_draws(rows.log_joint, draws, seed), seed)
            indices.append(rows.indices)
            results.append(reducer(drawn, rows.indices))
        return np.concatenate(results)[np.argsort(np.concatenate(indices))]

    def compute_intervals(self, table: Table, prob: float, draws: int, seed: int) -> np.ndarray:
        return self.draw_scores(
            table,
            draws,
            seed,
            lambda drawn, _: scores.compute_tail_quantiles(softmax(drawn, overwrite=True), prob),
        )

    def compute_terms(
        self, table: Table, classes: np.ndarray, log_odds: np.ndarray, prob: float, seed: int
    ) -> tuple["pd.DataFrame", list[Label]]:
        """Return the log ratios of each value's mean densities. `REMAINDER` is the rest of the log odds."""
        import pandas as pd

        frames = []
        indices: dict[Label, int] = {}

        def add_term(rows: np.ndarray, label: Label, count: Any, values: np.ndarray, bounds: Any) -> None:
            keys = {"row": rows, "label": indices.setdefault(label, len(indices)), "count": count}
            frames.append(pd.DataFrame(keys | {"log_odds": values, "lower": bounds[0], "upper": bounds[1]}))

        for rows in self.iterate_batches(table, _TERM_DRAW_COUNT):
            index = np.s_[:, np.arange(len(rows.indices))[:, None], classes[rows.indices]]
            residual = _compute_log_odds(rows.log_joint[index])
            for label, count, densities in _iterate_features(rows):
                pair = densities[index]
                drawn = rows.resample_draws(pair[..., 0] - pair[..., 1], _TERM_DRAW_COUNT, seed)
                values = _compute_log_odds(pair)
                add_term(rows.indices, label, count, values, scores.compute_tail_quantiles(drawn, prob).T)
                residual -= values
            residual = np.nan_to_num(residual)
            add_term(rows.indices, REMAINDER, 1.0, residual, [residual, residual])
        frame = pd.concat(frames, ignore_index=True).query("count > 0").assign(is_missing=False)
        rank = np.array([(label == REMAINDER) - (label == PRIOR) for label in indices])[frame["label"]]
        return frame.take(np.lexsort((-frame["log_odds"].abs(), rank))), list(indices)

    def split_batches(self, table: Table, values_per_row: int = 0) -> Iterator[WeightedBatch]:
        """Yield batches of rows, each of one site. The caller allocates `values_per_row` for each class."""
        sites = find_site_indices(self.draws.sites, table)
        width = min(max(1, self.statistics.width), 32)
        values_per_row = max(len(self.get_class_prior_draws()) * width, values_per_row)
        step = max(1, _MAX_BATCH_VALUE_COUNT // (len(self.classes) * values_per_row))
        for site in np.unique(sites).tolist():
            site_rows = np.flatnonzero(sites == site)
            parameters = self.get_site_parameters(site)
            for indices in np.split(site_rows, range(step, len(site_rows), step)):
                yield WeightedBatch(indices, table[indices], site, parameters)

    def iterate_batches(self, table: Table, resample_count: int = 0) -> Iterator[WeightedBatch]:
        """Yield `split_batches`. Then warn of rows with a low effective sample size."""
        effective_sizes = np.empty(len(table))
        draw_count = len(self.get_class_prior_draws())
        for rows in self.split_batches(table, resample_count):
            effective_sizes[rows.indices] = 1 / (rows.weights**2).sum(axis=1)
            yield rows
        if len(unreliable := np.flatnonzero(effective_sizes < MIN_EFFECTIVE_DRAW_COUNT)):
            warnings.warn(
                f"The draws are too few for {len(unreliable)} of {len(table)} rows, whose results are "
                f"unreliable: for row {unreliable[0]}, {draw_count:,} draws have an effective sample size of "
                f"{effective_sizes[unreliable[0]]:.0f}. A long or unusual row needs more draws, or the "
                "closed form.",
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
            )

    def _add_unseen_noise(self, table: Table, drawn: np.ndarray, seed: int) -> np.ndarray:
        """Add the variance of unseen words and levels, each a new feature with one prior in all classes."""
        row_count, class_count, draws = drawn.shape
        cumulants = np.zeros(
            (2, CUMULANT_COUNT, row_count, class_count)
        )  # if a class is not the true one, and if it is
        for factor in self.nonempty_factors:
            if (unseen := factor.posterior.count_unseen(factor.encoding.encode(table))).any():
                alpha = next(iter(factor.posterior.prior)).mean() + np.arange(2)
                cumulants += compute_log_gamma_cumulants(alpha).T[..., None, None] * unseen[:, None]
        if not len(rows := np.flatnonzero(cumulants[0, 1, :, 0])):
            return drawn
        rng = np.random.default_rng(seed)
        noise = scores.create_noise(class_count, draws, seed)
        true_classes = (drawn[rows] + rng.gumbel(size=(class_count, draws))).argmax(axis=1, keepdims=True)
        before, after = (
            scores.draw_independent(scores.match_cumulants(side[:, rows]), noise) for side in cumulants
        )
        drawn[rows] += np.where(true_classes == np.arange(class_count)[:, None], after, before)
        return drawn


def convert_to_parameters(factor: Factor, variables: Variables) -> Parameters:
    with np.errstate(divide="ignore"):
        parameters = factor.posterior.convert_to_parameters(variables)
    return {key: np.nan_to_num(values, neginf=_MIN_LOG_PROBABILITY) for key, values in parameters.items()}


def _compute_log_odds(pair: np.ndarray) -> np.ndarray:
    first, second = logsumexp(pair, axis=0).T
    return first - second


def _iterate_features(rows: WeightedBatch) -> Iterator[tuple[Label, Any, np.ndarray]]:
    """Yield the prior and each feature: its label, count per row, and log density (draws, rows, classes)."""
    yield PRIOR, 1.0, np.broadcast_to(rows.log_class_prior[:, None], rows.log_joint.shape)
    by_label: dict[Label, Any] = defaultdict(float)  # a lognormal column is in two factors
    for factor, parameters in rows.parameters.by_factor.items():
        if factor.family.has_length:
            yield from _iterate_words(factor, parameters, rows.rows[factor])
        else:
            for label, densities in _iterate_columns(factor, parameters, rows.rows[factor]):
                by_label[label] += densities
    yield from ((label, 1.0, densities) for label, densities in by_label.items())
    for group, terms in rows.parameters.compute_dependence_terms(rows.rows):
        yield Label(group.name), 1.0, terms


def _iterate_words(
    factor: Factor, parameters: Parameters, counts: np.ndarray
) -> Iterator[tuple[Label, Any, np.ndarray]]:
    words = factor.encoding.get_feature_levels() if factor.encoding.is_text else None
    for j in np.flatnonzero(counts.any(axis=0)).tolist():
        word_parameters = {key: values[..., j : j + 1] for key, values in parameters.items()}
        yield (
            build_label(factor, j, words),
            counts[:, j],
            factor.posterior.compute_log_likelihood(word_parameters, counts[:, [j]]),
        )


def _iterate_columns(
    factor: Factor, parameters: Parameters, encoded: np.ndarray
) -> Iterator[tuple[Label, np.ndarray]]:
    posterior = factor.posterior
    parent = (factor.parent or factor).posterior
    for j, column in enumerate(np.flatnonzero(parent.is_informative[parent.layout.starts]).tolist()):
        mask = posterior.layout.column_indices == j
        marginal, index_map = posterior.compute_marginal(mask)
        column_parameters = {key: values[..., mask] for key, values in parameters.items()}
        yield (
            build_label(factor, column, None),
            marginal.compute_log_likelihood(
                column_parameters, posterior.to_marginal_rows(encoded, index_map)
            ),
        )
