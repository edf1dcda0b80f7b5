"""The noisy-channel model: a Dirichlet over words and the error model, combined by Bayes' rule.

There are three hypotheses for a typed word, each with a log score:

- It is a correctly spelt listed word: log P(word) plus the log odds against an error.
- It is a misspelling of a listed word: log P(intended | error) + power * log P(typed | intended), minus a
  cost for each change to the word's outline (first sound, last letter and consonant sequence), which a model
  of independent segments cannot represent.
- None of these. Its probability rises as the score of the best correction falls. It also rises with the
  probability of the other candidates, which indicates similar words that the list or the search omits.

Running text has a fourth, which is added to "none of these": the word is correct but unlisted.

benchmarks/spelling_constants.py fits the likelihood powers, the costs and the odds below to English
misspellings. FREQUENCY_POWER and HALF_TRAINED_PAIR_COUNT are approximate values that it holds fixed.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayes_nb.numerics import dirichlet
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.threads import map_in_threads
from bayes_nb.spelling import new_words
from bayes_nb.spelling.edits import (
    LATTICE_SHAPE,
    EditCounts,
    EditTable,
    SegmentedWords,
    compare_outlines,
    compute_likelihood,
    find_best_alignment,
)
from bayes_nb.spelling.letters import MAX_WORD_LENGTH, compute_segment_keys, encode_words
from bayes_nb.spelling.search import CandidateIndex, build_index, find_candidates

# Rare words are misspelt more often, so P(intended | error) is proportional to this power of P(intended).
FREQUENCY_POWER = 0.5
# The likelihood's power grows with the number of pairs, since the prior alone is overconfident.
UNTRAINED_POWER = 0.67
TRAINED_POWER = 0.93
HALF_TRAINED_PAIR_COUNT = 1000
# Misspellings rarely change the first sound, the last letter or the consonant sequence.
OUTLINE_COSTS = (2.5, 0.6, 1.22)
# The log odds of the best correction against "none of these" are linear in its score and the typed length.
ODDS_BASE = 8.47
ODDS_PER_SCORE = 0.59
ODDS_PER_LETTER = 0.46
# The probability of unscored words, relative to that of all corrections other than the best.
UNSCORED_MASS_RATIO = 0.34
DRAW_COUNT = 2000
BATCH_SIZE = 128  # words per thread pool task


class Event(NamedTuple):
    """One outcome of one of the model's Dirichlets."""

    distribution: int
    total: float
    outcome: int
    concentration: float


