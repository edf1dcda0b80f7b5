"""Incremental learning: adding more rows, or another model's statistics.

Statistics add exactly. What is selected from rows (the schema, alpha, the calibration) is selected again from
the joined samples, to which a saved model contributes synthetic rows.
"""

from dataclasses import replace

import numpy as np

from bayes_nb.data.column_transforms import TableTransform
from bayes_nb.data.columns import factorize_column
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.data.statistics import compute_statistics_with_design
from bayes_nb.data.table import Table
from bayes_nb.fit.counting import TableSchema, count_rows
from bayes_nb.fit.fitting import Fit, fit_model
from bayes_nb.fit.inheritance import inherit_hyperparameters
from bayes_nb.fit.reordering import reorder_columns
from bayes_nb.fit.settings import Settings
from bayes_nb.fit.state import TrainingState
from bayes_nb.schema.identifiers import MIN_VALUE_COUNT, assign_groups
from bayes_nb.schema.observations import check_weight_type
from bayes_nb.schema.values import add_words


def add_batch(state: TrainingState, data: Dataset, settings: Settings) -> TrainingState:
    """Return the state with more rows. While the sample holds every row, the schema is inferred again."""
    _check_compatible(state.settings, settings)
    config = replace(
        settings.column_config, normalization_version=state.settings.column_config.normalization_version
    )
    settings = replace(settings, column_config=config)
    state = replace(state, settings=settings).add_synthetic_sample(0)
    rows, _ = config.select_data_rows(data)
    stream_index = state.total_row_count + 1 if state.sample is None else state.sample.total_row_count
    if config.infers_types(data.table):
        has_every_row = state.sample is not None and state.sample.is_complete
        if has_every_row or _fills_empty_column(state, rows.table) or _refutes_identifier(state, rows.table):
            transforms = add_words(state.statistics.transforms, rows.table)
            batch = ReservoirSample.from_dataset(transforms.parse_text(rows), settings.seed, stream_index)
            state = _convert_state(
                state, _infer_joint_schema(state, _restore_sample(state) + batch, transforms)
            )
        if not has_every_row:
            sampled_table = None if state.sample is None else state.sample.data.table
            transforms = config.extend_sentinels(
                state.statistics.transforms, state.column_types, rows.table, sampled_table
            )
            state = _convert_state(state, TableSchema(state.column_types, transforms))
    return _review_design(_add_states(state, count_rows(data, settings, stream_index, _get_schema(state))))


def merge_states(first: TrainingState, second: TrainingState) -> TrainingState:
    """Return the state of the rows of both, with the first one's settings and order of columns."""
    first_columns = first.statistics.names or first.statistics.width
    second_columns = second.statistics.names or second.statistics.width
    if first_columns != second_columns:
        if isinstance(first_columns, int) or set(first_columns) != set(second.statistics.names or ()):
            raise ValueError(f"The models have different columns: {first_columns} and {second_columns}.")
        second = reorder_columns(second.add_synthetic_sample(first.total_row_count), first_columns)
    _check_compatible(first.settings, second.settings)
    if first.settings.calibrate != second.settings.calibrate:
        raise ValueError("The models differ in calibrate, so what they learned cannot be combined.")
    second = replace(second, settings=first.settings).add_synthetic_sample(first.total_row_count)
    first = first.add_synthetic_sample(0)
    if (schema := _reconcile_schemas(first, second)) is not None:
        first = _convert_state(first, schema)
        second = _convert_state(second, schema)
    return _review_design(_add_states(first, second))


def _get_schema(state: TrainingState) -> TableSchema:
    return TableSchema(state.column_types, state.statistics.transforms)


