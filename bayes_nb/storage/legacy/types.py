"""The types that only calibrations of formats 1 and 2 hold. They extend `TYPES` in `storage/format.py`."""

from bayes_nb.storage.legacy.adjustment import Adjustment
from bayes_nb.storage.legacy.calibration import Importance, LegacyCalibration
from bayes_nb.storage.legacy.correction import Basis, Correction
from bayes_nb.storage.legacy.encodings import (
    Bins,
    CoarseLevels,
    Cycle,
    Decorrelated,
    MissingIndicators,
    Pairs,
)
from bayes_nb.storage.legacy.ranges import Ranges
from bayes_nb.storage.legacy.subclasses import Subclasses

_ENCODED = {"family": "family", "columns": "columns"}

LEGACY_TYPES: dict[str, tuple[type, dict[str, str]]] = {
    "calibration": (LegacyCalibration, {
        "extra views": "derived", "weights": "weights", "adjustment": "adjustment",
        "importance": "importance", "independent rows per weight": "scales",
        "reading of the rows": "weight_description",
    }),
    "importance": (Importance, {"columns": "columns", "log loss": "loss"}),
    "adjustment": (Adjustment, {
        "offsets": "offsets", "covariance root": "error", "label noise": "noise_rate",
        "corrections": "correction", "ranges": "ranges", "subclasses": "subclasses",
        "usual conflict": "max_conflict",
    }),
    "corrections": (Correction, {
        "features": "basis", "coefficients": "coefficients", "origin": "origin", "axes": "axes",
        "variances": "variances", "effective parameters": "effective_parameters", "prior sd": "prior_sd",
        "share": "proportion",
    }),
    "linear features": (Basis, {
        "of": "sources", "place": "value_indices", "from": "low", "to": "high", "centre": "centre",
        "scale": "scale", "products": "pairs", "scale of products": "pair_scale",
    }),
    "ranges": (Ranges, {"of": "sources", "from": "low", "to": "high"}),
    "subclasses": (Subclasses, {
        "classes": "whole", "subclasses": "parts", "class of each": "parents",
        "variances of columns": "variances", "weights": "weights",
    }),
    "bins": (Bins, _ENCODED | {"of": "source", "edges": "edges"}),
    "calendar cycle": (Cycle, _ENCODED | {"of": "source", "period": "title"}),
    "decorrelated": (Decorrelated, _ENCODED | {
        "of": "sources", "quantiles": "knots", "normal scores": "scores", "precision": "precision",
        "whitening": "whitening",
    }),
    "gaps": (MissingIndicators, _ENCODED | {"of": "sources", "rates": "rates", "most surprise": "limit"}),
    "coarse levels": (CoarseLevels, _ENCODED | {
        "of": "sources", "level of each": "level_tables", "sizes": "sizes",
    }),
    "pairs": (Pairs, _ENCODED | {"of": "coarse", "pairs": "pairs"}),
}  # fmt: skip
