"""The tab-separated text files that go with records: .idx (key, offset) and .lst (key, labels, path)."""

import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError

__all__ = ["ListedImage", "read_image_list", "read_index"]

_Path = str | os.PathLike[str]


class ListedImage(NamedTuple):
    key: int
    label: np.ndarray
    path: str


def _parse(path: _Path, layout: str, parse_row: Callable[[list[str]], Any]) -> Iterator[Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if not (line := line.strip()):
                    continue
                try:
                    yield parse_row([field.strip() for field in line.split("\t")])
                except ValueError:
                    raise MXNetError(
                        f"{path}, line {number}: expected {layout}, with tabs between them and no header row,"
                        f" got {line!r:.100}"
                    ) from None
    except UnicodeDecodeError:
        raise MXNetError(f"{path} is not UTF-8 text; save it in that encoding") from None


def read_index(path: _Path, key_type: Callable[[str], Any] = int) -> list[tuple[Any, int]]:
    def parse_row(fields: list[str]) -> tuple[Any, int]:
        key, offset, *_ = fields if len(fields) > 1 else fields[0].split(None, 1)
        if not offset.isdecimal():
            raise ValueError
        return key_type(key), int(offset)

    entries = list(_parse(path, "a key and a byte offset", parse_row))
    if not entries:
        warnings.warn(f"the index {path} is empty", stacklevel=2)
    return entries


def read_image_list(path: _Path) -> list[ListedImage]:
    def parse_row(fields: list[str]) -> ListedImage:
        key, first_label, *labels, name = fields
        return ListedImage(int(key), np.array([first_label, *labels], np.float64), name)

    rows = list(_parse(path, "a whole number, one or more numeric labels and a path", parse_row))
    seen: dict[int, ListedImage] = {}
    for row in rows:
        first = seen.setdefault(row.key, row)
        if first is not row and (first.path != row.path or not np.array_equal(first.label, row.label)):
            raise MXNetError(f"{path} has different lines with the key {row.key}")
    return rows
