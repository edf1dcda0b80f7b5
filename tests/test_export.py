"""The equation, evaluated by the manual's code, and the calculator, evaluated by Chromium."""

import json
import os
import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import exponential  # noqa: F401  registers the family
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import bayes_nb as bnb
from bayes_nb.cli import main

TESTS = Path(__file__).parent
FAMILIES = {"count": "poisson", "signed": "lognormal"}
# The number of classes, the estimator's parameters, and a new class prior.
CASES = {
    "default": (2, {}, None),
    "new class prior": (3, {}, [0.7, 0.1, 0.2]),
    "interactions": (3, {"interactions": True}, None),
    "many classes": (13, {}, None),
    "uncalibrated": (2, {"calibrate": False}, None),
    "many uncalibrated classes": (13, {"calibrate": False}, None),
    "posterior means": (3, {"calibrate": False, "predictive": "mean"}, [0.5, 0.3, 0.2]),
}
ENTER_ROWS = """(rows) => rows.map((row) => {
  for (const label of document.querySelectorAll("label")) {
    const control = label.control;
    const text = row[label.textContent];
    const options = [...(control.options ?? [])];
    const option = options.find((o) => o.text === text) ?? options.at(-1);
    control.value = text && option ? option.value : text;
  }
  document.forms[0].dispatchEvent(new Event("input"));
  const read = (selector) => [...document.querySelectorAll(selector)].map((data) => Number(data.value));
  return [".probability", ".lower", ".upper"].map(read);
})"""


def generate_table(class_count, row_count=260):
    rng = np.random.default_rng(class_count)
    y = np.arange(row_count) % class_count
    latent = y / class_count + 0.5 * rng.normal(size=row_count)
    noise = rng.normal(size=(6, row_count))
    uniform = rng.random((4, row_count))
    X = pd.DataFrame(
        {
            "size": np.where(uniform[0] < 0.1, np.nan, latent + 0.3 * noise[0]),
            "dose": np.exp(latent + noise[1]) * (uniform[1] < 0.6),
            "signed": np.sinh(2 * latent + noise[2]),
            "count": rng.poisson(1 + 2 * y / class_count),
            "coded": np.where(uniform[2] < 0.1 + 0.1 * (y == 0), 999, (50 + 5 * latent).round()),
            "colour": pd.Series(np.array(["red", "green", "blue"])[(y + (noise[3] > 0)) % 3]).mask(
                uniform[3] < 0.1
            ),
            "grade": pd.cut(latent + noise[4], 3, labels=["low", "mid", "high"]),
            "flag": latent + noise[5] > 0,
            "box": np.where(latent > 0.7, "yes", None),
            "time": pd.Timestamp("2020-06-01") + pd.to_timedelta((1e5 * (latent + noise[0])).round(), "min"),
        }
    )
    return X, y


@cache
def fit_case(name):
    """Return a model, and rows with missing, unseen, clipped and skipped values. The last row is empty."""
    class_count, parameters, class_prior = CASES[name]
    X, y = generate_table(class_count)
    model = bnb.NaiveBayes(families=FAMILIES, **parameters).fit(X, y)
    rng = np.random.default_rng(0)
    rows = X[:16].astype({"flag": object, "colour": object})
    for column in ["size", "dose", "signed", "count"]:
        rows[column] = rows[column] * rng.choice([1, 1, 1, 0, 6, 1000], len(rows))
    rows.loc[[3, 12], "colour"] = "unseen"
    rows.loc[[4, 13], "time"] += pd.to_timedelta([400, 9000], "D")
    missing_rates = np.append(np.linspace(-0.3, 0.6, len(rows) - 1), 1)
    rows = rows.mask(rng.random(rows.shape) < missing_rates[:, None])
    return model if class_prior is None else model.with_class_prior(class_prior), rows


@cache
def load_manual_evaluator():
    manual = (TESTS.parent / "docs/publishing.md").read_text(encoding="utf-8")
    (source,) = [code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "def evaluate" in code]
    assert "bayes_nb" not in source
    namespace = {}
    exec(source, namespace)
    return namespace["evaluate_equation"]


def evaluate_file(path, rows):
    equation = json.loads(path.read_text(encoding="utf-8"))
    if "time" in rows:
        rows = rows.assign(time=(rows["time"] - pd.Timestamp(0)) / pd.Timedelta(days=1))
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    return [load_manual_evaluator()(equation, record) for record in records]


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    if (executable := next(filter(None, map(shutil.which, names)), None)) is None:
        message = "Chromium is not on PATH. Install it, or set CHROMIUM to its executable."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def shared_page(browser):
    return browser.new_page(offline=True, viewport={"width": 320, "height": 640})


