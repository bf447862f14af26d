"""A download, tables, cubes and pictures, into a store."""
