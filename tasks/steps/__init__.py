"""Steps, the events that they emit, and their logs."""
