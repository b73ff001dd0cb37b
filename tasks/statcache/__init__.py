"""Caches that are invalidated by stat data, and the no-op build that rests on them."""
