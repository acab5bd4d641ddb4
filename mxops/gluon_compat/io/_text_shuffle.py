"""The order in which MNISTIter gives its samples."""

from collections.abc import Iterator

import numpy as np

_LARGEST = 2**32 - 1


def _words(seed: int) -> Iterator[int]:
    twister = np.random.RandomState(seed & _LARGEST)
    while True:
        yield from twister.randint(0, 2**32, 4096, np.uint32).tolist()


def shuffled_order(count: int, seed: int) -> list[int]:
    """The permutation that MXNet's Linux builds get from std::shuffle and std::mt19937."""
    words = _words(seed)
    order = list(range(count))
    for place in range(1, count):
        step = _LARGEST // (place + 1)
        while (partner := next(words) // step) > place:
            pass
        order[place], order[partner] = order[partner], order[place]
    return order
