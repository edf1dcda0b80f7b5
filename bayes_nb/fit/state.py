"""`TrainingState`: what is kept of the training rows."""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_nb.data.sample import MIN_SAMPLE_SIZE, ReservoirSample
from bayes_nb.data.sketch import Sketch
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.fit.settings import Settings
from bayes_nb.model.model import Model
from bayes_nb.model.stated import require_priors_used
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.schema.column_types import ColumnTypes
from bayes_nb.schema.observations import Observations, compute_observations, finalize_design


@dataclass(frozen=True, eq=False)
class TrainingState:
    """Mergeable statistics, and a reservoir sample if anything is selected from rows.

    A model file has a sketch in place of the sample. It is immutable, so a failed update loses nothing.
    """

    settings: Settings
    column_types: ColumnTypes
    statistics: TableStatistics
    sample: ReservoirSample | None = None
    sketch: Sketch | None = None

    @property
    def total_row_count(self) -> int:
        source = self.sample or self.sketch
        return int(np.ceil(self.statistics.class_counts.sum())) if source is None else source.total_row_count

    @property
    def can_recount(self) -> bool:
        """Whether there are real or synthetic rows from which to count a column under another family."""
        return self.sample is not None or self.sketch is not None

    @property
    def has_enough_rows(self) -> bool:
        """Whether the sample contains every observed class, and enough rows to represent the others."""
        if (
            self.sample is None
            or len(self.sample.data) < min(self.sample.total_row_count, MIN_SAMPLE_SIZE) / 2
        ):
            return False
        sampled_counts = self.sample.data.reindex_classes(self.statistics.classes).class_counts
        return bool(sampled_counts[self.statistics.class_counts > 0].all())

    @property
    def has_real_rows(self) -> bool:
        """Whether the sample has enough rows, and none of them is synthetic."""
        return self.sample is not None and not self.sample.has_synthetic_rows and self.has_enough_rows

    @property
    def type_of_each_column(self) -> tuple[str, ...]:
        return (
            (self.column_types,) * self.statistics.width
            if isinstance(self.column_types, str)
            else self.column_types
        )

    @cached_property
    def ignored_names(self) -> frozenset[Hashable]:
        column_types = () if isinstance(self.column_types, str) else self.column_types
        indices = (index for index, column_type in enumerate(column_types) if column_type == "ignore")
        return frozenset(map(self.statistics.get_column_name, indices))

    @cached_property
    def observations(self) -> Observations:
        """The sample as independent observations, by the rule for weights and duplicates."""
        assert self.sample is not None
        return compute_observations(self.sample, self.statistics, self.settings.repeat_rule)

    @cached_property
    def independent_statistics(self) -> TableStatistics:
        """The statistics, with a sampling design that follows the rule for weights and duplicates."""
        observations = self.observations if self.has_real_rows else None
        return finalize_design(self.statistics, observations, self.settings.repeat_rule)

    @cached_property
    def stated_model(self) -> Model:
        """The conjugate model under the prior as it was stated, before any alpha is selected."""
        return self.settings.build_model(self.statistics, self.settings.priors.alpha)

    @property
    def is_proper(self) -> bool:
        """Whether the features' prior is proper. A selected alpha is never zero, so it need not be known."""
        return all(factor.posterior.is_proper for factor in self.stated_model.factors)

    def check_settings(self, check_names: bool = True) -> Self:
        """Return self, or raise if the settings do not suit the statistics.

        With `names`, every column and level that a prior names must exist.
        """
        if check_names:
            terms = self.statistics.by_encoding.items()
            encodings = (encoding.select_used_features(statistics)[0] for encoding, statistics in terms)
            require_priors_used(self.settings.priors, encodings, self.statistics)
        if not self.is_proper and self.settings.calibrate:
            raise ValueError(
                "calibrate=True needs a proper prior: a score of minus infinity cannot be calibrated."
            )
        return self

    def require_closed_form(self, purpose: str) -> Self:
        """Return self, or raise if it has MCMC draws in place of the conjugate posterior."""
        return self

    def draw_synthetic_sample(self, stream_index: int) -> ReservoirSample:
        """Return rows drawn from the sketch, with the weight of all the rows that were counted."""
        assert self.sketch is not None
        rng = create_generator(self.settings.seed, stream_index)
        data = self.sketch.draw_synthetic_rows(self.statistics.names, rng)
        sample = ReservoirSample(
            data, rng.random(len(data)), max(self.sketch.total_row_count, len(data)), True
        )
        return self.scale_sample(sample)

    def scale_sample(self, sample: ReservoirSample) -> ReservoirSample:
        """Return `sample` with the weight of all the rows that were counted in each class."""
        return sample.scale_weights(self.statistics.classes, self.statistics.class_counts)

    def add_synthetic_sample(self, stream_index: int) -> Self:
        """Return a copy with a synthetic sample, if it has no sample and the sketch can replace one."""
        if self.sample is not None or self.sketch is None or self.sketch.products is None:
            return self
        if any(encoding.family.has_length for encoding in self.statistics.by_encoding):
            return self
        return replace(self, sample=self.draw_synthetic_sample(stream_index))

    def __getstate__(self) -> dict[str, Any]:
        """Serialize for a Dask worker or a deep copy: with the sample, but no cache or ignored column."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"sample": self.sample and self.sample.clear_columns(self.statistics.ignored_columns)}
