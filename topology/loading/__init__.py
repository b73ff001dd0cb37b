"""From TOML files to a checked topology, or to every error with its line."""
