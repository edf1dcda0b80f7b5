"""Analyses of a fitted model, which return labelled DataFrames."""
