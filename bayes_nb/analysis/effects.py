"""Which words, levels and measurements separate the classes: the table of `feature_effects`.

Smoothing is no prior for effects, as it shrinks a small class further towards uniform than a large one. So
raw averages are compared (`contrasts.py`), under a prior that is centred on no difference (`shrinkage.py`).

A *summary* is an array of (4, features): the estimate, its two bounds and the probability of its sign.
"""

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from bayes_nb.analysis import model_effects
from bayes_nb.analysis.contrasts import Contrasts, build_contrasts
from bayes_nb.analysis.shrinkage import MAX_DEGREES_OF_FREEDOM, EffectLikelihood, LearnedPrior
from bayes_nb.data.columns import to_object_array
from bayes_nb.families.averages import Estimate
from bayes_nb.fit import Fit
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.model.sampled import SampledModel
from bayes_nb.model.stated import NamedFeatures
from bayes_nb.numerics import dirichlet
from bayes_nb.numerics.special import divide_safely
from bayes_nb.priors import Auto, EmpiricalBayes, Hierarchical, Informative, Prior, as_prior

if TYPE_CHECKING:
    import pandas as pd

REST = "(rest)"
COLUMNS = [
    "feature", "level", "class", "against", "log_ratio", "lower", "upper", "p_sign", "p_depends",
    "wrong_sign_rate", "kind", "count", "n", "mean", "count_against", "n_against", "mean_against",
    "raw_log_ratio", "raw_lower", "raw_upper", "odds_ratio", "odds_lower", "odds_upper",
]  # fmt: skip
# A column of more levels, or a text, would dominate the shared prior, so it learns a separate one.
_MAX_LEVELS_IN_SHARED_PRIOR = 30
_MAX_TRAINING_CONTRASTS = 4000
# One row's probability of a wrong sign is at most this multiple of its `wrong_sign_rate`. Without the limit,
# many near-certain rows would admit doubtful ones to a list.
_MAX_LOCAL_RATE_MULTIPLE = 5


def build_count_table(model: Model) -> "pd.DataFrame":
    """Return the count of each word or level in each class."""
    import pandas as pd

    counts = {
        factor.encoding: values for factor in model.factors if (values := factor.posterior.counts) is not None
    }
    if not counts:
        raise ValueError("The model has no counts: it has only measurements or ignored columns.")
    labels = [
        label
        for encoding in counts
        for label in encoding.get_feature_labels(model.statistics.get_column_name)
    ]
    if labels and all(isinstance(label, tuple) and len(label) == 2 for label in labels):
        index = pd.MultiIndex.from_arrays(
            map(to_object_array, zip(*labels, strict=True)), names=["feature", "level"]
        )
    else:
        index = pd.Index(to_object_array(labels), name="feature", tupleize_cols=False)
    table = pd.DataFrame(np.hstack(list(counts.values())).T, index, pd.Index(model.classes, name="class"))
    return table.iloc[:, model.statistics.class_order]


