"""The column types that `families=` names, and the inference of one from a column's values."""

import re
import zlib

import numpy as np

from bayes_nb.data import columns
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.numbers import MAX_EVENT_COUNT
from bayes_nb.families import FAMILIES
from bayes_nb.text.characters import UNSPACED_BLOCKS

type ColumnTypes = tuple[str, ...] | str  # for each column, or one for all

# In the order of the model's factors. A registered family follows them.
_COLUMN_TYPES = (
    *("bernoulli", "categorical", "gaussian", "lognormal", "poisson", "multinomial"),
    *("date", "text", "ignore"),
)
MAX_QUANTILE_COUNT = 4_000
_MAX_SORTED_TEXT_COUNT = 50_000
_MAX_TEXT_COUNT = 200
_MIN_SHAPE_ROW_COUNT = 30  # fewer rows do not determine a column's distribution
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def list_column_types() -> list[str]:
    """Return all the names that `families=` accepts."""
    return list(dict.fromkeys([*_COLUMN_TYPES, *FAMILIES]))


def is_count_matrix(families: object) -> bool:
    """Return True if `families` declares one type for all columns, whose matrix may be dense or sparse."""
    return families in ("bernoulli", "poisson")


def check_column_type(column_type: str) -> str:
    """Return `column_type`, or raise ValueError if it is unknown."""
    if column_type not in _COLUMN_TYPES and column_type not in FAMILIES:
        raise ValueError(f"Unknown family {column_type!r}. Choose from: {', '.join(list_column_types())}.")
    return column_type


