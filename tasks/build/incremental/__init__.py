"""What may be reused of a kept build directory."""
