"""Numerical routines that do not depend on the classifier."""
