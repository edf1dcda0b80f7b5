"""Noisy-channel spelling correction: P(intended | typed) ∝ P(typed | intended) P(intended)."""
