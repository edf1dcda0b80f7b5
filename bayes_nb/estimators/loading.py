"""`load`: a model of any kind from its file."""

from typing import Any

from bayes_nb import storage
from bayes_nb.estimators.automatic import NaiveBayes, TextNB
from bayes_nb.estimators.base import BaseNB
from bayes_nb.estimators.corrector import SpellingCorrector
from bayes_nb.estimators.mcmc import McmcNB
from bayes_nb.estimators.single_family import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB, PoissonNB
from bayes_nb.files.atomic import FilePath
from bayes_nb.fit import Fit

_CLASSIFIERS = (BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB, PoissonNB, NaiveBayes, TextNB)
_ESTIMATORS = {estimator.__name__: estimator for estimator in (*_CLASSIFIERS, McmcNB, SpellingCorrector)}


def load(path: FilePath) -> Any:
    """Read the model that `save` wrote, in this release or an earlier one. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        Of the class that was saved. It predicts as it did, and can continue learning.

    Raises
    ------
    ValueError
        If the file is no model file, is damaged, or comes from a newer release.
    """
    return load_with_source_file(path)[0]


def load_with_source_file(path: FilePath) -> tuple[Any, Any]:
    """Return the estimator, and the `FileSchema` of its training file if the command fitted it."""
    saved = storage.read_model(path)
    with storage.report_damage(path):
        estimator = _ESTIMATORS[saved.estimator](**saved.parameters)
        if isinstance(estimator, BaseNB) != isinstance(saved.model, Fit):
            raise ValueError(f"it holds no model for a {saved.estimator}")
    estimator.state_ = saved.model
    return estimator, saved.source_file
