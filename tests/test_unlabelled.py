"""`unlabelled=` helps if word co-occurrence follows the classes, and is otherwise neutral."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import log_loss

import bayes_nb as bnb
from bayes_nb.calibration.topics import Topics
from bayes_nb.data.dataset import as_dataset
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import as_texts
from bayes_nb.storage.legacy.topics import build_topic_posterior

UNIGRAM_TOKENIZER = bnb.Tokenizer(word_ngrams=(1, 1))


def generate_texts(rng, row_count, on_topic_rate=0.6):
    """Return texts of ten words out of 900, and their topics: three, unbalanced, of 300 words each."""
    topic = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    topic_words = 300 * topic[:, None] + rng.integers(300, size=(row_count, 10))
    words = np.where(
        rng.random(topic_words.shape) < on_topic_rate, topic_words, rng.integers(900, size=topic_words.shape)
    )
    return np.array([" ".join(f"w{word}" for word in row) for row in words], object), topic


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    X, y = generate_texts(rng, 60)
    unlabelled = generate_texts(rng, 2000)[0]
    held_out = generate_texts(rng, 1000)
    model = bnb.TextNB(tokenizer=UNIGRAM_TOKENIZER).fit(X, y, unlabelled=unlabelled)
    return model, X, y, unlabelled, held_out


@pytest.fixture(scope="module")
def topics(study):
    return Topics.from_texts(as_texts(study[3][:300]), UNIGRAM_TOKENIZER, 0)


def build_posterior(topics, X, y, weights=None):
    statistics = TableStatistics.from_dataset(as_dataset(as_texts(X), y, weights), [topics])
    return build_topic_posterior(topics, statistics.by_encoding[topics])


def test_duplicate_texts_do_not_change_topics(study, topics):
    with_duplicates = Topics.from_texts(
        as_texts([*study[3][:300], *[study[3][0]] * 100]), UNIGRAM_TOKENIZER, 0
    )
    assert_allclose(with_duplicates.axes, topics.axes)


def test_scores_match_normal_predictive(study, topics):
    _, X, y, unlabelled, _ = study
    training = topics.encode(as_texts(X))
    rows = topics.encode(as_texts(unlabelled[:5]))
    is_encoded = ~np.isnan(training[:, 0])
    expected = []
    for k in range(3):
        class_rows = training[is_encoded & (y == k)]
        predictive = stats.norm(
            class_rows.sum(axis=0) / (len(class_rows) + 1), np.sqrt(1 + 1 / (len(class_rows) + 1))
        )
        expected.append(predictive.logpdf(rows).sum(axis=1))
    actual = build_posterior(topics, X, y).compute_log_predictive(rows)
    assert_allclose(np.diff(actual, axis=1), np.diff(np.transpose(expected), axis=1))


@pytest.mark.parametrize("groups", [None, np.arange(60) // 4])
def test_leave_out_scores_equal_refit(groups, study, topics, rng):
    _, X, y, *_ = study
    weights = rng.random(60) + 0.5
    X = np.append("nothing known", X[1:])
    data = as_dataset(as_texts(X), y, weights, groups)
    rows = topics.encode(as_texts(X))
    actual = build_posterior(topics, X, y, weights).compute_loo_scores(rows, data.held_out)
    for row in range(10):
        others = np.arange(60) != row if groups is None else groups != groups[row]
        without = build_posterior(topics, X[others], y[others], weights[others])
        assert_allclose(actual[row], without.compute_log_predictive(rows[[row]])[0], atol=1e-9)


def test_cumulants_match_sampled_means(study, topics, rng):
    _, X, y, unlabelled, _ = study
    posterior = build_posterior(topics, X[:12], y[:12])
    row = topics.encode(as_texts(unlabelled[:1]))
    mean = posterior.hyperparameters.mean[0, :4]
    strength = posterior.hyperparameters.mean_strength[0, 0]
    draws = -((rng.normal(mean, strength**-0.5, (100_000, 4)) - row[:, :4]) ** 2).sum(axis=1) / 2
    cell_cumulants = posterior.compute_cumulants(posterior.list_entries(row), updated=False)
    assert_allclose(posterior.compute_row_cumulants(row, updated=False)[:, 0], cell_cumulants.sum(axis=1))
    cumulants = cell_cumulants[:3, 0, 0]
    assert_allclose(cumulants, [stats.kstat(draws, order) for order in (1, 2, 3)], rtol=0.1)


def test_unlabelled_texts_improve_accuracy_when_topics_match_classes(study):
    model, X, y, _, held_out = study
    assert model.score(*held_out) > bnb.TextNB(tokenizer=UNIGRAM_TOKENIZER).fit(X, y).score(*held_out) + 0.15


def test_unlabelled_texts_keep_log_loss_when_topics_are_unrelated(rng):
    def generate_labelled_texts(row_count):
        texts = generate_texts(rng, row_count)[0]
        y = rng.random(row_count) < 0.3
        return texts + np.where(y ^ (rng.random(row_count) < 0.15), " yes", " no"), y

    loss_increases = []
    for _ in range(5):
        X, y = generate_labelled_texts(80)
        new_texts, labels = generate_labelled_texts(600)
        models = [
            bnb.TextNB(tokenizer=UNIGRAM_TOKENIZER).fit(X, y, unlabelled=rows)
            for rows in (None, generate_labelled_texts(600)[0])
        ]
        loss_increases.append(np.diff([log_loss(labels, model.predict_proba(new_texts)) for model in models]))
    assert np.mean(loss_increases) < 0.02


def test_unlabelled_texts_do_not_narrow_intervals_or_change_counts(rng):
    """The words are uninformative, so each probability's true posterior is that of the class prior."""
    true_bounds = stats.beta(1 + 7, 1 + 13).interval(0.9)
    widths = []
    for _ in range(8):
        X, unlabelled, new_texts = (generate_texts(rng, size, on_topic_rate=0)[0] for size in (20, 1000, 100))
        models = [bnb.TextNB().fit(X, np.arange(20) < 7, unlabelled=rows) for rows in (None, unlabelled)]
        widths.append([np.diff(model.predict_interval(new_texts)[:, 1])[:, 0] for model in models])
        assert models[0].feature_effects().equals(models[1].feature_effects())
        assert models[0].feature_counts().equals(models[1].feature_counts())
    baseline_widths, topic_widths = np.swapaxes(widths, 0, 1)
    assert topic_widths.mean() >= baseline_widths.mean()
    assert topic_widths.min() >= np.diff(true_bounds)


