import copy
import dataclasses
import itertools
import pickle
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.resources import files
from pydoc_data.topics import topics

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from bayes_nb import SpellingCorrector
from bayes_nb.spelling import edits
from bayes_nb.spelling.letters import END, START, compute_segment_keys, encode_words
from bayes_nb.spelling.model import UNSCORED_MASS_RATIO
from bayes_nb.spelling.new_words import LetterModel
from bayes_nb.spelling.text import find_words

COUNTS = {"the": 5000, "is": 900, "from": 800, "form": 90, "fine": 60, "phone": 40, "spelling": 20}
COUNTS |= {"spewing": 2, "photograph": 9, "necessary": 30, "café": 5, "example": 25, "don't": 50}
F_FOR_PH = [("foto", "photo"), ("fysics", "physics"), ("frase", "phrase"), ("graf", "graph")]


@pytest.fixture(scope="module")
def corrector():
    return SpellingCorrector().fit(COUNTS)


def generate_words(rng, count, letters="abcdeklmnorst", lengths=(4, 11)):
    return ["".join(rng.choice(list(letters), rng.integers(*lengths))) for _ in range(count)]


def apply_random_edit(word, rng):
    position = rng.integers(len(word) - 1)
    letter = rng.choice(list("abcdeklmnorst"))
    head = word[:position]
    a = word[position]
    b = word[position + 1]
    tail = word[position + 2 :]
    return head + [b, letter + b, a + letter + b, b + a][rng.integers(4)] + tail


@pytest.mark.parametrize(
    ("typed", "intended"),
    [
        ("speling", "spelling"),
        ("spellling", "spelling"),
        ("spalling", "spelling"),
        ("sepllign", "spelling"),
        ("nesasery", "necessary"),  # four edits
        ("cafe", "café"),
        ("dont", "don't"),
        ("Teh", "The"),
        ("TEH", "THE"),
    ],
)
def test_corrects_without_training_pairs(corrector, typed, intended):
    assert corrector.correct(typed) == intended


@pytest.mark.parametrize(
    "word",
    ["form", "fOrM", "", " ", "42", "qqqq", "zx", "мир", "你好", "\ud800", "\0", "don’t", "cafe\u0301"],
)
def test_listed_and_uncorrectable_words_are_unchanged(corrector, word):
    assert corrector.correct(word) == word
    assert corrector.candidates(word)["probability"].sum() == pytest.approx(1)


def test_listed_word_is_replaced_only_at_overwhelming_odds():
    assert SpellingCorrector().fit({"the": 1000, "teh": 1}).correct("teh") == "teh"
    assert SpellingCorrector().fit({"the": 10**8, "teh": 1}).correct("teh") == "the"


@pytest.mark.parametrize(
    ("text", "typed", "intended"),
    [
        ("привет мир", "Превет", "Привет"),
        ("καλημέρα κόσμε", "καλημερα", "καλημέρα"),
        ("नमस्ते दुनिया", "दुनीया", "दुनिया"),
        ("مرحبا بالعالم", "مرحبب", "مرحبا"),
        ("𐐨𐐩𐐪𐐫𐐬 𐐭𐐮", "𐐨𐐪𐐩𐐫𐐬", "𐐨𐐩𐐪𐐫𐐬"),
        (unicodedata.normalize("NFD", "größe übung"), "ubung", "übung"),
    ],
)
def test_corrects_words_in_any_alphabet(text, typed, intended):
    assert SpellingCorrector().fit(text).correct_text(f"«{typed}»!") == f"«{intended}»!"


def test_correct_text_changes_only_misspellings(corrector):
    kept = "https://teh.org/exmaple?q=teh www.teh.com teh@exmaple.org 3teh teh_x 1,000.5 tEh isn't i"
    typed = "  Teh\t(SPELING)--'exmaple',\r\n"
    intended = "  The\t(SPELLING)--'example',\r\n"
    assert corrector.correct_text(f"{typed}{kept} teh.") == f"{intended}{kept} the."