def split_rows_by_class(labels: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each class."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def infer_column_type(column: Column, data: Dataset, class_rows: list[np.ndarray]) -> str:
    """Return the type of a column of `data`. `class_rows` is from `split_rows_by_class`."""
    if isinstance(column, CodedColumn):
        return infer_object_type(column.drop_unused_levels())
    if column.dtype.kind in "bM":
        return "bernoulli" if column.dtype.kind == "b" else "date"
    values = columns.as_numbers(column, None)
    column_type = _infer_numeric_type(*_select_quantiles(values, data, class_rows))
    if column_type == "poisson" and ((values < 0) | (values > np.float64(MAX_EVENT_COUNT))).any():
        return "gaussian"
    return column_type


def infer_object_type(column: CodedColumn) -> str:
    """Return the type of a column of strings or other objects that has no unused levels."""
    levels = column.levels
    row_count = np.count_nonzero(column.codes >= 0)
    if len(levels) and all(isinstance(level, bool | np.bool_) for level in levels):
        return "bernoulli"
    if len(levels) and all(isinstance(level, str) for level in levels):
        if all(map(_ISO_DATE.fullmatch, levels)) and _are_dates(column):
            return "date"
        word_count = _compute_mean_word_count(levels)
        if (word_count >= 2.5 and len(levels) > row_count / 2) or (word_count >= 5 and len(levels) > 100):
            return "categorical" if column.declared or _have_one_template(levels) else "text"
    # Integers too large for a float to keep apart, such as times in nanoseconds.
    has_many_levels = len(levels) > max(row_count / 2, _MIN_SHAPE_ROW_COUNT)
    is_measured = not column.declared and has_many_levels and all(map(columns.is_number, levels))
    return "gaussian" if is_measured else "categorical"


def is_category(column: CodedColumn) -> bool:
    """Return True if a column that has no unused levels holds neither prose, dates nor measurements."""
    return infer_object_type(column) == "categorical"


def _compute_mean_word_count(texts: np.ndarray) -> float:
    """Return the mean word count of a sample that does not depend on the order of `texts`.

    Two characters of a script without spaces count as a word.
    """
    step = -(-len(texts) // _MAX_SORTED_TEXT_COUNT)
    ordered = sorted(
        text for text in texts if step == 1 or zlib.crc32(text.encode(errors="replace")) % step == 0
    )
    selected = ordered[:: -(-len(ordered) // _MAX_TEXT_COUNT)]
    return float(np.mean([len(text.split()) + len(UNSPACED_BLOCKS.findall(text)) / 2 for text in selected]))


def _have_one_template(texts: np.ndarray) -> bool:
    """Return True if texts differ only in a number, as "Guest 7 of ours" does: they are labels, not prose."""
    templates = (re.sub(r"\b\d+\b", "", text, count=1) for text in texts)
    first = next(templates)
    return len(texts) > 1 and all(template == first for template in templates)


def _are_dates(column: CodedColumn) -> bool:
    try:
        columns.as_times(column, None)
    except ValueError:
        return False
    return True


def _select_quantiles(
    values: np.ndarray, data: Dataset, class_rows: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return finite values at evenly spaced ranks, with their labels and frequencies.

    All rows are ranked, by class and then by value, so their order has no effect. Unequal weights count as
    frequencies, but every row at least once: small ones still show a distribution.
    """
    is_finite = np.isfinite(values)
    is_weighted = bool(np.ptp(data.weights))
    frequencies = np.maximum(data.weights, 1) if is_weighted else np.broadcast_to(1.0, len(values))
    if np.count_nonzero(is_finite) <= MAX_QUANTILE_COUNT:
        return values[is_finite].astype(float), data.labels[is_finite], frequencies[is_finite]
    if not is_finite.all():
        class_rows = [rows[is_finite[rows]] for rows in class_rows]
    midpoints = np.arange(MAX_QUANTILE_COUNT) + 0.5
    if is_weighted:
        order = np.concatenate([rows[np.argsort(values[rows])] for rows in class_rows])
        totals = np.cumsum(frequencies[order])
        ranks = np.searchsorted(totals, midpoints * totals[-1] / MAX_QUANTILE_COUNT, side="right")
        ordered = values[order]
    else:  # sorting values is several times faster than sorting their indices
        ordered = np.concatenate([np.sort(values[rows]) for rows in class_rows])
        ranks = (midpoints * len(ordered) / MAX_QUANTILE_COUNT).astype(np.intp)
    labels = np.searchsorted(np.cumsum(list(map(len, class_rows))), ranks, side="right")
    return ordered[ranks].astype(float), labels, np.ones(len(ranks))


def _infer_numeric_type(values: np.ndarray, labels: np.ndarray, frequencies: np.ndarray) -> str:
    distinct = np.unique(values)
    row_count = frequencies.sum()
    if len(distinct) <= 2 and row_count >= 2 * len(distinct):
        return "categorical"
    if row_count < _MIN_SHAPE_ROW_COUNT or distinct[0] < 0:
        return "gaussian"
    proportions = frequencies / row_count
    scaled = values / distinct[-1]
    residuals = _subtract_class_means(scaled, labels, proportions)
    # Rounded: for small integers it can equal a threshold, and the order of summation must not decide.
    dispersion = round(proportions @ residuals**2 / (proportions @ scaled) * distinct[-1], 9)
    if not (distinct % 1).any() and distinct[0] <= 1 and 0.6 < dispersion < 1.5:
        return "poisson"
    is_positive = values > 0
    log_residuals = _subtract_class_means(
        np.log(values[is_positive]), labels[is_positive], proportions[is_positive]
    )
    log_skewness = _compute_skewness(log_residuals, proportions[is_positive])
    is_skewed = _compute_skewness(residuals, proportions) > 0.5 + abs(log_skewness)
    return "lognormal" if is_skewed or frequencies @ is_positive < 0.7 * row_count else "gaussian"


def _subtract_class_means(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - np.bincount(labels, weights * values)[labels] / np.bincount(labels, weights)[labels]


def _compute_skewness(residuals: np.ndarray, weights: np.ndarray) -> float:
    squares = residuals**2  # NumPy has no fast path for a third power
    variance = np.average(squares, weights=weights)
    third_moment = np.average(squares * residuals, weights=weights)
    return float(third_moment / max(variance**1.5, 1e-300))
