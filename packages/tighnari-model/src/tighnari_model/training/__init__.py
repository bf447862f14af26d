"""Training the experts' networks. This runs on a bare GPU image."""
