"""Fitting the members and decoders on held-out folds, and the evidence that those folds give."""
