"""Conformal p-values for the hypothesis that a row is like the training rows.

A row has parts: its columns together, and each text or matrix of counts. A part's score is the mean surprisal
of its units, which are values or tokens. The mean of few units varies more, so a score is ranked among those
of left-out training rows that were thinned at random to about the same number of units.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.disclosure import MIN_SUMMARY_SIZE
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, require_valid
from bayes_nb.data.words import Words
from bayes_nb.families.categorical import UNSEEN
from bayes_nb.families.entries import Entries, HeldOut, subtract_counts
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.numerics.rows import SparseRows, sum_by_index, sum_duplicate_entries
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.special import divide_safely
from bayes_nb.numerics.threads import map_row_chunks

_MAX_ROW_COUNT = 2_000
_MIN_ROW_COUNT = 100  # of the rows that one size is ranked among, if there are twice as many in all
_MIN_GROUP_COUNT = 20
MAX_ROW_COST = 100_000  # columns times classes
_MAX_TERM_COUNT = _MIN_ROW_COUNT * MAX_ROW_COST
_MAX_TOKEN_COUNT = 2_000  # about as many of a longer text's tokens are drawn
_SIZE_RATIO = 1.15  # of successive sizes, whose scores then differ by 7% in standard deviation
_MAX_SURPRISAL = 100.0
_TOKEN_PSEUDO_COUNT = 0.5
_SCORE_STEP = 0.25  # the largest score is rounded up to a multiple of this, so that it discloses no row
_TOLERANCE = 1e-9  # scores that differ by less are tied


class Units(NamedTuple):
    """A part's values or tokens, by row. Each occurs `counts` times. `surprisals` are (units, classes)."""

    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    surprisals: np.ndarray


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """Of one part: `p_values[i][j]` is that of a score above `knots[i][j]`, with `sizes[i]` units or more.

    `centres` has each column's mean surprisal, which is subtracted.
    """

    centres: np.ndarray
    sizes: np.ndarray
    knots: tuple[np.ndarray, ...]
    p_values: tuple[np.ndarray, ...]

    @classmethod
    def from_units(cls, units: Units, data: Dataset, column_count: int, rng: np.random.Generator) -> Self:
        """Build it from the left-out `units` of `data`."""
        labels = data.labels[units.rows] if units.surprisals.shape[1] > 1 else 0
        surprisals = units.surprisals[np.arange(len(units.rows)), labels]
        totals, counts = (
            np.bincount(units.columns, units.counts * values, column_count) for values in (surprisals, 1)
        )
        centres = np.where(counts < MIN_SUMMARY_SIZE, np.nan, divide_safely(totals, counts))
        units = _centre_units(units, centres)
        # In a random order within each row, the first units of a row are a random subset.
        rates = _MAX_TOKEN_COUNT / np.bincount(units.rows, units.counts)[units.rows]
        indices = np.repeat(np.arange(len(rates)), rng.binomial(units.counts.astype(int), rates.clip(max=1)))
        indices = indices[np.argsort(units.rows[indices] + rng.random(len(indices)))]
        sums = np.insert(units.surprisals[indices].cumsum(axis=0), 0, 0, axis=0)
        row_sizes = np.unique(units.rows[indices], return_counts=True)[1]
        starts = np.cumsum(row_sizes) - row_sizes
        sizes = _choose_sizes(row_sizes)
        summaries = []
        for size in sizes:
            # Of the rows that are large enough, the smallest are the most similar to a row of this size.
            candidates = np.sort(row_sizes[row_sizes >= size])[: max(_MIN_ROW_COUNT, len(row_sizes) // 4)]
            first = starts[(row_sizes >= size) & (row_sizes <= candidates[-1])]
            summaries.append(_summarize_scores((sums[first + size] - sums[first]).min(axis=1) / size))
        return cls(centres, sizes, tuple(knots for knots, _ in summaries), tuple(p for _, p in summaries))

    def compute_p_values(self, units: Units, row_count: int) -> np.ndarray:
        """Return each row's p-value, or NaN if it has no unit or training had none."""
        units = _centre_units(units, self.centres)
        row_sizes = np.bincount(units.rows, units.counts, row_count)
        totals = sum_by_index(units.rows, units.counts[:, None] * units.surprisals, row_count)
        scores = divide_safely(totals.min(axis=1), row_sizes) - _TOLERANCE
        size_indices = np.searchsorted(self.sizes, row_sizes, side="right") - 1
        result = np.full(row_count, np.nan)
        for index, (knots, p_values) in enumerate(zip(self.knots, self.p_values, strict=True)):
            rows = size_indices == index
            result[rows] = np.append(1, p_values)[np.searchsorted(knots, scores[rows])]
        return result

    def validate(self, column_count: int) -> None:
        name = "the outlier scores"
        check_array(np.nan_to_num(self.centres), name, "f", (column_count,))
        check_array(self.sizes, name, "i", (len(self.knots),), 1)
        for knots, p_values in zip(self.knots, self.p_values, strict=True):
            check_array(knots, name, "f", (None,))
            check_array(p_values, name, "f", knots.shape, 0, 1)


@dataclass(frozen=True, eq=False)
class OutlierReference:
    """The `distributions` of the scores of rows like the training rows, one for each part."""

    distributions: tuple[ScoreDistribution, ...]

    @classmethod
    def from_rows(cls, model: Model, data: Dataset, are_counted: bool, seed: int) -> Self | None:
        """Score `data`, left out if the model's statistics include it. Return None if it is too wide."""
        if (cost := _compute_row_cost(model)) > MAX_ROW_COST:
            return None
        rng = create_generator(seed)
        data = data[_choose_rows(data, min(_MAX_ROW_COUNT, _MAX_TERM_COUNT // max(cost, 1)), rng)]
        parts = _compute_units(model, data.table, data.held_out if are_counted else None)
        return cls(
            tuple(
                ScoreDistribution.from_units(units, data, column_count, rng)
                for units, column_count in zip(parts, _count_columns(model), strict=True)
            )
        )

    def compute_p_values(self, model: Model, table: Table) -> np.ndarray:
        """Return each row's smallest p-value, corrected for its number of parts by Šidák's formula."""

        def compute_chunk(rows: slice) -> np.ndarray:
            chunk = table[rows]
            parts = zip(self.distributions, _compute_units(model, chunk, None), strict=True)
            p_values = np.array([part.compute_p_values(units, len(chunk)) for part, units in parts])
            part_counts = np.count_nonzero(~np.isnan(p_values), axis=0)
            return 1 - (1 - np.fmin.reduce(p_values, initial=1)) ** np.maximum(part_counts, 1)

        return map_row_chunks(
            compute_chunk, table.split_rows(_compute_row_cost(model) + model.statistics.words_per_row)
        )

    def validate(self, model: Model) -> None:
        column_counts = _count_columns(model)
        require_valid(len(self.distributions) == len(column_counts), "the parts of the outlier scores")
        for distribution, column_count in zip(self.distributions, column_counts, strict=True):
            distribution.validate(column_count)


def _split_parts(model: Model) -> tuple[list[Factor], list[Encoding]]:
    """Return the factors of the columns, and the encodings of the documents."""
    columns = [factor for factor in model.factors if not factor.family.has_length]
    return columns, [encoding for encoding in model.statistics.by_encoding if encoding.family.has_length]


def _list_columns(factors: list[Factor]) -> np.ndarray:
    return np.unique(
        np.concatenate([np.zeros(0, dtype=int), *(factor.encoding.columns for factor in factors)])
    )


def _count_columns(model: Model) -> list[int]:
    """Return the number of columns in each part. The first part is the table's, and may have none."""
    factors, documents = _split_parts(model)
    return [len(_list_columns(factors))] + [1] * len(documents)


def _compute_row_cost(model: Model) -> int:
    return _count_columns(model)[0] * len(model.classes)


def _choose_rows(data: Dataset, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return about `row_count` random rows. Groups stay whole, so that they can be left out."""
    groups = np.arange(len(data)) if data.groups is None else np.unique(data.groups, return_inverse=True)[1]
    ranks = rng.permutation(groups.max() + 1)[groups]
    return np.flatnonzero(ranks <= max(np.sort(ranks)[:row_count][-1], _MIN_GROUP_COUNT - 1))


def _compute_units(model: Model, table: Table, held_out: HeldOut | None) -> Iterator[Units]:
    factors, documents = _split_parts(model)
    columns = _list_columns(factors)
    surprisals = np.zeros((len(table), len(columns), len(model.classes)))
    is_present = np.zeros(surprisals.shape[:2], dtype=bool)
    for factor in factors:  # a column may be in several, such as those of signs and of magnitudes
        indices = np.searchsorted(columns, factor.encoding.columns)
        terms = _compute_value_surprisals(factor, table, held_out)
        surprisals[:, indices] += np.nan_to_num(terms)
        is_present[:, indices] |= ~np.isnan(terms[..., 0])
    rows, indices = np.nonzero(is_present)
    yield Units(rows, indices, np.ones(len(rows)), surprisals[rows, indices])
    for document in documents:
        yield _compute_token_units(document, model.statistics.by_encoding[document], table, held_out)


def _compute_value_surprisals(factor: Factor, table: Table, held_out: HeldOut | None) -> np.ndarray:
    """Return -log p(value | class), (rows, columns, classes), with NaN for a missing value."""
    values = factor.encoding.encode_dense(table)
    posterior = replace(factor.posterior, is_dense=True)
    surprisals = -posterior.compute_terms(Entries.from_dense(values), held_out).reshape(*values.shape, -1)
    surprisals = np.nan_to_num(surprisals, nan=_MAX_SURPRISAL).clip(-_MAX_SURPRISAL, _MAX_SURPRISAL)
    is_missing = np.isnan(posterior.decode_values(values))
    if factor.encoding.support == "levels":
        # A level that is unseen, or that only the left-out rows hold, has a term of zero in every class.
        has_choice = np.diff(posterior.layout.starts, append=posterior.layout.size) > 1
        is_unseen = (values == UNSEEN) | (~is_missing & has_choice & ~surprisals.any(axis=2))
        surprisals[is_unseen] = np.log1p(factor.training.class_counts.sum())
        is_missing &= ~is_unseen
    surprisals[is_missing] = np.nan
    return surprisals


def _compute_token_units(
    encoding: Encoding, statistics: Any, table: Table, held_out: HeldOut | None
) -> Units:
    """Return the words, whose surprisal is that of their count in all classes, up to a constant."""
    # The distinct words of a long text are rarer on average, so every occurrence is a unit.
    max_counted = np.inf
    if isinstance(encoding, Words) and getattr(encoding.tokenizer, "binary", False):
        encoding = replace(encoding, tokenizer=replace(encoding.tokenizer, binary=False))
        max_counted = 1
    _, encoding, statistics = encoding.split_parts(statistics)[0]
    counts = np.append(statistics.counts.sum(axis=0), 0)  # the last is of an unseen token
    cells = Entries.from_sparse(
        SparseRows.from_rows(sum_duplicate_entries(encoding.encode(table), len(counts)))
    ).stored
    token_counts = counts[cells.column]
    if held_out is not None:
        pool = held_out.group_entries(cells.row, cells.column)
        removed = pool.weights * np.minimum(cells.value, max_counted)
        token_counts = subtract_counts(token_counts, pool.sum_by_group(removed[:, None])[:, 0])
    surprisals = -np.log(token_counts + _TOKEN_PSEUDO_COUNT)
    return Units(cells.row, np.zeros_like(cells.row), np.ceil(cells.value, dtype=float), surprisals[:, None])


def _centre_units(units: Units, centres: np.ndarray) -> Units:
    """Subtract `centres`, and drop the units of a column whose centre is NaN."""
    units = units._replace(surprisals=units.surprisals - centres[units.columns, None])
    return Units(*(field[~np.isnan(centres[units.columns])] for field in units))


def _choose_sizes(row_sizes: np.ndarray) -> np.ndarray:
    """Return a geometric grid from 1 to the largest size that enough rows reach."""
    if len(row_sizes) < MIN_SUMMARY_SIZE:
        return np.zeros(0, dtype=int)
    largest = np.sort(row_sizes)[-int(np.clip(len(row_sizes) // 2, MIN_SUMMARY_SIZE, _MIN_ROW_COUNT))]
    step_count = int(np.log(largest) / np.log(_SIZE_RATIO)) + 2
    return np.unique(np.geomspace(1, largest, step_count).round().astype(int))


def _summarize_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return knots, and the conformal p-value of a score just above each.

    A knot is the mean of `MIN_SUMMARY_SIZE` or more consecutive scores, so that it discloses no row.
    """
    scores = np.sort(scores)
    starts = np.arange(len(scores) // MIN_SUMMARY_SIZE) * MIN_SUMMARY_SIZE
    means = np.add.reduceat(scores, starts) / np.diff(starts, append=len(scores))
    knots = np.append(means, np.ceil(scores[-1] / _SCORE_STEP) * _SCORE_STEP)
    larger_counts = len(scores) - np.searchsorted(scores, knots + _TOLERANCE)
    return knots, (1 + larger_counts) / (1 + len(scores))
