"""Naive Bayes as a generative model: conjugate priors, exact predictions and honest uncertainty."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayes_nb import priors
from bayes_nb.estimators.automatic import NaiveBayes, TextNB
from bayes_nb.estimators.base import BaseNB
from bayes_nb.estimators.corrector import SpellingCorrector
from bayes_nb.estimators.learning_curves import compute_learning_curves
from bayes_nb.estimators.loading import load
from bayes_nb.estimators.mcmc import McmcNB
from bayes_nb.estimators.prior_comparison import compare_priors
from bayes_nb.estimators.single_family import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB, PoissonNB
from bayes_nb.model.out_of_range import OutOfRangeWarning
from bayes_nb.text import Tokenizer

if TYPE_CHECKING:
    from bayes_nb import plots

__all__ = [
    "BaseNB",
    "BernoulliNB",
    "CategoricalNB",
    "GaussianNB",
    "McmcNB",
    "MultinomialNB",
    "NaiveBayes",
    "OutOfRangeWarning",
    "PoissonNB",
    "SpellingCorrector",
    "TextNB",
    "Tokenizer",
    "compare_priors",
    "compute_learning_curves",
    "load",
    "plots",
    "priors",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayes-nb")
    if name != "plots":  # Matplotlib is slow to import
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.plots")
