"""From a model and a grid of predictors to GeoTIFFs, window by window."""