def compute_feature_effects(
    fit: Fit, of: int | None, against: int | None, prob: float, prior: Any, seed: int
) -> "pd.DataFrame":
    """Return the table of effects of class index `of`; if None, of each feature's most distinct class."""
    import pandas as pd

    uses_model_prior = isinstance(prior, str) and prior == "model"
    fit = fit if uses_model_prior else _restrict_to_labelled_rows(fit)
    model = fit.density
    if len(model.classes) == 2:
        if of is None:
            of = int(fit.statistics.class_order[1]) if against is None else 1 - against
        against = 1 - of
    if of is None and against is not None:
        raise ValueError("against= requires of=. Name both classes: feature_effects(of, against).")
    if isinstance(model, SampledModel) and not uses_model_prior and prior is not None:
        raise ValueError("Without labels, effects are under the prior that was sampled. Leave out prior=.")
    uses_model_prior = uses_model_prior or isinstance(model, SampledModel)
    fixed_prior = None if uses_model_prior else _parse_fixed_prior(prior)
    if model.statistics.design is None and not uses_model_prior:
        warnings.warn(
            "This model has no record of groups, weights or overdispersion, as after loading an old file. "
            "Its effects assume independent rows and words, so intervals may be too narrow. Refit the model.",
            stacklevel=3,
        )
    if not (factor_contrasts := build_contrasts(model, fit.independent_statistics)):
        return pd.DataFrame(columns=COLUMNS)

    if isinstance(model, SampledModel):
        dependence = [np.full(len(contrasts.column_sizes), np.nan) for contrasts in factor_contrasts]
    elif uses_model_prior:
        dependence = model_effects.compute_dependence([contrasts.factor for contrasts in factor_contrasts])
    else:
        shrunk = _shrink_effects(factor_contrasts, of, against, prob)
        covers_all_classes = of is None or len(model.classes) == 2
        overall = shrunk if covers_all_classes else _shrink_effects(factor_contrasts, None, None, prob)
        dependence = _compute_dependence(factor_contrasts, [values[-1] for values in overall])

    labels = to_object_array([*model.classes, REST])
    tables = []
    for index, contrasts in enumerate(factor_contrasts):
        factor = contrasts.factor
        classes = contrasts.most_distinct_classes if of is None else np.full(len(contrasts.column_sizes), of)
        if isinstance(model, SampledModel):
            summary = model_effects.summarize_draws(model, factor, classes, against, prob)
        elif uses_model_prior:
            summary = model_effects.summarize_posterior(factor.posterior, classes, against, prob, seed)
        else:
            likelihood = contrasts.compute_likelihood(classes, against)
            summary = shrunk[index][:-1]
            if fixed_prior is not None:
                summary = _summarize_under_fixed_prior(factor, likelihood, prob, fixed_prior)
            _apply_class_specific_priors(summary, contrasts, classes, against, prob, seed)
            summary[:3] = _add_scale_error(summary[:3], contrasts.compute_scale_error(likelihood), prob)
        tables.append(_build_table(contrasts, classes, against, summary, dependence[index], labels, prob))
    table = _rank_effects(pd.concat(tables, ignore_index=True))
    if isinstance(model, SampledModel):  # its counts may include imputed labels, or pool the sites
        table[COLUMNS[COLUMNS.index("count") :]] = np.nan
    table.attrs["prob"] = prob
    if fit.statistics.declared_order is not None:
        table.attrs["class_order"] = model.classes[fit.statistics.class_order].tolist()
    return table


