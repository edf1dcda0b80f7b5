"""The fitted parameters of the default model, as a model file holds them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from bayes_nb.calibration.basis import Basis
from bayes_nb.calibration.coefficients import Coefficients
from bayes_nb.calibration.constants import TEMPERATURE_MEAN
from bayes_nb.calibration.documents import (
    Document,
    DocumentParameters,
    DocumentScores,
    expand_classes,
)
from bayes_nb.calibration.generative import ColumnScores, InclusionPrior
from bayes_nb.calibration.matching import MatchedPosterior, match_class_prior, match_factors
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.calibration.ranges import Ranges
from bayes_nb.calibration.subclasses import Subclasses
from bayes_nb.calibration.topics import Topics
from bayes_nb.data.dataset import Dataset, find_class_indices
from bayes_nb.data.encoding import Encoding, format_pair_name
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.validation import check_array, require_valid
from bayes_nb.model.factor import Factor, format_columns
from bayes_nb.model.model import Model
from bayes_nb.model.sampled import SampledModel

# Descriptions of the model, by the minimum proportion of the score variance that is due to the coefficients.
_DESCRIPTIONS = {
    0.6: "mostly logistic regression",
    0.3: "about halfway from Naive Bayes to logistic regression",
    0.1: "Naive Bayes, moved a little towards logistic regression",
    0.0: "Naive Bayes, hardly corrected",
}


def is_document(encoding: Encoding, is_one_document: bool) -> bool:
    """Return True if the encoding is scored as one document, and not column by column."""
    return is_one_document or encoding.family.has_length


def build_scores(
    model: Model,
    statistics: TableStatistics,
    is_one_document: bool,
    prior: InclusionPrior,
    matches: dict[Encoding, MatchedPosterior] | None = None,
) -> tuple[list[ColumnScores], list[DocumentScores]]:
    """Return the generative scores of `statistics`, under the priors of `model`, or of their `matches`."""
    model = replace(model, statistics=statistics)
    columns = []
    documents = []
    for encoding, sums in statistics.by_encoding.items():
        match = (matches or {}).get(encoding)
        if is_document(encoding, is_one_document):
            scores = DocumentScores.from_model(model, encoding)
            documents.append(
                replace(scores, parts=tuple(map(match.apply_to, scores.parts))) if match else scores
            )
        else:
            name = encoding.name or encoding.family.name
            factor = Factor.from_statistics(name, encoding, sums, statistics, model.priors, model.plug_in)
            matched = match.apply_to(factor) if match else None
            columns.append(ColumnScores.from_factor(factor, statistics.class_counts.sum(), prior, matched))
    return columns, documents


@dataclass(frozen=True, eq=False)
class LogitCalibration:
    """All that scoring needs beside the conjugate statistics. See docs/storage.md for each field.

    `importance` has a value for each row of `term_columns`. `loo_log_likelihoods` has the approximate
    leave-one-out scores of the fitted rows, less the log class prior, and is not saved. `draw_count` is the
    number of MCMC draws that the coefficients summarize, or 0 for the Laplace approximation. `change_weight`
    multiplies the change that draws of the generative parameters make to the scores of the columns.
    """

    classes: np.ndarray
    is_one_document: bool
    inclusion_prior: InclusionPrior
    basis: Basis
    coefficients: Coefficients
    documents: tuple[DocumentParameters, ...]
    ranges: Ranges
    noise_rate: float
    subclasses: Subclasses | None
    term_columns: np.ndarray
    importance: np.ndarray
    correction_proportion: float
    scales: np.ndarray | None
    weight_description: str
    loo_log_likelihoods: np.ndarray | None = None
    draw_count: int = 0
    change_weight: float = TEMPERATURE_MEAN

    @property
    def subclass_labels(self) -> np.ndarray | None:
        return None if self.subclasses is None else self.subclasses.labels

    def apply_to(self, model: Model, sampled: SampledModel | None = None) -> LogitPredictor:
        """Return the calibrated `model`. The draws of `sampled` replace its generative parameters."""
        statistics = model.statistics if self.scales is None else model.statistics.scale_weights(self.scales)
        arguments = model, statistics, self.is_one_document, self.inclusion_prior
        columns, documents = build_scores(*arguments)
        sampled_columns: list[ColumnScores] = []
        if sampled is not None:
            sampled_columns, documents = build_scores(*arguments, match_factors(sampled, self.scales))
        return LogitPredictor(
            model,
            self.noise_rate,
            self.scales,
            tuple(columns),
            tuple(map(Document, documents, self.documents, strict=True)),
            self.basis,
            self.coefficients,
            self.ranges,
            self.subclasses,
            tuple(sampled_columns),
            self.change_weight,
            population_model=None if sampled is None else match_class_prior(model, sampled, self.scales),
        )

    def add_rows(self, classes: np.ndarray, data: Dataset | None) -> LogitCalibration:
        indices = find_class_indices(self.classes, classes)
        count = len(classes)
        data = data and data.reindex_classes(classes)
        scales = (
            None if self.scales is None else expand_classes(self.scales, indices, count, self.scales.mean())
        )
        return replace(
            self,
            classes=classes,
            coefficients=self.coefficients.add_classes(indices, count),
            documents=tuple(document.add_classes(indices, count) for document in self.documents),
            ranges=self.ranges if data is None else self.ranges.add_rows(data.table),
            subclasses=self.subclasses and self.subclasses.add_classes(indices, count, data),
            scales=scales,
            loo_log_likelihoods=None,
        )

    def adopt_documents(self, source: LogitCalibration) -> LogitCalibration:
        """Return these columns' parameters with the documents of `source`, in place of any of its own."""
        values = self.coefficients.values.copy()
        old_offsets = sum(document.offsets for document in self.documents)
        values[0] += sum(document.offsets for document in source.documents) - old_offsets
        roots = (calibration.coefficients.temperature_root for calibration in (self, source))
        variances = [(root**2).sum(axis=1) for root in roots]
        root = np.diag(np.sqrt(np.append(variances[0][0], variances[1][1:])))
        is_new = (source.term_columns[:, 0] == source.term_columns[:, 1]) & ~np.isin(
            source.term_columns[:, 0], self.term_columns
        )
        return replace(
            self,
            documents=source.documents,
            coefficients=replace(self.coefficients, values=values, temperature_root=root),
            term_columns=np.vstack([self.term_columns, source.term_columns[is_new]]),
            importance=np.append(self.importance, source.importance[is_new]),
        )

    def drop_rows(self) -> LogitCalibration:
        subclasses = self.subclasses and replace(self.subclasses, labels=None)
        return replace(self, subclasses=subclasses, loo_log_likelihoods=None)

    def validate(self, statistics: TableStatistics) -> None:
        class_count = len(statistics.classes)
        require_valid(np.array_equal(self.classes, statistics.classes), "the classes of the calibration")
        self.basis.validate(statistics.width)
        self.ranges.validate(statistics.width)
        temperature_count = 1 + sum(len(document.temperatures) for document in self.documents)
        self.coefficients.validate(1 + len(self.basis), class_count, temperature_count)
        for document in self.documents:
            document.validate(class_count)
        if self.subclasses is not None:
            self.subclasses.validate(statistics)
        log_odds, *positive_values = vars(self.inclusion_prior).values()
        check_array(np.array(log_odds), "the inclusion rate", "f", ())
        check_array(np.array(positive_values), "the inclusion prior", "f", (None,), 1e-300)
        check_array(np.array([self.noise_rate, self.correction_proportion]), "a proportion", "f", (2,), 0, 1)
        check_array(self.term_columns, "the columns of the terms", "i", (None, 2), 0, statistics.width - 1)
        check_array(self.importance, "the importance", "f", np.shape(self.term_columns)[:1], 0)
        require_valid(isinstance(self.draw_count, int) and self.draw_count >= 0, "the draw count")
        check_array(np.array(self.change_weight), "the weight of a change", "f", (), 0)
        if self.scales is not None:
            check_array(self.scales, "the independent rows per weight", "f", (class_count,), 1e-300)

    def list_weights(self, predictor: LogitPredictor) -> list[tuple[Hashable, str, float]]:
        statistics = predictor.model.statistics
        rows = []
        for scores in predictor.columns:
            weights = self.coefficients.temperature * scores.inclusion
            for j, weight in zip(scores.factor.encoding.columns.tolist(), weights.tolist(), strict=True):
                rows.append((statistics.get_column_name(j), scores.factor.name, weight))
        for document in predictor.documents:
            name = format_columns(statistics, document.scores.encoding.columns)
            for part, weight in zip(document.scores.parts, document.parameters.temperatures, strict=True):
                rows.append((name, part.name, float(weight)))
        return rows

    def get_importance(self, predictor: LogitPredictor) -> dict[Hashable, float] | None:
        statistics = predictor.model.statistics
        encodings = (document.scores.encoding for document in predictor.documents)
        spans = {encoding.columns[0]: encoding.columns for encoding in encodings}
        names = [
            format_columns(statistics, spans.get(j, np.array([j])))
            if j == k
            else format_pair_name(statistics.get_column_name, j, k)
            for j, k in self.term_columns.tolist()
        ]
        return dict(zip(names, self.importance.tolist(), strict=True))

    def format_summary(self, predictor: LogitPredictor) -> list[str]:
        proportion = self.correction_proportion
        description = next(text for minimum, text in _DESCRIPTIONS.items() if proportion >= minimum)
        topics = (source for source in self.basis.sources if isinstance(source, Topics))
        corrections = f"{description} ({proportion:.0%} of the evidence)"
        if self.draw_count:
            corrections = f"from {self.draw_count:,} draws; the importances are those of the original fit"
        return [
            f"corrections: {corrections}",
            *(f"unlabelled texts: {source.axes.shape[2]} topics" for source in topics),
        ]
