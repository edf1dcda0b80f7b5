"""Models saved in formats 1 and 2 give the outputs that release 0.2.0 gave."""

import json
import zipfile

import pytest
from numpy.testing import assert_allclose
from saved_models.write_outputs import DIRECTORY, OUTPUT_PATH, build_rows, compute_outputs

import bayes_nb as bnb
from bayes_nb.families.protocol import Posterior

EXPECTED = json.loads(OUTPUT_PATH.read_text())
# These are computed from draws, partly in single precision.
SAMPLED_COLUMNS = {"lower", "upper", "aleatoric", "epistemic", "win_rate"}

pytestmark = pytest.mark.filterwarnings("ignore:This model has no record of groups")


@pytest.mark.parametrize("save_again", [False, True], ids=["loaded", "saved_again"])
@pytest.mark.parametrize("name", EXPECTED)
def test_outputs_match_release_0_2_0(name, save_again, tmp_path):
    model = bnb.load(DIRECTORY / f"{name}.bnb")
    if save_again:
        model.save(tmp_path / "model.bnb")
        with zipfile.ZipFile(tmp_path / "model.bnb") as archive:
            assert json.loads(archive.read("model.json"))["version"] == 3
        model = bnb.load(tmp_path / "model.bnb")
    outputs = compute_outputs(model, build_rows(name))
    assert outputs.keys() == EXPECTED[name].keys()
    for method, table in EXPECTED[name].items():
        assert outputs[method].keys() == table.keys()
        for column, expected in table.items():
            actual = outputs[method][column]
            if expected and isinstance(expected[0], float):
                rtol, atol = (1e-4, 1e-6) if column in SAMPLED_COLUMNS else (1e-8, 1e-10)
                assert_allclose(actual, expected, rtol, atol, err_msg=f"{method}: {column}")
            else:
                assert actual == expected, f"{method}: {column}"


@pytest.mark.parametrize("name", ["table", "version_2/table", "version_2/survey", "version_2/unlabelled"])
def test_legacy_scorer_does_not_depend_on_the_current_by_column_rule(name, monkeypatch):
    monkeypatch.setattr(Posterior, "has_column_terms", False)
    model = bnb.load(DIRECTORY / f"{name}.bnb")
    rows = build_rows(name)
    expected = EXPECTED[name]
    assert_allclose(model.predict_proba(rows).ravel(), expected["predict_proba"]["probability"], rtol=1e-8)
    assert_allclose(model.explain(rows)["log_odds"], expected["explain"]["log_odds"], rtol=1e-8, atol=1e-10)


def test_every_format_2_classifier_has_recorded_outputs():
    names = {f"version_2/{path.stem}" for path in (DIRECTORY / "version_2").glob("*.bnb")}
    assert names - EXPECTED.keys() == {"version_2/spelling"}
