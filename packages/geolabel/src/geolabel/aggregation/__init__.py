"""Merging presence-only records within each patch."""
