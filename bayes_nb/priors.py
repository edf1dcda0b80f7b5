"""Priors, and the names that `alpha` accepts.

A smoothing prior assigns a pseudo-count to each parameter: a word, a level, or one value of a binary feature.
For Gaussian and Poisson columns that count is the strength of a prior that adapts to the column's scale;
`NormalInverseGamma` and `Gamma` specify those priors in full. `feature_prior` accepts them, `Beta` and
`Dirichlet` for a column, or for a column in one class.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import ArrayLike

from bayes_nb.numerics import dirichlet
from bayes_nb.numerics.base_distribution import BaseEvidence

__all__ = [
    "AbsoluteDiscount",
    "Auto",
    "Beta",
    "Dirichlet",
    "EmpiricalBayes",
    "Gamma",
    "Haldane",
    "Hierarchical",
    "Informative",
    "Jeffreys",
    "JelinekMercer",
    "Laplace",
    "Lidstone",
    "MEstimate",
    "NormalInverseGamma",
    "Perks",
    "WittenBell",
]

# Outside this range, the fourth cumulant of a log probability overflows.
_MIN_PSEUDO_COUNT = 1e-30
_MAX_PSEUDO_COUNT = 1e30


@dataclass(frozen=True, eq=False)
class PriorContext:
    """The layout of the parameters that a prior applies to. The callables compute rarely needed fields."""

    size: int
    starts: np.ndarray
    classes: np.ndarray
    feature_count: int
    get_feature_indices: Callable[[], np.ndarray]
    get_labels: Callable[[], list[Hashable]]

    @property
    def level_counts(self) -> np.ndarray:
        """The number of parameters in each parameter's distribution, with shape (1, parameters)."""
        return dirichlet.sum_by_distribution(np.ones((1, self.size)), self.starts)

    def broadcast_values(self, values: ArrayLike, name: str) -> np.ndarray:
        """Broadcast a scalar, or values by feature, class or both, to shape (classes, parameters)."""
        array = np.array(values, dtype=float, ndmin=2)
        if np.ndim(values) == 0:
            return array
        class_count = len(self.classes)
        feature_count = self.feature_count
        if np.shape(values) not in [(feature_count,), (class_count, feature_count), (class_count, 1)]:
            raise ValueError(
                f"{name} has shape {np.shape(values)}. Expected a number, one per feature "
                f"({feature_count},), one per class ({class_count}, 1), or one per class and feature "
                f"({class_count}, {feature_count})."
            )
        return array if array.shape[1] == 1 else array[:, self.get_feature_indices()]


def validate_pseudo_counts(values: Any, name: str, *, allow_zero: bool = True) -> np.ndarray:
    """Return pseudo-counts as a float array, or raise a ValueError that names the parameter `name`."""
    try:
        array = np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a number or an array of numbers, not {values!r}.") from None
    is_in_range = (array >= _MIN_PSEUDO_COUNT) & (array <= _MAX_PSEUDO_COUNT)
    if not (is_in_range | (allow_zero & (array == 0))).all():
        allowed = "zero or positive" if allow_zero else "positive"
        raise ValueError(
            f"{name} must be {allowed}, from {_MIN_PSEUDO_COUNT:g} to {_MAX_PSEUDO_COUNT:g}, "
            f"but is {values!r}."
        )
    return array


def check_number(value: Any, name: str, *, allow_zero: bool = True) -> None:
    """Raise ValueError unless `value` is a single valid pseudo-count."""
    if isinstance(value, str) or validate_pseudo_counts(value, name, allow_zero=allow_zero).ndim:
        raise ValueError(f"{name} must be one number, not {value!r}.")


def format_value_range(values: Any) -> str:
    """Return a number, or the range of an array, as a string."""
    low = np.min(values)
    high = np.max(values)
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


