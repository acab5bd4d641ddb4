"""Text files with a token and its vector on each line, as GloVe, fastText and word2vec write them."""

import codecs
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from mxops.gluon_compat._formats.text import is_number, shown

Source = Path | zipfile.Path
_Entry = tuple[int, str, str]  # line number, token, numbers


def _entries(path: Source, lines: Iterable[str], separator: str) -> Iterator[_Entry]:
    seen: set[str] = set()
    width = 0
    for number, line in enumerate(lines, 1):
        if not (line := line.rstrip().removesuffix(separator)):
            continue
        token, _, rest = line.partition(separator)
        count, where = line.count(separator), f"{path}, line {number}"
        if not count:
            raise AssertionError(f"{where}: expected a token and numbers with {separator!r} between them")
        if count == 1 and not width:
            warnings.warn(f"{where}: skipped as a header, since it has only one number", stacklevel=2)
        elif count != (width := width or count):
            raise AssertionError(f"{where}: {shown(token)} has {count} numbers, but those before it {width}")
        elif token in seen:
            warnings.warn(f"{where}: skipped, since {shown(token)} already has a vector", stacklevel=2)
        else:
            seen.add(token)
            yield number, token, rest


def _vectors(path: Source, entries: list[_Entry], separator: str) -> np.ndarray:
    mark = separator if len(separator) == 1 else "\x1f"
    rows = [rest.replace(separator, mark) for _, _, rest in entries]
    try:
        return np.loadtxt(rows, np.float32, delimiter=mark, comments=None, ndmin=2)
    except ValueError as error:
        for number, _, rest in entries:
            for cell in rest.split(separator):
                if not is_number(cell.strip()):
                    raise ValueError(f"{path}, line {number}: {shown(cell)} is not a number") from None
        raise ValueError(f"{path}: {error}") from None


def read_word_vectors(path: Source, separator: str, encoding: str) -> tuple[list[str], np.ndarray]:
    """The tokens, and a float32 row for each. Of a token's several vectors the first counts."""
    tokens, parts = [], []
    try:
        with path.open(encoding="utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding) as file:
            entries = _entries(path, file, separator)
            while block := list(islice(entries, 4096)):
                tokens += [token for _, token, _ in block]
                parts.append(_vectors(path, block, separator))
    except UnicodeError as error:
        raise ValueError(f"{path} is not text in {encoding}; pass its encoding ({error})") from None
    if not parts:
        raise ValueError(f"{path} has no vectors of two or more numbers")
    return tokens, np.concatenate(parts)
