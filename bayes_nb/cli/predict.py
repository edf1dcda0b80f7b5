"""`bayes-nb predict`: write one output row for each input row, in batches."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from bayes_nb.cli.arguments import build_read_options
from bayes_nb.cli.new_rows import load_classifier, read_tables
from bayes_nb.cli.progress import Progress, print_note
from bayes_nb.data.encoding import NameGetter
from bayes_nb.data.table import Table
from bayes_nb.escaping import format_name_list
from bayes_nb.estimators.base import BaseNB
from bayes_nb.files import write_batches
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.model.uncertainty import check_proportion

_MIN_BATCH_ROW_COUNT = 100
_MAX_BATCH_ROW_COUNT = 50_000
_MAX_BATCH_VALUE_COUNT = 2_000_000
_WORKING_BYTES = 48 << 20


def run_command(arguments: Namespace) -> None:
    check_proportion(arguments.prob, "--prob")
    check_proportion(arguments.coverage, "--coverage")
    model, schema = load_classifier(arguments.model)
    values_per_row = model.n_features_in_ + 4 * len(model.classes_)
    batch_size = int(
        np.clip(_MAX_BATCH_VALUE_COUNT / values_per_row, _MIN_BATCH_ROW_COUNT, _MAX_BATCH_ROW_COUNT)
    )
    options = build_read_options(arguments)
    tables = read_tables(
        arguments.file, options, model.fit_.statistics, schema, batch_size, arguments.allow_unknown
    )

    # glibc keeps twice the largest block that it has freed. Otherwise each chunk incurs page faults.
    np.empty(_WORKING_BYTES // 2, dtype=np.uint8)

    flag_counts: Counter[str] = Counter()

    def predict_batches() -> Iterator[pl.DataFrame]:
        progress = Progress()
        row_count = 0
        for table in _prefetch_items(tables):
            predictions = _predict_batch(model, table, arguments.prob, arguments.coverage)
            flag_counts.update(predictions["out_of_range"].drop_nulls())
            yield predictions
            row_count += len(table)
            progress(f"Predicted {row_count:,} rows")

    write_batches(_prefetch_items(predict_batches()), arguments.output, [arguments.file, arguments.model])
    if flag_counts:
        names = sorted({name for flag in flag_counts for name in flag.split("|")})
        print_note(
            f"Rows with a value outside the training range: {flag_counts.total():,}, in "
            f"{format_name_list(names)}. "
            "See the column out_of_range."
        )
    if model.fit_.conformal is None:
        print_note(
            "There are no label sets. For those, calibrate the model or call conformalize before saving it."
        )


def _prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, computing the next one on another thread so that the stages overlap."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item


def _predict_batch(model: BaseNB, rows: Table, prob: float, coverage: float) -> pl.DataFrame:
    classes = pl.Series([str(label) for label in model.classes_])
    fit = model.fit_
    proba, bounds = fit.predictor.predict_with_intervals(rows, prob, fit.settings.seed)
    columns: dict[str, Any] = {"prediction": classes.gather(proba.argmax(axis=1))}
    order = fit.statistics.class_order
    for class_index, label in zip(order, classes.gather(order), strict=True):
        columns[f"p_{label}"] = proba[:, class_index]
        columns[f"lower_{label}"], columns[f"upper_{label}"] = bounds[:, class_index].T
    out_of_range = fit.predictor.find_out_of_range(rows)
    if (conformal := fit.conformal) is not None:  # `predict_set` would score the rows again
        candidate_proba = np.stack([proba, fit.predictor.compute_edge_proba(rows, proba, out_of_range)])
        sets = conformal.compute_sets(
            candidate_proba, fit.predictor, fit.statistics, coverage, per_class=False, allow_empty=False
        )
        columns["label_set"] = _format_label_sets(sets[:, order], classes.gather(order))
    columns["out_of_range"] = _format_flags(out_of_range, fit.statistics.get_column_name)
    return pl.DataFrame(columns)


def _format_flags(out_of_range: OutOfRange, name: NameGetter) -> pl.Series:
    """Return each row's out-of-range columns as `a|b`, or null."""
    names_by_row = out_of_range.list_columns(name)
    flags = ["|".join(map(str, names)) for names in names_by_row.values()]
    nulls = pl.repeat(None, len(out_of_range.is_outside), dtype=pl.String, eager=True)
    return nulls.scatter(list(names_by_row), flags) if flags else nulls


def _format_label_sets(sets: np.ndarray, classes: pl.Series) -> pl.Series:
    """Return each row's label set, which is never empty, as `a|b`."""
    starts = np.append(0, sets.sum(axis=1).cumsum())
    members = pa.LargeListArray.from_arrays(starts, classes.gather(np.nonzero(sets)[1]).to_arrow())
    return pl.Series(members).list.join("|")
