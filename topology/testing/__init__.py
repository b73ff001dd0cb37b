"""Which suites and cases run, and how cases are split into shards."""
