"""The text files that go with records: .idx (key, offset) and .lst (key, labels, path)."""

import csv
import itertools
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


def _parse(path: _Path, layout: str, parse_row: Callable[[str], Any]) -> Iterator[Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if not (line := line.strip()):
                    continue
                try:
                    yield parse_row(line)
                except (ValueError, csv.Error):
                    raise MXNetError(
                        f"{path}, line {number}: expected {layout}, with tabs or spaces between them"
                        f" and no header row, got {line!r:.100}"
                    ) from None
    except UnicodeDecodeError:
        raise MXNetError(f"{path} is not UTF-8 text; save it in that encoding") from None


def _cells(line: str) -> list[str]:
    """Between tabs, or in a line without any, between spaces. A spreadsheet may have quoted them."""
    cells = next(
        csv.reader([line], delimiter="\t" if "\t" in line else " ", skipinitialspace=True, strict=True)
    )
    return [cell.strip() for cell in cells]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def read_index(path: _Path, key_type: Callable[[str], Any] = int) -> list[tuple[Any, int]]:
    def parse_row(line: str) -> tuple[Any, int]:
        key, offset, *_ = _cells(line) if "\t" in line else line.split(None, 1)
        if not offset.isdecimal():
            raise ValueError
        return key_type(key), int(offset)

    entries = list(_parse(path, "a key and a byte offset", parse_row))
    if not entries:
        warnings.warn(f"the index {path} is empty", stacklevel=2)
    return entries


def read_image_list(path: _Path, needs_paths: bool = True) -> list[ListedImage]:
    """Without `needs_paths`, as when the images are in records, a line may end with its last label."""

    def parse_row(line: str) -> ListedImage:
        key, *cells = _cells(line)
        if "\t" in line:
            count = len(cells) - (needs_paths or not _is_number(cells[-1]))
        else:  # the path may have spaces of its own
            count = len([*itertools.takewhile(_is_number, cells[: len(cells) - needs_paths])])
        if count < 1:
            raise ValueError
        return ListedImage(int(key), np.array(cells[:count], np.float64), " ".join(cells[count:]))

    rows = list(_parse(path, "a whole number, one or more numeric labels and a path", parse_row))
    if not rows:
        raise MXNetError(f"the list {path} is empty")
    seen: dict[int, ListedImage] = {}
    for row in rows:
        first = seen.setdefault(row.key, row)
        if first is not row and (first.path != row.path or not np.array_equal(first.label, row.label)):
            raise MXNetError(f"{path} has different lines with the key {row.key}")
    return rows
