"""The tables of a topology, as immutable values."""
