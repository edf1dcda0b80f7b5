"""Compiled kernels agree with NumPy and SciPy. Their disk cache never runs stale code or stops a fit."""

import errno
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from bayes_nb.numerics import scores, simd
from bayes_nb.numerics.compiled import _hash_dependencies
from bayes_nb.numerics.rows import RisingTable, SparseRows, multiply_rows
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import compute_log_gamma_cumulants, log_gamma

HEADER = "from bayes_nb.numerics.compiled import kernel\n"
CALLER = f"{HEADER}from callee import STEP, scaled\n@kernel\ndef outer(x):\n    return scaled(x) + STEP\n"
NESTED_KERNELS = f"""{HEADER}
@kernel
def outer(x):
    return inner(x) + 1
@kernel
def inner(x):
    return 2 * x
"""


def test_changed_callee_or_constant_invalidates_the_cache(tmp_path):
    def run_release(factor, step):
        source = f"{HEADER}from constants import STEP\n@kernel\ndef scaled(x):\n    return {factor} * x\n"
        (tmp_path / "callee.py").write_text(source)
        (tmp_path / "constants.py").write_text(f"STEP = {step}")
        code = "from caller import outer; print(outer(1), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ).split()

    (tmp_path / "caller.py").write_text(CALLER)
    results = [run_release(*release) for release in [(2, 0), (2, 0), (30, 0), (30, 100)]]
    assert results == [[b"2", b"0"], [b"2", b"1"], [b"30", b"0"], [b"130", b"0"]]


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS])
def test_kernel_runs_when_the_cache_cannot_be_written(error_code, monkeypatch, tmp_path):
    attempts = []

    def raise_error(*arguments):
        attempts.append(arguments)
        raise OSError(error_code, os.strerror(error_code))

    (tmp_path / "kernels.py").write_text(NESTED_KERNELS)
    outer = runpy.run_path(tmp_path / "kernels.py")["outer"]
    monkeypatch.setattr(os, "replace", raise_error)  # the last step of Numba's atomic write
    assert outer(1) == 3
    assert len(attempts) == 2


def test_kernel_runs_when_no_cache_directory_can_be_created(monkeypatch, tmp_path):
    def raise_error(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    (tmp_path / "kernels.py").write_text(NESTED_KERNELS)
    monkeypatch.setattr(os, "makedirs", raise_error)
    outer = runpy.run_path(tmp_path / "kernels.py")["outer"]
    assert outer(1) == 3
    assert outer.stats.cache_path is None


def test_softmax_matches_scipy_with_and_without_draws(rng):
    for shape in [(5, 3), (5, 3, 4)]:
        logits = rng.normal(0, 100, shape)
        expected = special.softmax(logits, axis=1)
        assert_allclose(softmax(logits), expected, rtol=1e-12)
        assert softmax(logits, min_exponent=-10).min() > np.exp(-10) / 3
        assert_allclose(softmax(logits, overwrite=True), expected, rtol=1e-12)


def test_hash_includes_a_callee_that_is_a_module_attribute(monkeypatch):
    def caller(x):
        return simd.log(x)

    original_hash = _hash_dependencies.__wrapped__(caller)
    monkeypatch.setattr(simd, "log", scores.draw_row)
    assert _hash_dependencies.__wrapped__(caller) != original_hash


def test_simd_functions_match_numpy_and_scipy():
    x = np.concatenate([np.geomspace(1e-300, 1e29, 500), np.linspace(0.01, 30, 500)])
    assert_allclose(list(map(simd.log, x)), np.log(x), rtol=1e-15)
    assert_allclose(list(map(simd.log1p, x)), np.log1p(x), rtol=1e-15)
    assert_allclose(list(map(log_gamma, x)), special.gammaln(x), rtol=1e-14, atol=1e-12)
    assert_allclose(
        compute_log_gamma_cumulants(x[400:]), special.polygamma(np.arange(4)[:, None], x[400:]), 1e-7
    )
    negative = np.linspace(-79, 0, 1000, dtype=np.float32)
    assert_allclose(list(map(simd.exp, negative)), np.exp(negative.astype(float)), rtol=5e-7)
    assert [simd.exp(np.float32(value)) for value in (-81, -1e30, -np.inf, np.nan)] == [0] * 4


@pytest.mark.parametrize("count", [1, 2, 7, 128, 1000])
def test_order_statistics_match_sorting(rng, count):
    for values in (
        rng.normal(size=count),
        rng.integers(-2, 2, count),
        rng.choice([-np.inf, 0, np.inf], count),
    ):
        for rank in {0, count // 20, (count - 1) // 2}:
            expected = np.sort(values.astype(np.float32))[[rank, -1 - rank]]
            assert simd.select_order_statistics(values.astype(np.float32), rank) == tuple(expected)


@pytest.mark.parametrize("class_count", [1, 3, 8, 9, 20])
@pytest.mark.parametrize("values", ["small", "large", "fractional"])
def test_row_sums_match_scipy_for_any_class_count_and_layout(rng, class_count, values):
    """The last columns of the sparse rows lie past the table, as unseen words do."""
    for width in (41, 40_000 // class_count):  # a table that is looked up, and one that is not
        counts = rng.poisson(0.5, (11_003 // width + 3, width + 2)) * (50 if values == "large" else 1)
        X = counts * rng.integers(1, 64, counts.shape) / 32 if values == "fractional" else counts
        table = rng.gamma(0.5, 20, (width, class_count)) + 0.01
        known = X[:, :width]
        expected = (special.gammaln(table + known[..., None]) - special.gammaln(table)).sum(axis=1)
        for rows in (known.copy(), np.asfortranarray(known, np.float32), SparseRows.from_rows(X)):
            sums, lengths = RisingTable.from_concentrations(table).sum_rows(rows)
            assert_allclose(sums, expected, rtol=1e-10, atol=1e-9)
            assert_allclose(lengths, known.sum(axis=1))
            assert_allclose(multiply_rows(rows, table), known @ table, rtol=1e-12)


@pytest.mark.parametrize(
    ("rows", "has_duplicates"),
    [
        ([[0, 2], [], [2, 3]], False),
        ([[2, 0], [0]], False),
        ([[], [1, 1], []], True),
        ([[3], [0, 2, 0]], True),
    ],
)
def test_duplicate_entries_are_detected_in_sorted_and_unsorted_rows(rows, has_duplicates):
    indices = np.concatenate(rows).astype(np.int32)
    assert (
        SparseRows(np.cumsum([0, *map(len, rows)]), indices, np.ones(len(indices))).has_duplicate_entries(4)
        == has_duplicates
    )
