"""What the commands that run steps share."""
