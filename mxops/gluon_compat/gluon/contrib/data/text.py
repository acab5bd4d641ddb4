"""The WikiText corpora for language models, read from local files."""

import os
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat.contrib.text.vocab import Vocabulary
from mxops.gluon_compat.gluon.data.dataset import _DownloadedDataset
from mxops.gluon_compat.gluon.data.vision.datasets import _HOME

__all__ = ["WikiText2", "WikiText103"]

EOS_TOKEN = "<eos>"
_FILES = {"train": "wiki.train.tokens", "validation": "wiki.valid.tokens", "test": "wiki.test.tokens"}


class _WikiText(_DownloadedDataset):
    _corpus: str

    def __init__(self, root: str | os.PathLike, segment: str, vocab: Any, seq_len: int) -> None:
        if segment not in _FILES:
            raise KeyError(f"expected one of the segments {list(_FILES)}, got {segment!r}")
        self._name, self._seq_len, self.vocabulary = _FILES[segment], seq_len, vocab
        super().__init__(root, None)

    def _file(self) -> Path | zipfile.Path:
        path, archive = Path(self._root, self._name), Path(self._root, f"{self._corpus}-v1.zip")
        if path.is_file():
            return path
        if zipfile.is_zipfile(archive):
            return zipfile.Path(archive, f"{self._corpus}/{self._name}")
        raise FileNotFoundError(f"{path} not found; put it or {archive.name} there, as nothing is downloaded")

    def _get_data(self) -> None:
        path = self._file()
        self.frequencies: Counter[str] = Counter()
        with path.open(encoding="utf-8-sig") as file:
            for line in file:
                self.frequencies.update(line.split())
        if self.vocabulary is None:
            self.vocabulary = Vocabulary(self.frequencies, reserved_tokens=[EOS_TOKEN])
        with path.open(encoding="utf-8-sig") as file:
            lines = (
                self.vocabulary.to_indices([*words, EOS_TOKEN]) for words in map(str.split, file) if words
            )
            indices = np.fromiter((index for line in lines for index in line), np.int32)
        size = (len(indices) - 1) // self._seq_len * self._seq_len
        if size < 1:
            raise ValueError(f"{path} has {len(indices)} tokens, too few for a seq_len of {self._seq_len}")
        self._data, self._label = (
            nd.array(indices[start : start + size].reshape(-1, self._seq_len), dtype=np.int32)
            for start in (0, 1)
        )


class WikiText2(_WikiText):
    """A sample is `seq_len` token indices, and the same shifted by one. Each line ends with <eos>."""

    _corpus = "wikitext-2"

    def __init__(
        self,
        root: str | os.PathLike = f"{_HOME}/wikitext-2",
        segment: str = "train",
        vocab: Vocabulary | None = None,
        seq_len: int = 35,
    ) -> None:
        super().__init__(root, segment, vocab, seq_len)


class WikiText103(_WikiText):
    """The larger corpus, in the format of WikiText2."""

    _corpus = "wikitext-103"

    def __init__(
        self,
        root: str | os.PathLike = f"{_HOME}/wikitext-103",
        segment: str = "train",
        vocab: Vocabulary | None = None,
        seq_len: int = 35,
    ) -> None:
        super().__init__(root, segment, vocab, seq_len)