class Prior:
    """A rule for the pseudo-counts of every Dirichlet and Beta distribution in a model."""

    allows_stated_levels: ClassVar[bool] = True  # whether `feature_prior` may override some pseudo-counts

    def compute_concentration(self, context: PriorContext, counts: np.ndarray) -> np.ndarray:
        """Return pseudo-counts that broadcast to `counts`, which has shape (classes, parameters)."""
        return self.compute_pseudo_count(context)

    def compute_pseudo_count(self, context: PriorContext) -> np.ndarray:
        """Return the strength of the default prior of a Gaussian or Poisson column."""
        return np.ones((1, 1))


@dataclass(frozen=True)
class Lidstone(Prior):
    """Add `alpha` to every count.

    Parameters
    ----------
    alpha : float or array-like, default=1.0
        A number, one per feature, or one per class and feature.
    """

    alpha: Any = 1.0

    def __post_init__(self) -> None:
        validate_pseudo_counts(self.alpha, "alpha")

    def compute_pseudo_count(self, context: PriorContext) -> np.ndarray:
        return context.broadcast_values(self.alpha, "alpha")

    def __str__(self) -> str:
        return f"alpha={format_value_range(self.alpha)}" if type(self) is Lidstone else type(self).__name__


@dataclass(frozen=True)
class Haldane(Lidstone):
    """No smoothing. Improper: it has no marginal likelihood, and unseen values have probability 0."""

    alpha: float = field(default=0.0, init=False, repr=False)


@dataclass(frozen=True)
class Jeffreys(Lidstone):
    """Add one half to every count."""

    alpha: float = field(default=0.5, init=False, repr=False)


@dataclass(frozen=True)
class Laplace(Lidstone):
    """Add one to every count: the uniform prior."""

    alpha: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class Perks(Prior):
    """One pseudo-count per distribution, divided evenly among its levels.

    References
    ----------
    Perks (1947). Some observations on inverse probability including a new indifference rule. Journal of the
    Institute of Actuaries 73.
    """

    def compute_pseudo_count(self, context: PriorContext) -> np.ndarray:
        return 1 / context.level_counts

    def __str__(self) -> str:
        return "Perks"


class Interpolation(Prior):
    """Pseudo-counts in proportion to weights that are pooled over the classes.

        concentration = count - discount + strength · weight / Σ weight

    The strength and Σ weight are sums over a distribution's features, so leave-one-out can update them.
    """

    # Whether a class's own counts set its pseudo-counts. There is then no marginal likelihood.
    uses_class_counts: ClassVar[bool] = True
    allows_stated_levels = False

    def compute_discounts(self, counts: np.ndarray) -> np.ndarray | float:
        """Return what is subtracted from each count."""
        return 0.0

    def compute_strength_terms(self, counts: np.ndarray, alpha: Any) -> Any:
        """Return each feature's term of the strength. `alpha` has the fitted pseudo-counts, if known."""
        raise NotImplementedError

    def compute_strength(self, term_sum: np.ndarray) -> np.ndarray:
        """Return the strength from the sum of its terms. A class without counts gets the pooled weights."""
        return np.where(term_sum > 0, term_sum, 1.0)

    def compute_weights(self, counts: np.ndarray, alpha: Any) -> np.ndarray:
        """Return the pooled counts, or 0.5 for an unobserved feature, so that the prior stays proper."""
        pooled = counts.sum(axis=0, keepdims=True)
        return np.where(pooled > 0, pooled, 0.5)

    def compute_concentration(self, context: PriorContext, counts: np.ndarray) -> np.ndarray:
        term_sum = dirichlet.sum_by_distribution(self.compute_strength_terms(counts, None), context.starts)
        proportions = dirichlet.compute_mean(self.compute_weights(counts, None), context.starts)
        return self.compute_strength(term_sum) * proportions - self.compute_discounts(counts)


