"""The process behind `rock watch`."""
