"""What the PyMC model and the MCMC check need from a posterior. Implementations import PyMC lazily."""

from abc import abstractmethod
from typing import Any

import numpy as np

from bayes_nb.families.uncertainty import Parameters, UncertaintyInterface

type Variables = dict[str, Any]  # parameters on their natural scale, drawn or symbolic
type Observation = tuple[Any, np.ndarray, dict[str, Any]]  # a PyMC distribution, values and parameters


class PymcInterface(UncertaintyInterface):
    """The same prior and likelihood as stock PyMC distributions on an `mcmc.plate.Plate`."""

    @abstractmethod
    def add_pymc_prior(self, plate: Any, prior: Any) -> Variables:
        """Add `prior` to `plate`, and return the variables by their public names.

        The prior may be symbolic. The posterior's statistics only parametrize the transforms.
        """

    @abstractmethod
    def observe_statistics(self, plate: Any, variables: Variables) -> None:
        """Add the statistics to `plate` as observed variables."""

    def build_row_likelihood(self, plate: Any, variables: Variables, rows: np.ndarray) -> Observation:
        """Return the distribution of dense `rows`, their values with NaN if missing, and its parameters.

        Symbolic parameters are indexed by class, and the others by row. Only `to_pymc(X=...)` and unlabelled
        rows need this.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define a PyMC likelihood for single rows.")

    def build_site_prior(self, plate: Any, variables: Variables) -> Any:
        """Return the prior of each site, centred on the common `variables`. Only `pool_by` needs this."""
        raise NotImplementedError(f"{type(self).__name__} does not define the site prior that pool_by needs.")

    def convert_to_parameters(self, variables: Variables, math: Any = np) -> Parameters:
        """Return `variables` under the `parameter_keys`. `math` is NumPy or PyTensor."""
        return {
            key: math.log(variables[key.removeprefix("log_")]) if key.startswith("log_") else variables[key]
            for key in self.parameter_keys
        }

    def find_checkable(self) -> np.ndarray:
        """Return a mask of the parameters that can be compared with MCMC draws, (classes, features)."""
        return ~self.find_too_diffuse()

    def find_too_diffuse(self) -> np.ndarray:
        """Return a mask of the parameters so diffuse that their draws overflow, (classes, features)."""
        return np.zeros(self.statistics.shape, dtype=bool)
