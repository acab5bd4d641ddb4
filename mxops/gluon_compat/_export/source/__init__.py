"""From a graph to PyTorch source: steps, grouping, classes and text in turn, and then the check."""
