"""Validation of a fitted model: out-of-sample predictions, and their metrics with intervals."""
