"""The model for rows with missing values.

Coefficients are fitted jointly, so a column is discounted if another is correlated with it. That is wrong
when the other is missing. So each class is also a mixture of subclasses, within which the columns are nearly
independent, and which can marginalize any values exactly (Lowd and Domingos 2005).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_nb.calibration.constants import MAX_BLOCK_SIZE, SUBCLASS_ROW_COUNT
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.disclosure import count_summarized_values, is_too_small
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.sketch import MIN_SUBCLASS_SIZE
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, check_sources, check_statistics
from bayes_nb.families.statistics import Statistics
from bayes_nb.model.factor import Factor
from bayes_nb.numerics.partition import partition_classes
from bayes_nb.numerics.rows import sum_by_index
from bayes_nb.numerics.softmax import add_row, softmax
from bayes_nb.numerics.special import divide_safely, log_nonnegative
from bayes_nb.priors import MEstimate, Priors


@dataclass(frozen=True, eq=False)
class Subclasses:
    """The `statistics` of subclasses, of which each belongs to a class in `parents`.

    `variances` has the variance that each column contributes to the log odds. `labels` has the subclass of
    each fitted row, and is not saved.
    """

    statistics: TableStatistics
    parents: np.ndarray
    variances: np.ndarray
    labels: np.ndarray | None = None

    @classmethod
    def from_rows(
        cls, encodings: list[Encoding], data: Dataset, points: np.ndarray, variances: np.ndarray
    ) -> Subclasses:
        """Divide the classes of `data` by the rows' `points`."""
        labels, parents = partition_classes(points, data.labels, MIN_SUBCLASS_SIZE, MAX_BLOCK_SIZE)
        divided = replace(data, classes=np.arange(len(parents)), labels=labels)
        statistics = TableStatistics.from_dataset(divided, encodings)
        pooled = {
            encoding: sums if encoding.has_levels else _pool_small_summaries(encoding, sums, divided, parents)
            for encoding, sums in statistics.by_encoding.items()
        }
        return cls(replace(statistics, by_encoding=pooled), parents, variances, labels)

    def add_classes(self, indices: np.ndarray, class_count: int, data: Dataset | None) -> Subclasses:
        """Move the classes to `indices`. Each class without a subclass gets one, of its rows in `data`."""
        parents = indices[self.parents]
        new_classes = np.setdiff1d(np.arange(class_count), parents)
        subclasses = np.arange(len(parents) + len(new_classes))
        statistics = self.statistics.expand_classes(subclasses)
        if data is not None and len(data := data[np.flatnonzero(np.isin(data.labels, new_classes))]):
            labels = len(parents) + np.searchsorted(new_classes, data.labels)
            statistics += statistics.recompute_statistics(replace(data, classes=subclasses, labels=labels))
        return replace(self, statistics=statistics, parents=np.append(parents, new_classes), labels=None)

    def compute_weights(self, is_absent: np.ndarray) -> np.ndarray:
        """Return the mixture's weight in each prediction, given which values are absent, (rows, columns)."""
        absent_variance = is_absent @ self.variances
        # The root is how far a term of that variance would have moderated the log odds (MacKay 1992).
        return 1 - (1 - absent_variance / max(self.variances.sum(), 1e-300)).clip(0) / np.sqrt(
            1 + np.pi / 8 * absent_variance
        )

    def compute_scores(self, table: Table, inclusions: list[np.ndarray], class_count: int) -> np.ndarray:
        """Return log p(present values | class) up to a row's constant. Each column is weighted by its r."""
        factors, log_proportions = self.components

        def score_chunk(rows: slice) -> np.ndarray:
            chunk = table[rows]
            total = np.zeros((len(chunk), len(self.parents)))
            for factor, inclusion in zip(factors, inclusions, strict=True):
                values = factor.encoding.encode_dense(chunk)
                total += factor.posterior.compute_weighted_log_predictive(values, inclusion)
            return sum_by_index(self.parents, softmax(add_row(total, log_proportions)).T, class_count).T

        return np.log(np.vstack([score_chunk(rows) for rows in table.split_rows(len(self.parents))]) + 1e-300)

    @cached_property
    def components(self) -> tuple[list[Factor], np.ndarray]:
        """The factors, each subclass smoothed by one average row of its class; and its log proportion."""
        statistics = self.statistics
        classes, parents = np.unique(self.parents, return_inverse=True)
        members = [np.flatnonzero(parents == index).tolist() for index in range(len(classes))]
        class_sizes = np.bincount(parents, statistics.class_counts)[parents]
        factors = []
        for encoding, sums in statistics.by_encoding.items():
            average = (
                sums.pool_classes(members)
                .map(lambda values: values[parents])
                .scale_weights(divide_safely(1, class_sizes)[:, None])
            )
            factor = Factor.from_statistics(
                "", encoding, sums + average, statistics, Priors(MEstimate(SUBCLASS_ROW_COUNT))
            )
            factors.append(replace(factor, posterior=replace(factor.posterior, is_dense=True)))
        return factors, log_nonnegative(divide_safely(statistics.class_counts, class_sizes, 1.0))

    def validate(self, statistics: TableStatistics) -> None:
        check_statistics(self.statistics)
        check_sources(self.statistics.by_encoding, statistics.width)
        shape = self.statistics.classes.shape
        check_array(self.parents, "the classes of the subclasses", "i", shape, 0, len(statistics.classes) - 1)
        check_array(self.variances, "the variances of the columns", "f", (statistics.width,), 0)


def _pool_small_summaries(
    encoding: Encoding, sums: Statistics, data: Dataset, parents: np.ndarray
) -> Statistics:
    """Pool, in each class and column, the subclasses of `data` that have too few values to summarize.

    A pool that is still too small takes the next smallest subclass. It is not dropped, because subtracting
    the other subclasses from the class would recover it.
    """
    counts = count_summarized_values(encoding.encode_dense(data.table), data.labels, len(parents))
    is_pooled = is_too_small(counts)
    if not is_pooled.any():
        return sums
    classes, parents = np.unique(parents, return_inverse=True)
    members = [np.flatnonzero(parents == index) for index in range(len(classes))]
    for indices in members:
        columns = np.flatnonzero(is_too_small((counts * is_pooled)[indices].sum(axis=0)))
        candidates = np.where(is_pooled | (counts == 0), np.inf, counts)[np.ix_(indices, columns)]
        is_pooled[indices[candidates.argmin(axis=0)], columns] |= np.isfinite(candidates.min(axis=0))
    sizes = sums.compute_averages(encoding.layout).size * is_pooled
    pools = sums.scale_weights(is_pooled).pool_classes([indices.tolist() for indices in members])
    proportions = divide_safely(sizes, sum_by_index(parents, sizes, len(classes))[parents])
    portions = pools.map(lambda array: array[parents]).scale_weights(proportions)
    return type(sums)(*(np.where(is_pooled, new, old) for new, old in zip(portions, sums, strict=True)))
