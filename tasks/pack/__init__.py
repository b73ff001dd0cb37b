"""From installed trees to archives by component, or to one flat folder."""
