"""Draws of the generative parameters as input to a calibration, which scores conjugate posteriors.

The draws are replaced by the conjugate posterior with their moments. So predictions need no importance
weights, and the draws of an unchanged model give back its own statistics.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from bayes_nb.data.encoding import Encoding
from bayes_nb.families import Posterior
from bayes_nb.families.categorical import CategoricalPosterior
from bayes_nb.families.dirichlet import Concentration, Counts
from bayes_nb.families.statistics import Layout, Statistics
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.model.sampled import SampledModel
from bayes_nb.numerics.dirichlet import WHOLE_AXIS
from bayes_nb.numerics.special import divide_safely


@dataclass(frozen=True, eq=False)
class MatchedPosterior:
    """The `statistics` that draws imply for a whole encoding, and a multiple of each array of its prior."""

    statistics: Statistics
    prior_ratios: list[np.ndarray]

    def apply_to(self, factor: Factor) -> Factor:
        """Return `factor`, which may have a subset of the features, with the posterior of the draws."""
        indices = factor.encoding.source_indices
        prior = factor.posterior.prior
        names = [field.name for field in fields(prior) if not field.kw_only]  # an interpolation's rule stays
        arrays = zip(names, prior, self.prior_ratios, strict=True)
        prior = replace(prior, **{name: values * ratios[:, indices] for name, values, ratios in arrays})
        statistics = self.statistics.select_features(indices)
        return replace(factor, posterior=replace(factor.posterior, statistics=statistics, prior=prior))


def match_factors(model: SampledModel, scales: np.ndarray | None) -> dict[Encoding, MatchedPosterior]:
    """Return the posterior of each encoding that has draws. `scales` are independent rows per weight."""
    encodings = dict(zip(model.factors, model.statistics.by_encoding, strict=True))
    matches = {}
    for marginal in model.sampled_factors:
        factor = marginal.parent or marginal
        variables = model.get_variables(marginal)
        if marginal.index_map is not None:  # a constant column has no draws, and its values are not used
            variables = {key: values[..., marginal.index_map] for key, values in variables.items()}
        matched = _match_posterior(factor.posterior, variables, 1.0 if scales is None else scales[:, None])
        indices = factor.encoding.source_indices
        statistics = model.statistics.by_encoding[encodings[factor]].map(np.copy)
        for values, matched_values in zip(statistics, matched.statistics, strict=True):
            values[:, indices] = matched_values
        prior_ratios = []
        for old, new in zip(factor.posterior.prior, matched.prior, strict=True):
            prior_ratios.append(np.ones(statistics.shape))
            prior_ratios[-1][:, indices] = divide_safely(new, old, default=1.0)
        matches[encodings[factor]] = MatchedPosterior(statistics, prior_ratios)
    return matches


def match_class_prior(model: Model, sampled: SampledModel, scales: np.ndarray | None) -> Model:
    """Return `model` with the Dirichlet posterior of the class proportions that `sampled` has drawn."""
    counts = model.statistics.class_counts
    posterior = CategoricalPosterior(
        Counts(counts[None]), Concentration(model.class_alpha[None]), Layout(len(counts), WHOLE_AXIS)
    )
    scale = 1.0 if scales is None else counts @ scales / counts.sum()
    matched = _match_posterior(posterior, {"probability": sampled.get_class_prior_draws()[:, None]}, scale)
    statistics = replace(model.statistics, class_counts=matched.statistics.counts[0])
    return replace(model, statistics=statistics, class_alpha=matched.prior.alpha[0])


def _match_posterior(
    posterior: Posterior, variables: dict[str, np.ndarray], scales: np.ndarray | float
) -> Posterior:
    """Return the posterior of the draws, with the weights of the rows multiplied by `scales`.

    The part of a scale above 1 applies to the original rows, so that it amplifies no Monte Carlo error. What
    the draws add to the prior is scaled as rows are.
    """
    matched = posterior.match_draws(variables)
    added_rows = posterior.statistics.scale_weights(np.maximum(scales - 1, 0))
    scales = np.minimum(scales, 1)
    pairs = zip(posterior.prior, matched.prior, strict=True)
    prior = type(matched.prior)(*(np.minimum(new, old + scales * (new - old)) for old, new in pairs))
    return replace(matched, statistics=matched.statistics.scale_weights(scales) + added_rows, prior=prior)
