"""Format version 3: what a model file holds, and under which names. It is written and read here alone.

The names on the left belong to the format, and never change. Those on the right belong to the code, and
may change. A field that a file lacks gets its default, so an optional one can be added.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from bayes_nb import files, priors
from bayes_nb.calibration.basis import Basis
from bayes_nb.calibration.coefficients import Coefficients
from bayes_nb.calibration.conformal import ConformalScores
from bayes_nb.calibration.documents import DocumentParameters
from bayes_nb.calibration.encodings import Harmonics, Ranks
from bayes_nb.calibration.generative import InclusionPrior
from bayes_nb.calibration.outliers import OutlierReference, ScoreDistribution
from bayes_nb.calibration.parameters import LogitCalibration
from bayes_nb.calibration.ranges import Ranges
from bayes_nb.calibration.subclasses import Subclasses
from bayes_nb.calibration.topics import Topics
from bayes_nb.data import numbers
from bayes_nb.data.categories import Categories, Levels, Sentinels, Signs
from bayes_nb.data.column_transforms import ColumnTransform, TableTransform
from bayes_nb.data.columns import CodedColumn
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.marginals import Histogram
from bayes_nb.data.notation import Notation
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.data.sketch import Sketch
from bayes_nb.data.statistics import GroupEffects, SamplingDesign, TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.data.words import Words
from bayes_nb.families import FAMILIES
from bayes_nb.families.dirichlet import Counts
from bayes_nb.files.atomic import FilePath
from bayes_nb.fit import Fit, Settings
from bayes_nb.fit.alpha import FittedHyperparameters
from bayes_nb.model.sampled import Draws
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.schema.column_config import ColumnConfig
from bayes_nb.spelling.edits import EditCounts
from bayes_nb.spelling.model import NoisyChannel
from bayes_nb.storage import checks, container
from bayes_nb.storage.legacy import version_1
from bayes_nb.storage.legacy.types import LEGACY_TYPES
from bayes_nb.storage.values import Reader, Writer
from bayes_nb.text import StemRecord, Tokenizer, Vocabulary

VERSION = 3

_ENCODED = {"family": "family", "columns": "columns"}

# Each type of object in a file: its class, and the field that each of its keys fills.
TYPES: dict[str, tuple[type, dict[str, str]]] = {
    "classifier": (Fit, {
        "fitted with": "settings", "column kinds": "column_types", "statistics": "statistics",
        "sample": "sample",
        "learned": "hyperparameters", "label sets": "stored_conformal", "draws": "draws",
        "sketch": "sketch", "outlier reference": "stored_outlier_reference",
    }),
    "draws": (Draws, {
        "variables": "variables", "sites": "sites", "labelled rows": "labelled",
        "dependent columns": "dependent_columns", "label error": "has_label_error",
    }),
    "choices": (Settings, {
        "columns": "column_config", "priors": "priors", "class alpha": "class_alpha",
        "class shares": "class_prior",
        "learn class shares": "fit_prior", "posterior means": "plug_in", "calibrate": "calibrate",
        "interactions": "interactions", "seed": "seed", "repeats": "repeat_type",
        "gaps as evidence": "gap_evidence", "weight type": "weight_type",
    }),
    "column choices": (ColumnConfig, {
        "families": "families", "levels": "categories", "threshold": "binarize", "tokenizer": "tokenizer",
        "cleaned text": "normalization_version", "families of the priors": "implied_types",
    }),
    "statistics": (TableStatistics, {
        "classes": "classes", "class weights": "class_counts", "terms": "by_encoding",
        "column count": "width", "column names": "names", "read as": "transforms", "design": "design",
        "class order": "declared_order",
    }),
    "design": (SamplingDesign, {
        "squared weights": "reweighted", "groups": "group_effects", "tails": "tails",
    }),
    "group effects": (GroupEffects, {
        "classes": "classes", "effective groups": "class_counts", "excess variance": "by_encoding",
        "column count": "width", "column names": "names",
    }),
    "readings": (TableTransform, {"columns": "by_column", "skipped rows": "table_notes"}),
    "reading": (ColumnTransform, {
        "notation": "notation", "marks": "sentinels", "blank means": "blank_value",
        "spellings fold": "merges_spellings",
        "ignored as": "ignore_reason", "merged spellings": "spelling_examples", "text as": "unparsed_reason",
        "identifies": "role", "time zone": "zone", "caveat": "caveat",
    }),
    "notation": (Notation, {
        "kind": "kind", "decimal mark": "decimal", "unit": "unit", "words": "words",
        "date format": "date_format",
    }),
    "learned": (FittedHyperparameters, {
        "alpha": "alpha", "alpha draws": "alpha_draws", "calibration": "calibration",
        "from the earlier model": "is_carried", "column alphas": "column_alphas",
    }),
    "logit calibration": (LogitCalibration, {
        "classes": "classes", "one document": "is_one_document", "inclusion prior": "inclusion_prior",
        "basis": "basis", "coefficients": "coefficients", "documents": "documents", "ranges": "ranges",
        "label noise": "noise_rate", "subclasses": "subclasses", "term columns": "term_columns",
        "importance": "importance", "correction share": "correction_proportion",
        "independent rows per weight": "scales", "reading of the rows": "weight_description",
        "draw count": "draw_count", "weight of a change": "change_weight",
    }),
    "inclusion prior": (InclusionPrior, {
        "log odds": "log_odds", "pooled rows": "pooled_row_count", "design effect": "design_effect",
        "max log ratio": "max_log_ratio",
    }),
    "basis": (Basis, {
        "sources": "sources", "value indices": "value_indices", "blocks": "blocks",
        "segment bounds": "bounds", "segments": "segments", "centres": "centres", "products": "pairs",
        "max missing count": "max_missing_count",
    }),
    "coefficients": (Coefficients, {
        "temperature": "temperature", "values": "values", "prior sd": "prior_sd", "axes": "axes",
        "variance reductions": "reductions", "temperature covariance root": "temperature_root",
        "undetected variance": "undetected_variance", "unseen variance": "unseen_variance",
    }),
    "document": (DocumentParameters, {
        "tokens": "tokens", "temperatures": "temperatures", "coefficients": "coefficients",
        "variances": "variances", "prior variance": "prior_variance", "offsets": "offsets",
    }),
    "value ranges": (Ranges, {"sources": "sources", "edges": "edges", "limits": "limits"}),
    "subclass mixture": (Subclasses, {
        "statistics": "statistics", "parents": "parents", "column variances": "variances",
    }),
    "label sets": (ConformalScores, {
        "scores": "log_likelihoods", "labels": "labels", "weights": "weights",
        "independent rows": "effective_counts",
    }),
    "outlier reference": (OutlierReference, {"parts": "distributions"}),
    "score distribution": (ScoreDistribution, {
        "centres": "centres", "sizes": "sizes", "knots": "knots", "p-values": "p_values",
    }),
    # How columns are encoded
    "measurements": (numbers.Measurements, _ENCODED),
    "log magnitudes": (numbers.Magnitudes, _ENCODED),
    "days": (numbers.Days, _ENCODED),
    "counts": (numbers.EventCounts, _ENCODED),
    "word counts": (numbers.WordCounts, _ENCODED),
    "presence": (numbers.Presence, _ENCODED | {"threshold": "threshold"}),
    "categories": (Categories, _ENCODED | {"levels": "levels"}),
    "signs": (Signs, _ENCODED | {"levels": "levels"}),
    "marks": (Sentinels, _ENCODED | {"levels": "levels"}),
    "levels": (Levels, {"values": "values", "declared": "declared", "folded": "folded"}),
    "text": (Words, _ENCODED | {
        "tokenizer": "tokenizer", "vocabulary": "vocabulary", "extra views": "extra_views",
    }),
    "ranks": (Ranks, _ENCODED | {"of": "source", "ranks": "ranks"}),
    "harmonics": (Harmonics, _ENCODED | {"of": "source", "period in days": "period"}),
    "topics": (Topics, _ENCODED | {"of": "words", "axes": "axes"}),
    # Text
    "tokenizer": (Tokenizer, {
        "lower case": "lowercase", "drop urls": "drop_urls", "drop handles": "drop_handles",
        "drop punctuation": "drop_punctuation", "stop words": "stop_words", "stemmer": "stem",
        "word n-grams": "word_ngrams", "character n-grams": "char_ngrams", "least count": "min_count",
        "presence only": "binary", "fixed vocabulary": "vocabulary",
    }),
    "vocabulary": (Vocabulary, {
        "letters": "letters", "word bounds": "word_bounds", "symbols": "symbols",
        "token bounds": "token_bounds", "cleaned text": "normalization_level", "stems": "stems",
    }),
    "stems": (StemRecord, {"language": "language", "stemmer release": "release", "by word": "stems"}),
    # Priors
    "priors": (priors.Priors, {"smoothing": "alpha", "stated": "feature_priors"}),
    "lidstone": (priors.Lidstone, {"alpha": "alpha"}),
    "haldane": (priors.Haldane, {}),
    "jeffreys": (priors.Jeffreys, {}),
    "laplace": (priors.Laplace, {}),
    "perks": (priors.Perks, {}),
    "m-estimate": (priors.MEstimate, {"m": "m"}),
    "jelinek-mercer": (priors.JelinekMercer, {"weight": "weight"}),
    "witten-bell": (priors.WittenBell, {}),
    "absolute discount": (priors.AbsoluteDiscount, {"discount": "discount"}),
    "beta": (priors.Beta, {"present": "present", "absent": "absent"}),
    "informative": (priors.Informative, {
        "background": "background", "strength": "strength", "smoothing": "smoothing",
    }),
    "background counts": (priors.Background, {
        "counts": "counts", "labels": "labels", "classes": "classes", "earlier model": "earlier_fit",
    }),
    "dirichlet": (priors.Dirichlet, {"pseudo-counts": "counts"}),
    "best left out": (priors.Auto, {}),
    "empirical bayes": (priors.EmpiricalBayes, {}),
    "hierarchical": (priors.Hierarchical, {
        "median": "median", "log sd": "log_sd", "by column": "by_column", "learn base": "learn_base",
    }),
    "gamma": (priors.Gamma, {"shape": "shape", "rate": "rate"}),
    "normal-inverse-gamma": (priors.NormalInverseGamma, {
        "mean": "mean", "mean strength": "mean_strength", "sd": "sd", "sd strength": "sd_strength",
    }),
    # What replaces the training rows
    "sketch": (Sketch, {
        "classes": "classes", "columns": "histograms", "subclass of": "parents", "subclass rows": "sizes",
        "rows seen": "total_row_count",
        "cross products": "products",
    }),
    "histogram": (Histogram, {
        "centres": "centres", "counts": "counts", "spreads": "sd", "in logarithms": "logarithmic",
        "lower bound": "lower_bound", "whole numbers": "is_integral", "time type": "time_type",
    }),
    # Training rows, which are kept only on request
    "sample": (ReservoirSample, {
        "rows": "data", "priorities": "priority", "rows seen": "total_row_count",
        "holds stand-ins": "has_synthetic_rows",
    }),
    "labelled rows": (Dataset, {
        "table": "table", "classes": "classes", "labels": "labels", "weights": "weights", "groups": "groups",
    }),
    "table": (Table, {"cells": "data", "column count": "width", "column names": "names"}),
    "coded column": (CodedColumn, {
        "levels": "levels", "codes": "codes", "declared": "declared", "order": "order",
    }),
    "sparse rows": (SparseRows, {"row bounds": "indptr", "columns": "indices", "values": "values"}),
    # The file that the command fitted the model on
    "source file": (files.FileSchema, {
        "column names": "names", "column kinds": "kinds", "date formats": "date_formats",
        "label columns": "labels", "header": "header", "separator": "separator", "decimal mark": "decimal",
        "missing marks": "missing", "notes": "notes", "levels by code": "levels", "time zones": "time_zones",
    }),
    # Spelling
    "corrector": (NoisyChannel, {
        "words": "words", "counts": "counts", "alpha": "alpha", "edits": "edits", "pair count": "pair_count",
        "normalised": "normalized", "expects new words": "expects_new_words",
    }),
    "edits": (EditCounts, {"meant": "intended", "typed": "typed", "counts": "counts"}),
    **LEGACY_TYPES,
}  # fmt: skip


def _write_terms(by_encoding: Mapping[Encoding, Any], writer: Writer) -> list[Any]:
    return [
        {"encoding": writer.write_value(encoding)}
        | dict(zip(statistics.saved_names, map(writer.write_value, statistics), strict=True))
        | {name: writer.write_value(getattr(statistics, field)) for field, name in statistics.optional_fields}
        for encoding, statistics in by_encoding.items()
    ]


def _read_terms(terms: list[Any], reader: Reader, stated_type: Any = None) -> dict[Encoding, Any]:
    by_encoding = {}
    for term in terms:
        encoding = reader.read_value(term["encoding"])
        statistics_type = stated_type or encoding.family.statistics
        optional = {
            field: reader.read_value(term.get(name)) for field, name in statistics_type.optional_fields
        }
        arrays = (reader.read_value(term[name]) for name in statistics_type.saved_names)
        by_encoding[encoding] = statistics_type(*arrays, **optional)
    return by_encoding


# The keys that are not written as plain values: a family is stored by name, and names its statistics.
_SPECIAL_KEYS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "family": (lambda family, _: family.name, lambda name, _: FAMILIES[name]),
    "terms": (_write_terms, _read_terms),
    "excess variance": (_write_terms, lambda terms, reader: _read_terms(terms, reader, Counts)),
}


class SavedModel(NamedTuple):
    """What a file holds. `source_file` is how the command read the table that the model was fitted on."""

    estimator: str
    parameters: dict[str, Any]
    model: Any
    source_file: Any


def save_model(
    path: FilePath, estimator: Any, parameters: dict[str, Any], model: Any, source_file: Any = None
) -> None:
    """Write what an estimator has learned, atomically."""
    if not type(estimator).__module__.startswith("bayes_nb."):
        raise ValueError(f"{type(estimator).__name__} is your own class, and a model file holds no code.")
    writer = Writer(TYPES, {key: write for key, (write, _) in _SPECIAL_KEYS.items()})
    content = {
        "estimator": type(estimator).__name__,
        "parameters": {name: writer.write_value(value) for name, value in parameters.items()},
        "model": writer.write_value(model),
        "source file": writer.write_value(source_file),
    }
    container.write_archive(path, VERSION, content, writer.arrays)


def save_classifier(
    path: FilePath, estimator: Any, fit: Fit, keep_sample: bool = False, source_file: Any = None
) -> None:
    """Write a classifier with everything learned, and with no training row unless `keep_sample`."""
    parameters = estimator.get_params(deep=False)
    if not isinstance(parameters["random_state"], int | None):
        parameters["random_state"] = fit.settings.seed
    fit = fit.prepare_for_storage(keep_sample)
    save_model(path, estimator, parameters, fit, source_file and replace(source_file, notes=()))


def read_model(path: FilePath) -> SavedModel:
    """Return what a file of any version holds, checked so that no kernel can index out of bounds."""
    content, arrays = container.read_archive(path, VERSION)
    with container.report_damage(path):
        if content["version"] == 1:
            content = version_1.migrate_manifest(content)
        reader = Reader(TYPES, {key: read for key, (_, read) in _SPECIAL_KEYS.items()}, arrays)
        parameters = {name: reader.read_value(value) for name, value in content["parameters"].items()}
        model = reader.read_value(content["model"])
        checks.check_model(model)
        return SavedModel(content["estimator"], parameters, model, reader.read_value(content["source file"]))
