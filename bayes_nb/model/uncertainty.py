"""Draws and entropies of the class probabilities."""

import numpy as np
from scipy.special import entr

from bayes_nb.data.table import Table
from bayes_nb.model.predictor import Predictor

MAX_DRAWN_VALUE_COUNT = 2 * 10**9


def check_proportion(value: float, parameter_name: str) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{parameter_name} must lie between 0 and 1, but is {value!r}.")


def check_draws(draws: int, values_per_draw: int = 1, parameter_name: str = "draws") -> None:
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ValueError(f"{parameter_name} must be a positive integer, but is {draws!r}.")
    if draws * values_per_draw > MAX_DRAWN_VALUE_COUNT:
        raise ValueError(
            f"{parameter_name}={draws:,} is past the limit of {MAX_DRAWN_VALUE_COUNT // values_per_draw:,} "
            "here."
        )


def draw_probabilities(predictor: Predictor, table: Table, draws: int, seed: int) -> np.ndarray:
    """Return posterior draws of the probabilities, (draws, rows, classes)."""
    order = np.random.default_rng(seed).permutation(draws)  # draws are sorted by the assumed true class
    drawn = predictor.draw_scores(
        table, draws, seed, lambda drawn, _: predictor.normalize_draws(drawn, seed).take(order, axis=2)
    )
    return drawn.transpose(2, 0, 1)


def compute_entropies(
    predictor: Predictor, table: Table, proba: np.ndarray, draws: int, seed: int
) -> dict[str, np.ndarray]:
    """Return the entropy of `proba` in nats, its two parts, and how often its top class is top in a draw."""

    def summarize_draws(drawn: np.ndarray, rows: slice) -> np.ndarray:
        drawn = predictor.normalize_draws(drawn, seed)
        win_rates = (drawn.argmax(axis=1) == proba[rows].argmax(axis=1)[:, None]).mean(axis=1)
        information = entr(drawn.mean(axis=2)).sum(axis=1) - entr(drawn).mean(axis=2).sum(axis=1)
        return np.column_stack([information, win_rates])

    information, win_rates = predictor.draw_scores(table, draws, seed, summarize_draws).T
    total = entr(proba).sum(axis=1)
    epistemic = np.clip(information, 0, total)
    return {"entropy": total, "aleatoric": total - epistemic, "epistemic": epistemic, "win_rate": win_rates}
