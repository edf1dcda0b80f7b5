"""From a dataset to a model that can continue learning: `counting`, then `fitting`."""

from bayes_nb.fit.counting import count_rows
from bayes_nb.fit.fitting import Fit, fit_model
from bayes_nb.fit.settings import Settings
from bayes_nb.fit.state import TrainingState

__all__ = ["Fit", "Settings", "TrainingState", "count_rows", "fit_model"]