@dataclass(frozen=True)
class MEstimate(Interpolation):
    """`m` pseudo-counts per distribution, in proportion to the frequencies pooled over classes.

    By default `m` is the number of levels, the strength of Laplace's prior. An unobserved level gets
    a pooled count of 0.5, so that the prior stays proper.

    Parameters
    ----------
    m : float, optional
        The number of pseudo-counts.

    References
    ----------
    Cestnik (1990). Estimating probabilities: a crucial task in machine learning. ECAI.
    """

    m: float | None = None

    uses_class_counts = False
    allows_stated_levels = True

    def __post_init__(self) -> None:
        if self.m is not None:
            check_number(self.m, "m")

    def compute_strength_terms(self, counts: np.ndarray, alpha: Any) -> np.ndarray:
        return np.ones_like(counts[:1])

    def compute_strength(self, term_sum: np.ndarray) -> np.ndarray:
        return term_sum if self.m is None else np.full_like(term_sum, self.m)

    def compute_pseudo_count(self, context: PriorContext) -> np.ndarray:
        return np.full((1, 1), 1.0 if self.m is None else self.m)

    def __str__(self) -> str:
        return "m-estimate" if self.m is None else f"m-estimate(m={self.m:g})"


@dataclass(frozen=True)
class JelinekMercer(Interpolation):
    """A mixture of a class's frequencies and the frequencies pooled over classes.

    A class of N tokens gets N · `weight` / (1 - `weight`) pseudo-counts.

    Parameters
    ----------
    weight : float, default=0.5
        The mixture weight λ of the pooled frequencies, between 0 and 1.
    """

    weight: float = 0.5

    def __post_init__(self) -> None:
        check_number(self.weight, "weight", allow_zero=False)
        if self.weight >= 1:
            raise ValueError(f"weight must be less than 1, but is {self.weight!r}.")

    def compute_strength_terms(self, counts: np.ndarray, alpha: Any) -> np.ndarray:
        return counts * (self.weight / (1 - self.weight))

    def __str__(self) -> str:
        return f"Jelinek-Mercer(weight={self.weight:g})"


@dataclass(frozen=True)
class WittenBell(Interpolation):
    """One pseudo-count for each distinct word of a class, in proportion to the pooled frequencies."""

    def compute_strength_terms(self, counts: np.ndarray, alpha: Any) -> np.ndarray:
        return 1.0 * (counts > 0)

    def __str__(self) -> str:
        return "Witten-Bell"


@dataclass(frozen=True)
class AbsoluteDiscount(Interpolation):
    """Subtract `discount` from each positive count, and redistribute the total by the pooled frequencies.

    The result is a Dirichlet posterior, but no prior leads to it, so there is no PyMC model.

    Parameters
    ----------
    discount : float, default=0.75
        The discount δ, above 0 and at most 1. A smaller count becomes zero.
    """

    discount: float = 0.75

    def __post_init__(self) -> None:
        check_number(self.discount, "discount", allow_zero=False)
        if self.discount > 1:
            raise ValueError(f"discount must be at most 1, but is {self.discount!r}.")

    def compute_discounts(self, counts: np.ndarray) -> np.ndarray:
        return np.minimum(counts, self.discount)

    def compute_strength_terms(self, counts: np.ndarray, alpha: Any) -> np.ndarray:
        return self.compute_discounts(counts)

    def __str__(self) -> str:
        return f"absolute discount({self.discount:g})"


@dataclass(frozen=True)
class Beta(Prior):
    """Pseudo-counts for a binary feature being present (True or 1) and absent.

    As `alpha` it is the prior of every feature, and in `feature_prior` that of one column.

    Parameters
    ----------
    present, absent : float or array-like
        The pseudo-counts, each shaped like `alpha`.
    """

    present: Any
    absent: Any

    def __post_init__(self) -> None:
        validate_pseudo_counts(self.present, "present")
        validate_pseudo_counts(self.absent, "absent")

    def compute_concentration(self, context: PriorContext, counts: np.ndarray) -> np.ndarray:
        if (context.level_counts != 2).any():
            raise ValueError("A Beta prior needs features with two levels, as in BernoulliNB.")
        is_present = np.arange(context.size) % 2 == 1
        return np.where(
            is_present,
            context.broadcast_values(self.present, "present"),
            context.broadcast_values(self.absent, "absent"),
        )

    def __str__(self) -> str:
        return f"Beta({format_value_range(self.present)}, {format_value_range(self.absent)})"


