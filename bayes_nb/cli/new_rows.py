"""Read a file's rows as the input of a saved model.

A model from `analyze` stores the schema of its file. For one from Python, it is derived from the encodings.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from bayes_nb.cli.progress import print_note
from bayes_nb.data import columns
from bayes_nb.data.categories import Categories
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.notation import BOOLEANS
from bayes_nb.data.numbers import Days
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.data.words import Words
from bayes_nb.escaping import format_name_list, quote_text
from bayes_nb.estimators.base import BaseNB
from bayes_nb.estimators.loading import load_with_source_file
from bayes_nb.families.categorical import MISSING, UNSEEN
from bayes_nb.files import FileSchema, ReadOptions, ValueType, read_batches
from bayes_nb.files.cells import SourceColumn
from bayes_nb.files.reading import normalize_name, preview_columns
from bayes_nb.limits import MAX_FILE_BYTES

_MAX_UNKNOWN_PROPORTION = 0.9
_MIN_VALUE_COUNT = 10  # fewer values may all be new by chance


def load_classifier(path: str) -> tuple[BaseNB, FileSchema | None]:
    """Return a saved classifier, and the schema of its training file if the command fitted it."""
    model, schema = load_with_source_file(path)
    if not isinstance(model, BaseNB):
        raise ValueError(f"{path!r} holds a {type(model).__name__}, which does not classify rows.")
    return model, schema


def read_tables(
    path: str,
    options: ReadOptions,
    statistics: TableStatistics,
    schema: FileSchema | None,
    batch_size: int,
    allow_unknown: Sequence[str] = (),
) -> Iterator[Table]:
    """Yield batches of at most `batch_size` rows. A column that the model ignores need not be in the file."""
    for table, _ in _read_raw_batches(path, options, statistics, schema, batch_size, allow_unknown, {}):
        yield statistics.transforms.transform_table(table)


def read_labelled_rows(
    path: str,
    options: ReadOptions,
    statistics: TableStatistics,
    schema: FileSchema | None,
    extra_kinds: Mapping[str, ValueType],
    allow_unknown: Sequence[str],
) -> tuple[Table, dict[str, pl.Series]]:
    """Return all the rows, untransformed, and the columns of `extra_kinds` by name."""
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise ValueError(
            f"{path!r} is past the limit of {MAX_FILE_BYTES >> 30} GB for a file that is read whole."
        )
    [result] = _read_raw_batches(path, options, statistics, schema, sys.maxsize, allow_unknown, extra_kinds)
    return result


def _read_raw_batches(
    path: str,
    options: ReadOptions,
    statistics: TableStatistics,
    schema: FileSchema | None,
    batch_size: int,
    allow_unknown: Sequence[str],
    extra_kinds: Mapping[str, ValueType],
) -> Iterator[tuple[Table, dict[str, pl.Series]]]:
    kinds = _get_column_kinds(statistics)
    if schema is None:
        preview = preview_columns(path, options, print_note if statistics.names is None else None)
        extra_names = set(map(normalize_name, extra_kinds))
        file_names = [column.name for column in preview if normalize_name(column.name) not in extra_names]
        names = _get_file_names(statistics, file_names, options)
        schema = _build_schema(statistics, names, preview)
    else:
        names = [str(name) for name in statistics.names or ()]
    predictor_names = [names[index] for index in sorted(kinds)]
    schema_names = {normalize_name(name): name for name in schema.names}
    schema_names = {
        name: name if name in schema.names else schema_names.get(normalize_name(name), name)
        for name in extra_kinds
    }
    other_kinds = {
        schema_names[name]: kind
        for name, kind in extra_kinds.items()
        if schema_names[name] not in predictor_names
    }
    schema = _add_columns(schema, other_kinds)
    # Cells are trimmed text, but a level that was learned in Python may be " Male", or an interval.
    level_by_text = {
        names[index]: {normalize("NFC", str(level).strip()): level for level in levels}
        | {level: level for level in levels if isinstance(level, str)}
        for index, levels in get_levels(statistics).items()
        if kinds[index] == "text"
    }
    known_levels = {
        name: {text: text for text in texts} | dict(schema.levels.get(name, {}))
        for name, texts in level_by_text.items()
    }
    schema = replace(schema, levels={**schema.levels, **known_levels})
    batches = read_batches(path, options, schema, [*predictor_names, *other_kinds], batch_size, print_note)
    for batch_index, batch in enumerate(batches):
        missing_column = np.full(len(batch), np.nan)
        series = batch.to_dict()
        data = tuple(
            _restore_levels(series[name], level_by_text.get(name, {})) if index in kinds else missing_column
            for index, name in enumerate(names)
        )
        table = Table(data, len(data), statistics.names, decimal=options.decimal)
        if batch_index == 0:
            _check_known_values(
                statistics.transforms.transform_table(table), statistics, names, allow_unknown
            )
        yield table, {name: series[schema_name] for name, schema_name in schema_names.items()}


def _add_columns(schema: FileSchema, added_kinds: Mapping[str, ValueType]) -> FileSchema:
    """Return `schema` with columns that are not predictors. Those of text are read as labels."""
    kinds = dict(zip(schema.names, schema.kinds, strict=True)) | dict(added_kinds)
    labels = [name for name, kind in added_kinds.items() if kind == "text" and name not in schema.labels]
    return replace(
        schema,
        names=tuple(kinds),
        kinds=tuple(kinds.values()),
        date_formats=schema.date_formats + (None,) * (len(kinds) - len(schema.names)),
        labels=(*schema.labels, *labels),
        time_zones={name: zone for name, zone in schema.time_zones.items() if name not in added_kinds},
    )


def get_levels(statistics: TableStatistics) -> dict[int, np.ndarray]:
    """Return the levels of each categorical column, by column index."""
    return {
        index: levels.values
        for encoding in statistics.by_encoding
        if type(encoding) is Categories
        for index, levels in zip(encoding.columns.tolist(), encoding.levels, strict=True)
    }


def _get_column_kinds(statistics: TableStatistics) -> dict[int, ValueType]:
    """Return the kind of each column that the model uses, by column index."""
    kinds: dict[int, ValueType] = {}
    for encoding in statistics.by_encoding:
        for position, index in enumerate(encoding.columns.tolist()):
            if encoding.is_text or statistics.transforms[index].notation:  # the model parses it
                kinds[index] = "text"
            elif type(encoding) is Categories:
                kinds[index] = _infer_kind(encoding.levels[position].values)
            else:
                kinds[index] = "date" if isinstance(encoding, Days) else "number"
    return kinds


def _infer_kind(levels: np.ndarray) -> ValueType:
    if len(levels) and all(map(columns.is_number, levels)):
        return "number"
    return "date" if len(levels) and all(isinstance(level, date) for level in levels) else "text"


def _restore_levels(series: pl.Series, level_by_text: dict[str, Any]) -> Column:
    column = columns.from_polars(series)
    if not level_by_text or not isinstance(column, CodedColumn):
        return column
    return replace(
        column, levels=columns.to_object_array([level_by_text.get(text, text) for text in column.levels])
    )


def _find_unknown_values(
    table: Table, statistics: TableStatistics
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each categorical or text column, yield its index and masks of its present and its unknown values.

    A text is unknown if the model knows none of its tokens.
    """
    for encoding in statistics.by_encoding:
        if type(encoding) is Categories:
            for index, feature_indices in zip(
                encoding.columns.tolist(), encoding.encode(table).T, strict=True
            ):
                yield index, feature_indices != MISSING, feature_indices == UNSEEN
        elif isinstance(encoding, Words):
            tokens = encoding.encode(table)
            cumulative_known = np.append(0, np.cumsum(tokens.indices < len(encoding.vocabulary)))
            has_tokens = np.diff(tokens.indptr) > 0
            yield (
                encoding.columns[0],
                has_tokens,
                has_tokens & (np.diff(cumulative_known[tokens.indptr]) == 0),
            )


