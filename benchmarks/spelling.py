"""SpellingCorrector against Norvig's corrector and symspellpy: accuracy, calibration and speed."""

from functools import partial
from pydoc_data.topics import topics
from string import ascii_lowercase

import numpy as np
import pandas as pd
from common import measure_seconds, print_table, run_benchmarks
from spelling_constants import (
    compute_word_weights,
    extract_paragraphs,
    is_for_tuning,
    is_listed,
    is_ordinary,
    read_rows,
)
from symspellpy import SymSpell, Verbosity

from bayes_nb import SpellingCorrector
from bayes_nb.spelling.text import find_words, is_correctable


def generate_single_edits(word):
    for position in range(len(word) + 1):
        head = word[:position]
        tail = word[position:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        yield from (head + letter + rest for letter in ascii_lowercase for rest in (tail, tail[1:]))


def correct_with_norvig(counts, word):
    """Return the most frequent listed word at the smallest edit distance, up to two."""
    reached = {word}
    for _ in range(2):
        if not reached & counts.keys():
            reached = {edited for candidate in reached for edited in generate_single_edits(candidate)}
    return max(sorted(reached & counts.keys()), key=counts.get, default=word)


def build_symspell(counts):
    symspell = SymSpell()
    for word, count in counts.items():
        symspell.create_dictionary_entry(word, count)
    return lambda words: [
        symspell.lookup(word, Verbosity.TOP, include_unknown=True)[0].term for word in words
    ]


def compute_calibration_error(predicted, is_correct):
    bins = np.minimum(predicted * 10, 9).astype(int)
    return np.abs(np.bincount(bins, predicted - is_correct)).sum() / len(predicted)


def evaluate_calibration(name, model, pairs):
    """Compare the best candidate's probability with its accuracy, overall and in ten bins.

    "null ECE" is the mean ECE of perfectly calibrated probabilities on the same number of pairs.
    """
    best = pd.DataFrame([model.candidates(typed, limit=1).iloc[0] for typed in pairs[:, 0]])
    predicted = best["probability"].where(best["word"].notna(), 0).to_numpy()
    is_correct = best["word"].to_numpy(object) == pairs[:, 1]
    simulated = np.random.default_rng(0).random((1000, len(pairs))) < predicted
    return {
        "pairs": name,
        "n": len(pairs),
        "predicted": predicted.mean(),
        "accuracy": is_correct.mean(),
        "ECE": compute_calibration_error(predicted, is_correct),
        "null ECE": np.mean([compute_calibration_error(predicted, outcomes) for outcomes in simulated]),
    }


def single_words():
    counts = dict(read_rows("word_counts"))
    train = read_rows("train_pairs")
    test = read_rows("test_pairs")
    model = SpellingCorrector().fit(counts, train)
    untrained = SpellingCorrector().fit(counts)
    symspell = build_symspell(counts)
    corrections = {
        "SpellingCorrector": model.correct_many(test[:, 0]),
        "SpellingCorrector, no pairs": untrained.correct_many(test[:, 0]),
        "symspellpy": symspell(test[:, 0]),
        "Norvig": [correct_with_norvig(counts, word) for word in test[:, 0]],
    }
    print_table(
        "Test pairs",
        [{"corrector": name, "accuracy": np.mean(test[:, 1] == corrections[name])} for name in corrections],
    )

    # The constants were fitted to the other half of the intended words.
    tuning = is_for_tuning(train)
    held_out = train[~tuning]
    partly_trained = SpellingCorrector().fit(counts, train[tuning])
    ordinary = is_ordinary(held_out, counts)
    unlisted = ~is_listed(held_out[:, 0], counts)
    # Severity depends on the intended word. Apparent severity, based on the correction, does not.
    corrected = np.column_stack([held_out[:, 0], partly_trained.correct_many(held_out[:, 0])])
    appears_severe = ~is_ordinary(corrected, counts) | (corrected[:, 0] == corrected[:, 1])
    populations = {
        "ordinary": ordinary,
        "ordinary, intended word listed": ordinary & is_listed(held_out[:, 1], counts),
        "severe": unlisted & ~ordinary,
        "ordinary and severe": unlisted,
        "far from any correction": unlisted & appears_severe,
    }
    table = [
        evaluate_calibration("test", model, test),
        evaluate_calibration("test, fitted without pairs", untrained, test),
    ]
    for name, members in populations.items():
        weights = compute_word_weights(held_out)[members]
        sample = np.random.default_rng(0).choice(held_out[members], 1000, p=weights / weights.sum())
        table.append(evaluate_calibration(f"held out: {name}", partly_trained, sample))
    print_table("Calibration", table)

    speeds = []
    for name, words in {"test": test[:, 0], "training": train[::4, 0], "listed words": counts}.items():
        distinct = list(dict.fromkeys(words))
        bayes_nb_seconds, peer_seconds = measure_seconds(
            partial(model.correct_many, distinct), partial(symspell, distinct)
        )
        speeds.append(
            {
                "words": name,
                "per second": int(len(distinct) / bayes_nb_seconds),
                "x symspellpy": peer_seconds / bayes_nb_seconds,
            }
        )
    print_table("correct_many on distinct words (OMP_NUM_THREADS=1 for one core)", speeds)
    print_table("Fitting", [{"seconds": measure_seconds(lambda: SpellingCorrector().fit(counts, train))[0]}])


def running_text():
    """Measure `correct_text` on edited English, and on each test misspelling inserted into a paragraph.

    "word by word" applies `correct` to the same words, which assumes that every unlisted word is misspelt.
    """
    counts = dict(read_rows("word_counts"))
    train = read_rows("train_pairs")
    test = read_rows("test_pairs")
    paragraphs = extract_paragraphs(topics.values())
    rng = np.random.default_rng(0)
    model = SpellingCorrector().fit(counts, train)
    untrained = SpellingCorrector().fit(counts)
    symspell = build_symspell(counts)

    def correct_word_by_word(correct_many, text):
        words = [word[0] for word in find_words(text)]
        queries = [word.lower() for word in words if is_correctable(word)]
        corrections = dict(zip(queries, correct_many(queries), strict=True))
        return [corrections[word.lower()] if is_correctable(word) else word.lower() for word in words]

    def correct_as_text(corrector, text):
        return [word[0].lower() for word in find_words(corrector.correct_text(text))]

    contexts = [[word[0] for word in find_words(text)] for text in rng.choice(paragraphs, len(test))]
    positions = [rng.integers(1, len(context)) for context in contexts]
    sentences = [
        " ".join([*context[:position], typed, *context[position:]])
        for context, position, typed in zip(contexts, positions, test[:, 0], strict=True)
    ]
    original = np.array([word[0].lower() for text in paragraphs for word in find_words(text)])
    table = []
    for name, correct in {
        "correct_text": partial(correct_as_text, model),
        "correct_text, no pairs": partial(correct_as_text, untrained),
        "word by word": partial(correct_word_by_word, model.correct_many),
        "symspellpy": partial(correct_word_by_word, symspell),
    }.items():
        changed = np.sum(np.concatenate([correct(text) for text in paragraphs]) != original)
        fixed_proportion = np.mean(
            test[:, 1]
            == [correct(text)[position] for text, position in zip(sentences, positions, strict=True)]
        )
        table.append(
            {
                "corrector": name,
                "changed": changed,
                "proportion": changed / len(original),
                "fixed": fixed_proportion,
            }
        )
    print_table(f"{len(original):,} words of pydoc_data, and {len(test)} misspellings", table)

    text = "\n\n".join(paragraphs)
    bayes_nb_seconds, peer_seconds = measure_seconds(
        partial(model.correct_text, text), partial(correct_word_by_word, symspell, text)
    )
    print_table(
        "correct_text on all of it",
        [
            {
                "words per second": int(len(original) / bayes_nb_seconds),
                "x symspellpy": peer_seconds / bayes_nb_seconds,
            }
        ],
    )


if __name__ == "__main__":
    run_benchmarks(single_words, running_text)