def assign_effect_ids(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return `table` with an `effect_id` for each (feature, level, class), in order of first appearance."""
    keys = table[["feature", "level", "class"]].astype(str).fillna("")
    return table.assign(effect_id=keys.groupby(list(keys), sort=False).ngroup().to_numpy())


def _restrict_to_labelled_rows(fit: Fit) -> Fit:
    """Return `fit` without its draws, whose prior does not suit a search, unless a class has no label."""
    if fit.draws is None:
        return fit
    labelled = fit.draws.labelled or fit.statistics
    has_imputed_labels = labelled.design is None
    return fit if has_imputed_labels else replace(fit, statistics=labelled, draws=None)


def _parse_fixed_prior(prior: Any) -> Prior | None:
    """Return the smoothing prior that sets the strength of shrinkage, or None if that is to be learned."""
    parsed = None if prior is None else as_prior(prior)
    if isinstance(parsed, Informative) and len(parsed.background.counts) > 1:  # it is added to the data
        return None
    return None if isinstance(parsed, Auto | EmpiricalBayes | Hierarchical) else parsed


def _shrink_effects(
    factor_contrasts: list[Contrasts], of: int | None, against: int | None, prob: float
) -> list[np.ndarray]:
    """Return `LearnedPrior.summarize_effects` of each factor's features.

    Without `of`, the prior is learned from every class against the rest, which avoids selection bias.
    """
    classes = range(factor_contrasts[0].class_count) if of is None else [of]
    max_count = max(_MAX_TRAINING_CONTRASTS // len(classes), 100)
    pools = defaultdict(list)
    for index, contrasts in enumerate(factor_contrasts):
        is_separate = contrasts.column_sizes > _MAX_LEVELS_IN_SHARED_PRIOR
        for pool, mask in [(index, is_separate), (None, ~is_separate)]:
            if mask.any():
                pools[pool].append((index, np.flatnonzero(mask)))
    summaries = [np.empty((5, len(contrasts.column_sizes))) for contrasts in factor_contrasts]
    for members in pools.values():
        samples = []
        for index, features in members:
            contrasts = factor_contrasts[index]
            weights = _compute_free_proportion(contrasts.column_sizes[features])
            weights *= _compute_free_proportion(len(classes))
            for k in classes:
                likelihood = contrasts.compute_likelihood(k, against)[features]
                varies = likelihood.contrast.is_comparable
                samples.append(likelihood[varies].subsample_effects(weights[varies], max_count))
        prior = LearnedPrior.from_likelihoods(samples)
        for index, features in members:
            contrasts = factor_contrasts[index]
            compared = contrasts.most_distinct_classes if of is None else of
            likelihood = contrasts.compute_likelihood(compared, against)[features]
            summaries[index][:, features] = prior.summarize_effects(likelihood, prob)
    return summaries


def _compute_free_proportion(count: np.ndarray | int) -> np.ndarray:
    """Return the proportion of `count` levels or classes that are free: the others determine the last."""
    return np.maximum(count - 1, 1) / count


def _compute_dependence(factor_contrasts: list[Contrasts], p_nonzero: list[np.ndarray]) -> list[np.ndarray]:
    """Return `p_depends`: `p_nonzero` for a word, and otherwise its maximum over the column's levels."""
    by_column = np.zeros(factor_contrasts[0].factor.training.width)
    encodings = [contrasts.factor.encoding for contrasts in factor_contrasts]
    for encoding, probabilities in zip(encodings, p_nonzero, strict=True):
        np.maximum.at(by_column, encoding.get_feature_columns(), probabilities)
    return [
        probabilities if encoding.is_text else by_column[encoding.get_feature_columns()]
        for encoding, probabilities in zip(encodings, p_nonzero, strict=True)
    ]


def _summarize_under_fixed_prior(
    factor: Factor, likelihood: EffectLikelihood, prob: float, prior: Prior
) -> np.ndarray:
    """Return the summary with `prior`'s pseudo-counts distributed as the pooled data (Monroe et al. 2008)."""
    features = NamedFeatures(factor.encoding, factor.training).feature_info
    ones = np.ones((len(features.classes), features.size))
    counts = factor.posterior.get_dirichlet_counts()
    counts = ones if counts is None else counts
    added = prior.compute_concentration(features, counts) + prior.compute_discounts(counts)
    concentration = (added * ones).mean(axis=0)
    pseudo_counts = dirichlet.sum_by_distribution(concentration, features.starts)
    estimate, variance = likelihood.contrast.add_pseudo_data(pseudo_counts).estimate_unshrunk_effect()
    degrees_of_freedom = np.minimum(likelihood.degrees_of_freedom, MAX_DEGREES_OF_FREEDOM)
    p_sign = stdtr(degrees_of_freedom, divide_safely(np.abs(estimate), np.sqrt(variance)))
    return np.vstack([_compute_wald_interval((estimate, variance), likelihood, prob), p_sign])


def _apply_class_specific_priors(
    summary: np.ndarray, contrasts: Contrasts, of: np.ndarray, against: int | None, prob: float, seed: int
) -> None:
    """Where a prior is stated by class, set `summary` from its posterior at the effective sample size."""
    mask = contrasts.has_class_specific_prior
    if not mask.any():
        return
    posterior = contrasts.factor.posterior
    layout = posterior.layout
    design_effect = contrasts.design.rows * contrasts.design.groups * mask
    # All of a column's levels get one design effect, so that their proportions do not change.
    design_effect = np.maximum.reduceat(design_effect, layout.starts, axis=1)[:, layout.column_indices]
    tempered = replace(
        posterior, statistics=posterior.statistics.scale_weights(divide_safely(1, design_effect, default=1))
    )
    stated = model_effects.summarize_posterior(tempered, np.where(mask, of, -1), against, prob, seed)
    summary[:, mask] = stated[:, mask]


def _compute_wald_interval(estimate: Estimate, likelihood: EffectLikelihood, prob: float) -> np.ndarray:
    """Return an estimate and the bounds of its Wald interval, (3, features)."""
    clipped = np.clip(likelihood.degrees_of_freedom, 1, MAX_DEGREES_OF_FREEDOM)
    degrees_of_freedom, inverse = np.unique(clipped, return_inverse=True)
    half_width = stdtrit(degrees_of_freedom, (1 + prob) / 2)[inverse] * np.sqrt(estimate[1])
    return estimate[0] + np.outer([0, -1, 1], half_width)


def _add_scale_error(interval: np.ndarray, error: np.ndarray, prob: float) -> np.ndarray:
    """Return `interval`, (3, features), widened by the standard `error` of the log of its scale.

    The two errors add in quadrature on the log scale. A scale cannot change a sign, so no bound crosses zero.
    """
    estimate = interval[0]
    bounds = interval[1:]
    is_widened = (error > 0) & (bounds * estimate > 0)
    log_ratios = np.log(np.where(is_widened, divide_safely(np.abs(bounds), np.abs(estimate)), 1))
    widened = estimate * np.exp(np.sign(log_ratios) * np.hypot(log_ratios, ndtri((1 + prob) / 2) * error))
    return np.vstack([estimate, np.where(is_widened, widened, bounds)])


def _build_table(
    contrasts: Contrasts,
    of: np.ndarray,
    against: int | None,
    summary: np.ndarray,
    dependence: np.ndarray,
    labels: np.ndarray,
    prob: float,
) -> "pd.DataFrame":
    """Return one factor's rows of the table, with the temporary column `is_informative`."""
    import pandas as pd

    factor = contrasts.factor
    observed = contrasts.select_averages(of, against)
    likelihood = contrasts.compute_study_likelihood(of, against)
    varies = likelihood.contrast.is_comparable
    raw = _compute_wald_interval(likelihood.contrast.estimate_unshrunk_effect(), likelihood, prob)
    raw = _add_scale_error(raw, contrasts.compute_scale_error(likelihood), prob)
    log_odds = _compute_wald_interval(likelihood.contrast.estimate_log_odds_ratio(), likelihood, prob)
    counts = observed.counts.round(6)
    means = np.where(observed.size > 0, observed.mean, np.nan)
    columns = [
        pd.Series(factor.features, dtype=object),
        pd.Series(np.full(len(of), None) if factor.levels is None else factor.levels, dtype=object),
        labels[of],
        labels[np.full(len(of), -1 if against is None else against)],
        *summary,
        dependence,
        np.nan,
        observed.kind + " of logarithms" * factor.encoding.takes_logarithms,
        *(values[side] for side in (0, 1) for values in (counts, observed.size, means)),
        *np.where(varies, raw, np.nan),
        *np.where(varies & (contrasts.column_sizes == 2), np.exp(np.minimum(log_odds, 700)), np.nan),
    ]
    table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
    varies_in_any_study = contrasts.compute_likelihood(of, against).contrast.is_comparable
    table["is_informative"] = varies_in_any_study | contrasts.has_class_specific_prior
    return table[contrasts.averages.pool_classes().squares > 0] if factor.encoding.is_auxiliary else table


def _rank_effects(table: "pd.DataFrame") -> "pd.DataFrame":
    """Sort by `p_sign`, then by the interval's distance from zero, and fill in `wrong_sign_rate`."""
    import pandas as pd

    is_informative = table.pop("is_informative").to_numpy()
    p_sign = table["p_sign"].to_numpy()
    distance = np.maximum(table["lower"], -table["upper"]).to_numpy()
    # Ties are broken by name, so that the result does not depend on the order of the training rows.
    name_hashes = sum(
        pd.util.hash_array(table[column].astype(str).to_numpy(object), categorize=False)
        for column in ("feature", "level")
    )
    order = np.lexsort((name_hashes, -distance.round(9), -p_sign.round(6), ~is_informative))
    p_wrong = 1 - np.nan_to_num(p_sign[order])
    rate = np.maximum(np.cumsum(p_wrong) / np.arange(1, len(table) + 1), p_wrong / _MAX_LOCAL_RATE_MULTIPLE)
    return table.take(order).reset_index(drop=True).assign(wrong_sign_rate=rate)
