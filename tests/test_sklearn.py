"""The estimators as scikit-learn classifiers, and compared with scikit-learn's Naive Bayes."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import naive_bayes
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.feature_selection import RFE, SelectFromModel, f_classif
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_nb as bnb

SKLEARN_SETTINGS = {"class_alpha": 0, "predictive": "mean"}
TABLE_ESTIMATORS = [
    bnb.BernoulliNB,
    bnb.CategoricalNB,
    bnb.GaussianNB,
    bnb.MultinomialNB,
    bnb.PoissonNB,
    bnb.NaiveBayes,
]


@parametrize_with_checks([estimator() for estimator in TABLE_ESTIMATORS])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def reviews(rng):
    y = rng.choice(["bad", "good"], 90, p=[0.35, 0.65])
    class_words = {"bad": ["dull", "slow", "poor"], "good": ["fine", "warm", "witty"]}
    return [
        " ".join([*rng.choice(["a", "the", "film"], 3), *rng.choice(class_words[label], 2)]) for label in y
    ], y


def assert_same_model(model, reference, X):
    for method in ("predict_proba", "predict_log_proba", "predict_joint_log_proba"):
        assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), rtol=0, atol=1e-9)
    assert_array_equal(model.classes_, reference.classes_)
    counts = "category_count_" if isinstance(model, bnb.CategoricalNB) else "feature_count_"
    for name in ("class_count_", "class_log_prior_", "feature_log_prob_", counts):
        for actual, expected in zip(getattr(model, name), getattr(reference, name), strict=True):
            assert_allclose(actual, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{"alpha": 1}, {"alpha": 0.03}, {"fit_prior": False}, {"class_prior": [0.7, 0.2, 0.1]}],
    ids=str,
)
@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("BernoulliNB", np.asarray),
        ("BernoulliNB", sparse.csr_array),
        ("MultinomialNB", np.asarray),
        ("MultinomialNB", sparse.csr_array),
        ("CategoricalNB", np.asarray),
    ],
)
def test_plug_in_settings_equal_scikit_learn(rng, name, convert, settings, weighted):
    X = convert(rng.choice(4, (200, 7), p=[0.5, 0.2, 0.2, 0.1]))
    y = rng.choice(list("abc"), 200, p=[0.6, 0.3, 0.1])
    weights = rng.exponential(size=200) if weighted else None
    model = getattr(bnb, name)(**settings, **SKLEARN_SETTINGS).fit(X, y, weights)
    assert_same_model(model, getattr(naive_bayes, name)(**settings).fit(X, y, weights), X)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("BernoulliNB", {"binarize": 1.0}),
        ("MultinomialNB", {"alpha": np.array([0.1, 1, 5])}),
    ],
)
def test_shared_parameters_keep_their_meaning(rng, name, settings):
    X = rng.poisson(1, (50, 3))
    y = rng.choice(3, 50, p=[0.6, 0.3, 0.1])
    model = getattr(bnb, name)(**settings, **SKLEARN_SETTINGS).fit(X, y)
    assert_same_model(model, getattr(naive_bayes, name)(**settings).fit(X, y), X)


def test_an_unsmoothed_gaussian_equals_scikit_learn(rng):
    y = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    X = rng.normal(y[:, None], 1 + y[:, None], (200, 3))
    flat_prior = bnb.priors.NormalInverseGamma(mean_strength=1e-20)
    model = bnb.GaussianNB(alpha=0, feature_prior=flat_prior, **SKLEARN_SETTINGS).fit(X, y)
    reference = naive_bayes.GaussianNB(var_smoothing=0).fit(X, y)
    assert_allclose(model.theta_, reference.theta_, atol=1e-9)
    assert_allclose(model.var_, reference.var_, atol=1e-9)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-9)


def test_a_pipeline_on_tf_idf_equals_scikit_learn(reviews):
    model, reference = (
        make_pipeline(CountVectorizer(), TfidfTransformer(), estimator).fit(*reviews)
        for estimator in (bnb.MultinomialNB(**SKLEARN_SETTINGS), naive_bayes.MultinomialNB())
    )
    assert_allclose(model.predict_proba(reviews[0]), reference.predict_proba(reviews[0]), rtol=0, atol=1e-9)


def test_grid_search_ranks_priors_by_log_loss(reviews):
    grid = {"multinomialnb__alpha": [1e4, "jeffreys", bnb.priors.Lidstone(50)]}
    pipeline = make_pipeline(CountVectorizer(), bnb.MultinomialNB())
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, error_score="raise").fit(*reviews)
    assert search.cv_results_["rank_test_score"].tolist() == [3, 1, 2]


def test_raw_texts_and_mixed_frames_cross_validate(reviews, rng):
    texts, y = reviews
    frame = pd.DataFrame({"review": texts, "length": rng.normal(size=90), "city": rng.choice(["x", "y"], 90)})
    assert cross_val_score(bnb.TextNB(), texts, y, cv=3, error_score="raise").min() > 0.9
    assert cross_val_score(bnb.NaiveBayes(), frame, y, cv=3, error_score="raise").min() > 0.9


@pytest.mark.parametrize("estimator", [*TABLE_ESTIMATORS, bnb.TextNB])
def test_clone_and_pickle_preserve_parameters_and_predictions(estimator, reviews, tmp_path):
    texts, y = reviews
    X = texts if estimator is bnb.TextNB else CountVectorizer().fit_transform(texts).toarray()
    model = estimator(alpha=bnb.priors.Jeffreys(), class_alpha={"bad": 1, "good": 4}).fit(X, y)
    proba = model.predict_proba(X)
    interval = model.predict_interval(X[:3])
    unfitted = clone(model)
    unpickled = pickle.loads(pickle.dumps(model))
    assert unfitted.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
    for duplicate in (unfitted.fit(X, y), unpickled):
        assert_array_equal(duplicate.predict_proba(X), proba)
        assert_array_equal(duplicate.predict_interval(X[:3]), interval)
    model.save(tmp_path / "model.bnb")
    for duplicate, original in ((unpickled, bnb.load(tmp_path / "model.bnb")), (deepcopy(model), model)):
        assert_allclose(
            duplicate.partial_fit(X, y).predict_proba(X), original.partial_fit(X, y).predict_proba(X)
        )


@pytest.mark.parametrize("routing", [True, False])
def test_groups_reach_fit_through_a_grid_search_with_routing(routing, rng):
    """The columns identify each subject, but do not predict a new subject's class."""
    subject = np.repeat(np.arange(100), 4)
    X = np.column_stack([rng.integers(0, 40, (100, 6))[subject], rng.integers(0, 40, 400)])
    y = rng.integers(2, size=100)[subject]
    X_new = rng.integers(0, 40, (200, 7))
    with sklearn.config_context(enable_metadata_routing=routing):
        model = bnb.CategoricalNB(calibrate=True)
        search = GridSearchCV(
            model.set_fit_request(groups=True) if routing else model, {"alpha": [1]}, cv=GroupKFold(2)
        )
        best = search.fit(X, y, groups=subject).best_estimator_
    direct = bnb.CategoricalNB(calibrate=True).fit(X, y, groups=subject if routing else None)
    np.testing.assert_allclose(best.predict_proba(X_new), direct.predict_proba(X_new))
    assert (best.predict_proba(X_new).max(axis=1).mean() < 0.65) == routing


