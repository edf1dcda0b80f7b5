import dataclasses
import html
import itertools
import pickle
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import Stemmer
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer

from bayes_nb.text import (
    TOKEN_TYPE_COUNT,
    TOKEN_TYPE_NAMES,
    Tokenizer,
    Vocabulary,
    encode_texts,
    fit_vocabulary,
)
from bayes_nb.text.normalization import normalize_text
from bayes_nb.text.stop_words import STOP_WORDS

UNIGRAM_TOKENIZER = Tokenizer(word_ngrams=(1, 1))
TOKENIZERS = [
    Tokenizer(),
    Tokenizer.tweets(),
    Tokenizer.tweets(word_ngrams=(2, 3), char_ngrams=(1, 3)),
    Tokenizer(word_ngrams=None, char_ngrams=(3, 4)),
    str.split,
]

ALNUM = "[A-Za-z0-9äÄß]"
ORACLE = re.compile(
    rf"""(?P<url>(?i:https?:(?=/)|www\.(?={ALNUM}))(?:[!#-;=?-~äÄß]*(?![-.,:;!?'()\[\]])[!#-;=?-~äÄß]))
    |(?P<word>{ALNUM}(?:{ALNUM}|['_](?={ALNUM})|(?<=\d)[.,](?=\d))*)
    |(?P<handle>(?<!{ALNUM})@(?:{ALNUM}|_)+)
    |(?P<emoticon>[:;=][-'^]?\)|(?:[:;=][-'^]?[(\]\[/\\|*DPOdpo](?!/)|</?3|\^_?\^|-_-)(?!{ALNUM}))
    |(?P<other>[好吃😀])
    |(?P<punctuation>\S)""",
    re.VERBOSE,
)
ORACLE_WITHOUT_URLS = re.compile(ORACLE.pattern.partition("\n    |")[2], re.VERBOSE)
FRAGMENTS = [
    *"     \n.,:;=-'^_()/<>@#!\"3dDpÄß好吃😀",
    *["The", "not", "don't", "running", "flies", "12", "http://", "HTTPS://", "www.", "&amp;", "&lt;", " @"],
]


def generate_texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randrange(30))) for _ in range(count)]


def split_with_oracle(tokenizer, text):
    text = html.unescape(text)
    dropped = {"url": True, "handle": tokenizer.drop_handles, "punctuation": tokenizer.drop_punctuation}
    pattern = ORACLE if tokenizer.drop_urls else ORACLE_WITHOUT_URLS
    for match in pattern.finditer(text.lower() if tokenizer.lowercase else text):
        word = match[0].upper() if match.lastgroup == "emoticon" else match[0]
        if not dropped.get(match.lastgroup) and word.lower() not in STOP_WORDS.get(tokenizer.stop_words, ()):
            stemmed = tokenizer.stem and match.lastgroup == "word"
            yield Stemmer.Stemmer(tokenizer.stem).stemWord(word) if stemmed else word


def to_token_rows(names, parts):
    indptr, indices, values = parts
    assert (indptr.dtype, indices.dtype, values.dtype) == (np.int64, np.int32, np.float64)
    return [
        sorted(zip(names[indices[start:stop]], values[start:stop], strict=True))
        for start, stop in itertools.pairwise(indptr)
    ]


def count_tokens(tokenizer, text):
    tokens = tokenizer(text)
    return Counter(set(tokens) if getattr(tokenizer, "binary", False) else tokens)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don’t STOP, it's 3.5 or 1,000!", "don't stop , it's 3.5 or 1,000 !"),
        ("#Happy @Bob_1 a@b.org", "# happy @bob_1 a @ b . org"),
        ("ok:-) :d ;P <3 ^_^ at 10:30 re:done", "ok :-) :D ;P <3 ^_^ at 10 : 30 re : done"),
        ("a &amp; b &lt;3 &#233; &#x1F600; x&copy=1", "a & b <3 é 😀 x & copy = 1"),
        ("👨‍👩‍👧👍🏽👍🇩🇪🇫🇷❤️❤", "👨‍👩‍👧 👍🏽 👍 🇩🇪 🇫🇷 ❤ ❤"),
        ("Gro\u0308ße Größe Ge\u00adsetz", "größe größe gesetz"),
        ("ＡＢＣ 𝐁𝐨𝐥𝐝 İyi", "abc bold iyi"),
        ("很好吃，ok了", "很 好 吃 , ok 了"),
        ("すしとラー ดีมาก", "す し と ラ ー ดี ม า ก"),
        ("हिन्दी भाषा 한국어 말", "हिन्दी भाषा 한국어 말"),
        ("a\ud800b\0c\u00a0d", "a \ufffd b c d"),
        (" \t\u200d\n", ""),
    ],
)
def test_text_splits_into_expected_words(text, expected):
    assert UNIGRAM_TOKENIZER(text) == expected.split()


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("invisible", [*"\u200b\u200c\u200d\xad\u2060\ufeff\u034f\u200e", "\u200d\u200b\xad"])
def test_invisible_characters_do_not_change_tokens(invisible, lowercase):
    tokenizer = Tokenizer(lowercase=lowercase)
    text = "Don't pay 3.50 for cafe\u0301 мир λόγος :-) @ann"
    for position in range(len(text) + 1):
        modified = text[:position] + invisible + text[position:]
        assert tokenizer(modified) == tokenizer(text), position
        assert normalize_text(modified) == normalize_text(text)


