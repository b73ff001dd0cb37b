"""One unit's build. `pipeline.py` shows the sequence."""
