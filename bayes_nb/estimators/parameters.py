"""The parameters that all estimators share: their documentation, and their checks."""

import copy
import textwrap
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.families import FAMILIES
from bayes_nb.fit import Settings
from bayes_nb.model.stated import ANY, iterate_statements
from bayes_nb.priors import Beta, Dirichlet, Informative, Priors, as_prior, check_number
from bayes_nb.schema.column_config import ColumnConfig
from bayes_nb.schema.observations import REPEAT_TYPES
from bayes_nb.schema.weights import WEIGHT_TYPES

_BOOLEAN_PARAMETERS = "calibrate", "fit_prior", "interactions", "gap_evidence"  # False if absent
_SHARED = """\
alpha : float, array-like, str or prior object, default={alpha!r}
    The pseudo-count of every word and level: one number, one per feature, or one per class and feature.
    Or "laplace", "jeffreys", "perks", "haldane", "m_estimate", "jelinek_mercer", "witten_bell",
    "absolute_discount", "auto" (selected by leave-one-out), "empirical_bayes", "hierarchical", or an object
    from `bayes_nb.priors`.
feature_prior : prior object, mapping or list of these, optional
    `{{column: prior}}` or `{{column: {{class: prior}}}}`, where a prior is a `Beta`, `Dirichlet`, `Gamma` or
    `NormalInverseGamma` from `bayes_nb.priors`, or a pseudo-count. Words without a column's name are in
    "text". A prior alone is for every column that it suits. What is not named keeps its default.
class_alpha : float, sequence or mapping, default=1.0
    The pseudo-count of every class.
class_prior : sequence or mapping, optional
    Class proportions to use in place of the learned ones.
fit_prior : bool, default=True
    If False, and without `class_prior`, all classes are equally likely.
predictive : {{"exact", "mean"}}, default="exact"
    The posterior predictive, or the posterior means plugged in, as in classical smoothing.
calibrate : bool, default={calibrate!r}
    Fit a temperature and corrections to the leave-one-out scores, as Naive Bayes alone is overconfident.
repeats : {{"auto", "frequencies", "copies"}}, default="auto"
    What equal rows are. With "frequencies", each is an independent observation, and by default so is each
    unit of weight. With "copies", only distinct rows are. With "auto", rows are independent unless they are
    evidently duplicates.
weight_type : {{"auto", "frequency", "sampling"}}, default="auto"
    What `sample_weight` means: the number of observations that a row stands for, or the relative weight of
    one observation, as in a survey. "auto" infers it, and reports weights that are ambiguous.
random_state : int, generator or None, default=0
    For intervals and draws, and for the sample of rows that a large fit calibrates on."""


def document_shared_parameters[T: type](estimator: T) -> T:
    """Replace the line `{shared}` of a class's docstring by the shared parameters, with its defaults."""
    shared = _SHARED.format(**estimator.__init__.__kwdefaults__)  # type: ignore[misc]
    lines = (estimator.__doc__ or "").splitlines()
    estimator.__doc__ = "\n".join(
        textwrap.indent(shared, line.removesuffix("{shared}")) if line.strip() == "{shared}" else line
        for line in lines
    )
    return estimator


def build_settings(estimator: Any, plan: ColumnConfig) -> Settings:
    """Return the estimator's checked parameters, or raise an error that names the invalid one."""
    if estimator.predictive not in ("exact", "mean"):
        raise ValueError(f"predictive must be 'exact' or 'mean', not {estimator.predictive!r}.")
    if (repeats := getattr(estimator, "repeats", "auto")) not in REPEAT_TYPES:
        raise ValueError(f"repeats must be one of {', '.join(map(repr, REPEAT_TYPES))}, not {repeats!r}.")
    if (weight_type := estimator.weight_type) not in WEIGHT_TYPES:
        raise ValueError(
            f"weight_type must be one of {', '.join(map(repr, WEIGHT_TYPES))}, not {weight_type!r}."
        )
    flags = {name: getattr(estimator, name, False) for name in _BOOLEAN_PARAMETERS}
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {value!r}.")
    if flags["interactions"] and not flags["calibrate"]:
        raise ValueError("interactions=True needs calibrate=True, which fits their coefficients.")
    priors = Priors(as_prior(estimator.alpha), _check_stated_priors(estimator.feature_prior, plan))
    return Settings(
        column_config=replace(plan, implied_types=implied)
        if (implied := _infer_column_types(priors))
        else plan,
        priors=priors,
        class_alpha=copy.copy(estimator.class_alpha),
        class_prior=copy.copy(estimator.class_prior),
        plug_in=estimator.predictive == "mean",
        repeat_type=repeats,
        weight_type=weight_type,
        seed=convert_seed(estimator.random_state),
        **{name: bool(value) for name, value in flags.items()},
    )


def _check_stated_priors(feature_prior: Any, plan: ColumnConfig) -> tuple[Any, ...]:
    if feature_prior is None:
        return ()
    stated = tuple(feature_prior) if isinstance(feature_prior, list | tuple) else (feature_prior,)
    types = _list_prior_types(str(plan.families))
    for prior in stated:
        if not isinstance(prior, Mapping) and type(prior) not in types:
            options = ", a ".join(sorted(prior_type.__name__ for prior_type in types))
            raise ValueError(f"feature_prior must be a {options} or a mapping from columns, not {prior!r}.")
    return tuple(_check_column_priors(prior) if isinstance(prior, Mapping) else prior for prior in stated)


def _list_prior_types(family: str = "") -> set[type]:
    """Return the classes that state a prior for `family`, or else for any family."""
    families = [FAMILIES[family]] if family in FAMILIES else FAMILIES.values()
    return {Beta, Dirichlet, *(candidate.prior_type for candidate in families if candidate.prior_type)}


def _check_column_priors(stated: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Return a checked copy of `stated`."""

    def check_prior(prior: Any, column: Hashable) -> Any:
        if isinstance(prior, Beta):
            for count in (prior.present, prior.absent):
                check_number(count, f"A pseudo-count of column {column!r}")
        if type(prior) in _list_prior_types():
            return prior
        check_number(prior, f"The prior of column {column!r}, if it is no object of bayes_nb.priors,")
        return float(prior)

    return {
        column: {label: check_prior(prior, column) for label, prior in entry.items()}
        if isinstance(entry, Mapping)
        else check_prior(entry, column)
        for column, entry in stated.items()
    }


def _infer_column_types(priors: Priors) -> dict[Hashable, str]:
    """Return the family that each column's prior implies, which overrides the one inferred from rows."""
    implied = {}
    earlier = priors.alpha.background.earlier_fit if isinstance(priors.alpha, Informative) else None
    if earlier is not None:
        column_types = enumerate(earlier.type_of_each_column)
        implied = {
            earlier.statistics.get_column_name(index): name
            for index, name in column_types
            if name != "ignore"
        }
    by_type = {family.prior_type: name for name, family in reversed(FAMILIES.items())}
    for column, _, prior in iterate_statements(priors):
        if isinstance(prior, Dirichlet) and not any(isinstance(level, str) for level in prior.counts):
            implied[column] = "categorical"
        elif type(prior) in by_type:
            implied[column] = by_type[type(prior)]
    return {column: name for column, name in implied.items() if column is not ANY}


def convert_seed(random_state: Any) -> int:
    """Return one integer seed, so that a fitted model's results are reproducible."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise ValueError(
        f"random_state must be a non-negative integer, a generator or None, not {random_state!r}."
    )