@pytest.mark.parametrize("invisible", ["\u200b", "\u200d", "\xad", "\u2060\u200b"])
def test_invisible_characters_are_ignored_in_words(corrector, invisible):
    correct = f"neces{invisible}sary"
    misspelt = f"neces{invisible}ary"
    assert corrector.correct_many([correct, misspelt]) == [correct, "necessary"]
    assert corrector.correct_text(f"{correct}, {misspelt}.") == f"{correct}, necessary."
    assert SpellingCorrector().fit(f"{correct} necessary").state_.words.tolist() == ["necessary"]


def test_letter_variants_are_normalized(corrector):
    assert corrector.correct_text("ﬁne FİNE İs ｆｉｎｅ") == "ﬁne FİNE İs ｆｉｎｅ"
    for word in "ﬁne", "FİNE", "ｆｉｎｅ":
        assert corrector.candidates(word)["probability"].equals(corrector.candidates("fine")["probability"])


def test_zero_width_characters_are_significant_in_persian_and_thai():
    words = SpellingCorrector().fit("می\u200cخواهم ภาษา\u200bไทย").state_.words
    assert set(words) == {"می\u200cخواهم", "ภาษา", "ไทย"}


@pytest.fixture(scope="module")
def english():
    """A corrector for symspellpy's 25,000 most frequent words, except those that must be unlisted."""
    lines = (files("symspellpy") / "frequency_dictionary_en_82_765.txt").read_text("utf-8-sig").splitlines()
    counts = {word: int(count) for word, count in map(str.split, lines[:25_000])}
    unlisted = {"researchers", "questionnaires", "professionals", "walked", "cities", "keyword"}
    return SpellingCorrector().fit({word: counts[word] for word in counts.keys() - unlisted})


@pytest.mark.parametrize(
    "text",
    [
        "We ran an ANOVA on the PCR results",
        "The researchers sent questionnaires to professionals",
        "They walked through cities in search of a keyword",
        "Marton wrote to us, and we wrote to Marton",
    ],
)
def test_correct_text_preserves_correct_unlisted_words(english, text):
    assert english.correct_many(text.split()) != text.split()
    assert english.correct_text(text) == text


def test_correct_text_replaces_misspellings(english):
    typed = "Teh goverment recieved it. Acording to them it occured at the begining."
    intended = "The government received it. According to them it occurred at the beginning."
    assert english.correct_text(typed) == intended
    assert english.correct_text(typed.upper()) == intended.upper()


def test_a_capital_is_evidence_only_inside_a_sentence(english):
    assert english.correct_text("We met the Comittee") != "We met the Comittee"  # the error is too probable
    assert english.correct_text("We met Tayler") == "We met Tayler"
    assert english.correct_text("We met. Tayler left") == "We met. Taylor left"
    assert english.correct_text("Tayler met us. We met Tayler") == "Tayler met us. We met Tayler"


def test_correct_text_changes_fewer_correct_words_than_correct_many(english):
    text = topics["types"] + topics["execmodel"] + topics["exceptions"]
    words, after = (
        [word[0] for word in find_words(version)] for version in (text, english.correct_text(text))
    )
    changed_count = np.sum(np.array(words) != after)
    assert 7 * changed_count <= np.sum(np.array(words) != english.correct_many(words))
    high_error_corrector = copy.copy(english).set_params(error_rate=0.5)
    assert (
        np.sum(np.array(words) != [word[0] for word in find_words(high_error_corrector.correct_text(text))])
        > changed_count
    )


def test_letter_model_is_a_distribution_fitted_to_the_word_list():
    model = LetterModel.from_words(encode_words(["ab", "abb", "aab", "abab"]))
    letters = "abcdefghijklmnopqrstuvwxyz"
    one_letter = np.exp(model.compute_log_probabilities(encode_words(letters)))
    assert one_letter.argmax() == 1  # every listed word ends in b
    strings = [
        "".join(characters) for size in range(4) for characters in itertools.product(letters, repeat=size)
    ]
    probabilities = np.exp(model.compute_log_probabilities(encode_words(strings)))
    assert strings[probabilities.argmax()] == "ab"
    assert 0.3 < probabilities.sum() < 1


