"""Fits the constants of bayes_nb/spelling by maximum likelihood. It reads no test pair, and not `pydoc_data`.

The intended words are split in two. One half trains the error model. The pairs of the other half tune the
constants, weighted to represent typical spellers: see `compute_tuning_weights`.
"""

import ast
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, print_table, read_dataset, run_benchmarks
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_expit, log_softmax
from symspellpy.editdistance import DistanceAlgorithm, EditDistance

from bayes_nb import SpellingCorrector
from bayes_nb.spelling import model, new_words
from bayes_nb.spelling.edits import LATTICE_SHAPE, compare_outlines, compute_likelihood
from bayes_nb.spelling.letters import encode_words
from bayes_nb.spelling.search import MAX_CANDIDATE_COUNT, find_candidates
from bayes_nb.spelling.text import find_words, is_correctable

# The proportion of the misspellings fixed by `correct` that `correct_text` should also fix.
TARGET_RECALL = 0.93


def read_rows(name):
    return pd.read_csv(DATA_DIRECTORY / "spelling" / f"{name}.csv", keep_default_na=False).to_numpy(object)


def is_for_tuning(pairs):
    return np.array([zlib.crc32(intended.encode()) % 2 == 0 for intended in pairs[:, 1]])


def is_listed(words, counts):
    return np.array([word in counts for word in words])


def is_ordinary(pairs, counts):
    """Return a mask of the pairs whose typed word is unlisted, with at most one edit per three letters."""
    distance = EditDistance(DistanceAlgorithm.DAMERAU_OSA).compare
    near = [distance(typed, intended, len(intended) // 3) >= 0 for typed, intended in pairs]
    return np.array(near) & ~is_listed(pairs[:, 0], counts)


def compute_word_weights(pairs):
    """Return pair weights that sum to sqrt(n) for a word with n misspellings, since some have hundreds."""
    _, word, sizes = np.unique(pairs[:, 1], return_inverse=True, return_counts=True)
    return sizes[word] ** -0.5


def compute_tuning_weights(pairs, counts, severe_weight=0):
    """Return pair weights, scaled by `severe_weight` if not ordinary and 0.5 if the target is unlisted.

    Halving targets a coverage between this word list and a complete one, since a typed word does not reveal
    which applies.
    """
    severity_weight = np.where(is_ordinary(pairs, counts), 1, severe_weight)
    return severity_weight * compute_word_weights(pairs) * np.where(is_listed(pairs[:, 1], counts), 1, 0.5)


class CandidateFeatures(NamedTuple):
    """The inputs of the score, with shape (pairs, candidates) unless noted."""

    log_prior: np.ndarray  # -inf where there are fewer candidates
    log_likelihood: np.ndarray
    changes: np.ndarray  # (pairs, candidates, 3)
    length: np.ndarray  # (pairs,)
    truth: np.ndarray  # (pairs,): the correct candidate, or MAX_CANDIDATE_COUNT for none of these
    weight: np.ndarray  # (pairs,)
    pair_count: int


def compute_candidate_features(counts, training_pairs, pairs, weight):
    state = SpellingCorrector().fit(counts, training_pairs).state_
    index, table, words, prior, _ = state._search_tables
    typed = state.edits.segment_typed_words(encode_words(pairs[:, 0]))
    shape = (len(pairs), MAX_CANDIDATE_COUNT)
    log_prior = np.full(shape, -np.inf)
    log_likelihood = np.zeros(shape)
    changes = np.zeros((*shape, 3))
    truth = np.full(len(pairs), MAX_CANDIDATE_COUNT)
    last_query = np.full(len(prior), -1, np.int32)
    for row, intended in enumerate(pairs[:, 1]):
        for rank, word in enumerate(find_candidates(index, words, prior, typed, row, len(prior), last_query)):
            if probability := compute_likelihood(
                table, words, word, typed, row, 0.0, np.empty(LATTICE_SHAPE), None
            ):
                log_prior[row, rank] = prior[word]
                log_likelihood[row, rank] = np.log(probability)
                changes[row, rank] = compare_outlines(words, word, typed, row)
                if state.words[word] == intended:
                    truth[row] = rank
    columns = log_prior, log_likelihood, changes, np.array([len(word) for word in pairs[:, 0]]), truth, weight
    return CandidateFeatures(
        *(column[np.isfinite(log_prior).any(axis=1)] for column in columns), state.pair_count
    )


def compute_log_loss(features, untrained_power, trained_power, *costs_and_odds, unscored_ratio=0):
    *costs, base, per_score, per_letter = costs_and_odds
    trained = features.pair_count / (features.pair_count + model.HALF_TRAINED_PAIR_COUNT)
    power = untrained_power + trained * (trained_power - untrained_power)
    scores = features.log_prior + power * features.log_likelihood - features.changes @ costs
    best = scores.max(axis=1)
    none_score = best - (base + per_score * best + per_letter * features.length)
    other_mass = np.exp(np.sort(scores)[:, :-1] - none_score[:, None]).sum(axis=1)
    none_score += np.log1p(unscored_ratio * other_mass)
    log_posterior = log_softmax(np.column_stack([scores, none_score]), axis=1)
    return -np.average(log_posterior[np.arange(len(best)), features.truth], weights=features.weight)


def single_words():
    counts = dict(read_rows("word_counts"))
    train = read_rows("train_pairs")
    tuning = is_for_tuning(train)
    weight = compute_tuning_weights(train, counts) * tuning
    used = weight > 0
    feature_sets = [
        compute_candidate_features(counts, training_pairs, train[used], weight[used])
        for training_pairs in (None, train[~tuning])
    ]
    fitted = minimize(
        lambda x: sum(compute_log_loss(features, *x) for features in feature_sets), [1, 1, 0, 0, 0, 0, 0, 0]
    ).x

    # The last constant changes no correction, and is fitted with the severe misspellings too.
    used = tuning & ~is_listed(train[:, 0], counts)
    weight = compute_tuning_weights(train, counts, severe_weight=0.5)[used]
    feature_sets = [
        compute_candidate_features(counts, training_pairs, train[used], weight)
        for training_pairs in (None, train[~tuning])
    ]
    unscored_ratio = minimize_scalar(
        lambda x: sum(compute_log_loss(features, *fitted, unscored_ratio=x) for features in feature_sets),
        bounds=(0, 5),
    ).x

    current_values = {name: getattr(model, name) for name in ("UNTRAINED_POWER", "TRAINED_POWER")}
    current_values |= {f"OUTLINE_COSTS[{index}]": cost for index, cost in enumerate(model.OUTLINE_COSTS)}
    current_values |= {
        name: getattr(model, name) for name in ("ODDS_BASE", "ODDS_PER_SCORE", "ODDS_PER_LETTER")
    }
    current_values["UNSCORED_MASS_RATIO"] = model.UNSCORED_MASS_RATIO
    table = {
        "constant": list(current_values),
        "fitted": [*fitted, unscored_ratio],
        "current": list(current_values.values()),
    }
    print_table(f"Constants from {used.sum()} pairs", table, digits=2)


def extract_paragraphs(texts):
    """Return the distinct paragraphs of plain-text documentation, without code, tables or headings."""
    paragraphs = (part for text in texts for part in re.split(r"\n\s*\n", text))
    plain = (" ".join(part.split()) for part in paragraphs if not part.startswith(" ") and ">>>" not in part)
    return [part for part in dict.fromkeys(plain) if part.endswith(".") and part.count(" ") >= 8]


def load_edited_english():
    """Return the docstrings of Python's top-level modules, and film reviews."""
    trees = (ast.parse(path.read_bytes()) for path in sorted(Path(ast.__file__).parent.glob("*.py")))
    documented = ast.Module, ast.ClassDef, ast.FunctionDef
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, documented))
    return (
        extract_paragraphs(ast.get_docstring(node) or "" for node in nodes)
        + read_dataset("text/rt_polarity")[0]["text"].tolist()
    )


