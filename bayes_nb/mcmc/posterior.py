"""Draws of the parameters, labelled for ArviZ. User-supplied names appear only as coordinate values."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.families.protocol import Posterior
from bayes_nb.families.uncertainty import Parameters
from bayes_nb.fit import Fit
from bayes_nb.model.factor import Factor, build_coordinate
from bayes_nb.model.model import Model
from bayes_nb.model.sampled import Draws, build_dims_and_coords
from bayes_nb.numerics import dirichlet

MAX_SAMPLED_VALUE_COUNT = 250_000_000
SAMPLE_DIMS = ("chain", "draw")


def require_proper_prior(factors: list[Factor], purpose: str) -> None:
    """Raise ValueError, naming `purpose`, if any of `factors` has an improper prior."""
    if not all(factor.posterior.is_proper for factor in factors):
        raise ValueError(f"{purpose} needs a proper prior, but alpha=0 is improper. Use alpha > 0.")


def draw_class_proportions(
    model: Model, rng: np.random.Generator, draws: int, prior: bool = False
) -> np.ndarray:
    """Return draws of the class proportions, of shape (draws, classes)."""
    if model.fixed_class_prior is not None:
        return np.tile(model.fixed_class_prior, (draws, 1))
    concentration = model.class_alpha if prior else model.class_concentration
    if prior and not concentration.all():
        raise ValueError("Drawing from the prior needs a proper prior, but class_alpha=0 is improper.")
    return np.exp(dirichlet.draw_log_probabilities(concentration, rng, draws))


def draw_parameters(
    posterior: Posterior, rng: np.random.Generator, draws: int, scales: np.ndarray | None
) -> Parameters:
    """Draw from `posterior`. Under a hierarchical prior, `scales` multiplies alpha for each draw."""
    if scales is None or posterior.get_dirichlet_counts() is None:
        return posterior.draw_parameters(rng, draws)
    samples = [posterior.scale_alpha(scale).draw_parameters(rng, 1) for scale in scales]
    return {key: np.concatenate([sample[key] for sample in samples]) for key in samples[0]}


def draw_data_tree(
    fit: Fit, factors: list[Factor], shape: tuple[int, int], rng: np.random.Generator, prior: bool
) -> Any:
    """Return a DataTree of posterior draws of `shape` (chains, draws), with prior draws if `prior`."""
    import xarray as xr

    if prior:
        fit.require_closed_form("Drawing from the prior")
        require_proper_prior(factors, "Drawing from the prior")
    if fit.draws is not None:
        return xr.DataTree.from_dict({"posterior": _thin_draws(fit.density, fit.draws, factors, shape)})
    groups = _draw_groups(fit, factors, shape, rng, prior=False)
    if prior:
        groups |= _draw_groups(fit, factors, shape, rng, prior=True)
    return xr.DataTree.from_dict(groups)


def _draw_groups(
    fit: Fit, factors: list[Factor], shape: tuple[int, int], rng: np.random.Generator, prior: bool
) -> dict[str, Any]:
    """Return the prior group; or the posterior group, with two for power-scaling (Kallioinen et al. 2024)."""
    import xarray as xr

    model = fit.density
    draw_count = shape[0] * shape[1]
    alphas = fit.draw_alphas(rng, draw_count, prior)
    value_count = draw_count * len(model.classes) * sum(factor.posterior.layout.size for factor in factors)
    if value_count > MAX_SAMPLED_VALUE_COUNT:
        raise ValueError(
            f"The draws would have {value_count:,} values, which exceeds the limit of "
            f"{MAX_SAMPLED_VALUE_COUNT:,}. "
            "Select columns or words with features=[...], or request fewer draws."
        )
    sample_coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    coords: dict[str, Any] = {**sample_coords, "class": build_coordinate(model.classes)}
    variables: dict[str, Any] = {}
    log_prior: dict[str, Any] = {}
    log_posterior: dict[str, Any] = {}

    def add_variable(name: str, values: np.ndarray, *dims: str) -> None:
        variables[name] = (*SAMPLE_DIMS, *dims), values.reshape(*shape, *values.shape[1:])

    proportions = draw_class_proportions(model, rng, draw_count, prior)
    add_variable("class_share", proportions, "class")
    if model.fixed_class_prior is None:
        log_proportions = np.log(np.maximum(proportions, 1e-300))
        log_prior["class_share"] = log_proportions @ model.class_alpha
        log_posterior["class_share"] = log_proportions @ model.class_concentration
    supports_power_scaling = not prior and alphas is None and model.is_proper
    scales = None
    if alphas is not None:
        add_variable("alpha", alphas)
        scales = alphas / fit.hyperparameters.alpha
    for factor in factors:
        dim, labels = factor.axis
        coords[dim] = labels
        posterior = factor.posterior.drop_data() if prior else factor.posterior
        parameters = draw_parameters(posterior, rng, draw_count, scales)
        for name, values in factor.convert_to_variables(parameters).items():
            add_variable(name, values, "class", dim)
        if supports_power_scaling:
            with np.errstate(all="ignore"):  # a draw from a very diffuse prior may overflow
                log_prior[factor.name] = posterior.drop_data().compute_log_density(parameters)
                log_posterior[factor.name] = posterior.compute_log_density(parameters)
    groups = {"prior" if prior else "posterior": xr.Dataset(variables, coords)}
    if supports_power_scaling and all(values is not None for values in log_prior.values()):
        log_likelihood = {name: log_posterior[name] - values for name, values in log_prior.items()}
        for group, terms in (("log_prior", log_prior), ("log_likelihood", log_likelihood)):
            arrays = {name: (SAMPLE_DIMS, values.reshape(shape)) for name, values in terms.items()}
            groups[group] = xr.Dataset(arrays, sample_coords)
    return groups


def convert_draws_to_dataset(model: Model, draws: Draws) -> Any:
    """Return the stored `draws` of `model` as an xarray Dataset."""
    import xarray as xr

    dims_by_name, coords = build_dims_and_coords(model, draws.sites)
    variables = {
        name: ((*SAMPLE_DIMS, *dims), draws.variables[name].copy()) for name, dims in dims_by_name.items()
    }
    group = xr.Dataset(variables, {dim: coords[dim] for dims in dims_by_name.values() for dim in dims})
    return order_site_dim_first(group).assign_coords(
        {dim: np.arange(group.sizes[dim]) for dim in SAMPLE_DIMS}
    )


def order_site_dim_first(group: Any) -> Any:
    """Reorder the variables, as ArviZ 1.3's summary mislabels one whose dims first occur in another order."""
    return group[sorted(group.data_vars, key=lambda name: name != "site_class_share")]


