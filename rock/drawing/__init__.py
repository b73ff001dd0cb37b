"""Drawing the graph: `picture` decides what is shown, and one module per format renders it."""
