"""The result of `check_mcmc`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scipy.special import stdtrit

from bayes_nb.numerics.nuts import MAX_R_HAT

if TYPE_CHECKING:
    import pandas as pd

MIN_ESS = 200
INTERVAL_PROBABILITY = 0.9
_MIN_BOUND_TOLERANCE = 0.05  # of a calibration's interval bounds, in probability
_RELATIVE_BOUND_TOLERANCE = 0.2  # the same, as a proportion of the interval's width
_FAMILYWISE_ERROR_RATE = 0.001  # the probability that a correct model fails any comparison
_DEGREES_OF_FREEDOM = 40  # a Monte Carlo error is itself an estimate, which widens the tails


@dataclass(eq=False, repr=False)
class McmcCheck:
    """A comparison of the closed form with NUTS.

    Attributes
    ----------
    table : DataFrame
        A row per comparison: `exact`, `mcmc`, its Monte Carlo error `mcse`, the difference `z` in those
        units, `r_hat` and `ess`.
    divergences : int
        The number of divergent transitions.
    notes : list of str
        What the check excluded, and the verdict on a calibration.
    trace : DataTree
        The draws.
    calibration : DataFrame or None
        For a calibrated model, a row for each `row` and `class`: the 90% interval, `lower` and `upper`, and
        the same with the calibration sampled by NUTS, `mcmc_lower` and `mcmc_upper`. None if there is no
        calibration, or if `notes` say why it was not checked.
    """

    table: "pd.DataFrame"
    divergences: int
    notes: list[str]
    trace: Any
    calibration: "pd.DataFrame | None" = None

    def __post_init__(self) -> None:
        self.table["z"] = (self.table["mcmc"] - self.table["exact"]) / self.table["mcse"]
        if self.calibration is not None:
            self.notes.append(
                f"The calibration {'passed' if self.calibration_passed else 'failed'}: the bounds of its "
                f"{INTERVAL_PROBABILITY:.0%} intervals lie {self.calibration_error:.3f} from those of NUTS "
                f"on average; the tolerance is {self.calibration_tolerance:.3f}."
            )

    @property
    def z_limit(self) -> float:
        """The critical value of `z`, with a Bonferroni correction for the number of comparisons."""
        return float(-stdtrit(_DEGREES_OF_FREEDOM, _FAMILYWISE_ERROR_RATE / 2 / len(self.table)))

    @property
    def max_z(self) -> float:
        """The largest absolute difference, in Monte Carlo errors."""
        return float(self.table["z"].abs().max(skipna=False))

    @property
    def r_hat(self) -> float:
        """The highest R-hat."""
        return float(self.table["r_hat"].max(skipna=False))

    @property
    def ess(self) -> float:
        """The lowest effective sample size."""
        return float(self.table["ess"].min(skipna=False))

    @property
    def mixed(self) -> bool:
        """Whether no transition diverged, and R-hat and the effective sample size are within limits."""
        return self.divergences == 0 and self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS

    @property
    def calibration_error(self) -> float | None:
        """The mean distance of the interval bounds from those of NUTS, in each row's worst class."""
        if (table := self.calibration) is None:
            return None
        distances = (table["lower"] - table["mcmc_lower"]).abs() + (
            table["upper"] - table["mcmc_upper"]
        ).abs()
        return float(distances.groupby(table["row"]).max().mean() / 2)

    @property
    def calibration_tolerance(self) -> float | None:
        """The limit of `calibration_error`: the larger of 0.05 and a fifth of NUTS's interval width."""
        if (table := self.calibration) is None:
            return None
        width = (table["mcmc_upper"] - table["mcmc_lower"]).groupby(table["row"]).max().mean()
        return max(_MIN_BOUND_TOLERANCE, _RELATIVE_BOUND_TOLERANCE * float(width))

    @property
    def calibration_passed(self) -> bool | None:
        """Whether `calibration_error` is within `calibration_tolerance`, or None if it was not checked."""
        if self.calibration_error is None or self.calibration_tolerance is None:
            return None
        return self.calibration_error <= self.calibration_tolerance

    @property
    def passed(self) -> bool:
        """Whether the chains mixed, `max_z` is at most `z_limit`, and the calibration did not fail."""
        return self.mixed and self.max_z <= self.z_limit and self.calibration_passed is not False

    def plot(self) -> Any:
        """Plot MCMC against the closed form, and the differences between them.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        from bayes_nb.plots.checks import plot_mcmc_check

        return plot_mcmc_check(self.table, self.z_limit)

    def __repr__(self) -> str:
        if self.passed:
            verdict = "PASSED: the closed form agrees with PyMC."
        elif self.mixed and self.max_z <= self.z_limit:
            verdict = "FAILED: the closed form agrees with PyMC, but the calibration's intervals do not."
        elif self.mixed:
            verdict = "FAILED: the closed form and PyMC disagree."
        else:
            verdict = "NOT PASSED: the chains did not mix, so the check is inconclusive. Try more draws."
        largest = (
            self.table.assign(z=self.table["z"].abs())
            .sort_values("z", ascending=False, na_position="first")
            .drop_duplicates("parameter")
            .sort_index()
        )
        summary = largest[["parameter", "class", "feature", "statistic", "exact", "mcmc", "z"]]
        return "\n".join([
            verdict,
            f"{len(self.table):,} comparisons. The largest difference is {self.max_z:.1f} Monte Carlo "
            f"errors; the critical value is {self.z_limit:.1f}.",
            f"Highest R-hat {self.r_hat:.3f}, lowest ESS {self.ess:,.0f}, {self.divergences} divergences.",
            *self.notes,
            "The largest difference for each parameter:",
            summary.to_string(index=False, float_format="{:.4g}".format, formatters={"z": "{:.1f}".format}),
        ])  # fmt: skip
