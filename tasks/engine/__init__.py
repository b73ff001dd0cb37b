"""Plans a run's steps and runs them with doit. No other package imports doit."""