def _check_known_values(
    table: Table, statistics: TableStatistics, names: list[str], allow_unknown: Sequence[str]
) -> None:
    """Raise a ValueError for a column whose values are nearly all unknown, as the model would skip them."""
    allowed_names = set(map(normalize_name, allow_unknown))
    levels = get_levels(statistics)
    for index, is_present, is_unknown in _find_unknown_values(table, statistics):
        value_count = is_present.sum()
        if (
            not value_count
            or is_unknown.sum() < _MAX_UNKNOWN_PROPORTION * value_count
            or normalize_name(names[index]) in allowed_names
            or (index in levels and len(levels[index]) < 2)  # a constant column has no effect on predictions
        ):
            continue
        example = columns.factorize_column(table.get_column(index)).to_objects()[is_unknown.argmax()]
        message = (
            f"In column {names[index]!r}, {is_unknown.sum():,} of {value_count:,} values are unknown to the "
            f"model, such as {quote_text(str(example))}."
        )
        if index in levels:
            message += (
                f" Its levels are {format_name_list((quote_text(str(level)) for level in levels[index]), 5)}."
            )
        if value_count >= _MIN_VALUE_COUNT:
            raise ValueError(
                f"{message} Recode them or, if they are new, give --allow-unknown with its name."
            )
        print_note(message)


def _get_file_names(statistics: TableStatistics, file_names: list[str], options: ReadOptions) -> list[str]:
    """Return the file's name for each of the model's columns. Unnamed columns are taken in order."""
    if statistics.names is not None:
        return [str(name) for name in statistics.names]
    takes_texts = statistics.get_column_name(0) is None
    names = list(options.text) if takes_texts and options.text else file_names
    if len(names) != statistics.width:
        hint = " Name the column of texts with --text." if takes_texts else ""
        raise ValueError(
            f"The model takes {statistics.width} unnamed column(s), in order, "
            f"but the file has {len(names)}.{hint}"
        )
    return names


def _build_schema(statistics: TableStatistics, names: list[str], preview: list[SourceColumn]) -> FileSchema:
    """Return the schema of a model from Python. It stores booleans as numbers, so `preview` decides those."""
    kinds = _get_column_kinds(statistics)
    column_by_name = {normalize_name(column.name): column for column in preview}

    def get_kind(index: int) -> ValueType:
        column = column_by_name.get(normalize_name(names[index])) if kinds.get(index) == "number" else None
        is_boolean = column is not None and any(value.lower() in BOOLEANS for value in column.values.values)
        return "boolean" if is_boolean else kinds.get(index, "text")

    zones = {names[index]: statistics.transforms[index].zone for index in kinds if kinds[index] == "date"}
    return FileSchema(
        tuple(names),
        tuple(map(get_kind, range(len(names)))),
        (None,) * len(names),
        time_zones={name: zone for name, zone in zones.items() if zone is not None},
    )
