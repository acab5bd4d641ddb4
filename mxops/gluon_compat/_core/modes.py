"""The switches that scopes set, for each thread."""

import threading


class _Modes(threading.local):
    recording = False
    training = False
    numpy_shapes = False  # whether ranks and sizes of 0 are real, rather than unknown


modes = _Modes()