@pytest.mark.parametrize(
    "changes",
    [
        {"words": np.array(["a" * 61, "b"], object)},
        {"words": np.array(["", "b"], object)},
        {"words": np.array([1, "b"], object)},
        {"words": np.array(["b", "b"], object)},
        {"words": np.array(["a"], object)},
        {"words": np.zeros(0, object), "counts": np.zeros(0)},
        *(
            {"counts": np.array(counts)}
            for counts in ([1.0, 2], [1.0, -1], [np.nan, 1], [np.inf, 1], [[2.0, 1]])
        ),
        {"alpha": -1.0},
        {"alpha": np.inf},
        {"pair_count": -1000},
        {"edits": edits.EditCounts(np.array([1]), np.array([1, 2]), np.array([1.0]))},
        {"edits": edits.EditCounts(np.array([1.0]), np.array([1]), np.array([1.0]))},
        *(
            {"edits": edits.EditCounts(np.array([1]), np.array([1]), np.array([n]))}
            for n in (-40.0, np.nan, 1e300)
        ),
    ],
)
def test_corrupted_model_is_rejected(changes):
    state = SpellingCorrector().fit({"a": 2, "b": 1}, F_FOR_PH).state_.check_fields()
    with pytest.raises(ValueError, match=r"word|pairs|edits"):
        dataclasses.replace(state, **changes).check_fields()


def test_long_strings_are_returned_unchanged(corrector):
    for long_text in ("speling" * 100_000, "a'" * 100_000 + "1"):
        assert corrector.correct(long_text) == corrector.correct_text(long_text) == long_text
        assert corrector.candidates(long_text)["word"].tolist() == [None]
    longest = "abcdefghij" * 6
    assert SpellingCorrector().fit({longest: 1}).correct(longest[:-1] + "x") == longest


def test_text_is_counted_like_a_mapping():
    state = SpellingCorrector().fit("The cat, the CAT; the 9 hats at a.org").state_
    assert dict(zip(state.words, state.counts, strict=True)) == {"the": 3, "cat": 2, "hats": 1, "at": 1}


def test_training_pairs_add_multi_letter_edits(corrector):
    trained = SpellingCorrector().fit(COUNTS, F_FOR_PH)
    assert corrector.correct("fone") == "fine"
    assert trained.correct_many(["fone", "fotograf"]) == ["phone", "photograph"]


@pytest.mark.parametrize(
    ("typed", "intended", "first_last_consonants"),
    [
        ("nesasery", "necessary", (False, False, False)),
        ("fotograf", "photograph", (False, True, False)),
        ("nife", "knife", (False, False, False)),
        ("weaness", "weakness", (False, False, True)),
        ("hte", "the", (False, False, False)),
        ("fo", "of", (False, True, False)),
        ("kat", "cat", (False, False, False)),
        ("bat", "cat", (True, False, True)),
        ("cats", "cat", (False, True, True)),
        ("cat", "cats", (False, True, True)),
        ("form", "from", (False, False, False)),
        ("fmor", "from", (False, True, True)),
        ("a", "e", (False, True, False)),
    ],
)
def test_outline_comparison_detects_first_last_and_consonant_changes(typed, intended, first_last_consonants):
    table = edits.EditCounts()
    words = (
        table.segment_intended_words(encode_words(["up", intended])),
        1,
        table.segment_typed_words(encode_words([typed, "his"])),
        0,
    )
    assert edits.compare_outlines(*words) == first_last_consonants


def test_edit_is_more_probable_mid_word_than_at_the_start():
    model = SpellingCorrector().fit({"barlet": 12, "partet": 10})  # each is one consonant substitution away
    assert model.correct("parlet") == model.candidates("parlet")["word"][0] == "partet"


def get_segment_key(segment):
    return compute_segment_keys(encode_words([segment]).letters)[1, len(segment)]


def to_edit_counter(state):
    return Counter(dict(zip(zip(state.intended, state.typed, strict=True), state.counts, strict=True)))


def test_edits_are_counted_in_context():
    counts = to_edit_counter(SpellingCorrector().fit(COUNTS, [("tha", "the"), ("teh", "the")]).state_.edits)
    expected = {("t", "t"): 2, ("e", "a"): 1, ("he", "ha"): 1, ("he", "eh"): 1, ("e" + END, "a" + END): 1}
    assert {pair: counts[get_segment_key(pair[0]), get_segment_key(pair[1])] for pair in expected} == expected


