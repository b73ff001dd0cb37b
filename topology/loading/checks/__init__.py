"""Checks that need more than one table, or the disk."""
