"""Priors that are matched by name: those of `feature_prior`, and an earlier study's statistics.

A family resolves its default prior. Stated priors override it here, in the same way for every family.
"""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.families import Posterior
from bayes_nb.numerics.special import divide_safely
from bayes_nb.priors import Background, Beta, Dirichlet, Hierarchical, Informative, PriorContext, Priors

ANY = object()  # in place of a column or a class, where a statement names none
_MAX_LISTED_NAME_COUNT = 20


@dataclass(frozen=True, eq=False)
class NamedFeatures:
    """The features of one encoding, with the names by which priors refer to them."""

    encoding: Encoding
    training: TableStatistics

    @cached_property
    def feature_info(self) -> PriorContext:
        """The description of the features that a `Prior` receives."""
        encoding = self.encoding
        training = self.training
        layout = encoding.layout
        labels = partial(encoding.get_feature_labels, training.get_column_name)
        return PriorContext(
            layout.size, layout.starts, training.classes, training.width, encoding.get_feature_columns, labels
        )

    @cached_property
    def columns(self) -> list[Hashable]:
        """The column name of each feature. Words without a column name belong to "text"."""
        name = self.training.get_column_name
        family = self.encoding.family
        if family.has_length and (not self.encoding.is_text or name(0) is None):
            return ["text"] * self.feature_info.size
        return list(map(name, self.encoding.get_feature_columns()))

    @cached_property
    def levels(self) -> list[Hashable]:
        """The level or word of each feature, or the column name of a numeric one."""
        levels = self.encoding.get_feature_levels()
        return self.feature_info.get_labels() if levels is None else levels.tolist()

    @property
    def has_levels(self) -> bool:
        """Whether the prior is a pseudo-count for each feature."""
        return self.encoding.family.support in ("binary", "levels", "word counts")

    def compute_posterior(self, statistics: Any, priors: Priors, plug_in: bool) -> Posterior:
        """Return the conjugate update by `statistics` of the default prior and any stated overrides."""
        posterior_type = self.encoding.family.posterior
        layout = self.encoding.layout
        earlier = (
            None if self.has_levels else self.get_earlier_statistics(priors)
        )  # `Informative` gives the pseudo-counts
        if earlier is None:
            prior = posterior_type.resolve_prior(statistics, priors, self.feature_info)
        else:
            prior = posterior_type.resolve_prior(statistics + earlier, priors, self.feature_info)
            prior = posterior_type(earlier, prior, layout).hyperparameters
        if overrides := list(self._iterate_applicable(priors)):
            prior = prior.map(lambda values: np.array(np.broadcast_to(values, statistics.shape)))
        for classes, features, stated in overrides:
            if not self.has_levels:
                stated = posterior_type.resolve_prior(
                    statistics,
                    replace(priors, feature_priors=(*priors.feature_priors, stated)),
                    self.feature_info,
                )
            for values, override in zip(prior, stated, strict=True):
                index = np.ix_(classes, features)
                values[index] = np.broadcast_to(override, statistics.shape)[index]
        return posterior_type(statistics, prior, layout, plug_in)

    def find_stated(self, priors: Priors, by_class: bool = False) -> np.ndarray:
        """Return a mask of the features with a prior stated by name, or with `by_class`, stated by class."""
        mask = np.zeros(self.feature_info.size, dtype=bool)
        for column, label, prior in iterate_statements(priors):
            if label is not ANY or not by_class:
                mask[self.match_statement(column, prior)] = True
        if not by_class:
            return mask
        # An array with a row for each class is a statement by class too.
        family_priors = [
            prior for prior in priors.feature_priors if type(prior) is self.encoding.family.prior_type
        ]
        family_priors += [priors.alpha] if self.has_levels else []
        for prior in family_priors:
            for values in vars(prior).values():
                if np.ndim(values) == 2:
                    mask |= (
                        np.ptp(self.feature_info.broadcast_values(np.asarray(values), "A prior"), axis=0) > 0
                    )
        return mask

    def match_statement(self, column: Hashable, prior: Any) -> np.ndarray:
        """Return the indices of the features to which a statement assigns `prior`."""
        mask = np.array([column is ANY or name == column for name in self.columns], dtype=bool)
        if not self.has_levels:
            return np.flatnonzero(mask & (type(prior) is self.encoding.family.prior_type))
        if isinstance(prior, float):  # a pseudo-count for a column's levels, or for one word
            is_word = self.encoding.family.has_length and [level == column for level in self.levels]
            return np.flatnonzero(mask | np.array(is_word, dtype=bool))
        if isinstance(prior, Beta) and mask.any():
            is_not_boolean = np.array([level not in (False, True) for level in self.levels])
            layout = self.encoding.layout
            mask &= ~np.logical_or.reduceat(is_not_boolean, layout.starts)[layout.column_indices]
            mask &= not self.encoding.family.has_length
        counts = _get_level_counts(prior)
        return np.flatnonzero(mask & np.array([level in counts for level in self.levels], dtype=bool))

    def _iterate_applicable(self, priors: Priors) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
        """Yield class indices, feature indices and their prior, as arrays if it is by level."""
        for column, label, prior in iterate_statements(priors):
            classes = np.flatnonzero(
                [label is ANY or label == name for name in self.training.classes.tolist()]
            )
            if len(features := self.match_statement(column, prior)):
                if isinstance(prior, Beta | Dirichlet):
                    counts = _get_level_counts(prior)
                    prior = [np.array([counts.get(level, 0.0) for level in self.levels])]
                yield classes, features, [prior] if isinstance(prior, float) else prior

    # An earlier study

    def get_earlier_statistics(self, priors: Priors) -> Any:
        """Return the statistics of `Informative`'s model for these classes and features, or None."""
        prior = priors.alpha
        if (
            not isinstance(prior, Informative)
            or (match := self.locate_in_study(prior.background.earlier_statistics)) is None
        ):
            return None
        encoding, index = match
        statistics = prior.background.earlier_statistics.by_encoding[encoding]
        if prior.strength is not None:
            statistics = statistics.scale_weights(
                divide_safely(prior.strength, statistics.compute_averages(encoding.layout).size)
            )
        return statistics.map(lambda values: np.pad(values, (0, 1))[index])

    def locate_in_study(
        self, study: TableStatistics | None
    ) -> tuple[Encoding, tuple[np.ndarray, ...]] | None:
        """Return the matching encoding of `study`, and its indices of these classes and features, or -1."""
        for encoding in () if study is None else study.by_encoding:
            if (encoding.name, encoding.family) == (self.encoding.name, self.encoding.family):
                assert study is not None
                features = _find_indices(
                    self.feature_info.get_labels(), encoding.get_feature_labels(study.get_column_name)
                )
                if features.max(initial=-1) >= 0:
                    return encoding, np.ix_(
                        _find_indices(self.training.classes.tolist(), study.classes.tolist()), features
                    )
        return None


