"""Test steps: `plan.py` plans them, and `execute.py` runs one shard."""
