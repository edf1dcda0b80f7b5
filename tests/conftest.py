"""Fixtures that several test files share."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import oracles
import pytest

import bayes_nb as bnb
from bayes_nb.priors import Gamma, NormalInverseGamma


def build_alpha_arguments(oracle, strength, width):
    return {"alpha": strength}


def build_categorical_arguments(oracle, strength, width):
    return {"alpha": strength, "categories": [range(oracles.LEVEL_COUNT)] * width}


def create_prior_argument_builder(prior):
    return lambda oracle, strength, width: {"feature_prior": prior(*oracle.prior(strength))}


@dataclass(frozen=True)
class FamilyCase:
    """An estimator, its oracle, and a function for the arguments that give both the same prior."""

    estimator: type
    oracle: object
    build_arguments: Callable
    sparse: bool = False

    def create_model(self, width, strength=1.0, **settings):
        return self.estimator(**self.build_arguments(self.oracle, strength, width), **settings)

    def create_reference(self, n_classes, width, strength=1.0, class_alpha=1.0):
        return oracles.Model.prior(self.oracle, n_classes, width, strength, class_alpha)

    def generate_data(self, rng, row_count, width, n_classes=3, missing=0.0):
        """Return rows drawn from the prior, in classes of unequal size that each have at least two rows."""
        class_weights = np.arange(n_classes, 0, -1) ** 2.0
        random_labels = rng.choice(
            n_classes, row_count - 2 * n_classes, p=class_weights / class_weights.sum()
        )
        y = rng.permutation(np.append(np.tile(np.arange(n_classes), 2), random_labels))
        prior = self.create_reference(n_classes, width)
        X = prior.simulate(prior.draw(rng, 1), y, rng)
        X[rng.random(X.shape) < missing] = np.nan
        return X, y


FAMILIES = [
    FamilyCase(bnb.BernoulliNB, oracles.Bernoulli(), build_alpha_arguments, sparse=True),
    FamilyCase(bnb.CategoricalNB, oracles.Categorical(), build_categorical_arguments),
    FamilyCase(bnb.GaussianNB, oracles.Gaussian(), create_prior_argument_builder(NormalInverseGamma)),
    FamilyCase(bnb.MultinomialNB, oracles.Multinomial(), build_alpha_arguments, sparse=True),
    FamilyCase(bnb.PoissonNB, oracles.Poisson(), create_prior_argument_builder(Gamma), sparse=True),
]


@pytest.fixture(params=FAMILIES, ids=lambda case: case.estimator.__name__)
def family(request):
    return request.param


@pytest.fixture(params=[case for case in FAMILIES if case.sparse], ids=lambda case: case.estimator.__name__)
def sparse_family(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def reload_model(tmp_path):
    def save_and_load(model):
        model.save(tmp_path / "model.bnb")
        return bnb.load(tmp_path / "model.bnb")

    return save_and_load


@pytest.fixture
def compare_two_priors(monkeypatch):
    """Shorten `analyze`, in which each prior costs six fits. test_report.py compares all of them."""
    monkeypatch.setattr("bayes_nb.cli.findings.PRIORS", ("auto", "laplace"))


@pytest.fixture
def validate_with_three_folds(monkeypatch):
    """Shorten `analyze` in tests of how a file is read, which do not depend on its twenty refits."""
    monkeypatch.setattr("bayes_nb.evaluation.cross_validation._FOLD_COUNT", 3)


def pytest_configure():
    """Give each worker process one BLAS thread: idle ones would spin on the other workers' cores."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
