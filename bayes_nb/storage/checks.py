"""The shapes and ranges of what a file holds. They are checked here, as the kernels trust them."""

from typing import Any

import numpy as np

from bayes_nb.calibration.conformal import ConformalScores
from bayes_nb.calibration.topics import Topics
from bayes_nb.data.columns import CodedColumn
from bayes_nb.data.dataset import find_class_indices
from bayes_nb.data.sample import MAX_SAMPLE_SIZE, ReservoirSample
from bayes_nb.data.sketch import Sketch
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.data.validation import (
    MAX_FLOAT,
    check_array,
    check_encoding,
    check_statistics,
    require_valid,
)
from bayes_nb.data.words import Words
from bayes_nb.fit import Fit
from bayes_nb.fit.hierarchy import QUANTILE_COUNT
from bayes_nb.model.sampled import Draws, build_dims_and_coords
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.priors import Informative
from bayes_nb.spelling.model import NoisyChannel


def check_model(model: Any) -> None:
    """Raise a ValueError that names the first invalid field."""
    if isinstance(model, NoisyChannel):
        model.check_fields()
    else:
        _check_classifier(model)


def _check_bounds(values: Any, field_name: str, end: int) -> None:
    """Check the start of each segment of an array of length `end`, and the end of the last one."""
    check_array(values, field_name, "i", (None,), 0, end)
    require_valid(
        len(values) and values[0] == 0 and values[-1] == end and (np.diff(values) >= 0).all(), field_name
    )


def _check_classifier(fit: Fit) -> None:
    statistics = fit.statistics
    hyperparameters = fit.hyperparameters
    check_statistics(statistics)
    for encoding in statistics.by_encoding:
        if isinstance(encoding, Words):
            require_valid(all(isinstance(view, Topics) for view in encoding.extra_views), "a view of a text")
    require_valid(statistics.class_counts.any(), "the class weights")
    require_valid(
        isinstance(fit.column_types, str) or len(fit.column_types) == statistics.width, "the column types"
    )
    require_valid(isinstance(fit.settings.seed, int) and fit.settings.seed >= 0, "the seed")
    if hyperparameters is None:
        raise ValueError("it lacks its hyperparameters")
    require_valid(hyperparameters.alpha is None or 0 < hyperparameters.alpha <= MAX_FLOAT, "alpha")
    if hyperparameters.alpha_draws is not None:
        check_array(hyperparameters.alpha_draws, "the draws of alpha", "f", (None, None), 1e-300)
    if hyperparameters.column_alphas is not None:
        shape = (1 + QUANTILE_COUNT, statistics.width)
        check_array(hyperparameters.column_alphas, "the alphas of the columns", "f", shape, 1e-300)
    if (
        isinstance(prior := fit.settings.priors.alpha, Informative)
        and prior.background.earlier_fit is not None
    ):
        _check_classifier(prior.background.earlier_fit)
    fit.check_settings(check_names=False)
    if fit.draws is not None:
        _check_draws(fit.draws, fit)
    if hyperparameters.calibration is not None:
        hyperparameters.calibration.validate(statistics)
        _ = fit.predictor  # raises ValueError if the calibration does not match the statistics
    if fit.stored_conformal is not None:
        _check_label_sets(fit.stored_conformal, len(statistics.classes))
    if fit.stored_outlier_reference is not None:
        fit.stored_outlier_reference.validate(fit.density)
    if fit.sample is not None:
        _check_sample(fit.sample, statistics)
    if fit.sketch is not None:
        _check_sketch(fit.sketch, statistics)


def _check_draws(draws: Draws, fit: Fit) -> None:
    if draws.sites is not None:
        check_encoding(draws.sites, fit.statistics.width)
    if draws.labelled is not None:
        check_statistics(draws.labelled)
        require_valid(
            np.array_equal(draws.labelled.classes, fit.statistics.classes), "the labelled rows' classes"
        )
    dims, coords = build_dims_and_coords(fit.density, draws.sites)
    require_valid(draws.variables.keys() == dims.keys(), "the variables that were drawn")
    for name, variable_dims in dims.items():
        shape = (*draws.variables["class_share"].shape[:2], *(len(coords[dim]) for dim in variable_dims))
        check_array(draws.variables[name], f"the draws of {name}", "f", shape)