def _find_indices(labels: list[Hashable], reference: list[Hashable]) -> np.ndarray:
    indices = {label: index for index, label in enumerate(reference)}
    return np.array([indices.get(label, -1) for label in labels], dtype=int)


def _get_level_counts(prior: Any) -> Mapping[Hashable, float]:
    if isinstance(prior, Beta):
        return {True: prior.present, False: prior.absent}
    return prior.counts if isinstance(prior, Dirichlet) else {}


def iterate_statements(priors: Priors) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each stated (column, class, prior). `resolve_prior` handles an unnamed numeric prior."""
    for stated in priors.feature_priors:
        if isinstance(stated, Beta | Dirichlet):
            yield ANY, ANY, stated
        for column, entry in stated.items() if isinstance(stated, Mapping) else ():
            for label, prior in entry.items() if isinstance(entry, Mapping) else [(ANY, entry)]:
                yield column, label, prior


def require_priors_used(priors: Priors, encodings: Iterable[Encoding], training: TableStatistics) -> None:
    """Raise an error that names the first statement that would have no effect."""
    if not priors.feature_priors and not isinstance(priors.alpha, Informative):
        return
    feature_sets = [NamedFeatures(encoding, training) for encoding in encodings]
    for column, label, prior in iterate_statements(priors):
        if label is not ANY and label not in training.classes.tolist():
            raise _build_unmatched_error(
                f"The prior of {column!r}",
                "class",
                label,
                training.classes.tolist(),
                " A class that is still to come must be named in partial_fit(classes=...).",
            )
        _require_match(column, prior, feature_sets, training)
        if isinstance(priors.alpha, Hierarchical) and isinstance(prior, Beta | Dirichlet | float):
            raise ValueError(
                "A hierarchical alpha is shared by all levels, so none can have a prior by name."
            )
    used = {feature_set.encoding.family.prior_type for feature_set in feature_sets} | {dict, Beta, Dirichlet}
    for prior in priors.feature_priors:
        if type(prior) not in used and prior != type(prior)():
            message = f"No column has the family of {prior}, so it is not used. Name its columns."
            warnings.warn(message, stacklevel=2)
    if isinstance(priors.alpha, Informative) and priors.alpha.background.labels is not None:
        _require_background(priors.alpha.background, feature_sets, training)


def _require_match(
    column: Any, prior: Any, feature_sets: list[NamedFeatures], training: TableStatistics
) -> None:
    matched = [
        feature_set.levels[index]
        for feature_set in feature_sets
        for index in feature_set.match_statement(column, prior)
    ]
    candidates = [
        feature_set for feature_set in feature_sets if column is ANY or column in feature_set.columns
    ]
    location = "any column" if column is ANY else f"the column {column!r}"
    if not candidates and not matched:
        names = [*dict.fromkeys(name for feature_set in feature_sets for name in feature_set.columns)]
        words = [
            word
            for feature_set in feature_sets
            if feature_set.encoding.family.has_length
            for word in feature_set.levels
        ]
        if column in words:
            raise ValueError(f"{column!r} is one word of a multinomial. Give it a number, its pseudo-count.")
        if column in (training.names or ()):
            raise ValueError(
                f"feature_prior names {location}, which is ignored. State its family in families=."
            )
        raise _build_unmatched_error("feature_prior", "column", column, names + words)
    if isinstance(prior, Beta) and not matched:
        raise ValueError(
            f"A Beta prior is for booleans and 0/1, and does not suit {location}. Name its levels, as in "
            "Dirichlet({'yes': 8, 'no': 2})."
        )
    levels = [
        level
        for feature_set in candidates
        if feature_set.has_levels
        for name, level in zip(feature_set.columns, feature_set.levels, strict=True)
        if column is ANY or name == column
    ]
    for level in _get_level_counts(prior) if levels else ():
        if level not in matched:
            remedy = " A level that the rows lack must be declared in categories=."
            raise _build_unmatched_error(f"The prior of {location}", "level", level, levels, remedy)
    if not matched:
        families = ", ".join(dict.fromkeys(feature_set.encoding.family.name for feature_set in candidates))
        raise ValueError(f"The prior {prior} does not suit {location}, whose family is {families}.")


def _require_background(
    background: Background, feature_sets: list[NamedFeatures], training: TableStatistics
) -> None:
    """Raise ValueError if a stated level count is unused. A corpus or a study may have extra features."""
    subject = "The background"
    study = background.earlier_statistics
    labels = list(background.labels or ())
    model_labels = [
        label
        for feature_set in feature_sets
        if feature_set.has_levels or study
        for label in feature_set.feature_info.get_labels()
    ]
    if study is not None:
        labels = [
            label
            for encoding in study.by_encoding
            for label in encoding.get_feature_labels(study.get_column_name)
        ]
    if (
        labels
        and set(model_labels).isdisjoint(labels)
        and any(feature_set.feature_info.size for feature_set in feature_sets)
    ):
        examples = f", such as {model_labels[0]!r}" if model_labels else " that have levels or words"
        raise ValueError(f"{subject} names none of the model's features{examples}. It names {labels[0]!r}.")
    classes = training.classes.tolist()
    columns = list(map(training.get_column_name, range(training.width)))
    if background.classes and set(background.classes).isdisjoint(classes):
        raise _build_unmatched_error(subject, "class", background.classes[0], classes)
    _reject_misspellings("class", background.classes, classes)
    if None in columns:  # a single text column
        return
    _reject_misspellings(
        "column", {label[0] if isinstance(label, tuple) else label for label in labels}, columns
    )
    texts = {
        feature_set.columns[0]
        for feature_set in feature_sets
        if feature_set.encoding.is_text and feature_set.columns
    }
    for label in () if background.classes else sorted(set(labels).difference(model_labels), key=str):
        if isinstance(label, tuple) and label[0] not in texts:
            if label[0] not in columns:
                raise _build_unmatched_error(subject, "column", label[0], columns)
            levels = [known[1] for known in model_labels if isinstance(known, tuple) and known[0] == label[0]]
            raise _build_unmatched_error(f"{subject} of {label[0]!r}", "level", label[1], levels)
    if study is not None:
        _require_same_families(study, feature_sets)


def _require_same_families(study: TableStatistics, feature_sets: list[NamedFeatures]) -> None:
    def get_families(pairs: Iterable[tuple[Encoding, TableStatistics]]) -> dict[Hashable, str]:
        primary = (pair for pair in pairs if pair[0].is_primary)
        return {
            table.get_column_name(j): encoding.name or encoding.family.name
            for encoding, table in primary
            for j in encoding.columns.tolist()
        }

    study_families = get_families((encoding, study) for encoding in study.by_encoding)
    for column, family in get_families(
        (feature_set.encoding, feature_set.training) for feature_set in feature_sets
    ).items():
        if study_families.get(column, family) != family:
            raise ValueError(
                f"Column {column!r} is {study_families[column]} in the earlier model and {family} here, "
                "so its statistics cannot be reused. State the same family in both."
            )


def _reject_misspellings(kind: str, study_names: Iterable[Hashable], model_names: list[Hashable]) -> None:
    """Raise ValueError if each study has a name that the other lacks, and the two nearly match."""
    new = set(model_names).difference(study_names)
    for name in set(study_names).difference(model_names) if len(new) <= _MAX_LISTED_NAME_COUNT else ():
        if _find_closest_name(name, new, 0.8) is not None:
            raise _build_unmatched_error("The background", kind, name, model_names)


def _find_closest_name(name: Hashable, names: Iterable[Hashable], cutoff: float) -> Hashable:
    by_casefold = {str(candidate).casefold(): candidate for candidate in names}
    return next(
        (by_casefold[match] for match in get_close_matches(str(name).casefold(), by_casefold, 1, cutoff)),
        None,
    )


def _build_unmatched_error(
    subject: str, kind: str, name: Hashable, names: list[Hashable], remedy: str = ""
) -> ValueError:
    closest = _find_closest_name(name, names, 0.6)
    listing = ", ".join(map(repr, names[:_MAX_LISTED_NAME_COUNT]))
    hint = (
        f"It has {listing}{', ...' * (len(names) > _MAX_LISTED_NAME_COUNT)}."
        if closest is None
        else f"Is {closest!r} meant?"
    )
    return ValueError(f"{subject} names the {kind} {name!r}, which the model does not have. {hint}{remedy}")
