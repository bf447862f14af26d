"""Folds, scores and the scikit-learn classes."""
