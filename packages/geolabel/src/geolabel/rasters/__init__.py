"""Rasters: named layers, the grids that they lie on, and sites taken from them."""