@dataclass(frozen=True, eq=False)
class NoisyChannel:
    """The fitted state of a corrector. Words are case-folded, and sorted by decreasing count.

    `normalized` is True if the words were processed by `text.normalization`, and `expects_new_words` if the
    model assigns probability to unlisted words. Either is False only in a model loaded from an old file.
    """

    words: np.ndarray = field(default_factory=partial(np.zeros, 0, object))
    counts: np.ndarray = field(default_factory=partial(np.zeros, 0))
    alpha: float = 1.0
    edits: EditCounts = field(default_factory=EditCounts)
    pair_count: int = 0
    normalized: bool = True
    expects_new_words: bool = True

    def add_observations(
        self, word_counts: Mapping[str, float], pairs: Sequence[tuple[str, str]], alpha: float
    ) -> NoisyChannel:
        """Return a model with these word counts and (typed, intended) pairs added, and its tables built."""
        merged = Counter(dict(zip(self.words, self.counts.tolist(), strict=True)))
        merged.update(word_counts)
        if not merged:
            raise ValueError("word_counts contains no words.")
        words = sorted(merged, key=lambda word: (-merged[word], word))
        edits = self.edits.add_pairs(*map(encode_words, zip(*pairs, strict=True))) if pairs else self.edits
        counts = np.array([merged[word] for word in words], float)
        pair_count = self.pair_count + len(pairs)
        model = replace(
            self,
            words=np.array(words, object),
            counts=counts,
            alpha=alpha,
            edits=edits,
            pair_count=pair_count,
        )
        _ = (model._index, model._index_by_word, model._log_frequencies, model._log_priors, edits.table)
        return model

    def check_fields(self) -> NoisyChannel:
        """Raise ValueError unless the fields, which may come from a file, satisfy the kernels' invariants."""
        words = self.words
        counts = self.counts
        if (
            words.dtype != object
            or counts.dtype != np.float64
            or not words.shape == counts.shape == (len(words),)
        ):
            raise ValueError("the words and their counts have an invalid dtype or shape")
        if not all(isinstance(word, str) and 0 < len(word) <= MAX_WORD_LENGTH for word in words):
            raise ValueError(f"a word is not a string of 1 to {MAX_WORD_LENGTH} characters")
        if not 0 < len(self._index_by_word) == len(words):
            raise ValueError("the word list is empty or has duplicates")
        with np.errstate(all="ignore"):
            is_sorted = (np.diff(counts, append=0) <= 0).all()
            if not (is_sorted and self.alpha > 0 and np.isfinite(self._log_frequencies).all()):
                raise ValueError("the counts of words are out of range or out of order")
        if not 0 <= self.pair_count < 2**53:
            raise ValueError("the number of pairs is out of range")
        self.edits.check_arrays()
        return self

    def __contains__(self, word: str) -> bool:
        return word in self._index_by_word

    def find_corrections(
        self, words: Sequence[str], error_rate: float, plausible_odds: float, overwhelming_odds: float
    ) -> dict[str, tuple[str, float]]:
        """Return the best correction and its score, for each word where it reaches the required odds."""
        word_indices = np.array([self._index_by_word.get(word, -1) for word in words], np.intp)
        lengths = np.fromiter(map(len, words), np.intp, len(words))
        thresholds = np.where(
            word_indices >= 0,
            self._log_frequencies[word_indices]
            + _compute_log_odds_against(error_rate)
            + np.log(overwhelming_odds),
            (np.log(plausible_odds) - _compute_log_odds_over_none(0.0, lengths)) / ODDS_PER_SCORE,
        )
        query_indices = np.flatnonzero(thresholds < self._log_priors[0])
        queries = np.array(words, object)
        best = np.full(len(words), -1)
        scores = np.empty(len(words))

        def search_batch(batch: np.ndarray) -> None:
            typed = self.edits.segment_typed_words(encode_words(queries[batch]))
            best[batch], scores[batch] = _find_best_candidates(
                *self._search_tables, typed, word_indices[batch], thresholds[batch]
            )

        batch_starts = range(0, len(query_indices), BATCH_SIZE)
        map_in_threads(search_batch, [query_indices[start : start + BATCH_SIZE] for start in batch_starts])
        has_correction = best >= 0
        corrections = zip(self.words[best[has_correction]], scores[has_correction], strict=True)
        return dict(zip(queries[has_correction], corrections, strict=True))

    def compute_text_log_odds(
        self, words: Sequence[str], scores: np.ndarray, case_factors: np.ndarray, error_rate: float
    ) -> np.ndarray:
        """Return the log odds of each unlisted word's best correction against all other hypotheses."""
        lengths = np.fromiter(map(len, words), np.intp, len(words))
        log_new = new_words.NEW_BASE + new_words.NEW_PER_LETTER * lengths + np.log(case_factors)
        log_spelling = self._letter_model.compute_log_probabilities(encode_words(words))
        log_new += new_words.NEW_LETTER_MODEL_POWER * log_spelling
        derived_rates = np.exp(new_words.LOG_DERIVED_RATES)
        derived_probability = self._compute_base_word_probabilities(words) @ derived_rates
        log_correct = np.log(np.exp(log_new) + derived_probability) + _compute_log_odds_against(error_rate)
        return -np.logaddexp(log_correct - scores, -_compute_log_odds_over_none(scores, lengths))

    def compute_posterior(
        self, word: str, error_rate: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the candidates, their probabilities followed by that of "none of these", and draws."""
        typed = self.edits.segment_typed_words(encode_words([word]))
        typed_index = self._index_by_word.get(word, -1)
        last_query = np.full(len(self.words), -1, np.int32)
        candidates = find_candidates(
            self._index, self._segments, self._log_priors, typed, 0, len(self.words), last_query
        )
        # A hypothesis is a list of events: the choice of a word, then the outcome of each of its segments.
        hypotheses = {
            word_index: [self._build_word_event(word_index), *steps]
            for word_index in candidates
            if word_index != typed_index and (steps := self._build_edit_events(word_index, typed))
        }
        misspelt = np.array(list(hypotheses), np.intp)
        if typed_index >= 0:
            hypotheses[typed_index] = [self._build_word_event(typed_index)]
        if not len(misspelt):
            certain = np.eye(1, len(hypotheses) + 1)
            return self.words[list(hypotheses)], certain[0], certain

        concentration, starts, event_counts, word_components = _collect_dirichlets(list(hypotheses.values()))
        # Added to FREQUENCY_POWER * log P(word), this gives log P(intended | error).
        log_normalizer = self._log_priors[0] - FREQUENCY_POWER * self._log_frequencies[0]
        costs = [
            _compute_outline_cost(compare_outlines(self._segments, word_index, typed, 0))
            for word_index in misspelt
        ]

        log_odds_correct = _compute_log_odds_against(error_rate)

        def compute_probabilities(log_parameters: np.ndarray) -> np.ndarray:
            log_frequency = log_parameters[:, word_components]
            scores = (
                FREQUENCY_POWER * log_frequency
                + log_normalizer
                + self._likelihood_power * (log_parameters @ event_counts.T - log_frequency)
            )
            scores[:, : len(misspelt)] -= costs
            best = scores[:, : len(misspelt)].max(axis=1)
            scores[:, len(misspelt) :] = log_frequency[:, len(misspelt) :] + log_odds_correct
            none_score = best - _compute_log_odds_over_none(best, len(word))
            probabilities = softmax(np.column_stack([scores, none_score]), axis=1)
            other_mass = np.sort(probabilities[:, : len(misspelt)])[:, :-1].sum(axis=1)
            probabilities[:, -1] += self.expects_new_words * UNSCORED_MASS_RATIO * other_mass
            return probabilities / probabilities.sum(axis=1, keepdims=True)

        point_estimate = compute_probabilities(np.log(dirichlet.compute_mean(concentration, starts))[None])[0]
        # The typed word also updates the parameters: draw a hypothesis, add its counts, then draw them.
        draw_counts = rng.multinomial(DRAW_COUNT, point_estimate)
        log_draws = [
            dirichlet.draw_log_probabilities(concentration + counts, rng, draw_count, starts)
            for counts, draw_count in zip([*event_counts, 0], draw_counts, strict=True)
            if draw_count
        ]
        return self.words[list(hypotheses)], point_estimate, compute_probabilities(np.concatenate(log_draws))

    def _compute_base_word_probabilities(self, words: Sequence[str]) -> np.ndarray:
        """Return P(intended | error) of each word's listed base words, as (words, derivation types)."""
        probabilities = np.zeros((len(words), len(new_words.LOG_DERIVED_RATES)))
        for row, word in enumerate(words):
            for derivation_type, bases in new_words.generate_derivations(word):
                if bases[0] in self and bases[-1] in self:
                    base_indices = [self._index_by_word[base] for base in bases]
                    probabilities[row, derivation_type] += np.exp(self._log_priors[base_indices].sum())
        return probabilities

    def _build_word_event(self, word_index: int) -> Event:
        return Event(-1, self._word_total, word_index, self.counts[word_index] + self.alpha)

    def _build_edit_events(self, word_index: int, typed: SegmentedWords) -> list[Event]:
        start, end = self._segments.starts[word_index : word_index + 2]
        intended_keys = compute_segment_keys(self._segments.letters[start:end])
        typed_keys = compute_segment_keys(typed.letters)
        totals = self.edits.table.totals[self._segments.table_indices[start:end]]
        alignment = find_best_alignment(self.edits.table, self._segments, word_index, typed, 0)
        return [
            Event(
                intended_keys[position - start, size],
                totals[position - start, size],
                typed_keys[typed_position, typed_size],
                concentration,
            )
            for position, size, typed_position, typed_size, concentration in alignment
        ]

    @property
    def _likelihood_power(self) -> float:
        trained = self.pair_count / (self.pair_count + HALF_TRAINED_PAIR_COUNT)
        return UNTRAINED_POWER + trained * (TRAINED_POWER - UNTRAINED_POWER)

    @property
    def _search_tables(self) -> tuple[CandidateIndex, EditTable, SegmentedWords, np.ndarray, float]:
        return (self._index, self.edits.table, self._segments, self._log_priors, self._likelihood_power)

    @cached_property
    def _index_by_word(self) -> dict[str, int]:
        return {word: word_index for word_index, word in enumerate(self.words)}

    @cached_property
    def _word_total(self) -> float:
        return (self.counts + self.alpha).sum()

    @cached_property
    def _log_frequencies(self) -> np.ndarray:
        """log P(word), for each listed word."""
        return np.log(dirichlet.compute_mean(self.counts + self.alpha))

    @cached_property
    def _log_priors(self) -> np.ndarray:
        """log P(intended | error), for each listed word."""
        return FREQUENCY_POWER * self._log_frequencies - logsumexp(FREQUENCY_POWER * self._log_frequencies)

    @cached_property
    def _segments(self) -> SegmentedWords:
        return self.edits.segment_intended_words(encode_words(self.words))

    @cached_property
    def _letter_model(self) -> new_words.LetterModel:
        return new_words.LetterModel.from_words(encode_words(self.words))

    @cached_property
    def _index(self) -> CandidateIndex:
        return build_index(self._segments)


def _collect_dirichlets(
    hypotheses: list[list[Event]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """Return the Dirichlets used by `hypotheses`, each with a final component for its other outcomes.

    The result is the concentrations, each distribution's start, the count of each component in each
    hypothesis, and the component of each hypothesis's word.
    """
    concentration: list[float] = []
    starts = []
    component_by_event = {}
    events = sorted({event for hypothesis in hypotheses for event in hypothesis})
    for (_, total), outcomes in groupby(events, key=lambda event: (event.distribution, event.total)):
        starts.append(len(concentration))
        for event in outcomes:
            component_by_event[event] = len(concentration)
            concentration.append(event.concentration)
        concentration.append(max(total - sum(concentration[starts[-1] :]), 1e-9 * total))
    components = [[component_by_event[event] for event in hypothesis] for hypothesis in hypotheses]
    event_counts = np.array(
        [np.bincount(indices, minlength=len(concentration)) for indices in components], float
    )
    return np.array(concentration), np.array(starts), event_counts, [indices[0] for indices in components]


def _compute_log_odds_against(rate: float) -> float:
    return np.log((1 - rate) / rate)


def _compute_log_odds_over_none(score: np.ndarray | float, length: np.ndarray | int) -> np.ndarray:
    return np.asarray(ODDS_BASE + ODDS_PER_SCORE * score + ODDS_PER_LETTER * length)


@kernel
def _compute_outline_cost(changes: tuple[bool, bool, bool]) -> float:
    first, last, consonants = changes
    return first * OUTLINE_COSTS[0] + last * OUTLINE_COSTS[1] + consonants * OUTLINE_COSTS[2]


@kernel
def _find_best_candidates(
    index: CandidateIndex,
    table: EditTable,
    words: SegmentedWords,
    log_prior: np.ndarray,
    power: float,
    typed: SegmentedWords,
    typed_indices: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each typed word's best-scoring other word above its threshold, or -1, and that score."""
    best = np.full(len(thresholds), -1)
    scores = thresholds.copy()
    last_query = np.full(len(log_prior), -1, np.int32)
    lattice = np.empty(LATTICE_SHAPE)
    word_limits = len(log_prior) - np.searchsorted(log_prior[::-1], thresholds)
    for query in range(len(thresholds)):
        for word in find_candidates(index, words, log_prior, typed, query, word_limits[query], last_query):
            if word != typed_indices[query]:
                changes = compare_outlines(words, word, typed, query)
                base_score = log_prior[word] - _compute_outline_cost(changes)
                min_likelihood = np.exp((scores[query] - base_score) / power)
                probability = compute_likelihood(
                    table, words, word, typed, query, min_likelihood, lattice, None
                )
                if probability > min_likelihood:
                    best[query] = word
                    scores[query] = base_score + power * np.log(probability)
    return best, scores