def _thin_draws(model: Model, draws: Draws, factors: list[Factor], shape: tuple[int, int]) -> Any:
    """Return evenly spaced stored draws in their order, so that ArviZ detects autocorrelation and repeats."""
    draw_count = shape[0] * shape[1]
    indices = (np.arange(draw_count) * len(draws.stack_chains("class_share")) // draw_count).reshape(shape)
    thinned = replace(draws, variables={name: draws.stack_chains(name)[indices] for name in draws.variables})
    group = convert_draws_to_dataset(model, thinned)
    coords = dict(axis for factor in factors for axis in (factor.axis, factor.column_axis))
    group = group.drop_dims(set(group.dims) - {*SAMPLE_DIMS, "class", "site", "dependence", *coords})
    for dim in coords.keys() & group.dims:
        by_name = group.assign_coords({dim: group[dim].astype(str)})
        group = by_name.reindex({dim: list(map(str, coords[dim]))}).assign_coords({dim: coords[dim]})
        for name in [name for name, values in group.items() if values.isnull().any()]:
            group[name] = group[name].fillna(1 - group[name].sum(dim))  # the total of the unselected words
    return group


def summarize_site_spread(model: Model, draws: Draws) -> Any:
    """Return a DataFrame with the median and 90% interval of each between-site standard deviation."""
    import pandas as pd

    dims, coords = build_dims_and_coords(model, draws.sites)
    rows = []
    for name in [name for name in dims if name.endswith("_spread")]:
        features = coords[dims[name][0]] if dims[name] else [None]
        quantiles = np.quantile(
            draws.stack_chains(name).reshape(-1, len(features)), [0.5, 0.05, 0.95], axis=0
        )
        rows += [(name.removesuffix("_spread"), *row) for row in zip(features, *quantiles, strict=True)]
    return pd.DataFrame(rows, columns=["parameter", "feature", "spread", "lower", "upper"])


def summarize_label_error(model: Model, draws: Draws) -> Any:
    """Return a DataFrame with the median and 90% interval of each class's rate of wrong labels."""
    import pandas as pd

    quantiles = np.quantile(draws.stack_chains("label_error"), [0.5, 0.05, 0.95], axis=0)
    return pd.DataFrame(quantiles.T, pd.Index(model.classes, name="class"), ["rate", "lower", "upper"])
