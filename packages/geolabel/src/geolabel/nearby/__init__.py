"""Work on each site, given the surveys around it."""
