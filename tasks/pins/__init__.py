"""Changes pinned sources on request: `rock pin` and `rock develop`."""