def test_likelihood_is_the_maximum_over_segmentations():
    rng = np.random.default_rng(0)
    pairs = list(zip(*(generate_words(rng, 60, "abe", (2, 6)) for _ in range(2)), strict=True))
    state = SpellingCorrector().fit({"a": 1}, pairs[:30]).state_.edits
    counts = to_edit_counter(state)
    totals = Counter()
    for (segment, _), count in counts.items():
        totals[segment] += count

    def compute_prior(previous, segment, outcome):
        if len(segment) == 2 and segment != outcome == segment[::-1]:
            return edits.TRANSPOSITION
        if len(segment) > 1:
            return 0
        if not outcome:
            return edits.REPEAT_DELETION if segment == previous else edits.DELETION
        if outcome[0] == segment:
            return edits.MATCH * np.prod(
                [edits.REPEAT_INSERTION if c == segment else edits.INSERTION for c in outcome[1:]]
            )
        return (len(outcome) == 1) * (
            edits.PHONETIC_SUBSTITUTION if {segment, outcome} == {"a", "e"} else edits.SUBSTITUTION
        )

    @cache
    def compute_best_likelihood(previous, intended, typed):
        if not intended or not typed:
            return float(intended == typed)
        return max(
            (
                counts[get_segment_key(intended[:n]), get_segment_key(typed[:k])]
                + edits.PRIOR_STRENGTH * compute_prior(previous, intended[:n], typed[:k])
            )
            / (totals[get_segment_key(intended[:n])] + edits.PRIOR_STRENGTH)
            * compute_best_likelihood(intended[n - 1], intended[n:], typed[k:])
            for n, k in itertools.product(range(1, min(3, len(intended)) + 1), range(min(3, len(typed)) + 1))
        )

    for typed, intended in pairs:
        words = (
            state.segment_intended_words(encode_words([intended])),
            0,
            state.segment_typed_words(encode_words([typed])),
            0,
        )
        actual = edits.compute_likelihood(state.table, *words, 0.0, np.empty(edits.LATTICE_SHAPE), None)
        assert actual == pytest.approx(
            compute_best_likelihood("", START + intended + END, START + typed + END), rel=1e-9, abs=0
        )


def test_any_two_edits_are_corrected():
    rng = np.random.default_rng(1)
    words = generate_words(rng, 200, lengths=(9, 14))
    model = SpellingCorrector(plausible_odds=1e-6).fit(dict.fromkeys(words, 1))
    assert model.correct_many(apply_random_edit(apply_random_edit(word, rng), rng) for word in words) == words


def test_the_pruned_search_agrees_with_the_full_ranking():
    rng = np.random.default_rng(2)
    words = generate_words(rng, 3000, lengths=(3, 7))
    counts = dict(zip(words, rng.integers(1, 500, len(words)), strict=True))
    model = SpellingCorrector().fit(counts, [(apply_random_edit(word, rng), word) for word in words[:500]])
    typed = [word for word in generate_words(rng, 60, lengths=(4, 9)) if word not in counts]
    expected = []
    for word in typed:
        table = model.candidates(word, limit=99)
        probabilities = table["probability"].to_numpy()
        assert (np.diff(probabilities[:-1]) <= 0).all()
        none_probability = probabilities[-1] - UNSCORED_MASS_RATIO * probabilities[1:-1].sum()
        expected.append(
            table["word"][0] if len(table) > 1 and probabilities[0] > 0.25 * none_probability else word
        )
    assert model.correct_many(typed) == expected
    assert 0 < np.mean(np.array(expected) == typed) < 1


def test_close_candidates_increase_none_of_these_probability():
    def compute_none_probability(*neighbours):
        counts = {"bat": 10, **dict.fromkeys(neighbours, 10), "the": 100 - 10 * len(neighbours)}
        return SpellingCorrector().fit(counts).candidates("bxt", limit=99)["probability"].iloc[-1]

    assert (
        compute_none_probability() + 0.05
        < compute_none_probability("bit")
        < compute_none_probability("bit", "bet", "but")
    )


def test_limit_moves_omitted_probability_to_none_of_these(corrector):
    full = corrector.candidates("speling")
    short = corrector.candidates("speling", limit=1)
    assert full["word"].tolist() == ["spelling", "spewing", None]
    assert short["probability"].tolist() == pytest.approx(
        [full["probability"][0], full["probability"][1:].sum()]
    )
    assert ((full["lower"] < full["probability"]) & (full["probability"] < full["upper"])).all()


