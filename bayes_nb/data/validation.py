"""Type, shape and range checks of loaded statistics and encodings. Kernels do not check bounds."""

from typing import Any

import numpy as np

from bayes_nb.data.categories import MEASURED, Categories, Sentinels
from bayes_nb.data.column_transforms import ColumnTransform
from bayes_nb.data.dataset import sort_values
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.words import Words
from bayes_nb.families.overdispersion import OverdispersedCounts

MAX_FLOAT = np.finfo(float).max


def require_valid(condition: Any, field_name: str) -> None:
    if not condition:
        raise ValueError(f"Invalid value of {field_name}")


def check_array(
    values: Any,
    field_name: str,
    kinds: str,
    shape: tuple[int | None, ...],
    low: Any = -MAX_FLOAT,
    high: Any = MAX_FLOAT,
) -> None:
    """Require an array of NumPy's dtype `kinds`, with values from `low` to `high`. None is any size."""
    if not isinstance(values, np.ndarray):
        raise ValueError(f"Invalid type of {field_name}: expected an array, got {type(values).__name__}")
    dtype = values.dtype
    if not dtype.isnative or dtype.kind not in kinds or (kinds == "f" and dtype.itemsize != 8):
        raise ValueError(f"Invalid dtype of {field_name}: expected kind {kinds!r}, got {dtype}")
    if values.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, values.shape, strict=True)
    ):
        raise ValueError(f"Invalid shape of {field_name}: expected {shape}, got {values.shape}")
    if kinds in ("f", "i", "u") and values.size and not (low <= values.min() and values.max() <= high):
        raise ValueError(f"Invalid range of {field_name}: expected values from {low} to {high}")


def check_statistics(statistics: TableStatistics) -> None:
    classes = statistics.classes
    width = statistics.width
    require_valid(isinstance(classes, np.ndarray) and classes.ndim == 1, "the classes")
    require_valid(len(set(classes.tolist())) == len(classes) > 0, "the classes")
    check_array(statistics.class_counts, "the class weights", "f", classes.shape, 0)
    require_valid(isinstance(width, int) and width > 0, "the column count")
    require_valid(statistics.names is None or len(statistics.names) == width, "the column names")
    for column_index, transform in statistics.transforms.by_column.items():
        require_valid(
            column_index in range(width) and isinstance(transform, ColumnTransform), "a column's transform"
        )
        require_valid(
            isinstance(transform.role, str) and isinstance(transform.zone, str | None), "a column's role"
        )
    for encoding, sums in statistics.by_encoding.items():
        check_encoding(encoding, width)
        for name, values in zip(sums.saved_names, sums, strict=True):
            field_name = f"the {name} of a {encoding.family.name} term"
            shape = (len(classes), encoding.layout.size)
            check_array(values, field_name, "f", shape, -MAX_FLOAT if name in sums.signed_names else 0)
        if isinstance(sums, OverdispersedCounts) and sums.products is not None:
            check_array(sums.products, "the sums of squares of words", "f", (2, encoding.layout.size), 0)
            check_array(sums.squared_lengths, "the sums of squared lengths", "f", classes.shape, 0)
    if (design := statistics.design) is not None:
        if design.tails is not None:
            check_array(design.tails, "the tails of the columns", "f", (width,), 1)
        for other in filter(None, [design.reweighted, design.group_effects]):
            check_statistics(other)
            expected_sizes = [encoding.layout.size for encoding in statistics.by_encoding]
            sizes = [encoding.layout.size for encoding in other.by_encoding]
            require_valid(
                sizes == expected_sizes and set(other.classes.tolist()) <= set(classes.tolist()), "the design"
            )


def check_encoding(encoding: Encoding, width: int) -> None:
    check_array(encoding.columns, "a term's columns", "i", (None,), 0, width - 1)
    column_count = len(encoding.columns)
    require_valid(column_count and encoding.family.support == encoding.support, "a term's family or columns")
    encoding.validate(width)
    if isinstance(encoding, Categories):
        require_valid(len(encoding.levels) == column_count, "the number of columns with levels")
        for levels in encoding.levels:
            check_array(levels.values, "the levels", "O", (None,))
            check_array(levels.declared, "the declared levels", "b", levels.values.shape)
            require_valid(
                levels.values.tolist() == sort_values(dict.fromkeys(levels.values)), "the order of the levels"
            )
    if isinstance(encoding, Sentinels):
        require_valid(
            all(MEASURED in levels.index_by_value for levels in encoding.levels), "the sentinel values"
        )
    if isinstance(encoding, Words):
        stems = encoding.vocabulary.check_arrays().stems
        require_valid(stems is None or stems.language == encoding.tokenizer.stem, "the language of the stems")
        for view in encoding.extra_views:
            check_encoding(view, width)


def check_sources(sources: Any, width: int) -> np.ndarray:
    """Validate the encodings that another is derived from, and return their concatenated columns."""
    for source in sources:
        check_encoding(source, width)
        require_valid(not source.family.has_length, "the source of a view")
    return np.concatenate([np.zeros(0, dtype=int), *(source.columns for source in sources)])


def check_derived_columns(sources: Any, encoding: Encoding, width: int) -> None:
    require_valid(np.array_equal(check_sources(sources, width), encoding.columns), "the columns of a view")
