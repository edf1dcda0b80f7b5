"""The mixture model for rows with missing values.

Weights and corrections are fitted to complete rows, where a column's weight is reduced if another is
redundant with it. Without the other, that is wrong. So each class is also a mixture of subclasses, within
which the columns are nearly independent. A mixture marginalizes missing values exactly, and its weight in a
prediction grows with the expected evidence that is missing.

References
----------
Lowd and Domingos (2005). Naive Bayes models for probability estimation. ICML.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, check_sources, check_statistics, require_valid
from bayes_nb.model.factor import Factor
from bayes_nb.numerics.rows import sum_by_index
from bayes_nb.numerics.softmax import add_row, softmax
from bayes_nb.numerics.special import divide_safely, log_nonnegative
from bayes_nb.priors import MEstimate, Priors

_PRIOR_ROW_COUNT = 0.25
_BORROWED_ROW_COUNT = 0.5  # each subclass is smoothed by so many average rows of its class
_WHOLE_CLASS_WEIGHT = 0.05  # the mixture weight of the undivided class
_DISCOUNT_POWER = 0.1  # scores are divided by this power of the value count, for the remaining dependence
_MIN_VARIANCE = 0.25  # a variance of the log odds so small that the mixture would add mostly noise
_MIN_WEIGHT = 0.01  # a smaller weight is not worth computing


@dataclass(frozen=True, eq=False)
class Subclasses:
    """The statistics of the `whole` classes, and of their `parts`, whose classes are in `parents`.

    `variances` are those of each column's term in the calibrated log odds. `weights` has one for each
    encoding, as a number's weight is split between its family and a histogram.
    """

    whole: TableStatistics
    parts: TableStatistics
    parents: np.ndarray
    variances: np.ndarray
    weights: np.ndarray

    def compute_weight(self, is_absent: np.ndarray) -> np.ndarray:
        """Return the mixture's weight in each prediction, from the mask `is_absent`, (rows, width)."""
        missing_variance = is_absent @ self.variances
        # The root is how far a term of that variance would have moderated the log odds (MacKay 1992).
        additive_weight = (1 - missing_variance / (self.variances.sum() + _MIN_VARIANCE)) / np.sqrt(
            1 + np.pi / 8 * missing_variance
        )
        return np.clip(1 - additive_weight / (1 - _MIN_WEIGHT), 0, 1)

    def compute_scores(self, table: Table, value_counts: np.ndarray) -> np.ndarray:
        """Return log p(observed values | class) up to a constant in each row, (rows, classes)."""
        factors, parents, log_weights = self._mixture

        def score_chunk(rows: slice) -> np.ndarray:
            part = table[rows].enable_cache()
            scores = [
                factor.posterior.compute_log_predictive(factor.encoding.encode_cached(part))
                for factor in factors
            ]
            total = np.tensordot(self.weights, scores, 1)
            total *= np.maximum(value_counts[rows, None], 1) ** -_DISCOUNT_POWER
            return sum_by_index(parents, softmax(add_row(total, log_weights)).T, len(self.whole.classes)).T

        return np.log(np.vstack([score_chunk(rows) for rows in table.split_rows(len(parents))]) + 1e-300)

    @cached_property
    def _mixture(self) -> tuple[list[Factor], np.ndarray, np.ndarray]:
        """The factors with a row for each class and subclass; each row's class; and its log weight in it."""
        class_count = len(self.whole.classes)
        sizes = self.parts.class_counts
        parents = np.append(np.arange(class_count), self.parents)
        borrowed = divide_safely(_BORROWED_ROW_COUNT, self.whole.class_counts[self.parents])
        smoothed = {
            encoding: sums.map(lambda values: values[parents]).scale_weights(
                np.append(np.ones(class_count), borrowed)[:, None]
            )
            + parts.map(lambda values: np.pad(values, [(class_count, 0), (0, 0)]))
            for (encoding, sums), parts in zip(
                self.whole.by_encoding.items(), self.parts.by_encoding.values(), strict=True
            )
        }
        components = replace(self.whole, classes=np.arange(len(parents)))
        priors = Priors(MEstimate(_PRIOR_ROW_COUNT))
        factors = [
            Factor.from_statistics("", encoding, sums, components, priors)
            for encoding, sums in smoothed.items()
        ]
        divided_sizes = np.bincount(self.parents, sizes, class_count)
        mixture_weights = (
            np.where(divided_sizes > 0, _WHOLE_CLASS_WEIGHT, 1),
            (1 - _WHOLE_CLASS_WEIGHT) * divide_safely(sizes, divided_sizes[self.parents]),
        )
        return factors, parents, log_nonnegative(np.concatenate(mixture_weights))

    def add_rows(self, classes: np.ndarray, class_indices: np.ndarray, data: Dataset | None) -> Subclasses:
        """Return the mixture for `classes`, with its own at `class_indices`. `data` adds to `whole` alone."""
        return replace(self, whole=self.whole.add_rows(classes, data), parents=class_indices[self.parents])

    def validate(self, statistics: TableStatistics) -> None:
        whole = self.whole
        parts = self.parts
        class_count = len(statistics.classes)
        for part in (whole, parts):
            check_statistics(part)
            check_sources(part.by_encoding, statistics.width)
        sizes = [
            [(type(encoding), encoding.layout.size) for encoding in part.by_encoding]
            for part in (whole, parts)
        ]
        require_valid(
            len(whole.classes) == class_count and sizes[0] and sizes[0] == sizes[1], "the subclasses"
        )
        check_array(
            self.parents, "the classes of the subclasses", "i", parts.classes.shape, 0, class_count - 1
        )
        check_array(self.weights, "the weights of the subclasses", "f", (len(sizes[0]),), 0)
        check_array(self.variances, "the variances of the columns", "f", (statistics.width,), 0)