def running_text():
    """Fit the odds of a misspelling that `correct` fixes against a correct word that it changes.

    A word's weight is the square root of its count. The odds are then shifted to reach TARGET_RECALL.
    """
    counts = dict(read_rows("word_counts"))
    train = read_rows("train_pairs")
    tuning = is_for_tuning(train)
    corrector = SpellingCorrector()
    state = corrector.fit(counts, train[~tuning]).state_
    pairs = train[tuning & is_ordinary(train, counts)]
    tokens = (word[0] for text in load_edited_english() for word in find_words(text))
    correct_counts = Counter(
        word for word in tokens if word.islower() and is_correctable(word) and word not in state
    )
    best = corrector._find_corrections(state, [*pairs[:, 0], *correct_counts])
    is_fixed = np.array([typed in best and best[typed][0] == intended for typed, intended in pairs])
    changed = [word for word in correct_counts if word in best]

    words = [*pairs[is_fixed, 0], *changed]
    is_misspelt = np.arange(is_fixed.sum() + len(changed)) < is_fixed.sum()
    weights = np.append(
        compute_word_weights(pairs)[is_fixed], np.sqrt([correct_counts[word] for word in changed])
    )
    weights /= np.bincount(is_misspelt, weights)[is_misspelt.astype(int)]
    scores = np.array([best[word][1] for word in words]) + np.log(
        corrector.error_rate / (1 - corrector.error_rate)
    )
    spelling = [
        np.ones(len(words)),
        list(map(len, words)),
        state._letter_model.compute_log_probabilities(encode_words(words)),
    ]
    spelling = np.transpose(spelling)
    bases = state._compute_base_word_probabilities(words)

    def compute_log_odds(constants):
        return scores - np.log(np.exp(spelling @ constants[:3]) + bases @ np.exp(constants[3:]))

    signs = np.where(is_misspelt, 1, -1)
    fitted = minimize(
        lambda constants: -weights @ log_expit(signs * compute_log_odds(constants)), [-9, -1, 0, -9, -9, -3]
    ).x
    threshold = np.quantile(
        compute_log_odds(fitted)[is_misspelt],
        1 - TARGET_RECALL,
        weights=weights[is_misspelt],
        method="inverted_cdf",
    )
    fitted[[0, 3, 4, 5]] += threshold - np.log(corrector.plausible_odds)
    current_values = {
        name: getattr(new_words, name) for name in ("NEW_BASE", "NEW_PER_LETTER", "NEW_LETTER_MODEL_POWER")
    }
    current_values |= {
        f"LOG_DERIVED_RATES[{index}]": rate for index, rate in enumerate(new_words.LOG_DERIVED_RATES)
    }
    table = {"constant": list(current_values), "fitted": fitted, "current": list(current_values.values())}
    print_table(f"Constants from {is_fixed.sum()} pairs and {len(changed)} correct words", table, digits=2)


if __name__ == "__main__":
    run_benchmarks(single_words, running_text)
