"""Tables and labels in every form that the estimators take, and the errors for those that they do not."""

import datetime
import enum
import os
import tracemalloc
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bayes_nb as bnb

COUNT_ESTIMATORS = [bnb.BernoulliNB, bnb.MultinomialNB, bnb.PoissonNB, bnb.NaiveBayes]
UNCALIBRATED = {"alpha": 1, "calibrate": False}

# Columns of more than 500 rows are read by library calls, and shorter ones by plain Python.
parametrize_row_count = pytest.mark.parametrize("row_count", [40, 600])

DENSE_FORMS = {
    "list": lambda X: X.tolist(),
    "tuples": lambda X: tuple(map(tuple, X)),
    "uint8": lambda X: X.astype(np.uint8),
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">i4"),
    "objects": lambda X: X.astype(object),
    "by column": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "pandas": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
    "pandas mixed": lambda X: pd.DataFrame(X).astype({0: "Int16", 1: float, 2: "int64[pyarrow]"}),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "arrow": lambda X: pa.table(list(X.T), names=list("abc")),
}

SPARSE_FORMS = {
    **{name: getattr(sparse, f"{name}_array") for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")},
    "matrix": sparse.csr_matrix,
    "float32": lambda X: sparse.csr_array(X, dtype=np.float32),
    "pandas": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(int, 0)),
}

# For each type of value: its constructor from a small integer, then its pandas and its Polars types.
VALUES = {
    "integer": (int, ["Int64", "UInt8", "Float32", "int64[pyarrow]"], [pl.Int8, pl.Int128, pl.Float32]),
    "large integer": (lambda n: 2**60 + n, ["Int64", "UInt64", "int64[pyarrow]"], [pl.Int64, pl.Int128]),
    "decimal": (lambda n: Decimal(n) / 10, [pd.ArrowDtype(pa.decimal128(5, 2))], [pl.Decimal(5, 2)]),
    "boolean": (lambda n: n > 2, ["boolean", "bool[pyarrow]"], [pl.Boolean]),
    "string": (
        "abcde".__getitem__,
        ["str", "string[python]"],
        [pl.String, pl.Categorical, pl.Enum(list("zedcba"))],
    ),
    "date": (
        lambda n: datetime.date(2024, 1, 1 + n),
        ["datetime64[ns]", "datetime64[s]", "date32[pyarrow]"],
        [pl.Date, pl.Datetime("ns")],
    ),
    "zoned time": (
        lambda n: datetime.datetime(2024, 1, 1, n, tzinfo=datetime.UTC),
        ["datetime64[ns, Europe/Paris]"],
        [pl.Datetime("us", "Asia/Tokyo")],
    ),
    "duration": (
        lambda n: datetime.timedelta(hours=n),
        ["timedelta64[ns]", "duration[us][pyarrow]"],
        [pl.Duration("ms")],
    ),
    "nothing": (lambda n: None, ["Int64", "str", "datetime64[ns]"], [pl.Null, pl.String, pl.Date]),
}

Colour = enum.Enum("Colour", "RED GREEN BLUE")


def make_counts(rng, row_count):
    y = rng.choice(3, row_count, p=[0.6, 0.3, 0.1])
    return rng.poisson(0.5 + np.eye(3)[y]), y


def measure_peak_bytes(function):
    """Return the peak allocation of `function` on one thread, since each thread allocates a chunk."""
    tracemalloc.start()
    try:
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@parametrize_row_count
@pytest.mark.parametrize("estimator", [*COUNT_ESTIMATORS, bnb.CategoricalNB, bnb.GaussianNB])
def test_every_dense_form_gives_the_same_model(estimator, row_count, rng):
    X, y = make_counts(rng, row_count)
    model = estimator(**UNCALIBRATED).fit(X, y)
    expected = model.predict_proba(X)
    for name, convert in DENSE_FORMS.items():
        assert_allclose(model.predict_proba(convert(X)), expected, err_msg=name)
        assert_allclose(estimator(**UNCALIBRATED).fit(convert(X), y).predict_proba(X), expected, err_msg=name)


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
@pytest.mark.parametrize("calibrate", [False, True])
def test_every_sparse_format_gives_the_same_model(estimator, calibrate, rng):
    X, y = make_counts(rng, 40)
    dense_estimator = bnb.MultinomialNB if estimator is bnb.NaiveBayes else estimator
    expected = dense_estimator(alpha=1, calibrate=calibrate).fit(X, y).predict_proba(X)
    for name, convert in SPARSE_FORMS.items():
        model = estimator(alpha=1, calibrate=calibrate).fit(convert(X), y)
        assert_allclose(model.predict_proba(convert(X)), expected, atol=1e-7, err_msg=name)


