"""The calibration in PyMC's standard distributions. The generative scores are fixed inputs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_nb.calibration.basis import Block
from bayes_nb.calibration.constants import BLOCK_PRIOR_DF, COLUMN_PRIOR_DF, OFFSET_SD, TEMPERATURE_MEAN
from bayes_nb.calibration.logit import LogitProblem
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.mcmc.calibration_draws import build_coords, list_term_labels
from bayes_nb.mcmc.plate import add_dim, build_log_density
from bayes_nb.model.factor import make_unique

# The prior is nearly flat in the logarithm, so a block that separates the classes needs the upper bound.
# The lower bound has no mass below it, and gives the sampler a logarithmic scale.
BLOCK_VARIANCE_BOUNDS = (1e-12, 25.0)


def build_calibration_model(predictor: LogitPredictor, problem: LogitProblem) -> pm.Model:
    """Return the hierarchical logit of `problem`, whose parameters are those of `predictor`."""
    coords = build_coords(predictor)
    with pm.Model(coords={dim: labels for dim, labels in coords.items() if labels}) as pymc_model:
        temperature = pm.TruncatedNormal(
            "temperature", TEMPERATURE_MEAN, problem.temperature_sd, lower=0, dims="score"
        )
        offset = pm.ZeroSumNormal("offset", OFFSET_SD, dims="class")
        # A class with a stated prior of zero keeps a finite logit.
        logits = np.maximum(problem.log_prior, np.log(1e-300)) + problem.features[:, :1] * offset
        logits += (temperature[:, None, None] * problem.scores).sum(axis=0)
        if coords["basis_function"]:
            coefficient = _add_coefficients(predictor, problem)
            dense_count = len(predictor.basis)
            if dense_count:
                logits += problem.features[:, 1:] @ coefficient[:dense_count]
            if (tokens := problem.tokens.tocoo()).nnz:
                logits = logits[tokens.row].inc(tokens.data[:, None] * coefficient[dense_count + tokens.col])
        _observe_labels(logits[:-1], problem.targets[:-1])
        _observe_pseudo_counts(logits[-1], problem.targets[-1])
    return pymc_model


def fix_variances(pymc_model: pm.Model, predictor: LogitPredictor, problem: LogitProblem) -> pm.Model:
    """Return `pymc_model` with the fitted variances τ², on which the Laplace approximation conditions."""
    if "term_variance" not in pymc_model.named_vars:
        return pymc_model
    parameters = [document.parameters for document in predictor.documents]
    token_variances = (np.full(len(document.tokens), document.prior_variance) for document in parameters)
    variances = np.concatenate([predictor.coefficients.prior_sd[1:] ** 2, *token_variances])
    first_indices = np.unique(problem.groups[1:], return_index=True)[1]
    return pm.do(pymc_model, {"term_variance": variances[first_indices]}, prune_vars=True)


def _add_coefficients(predictor: LogitPredictor, problem: LogitProblem) -> pt.TensorVariable:
    """Add the non-centred coefficients. Scaled-Inv-χ²(ν, s²) is InverseGamma(ν / 2, ν s² / 2)."""
    # Group 0 is the offset's. A document without tokens has a group with no member.
    groups, first_indices, group_indices = np.unique(
        problem.groups[1:], return_index=True, return_inverse=True
    )
    blocks, first_groups, block_indices = np.unique(
        problem.blocks[groups], return_index=True, return_inverse=True
    )
    terms = make_unique(np.array(list_term_labels(predictor))[first_indices], " #")
    block_labels = [
        Block(block - 1).name.lower() if block <= len(Block) else terms[group]
        for block, group in zip(blocks.tolist(), first_groups, strict=True)
    ]
    block_variance = pm.Truncated(
        "block_variance",
        pm.InverseGamma.dist(BLOCK_PRIOR_DF / 2, BLOCK_PRIOR_DF / 2 * problem.block_variances[blocks]),
        *BLOCK_VARIANCE_BOUNDS,
        dims=add_dim("block", block_labels),
    )
    term_variance = pm.InverseGamma(
        "term_variance",
        COLUMN_PRIOR_DF / 2,
        COLUMN_PRIOR_DF / 2 * block_variance[block_indices],
        dims=add_dim("term", terms),
    )
    dims = ("basis_function", "class")
    standard = pm.ZeroSumNormal("standard_coefficient", dims=dims)
    return pm.Deterministic("coefficient", term_variance[group_indices, None] ** 0.5 * standard, dims=dims)


def _observe_labels(logits: pt.TensorVariable, targets: np.ndarray) -> None:
    """Observe each row's label. No standard distribution takes weights, so those need a potential."""
    if np.allclose(targets.sum(axis=1), 1):
        dim = add_dim("row", range(len(targets)))
        pm.Categorical("label", logit_p=logits, observed=targets.argmax(axis=1), dims=dim)
    else:
        pm.Potential("label", targets * pt.special.log_softmax(logits, axis=1))


def _observe_pseudo_counts(logits: pt.TensorVariable, counts: np.ndarray) -> None:
    """Observe `class_alpha` as the labels of rows without features, which makes it a prior on the offsets."""
    parameters = {"n": counts.sum().round(), "p": pt.special.softmax(logits, axis=0)}
    if np.allclose(counts, counts.round()):
        pm.Multinomial("class_alpha", **parameters, observed=counts.round().astype(int), dims="class")
    else:
        pm.Potential("class_alpha", build_log_density(pm.Multinomial, counts, parameters))
