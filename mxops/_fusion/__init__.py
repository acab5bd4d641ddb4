"""One pass over a graph for inference, for `hybridize`, the compile backend and the MXNet interface."""