@parametrize_row_count
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("kind", VALUES)
def test_every_column_type_gives_the_same_model(kind, has_missing, row_count, rng):
    make_value, pandas_types, polars_types = VALUES[kind]
    y = rng.choice(2, row_count, p=[0.7, 0.3])
    codes = np.where(
        has_missing & (rng.random(row_count) < 0.15), np.nan, rng.integers(4, size=row_count) + y
    )
    values = [None if np.isnan(code) else make_value(int(code)) for code in codes]
    rows = [[value] for value in values]
    frames = [pd.Series(values, dtype=dtype).to_frame() for dtype in [object, *pandas_types]]
    frames += [pl.Series("x", values, dtype=dtype).to_frame() for dtype in polars_types]
    as_category = pd.Series(values, dtype="category").to_frame()

    reference = {"boolean": np.sign(codes - 2.5), "nothing": np.nan * codes}.get(kind, codes)[:, None]
    by_level = bnb.CategoricalNB().fit(reference, y).predict_proba(reference)
    for estimator, forms in [(bnb.CategoricalNB, [*frames, as_category]), (bnb.NaiveBayes, frames)]:
        model = estimator(**UNCALIBRATED).fit(rows, y)
        expected = by_level if estimator is bnb.CategoricalNB else model.predict_proba(rows)
        assert_allclose(model.predict_proba(as_category), expected)
        for frame in forms:
            assert_allclose(model.predict_proba(frame), expected, err_msg=str(frame.dtypes))
            assert_allclose(
                estimator(**UNCALIBRATED).fit(frame, y).predict_proba(rows),
                expected,
                err_msg=str(frame.dtypes),
            )


def test_large_integers_stay_distinct_beside_floats():
    rows = [[2**60, 0.5], [2**60 + 1, 0.5]]
    assert bnb.CategoricalNB().fit(rows, [0, 1]).predict(rows).tolist() == [0, 1]


def test_a_level_that_first_occurs_late_is_learned(rng):
    X = rng.integers(2, size=(3_000, 100)).astype(float)
    X[:600, 0] = np.nan
    X[2_999, 1] = 7
    X[1_700, 2] = -0.5
    model = bnb.CategoricalNB().fit(X, np.arange(3_000) % 2)
    assert [levels.tolist() for levels in model.categories_[:3]] == [[0, 1], [0, 1, 7], [-0.5, 0, 1]]
    assert [table.sum() for table in model.category_count_[:3]] == [2_400, 3_000, 3_000]


def test_an_arrow_table_is_matched_by_name(rng):
    X, y = make_counts(rng, 40)
    table = pa.table(list(X.T), names=list("abc"))
    model = bnb.PoissonNB().fit(table, y)
    assert_array_equal(model.predict_proba(table.select(["c", "a", "b"])), model.predict_proba(X))


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        iter,
        np.array,
        pd.Series,
        pl.Series,
        pa.array,
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: pd.DataFrame({"text": texts}),
        lambda texts: pl.LazyFrame({"text": texts}),
    ],
)
def test_every_form_of_texts_gives_the_same_model(convert):
    texts = ["good film", "good fun", "good film", None, "bad film", "dull"]
    y = [0, 0, 0, 0, 1, 1]
    expected = bnb.TextNB().fit(texts, y).predict_proba(texts)
    assert_allclose(bnb.TextNB().fit(convert(texts), y).predict_proba(convert(texts)), expected)


def test_texts_that_repeat_can_be_streamed():
    texts = ["good", "good", None, "bad", "", "fine film", "bad", "good"]
    y = [0, 0, 0, 1, 1, 0, 1, 0]
    streamed = bnb.TextNB().fit(texts[:5], y[:5]).partial_fit(texts[5:], y[5:])
    assert_allclose(streamed.predict_proba(texts), bnb.TextNB().fit(texts, y).predict_proba(texts), atol=1e-7)


