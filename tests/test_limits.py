"""Input that exceeds a documented limit is rejected before it is processed, with the cause."""

import numpy as np
import pytest

import bayes_nb as bnb
from bayes_nb import limits
from bayes_nb.data import statistics
from bayes_nb.files import ReadOptions, read_table


@pytest.mark.parametrize("estimator", [bnb.NaiveBayes, bnb.GaussianNB])
def test_continuous_target_is_rejected(estimator, rng):
    with pytest.raises(ValueError, match=r"11,000 different values.*probably a measurement"):
        estimator().fit(rng.normal(size=(22_000, 3)), np.arange(22_000) // 2)


def test_transposed_table_is_rejected():
    with pytest.raises(ValueError, match="transposed"):
        bnb.NaiveBayes().fit(np.ones((2, limits.MAX_COLUMN_COUNT + 1)), [0, 1])


def test_level_limit_error_names_the_column(monkeypatch):
    monkeypatch.setattr(statistics, "MAX_LEVEL_COUNT", 50)
    with pytest.raises(ValueError, match="Column 1 has 60 levels"):
        bnb.CategoricalNB().fit(np.column_stack([np.ones(60), np.arange(60)]), np.arange(60) % 2)


def test_oversized_file_is_rejected_before_it_is_read(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="past the limit of 32 GB"):
        read_table(tmp_path / "huge.csv", ReadOptions())
