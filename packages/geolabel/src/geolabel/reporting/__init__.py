"""The exploratory report and its maps."""
