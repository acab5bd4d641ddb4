"""Sentences as batches of similar length, for language models."""

import bisect
import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat import ndarray
from mxops.gluon_compat.io import DataBatch, DataDesc, DataIter

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """The sentences as numbers, and the vocabulary.

    Without `vocab`, words are numbered as they first occur. With it, the words that it lacks all get the
    number of `unknown_token`, which is added if need be.
    """
    grows, known = vocab is None, {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *known.values()}
    free = (number for number in itertools.count(start_label) if number not in taken)

    def encode(word: Any) -> int:
        if word not in known and not grows:
            if not unknown_token:
                raise AssertionError(f"{word!r} is not in the vocabulary, and there is no unknown_token")
            word = unknown_token
        if word not in known:
            known[word] = next(free)
        return known[word]

    return [list(map(encode, sentence)) for sentence in sentences], known


class BucketSentenceIter(DataIter):
    """Pads each sentence to the next length in `buckets`. The label of a word is the word after it.

    `buckets` defaults to the lengths that at least a batch of sentences have. `layout` is 'NT' or 'TN'.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        self.data_name, self.label_name, self.dtype = data_name, label_name, dtype
        self.invalid_label, self.layout, self.major_axis = invalid_label, layout, layout.find("N")
        if self.major_axis not in (0, 1):
            raise ValueError(f"expected the layout 'NT' or 'TN', got {layout!r}")
        lengths = sorted(buckets or [n for n, k in Counter(map(len, sentences)).items() if k >= batch_size])
        members: list[list[Sequence[int]]] = [[] for _ in range(len(lengths) + 1)]
        for sentence in sentences:
            members[bisect.bisect_left(lengths, len(sentence))].append(sentence)
        print(f"WARNING: discarded {len(members.pop())} sentences longer than the largest bucket.")
        self.data = [self._padded(*bucket) for bucket in zip(members, lengths, strict=True) if bucket[0]]
        self.buckets = [table.shape[1] for table in self.data]
        if not self.buckets:
            raise ValueError(f"no sentence fits the buckets {lengths}")
        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._descriptions(self.default_bucket_key)
        self.idx = [
            (bucket, number * batch_size)
            for bucket, table in enumerate(self.data)
            for number in range(len(table) // batch_size)
        ]
        self.reset()

    def _padded(self, sentences: list[Sequence[int]], length: int) -> np.ndarray:
        table = np.full((len(sentences), length), self.invalid_label, self.dtype)
        for row, sentence in zip(table, sentences, strict=True):
            row[: len(sentence)] = sentence
        return table

    def _descriptions(self, length: int) -> list[list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        """Shuffles the batches with Python's generator, and the sentences with numpy's."""
        self.curr_idx = 0
        random.shuffle(self.idx)
        self.nddata, self.ndlabel = [], []
        for table in self.data:
            np.random.shuffle(table)
            following = np.roll(table, -1, axis=1)
            following[:, -1:] = self.invalid_label
            self.nddata.append(ndarray.array(table, dtype=self.dtype))
            self.ndlabel.append(ndarray.array(following, dtype=self.dtype))

    def next(self) -> DataBatch:
        if self.curr_idx >= len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        rows = [tables[bucket][start : start + self.batch_size] for tables in (self.nddata, self.ndlabel)]
        data, label = ([array.T if self.major_axis else array] for array in rows)
        return DataBatch(
            data, label, 0, None, self.buckets[bucket], *self._descriptions(self.buckets[bucket])
        )