def _check_label_sets(conformal: ConformalScores, class_count: int) -> None:
    if conformal.effective_counts is not None:
        check_array(
            conformal.effective_counts, "the independent rows behind label sets", "f", (class_count,), 0
        )
    check_array(conformal.labels, "the labels behind label sets", "i", (None,), 0, class_count - 1)
    check_array(conformal.weights, "the weights behind label sets", "f", conformal.labels.shape, 0)
    check_array(
        conformal.log_likelihoods,
        "the scores behind label sets",
        "f",
        (len(conformal.labels), class_count),
        -np.inf,
    )


def _check_sample(sample: ReservoirSample, statistics: TableStatistics) -> None:
    data = sample.data
    shape = (len(data),)
    data.reindex_classes(statistics.classes)
    check_array(data.labels, "the sample's labels", "i", shape, 0, len(data.classes) - 1)
    check_array(data.weights, "the sample's weights", "f", shape, 0)
    check_array(sample.priority, "the sample's priorities", "f", shape, 0, 1)
    if data.groups is not None:
        check_array(data.groups, "the sample's groups", "iu", shape)
    require_valid(
        0 < len(data) <= sample.total_row_count and data.table.width == statistics.width, "the sample's size"
    )
    _check_table(data.table, len(data))


def _check_sketch(sketch: Sketch, statistics: TableStatistics) -> None:
    class_count = len(find_class_indices(sketch.classes, statistics.classes))
    check_array(sketch.sizes, "the sketch's rows", "i", (len(sketch.sizes),), 0, MAX_SAMPLE_SIZE)
    check_array(sketch.parents, "the sketch's subclasses", "i", sketch.sizes.shape, 0, class_count - 1)
    require_valid(len(sketch.histograms) == statistics.width, "the sketch's columns")
    require_valid(
        isinstance(sketch.total_row_count, int) and 0 < sketch.sizes.sum() <= 2 * MAX_SAMPLE_SIZE,
        "the sketch",
    )
    for histogram in filter(None, sketch.histograms):
        bin_count = len(histogram.centres)
        _check_table(Table((histogram.centres,), 1), bin_count)
        check_array(histogram.counts, "a histogram", "i", (len(sketch.sizes), bin_count), 0, MAX_SAMPLE_SIZE)
        require_valid(np.array_equal(histogram.counts.sum(axis=1), sketch.sizes), "a histogram's total")
        if histogram.sd is not None:
            check_array(histogram.sd, "a histogram's standard deviations", "f", (bin_count,), 0)
            check_array(histogram.logarithmic, "a histogram's scales", "b", (bin_count,))
            require_valid(histogram.lower_bound in (0, -np.inf), "a histogram's lower bound")
            require_valid(np.dtype(histogram.time_type or "M").kind in "mM", "a histogram's type of time")
    if sketch.products is not None:
        check_array(sketch.products, "the cross products", "i", sketch.products_shape)


def _check_table(table: Table, row_count: int) -> None:
    values = table.data
    if isinstance(values, SparseRows):
        check_array(values.values, "the sample's values", "biuf", (None,))
        check_array(values.indices, "the sample's columns", "i", values.values.shape, 0, table.width - 1)
        _check_bounds(values.indptr, "the sample's rows", len(values.values))
        require_valid(len(values) == row_count, "the sample's rows")
    elif isinstance(values, tuple):
        require_valid(len(values) == table.width, "the sample's columns")
        for column in values:
            if isinstance(column, CodedColumn):
                check_array(column.levels, "the sample's levels", "O", (None,))
                check_array(column.codes, "the sample's codes", "i", (row_count,), -1, len(column.levels) - 1)
            else:
                check_array(column, "a column of the sample", "biufmM", (row_count,))
    else:
        check_array(values, "the sample's values", "biuf", (row_count, table.width))
