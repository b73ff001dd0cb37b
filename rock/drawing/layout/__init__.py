"""A layered drawing, in the steps that Graphviz's `dot` takes: layers, their order, coordinates."""
