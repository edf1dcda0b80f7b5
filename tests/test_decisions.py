"""Label sets and minimum-cost actions."""

import numpy as np
import pandas as pd
import pytest

import bayes_nb as bnb


def simulate_blobs(row_count, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, row_count, p=[0.7, 0.2, 0.1])
    return rng.normal(size=(row_count, 3)) + np.eye(3)[y], y


@pytest.mark.parametrize("coverage", [0.8, 0.9])
@pytest.mark.parametrize("kind", ["calibrated", "training rows", "new rows"])
def test_label_sets_have_nominal_coverage(coverage, kind):
    X, y = simulate_blobs(3000, 0)
    X_test, y_test = simulate_blobs(20_000, 1)
    model = bnb.GaussianNB(calibrate=kind == "calibrated").fit(X, y)
    if kind != "calibrated":
        model.conformalize(*simulate_blobs(3000, 0 if kind == "training rows" else 2))
    overall, by_class = (
        model.predict_set(X_test, coverage, per_class=per_class)[np.arange(len(y_test)), y_test]
        for per_class in (False, True)
    )
    assert overall.mean() == pytest.approx(coverage, abs=0.025)
    assert overall[y_test == 2].mean() < coverage - 0.1
    for k in range(3):
        assert by_class[y_test == k].mean() == pytest.approx(coverage, abs=0.065)


def test_label_sets_keep_their_coverage_under_a_new_class_prior():
    model = bnb.NaiveBayes().fit(*simulate_blobs(4000, 0)).with_class_prior([0.1, 0.2, 0.7])
    rng = np.random.default_rng(1)
    y_test = rng.choice(3, 20_000, p=[0.1, 0.2, 0.7])
    sets = model.predict_set(rng.normal(size=(20_000, 3)) + np.eye(3)[y_test])
    assert sets[np.arange(20_000), y_test].mean() == pytest.approx(0.9, abs=0.035)


def test_label_sets_contain_every_class_with_too_few_rows():
    X, y = simulate_blobs(40, 0)
    assert bnb.NaiveBayes().fit(X, y).predict_set(X, 0.99).all()


def test_sets_are_empty_only_if_allowed():
    X, y = simulate_blobs(500, 0)
    model = bnb.NaiveBayes().fit(X, y)
    assert not model.predict_set(X, 0.5).any(axis=1).all()
    assert model.predict_set(X, 0.5, allow_empty=False).any(axis=1).all()


def test_predict_set_of_an_uncalibrated_model_requires_conformalize():
    X, y = simulate_blobs(50, 0)
    with pytest.raises(ValueError, match="conformalize"):
        bnb.GaussianNB().fit(X, y).predict_set(X)


def test_decide_minimizes_the_expected_cost():
    X, y = simulate_blobs(300, 0)
    model = bnb.GaussianNB().fit(X, y)
    costs = np.array([[0, 1, 1], [4, 0, 2], [20, 3, 0]])
    proba = model.predict_proba(X)
    expected = [min(range(3), key=lambda action: sum(p * costs[:, action])) for p in proba]
    assert model.decide(X, costs).tolist() == expected
    assert (model.decide(X) == model.predict(X)).all()
    abstains = [action is None for action in model.decide(X, abstain_cost=0.25)]
    assert abstains == (proba.max(axis=1) < 0.75).tolist()


def test_the_columns_of_a_cost_frame_name_the_actions():
    X, y = simulate_blobs(300, 0)
    model = bnb.GaussianNB().fit(X, y)
    costs = pd.DataFrame({"wait": [9, 0, 0], "treat": [0, 1, 1]}, index=[2, 0, 1])
    assert ((model.decide(X, costs) == "treat") == (model.predict_proba(X)[:, 2] > 0.1)).all()
    with pytest.raises(ValueError, match="a row for each"):
        model.decide(X, [[0, 1], [1, 0]])