def test_interval_matches_beta_when_only_word_counts_are_uncertain():
    pairs = [("bxt", "bat"), ("bxt", "bit")] * 20_000
    table = SpellingCorrector().fit({"bat": 8, "bit": 8}, pairs).candidates("bxt")
    # An equal mixture of Beta(10, 9) and Beta(9, 10) is close to Beta(9, 9). The score uses its square root.
    proportion = stats.beta(9, 9).ppf([0.05, 0.95])
    expected = proportion**0.5 / (proportion**0.5 + (1 - proportion) ** 0.5)
    expected /= 1 + UNSCORED_MASS_RATIO * np.minimum(expected, 1 - expected)
    assert table.loc[0, ["lower", "upper"]].tolist() == pytest.approx(expected, abs=0.01)


def test_more_pairs_narrow_the_interval():
    pairs = [("bxt", "bat"), ("bxt", "bit")]
    few, many = (
        SpellingCorrector().fit({"bat": 1e6, "bit": 1e6}, pairs * n).candidates("bxt").iloc[0]
        for n in (2, 500)
    )
    assert many.upper - many.lower < (few.upper - few.lower) / 5


def test_partial_fit_equals_single_fit():
    single_fit = SpellingCorrector().fit(Counter(COUNTS) + Counter(phone=7, new=1), F_FOR_PH)
    batched = SpellingCorrector().partial_fit({"Phone": 7, "new": 1}, F_FOR_PH[2:]).partial_fit(COUNTS)
    batched.partial_fit(misspellings=iter(F_FOR_PH[:2]))
    np.testing.assert_equal(dataclasses.asdict(batched.state_), dataclasses.asdict(single_fit.state_))


def test_state_fields_determine_the_model():
    model = SpellingCorrector(alpha=0.5).fit(pd.Series(COUNTS), np.array(F_FOR_PH))
    rebuilt = clone(model)
    rebuilt.state_ = dataclasses.replace(model.state_, edits=dataclasses.replace(model.state_.edits))
    for other in (rebuilt, pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(other.candidates("fone"), model.candidates("fone"))


def test_threads_and_large_batches_agree_with_single_words(corrector):
    rng = np.random.default_rng(3)
    typed = [
        apply_random_edit(apply_random_edit(word, rng), rng)
        for word in ["spelling", "necessary", "photograph"] * 700
    ]
    with ThreadPoolExecutor(3) as pool:
        assert corrector.correct_many(typed) == list(pool.map(corrector.correct, typed))
    assert corrector.correct_many([]) == []


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("counts", "pairs", "error", "message"),
    [
        (["a"], None, TypeError, "must map words"),
        ({"a": -1}, None, ValueError, "count of 'a'"),
        ({"a": np.nan}, None, ValueError, "count of 'a'"),
        ({"a": "3"}, None, ValueError, "count of 'a'"),
        ({None: 1}, None, TypeError, "must be a string"),
        ({"a": 1}, ["ab"], TypeError, "item 0"),
        ({"a": 1}, [("a", "b"), ("a", "")], ValueError, "pair 1"),
        ({"a": 1}, [("a" * 61, "b")], ValueError, "at most 60"),
    ],
)
def test_invalid_training_data_leaves_the_model_unchanged(method, counts, pairs, error, message):
    model = SpellingCorrector().fit(COUNTS)
    state = model.state_
    with pytest.raises(error, match=message):
        getattr(model, method)(counts, pairs)
    assert model.state_ is state


def test_invalid_calls_raise_descriptive_errors(corrector):
    with pytest.raises(NotFittedError):
        SpellingCorrector().correct("a")
    with pytest.raises(ValueError, match="contains no words"):
        SpellingCorrector().fit("1 2 3")
    with pytest.raises(TypeError, match="list of words"):
        corrector.correct_many("teh")
    for name in ("alpha", "error_rate", "plausible_odds", "overwhelming_odds"):
        with pytest.raises(ValueError, match=name):
            SpellingCorrector(**{name: 0}).fit(COUNTS)
    for name in ("limit", "prob"):
        with pytest.raises(ValueError, match=name):
            corrector.candidates("teh", **{name: 0})