@dataclass(frozen=True)
class Dirichlet:
    """The prior of a categorical column, or of the words of a text, for `feature_prior`.

    Parameters
    ----------
    counts : mapping
        A pseudo-count for each level or word, as if it had been observed that often. Any other level or word
        keeps its `alpha`.

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> belief = {0: {"ill": bnb.priors.Dirichlet({"north": 7, "south": 1})}}
    >>> model = bnb.CategoricalNB(feature_prior=belief).fit([["north"], ["south"]], ["well", "ill"])
    >>> model.predict([["north"]]).tolist()
    ['ill']
    """

    counts: Mapping[Hashable, float]

    def __post_init__(self) -> None:
        if not hasattr(self.counts, "items") or not len(self.counts):
            raise ValueError(f"Dirichlet takes a pseudo-count for each level by name, not {self.counts!r}.")
        for level, count in self.counts.items():
            check_number(count, f"The pseudo-count of {level!r}")
        object.__setattr__(self, "counts", {level: float(count) for level, count in self.counts.items()})

    def __str__(self) -> str:
        return f"Dirichlet({', '.join(f'{level}: {count:.4g}' for level, count in self.counts.items())})"


@dataclass(frozen=True, eq=False, repr=False)
class Informative(Prior):
    """Pseudo-counts from background counts or an earlier model.

    An earlier model carries over all of its columns, with their families. A word or a level that is absent
    from the new rows stays unseen, unless the level is declared in `categories`.

    Parameters
    ----------
    background : fitted model, mapping or array
        An earlier model or its `feature_counts()`, matched by feature, level and class (a class absent from
        it gets its pooled counts); a mapping such as `{"word": count}` or `{"column": {"level": count}}`;
        or one count per word or level.
    strength : float, optional
        The effective sample size of each distribution, in rows or words. By default the background has its
        full weight.
    smoothing : float
        Added to every background count first, so that values absent from it keep a positive probability.
    """

    background: Any
    strength: float | None = None
    smoothing: float = 1.0

    def __post_init__(self) -> None:
        check_number(self.smoothing, "smoothing")
        if self.strength is not None:
            check_number(self.strength, "strength")
        if not isinstance(self.background, Background):
            object.__setattr__(self, "background", Background.from_source(self.background))

    def compute_concentration(self, context: PriorContext, counts: np.ndarray) -> np.ndarray:
        smoothed = self.background.align_counts(context) + self.smoothing
        return (
            smoothed
            if self.strength is None
            else self.strength * dirichlet.compute_mean(smoothed, context.starts)
        )

    def __repr__(self) -> str:
        return f"Informative(strength={self.strength})"

    def __deepcopy__(self, memo: Any) -> Informative:
        return self  # it is immutable, and `clone` would otherwise copy the entire earlier model


