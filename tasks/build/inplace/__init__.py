"""Rebuilds a unit in its kept build directory. `rounds.py` shows the sequence."""
