"""The rows at a table's edges that are not data: extra header rows at the top, and totals at the bottom."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayes_nb.data import columns
from bayes_nb.data.columns import CodedColumn
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.notation import MISSING_VALUE, NUMBER_LIKE, TextColumn

type Rows = Sequence[Sequence[str]]

HEADER_SAMPLE_ROW_COUNT = 200  # at the top, against which a header row is judged
MAX_MARGIN_ROW_COUNT = 3  # at either edge
_MAX_RECURRING_VALUE_COUNT = 2  # values of a header row that also occur below it
_TOTAL = re.compile(r"(?i)((grand )?totals?|sums?|summe|gesamt|合计|合計|(?P<mean>means?|averages?)):?")


def remove_margins(data: Dataset) -> tuple[Dataset, tuple[str, ...]]:
    """Return a frame without its extra header rows and totals, and a note on each of those."""
    table = data.table
    row_count = len(data)
    if not isinstance(table.data, tuple) or table.decimal is not None:
        return data, ()

    def format_rows(rows: slice) -> Rows:
        labels = data.classes[data.labels[rows]].tolist()
        values = (
            columns.factorize_column(table.get_column(index)[rows]).to_objects()
            for index in range(table.width)
        )
        return [
            ["" if value is None else str(value) for value in row]
            for row in zip(*values, labels, strict=True)
        ]

    def parse_column(index: int) -> list[np.ndarray]:
        if index == table.width:  # the labels
            return []
        column = table.get_column(index)
        if isinstance(column, CodedColumn):
            return parse_numbers(column)
        return [columns.as_numbers(column, index).astype(float)]

    # A header row turns every column in which it has a value into text.
    may_have_header = all(
        isinstance(column, CodedColumn) or columns.is_missing(column[0]) for column in table.data
    )
    start = count_header_rows(format_rows(slice(HEADER_SAMPLE_ROW_COUNT))) if may_have_header else 0
    stop = row_count - count_totals(format_rows(slice(-MAX_MARGIN_ROW_COUNT, None)), parse_column)
    notes = [f"Row {row} was skipped as a further heading." for row in range(start)]
    notes += [f"Row {row} was skipped, as it sums up the rows above." for row in range(stop, row_count)]
    if not notes:
        return data, ()
    weights = np.zeros(row_count)
    weights[start:stop] = data.weights[start:stop]
    return replace(data, weights=weights).drop_zero_weights(), tuple(notes)


def parse_numbers(column: CodedColumn, decimal: str | None = None) -> list[np.ndarray]:
    """Return text as numbers, with NaN for other values, under each possible decimal separator."""
    texts = TextColumn.from_column(None, column, MISSING_VALUE)
    return [np.append(texts.parse_numbers(separator), np.nan)[texts.codes] for separator in decimal or ".,"]


def count_header_rows(rows: Rows) -> int:
    """Return how many of the first `rows` hold questions or units, as survey tools and instruments write.

    Such a row has no number above a numeric column, and few values that also occur below it.
    """
    count = 0
    while count < min(MAX_MARGIN_ROW_COUNT, len(rows) // 3) and _is_header_row(
        rows[count], rows[count + 1 :]
    ):
        count += 1
    return count


def _is_header_row(row: Sequence[str], later_rows: Rows) -> bool:
    numeric_column_count = 0
    categorical_column_count = 0
    recurring_count = 0
    for index, value in enumerate(map(str.strip, row)):
        if value in MISSING_VALUE:
            continue
        counts = Counter(text for later in later_rows if (text := later[index].strip()) not in MISSING_VALUE)
        is_numeric = 2 * sum(counts[text] for text in filter(NUMBER_LIKE.fullmatch, counts)) > counts.total()
        recurring_count += value in counts
        if recurring_count > _MAX_RECURRING_VALUE_COUNT or (is_numeric and NUMBER_LIKE.fullmatch(value)):
            return False
        if value not in counts:
            numeric_column_count += is_numeric
            categorical_column_count += not is_numeric and 0 < 4 * len(counts) <= len(later_rows)
    if recurring_count:
        return numeric_column_count > 2 * recurring_count
    return numeric_column_count + categorical_column_count >= (2 if numeric_column_count else 3)


def match_total_label(row: Sequence[str]) -> re.Match[str] | None:
    """Return the match of the first value in `row` that is a word such as "Total" or "Mean"."""
    return next(filter(None, map(_TOTAL.fullmatch, map(str.strip, row))), None)


def count_totals(last_rows: Rows, parse_column: Callable[[int], list[np.ndarray]]) -> int:
    """Return how many of a table's `last_rows` hold the sums, or the means, of the rows above.

    `parse_column` returns the possible numeric values of a whole column, given its index.
    """
    count = 1
    while count < len(last_rows) and match_total_label(last_rows[-count - 1]):
        count += 1

    def is_total(row_index: int) -> bool:
        row = [value.strip() for value in last_rows[row_index]]
        word = match_total_label(row)
        if not word and (all(row) or not all(map(NUMBER_LIKE.fullmatch, filter(None, row)))):
            return False
        aggregate = np.nanmean if word and word["mean"] else np.nansum
        match_count = 0
        for index in (index for index, value in enumerate(row) if NUMBER_LIKE.fullmatch(value)):
            pairs = [
                (numbers[row_index], aggregate(numbers[:-count]))
                for numbers in parse_column(index)
                if np.isfinite(numbers[row_index]) and np.isfinite(numbers[:-count]).sum() > 1
            ]
            # The values above may have been rounded after they were added.
            if pairs and not any(np.isclose(actual, expected, rtol=5e-3) for actual, expected in pairs):
                return False
            match_count += any(actual for actual, _ in pairs)
        return match_count >= (1 if word else 2)

    return count if all(map(is_total, range(-1, -count - 1, -1))) else 0