@dataclass(frozen=True, eq=False)
class Background:
    """Counts of shape (classes or 1, parameters), with optional labels to match them by."""

    counts: np.ndarray
    labels: tuple[Hashable, ...] | None = None
    classes: tuple[Hashable, ...] = ()
    earlier_fit: Any = None  # the `Fit` of a model, without its rows

    @property
    def earlier_statistics(self) -> Any:
        """The earlier model's statistics, or None if the counts do not come from a model."""
        return None if self.earlier_fit is None else self.earlier_fit.statistics

    @classmethod
    def from_source(cls, source: Any) -> Background:
        if hasattr(source, "feature_counts"):
            classes = tuple(source.classes_.tolist())
            earlier = source.fit_.drop_rows()
            if all(factor.posterior.counts is None for factor in source.fit_.density.factors):
                return cls(np.zeros((len(classes), 0)), (), classes, earlier)
            return replace(cls.from_source(source.feature_counts()), earlier_fit=earlier)
        if is_pandas_dataframe(source):
            return cls(
                validate_pseudo_counts(source.to_numpy().T, "The background"),
                tuple(source.index),
                tuple(source.columns),
            )
        if not hasattr(source, "items"):
            return cls(np.atleast_2d(validate_pseudo_counts(source, "The background")))
        counts_by_label: dict[Hashable, float] = {}
        for name, entry in source.items():
            if isinstance(entry, Mapping):
                counts_by_label |= {(name, level): count for level, count in entry.items()}
            else:
                counts_by_label[name] = entry
        return cls(
            validate_pseudo_counts([list(counts_by_label.values())], "The background"), tuple(counts_by_label)
        )

    def align_counts(self, context: PriorContext) -> np.ndarray:
        """Return the counts in the class and parameter order of `context`. An unmatched label gets 0."""
        if self.labels is None:
            if self.counts.shape not in [(1, context.size), (len(context.classes), context.size)]:
                raise ValueError(
                    f"Invalid background: expected shape (1, {context.size}) or "
                    f"({len(context.classes)}, {context.size}), got {self.counts.shape}."
                )
            return self.counts
        index_by_label = {label: index for index, label in enumerate(self.labels)}
        columns = np.array([index_by_label.get(label, -1) for label in context.get_labels()], dtype=int)
        rows = [self.classes.index(label) if label in self.classes else -1 for label in context.classes]
        padded = np.pad(np.vstack([self.counts, self.counts.sum(axis=0)]), [(0, 0), (0, 1)])
        return padded[np.ix_(rows, columns)]


@dataclass(frozen=True)
class Auto(Prior):
    """The alpha that gives the labels the highest leave-one-out probability, after any calibration.

    Without calibration it stays near Jeffreys' 0.5 on few rows, and gives up no accuracy for a lower log
    loss. It is found to within a factor of two.

    With calibration the choice is among the powers of 8, and only if there is a text or a multinomial.
    Other columns shrink towards their pooled distribution, and keep 1.
    """

    def __str__(self) -> str:
        return "auto"


@dataclass(frozen=True)
class EmpiricalBayes(Prior):
    """The alpha of highest marginal likelihood. It fits the features, so it may classify worse."""

    def __str__(self) -> str:
        return "empirical Bayes"


