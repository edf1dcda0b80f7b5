"""The scikit-learn classifiers: thin layers over one model."""
