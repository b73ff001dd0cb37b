"""Runs compiles through ccache or sccache, with rock's store and remote cache as their storage."""
