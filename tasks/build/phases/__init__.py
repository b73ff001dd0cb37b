"""The phases of one unit's build. `build_dir.py` runs them in order."""
