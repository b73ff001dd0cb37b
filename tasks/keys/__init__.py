"""Build keys and their parts."""
