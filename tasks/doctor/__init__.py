"""Checks that this machine can build the stack."""