# The choice of families


def test_a_family_is_chosen_for_each_column(rng):
    y = rng.choice(2, 300, p=[0.7, 0.3])
    days = np.datetime64("2024-01-01") + rng.integers(300, size=300).astype("timedelta64[D]")
    words = ["the", "film", "was", "good", "bad", "long", "and", "slow"]
    expected = {
        "flag": ("bernoulli", y == 1),
        "city": ("categorical", rng.choice(["Oslo", "New York"], 300)),
        "height": ("gaussian", rng.normal(170 + 5 * y, 8)),
        "income": ("lognormal", rng.lognormal(10 + y)),
        "calls": ("poisson", rng.poisson(1 + y)),
        "joined": ("date", days),
        "spelled": ("date", days.astype(str)),
        "no date": ("categorical", rng.choice(["2024-01-31", "0000-00-00"], 300)),
        "note": ("text", [" ".join(rng.choice(words, 6)) for _ in y]),
        "customer_id": ("ignore", np.arange(300)),
    }
    frame = pd.DataFrame({name: values for name, (_, values) in expected.items()})
    families = {name: kind for name, (kind, _) in expected.items()}
    assert bnb.NaiveBayes(**UNCALIBRATED).fit(frame, y).families_ == families
    assert bnb.NaiveBayes(**UNCALIBRATED).fit(frame, y, np.full(300, 1 / 300)).families_ == families
    declared = bnb.NaiveBayes(families={"calls": "categorical"}, **UNCALIBRATED).fit(frame, y)
    assert declared.families_ == families | {"calls": "categorical"}


@pytest.mark.parametrize(
    ("common", "rare"),
    [([0, 1, 1, 2, 2, 3, 5], -1), (["2024-01-01", "2024-01-02"], "?"), ([True, False], "?")],
)
def test_a_rare_value_outside_the_chosen_family_does_not_stop_a_fit(common, rare):
    """Families are chosen on quantiles, which are unlikely to include every column's rare value."""
    values = np.resize(np.array(common, dtype=object), (3, 20_000))
    values[[0, 1, 2], [5, 6, 7]] = rare
    model = bnb.NaiveBayes(**UNCALIBRATED).fit(values.T, np.arange(20_000) % 3)
    assert_allclose(model.predict_proba(values.T[:10]).sum(axis=1), 1)


# Labels


@parametrize_row_count
@pytest.mark.parametrize(
    "names",
    [
        [-3, 0, 10**6],
        [2**63 + 1, -1, 2**63 + 2],
        [0.5, 1.5, 2.0],
        ["b", "None", "NA"],
        [b"x", b"y", b"z"],
        [1, "1", 2.5],
        [(0, "a"), (0, "b"), (1, "a")],
        list(Colour),
        [datetime.date(2024, 1, day) for day in (3, 2, 1)],
    ],
    ids=lambda names: repr(names[0]),
)
def test_labels_of_any_type_give_the_same_model(names, row_count, rng):
    X, y = make_counts(rng, row_count)
    labels = [names[k] for k in y]
    reference = bnb.PoissonNB().fit(X, y)
    order = np.argsort(-y)
    streamed = bnb.PoissonNB()
    for rows in np.array_split(order, 20):
        streamed.partial_fit(X[rows], [labels[row] for row in rows])
    for model in (bnb.PoissonNB().fit(X, labels), streamed):
        assert model.predict(X).tolist() == [names[k] for k in reference.predict(X)]
        indices = [model.classes_.tolist().index(name) for name in names]
        assert_allclose(model.predict_proba(X)[:, indices], reference.predict_proba(X))


@parametrize_row_count
@pytest.mark.parametrize("names", [[False, True], [3, 7], ["no", "yes"]], ids=str)
def test_labels_keep_their_type_in_any_container(names, row_count):
    codes = (np.arange(row_count) % 3 == 0).astype(int)
    y = [names[code] for code in codes]
    containers = [tuple(y), np.array(y), np.array(y, dtype=object), pd.Series(y), pl.Series(y), pa.array(y)]
    for labels in [*containers, pd.Series(y).convert_dtypes(), pd.Series(y, dtype="category")]:
        predicted = bnb.BernoulliNB().fit(codes[:, None], labels).predict([[0], [1]]).tolist()
        assert predicted == names and type(predicted[0]) is type(names[0])


