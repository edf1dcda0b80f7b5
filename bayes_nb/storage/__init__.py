"""Model files: a zip of JSON and NumPy arrays, with no pickle. docs/storage.md describes the format."""

from bayes_nb.storage.container import report_damage
from bayes_nb.storage.format import SavedModel, read_model, save_classifier, save_model

__all__ = ["SavedModel", "read_model", "report_damage", "save_classifier", "save_model"]
