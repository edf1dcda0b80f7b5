"""The migration from format version 1, and the only code that knows of it.

A version 1 file is a list of records, named after the classes and fields of the first release. They are
rewritten here as the JSON of version 2. Arrays and plain values have the same form in both.
"""

from typing import Any

type Json = dict[str, Any]

# For each record: the type of version 2, and the keys whose names differ by more than a space for "_".
_RECORDS: dict[str, tuple[str, dict[str, str]]] = {
    "State": ("classifier", {
        "settings": "fitted with", "kinds": "column kinds", "tally": "statistics", "kept_tuning": "learned",
        "kept_conformal": "label sets",
    }),
    "Settings": ("choices", {
        "class_prior": "class shares", "fit_prior": "learn class shares", "plug_in": "posterior means",
    }),
    "Tally": ("statistics", {
        "class_counts": "class weights", "blocks": "terms", "width": "column count", "names": "column names",
    }),
    "Block": ("term", {}),
    "Counts": ("sums", {}),
    "Events": ("sums", {"total": "sum", "weight": "rows", "log_factorials": "sum of log factorials"}),
    "Moments": ("sums", {"weight": "rows", "squares": "centred sum of squares"}),
    "Tuning": ("learned", {}),
    "Calibration": ("calibration", {
        "derived": "extra views", "spread": "covariance root", "caution": "label noise",
    }),
    "Conformal": ("label sets", {"evidence": "scores"}),
    "Measurements": ("measurements", {}),
    "Magnitudes": ("log magnitudes", {}),
    "Days": ("days", {}),
    "EventCounts": ("counts", {}),
    "WordCounts": ("word counts", {}),
    "Presence": ("presence", {}),
    "Categories": ("categories", {}),
    "Signs": ("signs", {}),
    "Levels": ("levels", {}),
    "Words": ("text", {}),
    "Bins": ("bins", {"source": "of"}),
    "Cycle": ("calendar cycle", {"source": "of", "title": "period"}),
    "Decorrelated": ("decorrelated", {"sources": "of", "knots": "quantiles", "scores": "normal scores"}),
    "Coarse": ("coarse levels", {"sources": "of", "level_of_slot": "level of each"}),
    "Pairs": ("pairs", {"coarse": "of", "chosen": "pairs"}),
    "Tokenizer": ("tokenizer", {
        "lowercase": "lower case", "stem": "stemmer", "word_ngrams": "word n-grams",
        "char_ngrams": "character n-grams", "min_count": "least count", "binary": "presence only",
    }),
    "Vocabulary": ("vocabulary", {}),
    "Priors": ("priors", {"alpha": "smoothing"}),
    "Lidstone": ("lidstone", {}),
    "Haldane": ("haldane", {}),
    "Jeffreys": ("jeffreys", {}),
    "Laplace": ("laplace", {}),
    "Perks": ("perks", {}),
    "MEstimate": ("m-estimate", {}),
    "Beta": ("beta", {}),
    "Informative": ("informative", {}),
    "Background": ("background counts", {}),
    "Auto": ("best left out", {}),
    "EmpiricalBayes": ("empirical bayes", {}),
    "Hierarchical": ("hierarchical", {}),
    "Gamma": ("gamma", {}),
    "NormalInverseGamma": ("normal-inverse-gamma", {}),
    "Sample": ("sample", {"data": "rows", "priority": "priorities"}),
    "Labelled": ("labelled rows", {}),
    "Table": ("table", {"data": "cells", "width": "column count", "names": "column names"}),
    "Coded": ("coded column", {}),
    "SparseRows": ("sparse rows", {"indptr": "row bounds", "indices": "columns"}),
    "Layout": ("source file", {
        "names": "column names", "kinds": "column kinds", "labels": "label columns",
        "decimal": "decimal mark", "missing": "missing marks",
    }),
    "NoisyChannel": ("corrector", {}),
    "EditCounts": ("edits", {}),
}  # fmt: skip

# In version 1, an encoding's type determined its family.
_FAMILIES = {
    **dict.fromkeys(["Measurements", "Magnitudes", "Days", "Decorrelated"], "gaussian"),
    **dict.fromkeys(["Categories", "Signs", "Bins", "Cycle", "Coarse", "Pairs"], "categorical"),
    **dict.fromkeys(["WordCounts", "Words"], "multinomial"),
    "EventCounts": "poisson",
    "Presence": "bernoulli",
}


def migrate_manifest(manifest: Json) -> Json:
    """Return the content of a version 1 `manifest` in the form of version 2."""
    records: list[Json] = []

    def inline_records(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(inline_records, value))
        if not isinstance(value, dict):
            return value
        return (
            records[value["record"]]
            if "record" in value
            else {key: inline_records(value[key]) for key in value}
        )

    for record in manifest["records"]:
        records.append(
            _convert_record(
                record["type"], {key: inline_records(value) for key, value in record["fields"].items()}
            )
        )
    content = {key: inline_records(value) for key, value in manifest["content"].items()}
    estimator = content["estimator"]
    parameters = dict(content["parameters"]["dict"])
    model = content["state"]
    if model["type"] == "classifier":
        model["fitted with"]["columns"] = _build_column_choices(estimator, parameters) | {
            "cleaned text": False
        }
    return {
        "estimator": estimator,
        "parameters": parameters,
        "model": model,
        "source file": content.get("layout"),
    }


def _convert_record(record: str, fields: Json) -> Json:
    type_name, renamed = _RECORDS[record]
    converted = {renamed.get(key, key.replace("_", " ")): value for key, value in fields.items()}
    if record in _FAMILIES:
        converted["family"] = _FAMILIES[record]
    match type_name:
        case "sums":  # Poisson statistics had no sum of squares, and the sum is its lower bound
            return converted | ({"sum of squares": converted["sum"]} if "sum" in converted else {})
        case "term":
            return {"encoding": converted["encoding"]} | converted["statistics"]
        case "statistics":
            converted["terms"] = converted["terms"]["tuple"]
        case "vocabulary":
            converted["cleaned text"] = False
        case "corrector":
            converted["normalised"] = converted["expects new words"] = False
        case "priors":
            converted["stated"] = {"tuple": [converted.pop("gaussian"), converted.pop("poisson")]}
        case "calibration":
            moved = {key: converted.pop(key) for key in ("offsets", "covariance root", "label noise")}
            converted["adjustment"] = {"type": "adjustment"} | moved
    return {"type": type_name} | converted


def _build_column_choices(estimator: str, parameters: Json) -> Json:
    """Version 1 left these to the estimator's class and parameters."""
    family = estimator.removesuffix("NB").lower()
    return {
        "type": "column choices",
        "families": (parameters["families"] or {"dict": []}) if estimator == "NaiveBayes" else family,
        "levels": parameters.get("categories"),
        "threshold": parameters.get("binarize"),
        "tokenizer": (parameters["tokenizer"] or _convert_record("Tokenizer", {}))
        if "tokenizer" in parameters
        else None,
    }
