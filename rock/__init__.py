"""What people see: commands, the terminal, reports and pages. Only `plugin` is public."""
