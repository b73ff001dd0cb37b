"""Reports of a run: where the time went, and whether it has regressed."""
