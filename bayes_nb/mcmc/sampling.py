"""NUTS for `McmcNB`, with checks for label switching and for convergence."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import expit

from bayes_nb.fit import Fit
from bayes_nb.mcmc.posterior import order_site_dim_first
from bayes_nb.mcmc.study import Study, make_transposition
from bayes_nb.mcmc.verdict import MIN_ESS
from bayes_nb.model.model import Model
from bayes_nb.model.uncertainty import check_draws
from bayes_nb.numerics import nuts

_MAX_SWITCH_PROBABILITY = 0.025  # a label-switched mode with less posterior mass hardly moves an interval
_MIN_DRAW_COUNT = 100
_SWITCH_DRAW_COUNT = 200  # the draws from which that probability is estimated


def validate_draw_count(draws: int) -> None:
    check_draws(draws)
    if draws < _MIN_DRAW_COUNT:
        raise ValueError(f"Convergence diagnostics need at least {_MIN_DRAW_COUNT} draws, got draws={draws}.")


def sample_study(fit: Fit, study: Study, draws: int, progress: bool | None) -> Any:
    """Return a DataTree of converged chains. A second attempt tunes for longer, with a smaller step size."""
    model = fit.density
    labelled_counts = study.data.class_counts[: len(model.classes)]
    # Only a pair of classes with more unlabelled than labelled rows is checked for label switching.
    excess = model.statistics.class_counts - 2 * labelled_counts
    pairs = [list(pair) for pair in combinations(range(len(excess)), 2) if excess[list(pair)].sum() > 0]
    for pair in pairs:
        if not labelled_counts[pair].any() and _have_equal_priors(model, *pair):
            raise ValueError(_format_switch_error(model, pair, 0.5))
    from bayes_nb.mcmc.pymc_model import build_study_model

    pymc_model = build_study_model(fit, study)
    if not pymc_model.free_RVs:
        raise ValueError("The model has no free parameter to sample.")
    for is_retry in (False, True):
        trace = nuts.run_sampler(pymc_model, draws, fit.settings.seed, progress, is_retry)
        for pair, probability in zip(
            pairs, _estimate_switch_probabilities(pymc_model, trace, pairs), strict=True
        ):
            if probability > _MAX_SWITCH_PROBABILITY:
                raise ValueError(_format_switch_error(model, pair, probability))
        if (failure := find_convergence_failure(pymc_model, trace)) is None:
            trace["posterior"] = order_site_dim_first(trace["posterior"].to_dataset())
            return trace
    raise RuntimeError(
        f"The chains did not mix: {failure}. Try more draws or more informative priors, or inspect the model "
        "with NaiveBayes(...).to_pymc()."
    )


def find_convergence_failure(pymc_model: Any, trace: Any) -> str | None:
    """Return a description of the first convergence diagnostic that fails, or None."""
    import arviz as az

    if divergences := int(trace["sample_stats"]["diverging"].sum()):
        return f"{divergences} transitions diverged"
    axes = {"chain_axis": 0, "draw_axis": 1}
    for variable in pymc_model.free_RVs:
        values = trace["posterior"][variable.name].to_numpy()
        with np.errstate(all="ignore"):  # a probability may round to one in every draw
            r_hat = np.nanmax(az.rhat(values, **axes), initial=0)
            ess = np.nanmin(az.ess(values, **axes))
        if r_hat > nuts.MAX_R_HAT or ess < MIN_ESS:
            return f"{variable.name} has an R-hat of {r_hat:.2f} and an effective sample size of {ess:.0f}"
    return None


def _have_equal_priors(model: Model, first_class: int, second_class: int) -> bool:
    class_prior = model.class_alpha if model.fixed_class_prior is None else model.fixed_class_prior
    priors = [class_prior, *(values for factor in model.factors for values in factor.posterior.prior)]
    return all(
        len(values) == 1 or np.allclose(values[first_class], values[second_class], atol=0)
        for values in priors
    )


def _estimate_switch_probabilities(pymc_model: Any, trace: Any, pairs: list[list[int]]) -> list[float]:
    """Return, for each pair of classes, the posterior probability of the mode in which they are exchanged.

    Chains seldom move between these modes, so R-hat does not detect them.
    """
    from pymc.model.transform.conditioning import remove_value_transforms

    if not pairs:
        return []
    # FAST_COMPILE needs no compilation, but cannot sum more than 32 terms.
    compute_terms = remove_value_transforms(pymc_model).compile_logp(sum=False, mode="FAST_COMPILE")
    posterior = trace["posterior"].to_dataset()[[variable.name for variable in pymc_model.free_RVs]]
    step = max(1, posterior.sizes["chain"] * posterior.sizes["draw"] // _SWITCH_DRAW_COUNT)
    posterior = posterior.isel(draw=slice(None, None, step))

    def compute_log_densities(class_order: np.ndarray) -> np.ndarray:
        points = _iterate_points(posterior.isel({"class": class_order}))
        return np.array([sum(map(np.sum, compute_terms(point))) for point in points])

    class_count = posterior.sizes["class"]
    with np.errstate(all="ignore"):
        original = compute_log_densities(np.arange(class_count))
        switched = (compute_log_densities(make_transposition(class_count, *pair)) for pair in pairs)
        return [float(np.nanmean(expit(log_densities - original))) for log_densities in switched]


def _iterate_points(posterior: Any) -> Iterator[dict[str, np.ndarray]]:
    """Yield each draw. A probability that has rounded to 0 or 1 has no density, and is moved into (0, 1)."""
    clipped = posterior.where(posterior != 0, 1e-300).where(posterior != 1, 1 - 1e-16)
    arrays = {name: values.to_numpy() for name, values in clipped.items()}
    for index in np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]):
        yield {name: values[*index, ...] for name, values in arrays.items()}


def _format_switch_error(model: Model, pair: list[int], probability: float) -> str:
    first, second = model.classes[pair].tolist()
    return (
        f"The classes {first!r} and {second!r} are not identified: their labels are switched with "
        f"probability {probability:.0%}. Label some rows of each, or state a prior by class for one column, "
        f"as in feature_prior={{column: {{{first!r}: Beta(8, 2), {second!r}: Beta(2, 8)}}}} for "
        f"a test that is mostly positive in {first!r} and negative in {second!r}."
    )