@pytest.fixture
def open_calculator(shared_page, tmp_path):
    """Yield a function that exports a model and opens it. The page must cause no error and no request."""
    path = tmp_path / "calculator.html"
    events = []
    listeners = {
        "pageerror": lambda error: events.append(error),
        "console": lambda message: events.append(message.text),
        "request": lambda request: events.append(request.url),
    }

    def open_page(model, **options):
        model.export_calculator(path, **options)
        shared_page.goto(path.as_uri())
        return shared_page

    for name, listener in listeners.items():
        shared_page.on(name, listener)
    yield open_page
    for name, listener in listeners.items():
        shared_page.remove_listener(name, listener)
    assert events == [path.as_uri()]


def read_numbers(page, selector):
    return page.locator(selector).evaluate_all("(elements) => elements.map((data) => Number(data.value))")


@pytest.mark.parametrize("case", CASES)
def test_equation_reproduces_probabilities(case, tmp_path):
    model, rows = fit_case(case)
    model.export_equation(tmp_path / "equation.json")
    np.testing.assert_allclose(
        evaluate_file(tmp_path / "equation.json", rows), model.predict_proba(rows), atol=1e-8
    )


@pytest.mark.parametrize(
    "estimator",
    [bnb.BernoulliNB(binarize=1.5), bnb.CategoricalNB(), bnb.GaussianNB(calibrate=True), bnb.PoissonNB()],
    ids=lambda estimator: type(estimator).__name__,
)
def test_equation_of_a_single_family_reproduces_probabilities(estimator, rng, tmp_path):
    y = np.arange(60) % 2
    X = rng.poisson(1 + y[:, None], (60, 3))
    model = estimator.fit(X, y, sample_weight=1 + np.arange(60) % 3)
    model.export_equation(tmp_path / "equation.json")
    rows = pd.DataFrame([[0, 1, 2], [np.nan, 3, 9]])
    expected = model.predict_proba(rows.to_numpy())
    np.testing.assert_allclose(evaluate_file(tmp_path / "equation.json", rows), expected, atol=1e-8)


@pytest.mark.parametrize("case", CASES)
def test_calculator_reproduces_probabilities_and_intervals(case, open_calculator):
    model, rows = fit_case(case)
    prob = 0.95 if case == "interactions" else 0.9
    texts = rows.astype(object).map(str).where(rows.notna(), "").to_dict("records")
    page = open_calculator(model, prob=prob)
    if not model.calibrate:  # without a daily cycle, the page asks for a date alone
        rows = rows.assign(time=rows["time"].dt.floor("D"))
        texts = [text | {"time": text["time"][:10]} for text in texts]
    results = np.array(page.evaluate(ENTER_ROWS, texts))
    np.testing.assert_allclose(results[:, 0], model.predict_proba(rows), atol=1e-8)
    np.testing.assert_allclose(results[:, 1:].swapaxes(1, 2), model.predict_interval(rows, prob), atol=1e-4)


