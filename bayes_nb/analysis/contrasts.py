"""A factor's data as comparisons of one class with another or with the rest, before any prior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_nb.analysis.shrinkage import EffectLikelihood
from bayes_nb.data.design import DesignEffects
from bayes_nb.data.statistics import SamplingDesign, TableStatistics
from bayes_nb.families.averages import Averages
from bayes_nb.families.dirichlet import Counts
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.model.stated import NamedFeatures
from bayes_nb.numerics.special import divide_safely
from bayes_nb.priors import Informative


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The observed `averages` of a factor's features, (classes, features), and their design effects.

    `earlier_study` holds the same features in the data of an `Informative` prior. In the methods, `of` is one
    class index or one for each feature, and `against` is a class index or None for all other classes.
    """

    factor: Factor
    averages: Averages
    design: DesignEffects
    has_class_specific_prior: np.ndarray
    earlier_study: Contrasts | None = None

    def _add_earlier_study(self, prior: Informative, names: NamedFeatures) -> Self:
        background = prior.background
        study = background.earlier_statistics
        if (location := names.locate_in_study(study)) is not None:
            encoding, indices = location
            averages = study.by_encoding[encoding].compute_averages(encoding.layout)
            design = _compute_design_effects(study)[list(study.by_encoding).index(encoding)]
            # A class or feature that the study lacks has index -1, where the padding means no data.
            averages = averages.map(lambda values: np.pad(values, (0, 1))[indices])
            design = design.map(lambda values: np.pad(values, (0, 1), constant_values=1)[indices])
        elif study is None and names.has_levels and len(background.counts) > 1:
            averages = Counts(background.align_counts(names.feature_info)).compute_averages(
                names.encoding.layout
            )
            design = self.design  # counts without a study are assumed to have this study's design effects
        else:
            return self
        if prior.strength is not None:
            design = replace(design, rows=np.maximum(design.rows, averages.size / max(prior.strength, 1e-30)))
        earlier_weight = divide_safely(
            averages.size.sum(axis=0), (averages.size + self.averages.size).sum(axis=0)
        )
        tails = self.design.tails + earlier_weight * (design.tails - self.design.tails)
        earlier_study = replace(self, averages=averages, design=design)
        return replace(self, design=replace(self.design, tails=tails), earlier_study=earlier_study)

    @property
    def class_count(self) -> int:
        return len(self.averages.size)

    @cached_property
    def column_sizes(self) -> np.ndarray:
        """For each feature, the number of features in its column. The words of a text are one column."""
        column_indices = self.factor.posterior.layout.column_indices
        return np.bincount(column_indices)[column_indices]

    @cached_property
    def _pooled_averages(self) -> Averages:
        return self.averages.pool_classes()

    @cached_property
    def _total_inflated_size(self) -> np.ndarray:
        return (self.averages.size * self.design.rows).sum(axis=0)

    def select_averages(self, of: np.ndarray | int, against: int | None) -> Averages:
        """Return the observed averages of both sides, (2, features)."""
        first = self.averages[_build_class_index(of)]
        second = self._pooled_averages - first if against is None else self.averages[against]
        return first.stack_sides([first, second])

    def compute_likelihood(self, of: np.ndarray | int, against: int | None) -> EffectLikelihood:
        """Return the likelihood of this study and any earlier one together."""
        current = self.compute_study_likelihood(of, against)
        if self.earlier_study is None:
            return current
        earlier = self.earlier_study.compute_study_likelihood(of, against)
        added_freedom = np.where(earlier.contrast.size.any(axis=0), earlier.degrees_of_freedom, 0)
        return EffectLikelihood(
            current.contrast + earlier.contrast, current.degrees_of_freedom + added_freedom
        )

    def compute_study_likelihood(self, of: np.ndarray | int, against: int | None) -> EffectLikelihood:
        """Return the likelihood of this study alone, at its effective number of rows or words."""
        observed = self.select_averages(of, against)
        index = _build_class_index(of)
        row_effects, group_effects, degrees_of_freedom, _ = self.design
        if against is None:
            rest_size = np.maximum(self._total_inflated_size - observed.size[0] * row_effects[index], 0)
            rest_effect = divide_safely(rest_size, observed.size[1], default=1).clip(row_effects.min(axis=0))
            second_effect = rest_effect * group_effects[index]
            second_freedom = degrees_of_freedom[index]
        else:
            second_effect = row_effects[against] * group_effects[against]
            second_freedom = degrees_of_freedom[against]
        contrast = observed.apply_design_effect(
            np.stack([row_effects[index] * group_effects[index], second_effect])
        )
        return EffectLikelihood(
            contrast,
            np.minimum.reduce([degrees_of_freedom[index], second_freedom, contrast.degrees_of_freedom]),
        )

    def compute_scale_error(self, likelihood: EffectLikelihood) -> np.ndarray:
        """Return what excess kurtosis adds to the standard error of each log standard deviation."""
        sample_size = np.maximum(likelihood.contrast.size.sum(axis=0), 4)
        return np.sqrt((self.design.tails[0] - 1) / (2 * sample_size))

    @cached_property
    def most_distinct_classes(self) -> np.ndarray:
        """For each feature, the class that differs most from the rest; for a level or word, by excess."""
        class_indices = np.zeros(len(self.column_sizes), dtype=int)
        max_z = np.full(len(self.column_sizes), -np.inf)
        for k in range(self.class_count):
            z = self.compute_likelihood(k, None).contrast.compute_z_score()
            z = np.where(self.column_sizes > 1, z, np.abs(z)).round(9)  # so rounding error breaks no tie
            class_indices[z > max_z] = k
            max_z = np.maximum(z, max_z)
        return class_indices


def build_contrasts(model: Model, statistics: TableStatistics) -> list[Contrasts]:
    """Return the contrasts of each factor of the conjugate `model` that has any features."""
    prior = model.priors.alpha
    factor_contrasts = []
    for factor, (encoding, encoding_statistics), design in zip(
        model.factors, statistics.by_encoding.items(), _compute_design_effects(statistics), strict=True
    ):
        if not factor.posterior.layout.size:
            continue
        feature_indices = factor.encoding.source_indices
        names = NamedFeatures(factor.encoding, statistics)
        contrasts = Contrasts(
            factor,
            encoding_statistics.compute_averages(encoding.layout).select_features(feature_indices),
            design.select_features(feature_indices),
            names.find_stated(model.priors, by_class=True),
        )
        if isinstance(prior, Informative):
            contrasts = contrasts._add_earlier_study(prior, names)
        factor_contrasts.append(contrasts)
    return factor_contrasts


def _build_class_index(of: np.ndarray | int) -> tuple[np.ndarray, np.ndarray] | int:
    """Return the index that selects each feature's class `of` from an array of (classes, features)."""
    return of if isinstance(of, int) else (of, np.arange(len(of)))


def _compute_design_effects(statistics: TableStatistics) -> list[DesignEffects]:
    return (statistics.design or SamplingDesign()).compute_effects(statistics)
