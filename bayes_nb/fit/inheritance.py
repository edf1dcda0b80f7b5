"""The calibration of a merged model whose documents cannot be fitted again, as no row of text is kept.

The parts' posteriors of the documents are combined. Any other columns are fitted again to synthetic
rows, and the documents are taken to be independent of them within a class.
"""

from dataclasses import replace

import numpy as np

from bayes_nb.calibration.documents import merge_documents
from bayes_nb.calibration.fitting import fit_calibration
from bayes_nb.calibration.parameters import LogitCalibration
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.data.sketch import Sketch
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.fit.alpha import FittedHyperparameters
from bayes_nb.fit.fitting import Fit
from bayes_nb.fit.sketching import compute_sketch
from bayes_nb.fit.state import TrainingState


def inherit_hyperparameters(
    primary: Fit, secondary: TrainingState, statistics: TableStatistics
) -> tuple[FittedHyperparameters, Sketch | None]:
    """Return the hyperparameters and the sketch for the `statistics` of both parts."""
    hyperparameters = primary.hyperparameters
    if hyperparameters.calibration is None:
        return hyperparameters, primary.sketch
    rows = (secondary.sample or secondary.draw_synthetic_sample(0)).data if secondary.can_recount else None
    calibration = hyperparameters.calibration.add_rows(statistics.classes, rows)
    if not isinstance(calibration, LogitCalibration) or hyperparameters.is_carried:
        return replace(hyperparameters, calibration=calibration), primary.sketch
    calibration = _combine_documents(calibration, primary, secondary)
    first_rows = _get_table_rows(primary, 0)
    second_rows = _get_table_rows(secondary, primary.total_row_count)
    if calibration.subclasses is None or first_rows is None or second_rows is None:
        return replace(hyperparameters, calibration=calibration), primary.sketch

    settings = primary.settings
    terms = statistics.by_encoding.items()
    table_terms = {encoding: sums for encoding, sums in terms if not encoding.family.has_length}
    table_statistics = replace(statistics, by_encoding=table_terms, design=None)
    state = TrainingState(settings, primary.column_types, table_statistics, first_rows + second_rows)
    training = settings.build_training_rows(state.observations)
    model = hyperparameters.build_model(settings, training.statistics)
    refitted = fit_calibration(training, model, settings.interactions)
    sketch = compute_sketch(state, replace(hyperparameters, calibration=refitted))
    return replace(hyperparameters, calibration=refitted.drop_rows().adopt_documents(calibration)), sketch


def _combine_documents(
    calibration: LogitCalibration, primary: Fit, secondary: TrainingState
) -> LogitCalibration:
    """Weight each part by its rows, if it has been calibrated and had more than one class."""
    other = secondary.hyperparameters.calibration if isinstance(secondary, Fit) else None
    if (
        not isinstance(other, LogitCalibration)
        or len(other.classes) == 1
        or other.is_one_document != calibration.is_one_document
    ):
        return calibration
    weights = np.array([primary.total_row_count, secondary.total_row_count], dtype=float)
    pairs = zip(calibration.documents, other.add_rows(calibration.classes, None).documents, strict=True)
    documents = tuple(merge_documents(list(pair), weights) for pair in pairs)
    return calibration.adopt_documents(replace(calibration, documents=documents))


def _get_table_rows(state: TrainingState, stream_index: int) -> ReservoirSample | None:
    """Return real or synthetic rows for the columns other than documents, if there are any."""
    if state.sample is not None and state.has_enough_rows:
        return state.scale_sample(state.sample)
    if state.sketch is not None and state.sketch.products is not None:
        return state.draw_synthetic_sample(stream_index)
    return None
