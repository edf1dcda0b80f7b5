"""Write a small model file of each kind, and what each predicts.

The files represent those that users have saved. Once a format version is released, never write them again:
add a directory for the new version beside them. The files in this directory itself are of version 1.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import bayes_nb as bnb
from bayes_nb import cli, priors
from bayes_nb.storage.format import VERSION

OUTPUT_DIRECTORY = Path(__file__).parent / f"version_{VERSION}"
WORDS = np.array(["dull", "slow", "plain", "long", "film", "plot", "cast", "fine", "warm", "great"])
WORD_PROBABILITIES = np.linspace(0.06, 0.14, 10)


def table(rng, row_count):
    """Return every column type. `left` and `right` predict the class only jointly."""
    y = rng.random(row_count) < 0.4
    left = rng.random(row_count) < 0.5
    columns = {
        "height": rng.normal(y, 1).round(2),
        "width": rng.normal(-1.0 * y, 1).round(2),
        "income": (rng.lognormal(y, 1) * (rng.random(row_count) < 0.6)).round(2),
        "visits": rng.poisson(1 + y),
        "member": rng.random(row_count) < 0.3 + 0.3 * y,
        "left": np.where(left, "a", "b"),
        "right": np.where(left ^ y ^ (rng.random(row_count) < 0.1), "c", "d"),
        "day": np.datetime64("2024-01-01") + rng.integers(0, 700, row_count),
        "review": [
            " ".join(rng.choice(WORDS, 5, p=WORD_PROBABILITIES[:: 1 if label else -1])) for label in y
        ],
    }
    return pd.DataFrame(columns), np.where(y, "yes", "no")


def build_survey(rng, row_count):
    """Return formatted numbers, informative missingness, and classes with two subclasses."""
    y = rng.random(row_count) < 0.5
    centre = rng.choice([-3, 3], row_count)
    answers = np.array(["never", "rarely", "sometimes", "often", "always"])
    columns = {
        "price": [f"${price:.2f}" for price in rng.normal(20 + 3 * y, 2)],
        "dose": np.where(rng.random(row_count) < 0.1, "<0.5", rng.lognormal(1 + y).round(1).astype(str)),
        "weight": np.where(
            rng.random(row_count) < 0.1 + 0.4 * y, None, rng.normal(70, 5, row_count).round(1)
        ),
        "exercise": pd.Categorical(answers[rng.binomial(4, 0.3 + 0.3 * y)], answers, ordered=True),
        "north": rng.normal(centre * y).round(2),
        "east": rng.normal(centre * np.where(y, 1, -1)).round(2),
    }
    return pd.DataFrame(columns), np.where(y, "yes", "no")


def fit_models(rng):
    """Yield each file's name, its model, and test rows in a JSON-serializable form."""
    (X, y) = table(rng, 200)
    test_rows = table(rng, 4)[0].astype({"day": str})
    counts = rng.poisson(1 + np.outer(y == "yes", [2, 0, 1]))
    test_counts = [[0, 1, 2], [4, 0, 1]]
    count_models = {
        "bernoulli": bnb.BernoulliNB(alpha=priors.Beta(1, 2)),
        "categorical": bnb.CategoricalNB(alpha=priors.MEstimate(2)),
        "gaussian": bnb.GaussianNB(feature_prior=priors.NormalInverseGamma(1, 1, 2, 3)),
        "poisson": bnb.PoissonNB(feature_prior=priors.Gamma(2, 1)),
        "multinomial": bnb.MultinomialNB(alpha=0.3),
        "informative": bnb.MultinomialNB(alpha=priors.Informative([5, 1, 2], strength=4)),
        **{name: bnb.MultinomialNB(alpha=name) for name in priors.NAMED_PRIORS},
    }
    for name, model in count_models.items():
        yield name, model.fit(counts, y), test_counts
    yield "table", bnb.NaiveBayes(interactions=True).fit(X, y), test_rows.to_dict("list")
    yield "text", bnb.TextNB().fit(X["review"], y), test_rows["review"].tolist()

    yield (
        "sparse_with_sample",
        bnb.MultinomialNB(calibrate=True).fit(sparse.csr_array(counts), y),
        test_counts,
    )
    subset = ["height", "left"]
    yield "table_with_sample", bnb.NaiveBayes().fit(X[subset], y), test_rows[subset].to_dict("list")

    earlier = bnb.NaiveBayes().fit(X[subset], y)
    feature_prior = {"left": {"yes": priors.Dirichlet({"a": 3, "b": 1})}}
    subset_models = {
        "later_study": bnb.NaiveBayes(alpha=priors.Informative(earlier)).fit(X[subset][:40], y[:40]),
        "stated": bnb.NaiveBayes(feature_prior=feature_prior).fit(
            X[subset], y, 1 + rng.random(200), np.arange(200) // 2
        ),
        "sampled": earlier.with_posterior(earlier.sample_posterior(200)),
    }
    for name, model in subset_models.items():
        yield name, model, test_rows[subset].to_dict("list")
    categorical_columns = ["member", "left"]
    yield (
        "mcmc",
        bnb.McmcNB(pool_by="left", draws=500).fit(X[categorical_columns], y),
        test_rows[categorical_columns].to_dict("list"),
    )
    yield "saved_again", bnb.load(OUTPUT_DIRECTORY.parent / "table.bnb"), test_rows.to_dict("list")
    stemmed = bnb.TextNB(tokenizer=bnb.Tokenizer(stem="english")).fit(X["review"], y)
    yield "stemmed", stemmed, test_rows["review"].tolist()
    yield "survey", bnb.NaiveBayes().fit(*build_survey(rng, 400)), build_survey(rng, 4)[0].to_dict("list")
    texts = table(rng, 400)[0]["review"]
    yield "unlabelled", bnb.TextNB().fit(X["review"][:20], y[:20], unlabelled=texts), texts[:4].tolist()
    # So many words that their counts are stored as "sparse" and "widened".
    words = [" ".join(f"w{k}x{word}" for word in range(1_000)) for k in range(5)]
    packed = bnb.TextNB(alpha=1, calibrate=False).fit(words, np.arange(5))
    yield "packed", packed, ["w0x1 w0x2 w3x7", "w4x999"]


def write_command_model(rng):
    X, y = table(rng, 60)
    rows = X[["height", "left"]]
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "rows.csv")
        rows.assign(label=y).to_csv(source, index=False)
        cli.main(
            ["analyze", str(source), "--target", "label", "--save", str(OUTPUT_DIRECTORY / "command.bnb")]
        )
    test_rows = rows[:3]
    return {
        "rows": test_rows.to_dict("list"),
        "proba": bnb.load(OUTPUT_DIRECTORY / "command.bnb").predict_proba(test_rows).tolist(),
    }


def write_corrector():
    corrector = bnb.SpellingCorrector().fit({"their": 9, "there": 7, "three": 4}, [("thier", "their")])
    corrector.save(OUTPUT_DIRECTORY / "spelling.bnb")
    return {"rows": "ther", "proba": corrector.candidates("ther")["probability"].tolist()}


def main():
    rng = np.random.default_rng(0)
    expected = {}
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name, model, test_rows in fit_models(rng):
        model.save(OUTPUT_DIRECTORY / f"{name}.bnb", keep_sample=name.endswith("with_sample"))
        proba = model.predict_proba(pd.DataFrame(test_rows) if isinstance(test_rows, dict) else test_rows)
        expected[name] = {"rows": test_rows, "proba": proba.tolist()}
    expected |= {"command": write_command_model(rng), "spelling": write_corrector()}
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in expected.items()]
    (OUTPUT_DIRECTORY / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
