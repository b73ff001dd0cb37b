"""Output to a terminal, to JSON and to a web page."""