@pytest.mark.parametrize(
    ("text", "normalized"),
    [("ﬁne oﬃce ĳs", "fine office ijs"), ("İstanbul".lower(), "İSTANBUL"), ("ｶﾞｽ", "ガス"), ("ﻻ", "لا")],
)
def test_ligatures_and_dotted_i_are_normalized(text, normalized):
    assert UNIGRAM_TOKENIZER(text) == UNIGRAM_TOKENIZER(normalized)


@pytest.mark.parametrize(
    "word", ["مي\u200cخواهم", "क्\u200dष", "ශ්\u200dරී", "അവന്\u200c", "👩\u200d🔬", "❤\u200d🔥", "🙂\u200d↔"]
)
def test_significant_joiners_are_preserved(word):
    assert UNIGRAM_TOKENIZER(f"{word} ok") == [word, "ok"]
    assert normalize_text(word) == word


def test_encoding_uses_vocabulary_normalization_level():
    text = "ﬁne of\u200bten wo\u200drd"
    vocabulary, _ = fit_vocabulary(UNIGRAM_TOKENIZER, [text], normalization_level=False)
    assert vocabulary.tokens.tolist() == ["ﬁne", "of", "ten", "wo\u200drd"]
    assert encode_texts(UNIGRAM_TOKENIZER, vocabulary, [text])[1].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("binary", [False, True])
def test_fixed_vocabulary_counts_match_count_vectorizer(binary):
    rng = np.random.default_rng(0)
    entries = ["w2", "never", "w1 w1", "w1", "w3 w1 w1"]
    texts = [" ".join(f"W{i}" for i in rng.zipf(1.5, rng.integers(20))) for _ in range(200)]
    expected = CountVectorizer(vocabulary=entries, ngram_range=(1, 3), binary=binary).transform(texts)
    tokenizer = Tokenizer(vocabulary=entries, binary=binary)
    vocabulary, parts = fit_vocabulary(tokenizer, texts)
    assert vocabulary.tokens.tolist() == entries
    for indptr, indices, values in parts, encode_texts(tokenizer, vocabulary, texts):
        np.testing.assert_array_equal(
            csr_array((values, indices, indptr), (200, 5)).toarray(), expected.toarray()
        )


def test_fixed_vocabulary_entries_are_tokenized_like_texts():
    tokenizer = Tokenizer.tweets(vocabulary=["Delays", "delayed", "the", "好吃"])
    assert tokenizer("The DELAY was long, 很好吃") == ["delay", "好 吃"]
    vocabulary, _ = fit_vocabulary(tokenizer, ["Smithson is delaying"])
    assert vocabulary.tokens.tolist() == ["delay", "好 吃"]
    assert set(vocabulary.stems.stems) == {"delays", "delayed", "delaying", "好", "吃"}


def test_default_tokens_are_unigrams_and_bigrams():
    assert Tokenizer()("Not good!") == ["not", "good", "!", "not good", "good !"]
    assert Tokenizer()("好吃") == ["好", "吃", "好 吃"]


def test_tweets_preset_keeps_negations_and_emoticons():
    tweet = "@Ann I don't like the DELAYS, not at all :( #flying https://t.co/a1?b=2."
    assert Tokenizer.tweets()(tweet) == ["don't", "like", "delay", "not", ":(", "fli"]
    german = Tokenizer.tweets(stop_words="german", stem="german")
    assert german("Die Häuser sind nicht schön") == ["haus", "nicht", "schon"]


def test_custom_stop_words_are_normalized_like_texts():
    tokenizer = Tokenizer(stop_words={"THE", "it’s"}, lowercase=False, word_ngrams=(1, 1))
    assert tokenizer("The Cat it's") == ["Cat"]