def test_dates_as_labels_agree_across_units():
    days = np.array(["2024-01-01", "2024-01-02"], dtype="datetime64[D]")
    model = bnb.BernoulliNB().fit([[0], [1]], days).partial_fit([[1]], days[1:].astype("datetime64[ns]"))
    assert model.class_count_.tolist() == [1, 2]
    assert_array_equal(model.predict([[0], [1]]), days)


# Declared categories


@pytest.mark.parametrize("estimator", [bnb.CategoricalNB, bnb.NaiveBayes])
@pytest.mark.parametrize("kind", [kind for kind in VALUES if kind not in ("boolean", "nothing")])
def test_declared_levels_count_though_the_data_lack_them(estimator, kind):
    a, b, c = map(VALUES[kind][0], range(3))
    frame = pd.DataFrame({"x": [a, a, b, b]})
    new = pd.DataFrame({"x": [a, c]})
    for categories in ({"x": [c, b, a]}, [[c]], {"x": pd.Series([a, None, c], dtype=object).unique()}):
        model = estimator(categories=categories, class_alpha=0, **UNCALIBRATED).fit(frame, [0, 0, 0, 1])
        assert_allclose(np.exp(model.predict_joint_log_proba(new)), [[3 / 8, 1 / 16], [1 / 8, 1 / 16]])


def test_an_unused_pandas_category_is_not_declared():
    frame = pd.DataFrame({"x": pd.Categorical(["a", "b"], categories=["z", "b", "a"])})
    assert bnb.CategoricalNB().fit(frame, [0, 1]).categories_[0].tolist() == ["a", "b"]


# Errors