def test_loo_loss_and_label_set_coverage_generalize(rng):
    losses = []
    coverages = []
    unlabelled = generate_texts(rng, 1000, 0.5)[0]
    for _ in range(5):
        X, y = generate_texts(rng, 120, 0.5)
        new_texts, labels = generate_texts(rng, 500, 0.5)
        model = bnb.TextNB(tokenizer=UNIGRAM_TOKENIZER).fit(X, y, unlabelled=unlabelled)
        losses.append([log_loss(y, model.loo_proba(X, y)), log_loss(labels, model.predict_proba(new_texts))])
        coverages.append(model.predict_set(new_texts)[np.arange(500), labels].mean())
    assert_allclose(*np.mean(losses, axis=0), atol=0.07)
    assert 0.86 < np.mean(coverages) < 0.95


def test_unlabelled_texts_are_encoded_like_new_texts(rng):
    """A text must not contribute to the topics that encode it, or prevalence estimates would be biased."""
    training, new_texts = (as_texts(generate_texts(rng, 600, on_topic_rate=0)[0]) for _ in range(2))
    topics = Topics.from_texts(training, UNIGRAM_TOKENIZER, 0)
    leading = [topics.encode(texts)[:, topics.layout.starts[-1]] for texts in (training, new_texts)]
    assert abs(np.mean(leading[0]) - np.mean(leading[1])) < 0.5 * np.std(leading[1])


def test_topics_are_fitted_from_character_ngrams(study):
    _, X, y, unlabelled, _ = study
    model = bnb.TextNB(tokenizer=bnb.Tokenizer(word_ngrams=None, char_ngrams=(4, 5)))
    assert "128 topics" in repr(model.fit(X, y, unlabelled=unlabelled[:300]))


def test_an_explanation_sums_with_one_term_for_the_topics(study):
    model, *_, (new_texts, _) = study
    terms = model.explain(new_texts[:1], 0, 1)
    log_proba = model.predict_log_proba(new_texts[:1])[0]
    assert terms["log_odds"].sum() == pytest.approx(log_proba[0] - log_proba[1])
    assert (terms["feature"] == "(topics)").sum() == 1
    assert_allclose(model.predict_proba(["", "unheard of"]), [model.class_prior_] * 2)


@pytest.mark.parametrize("keep_sample", [False, True])
def test_topics_persist_through_save_merge_and_partial_fit(keep_sample, study, tmp_path, rng):
    model, X, y, _, (new_texts, labels) = study
    model.save(tmp_path / "model.bnb", keep_sample=keep_sample)
    loaded = bnb.load(tmp_path / "model.bnb")
    for method in "predict_proba", "predict_interval", "predict_set":
        assert_allclose(
            getattr(loaded, method)(new_texts[:50]), getattr(model, method)(new_texts[:50]), atol=1e-9
        )
    assert_allclose(loaded.loo_proba(X, y), model.loo_proba(X, y), atol=1e-6)
    new_batch = generate_texts(rng, 20)
    baseline = bnb.TextNB(tokenizer=UNIGRAM_TOKENIZER).fit(*new_batch)
    for updated in loaded.merge(baseline), baseline.merge(loaded), loaded.partial_fit(*new_batch):
        assert updated.score(new_texts, labels) > model.score(new_texts, labels) - 0.03


def test_word_in_one_unlabelled_text_is_not_stored(study):
    texts = as_texts([*study[3][:200], "smithson w0", "smithson w0"])
    vocabulary = Topics.from_texts(texts, bnb.Tokenizer(stem="english"), 0).words.vocabulary.check_arrays()
    assert "w0" in vocabulary.tokens
    assert "smithson" not in vocabulary.letters.tobytes().decode("utf-32-le") + "".join(
        vocabulary.stems.stems
    )


def test_too_few_texts_are_ignored_and_invalid_input_raises(study):
    _, X, y, _, (new_texts, _) = study
    model = bnb.TextNB().fit(X, y)
    expected = model.predict_proba(new_texts)
    assert_allclose(bnb.TextNB().fit(X, y, unlabelled=["w1 w2", None, ""]).predict_proba(new_texts), expected)
    with pytest.raises(TypeError, match="single string"):
        model.fit(X, y, unlabelled="w1 w2")
    with pytest.raises(ValueError, match="needs calibrate=True"):
        model.set_params(calibrate=False).fit(X, y, unlabelled=X)
    with pytest.raises(ValueError, match="unlabelled="):
        bnb.TextNB().fit(X, [None, *y[1:]])
    assert_allclose(model.predict_proba(new_texts), expected)