def _reconcile_schemas(first: TrainingState, second: TrainingState) -> TableSchema | None:
    """Return the schema that both states must be converted to, or None if they add as they are."""
    if _get_schema(first) == _get_schema(second):
        return None
    # Where the schema cannot be inferred again, the primary's holds: one that cannot change, or the larger.
    primary, secondary = sorted(
        [first, second], key=lambda state: (state.can_recount, -state.total_row_count)
    )
    if first.has_enough_rows and second.has_enough_rows:
        transforms = first.statistics.transforms.merge_with(
            second.statistics.transforms, first.statistics.get_column_name
        )
        return _infer_joint_schema(primary, _restore_sample(first) + _restore_sample(second), transforms)
    if first.column_types == second.column_types:
        return None
    if not secondary.can_recount:
        raise ValueError(
            f"The models chose different families, {first.column_types} and {second.column_types}, and "
            "their files lack "
            "the histograms to convert them. Fit one of them again."
        )
    return _get_schema(primary)


def _fills_empty_column(state: TrainingState, table: Table) -> bool:
    """Return True if `table` has the first values of a column, whose type could not be inferred before."""
    if state.sample is None or not state.has_enough_rows:
        return False
    transforms = state.statistics.transforms.by_column
    indices = (index for index, transform in transforms.items() if transform.merges_spellings)
    return any(
        state.sample.data.table.is_all_missing(index) and not table.is_all_missing(index) for index in indices
    )


def _refutes_identifier(state: TrainingState, table: Table) -> bool:
    """Return True if `table` has few distinct values in a column that was ignored for having many."""
    if not state.can_recount:
        return False
    for index in state.statistics.transforms.identifier_columns:
        values = factorize_column(table.get_column(index)).drop_unused_levels()
        is_unnamed = state.statistics.transforms[index].role == "row"
        if is_unnamed and np.count_nonzero(values.codes >= 0) >= max(MIN_VALUE_COUNT, 2 * len(values.levels)):
            return True
    return False


def _review_design(state: TrainingState) -> TrainingState:
    """Apply what only the joined rows show: an identifier that repeats, or weights that are ambiguous."""
    if state.sample is None or not state.has_enough_rows:
        return state
    data = state.sample.data
    if state.settings.needs_rows and state.has_real_rows:
        check_weight_type(data, state.statistics, state.settings.repeat_rule, affects_predictions=True)
    transforms = state.statistics.transforms
    if data.groups is not None or transforms.group_column is not None:
        return state
    grouped = replace(transforms, by_column=assign_groups(transforms.by_column, data.table))
    return (
        state
        if grouped.group_column is None
        else _convert_state(state, TableSchema(state.column_types, grouped))
    )


def _check_compatible(first: Settings, second: Settings) -> None:
    """Raise if a parameter differs that changes what a count means."""
    same_by_name = {
        "binarize": first.column_config.binarize == second.column_config.binarize,
        "tokenizer": first.column_config.tokenizer == second.column_config.tokenizer,
        "families": first.column_config.families == second.column_config.families,
    }
    for name, is_same in same_by_name.items():
        if not is_same:
            raise ValueError(f"The old and the new rows differ in {name}, so their counts do not add.")


def _restore_sample(state: TrainingState) -> ReservoirSample:
    """Return the real or a synthetic sample, with the sentinel values that its transforms replaced."""
    sample = state.sample or state.draw_synthetic_sample(0)
    return replace(sample, data=state.statistics.transforms.restore_dataset(sample.data))


def _infer_joint_schema(
    primary: TrainingState, sample: ReservoirSample, earlier: TableTransform
) -> TableSchema:
    """Return the schema of the joined `sample`.

    A file or pickle holds no value of an ignored column. It stays ignored until enough new values show what
    it is; the earlier rows are then missing in it.
    """
    transforms = primary.settings.column_config.infer_transforms(sample.data, sample.total_row_count, earlier)
    column_types = primary.settings.infer_column_types(transforms.transform_dataset(sample.data), transforms)
    if isinstance(column_types, str):
        return TableSchema(column_types, transforms)
    previous = primary.statistics.transforms
    undecided = [
        index
        for index in primary.statistics.ignored_columns
        if (
            primary.sample is None or primary.sample.data.table.count_values(index) < len(primary.sample.data)
        )
        and (previous[index].role != "row" or sample.data.table.count_values(index) < MIN_VALUE_COUNT)
        and transforms[index].role != "groups"
    ]
    column_types = tuple(
        primary.column_types[index] if index in undecided else column_type
        for index, column_type in enumerate(column_types)
    )
    kept = {index: previous[index] for index in undecided if previous[index].ignore_reason}
    return TableSchema(column_types, replace(transforms, by_column={**transforms.by_column, **kept}))


