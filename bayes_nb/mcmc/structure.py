"""Validation of `dependent_features` and `label_error`, and whether the likelihood identifies the model."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any

import numpy as np

from bayes_nb.data.columns import is_number
from bayes_nb.fit import Fit
from bayes_nb.model.dependence import DependentGroup, index_columns
from bayes_nb.model.factor import Factor
from bayes_nb.priors import Beta

MAX_ERROR_RATE = 0.5  # a label is more often right than wrong, which rules out label switching
_MAX_CELL_COUNT = 32  # compilation time grows with each cell
_MAX_JACOBIAN_WIDTH = 2000


def parse_dependent_features(pairs: Any, fit: Fit) -> tuple[tuple[Hashable, ...], ...]:
    """Return the names in each group of dependent columns. Pairs that share a column form one group."""
    if pairs is None:
        return ()
    if not isinstance(pairs, list | tuple) or not all(isinstance(pair, list | tuple) for pair in pairs):
        raise ValueError(f"dependent_features must be a list of pairs, such as [('a', 'b')], not {pairs!r}.")
    columns = index_columns(fit.density.compute_marginals())
    groups: list[set[Hashable]] = []
    for pair in pairs:
        for name in pair:
            if not isinstance(name, Hashable) or name not in columns:
                raise ValueError(
                    f"dependent_features names {name!r}, which is not among the modelled columns "
                    f"{list(columns)[:50]}."
                )
            if not columns[name].is_discrete or columns[name].level_count < 2:
                raise ValueError(
                    f"dependent_features needs binary or categorical columns with at least two levels, but "
                    f"{name!r} is not one. Bin its values, or pass families={{{name!r}: 'categorical'}}."
                )
        if len(set(pair)) < 2:
            raise ValueError(f"A pair of dependent_features needs two different columns, got {pair!r}.")
        overlapping = [group for group in groups if group.intersection(pair)]
        groups = [*(group for group in groups if group not in overlapping), set(pair).union(*overlapping)]
    names = tuple(tuple(name for name in columns if name in group) for group in groups)
    for group_names in names:
        if (cell_count := prod(columns[name].level_count for name in group_names)) > _MAX_CELL_COUNT:
            raise ValueError(
                f"The dependent_features {group_names} have {cell_count:,} combinations of levels, which "
                f"exceeds the limit of {_MAX_CELL_COUNT}. Merge some levels, or drop a column."
            )
    return names


def parse_label_error(label_error: Any, classes: np.ndarray) -> np.ndarray:
    """Return the parameters of the Beta prior of each class's error rate, (2, classes)."""
    if len(classes) < 2:
        raise ValueError("label_error needs at least two classes, but y has one.")
    by_class = (
        label_error if isinstance(label_error, Mapping) else dict.fromkeys(classes.tolist(), label_error)
    )
    if set(by_class) != set(classes.tolist()):
        raise ValueError(f"label_error must name the classes {classes.tolist()}, but names {list(by_class)}.")
    parameters = []
    for prior in map(by_class.get, classes.tolist()):
        is_rate = is_number(prior) and prior > 0
        beta = Beta(2, 2 / prior - 2) if is_rate and prior < MAX_ERROR_RATE else prior
        if not isinstance(beta, Beta) or not 0 < beta.present <= beta.absent < np.inf:
            raise ValueError(
                f"label_error must be an expected error rate above 0 and below {MAX_ERROR_RATE}, a "
                f"Beta(wrong, right) with 0 < wrong <= right, or a mapping of these by class; got {prior!r}."
            )
        parameters.append([beta.present, beta.absent])
    return np.array(parameters, dtype=float).T


def require_identified(factors: list[Factor], groups: list[DependentGroup], class_count: int) -> None:
    """Raise ValueError if unlabelled rows cannot determine the parameters, however many rows there are."""
    if not all(factor.encoding.has_levels for factor in factors):
        return  # a mixture of normal or Poisson distributions is identified by its shape
    grouped = {column.name for group in groups for column in group.columns}
    sizes = {group.name: prod(group.shape) for group in groups} | {
        str(name): column.level_count
        for name, column in index_columns(factors).items()
        if name not in grouped and column.level_count > 1
    }
    if deficit := _compute_rank_deficit(list(sizes.values()), class_count):
        raise ValueError(
            f"The model is not identified: dependent_features leaves {len(sizes)} conditionally independent "
            f"group(s) of columns, {list(sizes)}, and without labels their patterns leave {deficit} "
            f"parameter(s) of the {class_count} classes undetermined. Two classes need three groups, and "
            "more classes may need more. Add an independent test, declare fewer pairs, or label some rows of "
            "each class."
        )


def _compute_rank_deficit(sizes: list[int], class_count: int) -> int:
    """Return the nullity of the Jacobian of a latent class model with `sizes` levels, at a random point.

    The table of pattern probabilities is projected on random rank-one tensors, so it is never enumerated.
    """
    sizes = [min(size, class_count) for size in sizes]  # further levels add as much rank as parameters
    width = class_count * sum(sizes)
    # The first condition is sufficient for identifiability (Allman, Matias and Rhodes 2009).
    if len(sizes) > 2 * np.ceil(np.log2(class_count)) or width > _MAX_JACOBIAN_WIDTH:
        return 0
    rng = np.random.default_rng(0)
    probes = [rng.normal(size=(2 * width, size)) for size in sizes]
    projections = np.array([probe @ rng.normal(size=(probe.shape[1], class_count)) for probe in probes])
    jacobian = np.hstack([
        np.delete(projections, index, axis=0).prod(axis=0) * level[:, None]
        for index, probe in enumerate(probes)
        for level in probe.T
    ])  # fmt: skip
    return class_count * (1 + sum(sizes) - len(sizes)) - int(np.linalg.matrix_rank(jacobian))
