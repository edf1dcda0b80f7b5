"""What a family provides: a `Family` declares the conjugate pair, and a `Posterior` implements it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from bayes_nb.families.pymc_interface import PymcInterface
from bayes_nb.families.reporting import ReportingInterface
from bayes_nb.families.statistics import Batch, Statistics
from bayes_nb.priors import format_value_range

type Support = Literal["real", "non-negative", "binary", "levels", "word counts"]


@dataclass(frozen=True, eq=False)
class Posterior(PymcInterface, ReportingInterface):
    """A prior updated by statistics, with the interfaces of all its clients. Most methods have a default.

    `BasePosterior` serves fitting, `ScoringInterface` predictions, `UncertaintyInterface` intervals and
    draws, `PymcInterface` the PyMC model, and `ReportingInterface` effects and simulation.
    """

    def describe_prior(self, family: Family, feature_slice: slice) -> str:
        """Return the prior of some features as text, for the printed model."""
        arguments = ", ".join(map(format_value_range, self.prior.select_features(feature_slice)))
        return f"{family.title.split('-')[0]}({arguments})"


@dataclass(frozen=True, eq=False)
class Family:
    """One conjugate pair. It holds no data.

    Parameters
    ----------
    name : str
        Its name in `families=`, in model files and in PyMC's variables.
    title : str
        The prior and the likelihood, such as "Gamma-Poisson".
    support : str
        The values that it accepts, which determine how its columns are encoded and validated.
    statistics : subclass of Statistics
        Its sufficient statistics.
    posterior : subclass of Posterior
    prior_type : type, optional
        The class that specifies its prior in `feature_prior=`.
    discrete : bool
        Whether its values are integers.
    has_length : bool
        Whether a row is a sequence of draws from one distribution, as a document is.
    """

    name: str
    title: str
    support: Support
    statistics: type[Statistics]
    posterior: type[Posterior]
    prior_type: type | None = None
    discrete: bool = True
    has_length: bool = False

    def compute_statistics(self, batches: Iterable[Batch], class_count: int, feature_count: int) -> Any:
        """Return the sufficient statistics of `batches` of encoded rows."""
        return self.statistics.from_batches(batches, class_count, feature_count)

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_family, (self.name,)


FAMILIES: dict[str, Family] = {}


def register(family: Family) -> None:
    """Make a family available to `NaiveBayes(families=...)` and to model files.

    Parameters
    ----------
    family : Family
        Its name must not belong to another family.
    """
    if FAMILIES.setdefault(family.name, family) is not family:
        raise ValueError(f"A family named {family.name!r} is already registered.")


def _get_family(name: str) -> Family:
    return FAMILIES[name]
