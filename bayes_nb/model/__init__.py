"""The conjugate model, the `Predictor` protocol, and the draws, intervals and decisions of predictions."""
