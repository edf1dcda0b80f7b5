"""The tokenizer and the corrector inside estimators and model files."""

import json
import pickle
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import Stemmer
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import bayes_nb as bnb

SAVED_MODEL_DIRECTORY = Path(__file__).parent / "saved_models"
UNCALIBRATED = {"alpha": 1, "calibrate": False}
TEXTS = ["fine films", "warm and fine", "fine casting", "a dull film", "slowly dull", "not fine"] * 3
LABELS = (["good"] * 3 + ["bad"] * 3) * 3


def save_and_load(model, output_directory):
    model.save(output_directory / "model.bnb")
    return bnb.load(output_directory / "model.bnb")


@pytest.mark.parametrize("calibrate", [False, True])
def test_fixed_vocabulary_matches_multinomial_on_count_matrix(calibrate, tmp_path):
    entries = ["fine", "never", "dull", "cheap"]
    new_texts = ["never fine", "dull, and other words", "cheap", ""]
    model = bnb.TextNB(tokenizer=bnb.Tokenizer(vocabulary=entries), alpha=1, calibrate=calibrate)
    counts = CountVectorizer(vocabulary=entries, binary=True).transform
    reference = bnb.MultinomialNB(calibrate=calibrate).fit(counts(TEXTS), LABELS)
    model.fit(TEXTS[:9], LABELS[:9]).partial_fit(TEXTS[9:], LABELS[9:])
    for candidate in model, save_and_load(model, tmp_path):
        assert list(candidate.vocabulary_) == entries
        assert_allclose(candidate.feature_count_, reference.feature_count_)
        assert not candidate.predict_uncertainty(new_texts)["unseen_share"].any()
        if not calibrate:
            assert_allclose(candidate.predict_proba(new_texts), reference.predict_proba(counts(new_texts)))
            assert_allclose(candidate.loo_proba(TEXTS, LABELS), reference.loo_proba(counts(TEXTS), LABELS))


@pytest.mark.parametrize("tokenizer", [None, bnb.Tokenizer(stop_words=["a"], binary=False)])
def test_grid_search_sets_tokenizer_parameters(tokenizer):
    model = bnb.TextNB(tokenizer=tokenizer, **UNCALIBRATED)
    sizes = [(1, 1), (1, 2)]
    options = {"scoring": "neg_log_loss", "cv": 3}
    search = GridSearchCV(make_pipeline(model), {"textnb__tokenizer__word_ngrams": sizes}, **options)
    parameters = (tokenizer or bnb.Tokenizer()).get_params()
    models = [
        bnb.TextNB(tokenizer=bnb.Tokenizer(**parameters | {"word_ngrams": n}), **UNCALIBRATED) for n in sizes
    ]
    expected = [cross_val_score(candidate, TEXTS, LABELS, **options).mean() for candidate in models]
    assert_allclose(search.fit(TEXTS, LABELS).cv_results_["mean_test_score"], expected)
    assert expected[0] != expected[1]
    assert model.tokenizer is tokenizer


def test_invalid_tokenizer_parameter_raises_value_error():
    with pytest.raises(ValueError, match="no 'stems'"):
        bnb.NaiveBayes().set_params(tokenizer__stems="english")
    with pytest.raises(ValueError, match="needs a Tokenizer"):
        bnb.TextNB(tokenizer=str.split).set_params(tokenizer__min_count=2)


@pytest.mark.parametrize("serialization", ["file", "pickle"])
@pytest.mark.parametrize("changed_word", ["casting", "interval"])
def test_different_stemmer_is_rejected_only_if_a_training_stem_changes(
    changed_word, serialization, tmp_path, monkeypatch
):
    model = bnb.TextNB(tokenizer=bnb.Tokenizer(stem="english")).fit(TEXTS[:2], LABELS[:2])
    expected = model.partial_fit(TEXTS, LABELS).predict_proba(TEXTS)
    english = Stemmer.Stemmer("english")
    model.save(tmp_path / "model.bnb")

    class ChangedStemmer:
        def __init__(self, *_):
            self.stemWord = lambda word: word if word == changed_word else english.stemWord(word)

    monkeypatch.setattr(Stemmer, "Stemmer", ChangedStemmer)
    model = bnb.load(tmp_path / "model.bnb") if serialization == "file" else pickle.loads(pickle.dumps(model))
    if changed_word == "interval":
        assert_allclose(model.predict_proba(TEXTS), expected)
        return
    for call in lambda: model.predict(TEXTS), lambda: model.partial_fit(TEXTS, LABELS):
        with pytest.raises(ValueError, match=r"PyStemmer 3.*'casting' was 'cast' and is now 'casting'"):
            call()


def test_version_1_model_keeps_its_normalization_until_refit(tmp_path):
    model = save_and_load(bnb.load(SAVED_MODEL_DIRECTORY / "text.bnb"), tmp_path)
    assert_allclose(model.predict_proba(["ﬁne", "dull\u200bslow"]), model.predict_proba(["?", "dull slow"]))
    model = save_and_load(model.partial_fit(["ﬁlm"], ["yes"]), tmp_path).partial_fit(["ﬂop"], ["no"])
    assert {"ﬁlm", "ﬂop"} <= model.vocabulary_.keys()
    assert list(model.fit(["ﬁlm", "ﬂop"], ["yes", "no"]).vocabulary_) == ["film", "flop"]


def test_version_1_corrector_keeps_its_corrections_until_refit(tmp_path):
    model = save_and_load(bnb.load(SAVED_MODEL_DIRECTORY / "spelling.bnb"), tmp_path)
    text = "the\u200dre, thr\u00adthere THR"
    assert model.partial_fit({"three": 1}).correct_text(text) == "there, three\u00adthere THREE"
    assert model.fit({"their": 9, "there": 7}).correct_text("the\u200dre") == "the\u200dre"


def test_file_with_overlong_word_is_rejected(tmp_path):
    bnb.SpellingCorrector().fit({"their": 9}).save(tmp_path / "original.bnb")
    with ZipFile(tmp_path / "original.bnb") as original, ZipFile(tmp_path / "edited.bnb", "w") as edited:
        for name in original.namelist():
            edited.writestr(name, original.read(name).replace(b'"their"', json.dumps("their" * 99).encode()))
    with pytest.raises(ValueError, match=r"damaged.*1 to 60 characters"):
        bnb.load(tmp_path / "edited.bnb")


def test_file_with_out_of_range_word_index_is_rejected(tmp_path):
    model = bnb.TextNB(**UNCALIBRATED).fit(TEXTS, LABELS)
    model.save(tmp_path / "original.bnb")
    with ZipFile(tmp_path / "original.bnb") as original:
        members = {name: original.read(name) for name in original.namelist()}
    symbols = [name for name, data in members.items() if b"<u4" in data[:80]]
    assert len(symbols) == 2
    for name in symbols:
        with ZipFile(tmp_path / "edited.bnb", "w") as edited:
            for member_name, data in members.items():
                edited.writestr(
                    member_name, data[:-4] + np.uint32(2**30).tobytes() if member_name == name else data
                )
        with pytest.raises(ValueError, match="the vocabulary has"):
            bnb.load(tmp_path / "edited.bnb")