def test_calculator_works_by_keyboard_on_a_phone(open_calculator):
    X, y = generate_table(2)
    X = X[["size", "grade", "count"]]
    model = bnb.NaiveBayes(families={"count": "poisson"}).fit(X, y)
    page = open_calculator(model, labels={"size": "Size (mm)"})
    for keys in ["0.8", "h", "2"]:
        page.keyboard.press("Tab")
        page.keyboard.type(keys)
    page.keyboard.press("Enter")
    row = pd.DataFrame({"size": [0.8], "grade": ["high"], "count": [2]})
    terms = model.explain(row, 1, 0).set_index("feature")["log_odds"]
    baseline, *contributions, correction, total = read_numbers(page, ".contribution")
    assert contributions == pytest.approx(terms[list(X)].tolist())
    assert [baseline + sum(contributions) + correction, total] == pytest.approx([terms.sum()] * 2)
    assert f"{model.predict_proba(row)[0, 1]:.1%}" in page.get_by_role("status").inner_text()
    assert page.locator("option").all_inner_texts() == ["Unknown", "low", "mid", "high", "Other (not listed)"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    low, high = map(float, re.findall(r"-?\d+\.?\d+", page.locator("#hint-0").inner_text()))
    assert X["size"].min() - 0.1 < low < X["size"].min() < X["size"].max() < high < X["size"].max() + 0.1
    for text, message in [("4", "nearest end"), ("4000", "ignored")]:
        page.get_by_label("Size (mm)").fill(text)
        assert message in page.locator("#message-0").inner_text()
    page.get_by_label("count").fill("-1")
    assert page.get_by_role("status").inner_text().startswith("No result. count")
    assert page.locator("#results").is_hidden()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert read_numbers(page, ".probability") == pytest.approx(model.class_prior_)


def test_calculator_keeps_text_as_text_and_classes_in_order(open_calculator, rng):
    markup = "</script><img src=x onerror=\"console.log('run')\">{{ 1 }}<!--" + "W" * 40
    classes = ["z" + markup, "a'\\", "m&amp;"]
    X = pd.DataFrame(
        {markup: rng.choice([markup, "__proto__"], 60), "level": rng.normal(5, 1, 60).astype(str)}
    )
    X.loc[:9, "level"] = "<LOD"
    y = pd.Series(pd.Categorical.from_codes(np.arange(60) % 3, classes, ordered=True))
    model = bnb.NaiveBayes(families={markup: "categorical"}).fit(X, y)
    page = open_calculator(model, title=markup)
    page.locator("select").select_option(label=markup)
    page.get_by_label("level", exact=True).fill("<LOD")
    assert [page.title(), page.locator("h1").inner_text(), page.locator("label").first.inner_text()] == [
        markup
    ] * 3
    assert page.locator("#probabilities th").all_inner_texts() == classes
    expected = model.predict_proba(pd.DataFrame({markup: [markup], "level": ["<LOD"]}))[0, [2, 0, 1]]
    assert read_numbers(page, ".probability") == pytest.approx(expected)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.parametrize("calibrate", [False, True])
def test_exports_hold_no_training_value(calibrate, rng, tmp_path):
    X = pd.DataFrame({"size": rng.normal(1000, 100, 80), "dose": 1000 + np.exp(rng.normal(5, 1, 80))})
    model = bnb.NaiveBayes(calibrate=calibrate).fit(
        X.assign(id=[f"P-{i:04}" for i in range(80)]), X.index % 2
    )
    for export in (model.export_equation, model.export_calculator):
        export(tmp_path / "export")
        text = (tmp_path / "export").read_text(encoding="utf-8")
        numbers = np.array(re.findall(r"\d+\.\d+", text), dtype=float)
        assert "P-00" not in text
        assert (numbers > 800).any()
        assert np.abs(numbers[:, None] - X.to_numpy().ravel()).min() > 1e-5


COUNTS = np.array([[1, 2], [0, 3], [4, 1], [2, 2]])
LABELS = [0, 0, 1, 1]


def build_hierarchical_model():
    """Return a model with stated draws of alpha, since compiling the sampler takes seconds."""
    model = bnb.CategoricalNB().fit(COUNTS, LABELS)
    hyperparameters = replace(model.fit_.hyperparameters, alpha=1.0, alpha_draws=np.geomspace(0.5, 2, 100))
    model.state_ = replace(model.fit_, hyperparameters=hyperparameters)
    return model


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: bnb.TextNB().fit(["a fine film", "a dull film"] * 2, LABELS), "scores a document"),
        (lambda: bnb.MultinomialNB().fit(COUNTS, LABELS), "scores a document"),
        (lambda: bnb.PoissonNB().fit(COUNTS, [0] * 4), "one class"),
        (lambda: bnb.PoissonNB().fit(COUNTS, [0, 0, 0, 1]), "class 1 has one row"),
        (lambda: bnb.CategoricalNB(alpha=0).fit(COUNTS, LABELS), "improper"),
        (build_hierarchical_model, "hierarchical"),
        (lambda: bnb.PoissonNB().fit(np.tile(COUNTS, 251), LABELS), "502 columns"),
        (
            lambda: bnb.NaiveBayes(families="exponential", calibrate=False).fit(COUNTS, LABELS),
            "'exponential'",
        ),
        (lambda: (m := bnb.PoissonNB().fit(COUNTS, LABELS)).with_posterior(m.sample_posterior(50)), "MCMC"),
        (lambda: bnb.load(TESTS / "saved_models/table.bnb"), "format 1 or 2"),
    ],
)
def test_unexportable_model_raises_with_the_reason(build_model, message, tmp_path):
    model = build_model()
    for export in (model.export_equation, model.export_calculator):
        with pytest.raises(ValueError, match=message):
            export(tmp_path / "export")
    assert list(tmp_path.iterdir()) == []


def test_table_of_frequencies_is_exportable(tmp_path):
    X = pd.DataFrame({"test": ["positive", "positive", "negative"]})
    model = bnb.CategoricalNB().fit(X, ["ill", "well", "well"], sample_weight=[30, 5, 65])
    model.export_equation(tmp_path / "equation.json")
    np.testing.assert_allclose(evaluate_file(tmp_path / "equation.json", X), model.predict_proba(X))


def test_command_exports_a_saved_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, rows = fit_case("default")
    model.save("model.bnb")
    assert main(["export", "model.bnb", "--title", "Risk"]) == 0
    assert "<h1>Risk</h1>" in Path("model.html").read_text(encoding="utf-8")
    assert main(["export", "model.bnb", "-o", "model.json"]) == 0
    np.testing.assert_allclose(evaluate_file(Path("model.json"), rows), model.predict_proba(rows), atol=1e-8)
    shutil.copy("model.bnb", "saved.json")
    for arguments, message in [
        (["model.bnb"], "exists"),
        (["model.bnb", "-o", "model.pdf"], "must end in"),
        (["saved.json", "-o", "saved.json"], "would replace"),
    ]:
        assert main(["export", *arguments]) == 2
        assert message in capsys.readouterr().err
