"""Plans the CI jobs for an event, runs them, and generates the workflow that starts them."""
