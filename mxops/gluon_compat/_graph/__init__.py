"""Graphs of operators, below `Symbol`: their nodes, shapes and dtypes, and their lowering to a function."""
