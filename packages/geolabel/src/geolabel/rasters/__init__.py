"""Rasters and grids."""
