"""Test steps: `plan.py` creates them, `execute.py` runs one shard, `runners/` drives the tools."""
