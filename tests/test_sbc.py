"""A short run of the simulation-based calibration in benchmarks/sbc.py."""

import runpy
from dataclasses import replace
from pathlib import Path

from bayes_nb.families import FAMILIES

SBC = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "sbc.py"))


def find_miscalibrated_families():
    summary = SBC["summarize_ranks"](SBC["simulate_ranks"](100, 12))
    return {name.replace("_", " ").split()[0] for name in summary.index[~summary["uniform"]]}


def test_closed_form_posterior_has_uniform_ranks():
    assert find_miscalibrated_families() == set()


def test_wrong_posteriors_have_non_uniform_ranks(monkeypatch):
    """One family ignores the rows, and two count each row three times."""

    def scale_statistics(family, weight):
        original = FAMILIES[family].posterior.draw_parameters

        def draw_parameters(self, *arguments):
            return original(replace(self, statistics=self.statistics.scale_weights(weight)), *arguments)

        monkeypatch.setattr(FAMILIES[family].posterior, "draw_parameters", draw_parameters)

    weights = {"poisson": 0, "gaussian": 3, "multinomial": 3}
    for family, weight in weights.items():
        scale_statistics(family, weight)
    assert find_miscalibrated_families() == set(weights)