FRAME = pd.DataFrame({"a": [0, 1, 2], "b": [1, 0, 1]})
LABELS = [0, 1, 1]


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (bnb.GaussianNB(), [1, 2, 3], "Reshape your data"),
        (bnb.GaussianNB(), np.empty((3, 0)), "0 feature"),
        (bnb.GaussianNB(), FRAME[:2], "X has 2 rows, and y has 3"),
        (bnb.GaussianNB(), FRAME.to_dict(), "DataFrame"),
        (bnb.GaussianNB(), FRAME.assign(b=[1, "?", 2]), "Column 'b' must hold numbers, but holds '\\?'"),
        (bnb.GaussianNB(), FRAME.assign(b=[1, 1e200, 2]), "Column 'b'.*Rescale"),
        (bnb.GaussianNB(), FRAME * 1j, "Complex"),
        (bnb.GaussianNB(), FRAME.set_axis(["a", "a"], axis=1), r"repeated: \['a'\]"),
        (bnb.GaussianNB(), sparse.csr_array(FRAME), "Sparse input is for counts"),
        (bnb.CategoricalNB(), sparse.csr_array(FRAME), "Sparse input is for counts"),
        (bnb.CategoricalNB(), pl.DataFrame({"a": [[1], [2], [3]]}), "Column 'a'.*single value"),
        (bnb.CategoricalNB(categories={"c": [1]}), FRAME, r"names the columns \['c'\]"),
        (bnb.CategoricalNB(categories=[[1]]), FRAME, "each of the 2 columns"),
        (bnb.CategoricalNB(categories=3), FRAME, "each of the 2 columns"),
        (bnb.CategoricalNB(categories={"a": "xy"}), FRAME, "column 'a' must be a list"),
        (
            bnb.CategoricalNB(categories={"a": ["0", "1"]}),
            FRAME,
            "Column 'a' holds 0, but its levels are like '0'",
        ),
        (bnb.BernoulliNB(binarize=None), FRAME, "Column 'a' holds 2, but it must be 0 or 1"),
        (bnb.BernoulliNB(binarize=-1), sparse.csr_array(FRAME), "binarize >= 0"),
        (bnb.NaiveBayes(families={"a": "normal"}), FRAME, "Unknown family 'normal'"),
        (bnb.NaiveBayes(families=["gaussian"] * 2), FRAME, "map columns to names"),
        (bnb.NaiveBayes(families={"a": "date"}), FRAME, "Column 'a' must hold dates"),
        (bnb.TextNB(), "abc", "Wrap it in a list"),
        (bnb.TextNB(), {"a", "b", "c"}, "got a set"),
        (bnb.TextNB(), ["a", 5, "c"], "row 1 holds 5"),
        (bnb.TextNB(), FRAME, "one column of texts"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_an_invalid_table_raises_a_descriptive_error(model, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, LABELS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.eye(3)}, "y should be a 1d array"),
        ({"y": [0, 1, np.inf]}, "infinity"),
        ({"y": [{0}, {1}, {1}]}, "y must hold one hashable value"),
        ({"sample_weight": [1, 1]}, "sample_weight has shape"),
        ({"sample_weight": [0, 0, 0]}, "weight is zero"),
        ({"sample_weight": [1, pd.NA, 1]}, "sample_weight must hold a number"),
        ({"sample_weight": [1e308] * 3}, "Rescale"),
        ({"groups": ["a", None, "b"]}, "groups is missing.*row 1"),
    ],
    ids=str,
)
def test_invalid_labels_weights_and_groups_raise_a_descriptive_error(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnb.MultinomialNB().fit(FRAME, **{"y": LABELS} | arguments)


def test_numbers_as_strings_are_not_accepted_as_new_levels():
    model = bnb.CategoricalNB().fit(FRAME, LABELS)
    with pytest.raises(ValueError, match="Column 'a' holds '0'"):
        model.predict(FRAME.astype(str))
    with pytest.raises(ValueError, match="holds '0'"):
        model.partial_fit(FRAME.astype(str), LABELS)


@pytest.mark.parametrize("estimator", [*COUNT_ESTIMATORS, bnb.CategoricalNB, bnb.GaussianNB, bnb.TextNB])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("fault", ["cell", "label", "prior"])
def test_a_failed_update_leaves_the_model_unchanged(estimator, method, fault, rng):
    X, y = make_counts(rng, 40)
    X = X.astype(str).astype(object)[:, 0] if estimator is bnb.TextNB else X.astype(float)
    model, untouched = (estimator(class_alpha=[1, 2, 3]).fit(X, y) for _ in range(2))
    bad_X = X.copy()
    bad_y = y.astype(float)
    if fault == "cell":
        bad_X[-1] = np.inf
    else:
        bad_y[-1] = np.nan if fault == "label" else 9  # a fourth class, which the prior lacks
    with pytest.raises((ValueError, TypeError)):
        getattr(model, method)(bad_X, bad_y)
    assert_array_equal(model.predict_proba(X), untouched.predict_proba(X))
    assert_array_equal(model.partial_fit(X, y).predict_proba(X), untouched.partial_fit(X, y).predict_proba(X))


# Memory


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
def test_sparse_input_is_never_made_dense(estimator, rng):
    X = sparse.random_array((5_000, 20_000), density=2e-4, rng=rng, format="csr").ceil()
    y = np.arange(5_000) % 2

    def call_methods(X, y):
        model = estimator().fit(X, y)
        model.predict_proba(X)
        model.score_samples(X)
        model.predict_interval(X, draws=16)
        model.loo_proba(X, y)
        model.partial_fit(X, y).predict(X)

    call_methods(X[:20], y[:20])  # compiling takes memory too
    assert measure_peak_bytes(lambda: call_methods(X, y)) < 8 * 5_000 * 20_000 / 20


@pytest.mark.parametrize("estimator", [bnb.BernoulliNB, bnb.PoissonNB])
def test_narrow_sparse_rows_are_left_out_in_bounded_memory(estimator, rng):
    X = sparse.random_array((40_000, 250), density=0.004, rng=rng, format="csr").ceil()
    y = np.arange(40_000) % 2
    estimator().fit(X[:20], y[:20]).loo_proba(X[:20], y[:20])
    model = estimator().fit(X, y)
    assert measure_peak_bytes(lambda: model.loo_proba(X, y)) < 8 * 40_000 * 250
