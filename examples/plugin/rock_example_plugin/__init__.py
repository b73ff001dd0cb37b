"""An example of a plug-in for rock: a Cargo recipe and a Catch2 runner."""