def test_stemming_returns_no_empty_stem_and_skips_long_words():
    long_word = "a" * 200 + "ings"
    assert Tokenizer(stem="porter", word_ngrams=(1, 1))(f"s cats {long_word}") == ["s", "cat", long_word]


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=6)))
def test_each_combination_of_steps_matches_a_regex(flags):
    lowercase, urls, handles, punctuation, stop, stem = flags
    tokenizer = Tokenizer(
        lowercase=lowercase,
        drop_urls=urls,
        drop_handles=handles,
        drop_punctuation=punctuation,
        stop_words="english" if stop else None,
        stem="english" if stem else None,
        word_ngrams=(1, 1),
    )
    for text in generate_texts(150, seed=str(flags)):
        assert tokenizer(text) == list(split_with_oracle(tokenizer, text)), text


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 2), (2, 5)])
def test_counts_match_count_vectorizer_over_many_batches(sizes, binary):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"Word{i}" for i in rng.zipf(1.2, rng.integers(40))) for _ in range(2500)]
    reference = CountVectorizer(ngram_range=sizes, binary=binary)
    expected = reference.fit_transform(texts).astype(float)
    expected_parts = expected.indptr.astype(np.int64), expected.indices, expected.data
    vocabulary, parts = fit_vocabulary(Tokenizer(word_ngrams=sizes, binary=binary), texts)
    assert len(vocabulary) == expected.shape[1]
    assert to_token_rows(vocabulary.tokens, parts) == to_token_rows(
        reference.get_feature_names_out(), expected_parts
    )


def test_character_ngrams_match_count_vectorizer():
    expected = CountVectorizer(analyzer="char", ngram_range=(2, 4)).build_analyzer()(" so gut 好 ")
    tokenizer = Tokenizer(word_ngrams=None, char_ngrams=(2, 4))
    assert tokenizer("So  gut好") == [f'chars:"{ngram}"' for ngram in expected]


def test_hash_collisions_do_not_merge_words():
    words = [f"w{i}" for i in np.random.default_rng(0).permutation(10**6)[:300_000]]  # about 20 collisions
    assert fit_vocabulary(UNIGRAM_TOKENIZER, [" ".join(words)])[0].tokens.tolist() == words


def test_first_two_unicode_planes_give_distinct_printable_tokens():
    text = "".join(map(chr, range(0x20000)))
    tokens = fit_vocabulary(Tokenizer(stem="english", lowercase=False), [text])[0].tokens
    assert len(set(tokens)) == len(tokens) > 50_000
    assert all(1 <= len(token.encode().decode().split()) <= 2 for token in tokens)


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_counts_match_tokenizer_output(tokenizer):
    train = generate_texts(200)
    test = generate_texts(100, seed=1)
    vocabulary, parts = fit_vocabulary(tokenizer, train)
    assert len(set(vocabulary.tokens)) == len(vocabulary)
    assert to_token_rows(vocabulary.tokens, parts) == [
        sorted(count_tokens(tokenizer, text).items()) for text in train
    ]

    def get_token_type(token):
        return TOKEN_TYPE_COUNT - 1 if token.startswith('chars:"') else token.count(" ")

    assert vocabulary.token_types.tolist() == [get_token_type(token) for token in vocabulary.tokens]
    known = set(vocabulary.tokens)
    names = np.array([*vocabulary.tokens, *TOKEN_TYPE_NAMES], object)
    expected = [
        sorted(
            (t if t in known else TOKEN_TYPE_NAMES[get_token_type(t)], n)
            for t, n in count_tokens(tokenizer, text).items()
        )
        for text in test
    ]
    assert to_token_rows(names, encode_texts(tokenizer, vocabulary, test)) == expected


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("split_index", [0, 70, 200])
def test_vocabulary_union_equals_single_fit(tokenizer, split_index):
    texts = generate_texts(200)
    first, second, combined = (
        fit_vocabulary(tokenizer, part)[0] for part in (texts[:split_index], texts[split_index:], texts)
    )
    merged, positions = first.merge_tokens(second)
    assert merged.tokens.tolist() == combined.tokens.tolist()
    assert merged.tokens[: len(first)].tolist() == first.tokens.tolist()
    assert merged.tokens[positions].tolist() == second.tokens.tolist()


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_missing_texts_are_empty(tokenizer):
    empty, (indptr, _, _) = fit_vocabulary(tokenizer, np.array([None, "", " "], object))
    assert (len(empty), indptr.tolist()) == (0, [0, 0, 0, 0])
    assert encode_texts(tokenizer, empty, [])[0].tolist() == [0]
    indptr, _, _ = encode_texts(tokenizer, empty, [None, "cat"])
    assert indptr[1] == 0 < indptr[2]


