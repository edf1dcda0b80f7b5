"""The public spelling corrector: validates input, and preserves its case and punctuation."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayes_nb import storage
from bayes_nb.files.atomic import FilePath
from bayes_nb.spelling.letters import MAX_WORD_LENGTH
from bayes_nb.spelling.model import NoisyChannel
from bayes_nb.spelling.text import (
    compute_case_bayes_factors,
    find_words,
    is_correctable,
    match_case,
    to_lookup_form,
)

if TYPE_CHECKING:
    import pandas as pd

type WordCounts = Mapping[str, float] | str
type Pairs = Iterable[tuple[str, str]]


class SpellingCorrector(BaseEstimator):
    """Finds the intended word, by Bayes' rule over a word list and an error model.

    Parameters
    ----------
    alpha : float, default 1
        The Dirichlet pseudo-count that fitting adds to every listed word.
    error_rate : float, default 0.01
        The proportion of words that are misspelt. It weighs a listed word against its neighbours and, in
        `correct_text`, a misspelling against a correct but unlisted word.
    plausible_odds : float, default 0.25
        An unlisted word is replaced if its best candidate has these odds against "none of these",
        excluding the probability that the other candidates add to that hypothesis.
    overwhelming_odds : float, default 20
        A listed word is replaced if another has these odds against it.
    random_state : int, numpy.random.Generator or None, default 0
        Seeds the posterior draws for the intervals of `candidates`.

    Attributes
    ----------
    state_ : NoisyChannel
        The counts of words and of edits.

    References
    ----------
    Kernighan, Church and Gale (1990), "A spelling correction program based on a noisy channel model".

    Brill and Moore (2000), "An improved error model for noisy channel spelling correction".

    Examples
    --------
    >>> from bayes_nb import SpellingCorrector
    >>> corrector = SpellingCorrector().fit({"the": 5000, "is": 900, "fine": 60, "spelling": 20})
    >>> corrector.correct_text("Teh speling is fine.")
    'The spelling is fine.'
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        error_rate: float = 0.01,
        plausible_odds: float = 0.25,
        overwhelming_odds: float = 20.0,
        random_state: int | np.random.Generator | None = 0,
    ) -> None:
        self.alpha = alpha
        self.error_rate = error_rate
        self.plausible_odds = plausible_odds
        self.overwhelming_odds = overwhelming_odds
        self.random_state = random_state

    def fit(self, word_counts: WordCounts, misspellings: Pairs | None = None) -> Self:
        """Learn the word list, the word frequencies and the error model.

        Parameters
        ----------
        word_counts : mapping of str to float, or str
            Each word with its count, or a text in which to count them.
        misspellings : iterable of (str, str), optional
            Pairs of (typed, intended). They train the error model, and add no word to the list.

        Returns
        -------
        SpellingCorrector
            This corrector, with any previous fit discarded.

        Examples
        --------
        >>> from bayes_nb import SpellingCorrector
        >>> SpellingCorrector().fit("The cat sat on the mat.").correct("teh")
        'the'
        """
        return self._update_state(NoisyChannel(), word_counts, misspellings)

    def partial_fit(self, word_counts: WordCounts | None = None, misspellings: Pairs | None = None) -> Self:
        """Add words, pairs or both. The result equals one fit on all the data.

        Parameters
        ----------
        word_counts : mapping of str to float, or str, optional
            More counts of words, or a text in which to count them.
        misspellings : iterable of (str, str), optional
            More pairs of (typed, intended).

        Returns
        -------
        SpellingCorrector
            This corrector.

        Examples
        --------
        >>> from bayes_nb import SpellingCorrector
        >>> corrector = SpellingCorrector().fit({"fine": 60, "phone": 40})
        >>> corrector.correct("fone")
        'fine'
        >>> pairs = [("foto", "photo"), ("fysics", "physics"), ("frase", "phrase")]
        >>> corrector.partial_fit(misspellings=pairs).correct("fone")
        'phone'
        """
        state = getattr(self, "state_", NoisyChannel())
        return self._update_state(state, {} if word_counts is None else word_counts, misspellings)

    def correct(self, word: str) -> str:
        """Return the most probable intended word. An unlisted word is assumed to be misspelt.

        Parameters
        ----------
        word : str
            One word, as it was typed.

        Returns
        -------
        str
            The correction in the case of `word`, or `word` itself if no candidate reaches the required odds.

        Examples
        --------
        >>> from bayes_nb import SpellingCorrector
        >>> SpellingCorrector().fit({"spelling": 20, "spewing": 2}).correct("Speling")
        'Spelling'
        """
        return self.correct_many([word])[0]

    def correct_many(self, words: Iterable[str]) -> list[str]:
        """Apply `correct` to each word, much faster than a loop.

        Parameters
        ----------
        words : iterable of str
            The words, as they were typed.

        Returns
        -------
        list of str
            One result for each word, in the same order.

        Examples
        --------
        >>> from bayes_nb import SpellingCorrector
        >>> SpellingCorrector().fit({"the": 5000, "fine": 60}).correct_many(["teh", "fine", "qqqq"])
        ['the', 'fine', 'qqqq']
        """
        state = self._get_validated_state()
        if isinstance(words, str):
            raise TypeError("correct_many takes a list of words. For a string, use correct or correct_text.")
        words = list(words)
        forms = [to_lookup_form(word, state.normalized) for word in words]
        corrections = self._find_corrections(state, forms)
        return [
            match_case(word, corrections[form][0]) if form in corrections else word
            for word, form in zip(words, forms, strict=True)
        ]

    def correct_text(self, text: str) -> str:
        """Correct running text, in which most words are correct even if they are unlisted.

        Capitals inside a sentence, a regular English inflection of a listed word, and letter sequences
        typical of listed words are all evidence that an unlisted word is correct.

        Parameters
        ----------
        text : str
            Sentences, with their capitals.

        Returns
        -------
        str
            The text with its misspelt words replaced. Case, spacing, punctuation, numbers and URLs are
            preserved.

        Examples
        --------
        >>> from bayes_nb import SpellingCorrector
        >>> corrector = SpellingCorrector().fit({"the": 5000, "per": 90, "result": 40, "of": 3000})
        >>> corrector.correct_text("Teh results of the PCR")
        'The results of the PCR'
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, not {type(text).__name__}.")
        state = self._get_validated_state()
        words = list(find_words(text, state.normalized))
        surface_forms = [word[0] for word in words]
        form_by_word = {
            word: to_lookup_form(word, state.normalized)
            for word in set(surface_forms)
            if is_correctable(word)
        }
        forms = [form_by_word.get(word, "") for word in surface_forms]
        corrections = self._find_corrections(state, forms)
        is_replaced = np.array([form in corrections for form in forms], bool)
        is_listed = np.array([form in state for form in forms], bool)
        if state.expects_new_words and len(unlisted := np.flatnonzero(is_replaced & ~is_listed)):
            typed = [forms[index] for index in unlisted]
            scores = np.array([corrections[form][1] for form in typed])
            case_factors = compute_case_bayes_factors(words, is_listed)[unlisted]
            log_odds = state.compute_text_log_odds(typed, scores, case_factors, self.error_rate)
            is_replaced[unlisted] = log_odds > math.log(self.plausible_odds)
        parts: list[str] = []
        copied_length = 0
        for index in np.flatnonzero(is_replaced):
            parts.append(text[copied_length : words[index].start()])
            parts.append(match_case(words[index][0], corrections[forms[index]][0]))
            copied_length = words[index].end()
        return "".join(parts) + text[copied_length:]

    def candidates(self, word: str, *, limit: int = 5, prob: float = 0.9) -> "pd.DataFrame":
        """Return the candidate corrections that `correct` considers, with their probabilities.

        Parameters
        ----------
        word : str
            One word, as it was typed.
        limit : int, default 5
            The maximum number of candidates. The others count as "none of these".
        prob : float, default 0.9
            The probability mass of each interval.

        Returns
        -------
        pandas.DataFrame
            A row for each candidate, best first, and a last row for "none of these". The columns are `word`
            (None in the last row), `probability`, which sums to 1, and `lower` and `upper`, the bounds of its
            equal-tailed credible interval.

        Examples
        --------
        >>> from bayes_nb import SpellingCorrector
        >>> corrector = SpellingCorrector().fit({"spelling": 20, "spewing": 2})
        >>> corrector.candidates("speling")["word"].tolist()
        ['spelling', 'spewing', None]
        """
        import pandas as pd

        state = self._get_validated_state()
        _check_between("prob", prob, 0, 1)
        if not isinstance(limit, Integral) or limit < 1:
            raise ValueError(f"limit must be an integer of at least 1, not {limit!r}.")
        rng = np.random.default_rng(self.random_state)
        words, point_estimate, draws = state.compute_posterior(
            to_lookup_form(word, state.normalized), self.error_rate, rng
        )
        order = np.argsort(-point_estimate[:-1], kind="stable")
        rows = np.vstack([point_estimate, draws])
        rows = np.column_stack([rows[:, order[:limit]], rows[:, -1] + rows[:, order[limit:]].sum(axis=1)])
        lower, upper = np.quantile(rows[1:], [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        names = pd.Series(
            [*(match_case(word, intended) for intended in words[order[:limit]]), None], dtype=object
        )
        return pd.DataFrame({"word": names, "probability": rows[0], "lower": lower, "upper": upper})

    def save(self, path: FilePath) -> None:
        """Write one file for `bayes_nb.load`. It stores word and edit counts, but no training pairs.

        Parameters
        ----------
        path : str or os.PathLike
            The output path. An existing file is replaced atomically.
        """
        state = self._get_validated_state()
        parameters = self.get_params()
        if not isinstance(self.random_state, Integral):  # a generator, whose draws differ each time anyway
            parameters["random_state"] = None
        storage.save_model(path, self, parameters, state)

    def _update_state(self, state: NoisyChannel, word_counts: WordCounts, misspellings: Pairs | None) -> Self:
        self._check_parameters()
        pairs = [] if misspellings is None else _read_pairs(misspellings, state.normalized)
        self.state_ = state.add_observations(
            _read_counts(word_counts, state.normalized), pairs, float(self.alpha)
        )
        return self

    def _find_corrections(self, state: NoisyChannel, forms: list[str]) -> dict[str, tuple[str, float]]:
        distinct = [form for form in dict.fromkeys(forms) if form]
        return state.find_corrections(distinct, self.error_rate, self.plausible_odds, self.overwhelming_odds)

    def _get_validated_state(self) -> NoisyChannel:
        check_is_fitted(self)
        self._check_parameters()
        return self.state_

    def _check_parameters(self) -> None:
        _check_between("error_rate", self.error_rate, 0, 1)
        for name in ("alpha", "plausible_odds", "overwhelming_odds"):
            _check_between(name, getattr(self, name), 0, math.inf)


def _check_between(name: str, value: float, low: float, high: float) -> None:
    if not isinstance(value, Real) or not low < value < high:
        raise ValueError(f"{name} must be a number above {low} and below {high}, not {value!r}.")


def _read_counts(word_counts: WordCounts, normalized: bool) -> dict[str, float]:
    if isinstance(word_counts, str):
        word_counts = Counter(word[0] for word in find_words(word_counts, normalized))
    if not hasattr(word_counts, "items"):
        raise TypeError(f"word_counts must map words to counts or be text, not {type(word_counts).__name__}.")
    counts: dict[str, float] = {}
    for word, count in word_counts.items():
        if not isinstance(count, Real) or not 0 <= float(count) < math.inf:
            raise ValueError(f"The count of {word!r} must be a finite number of at least 0, not {count!r}.")
        if form := to_lookup_form(word, normalized):
            counts[form] = counts.get(form, 0.0) + float(count)
    return counts


def _read_pairs(misspellings: Pairs, normalized: bool) -> list[tuple[str, str]]:
    pairs = []
    for row, pair in enumerate(misspellings):
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise TypeError(
                f"misspellings must contain (typed, intended) pairs, but item {row} is {pair!r:.80}."
            )
        typed, intended = (to_lookup_form(word, normalized) for word in pair)
        if not typed or not intended:
            raise ValueError(
                f"Both words of pair {row} need a letter and at most {MAX_WORD_LENGTH} characters."
            )
        if typed != intended:
            pairs.append((typed, intended))
    return pairs
