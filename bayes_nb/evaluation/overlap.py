"""Which of some rows a model was trained on, where they are not exactly its training rows."""

import numpy as np
from scipy.special import betainc

from bayes_nb.analysis.out_of_sample import hash_rows
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import ReservoirSample, merge_diagnostic_samples
from bayes_nb.fit import Fit
from bayes_nb.schema.observations import may_have_frequencies

_SIGNIFICANCE_LEVEL = 1e-4
MAX_SCREENED_ROW_COUNT = 5_000


def get_training_sample(fit: Fit) -> ReservoirSample | None:
    """Return the real training rows that `fit` holds, or None, as for a loaded model."""
    if fit.sample is not None:
        return None if fit.sample.has_synthetic_rows else fit.sample
    design = fit.statistics.design
    return (
        merge_diagnostic_samples(design.diagnostic_samples) if design and design.diagnostic_samples else None
    )


def find_training_rows(data: Dataset, training: Dataset, fit: Fit) -> np.ndarray:
    """Return a mask of the rows of `data` that equal one of `training`; all False if chance explains them.

    Discrete rows also agree by chance. By Good and Turing's estimate, a new row has predictors that occur
    once in `training` with probability 2 × (the number that occur twice) / (the number of training rows).
    """
    predictor_hashes, hashes = hash_rows(training.reindex_classes(data.classes), fit)
    is_counted = may_have_frequencies(training.weights, fit.settings.repeat_rule)
    patterns = np.unique(predictor_hashes, return_inverse=True)[1]
    counts = np.bincount(patterns, np.ceil(training.weights) if is_counted else None)
    screened = data[:: -(-len(data) // MAX_SCREENED_ROW_COUNT)]
    match_count = np.isin(hashes[counts[patterns] == 1], hash_rows(screened, fit)[1]).sum()
    # Given their total, the matches are binomial with this probability, and the pairs are the rest.
    screened_count = screened.weights.sum() if is_counted else len(screened)
    match_probability = 2 * screened_count / (2 * screened_count + counts.sum())
    p_value = betainc(match_count, (counts == 2).sum() + 1, match_probability) if match_count else 1
    if p_value > _SIGNIFICANCE_LEVEL:
        return np.zeros(len(data), dtype=bool)
    return np.isin(hash_rows(data, fit)[1], hashes)