def test_custom_function_tokens_are_not_modified():
    tokens = ["New York", "", "\ud800", "a\0", "&amp;"]
    vocabulary, (_, _, values) = fit_vocabulary(lambda text: iter(tokens * 2), ["x"])
    assert (vocabulary.tokens.tolist(), values.tolist()) == (tokens, [2] * 5)
    assert not vocabulary.token_types.any()


def test_concurrent_encoding_matches_serial_encoding():
    tokenizer = Tokenizer.tweets()
    texts = generate_texts(300, seed=1)
    vocabulary, _ = fit_vocabulary(tokenizer, generate_texts(100))
    with ThreadPoolExecutor(4) as pool:
        indices = list(pool.map(lambda text: encode_texts(tokenizer, vocabulary, [text])[1], texts))
    np.testing.assert_array_equal(np.concatenate(indices), encode_texts(tokenizer, vocabulary, texts)[1])


def test_tokenizer_and_vocabulary_round_trip_through_pickle():
    tokenizer = Tokenizer(stop_words=["b", "a"], char_ngrams=[2, 3], min_count=np.int64(2))
    assert {pickle.loads(pickle.dumps(tokenizer)), Tokenizer(**dataclasses.asdict(tokenizer))} == {tokenizer}
    assert repr(tokenizer) == "Tokenizer(stop_words=('a', 'b'), char_ngrams=(2, 3), min_count=2)"
    assert (repr(Tokenizer()), repr(Tokenizer.tweets())) == ("Tokenizer()", "Tokenizer.tweets()")
    vocabulary, _ = fit_vocabulary(tokenizer, generate_texts(20))
    for copy in pickle.loads(pickle.dumps(vocabulary)), Vocabulary(**dataclasses.asdict(vocabulary)):
        assert copy.find_tokens(vocabulary).tolist() == list(range(len(vocabulary)))


@pytest.mark.parametrize("name", ["letters", "word_bounds", "symbols", "token_bounds"])
def test_corrupted_vocabulary_is_rejected(name):
    vocabulary = fit_vocabulary(Tokenizer(char_ngrams=(2, 2)), ["a b c"])[0].check_arrays()
    array = getattr(vocabulary, name)
    corrupted_arrays = [array[:-1], array[:0], array[None], array.astype(float), np.zeros_like(array)]
    for position, value in itertools.product([0, 1, -1], [10**9, np.iinfo(array.dtype).max]):
        corrupted_arrays.append(array.copy())
        corrupted_arrays[-1][position] = value
    for corrupted in corrupted_arrays:
        with pytest.raises(ValueError, match="the vocabulary has"):
            dataclasses.replace(vocabulary, **{name: corrupted}).check_arrays()


@pytest.mark.parametrize(
    ("error", "settings"),
    [
        (TypeError, {"lowercase": "no"}),
        (ValueError, {"stem": "klingon"}),
        (ValueError, {"stem": True}),
        (ValueError, {"stop_words": "the"}),
        (TypeError, {"stop_words": [1]}),
        (TypeError, {"stop_words": True}),
        (TypeError, {"word_ngrams": 2}),
        (ValueError, {"word_ngrams": (2, 1)}),
        (ValueError, {"word_ngrams": None}),
        (ValueError, {"char_ngrams": (1, 99)}),
        (TypeError, {"vocabulary": "good"}),
        (TypeError, {"vocabulary": [1]}),
        (ValueError, {"vocabulary": []}),
        (ValueError, {"vocabulary": ["the"], "stop_words": "english"}),
        (ValueError, {"vocabulary": ["a b c d e f"]}),
        (ValueError, {"vocabulary": ["a"], "char_ngrams": (1, 2)}),
        (ValueError, {"min_count": 0}),
        (TypeError, {"min_count": 0.5}),
    ],
)
def test_invalid_parameter_error_names_the_parameter(error, settings):
    with pytest.raises(error, match=next(iter(settings))):
        Tokenizer(**settings)


@pytest.mark.parametrize(
    ("tokenizer", "texts", "message"),
    [
        (UNIGRAM_TOKENIZER, "one string", "not one string"),
        (UNIGRAM_TOKENIZER, np.array("one string"), "not one string"),
        (UNIGRAM_TOKENIZER, ["a", None, 1.5], "row 2 is float"),
        (UNIGRAM_TOKENIZER, [b"a"], "row 0 is bytes"),
        (str.lower, ["a"], "list of strings, not str"),
        (lambda text: None, ["a"], "list of strings, not NoneType"),
        (lambda text: [1], ["a"], "a token is int"),
        ("tweets", ["a"], "must be a Tokenizer"),
    ],
)
def test_invalid_input_raises_type_error(tokenizer, texts, message):
    with pytest.raises(TypeError, match=message):
        fit_vocabulary(tokenizer, texts)