@pytest.mark.parametrize("alpha", [0.5, "jeffreys", bnb.priors.MEstimate(3)])
def test_set_params_does_not_change_fitted_state(alpha, rng):
    X = rng.poisson(2, (40, 3))
    y = rng.integers(2, size=40)
    model = bnb.BernoulliNB(alpha=alpha).fit(X, y)
    proba = model.predict_proba(X)
    other = bnb.BernoulliNB(binarize=2).fit(X, y)
    model.set_params(alpha=9, binarize=2, fit_prior=False)
    assert model.alpha_ == pytest.approx(0.5 if alpha in (0.5, "jeffreys") else 1.5)
    np.testing.assert_array_equal(model.predict_proba(X), proba)
    for update in (lambda: model.partial_fit(X, y), lambda: model.merge(other)):
        with pytest.raises(ValueError, match="differ in binarize"):
            update()
    assert model.fit(X, y).alpha_ == 9


@pytest.mark.parametrize("estimator", TABLE_ESTIMATORS)
def test_feature_selectors_keep_the_informative_columns(estimator, rng):
    y = rng.integers(2, size=600)
    X = rng.poisson(1.0, (600, 8))
    X[:, 2] = rng.poisson(0.3 + 1.5 * y)
    X[:, 5] = rng.poisson(1.8 - 1.5 * y)
    for selector in RFE(estimator(), n_features_to_select=2, step=3), SelectFromModel(estimator()):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [2, 5]


def test_uncalibrated_importance_is_the_variance_between_classes(rng):
    y = rng.integers(3, size=90)
    X = rng.normal(size=(90, 4)) + y[:, None] * [0, 0.3, 1, 3]
    f_statistics, _ = f_classif(X, y)
    expected = 2 * f_statistics / (2 * f_statistics + 87)
    assert_allclose(bnb.GaussianNB().fit(X, y).feature_importances_, expected)


def test_clearing_feature_names_as_shap_does_keeps_the_predictions(rng):
    X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    model = bnb.NaiveBayes().fit(X, X["a"] > 0)
    cleared = deepcopy(model)
    cleared.feature_names_in_ = None
    assert_allclose(cleared.predict_proba(X.to_numpy()), model.predict_proba(X))
    with pytest.raises(ValueError, match="cannot be changed"):
        model.feature_names_in_ = ["b", "a"]


def test_multilabel_target_names_the_wrapper_that_fits_it(rng):
    X = rng.normal(size=(200, 3))
    y = (X[:, :2] > 0).astype(int)
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        bnb.NaiveBayes().fit(X, y)
    assert (OneVsRestClassifier(bnb.NaiveBayes()).fit(X, y).predict(X) == y).mean() > 0.95
