"""LibSVM's format: on each line a label, then `index:value` pairs, with indices from 0."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.pairing import Tally
from mxops.gluon_compat._formats.text import (
    Block,
    Location,
    files_at,
    first_misfit,
    is_heading,
    is_number,
    read_blocks,
    shown,
)

# Indices of this many digits are exact in float64, in which a block is parsed whole.
_DIGITS = 15
_PLAIN_LINE = re.compile(rf"[-+.\w]+(?: \d{{1,{_DIGITS}}}:[-+.\w]+)*", re.ASCII)
_COLON = re.compile(r"\s*:\s*")


class SparseRows(NamedTuple):
    labels: np.ndarray
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


def _samples(tally: Tally) -> Iterator[Block]:
    """Without headings and lines that are only a comment."""
    for path in files_at(tally.location):
        has_begun = False
        for block in read_blocks(path):
            kept = [at for at, line in enumerate(block.lines) if line.lstrip()[0] not in "#\x1a"]
            if not has_begun:
                start = next((n for n, at in enumerate(kept) if not _is_heading(block.lines[at])), len(kept))
                kept = kept[start:]
                has_begun = bool(kept)
            rows = block if len(kept) == len(block.lines) else block.select(kept)
            tally.note(block, rows)
            yield rows


def _is_heading(line: str) -> bool:
    return not re.search(r"\d\s*:\s*[-+.\d]", line) and is_heading(line.replace('"', " ").split()[:1])


def rows_of_part(location: Location, num_parts: int, part_index: int) -> range:
    """As in MXNet, parts have about the same number of bytes, not of rows."""
    lengths = np.fromiter(
        (len(line) for block in _samples(Tally(location)) for line in block.lines), np.int64
    )
    size = -(-int(lengths.sum()) // num_parts)
    starts = lengths.cumsum() - lengths
    first, last = np.searchsorted(starts, [size * part_index, size * (part_index + 1)], "right")
    return range(first if part_index else 0, last)


def _tidy(block: Block, at: int) -> str:
    """The plain form of a line, or an error that says why it has none."""
    text = _COLON.sub(":", block.lines[at].partition("#")[0].replace('"', " "))
    label, *pairs = text.strip().rstrip(",;").split() or [""]
    if not is_number(label):
        hint = (
            "; a line has one label, with a decimal point and no weight, and spaces between its parts"
            if re.search("[,;:|]", label)
            else ""
        )
        raise block.error(at, f"it begins with {shown(label)}, not with a number as its label{hint}")
    pairs = [pair for pair in pairs if not pair.startswith("qid:")]
    for pair in pairs:
        index, colon, value = pair.partition(":")
        if not colon or not (index.isascii() and index.isdigit()):
            raise block.error(at, f"expected index:value with an index of 0 or more, got {shown(pair)}")
        if len(index) > _DIGITS:
            raise block.error(at, f"the index {shown(index)} is too large")
        if not is_number(value):
            hint = "; use decimal points, and spaces between pairs" if "," in value else ""
            raise block.error(at, f"the value in {shown(pair)} is not a number{hint}")
    return " ".join([label, *pairs])


def _numbers(lines: list[str]) -> np.ndarray:
    return np.loadtxt([" ".join(lines).replace(":", " ")], delimiter=" ", comments=None, ndmin=1)


def _parse(block: Block, width: int, dtype: np.dtype, shape_name: str) -> tuple[np.ndarray, ...]:
    """Labels, values, their indices, and the number of values in each row."""
    stripped = enumerate(map(str.strip, block.lines))
    lines = [line if _PLAIN_LINE.fullmatch(line) else _tidy(block, at) for at, line in stripped]
    try:
        numbers = _numbers(lines)
    except ValueError:
        numbers = _numbers([_tidy(block, at) for at in range(len(lines))])
    counts = np.array([line.count(":") for line in lines])
    starts = 2 * (counts.cumsum() - counts) + np.arange(len(lines))
    labels, pairs = numbers[starts], np.delete(numbers, starts)
    indices, data = pairs[::2].astype(np.int64), pairs[1::2]
    rows = np.repeat(np.arange(len(lines)), counts)
    if len(beyond := np.flatnonzero(indices >= width)):
        index = indices[beyond[0]]
        hint = f"; if the file counts from 1, use ({width + 1},)" if indices.max() == width else ""
        raise block.error(rows[beyond[0]], f"the index {index} is beyond {shape_name} ({width},){hint}")
    is_same_row = np.diff(rows) == 0
    if (is_same_row & (np.diff(indices) <= 0)).any():
        order = np.lexsort((indices, rows))
        indices, data = indices[order], data[order]
        if len(repeats := np.flatnonzero(is_same_row & (np.diff(indices) == 0))):
            raise block.error(rows[repeats[0]], f"the index {indices[repeats[0]]} occurs twice")
    for values, places in ((labels, np.arange(len(lines))), (data, rows)):
        if (misfit := first_misfit(values, dtype)) is not None:
            raise block.error(places[misfit], f"{values[misfit]} does not fit in {dtype}")
    return labels.astype(dtype), data.astype(dtype), indices, counts


def read_libsvm(
    location: Location, width: int, dtype: np.dtype, rows: range | None = None, shape_name: str = "data_shape"
) -> tuple[SparseRows, Tally]:
    """All rows, or those in `rows`, with the indices of each in order. Memory does not depend on `width`."""
    parts, seen, tally = [], 0, Tally(location)
    for block in _samples(tally):
        count = len(block.lines)
        if rows is not None:
            block = block.select(range(max(rows.start - seen, 0), min(rows.stop - seen, count)))
        if block.lines:
            parts.append(_parse(block, width, dtype, shape_name))
        seen += count
    if not parts:
        raise MXNetError(f"{location} has no samples" + (f" in this part, of {seen} in all" if seen else ""))
    labels, data, indices, counts = map(np.concatenate, zip(*parts, strict=True))
    return SparseRows(labels, data, indices, np.concatenate([[0], counts.cumsum()])), tally