def _convert_state(state: TrainingState, schema: TableSchema) -> TrainingState:
    """Return the state under `schema`. A column that changes is counted again on real or synthetic rows."""
    old = state.statistics
    column_types = schema.column_types
    transforms = replace(schema.transforms, table_notes=old.transforms.table_notes)
    has_every_row = (
        state.sample is not None and state.sample.is_complete and not state.sample.has_synthetic_rows
    )
    # A recount from a sample is inexact, so new sentinel values cause one only if the sample holds them.
    sampled_table = state.sample.data.table if state.sample is not None and state.has_enough_rows else None
    is_equivalent = transforms == old.transforms or (
        not has_every_row and transforms.is_compatible_with(old.transforms, sampled_table)
    )
    if column_types == state.column_types and is_equivalent:
        return replace(state, statistics=replace(old, transforms=transforms))
    sample = _restore_sample(state)
    sample = replace(sample, data=transforms.transform_dataset(sample.data))
    data = replace(sample.data.reindex_classes(old.classes), declared_order=old.declared_order)
    encodings = state.settings.column_config.fit_encodings(data.table, column_types, transforms)
    if has_every_row:
        statistics = compute_statistics_with_design(data, encodings, transforms)
    else:
        unchanged = [
            index
            for index in range(old.width)
            if column_types[index] == state.column_types[index] and transforms[index] == old.transforms[index]
        ]
        statistics = old.convert_encodings(data, encodings, transforms, unchanged)
    # Hyperparameters that were fitted under the old schema have no meaning under the new one.
    return TrainingState(state.settings, column_types, statistics, state.sample and sample, state.sketch)


def _add_states(first: TrainingState, second: TrainingState) -> TrainingState:
    statistics = first.statistics + second.statistics
    state = TrainingState(first.settings, first.column_types, statistics, _join_samples(first, second))
    if not state.settings.needs_rows or state.has_enough_rows:
        return state
    # There are too few rows to fit again, so the larger part's hyperparameters apply to the summed counts.
    primary, secondary = sorted(
        [first, second],
        key=lambda part: (
            not _has_hyperparameters(part),
            len(part.statistics.classes) == 1,
            -part.total_row_count,
        ),
    )
    if not _has_hyperparameters(primary):
        raise ValueError(
            "This model kept no rows to learn alpha or the calibration from. Call fit with these settings."
        )
    primary = fit_model(primary)
    if primary.hyperparameters.calibration is not None:
        known = primary.statistics.sentinel_columns  # it has no parameter for a column's first sentinel value
        sentinels = {
            index: values for index, values in statistics.transforms.sentinels.items() if index in known
        }
        statistics = statistics.align_sentinels(sentinels)
    hyperparameters, sketch = inherit_hyperparameters(primary, secondary, statistics)
    return Fit.from_state(replace(state, statistics=statistics, sketch=sketch), hyperparameters)


def _has_hyperparameters(state: TrainingState) -> bool:
    """Return True if the state has hyperparameters that suit its settings, or the rows to fit them."""
    if isinstance(state, Fit):
        return (state.hyperparameters.calibration is not None) == state.settings.calibrate
    return state.has_enough_rows


def _join_samples(first: TrainingState, second: TrainingState) -> ReservoirSample | None:
    if first.sample is None or second.sample is None:
        sample = first.sample or second.sample
        return sample and replace(sample, total_row_count=first.total_row_count + second.total_row_count)
    if first.sample.has_synthetic_rows or second.sample.has_synthetic_rows:
        # The sampling rates differ, so each sample is weighted up to the rows that it represents.
        return first.scale_sample(first.sample) + second.scale_sample(second.sample)
    return first.sample + second.sample
