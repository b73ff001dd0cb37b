"""What editors, debuggers and coverage tools read: the user's own files, and never rock's copy."""
