"""Plots of a model and its results. Each returns a Matplotlib figure."""

from bayes_nb.plots.feature_effects import effects
from bayes_nb.plots.parameters import prior_posterior
from bayes_nb.plots.predictions import explanation, intervals
from bayes_nb.plots.proportions import prevalence
from bayes_nb.plots.quality import error_against_answered, reliability

__all__ = [
    "effects",
    "error_against_answered",
    "explanation",
    "intervals",
    "prevalence",
    "prior_posterior",
    "reliability",
]
