"""Which artifacts a change affects."""
