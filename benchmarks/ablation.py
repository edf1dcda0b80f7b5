"""The contribution of each component of the default model: fits without it, on the held-out tables."""

import sys
import warnings
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd
import text
from common import print_table, run_benchmarks, split_folds
from scarce import score_small_samples
from sklearn.metrics import log_loss
from tables import NAMES, RESEARCH_NAMES, TUNING_NAMES, table
from width import score_scenario

import bayes_nb as bnb
from bayes_nb.calibration import basis, documents, generative, problem, subclasses
from bayes_nb.fit import alpha


def patch_constants(**values):
    """Return patches of the constants in every module that has imported them."""
    modules = [module for name, module in sys.modules.items() if name.startswith("bayes_nb.calibration")]
    return [
        patch.object(module, name, value)
        for name, value in values.items()
        for module in modules
        if hasattr(module, name)
    ]


def patch_block(block):
    """Return a patch that gives one block of basis functions a prior variance of nearly zero."""
    compute_variances = problem._compute_block_variances

    def compute_without_block(*arguments):
        variances = compute_variances(*arguments)
        variances[block] = 1e-14
        return variances

    return [patch.object(problem, "_compute_block_variances", compute_without_block)]


def list_table_ablations():
    return {
        "nothing": [],
        "generative score": patch_constants(TEMPERATURE_MEAN=0, TEMPERATURE_SD=1e-4),
        "inclusion prior": [patch.object(generative, "expit", np.ones_like)],
        "pooled rows": patch_constants(POOLED_ROW_COUNT=1e-6),
        "limit of log ratios": patch_constants(MAX_LOG_RATIO=30.0),
        "linear block": patch_block(basis.Block.LINEAR),
        "ramps": patch_block(basis.Block.RAMP),
        "levels": patch_block(basis.Block.LEVEL),
        "missing indicators": patch_block(basis.Block.MISSING),
        "variance by column": patch_constants(COLUMN_PRIOR_DF=1e9),
        "variance by width": patch_constants(REFERENCE_COLUMN_COUNT=1e9),
        "class discount": patch_constants(CLASS_DISCOUNT=1),
        "label noise": patch_constants(NOISY_ROW_COUNT=1e-9),
        "subclasses": [
            patch.object(subclasses.Subclasses, "compute_weights", lambda _, mask: 0 * mask[:, 0])
        ],
        "undetected variance": patch_constants(UNDETECTED_VARIANCE=0.0),
    }


def list_text_ablations():
    return {
        "nothing": [],
        "generative score": patch_constants(TEMPERATURE_MEAN=0, TEMPERATURE_SD=1e-5),
        "tokens": patch_constants(DOCUMENT_SD=1e-7),
        "square root of the length": [patch.object(documents, "_compute_length_scales", np.ones_like)],
        "search for alpha": [patch.object(alpha, "_best_after_calibration", lambda *_: 1.0)],
    }


def score_table(X, y):
    """Return the log loss on one fold, on that fold with every second column missing, and from 100 rows."""
    train, test = next(split_folds(y))
    model = bnb.NaiveBayes().fit(X.iloc[train], y[train])
    X_test = X.iloc[test]
    incomplete = X_test.where(np.tile(np.arange(X.shape[1]) % 2 == 0, (len(test), 1)))
    return {
        "all rows": log_loss(y[test], model.predict_proba(X_test)),
        "half missing": log_loss(y[test], model.predict_proba(incomplete)),
        "100 rows": score_small_samples(X, y, 100, 3),
    }


def score_text(X, y):
    X = np.array(X, dtype=object)
    train, test = next(split_folds(y))
    return log_loss(y[test], bnb.TextNB().fit(X[train], y[train]).predict_proba(X[test]))


def show_ablations(title, ablations, compute_scores):
    results = []
    for name, patches in ablations.items():
        with ExitStack() as stack:
            for active_patch in patches:
                stack.enter_context(active_patch)
            results.append({"removed": name} | compute_scores())
    print_table(title, results, 4)


def tables():
    datasets = [table(name) for name in NAMES + RESEARCH_NAMES if name not in TUNING_NAMES]

    def compute_scores():
        scores = pd.DataFrame([score_table(*dataset) for dataset in datasets]).mean().to_dict()
        for scenario in ("sparse", "equal"):
            result = score_scenario(scenario, 80, 400, 2, np.random.default_rng(5))
            scores |= {f"{scenario}, {name}": result[name] for name in ("log loss", "coverage", "width")}
        return scores

    show_ablations("Log loss, and simulations of 80 × 400", list_table_ablations(), compute_scores)


def texts():
    names = [name for name in text.NAMES if name not in text.EXCLUDED_NAMES][1::2]
    datasets = {name: text.load_texts(name, 6000) for name in names}

    def compute_scores():
        scores = {name: score_text(*dataset) for name, dataset in datasets.items()}
        return scores | {"mean": np.mean(list(scores.values()))}

    show_ablations("Log loss", list_text_ablations(), compute_scores)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")  # of small classes
    run_benchmarks(tables, texts)
