"""The stored parameters of a format 1 or 2 calibration."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from bayes_nb.calibration.topics import Topics
from bayes_nb.data.dataset import Dataset, find_class_indices
from bayes_nb.data.encoding import format_pair_name
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.validation import check_array, check_sources, check_statistics, require_valid
from bayes_nb.model.factor import format_columns
from bayes_nb.model.model import Model
from bayes_nb.storage.legacy.adjustment import Adjustment
from bayes_nb.storage.legacy.predictor import LegacyPredictor
from bayes_nb.storage.legacy.views import build_derived_views, build_model_views

# A description of the corrections, by the minimum of their proportion of the scores.
_DESCRIPTIONS = {
    0.6: "mostly logistic regression",
    0.3: "about halfway from Naive Bayes to logistic regression",
    0.1: "Naive Bayes, moved a little towards logistic regression",
    0.0: "Naive Bayes, hardly corrected",
}


@dataclass(frozen=True, eq=False)
class Importance:
    """The `loss` in nats per row for each row of `columns`, (terms, 2): a column twice, or a pair."""

    columns: np.ndarray
    loss: np.ndarray


@dataclass(frozen=True, eq=False)
class LegacyCalibration:
    """The statistics of the `derived` views, and the `weights` of all views.

    `scales` are each class's independent rows per unit of weight. `reading` describes how sample weights and
    duplicates were interpreted.
    """

    derived: TableStatistics
    weights: np.ndarray
    adjustment: Adjustment
    importance: Importance | None = None
    scales: np.ndarray | None = None
    weight_description: str = ""

    @property
    def subclass_labels(self) -> np.ndarray | None:
        return None  # a file has no per-row data

    def apply_to(self, model: Model) -> LegacyPredictor:
        statistics = model.statistics if self.scales is None else model.statistics.scale_weights(self.scales)
        views = build_model_views(model, statistics) + build_derived_views(self.derived)
        sizes = [view.weight_count for view in views]
        require_valid(sum(sizes) == len(self.weights), "the number of weights")
        weights = np.split(self.weights, np.cumsum(sizes, dtype=int))[:-1]
        weighted = tuple(replace(view, weights=values) for view, values in zip(views, weights, strict=True))
        return LegacyPredictor(model, self.adjustment.noise_rate, self.scales, weighted, self.adjustment)

    def drop_rows(self) -> LegacyCalibration:
        return self

    def add_rows(self, classes: np.ndarray, data: Dataset | None) -> LegacyCalibration:
        """Return the same weights for a superset of the classes, with `data` added to `derived`."""
        class_indices = find_class_indices(self.derived.classes, classes)
        scales = None
        if self.scales is not None:
            scales = np.full(len(classes), self.scales.mean())
            scales[class_indices] = self.scales
            if data is not None:
                data = data.reindex_classes(classes)
                data = data.scale_weights(data.class_counts * scales)
        adjustment = self.adjustment.add_rows(classes, class_indices, data)
        derived = self.derived.add_rows(classes, data)
        return replace(self, derived=derived, adjustment=adjustment, scales=scales)

    def validate(self, statistics: TableStatistics) -> None:
        derived = self.derived
        adjustment = self.adjustment
        class_count = len(statistics.classes)
        check_statistics(derived)
        require_valid(
            (len(derived.classes), derived.width) == (class_count, statistics.width), "the extra views"
        )
        check_array(self.weights, "the weights", "f", (None,))
        check_array(adjustment.offsets, "the offsets", "f", (class_count,))
        check_array(adjustment.error, "the covariance root", "f", (len(self.weights) + class_count, None))
        require_valid(0 <= adjustment.noise_rate <= 1, "the label noise")
        require_valid(adjustment.max_conflict is None or adjustment.max_conflict >= 0, "the maximum conflict")
        if self.scales is not None:
            check_array(self.scales, "the independent rows per weight", "f", (class_count,), 1e-300)
        if (importance := self.importance) is not None:
            check_array(
                importance.columns, "the columns with an importance", "i", (None, 2), 0, derived.width - 1
            )
            check_array(importance.loss, "the importance", "f", (len(importance.columns),), 0)
        if (ranges := adjustment.ranges) is not None:
            shape = check_sources(ranges.sources, derived.width).shape
            for limits in (ranges.low, ranges.high):
                check_array(limits, "the ranges", "f", shape, -np.inf, np.inf)
        if adjustment.correction is not None:
            adjustment.correction.validate(derived)
        if adjustment.subclasses is not None:
            adjustment.subclasses.validate(derived)

    def list_weights(self, predictor: LegacyPredictor) -> list[tuple[Hashable, str, float]]:
        statistics = predictor.model.statistics
        rows = []
        for view in predictor.views:
            for index, weight in enumerate(view.weights.tolist()):
                if view.posterior.has_column_terms:
                    rows.append(
                        (
                            view.encoding.describe_column(index, statistics.get_column_name)[0],
                            view.name,
                            weight,
                        )
                    )
                    continue
                power = view.length_powers[index]
                name = f"{view.name}, / length^{power:g}" if power else view.name
                rows.append((format_columns(statistics, view.encoding.columns), name, weight))
        return rows

    def get_importance(self, predictor: LegacyPredictor) -> dict[Hashable, float] | None:
        if self.importance is None:
            return None
        statistics = predictor.model.statistics
        wide_columns = {
            view.encoding.columns[0]: view.encoding.columns
            for view in predictor.views
            if not view.posterior.has_column_terms
        }
        names = [
            format_columns(statistics, wide_columns.get(first, np.array([first])))
            if first == second
            else format_pair_name(statistics.get_column_name, first, second)
            for first, second in self.importance.columns.tolist()
        ]
        return dict(zip(names, self.importance.loss.tolist(), strict=True))

    def format_summary(self, predictor: LegacyPredictor) -> list[str]:
        lines = []
        if (correction := self.adjustment.correction) is not None:
            text = next(text for minimum, text in _DESCRIPTIONS.items() if correction.proportion >= minimum)
            lines.append(f"corrections: {text} ({correction.proportion:.0%} of the evidence)")
        for view in predictor.views:
            if isinstance(view.encoding, Topics):
                topic_count = view.encoding.axes.shape[2]
                lines.append(f"unlabelled texts: {topic_count} topics, of weight {view.weights.sum():.2f}")
        return lines
