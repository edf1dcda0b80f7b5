"""The only call of the NUTS sampler."""

import sys
import warnings
from typing import Any

from bayes_nb.numerics.progress import is_interactive

CHAIN_COUNT = 4
MAX_R_HAT = 1.05


def run_sampler(model: Any, draws: int, seed: int, progress: bool | None, small_steps: bool = False) -> Any:
    """Return a DataTree of draws. Callers check convergence.

    By default progress is shown in a terminal or a notebook. With `small_steps`, tuning is longer and the
    step size is smaller.
    """
    if progress is None:
        progress = is_interactive()
    if progress:
        print("Compiling the PyMC model, then sampling it ...", file=sys.stderr, flush=True)
    import pymc as pm

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # trial steps overflow during tuning
        return pm.sample(
            draws,
            tune=1500 if small_steps else 500,
            chains=CHAIN_COUNT,
            target_accept=0.98 if small_steps else 0.9,
            nuts_sampler="nutpie",
            random_seed=seed,
            model=model,
            quiet=not progress,
            compute_convergence_checks=False,
        )
