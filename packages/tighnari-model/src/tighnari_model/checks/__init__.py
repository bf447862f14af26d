"""Whether surveys, predictors and a model belong together."""
