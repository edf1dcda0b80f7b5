"""Choosing the pairs of columns whose features are multiplied."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaincc

from bayes_nb.calibration.basis import Basis
from bayes_nb.calibration.constants import FALSE_DISCOVERY_RATE, MAX_BLOCK_SIZE


def add_products(
    basis: Basis, features: np.ndarray, residuals: np.ndarray, variances: np.ndarray, strengths: np.ndarray
) -> Basis:
    """Return `basis` with the products of pairs of columns, until they fill a block.

    Pairs that explain the `residuals` come first, if they pass the Benjamini-Hochberg procedure. The others
    follow by the product of their columns' `strengths`. `residuals` and `variances` are (rows, classes).
    """
    from scipy.stats import false_discovery_control

    main = basis.main_indices
    main = main[np.argsort(-strengths[basis.columns[main, 0]], kind="stable")[: 4 * MAX_BLOCK_SIZE]]
    columns, column_indices = np.unique(basis.columns[main, 0], return_inverse=True)
    if len(columns) < 2:
        return basis
    members = np.eye(len(columns))[column_indices]
    first, second = np.triu_indices(len(columns), 1)
    p_values = _compute_p_values(features[:, main], members, residuals, variances)[first, second]
    is_discovery = false_discovery_control(p_values) < FALSE_DISCOVERY_RATE
    heredity = strengths[columns[first]] * strengths[columns[second]]
    order = np.lexsort((-heredity, np.where(is_discovery, p_values, 1)))
    sizes = (members.sum(axis=0)[first] * members.sum(axis=0)[second])[order]
    order = order[np.cumsum(sizes) - sizes < MAX_BLOCK_SIZE]
    pairs = [
        (f, g)
        for k in order
        for f in main[column_indices == first[k]]
        for g in main[column_indices == second[k]]
    ]
    return replace(basis, pairs=np.array(pairs))


def _compute_p_values(
    features: np.ndarray, members: np.ndarray, residuals: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return the score test of the products of each two columns, (columns, columns).

    One is added to each variance, as a prior. The null distribution is a Gamma with matched moments.
    """
    sums = np.zeros((3, len(members), len(members)))
    squares = features**2
    for k in range(residuals.shape[1] == 2, residuals.shape[1]):  # of two classes, one mirrors the other
        slope = (features.T * residuals[:, k]) @ features
        information = (squares.T * variances[:, k]) @ squares
        shrinkage = information / (information + 1)
        sums += [slope**2 / (information + 1), shrinkage, 2 * shrinkage**2]
    statistic, mean, variance = members.T @ sums @ members + 1e-9
    return gammaincc(mean**2 / variance, statistic * mean / variance)