@dataclass(frozen=True)
class Hierarchical(Prior):
    """An unknown alpha, with log alpha ~ Normal(log `median`, `log_sd`). Predictions average over it.

    Parameters
    ----------
    median : float, default=1.0
        The prior median of alpha.
    log_sd : float, default=2.0
        The prior standard deviation of its natural logarithm.
    by_column : bool, default=False
        Give each column its own alpha. Their logarithms are normal about log alpha, with a learned standard
        deviation whose prior is HalfNormal(1). The words of one text count as one column.
    learn_base : bool, default=False
        Divide a column's pseudo-counts among its words or levels by a base distribution that the classes
        share, and not evenly. The base has a uniform prior, and includes words that did not occur.
    """

    median: float = 1.0
    log_sd: float = 2.0
    by_column: bool = field(default=False, kw_only=True)
    learn_base: bool = field(default=False, kw_only=True)

    allows_stated_levels = False

    def __post_init__(self) -> None:
        check_number(self.median, "median", allow_zero=False)
        check_number(self.log_sd, "log_sd", allow_zero=False)
        for name in ("by_column", "learn_base"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {value!r}.")

    def __str__(self) -> str:
        return "hierarchical" + " by column" * bool(self.by_column) + " with base" * bool(self.learn_base)


@dataclass(frozen=True, eq=False)
class DirichletAlpha(Prior):
    """An alpha, or one per column, for the Dirichlets only. Other families keep their default prior."""

    alpha: np.ndarray | float

    def compute_concentration(self, context: PriorContext, counts: np.ndarray) -> np.ndarray:
        return context.broadcast_values(self.alpha, "alpha")


@dataclass(frozen=True, eq=False)
class LearnedBase(Interpolation):
    """As `DirichletAlpha`, with each distribution's total divided by the base that the counts imply."""

    alpha: np.ndarray | float

    uses_class_counts = False

    def compute_strength_terms(self, counts: np.ndarray, alpha: Any) -> np.ndarray:
        return alpha

    def compute_weights(self, counts: np.ndarray, alpha: Any) -> np.ndarray:
        return BaseEvidence(counts).compute_weights(alpha[0])[None]

    def compute_concentration(self, context: PriorContext, counts: np.ndarray) -> np.ndarray:
        strength = context.broadcast_values(self.alpha, "alpha") * context.level_counts
        return BaseEvidence(counts, context.starts).fit_alpha(strength[0])[None]


@dataclass(frozen=True)
class Gamma:
    """The prior of a Poisson rate: as if `shape` events had been observed in `rate` rows.

    Parameters
    ----------
    shape : float or array-like, optional
        Shaped like `alpha`, which is its default.
    rate : float or array-like, optional
        Shaped like `alpha`. By default it puts the prior's mean at the column's mean.
    """

    shape: Any = None
    rate: Any = None

    def __post_init__(self) -> None:
        _check_positive_fields(self, "shape", "rate")


@dataclass(frozen=True)
class NormalInverseGamma:
    """The prior of a Gaussian column: a `mean` and an `sd`, each with a strength, in rows.

    Each parameter is shaped like `alpha`.

    Parameters
    ----------
    mean : float or array-like, optional
        By default it is estimated from the column.
    mean_strength : float or array-like, optional
        By default 0.01 rows.
    sd : float or array-like, optional
        By default the typical within-class standard deviation.
    sd_strength : float or array-like, optional
        By default `alpha` rows.
    """

    mean: Any = None
    mean_strength: Any = None
    sd: Any = None
    sd_strength: Any = None

    def __post_init__(self) -> None:
        _check_positive_fields(self, "mean_strength", "sd", "sd_strength")
        if self.mean is not None and not np.isfinite(self.mean).all():
            raise ValueError(f"mean must be finite, but is {self.mean!r}.")


def _check_positive_fields(prior: object, *names: str) -> None:
    for name in names:
        if (value := getattr(prior, name)) is not None:
            validate_pseudo_counts(value, name, allow_zero=False)


@dataclass(frozen=True, eq=False)
class Priors:
    """The priors of a model: `alpha`, and the priors or mappings of priors from `feature_prior`."""

    alpha: Prior
    feature_priors: tuple[Any, ...] = ()

    def get_feature_prior[T](self, prior_type: type[T]) -> T:
        """Return the last feature prior of type `prior_type`, or that type's default instance."""
        return next(
            (prior for prior in reversed(self.feature_priors) if type(prior) is prior_type), prior_type()
        )


NAMED_PRIORS: dict[str, Prior] = {
    "haldane": Haldane(),
    "perks": Perks(),
    "jeffreys": Jeffreys(),
    "laplace": Laplace(),
    "m_estimate": MEstimate(),
    "jelinek_mercer": JelinekMercer(),
    "witten_bell": WittenBell(),
    "absolute_discount": AbsoluteDiscount(),
    "auto": Auto(),
    "empirical_bayes": EmpiricalBayes(),
    "hierarchical": Hierarchical(),
}


def as_prior(alpha: Any) -> Prior:
    """Return the prior specified by a name, a number, an array or a prior object."""
    if isinstance(alpha, Prior):
        return alpha
    if isinstance(alpha, Gamma | NormalInverseGamma | Dirichlet):
        raise ValueError(f"Pass {type(alpha).__name__} as feature_prior, not as alpha.")
    if not isinstance(alpha, str):
        return Lidstone(alpha if np.isscalar(alpha) else validate_pseudo_counts(alpha, "alpha").copy())
    name = alpha.lower().replace("-", "_").replace(" ", "_")
    if name not in NAMED_PRIORS:
        raise ValueError(
            f"Unknown prior {alpha!r}. Pass a number (Lidstone's prior) or one of: {', '.join(NAMED_PRIORS)}."
        )
    return NAMED_PRIORS[name]
