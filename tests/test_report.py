import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from bayes_nb import cli


class Page(HTMLParser):
    """The parsed report: its tags, its headings, its text, and the text of each plot."""

    def __init__(self, source):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.words = []
        self.feed(source)
        self.headings = re.findall("<h2>(.*)</h2>", source)
        self.text = " ".join("".join(self.words).split())
        images = [base64.b64decode(url.partition(",")[2]) for url in self.urls]
        self.plots = [" ".join(ElementTree.fromstring(image).itertext()) for image in images]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)


@pytest.fixture
def render_report(tmp_path, capsys):
    def render_report(frame):
        source = tmp_path / "rows.csv"
        page = tmp_path / "page.html"
        frame.to_csv(source, index=False)
        assert (
            cli.main(["analyze", str(source), "--target", frame.columns[-1], "--json", "--report", str(page)])
            == 0
        )
        return Page(page.read_text(encoding="utf-8")), json.loads(capsys.readouterr().out)

    return render_report


def test_the_report_is_self_contained_and_states_the_results(render_report, rng):
    ripe = np.arange(400) < 200
    colour = np.where(np.arange(400) % 200 < np.where(ripe, 160, 40), "red", "green")
    columns = {"colour": colour, "firmness": rng.normal(-2.0 * ripe), "fruit": np.where(ripe, "ripe", "raw")}
    open_figures = plt.get_fignums()
    page, results = render_report(pd.DataFrame(columns))
    assert all(url.startswith("data:image/svg+xml;") for url in page.urls)
    assert page.tags.isdisjoint({"script", "link", "iframe"})
    assert page.headings == ["Validation", "Curves", "Effects", "Data", "Methods, to adapt"]
    auc = "{estimate:.3f} ({lower:.3f} to {upper:.3f})".format(**results["metrics"]["auc"])
    lead = page.text.partition("Validation")[0]
    assert "The model predicts fruit better than chance" in lead
    assert auc in lead
    assert auc in results["methods"]
    assert results["methods"] in page.text
    assert "0.693 without predictors" in page.text
    assert "The log losses of 5 smoothing priors" in page.text
    assert "firmness tends to be lower for “ripe” than for “raw”." in page.text
    [(colour, ratio, label)] = re.findall(
        r"= (\w+) is about (\S+) times as common for “(\w+)” as for “\w+” \(160 of 200 against 40", page.text
    )  # only one level of a binary predictor
    assert (colour, label) in [("red", "ripe"), ("green", "raw")]
    assert float(ratio) == pytest.approx(160 / 40, rel=0.05)  # the prior shrinks it
    assert results["metrics"]["auc"]["lower"] > 0.9
    titles = ["Predicted risk of ripe", auc, "Net benefit", "Partial effects", "Nomogram", "Log ratio"]
    assert [title in plot for title, plot in zip(titles, page.plots, strict=True)] == [True] * 6
    assert set(plt.get_fignums()) <= set(open_figures)


@pytest.mark.parametrize("labels", [["a", "a", "b"], ["a", "a", "b"] * 30], ids=["tiny", "useless"])
def test_the_report_states_when_the_predictors_are_uninformative(render_report, labels):
    page, _ = render_report(pd.DataFrame({"same": "x", "label": labels}))
    assert "do not show that the model predicts label better than chance" in page.text
    assert "Importance" not in page.text
    assert "No single predictor is clearly associated" in page.text


@pytest.mark.filterwarnings("error::UserWarning")
def test_labels_are_escaped_in_the_report_and_its_plots(render_report):
    labels = ["<i>&amp;", "{{ 7 * 7 }}", "$x^$", "\x1b[31m", "猫"]
    page, _ = render_report(pd.DataFrame({"</td><script>": labels * 10, "<u>": labels * 10}))
    assert page.tags.isdisjoint({"i", "u", "script"})
    for label in labels:
        escaped = label.replace("\x1b", r"\x1b")
        assert escaped in page.text
        assert any(escaped in plot for plot in page.plots)
    assert "\x1b" not in page.text


def test_a_text_column_has_effects_but_no_curves(render_report, rng):
    labels = np.array(["good", "bad"] * 30)
    words = rng.choice([f"word{letter}" for letter in "abcdefghijk"], (60, 6))
    reviews = [" ".join([*row, label]) for row, label in zip(words, labels, strict=True)]
    page, results = render_report(pd.DataFrame({"review": reviews, "label": labels}))
    assert "The model predicts label better than chance" in page.text
    assert "“good” in review" in page.text
    assert results["partial_effects"] == []
