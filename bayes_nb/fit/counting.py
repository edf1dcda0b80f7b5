"""The one pass over the training rows: infer the schema, then compute the statistics."""

from dataclasses import replace
from typing import NamedTuple

from bayes_nb.data.column_transforms import TableTransform
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.data.statistics import compute_statistics_with_design
from bayes_nb.fit.settings import Settings
from bayes_nb.fit.state import TrainingState
from bayes_nb.limits import MAX_COLUMN_COUNT
from bayes_nb.schema.column_types import ColumnTypes
from bayes_nb.schema.observations import (
    check_weight_type,
    compute_observations,
    finalize_design,
    may_have_frequencies,
)
from bayes_nb.schema.sparse import DENSE_NOTE


class TableSchema(NamedTuple):
    """The type of each column, and how its values are transformed."""

    column_types: ColumnTypes
    transforms: TableTransform


def count_rows(
    data: Dataset, settings: Settings, stream_index: int = 0, schema: TableSchema | None = None
) -> TrainingState:
    """Return the state of these rows. Batches to be merged need one `schema` and distinct `stream_index`."""
    data, schema = infer_schema(data, settings, schema)
    return compute_statistics(data, schema, settings, stream_index)


def infer_schema(data: Dataset, settings: Settings, given: TableSchema | None) -> tuple[Dataset, TableSchema]:
    """Return the transformed rows and their schema, which is `given` or else inferred from them."""
    config = settings.column_config
    table = config.convert_sparse(data.table, given.column_types if given else None)
    if table.width > MAX_COLUMN_COUNT and config.infers_types(table):
        raise ValueError(
            f"The table has {table.width:,} columns; a family is chosen for at most {MAX_COLUMN_COUNT:,}. "
            "Is it transposed? If not, state one family for all with families=."
        )
    notes = () if table is data.table else (DENSE_NOTE,)
    data, row_notes = config.select_data_rows(replace(data, table=table))
    transforms = given.transforms if given else config.infer_transforms(data)
    if notes or row_notes:
        transforms = replace(transforms, table_notes=notes + row_notes)
    data = transforms.transform_dataset(data)
    column_types = given.column_types if given else settings.infer_column_types(data, transforms)
    return data, TableSchema(column_types, transforms)


def compute_statistics(
    data: Dataset, schema: TableSchema, settings: Settings, stream_index: int
) -> TrainingState:
    """Return the statistics of transformed rows, with a sample if anything is to be selected from rows."""
    column_types, transforms = schema
    statistics = compute_statistics_with_design(
        data, settings.column_config.fit_encodings(data.table, column_types, transforms), transforms
    )
    assert statistics.design is not None
    keeps_sample = settings.needs_rows or settings.column_config.infers_types(data.table)
    has_counts = statistics.design.reweighted and may_have_frequencies(data.weights, settings.repeat_rule)
    if not keeps_sample and not has_counts:
        sample = ReservoirSample.draw_diagnostic(data, statistics.words_per_row, settings.seed, stream_index)
        design = replace(statistics.design, diagnostic_samples=(sample,))
        return TrainingState(settings, column_types, replace(statistics, design=design))
    sample = ReservoirSample.from_dataset(data, settings.seed, stream_index)
    check_weight_type(sample.data, statistics, settings.repeat_rule, affects_predictions=settings.needs_rows)
    if keeps_sample:
        return TrainingState(settings, column_types, statistics, sample)
    # Each batch is a separate frequency table, though another may list the same rows.
    observations = compute_observations(sample, statistics, settings.repeat_rule)
    statistics = finalize_design(statistics, observations, settings.repeat_rule)
    return TrainingState(settings, column_types, statistics)
